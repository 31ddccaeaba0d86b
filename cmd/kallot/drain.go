package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/placement"
)

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain -f FILE... [--node NAME]...",
		Short: "Report which nodes can be removed, and where their pods go",
		Long: `Report whether the named nodes can be removed together, and where their pods go. It
exits with 1 if one of them cannot. Without --node it selects a set of nodes, and
exits with 1 if no node can be removed. No cluster is changed.

An eviction is blocked by a disruption budget, a pod without a controller, the
annotations of cluster-autoscaler and Karpenter, or a gang that also runs elsewhere.
A node with an available Reservation is kept.`,
		Example: "  " + formatKubectlGetCommand(affectsPlacement) + ` | kallot drain -f -
  kallot drain -f cluster/ --node gpu-3 --node gpu-4 -o json`,
	}
	flags := addClusterFlags(cmd)
	nodeNames := cmd.Flags().StringSlice("node", nil, "the `NAME` of a node to remove; may be repeated")
	force := cmd.Flags().Bool("force", false, "evict every pod, and check only that it fits elsewhere")
	return configureManifestCommand(cmd, func(ctx context.Context, in commandInput) (commandReport, error) {
		cluster, pending, err := flags.loadCluster(in)
		if err != nil {
			return commandReport{}, err
		}
		var plan *autoscale.DrainPlan
		options := autoscale.DrainOptions{Force: *force}
		switch {
		case !cmd.Flags().Changed("node"):
			plan, err = autoscale.PlanConsolidation(ctx, cluster, options)
		case len(*nodeNames) == 0:
			err = errors.New("--node: the name is empty")
		default:
			plan, err = autoscale.PlanDrain(ctx, cluster, *nodeNames, options)
		}
		if err != nil {
			return commandReport{}, err
		}
		warnOfIneffectiveSettings(in, cluster)
		if len(pending) > 0 && len(plan.Removed) > 0 {
			in.printWarning(fmt.Sprintf("%d pending pod(s), such as %s/%s, are ignored, and may need the removed nodes", len(pending), pending[0].Namespace, pending[0].Name))
		}
		return buildDrainReport(plan, cluster, *nodeNames), nil
	})
}

type drainJSONOutput struct {
	Nodes []nodeDrainResult `json:"nodes"`
	// DrainOrder has the removable nodes, in the order in which to drain them.
	DrainOrder []string   `json:"order"`
	Pods       []movedPod `json:"pods"`
}

type nodeDrainResult struct {
	Name      string `json:"name"`
	Removable bool   `json:"removable"`
	Reason    string `json:"reason"`
	Code      string `json:"code,omitempty"`
}

type movedPod struct {
	podPlacementResult
	SourceNode string `json:"from"`
}

// maxMovesPerTableRow limits the width of the table. The JSON output lists all moves.
const maxMovesPerTableRow = 4

// buildDrainReport describes plan. requestedNodeNames is the value of --node.
func buildDrainReport(plan *autoscale.DrainPlan, clusterBeforeDrain *placement.Cluster, requestedNodeNames []string) commandReport {
	r := commandReport{header: []string{"NODE", "REMOVABLE", "DETAILS"}}
	document := drainJSONOutput{Nodes: []nodeDrainResult{}, DrainOrder: []string{}, Pods: []movedPod{}}
	var uncheckedRequirements []string
	for _, node := range plan.Removed {
		var moves []string
		for i := range node.Moves {
			move := &node.Moves[i]
			document.Pods = append(document.Pods, movedPod{newPodPlacementResult(move, nil), clusterBeforeDrain.Pod(move.Pod.UID).NodeName()})
			uncheckedRequirements = append(uncheckedRequirements, move.Unchecked...)
			moves = append(moves, move.Pod.Namespace+"/"+move.Pod.Name+" to "+move.Node)
		}
		document.Nodes, document.DrainOrder = append(document.Nodes, nodeDrainResult{Name: node.Name, Removable: true}), append(document.DrainOrder, node.Name)
		r.rows = append(r.rows, []string{node.Name, "yes", joinFirstItems(moves, maxMovesPerTableRow)})
	}
	unknownCount := 0
	for _, node := range plan.Kept {
		document.Nodes = append(document.Nodes, nodeDrainResult{node.Name, false, node.Blocker.String(), node.Blocker.Code})
		row := []string{node.Name, "no", node.Blocker.String()}
		if node.Blocker.IsUnknown() {
			row[1] = "unknown"
			unknownCount++
		}
		r.rows = append(r.rows, row)
	}
	if len(requestedNodeNames) == 0 {
		r.isSuccess, r.isResultUnknown = len(plan.Removed) > 0, unknownCount > 0
	} else {
		r.isSuccess, r.isResultUnknown = len(plan.Kept) == 0, unknownCount == len(plan.Kept)
		slices.SortStableFunc(document.Nodes, func(a, b nodeDrainResult) int {
			return slices.Index(requestedNodeNames, a.Name) - slices.Index(requestedNodeNames, b.Name)
		})
	}
	summary := fmt.Sprintf("%d of %d node(s) can be removed together, in this order. %d pod(s) move.", len(plan.Removed), len(document.Nodes), len(document.Pods))
	if len(plan.Removed) == 0 {
		summary = "No node can be removed."
	}
	r.footerLines, r.jsonDocument = append([]string{"", summary}, formatUncheckedRequirements(uncheckedRequirements)...), document
	return r
}

// joinFirstItems joins at most limit items, and counts the rest.
func joinFirstItems(items []string, limit int) string {
	text := strings.Join(items[:min(len(items), limit)], ", ")
	if len(items) > limit {
		text += fmt.Sprintf(" and %d more", len(items)-limit)
	}
	return text
}
