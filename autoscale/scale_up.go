package autoscale

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// A Template is a kind of node that can be added. The name of its Node identifies it.
type Template struct {
	placement.NodeTemplate
	// Price is the cost of one node, in any unit. It must be between 0 and 1e15.
	Price float64
	// MaxCount limits the number of added nodes. Nil is unlimited.
	MaxCount *int
}

// A ScaleUpPlan is a set of nodes to add, with the placement of the pending pods.
type ScaleUpPlan struct {
	// NodeNamesByTemplate has the names of the added nodes for each template, in the order of the
	// templates. They have the form TEMPLATE-new-N.
	NodeNamesByTemplate [][]string
	// Cost is the total price of the added nodes. No set of nodes that fits the placed pods
	// costs less than CostLowerBound, so the plan is optimal if the two are equal.
	Cost, CostLowerBound float64
	// Outcome has one result for each pod, in input order. A pod may be on an existing node.
	placement.Outcome
	// TemplateRejections has, by index in Results, why no further node helps a rejected pod.
	TemplateRejections map[int][]TemplateRejection
	// Cluster is a fork of the input with the nodes added and the pods bound.
	Cluster *placement.Cluster
}

// A TemplateRejection explains why one more node of a template does not help a pod.
type TemplateRejection struct {
	Template string `json:"template"`
	// Code is a [placement.Reason.Code], or CodeMaxCount.
	Code    string `json:"code"`
	Message string `json:"message"`
}

// String formats r on one line.
func (r TemplateRejection) String() string {
	return "template " + r.Template + ": " + strings.ReplaceAll(r.Message, "node(s) ", "")
}

// CodeMaxCount means that the pod fits the template, which has reached its MaxCount.
const CodeMaxCount = "MaxCount"

// PlanScaleUp returns the cheapest nodes that it finds for the pending pods. It places as many
// pods as it can, those of higher priority first, and then minimizes the cost. It uses the free
// capacity of the existing nodes, and does not preempt.
//
// It returns an error if a template is invalid or ctx ends. An invalid pod has an error in its
// result.
func PlanScaleUp(ctx context.Context, cluster *placement.Cluster, pods []*corev1.Pod, templates []Template) (*ScaleUpPlan, error) {
	if err := validateTemplates(templates); err != nil {
		return nil, err
	}
	p := &scaleUpPlanner{ctx: ctx, cluster: cluster.Fork(), pods: pods, templates: templates, generatedNodeNamesByTemplate: make([][]string, len(templates))}
	var err error
	p.model, err = newPackingModel(p)
	if err != nil {
		return nil, err
	}
	best := p.findBestSimulation()
	plan := &ScaleUpPlan{Cost: best.cost, Outcome: placement.Outcome{Results: best.resultByPod}, Cluster: best.simulator.Cluster()}
	for i, count := range best.nodeCountByTemplate {
		plan.NodeNamesByTemplate = append(plan.NodeNamesByTemplate, slices.Clip(p.generatedNodeNamesByTemplate[i][:count]))
	}
	if plan.Cost > 0 {
		plan.CostLowerBound = p.computeCostLowerBound(best)
	}
	plan.TemplateRejections = p.explainRejections(best)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return plan, p.firstError
}

func validateTemplates(templates []Template) error {
	seen := map[string]bool{}
	for i, template := range templates {
		if template.Node == nil || template.Node.Name == "" {
			return fmt.Errorf("templates[%d]: a Node with metadata.name is required", i)
		}
		name := template.Node.Name
		switch {
		case seen[name]:
			return fmt.Errorf("template %q is given twice", name)
		case !(template.Price >= 0) || template.Price > maxPrice:
			return fmt.Errorf("template %q: the price must be between 0 and %g, not %v", name, maxPrice, template.Price)
		case template.MaxCount != nil && *template.MaxCount < 0:
			return fmt.Errorf("template %q: the maximum count must not be negative, not %d", name, *template.MaxCount)
		}
		seen[name] = true
	}
	return nil
}

const (
	// maxPrice keeps sums of prices finite.
	maxPrice = 1e15
	// costTolerance is the relative difference below which two costs are equal.
	costTolerance = 1e-9
)

func isCheaper(a, b float64) bool { return a < b*(1-costTolerance) }

// A scaleUpPlanner is the state of one call of PlanScaleUp.
type scaleUpPlanner struct {
	ctx                          context.Context
	cluster                      *placement.Cluster
	pods                         []*corev1.Pod
	templates                    []Template
	model                        *packingModel
	generatedNodeNamesByTemplate [][]string // see getNodeName
	firstError                   error
}

