package autoscale

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/hints"
	"github.com/kallot/kallot/placement"
)

// A scaleUpProposal is a plan that has not been simulated.
type scaleUpProposal struct {
	nodeCountByTemplate []int
	hintedNodeByPod     []string // the node to try first, or ""
	orderedPodIndexes   []int    // a permutation of the pod indexes
}

// A simulation is the result of placing the pods on the cluster with some nodes added.
type simulation struct {
	model               *packingModel
	simulator           *placement.Simulator
	nodeCountByTemplate []int
	cost                float64
	// firstFitNodeIndexes has the node indexes for first fit: the existing nodes, then the added ones.
	firstFitNodeIndexes []int
	resultByPod         []placement.Result
	// placedPodIndexes has the indexes of the placed pods, in the order of their placement.
	placedPodIndexes []int
}

// getNodeName returns the name of the node of a template with the given zero-based ordinal.
func (p *scaleUpPlanner) getNodeName(templateIndex, ordinal int) string {
	for names := &p.generatedNodeNamesByTemplate[templateIndex]; len(*names) <= ordinal; {
		name := p.templates[templateIndex].Node.Name + "-new-" + strconv.Itoa(len(*names)+1)
		for p.cluster.Node(name) != nil {
			name += "x"
		}
		*names = append(*names, name)
	}
	return p.generatedNodeNamesByTemplate[templateIndex][ordinal]
}

// addNode returns the added node, or nil after it has set p.firstError.
func (p *scaleUpPlanner) addNode(cluster *placement.Cluster, templateIndex, ordinal int) *placement.Node {
	name := p.getNodeName(templateIndex, ordinal)
	if err := cluster.AddNodeFromTemplate(p.ctx, p.templates[templateIndex].NodeTemplate, name); err != nil {
		p.firstError = cmp.Or(p.firstError, fmt.Errorf("template %q: %w", p.templates[templateIndex].Node.Name, err))
		return nil
	}
	return cluster.Node(name)
}

// addNodes adds the given number of nodes of each template to s.
func (p *scaleUpPlanner) addNodes(s *simulation, nodeCountByTemplate []int) {
	for templateIndex, count := range nodeCountByTemplate {
		for range count {
			if node := p.addNode(s.simulator.Cluster(), templateIndex, s.nodeCountByTemplate[templateIndex]); node != nil {
				s.firstFitNodeIndexes = append(s.firstFitNodeIndexes, node.Index())
			}
			s.nodeCountByTemplate[templateIndex]++
		}
	}
	s.cost = p.sumPrices(s.nodeCountByTemplate)
}

func (p *scaleUpPlanner) sumPrices(nodeCountByTemplate []int) (cost float64) {
	for templateIndex, count := range nodeCountByTemplate {
		cost += float64(count) * p.templates[templateIndex].Price
	}
	return cost
}

// newProposalWithoutNodes returns a proposal without nodes, whose pods are in descending order of
// getExistingNodeFillRank.
func (p *scaleUpPlanner) newProposalWithoutNodes() scaleUpProposal {
	proposal := scaleUpProposal{nodeCountByTemplate: make([]int, len(p.templates)), hintedNodeByPod: make([]string, len(p.pods))}
	for _, shape := range p.model.listShapesByDescendingRank(p.model.getExistingNodeFillRank) {
		proposal.orderedPodIndexes = append(proposal.orderedPodIndexes, shape.podIndexes...)
	}
	for i, shape := range p.model.shapeByPod {
		if shape == nil {
			proposal.orderedPodIndexes = append(proposal.orderedPodIndexes, i)
		}
	}
	return proposal
}

// newPackingProposal assigns the included pods to the nodes of packingResult. They stay in input order,
// which quotas follow, except that the pods of a node are in the order that the model verified.
func (p *scaleUpPlanner) newPackingProposal(packingResult *packing, isIncludedByPod []bool) scaleUpProposal {
	result := scaleUpProposal{make([]int, len(p.templates)), make([]string, len(p.pods)), make([]int, len(p.pods))}
	podQueueByShape := make([][]int, len(p.model.shapes))
	for i, shape := range p.model.shapeByPod {
		result.orderedPodIndexes[i] = i
		if shape != nil && isIncludedByPod[i] {
			podQueueByShape[shape.index] = append(podQueueByShape[shape.index], i)
		}
	}
	for _, pattern := range packingResult.nodes {
		name := pattern.getBin().nodeName
		if templateIndex := pattern.getBin().templateIndex; templateIndex >= 0 {
			name = p.getNodeName(templateIndex, result.nodeCountByTemplate[templateIndex])
			result.nodeCountByTemplate[templateIndex]++
		}
		var orderSensitivePodIndexes []int
		for _, shape := range pattern.shapePerPod {
			podIndex := podQueueByShape[shape.index][0]
			podQueueByShape[shape.index], result.hintedNodeByPod[podIndex] = podQueueByShape[shape.index][1:], name
			if !shape.class.interactsOnlyThroughRequests {
				orderSensitivePodIndexes = append(orderSensitivePodIndexes, podIndex)
			}
		}
		slices.Sort(orderSensitivePodIndexes)
		for i, position := range slices.Clone(orderSensitivePodIndexes) {
			matchIndex := slices.IndexFunc(orderSensitivePodIndexes, func(podIndex int) bool {
				return p.model.shapeByPod[podIndex].class == pattern.state.interactingPodClasses[i]
			})
			result.orderedPodIndexes[position] = orderSensitivePodIndexes[matchIndex]
			orderSensitivePodIndexes = slices.Delete(orderSensitivePodIndexes, matchIndex, matchIndex+1)
		}
	}
	return result
}

