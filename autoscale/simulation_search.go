package autoscale

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/hints"
	"github.com/kallot/kallot/placement"
)

// This file searches in the simulator itself, for pods whose constraints span nodes.

const (
	// maxNodeAdditionPasses limits the passes over the pending pods. One pod can enable another
	// through affinity or spread.
	maxNodeAdditionPasses = 8
	// maxNodeAdditionReplays limits the rounds of node addition and replay in addNodesForRejectedPods.
	maxNodeAdditionReplays = 3
	// The limits of searchNodeCounts.
	maxPodsForNodeCountSearch           = 64
	maxEnumeratedNodeCounts             = 5000
	maxPodSimulationsForNodeCountSearch = 5000
)

// A rejectionEquivalenceKey is equal for pods of which all are rejected if one is.
type rejectionEquivalenceKey struct {
	shape                   *podShape
	namespace               string
	controllerOrConstraints string // the controller's kind and name, or else the pod's labels and constraints
}

func (p *scaleUpPlanner) getRejectionEquivalenceKey(podIndex int) rejectionEquivalenceKey {
	pod := p.pods[podIndex]
	key := rejectionEquivalenceKey{shape: p.model.shapeByPod[podIndex], namespace: pod.Namespace}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		key.controllerOrConstraints = owner.Kind + "/" + owner.Name
	} else {
		key.controllerOrConstraints = fmt.Sprint(pod.Labels, pod.Spec.Affinity.String(), pod.Spec.SchedulingGroup.String(), len(pod.Spec.TopologySpreadConstraints))
	}
	return key
}

// addNodesForRejectedPods adds nodes of bins to s for its rejected pods. It returns a replay of the
// result, in which all nodes exist from the start.
func (p *scaleUpPlanner) addNodesForRejectedPods(s *simulation, bins []*binType) *simulation {
	for range maxNodeAdditionReplays {
		placedCount := len(s.placedPodIndexes)
		for range maxNodeAdditionPasses {
			if !p.runNodeAdditionPass(s, bins) {
				break
			}
		}
		if len(s.placedPodIndexes) == placedCount {
			break
		}
		// Unused nodes stay if the replay needs them.
		replay := p.newProposalWithoutUnusedNodes(s)
		simulationWithoutUnusedNodes := p.simulateProposal(replay)
		if simulationWithoutUnusedNodes.comparePlacedCountsByPriority(s) >= 0 {
			return p.removeUnusedNodes(simulationWithoutUnusedNodes)
		}
		replay.nodeCountByTemplate = s.nodeCountByTemplate
		for i := range s.resultByPod {
			replay.hintedNodeByPod[i] = s.resultByPod[i].Node
		}
		s = p.simulateProposal(replay)
	}
	return p.removeUnusedNodes(s)
}

// listRejectedPodsByGroup returns the indexes of the rejected pods of s, by priority and size. The
// members of a group share one element, and any other pod has its own.
func (p *scaleUpPlanner) listRejectedPodsByGroup(s *simulation) (podIndexesByGroup [][]int) {
	cluster := s.simulator.Cluster()
	grouper, hasGrouper := placement.RuleOf[placement.Grouper](cluster)
	shapes := p.model.listShapesByDescendingRank(p.model.getExistingNodeFillRank)
	slices.SortStableFunc(shapes, func(a, b *podShape) int { return cmp.Compare(b.priority, a.priority) })
	positionsByGroup := map[string]int{}
	for _, shape := range shapes {
		for _, index := range shape.podIndexes {
			if s.resultByPod[index].Refusal == nil || !p.model.fitsAnyBin(shape) {
				continue
			}
			var group string
			if pod := cluster.Pod(types.UID(hints.HintKeyFromPod(p.pods[index]))); hasGrouper && pod != nil {
				group = grouper.Group(pod)
			}
			if position, isKnown := positionsByGroup[group]; isKnown && group != "" {
				podIndexesByGroup[position] = append(podIndexesByGroup[position], index)
			} else {
				positionsByGroup[group] = len(podIndexesByGroup)
				podIndexesByGroup = append(podIndexesByGroup, []int{index})
			}
		}
	}
	return podIndexesByGroup
}