// findBestSimulation packs the pods in the model, and simulates the packing. The model omits
// the constraints that span nodes, so if some pods are rejected, it also searches in the
// simulator itself.
func (p *scaleUpPlanner) findBestSimulation() *simulation {
	allPodsMask := make([]bool, len(p.pods))
	for i := range allPodsMask {
		allPodsMask[i] = true
	}
	best, areAllPackedPodsPlaced := p.simulatePacking(allPodsMask)
	if areAllPackedPodsPlaced {
		return best
	}
	keepBetter := func(candidate *simulation) {
		if candidate.isBetterThan(best) {
			best = candidate
		}
	}
	// Pods that are rejected on any nodes, as by a quota, have left gaps in the packing.
	if placedPodMask := best.getPlacedPodMask(); slices.Contains(placedPodMask, false) && slices.Contains(placedPodMask, true) {
		repacked, areAllPackedPodsPlaced := p.simulatePacking(placedPodMask)
		keepBetter(repacked)
		if areAllPackedPodsPlaced && repacked.areAllRejectionsUnresolvableByScaleUp() {
			return best
		}
	}
	keepBetter(p.addNodesForRejectedPods(p.simulateProposal(p.newProposalWithoutNodes()), p.model.templateBins))
	for _, bin := range p.model.templateBins {
		if len(p.templates) > 1 && isCheaper(p.model.computeSingleTemplateLowerBound(bin, p.model.countPodsByShape(best.getPlacedPodMask())), best.cost) {
			keepBetter(p.addNodesForRejectedPods(p.simulateProposal(p.newProposalWithoutNodes()), []*binType{bin}))
		}
	}
	return p.searchNodeCounts(best)
}

// simulatePacking packs the included pods, and completes the result if the simulator rejects
// a packed pod. areAllPackedPodsPlaced is true if it rejects none.
func (p *scaleUpPlanner) simulatePacking(includedPodMask []bool) (result *simulation, areAllPackedPodsPlaced bool) {
	proposal := p.newPackingProposal(p.model.findBestPacking(p.model.countPodsByShape(includedPodMask)), includedPodMask)
	result = p.simulateProposal(proposal)
	for i, node := range proposal.hintedNodeByPod {
		if node != "" && result.resultByPod[i].Node == "" {
			return p.addNodesForRejectedPods(result, p.model.templateBins), false
		}
	}
	return p.removeUnusedNodes(result), true
}

func (p *scaleUpPlanner) computeCostLowerBound(s *simulation) float64 {
	bound := p.model.computeLowerBound(p.model.countPodsByShape(s.getPlacedPodMask()))
	if !slices.ContainsFunc(p.templates, func(t Template) bool { return t.Price != math.Trunc(t.Price) }) {
		bound = math.Ceil(bound * (1 - costTolerance))
	}
	if !isCheaper(bound, s.cost) {
		return s.cost // The difference is a rounding error.
	}
	return bound
}

// explainRejections filters each rejected pod on one more node of each template.
func (p *scaleUpPlanner) explainRejections(s *simulation) map[int][]TemplateRejection {
	rejectionsByPod, rejectionsByKey := map[int][]TemplateRejection{}, map[rejectionEquivalenceKey][]TemplateRejection{}
	var cluster *placement.Cluster
	for i := range s.resultByPod {
		if s.resultByPod[i].Refusal == nil || p.ctx.Err() != nil {
			continue
		}
		if cluster == nil {
			cluster = s.simulator.Cluster().Fork()
			for templateIndex, count := range s.nodeCountByTemplate {
				p.addNode(cluster, templateIndex, count)
			}
		}
		key := p.getRejectionEquivalenceKey(i)
		rejections, isKnown := rejectionsByKey[key]
		if !isKnown {
			rejections = p.listTemplateRejections(cluster, p.pods[i], s.nodeCountByTemplate)
			rejectionsByKey[key] = rejections
		}
		rejectionsByPod[i] = rejections
	}
	return rejectionsByPod
}

func (p *scaleUpPlanner) listTemplateRejections(cluster *placement.Cluster, pod *corev1.Pod, nodeCountByTemplate []int) (rejections []TemplateRejection) {
	attempt, err := cluster.Prepare(p.ctx, pod)
	if err != nil || p.firstError != nil {
		return nil
	}
	for i, template := range p.templates {
		_, reason := attempt.Admit()
		if !reason.Refused() {
			_, reason = attempt.Filter(cluster.Node(p.getNodeName(i, nodeCountByTemplate[i])))
		}
		if !reason.Refused() && nodeCountByTemplate[i] >= p.model.templateBins[i].maxNodeCount {
			reason = placement.Reason{Code: CodeMaxCount, Detail: placement.Text(fmt.Sprintf("its maximum count of %d is reached", nodeCountByTemplate[i]))}
		}
		if reason.Refused() {
			rejections = append(rejections, TemplateRejection{template.Node.Name, reason.Code, reason.String()})
		}
	}
	return rejections
}
