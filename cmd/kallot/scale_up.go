package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/kallot/kallot/autoscale"
)

func newScaleUpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scale-up -f FILE... [--template NODE[=PRICE]]... [--templates FILE]",
		Short: "Find the cheapest nodes to add for the pending pods",
		Long: `Find the cheapest mix of nodes to add so that the pending pods fit, including those
that workloads such as Jobs would still create. It exits with 1 if a pod stays pending.

--template copies an existing node with its devices and DaemonSet pods. The Nodes of
--templates are templates only, with the slices and pods there that name them. The
default price is 1. A template's Node may also have the annotations ` + priceAnnotation + `
and ` + maxCountAnnotation + `. New nodes are in the zone and rack of their template.`,
		Example: `  kallot scale-up -f cluster/ -f job.yaml --template gpu-1=32.8 --template cpu-1=1.5
  kallot scale-up -f cluster/ --templates types.yaml --max-count large=4 -o json`,
	}
	flags, templateOptions := addClusterFlags(cmd), addTemplateFlags(cmd)
	return configureManifestCommand(cmd, func(ctx context.Context, in commandInput) (commandReport, error) {
		fileTemplates, err := templateOptions.loadTemplatesAndDeviceClasses(&in)
		if err == nil {
			err = in.expandWorkloads()
		}
		if err != nil {
			return commandReport{}, err
		}
		cluster, pending, err := flags.loadCluster(in)
		if err != nil {
			return commandReport{}, err
		}
		pricedTemplates, err := templateOptions.buildPricedTemplates(cluster, fileTemplates)
		if err != nil {
			return commandReport{}, err
		}
		plan, err := autoscale.PlanScaleUp(ctx, cluster, pending, pricedTemplates)
		if err != nil {
			return commandReport{}, err
		}
		warnOfIneffectiveSettings(in, plan.Cluster)
		if len(pending) == 0 {
			in.printWarning("the files contain no pending pod")
		}
		return buildScaleUpReport(plan, pricedTemplates), nil
	})
}

type scaleUpJSONOutput struct {
	Templates      []addedNodes       `json:"templates"`
	Cost           float64            `json:"cost"`
	CostLowerBound float64            `json:"lowerBound"`
	Pods           []scaleUpPodResult `json:"pods"`
}

type addedNodes struct {
	TemplateName string   `json:"name"`
	Count        int      `json:"count"`
	Price        float64  `json:"price"`
	Nodes        []string `json:"nodes,omitempty"`
}

type scaleUpPodResult struct {
	podPlacementResult
	TemplateRejections []autoscale.TemplateRejection `json:"templates,omitempty"`
}

// roundCost removes the rounding error of a sum of decimal prices.
func roundCost(cost float64) float64 {
	rounded, _ := strconv.ParseFloat(formatCost(cost), 64) // the text is a number
	return rounded
}

func formatCost(cost float64) string { return strconv.FormatFloat(cost, 'g', 12, 64) }

func buildScaleUpReport(plan *autoscale.ScaleUpPlan, templates []autoscale.Template) commandReport {
	r := commandReport{header: []string{"TEMPLATE", "NODES", "PRICE", "COST", "PODS"}, isSuccess: plan.AllPlaced(), isResultUnknown: plan.IsUnknown()}
	document := scaleUpJSONOutput{Templates: []addedNodes{}, Cost: roundCost(plan.Cost), CostLowerBound: roundCost(plan.CostLowerBound), Pods: []scaleUpPodResult{}}
	var errs []error
	var rejections rejectionFormatter
	var uncheckedRequirements []string
	podCountByNode, placedCount := map[string]int{}, 0
	for i := range plan.Results {
		result := &plan.Results[i]
		errs = append(errs, result.Err)
		document.Pods = append(document.Pods, scaleUpPodResult{newPodPlacementResult(result, &rejections), plan.TemplateRejections[i]})
		uncheckedRequirements = append(uncheckedRequirements, result.Unchecked...)
		if result.Node != "" {
			podCountByNode[result.Node]++
			placedCount++
		}
	}
	nodeCount, podCountOnExistingNodes := 0, placedCount
	for i, template := range templates {
		names, podCount := plan.NodeNamesByTemplate[i], 0
		for _, name := range names {
			podCount += podCountByNode[name]
		}
		nodeCount += len(names)
		podCountOnExistingNodes -= podCount
		document.Templates = append(document.Templates, addedNodes{template.Node.Name, len(names), template.Price, names})
		r.rows = append(r.rows, []string{
			template.Node.Name, strconv.Itoa(len(names)), formatCost(template.Price), formatCost(template.Price * float64(len(names))), strconv.Itoa(podCount),
		})
	}
	optimalityMessage := "No cheaper set of nodes fits the same pods."
	if plan.CostLowerBound < plan.Cost {
		optimalityMessage = fmt.Sprintf("No set of nodes for the same pods costs less than %.6g.", plan.CostLowerBound)
	}
	r.footerLines = slices.Concat([]string{
		"",
		fmt.Sprintf("Add %d node(s) at a cost of %s. %s", nodeCount, formatCost(plan.Cost), optimalityMessage),
		fmt.Sprintf("Placed %d of %d pending pods, %d of them on existing nodes.", placedCount, len(plan.Results), podCountOnExistingNodes),
	}, formatUncheckedRequirements(uncheckedRequirements), formatUnplacedPodReasons(plan, document.Pods))
	r.jsonDocument, r.inputErr = document, errors.Join(removeNilAndRepeatedErrors(errs)...)
	return r
}

// formatUncheckedRequirements returns a line for each distinct requirement.
func formatUncheckedRequirements(requirements []string) (lines []string) {
	slices.Sort(requirements)
	for _, requirement := range slices.Compact(requirements) {
		lines = append(lines, "Not checked: "+requirement)
	}
	return lines
}

// formatUnplacedPodReasons lists why each template does not help, once for pods with equal reasons.
func formatUnplacedPodReasons(plan *autoscale.ScaleUpPlan, pods []scaleUpPodResult) (lines []string) {
	var firstPodIndexPerReason []int
	podCountByReason := map[string]int{}
	getReasonKey := func(pod scaleUpPodResult) string { return fmt.Sprintf("%q %q", pod.Reason, pod.TemplateRejections) }
	for i, pod := range pods {
		if pod.Node == "" {
			podCountByReason[getReasonKey(pod)]++
			if podCountByReason[getReasonKey(pod)] == 1 {
				firstPodIndexPerReason = append(firstPodIndexPerReason, i)
			}
		}
	}
	for _, i := range firstPodIndexPerReason[:min(len(firstPodIndexPerReason), maxPrintedRejections)] {
		lines = append(lines, "", formatPodAndSimilarCount(plan.Results[i].Pod, podCountByReason[getReasonKey(pods[i])])+" cannot be placed: "+pods[i].formatDetails())
		lines = append(lines, formatIndentedList(pods[i].TemplateRejections)...)
	}
	if len(firstPodIndexPerReason) > maxPrintedRejections {
		lines = append(lines, "", "For the other rejected pods, use -o json.")
	}
	return lines
}