// runNodeAdditionPass tries each rejected pod or group on the nodes of s, and then with more nodes. It
// reports whether it placed a pod.
func (p *scaleUpPlanner) runNodeAdditionPass(s *simulation, bins []*binType) bool {
	podIndexesByGroup, placedCount := p.listRejectedPodsByGroup(s), len(s.placedPodIndexes)
	unplacedPodCountByShape := make([]int, len(p.model.shapes))
	for _, index := range slices.Concat(podIndexesByGroup...) {
		unplacedPodCountByShape[p.model.shapeByPod[index].index]++
	}
	shapeOrderByBin := map[*binType][]*podShape{}
	for _, bin := range bins {
		shapeOrderByBin[bin] = p.model.listFittingShapesByLargestDimension(bin)
	}
	hasFailed := map[rejectionEquivalenceKey]bool{}
	for _, podIndexes := range podIndexesByGroup {
		key := p.getRejectionEquivalenceKey(podIndexes[0])
		isSkipped := len(podIndexes) == 1 && hasFailed[key] || p.ctx.Err() != nil
		if !isSkipped && !p.tryPlacePodsWithNewNodes(s, podIndexes, nil) {
			options := p.listScaleUpOptions(s, podIndexes, bins, shapeOrderByBin, unplacedPodCountByShape)
			hasFailed[key] = !slices.ContainsFunc(options, func(option scaleUpOption) bool {
				return p.tryPlacePodsWithNewNodes(s, podIndexes, option.nodeCountByTemplate)
			}) && len(podIndexes) == 1
		}
		for _, index := range podIndexes {
			unplacedPodCountByShape[p.model.shapeByPod[index].index]--
		}
	}
	return len(s.placedPodIndexes) > placedCount
}

// tryPlacePodsWithNewNodes adds the nodes of nodeCountByTemplate, which may be nil, and places the pods
// of podIndexes. If no pod gets a node, it removes the nodes again and returns false.
func (p *scaleUpPlanner) tryPlacePodsWithNewNodes(s *simulation, podIndexes, nodeCountByTemplate []int) bool {
	before := *s
	if nodeCountByTemplate != nil {
		s.nodeCountByTemplate = slices.Clone(s.nodeCountByTemplate)
		s.simulator.Fork()
		p.addNodes(s, nodeCountByTemplate)
	}
	results := p.placePods(s, podIndexes, true)
	isAnyPodPlaced := slices.ContainsFunc(results, func(r placement.Result) bool { return r.Node != "" })
	switch {
	case nodeCountByTemplate == nil:
	case isAnyPodPlaced:
		p.firstError = cmp.Or(p.firstError, s.simulator.Commit())
	default:
		p.firstError = cmp.Or(p.firstError, s.simulator.Revert())
		*s = before
	}
	if isAnyPodPlaced {
		s.recordResults(podIndexes, results)
	}
	return isAnyPodPlaced
}

// A scaleUpOption is a number of nodes of each template that may make a pod or group fit.
type scaleUpOption struct {
	nodeCountByTemplate []int
	// rankingCost is, for one pod, the node's price divided by the estimated cost of the pods that
	// it can take. For a group it is the cost of the group's packing.
	rankingCost float64
}