// simulateProposal adds the nodes of proposal to a fork of the cluster, and places all pods in one call.
func (p *scaleUpPlanner) simulateProposal(proposal scaleUpProposal) *simulation {
	s := &simulation{
		model: p.model, simulator: placement.NewSimulator(p.cluster.Fork()), nodeCountByTemplate: make([]int, len(p.templates)),
		firstFitNodeIndexes: []int{}, resultByPod: make([]placement.Result, len(p.pods)),
	}
	for node := range p.cluster.Nodes() {
		s.firstFitNodeIndexes = append(s.firstFitNodeIndexes, node.Index())
	}
	p.addNodes(s, proposal.nodeCountByTemplate)
	for i, node := range proposal.hintedNodeByPod {
		if node != "" {
			s.simulator.Hints().Set(hints.HintKeyFromPod(p.pods[i]), node)
		}
	}
	s.recordResults(proposal.orderedPodIndexes, p.placePods(s, proposal.orderedPodIndexes, false))
	return s
}

// placePods places the pods with the given indexes, and returns their results.
func (p *scaleUpPlanner) placePods(s *simulation, podIndexes []int, ignoreHints bool) []placement.Result {
	pods := make([]*corev1.Pod, len(podIndexes))
	for i, index := range podIndexes {
		pods[i] = p.pods[index]
	}
	options := placement.Options{FirstFit: true, FirstFitNodeIndexes: s.firstFitNodeIndexes, NoHints: ignoreHints}
	return s.simulator.Place(p.ctx, pods, options).Results[:len(pods)]
}

func (s *simulation) recordResults(podIndexes []int, results []placement.Result) {
	for i, index := range podIndexes {
		s.resultByPod[index] = results[i]
		if results[i].Node != "" {
			s.placedPodIndexes = append(s.placedPodIndexes, index)
		}
	}
}

// getPlacedPodMask reports for each pod whether it has a node.
func (s *simulation) getPlacedPodMask() []bool {
	isPlaced := make([]bool, len(s.resultByPod))
	for _, index := range s.placedPodIndexes {
		isPlaced[index] = true
	}
	return isPlaced
}

// comparePlacedCountsByPriority is positive if s places more pods than other, at the highest priority at
// which they differ.
func (s *simulation) comparePlacedCountsByPriority(other *simulation) int {
	return s.model.comparePodCountsByPriority(s.model.countPodsByShape(s.getPlacedPodMask()), s.model.countPodsByShape(other.getPlacedPodMask()))
}

func (s *simulation) isBetterThan(other *simulation) bool {
	order := s.comparePlacedCountsByPriority(other)
	return order > 0 || order == 0 && isCheaper(s.cost, other.cost)
}

// areAllRejectionsUnresolvableByScaleUp reports whether each rejected pod fits no node at all, or was
// rejected by a quota.
func (s *simulation) areAllRejectionsUnresolvableByScaleUp() bool {
	for i, result := range s.resultByPod {
		if shape := s.model.shapeByPod[i]; result.Refusal != nil && shape != nil && s.model.fitsAnyBin(shape) && !isQuotaRule(result.Refusal.Rule) {
			return false
		}
	}
	return true
}

// newProposalWithoutUnusedNodes returns the placements of s, without the added nodes that got no pod.
func (p *scaleUpPlanner) newProposalWithoutUnusedNodes(s *simulation) scaleUpProposal {
	replay := scaleUpProposal{make([]int, len(p.templates)), make([]string, len(p.pods)), slices.Clone(s.placedPodIndexes)}
	replayNameByNodeName := map[string]string{}
	for _, index := range s.placedPodIndexes {
		replayNameByNodeName[s.resultByPod[index].Node] = s.resultByPod[index].Node
	}
	for templateIndex, count := range s.nodeCountByTemplate {
		for _, name := range p.generatedNodeNamesByTemplate[templateIndex][:count] {
			if replayNameByNodeName[name] != "" {
				replayNameByNodeName[name] = p.getNodeName(templateIndex, replay.nodeCountByTemplate[templateIndex])
				replay.nodeCountByTemplate[templateIndex]++
			}
		}
	}
	for i, result := range s.resultByPod {
		replay.hintedNodeByPod[i] = replayNameByNodeName[result.Node]
		if result.Node == "" {
			replay.orderedPodIndexes = append(replay.orderedPodIndexes, i)
		}
	}
	return replay
}

// removeUnusedNodes returns s without the added nodes that got no pod, unless the placements
// depend on them, as under minDomains or an elastic quota.
func (p *scaleUpPlanner) removeUnusedNodes(s *simulation) *simulation {
	replay := p.newProposalWithoutUnusedNodes(s)
	if slices.Equal(replay.nodeCountByTemplate, s.nodeCountByTemplate) {
		return s
	}
	if reduced := p.simulateProposal(replay); reduced.comparePlacedCountsByPriority(s) >= 0 {
		return p.removeUnusedNodes(reduced)
	}
	return s
}