// listScaleUpOptions returns, by ascending rankingCost, an option for each of bins that is below its
// maxNodeCount and fits one of the pods. For a group, fallback options with more nodes follow. The
// members that a bin cannot host get their own cheapest bin.
func (p *scaleUpPlanner) listScaleUpOptions(s *simulation, podIndexes []int, bins []*binType, shapeOrderByBin map[*binType][]*podShape, unplacedPodCountByShape []int) []scaleUpOption {
	m := p.model
	var options, fallbacks []scaleUpOption
	for _, preferred := range bins {
		if s.nodeCountByTemplate[preferred.templateIndex] >= preferred.maxNodeCount || !slices.ContainsFunc(podIndexes, func(i int) bool { return m.fitsOnePodOfShape(preferred, m.shapeByPod[i]) }) {
			continue
		}
		option := scaleUpOption{nodeCountByTemplate: make([]int, len(p.templates))}
		if len(podIndexes) == 1 {
			// The node is also rated by the other pods that it can take.
			shape := m.shapeByPod[podIndexes[0]]
			others := slices.DeleteFunc(slices.Clone(shapeOrderByBin[preferred]), func(other *podShape) bool { return other == shape })
			option.nodeCountByTemplate[preferred.templateIndex] = 1
			option.rankingCost = preferred.price / m.fillNode(preferred, slices.Insert(others, 0, shape), unplacedPodCountByShape).sumPodCosts(m.podCostEstimateByShape)
			options = append(options, option)
			continue
		}
		groupPacking := m.newPacking(make([]int, len(m.shapes)))
		copy(groupPacking.nodeCountByTemplate, s.nodeCountByTemplate)
		for _, index := range podIndexes {
			groupPacking.unplacedPodCountByShape[m.shapeByPod[index].index]++
		}
		getOrder := func(bin *binType) []*podShape { return shapeOrderByBin[bin] }
		m.packGreedily(m.packGreedily(groupPacking, []*binType{preferred}, getOrder), bins, getOrder)
		// Spread constraints and topology.Group.MemberMultiplesByLevel can need more nodes than the packing has.
		fallback := scaleUpOption{make([]int, len(p.templates)), groupPacking.cost}
		for templateIndex, count := range groupPacking.nodeCountByTemplate {
			if count > s.nodeCountByTemplate[templateIndex] {
				option.nodeCountByTemplate[templateIndex] = count - s.nodeCountByTemplate[templateIndex]
				fallback.nodeCountByTemplate[templateIndex] = min(len(podIndexes), m.templateBins[templateIndex].maxNodeCount-s.nodeCountByTemplate[templateIndex])
			}
		}
		option.rankingCost = groupPacking.cost
		options = append(options, option)
		if !slices.Equal(fallback.nodeCountByTemplate, option.nodeCountByTemplate) {
			fallbacks = append(fallbacks, fallback)
		}
	}
	byCost := func(a, b scaleUpOption) int { return cmp.Compare(a.rankingCost, b.rankingCost) }
	slices.SortStableFunc(options, byCost)
	slices.SortStableFunc(fallbacks, byCost)
	return append(options, fallbacks...)
}

// searchNodeCounts simulates, for few pods, the node counts that can improve on incumbent, from
// the cheapest up.
func (p *scaleUpPlanner) searchNodeCounts(incumbent *simulation) *simulation {
	if len(p.pods) > maxPodsForNodeCountSearch {
		return incumbent
	}
	costLowerBound, costLimit := p.model.computeLowerBound(p.model.countPodsByShape(incumbent.getPlacedPodMask())), math.Inf(1)
	if incumbent.areAllRejectionsUnresolvableByScaleUp() {
		costLimit = incumbent.cost
	}
	// The candidates are in order of their node count. Each adds one node to an earlier one, of a
	// template that is not before that one's last, so none is repeated.
	candidates := [][]int{make([]int, len(p.templates))}
	for i := 0; i < len(candidates) && len(candidates) < maxEnumeratedNodeCounts; i++ {
		parent, nodeCount := candidates[i], 0
		for _, count := range parent {
			nodeCount += count
		}
		for templateIndex := len(parent) - 1; templateIndex >= 0 && nodeCount < len(p.pods); templateIndex-- {
			child := slices.Clone(parent)
			child[templateIndex]++
			if child[templateIndex] <= p.model.templateBins[templateIndex].maxNodeCount && isCheaper(p.sumPrices(child), costLimit) {
				candidates = append(candidates, child)
			}
			if parent[templateIndex] > 0 {
				break
			}
		}
	}
	candidates = slices.DeleteFunc(candidates, func(counts []int) bool { return isCheaper(p.sumPrices(counts), costLowerBound) })
	slices.SortStableFunc(candidates, func(a, b []int) int { return cmp.Compare(p.sumPrices(a), p.sumPrices(b)) })
	proposal := p.newProposalWithoutNodes()
	for _, counts := range candidates[:min(len(candidates), maxPodSimulationsForNodeCountSearch/max(len(p.pods), 1))] {
		if p.ctx.Err() != nil || incumbent.areAllRejectionsUnresolvableByScaleUp() && !isCheaper(p.sumPrices(counts), incumbent.cost) {
			break
		}
		proposal.nodeCountByTemplate = counts
		if s := p.simulateProposal(proposal); s.isBetterThan(incumbent) {
			incumbent = p.removeUnusedNodes(s)
		}
	}
	return incumbent
}
