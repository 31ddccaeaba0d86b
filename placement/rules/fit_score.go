package rules

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/scoring"
)

// A scoredResource is a resource that contributes to a score, with a pod's request for
// it.
type scoredResource struct {
	name            corev1.ResourceName
	weight, request int64
}

type scoredResources []scoredResource

func newScoredResources(specs []schedulerconfig.ResourceSpec, maxWeight int64, path *field.Path) (scoredResources, error) {
	if len(specs) == 0 {
		return scoredResources{{name: corev1.ResourceCPU, weight: 1}, {name: corev1.ResourceMemory, weight: 1}}, nil
	}
	var list scoredResources
	var errs field.ErrorList
	for i, spec := range specs {
		name := corev1.ResourceName(spec.Name)
		if spec.Weight < 0 || spec.Weight > maxWeight {
			errs = append(errs, field.Invalid(path.Index(i).Child("weight"), spec.Weight, fmt.Sprintf("must be from 1 to %d", maxWeight)))
		}
		if slices.ContainsFunc(list, func(r scoredResource) bool { return r.name == name }) {
			errs = append(errs, field.Duplicate(path.Index(i).Child("name"), name))
		}
		list = append(list, scoredResource{name: name, weight: max(spec.Weight, 1)})
	}
	return list, errs.ToAggregate()
}

// withRequests returns a copy of list with the request fields set. It omits the resource pods, and
// resources with a zero request other than cpu, memory and ephemeral-storage.
func (list scoredResources) withRequests(getRequest func(corev1.ResourceName) int64) scoredResources {
	requested := make(scoredResources, 0, len(list))
	for _, r := range list {
		r.request = getRequest(r.name)
		if r.name == corev1.ResourceCPU || r.name == corev1.ResourceMemory || r.name == corev1.ResourceEphemeralStorage ||
			r.request > 0 && r.name != corev1.ResourcePods {
			requested = append(requested, r)
		}
	}
	return requested
}

// isEqualWeightCPUAndMemory reports whether list is cpu and memory with equal weights. Nearly every
// profile uses that list, so it has a fast path without lookups.
func (list scoredResources) isEqualWeightCPUAndMemory() bool {
	return len(list) == 2 && list[0].name == corev1.ResourceCPU && list[1].name == corev1.ResourceMemory && list[0].weight == list[1].weight
}

// A fitScorer is the scoring strategy of NodeResourcesFit. withPodRequests adds a pod's
// requests.
type fitScorer struct {
	strategy  scoring.Strategy
	shape     *scoring.Shape
	resources scoredResources
}

func newFitScorer(args *schedulerconfig.ScoringStrategy) (*fitScorer, error) {
	if args == nil {
		args = &schedulerconfig.ScoringStrategy{Type: schedulerconfig.LeastAllocated}
	}
	path := field.NewPath("scoringStrategy")
	list, listErr := newScoredResources(args.Resources, 100, path.Child("resources"))
	s := &fitScorer{strategy: scoring.Strategy(args.Type), resources: list}
	var err error
	switch ratio := args.RequestedToCapacityRatio; {
	case args.Type == schedulerconfig.RequestedToCapacityRatio && ratio == nil:
		err = field.Required(path.Child("requestedToCapacityRatio"), "")
	case args.Type == schedulerconfig.RequestedToCapacityRatio:
		var points []scoring.Point
		for _, p := range ratio.Shape {
			points = append(points, scoring.Point(p))
		}
		s.shape, err = scoring.NewShape(points...)
		if err != nil {
			err = fmt.Errorf("%s: %w", path.Child("requestedToCapacityRatio"), err)
		}
	case args.Type != schedulerconfig.LeastAllocated && args.Type != schedulerconfig.MostAllocated:
		err = field.NotSupported(path.Child("type"), args.Type,
			[]schedulerconfig.ScoringStrategyType{schedulerconfig.LeastAllocated, schedulerconfig.MostAllocated, schedulerconfig.RequestedToCapacityRatio})
	case ratio != nil:
		err = field.Forbidden(path.Child("requestedToCapacityRatio"), "requires type RequestedToCapacityRatio")
	}
	return s, errors.Join(listErr, err)
}

func (s *fitScorer) withPodRequests(pod *placement.Pod) *fitScorer {
	return &fitScorer{s.strategy, s.shape, s.resources.withRequests(pod.PaddedRequest)}
}

func (s *fitScorer) scoreNode(node *placement.Node) int64 {
	accumulator := scoring.NewTally(s.strategy)
	if s.shape != nil {
		accumulator = s.shape.NewTally()
	}
	for _, r := range s.resources {
		u := node.Usage(r.name)
		accumulator.Add(checked.SaturatingAddNonNegative(u.Padded, r.request), u.Allocatable, r.weight)
	}
	return accumulator.Score()
}

func (s *fitScorer) scoreNodes(c *placement.Cluster, nodeIndexes []int, scores []int64) {
	usesFastPath, isLeastAllocated := s.shape == nil && s.resources.isEqualWeightCPUAndMemory(), s.strategy == scoring.LeastAllocated
	for i, index := range nodeIndexes {
		node := c.NodeAt(index)
		cpu, memory := node.CPU(), node.Memory()
		if !usesFastPath || cpu.Allocatable == 0 || memory.Allocatable == 0 {
			scores[i] = s.scoreNode(node)
			continue
		}
		usedCPU, usedMemory := checked.SaturatingAddNonNegative(cpu.Padded, s.resources[0].request), checked.SaturatingAddNonNegative(memory.Padded, s.resources[1].request)
		if isLeastAllocated {
			scores[i] = (scoring.Least(usedCPU, cpu.Allocatable) + scoring.Least(usedMemory, memory.Allocatable)) / 2
		} else {
			scores[i] = (scoring.Most(usedCPU, cpu.Allocatable) + scoring.Most(usedMemory, memory.Allocatable)) / 2
		}
	}
}

// newBalancedAllocationRule returns the rule that prefers nodes on which the pod would
// make the utilization of the resources more even.
func newBalancedAllocationRule(setup placement.Setup) (placement.Rule, error) {
	var args schedulerconfig.NodeResourcesBalancedAllocationArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	list, err := newScoredResources(args.Resources, 1, field.NewPath("resources"))
	return &cachedStepsRule{appendKey: appendRequestsKey, buildSteps: list.buildBalanceSteps}, err
}

func (list scoredResources) buildBalanceSteps(c *placement.Cluster, pod *placement.Pod) (placement.Steps, error) {
	requested := list.withRequests(pod.Request)
	if !slices.ContainsFunc(requested, func(r scoredResource) bool { return r.request > 0 }) {
		return placement.Steps{}, nil // otherwise all pods without requests would prefer the same node
	}
	return placement.Steps{
		Score:    requested.scoreNodeBalance,
		ScoreAll: func(nodeIndexes []int, scores []int64) { requested.scoreNodesBalance(c, nodeIndexes, scores) },
	}, nil
}

func (list scoredResources) scoreNodeBalance(node *placement.Node) int64 {
	utilizationsWithoutPod, utilizationsWithPod := make([]float64, 0, 8), make([]float64, 0, 8)
	for _, r := range list {
		if u := node.Usage(r.name); u.Allocatable > 0 {
			utilizationsWithoutPod = append(utilizationsWithoutPod, scoring.Fraction(u.Requested, u.Allocatable))
			utilizationsWithPod = append(utilizationsWithPod, scoring.Fraction(checked.SaturatingAddNonNegative(u.Requested, r.request), u.Allocatable))
		}
	}
	return scoring.BalanceGain(scoring.Balanced(utilizationsWithoutPod...), scoring.Balanced(utilizationsWithPod...))
}

func (list scoredResources) scoreNodesBalance(c *placement.Cluster, nodeIndexes []int, scores []int64) {
	usesFastPath := list.isEqualWeightCPUAndMemory()
	for i, index := range nodeIndexes {
		node := c.NodeAt(index)
		cpu, memory := node.CPU(), node.Memory()
		if !usesFastPath || cpu.Allocatable == 0 || memory.Allocatable == 0 {
			scores[i] = list.scoreNodeBalance(node)
			continue
		}
		balanceWithoutPod := scoring.Balanced2(scoring.Fraction(cpu.Requested, cpu.Allocatable), scoring.Fraction(memory.Requested, memory.Allocatable))
		balanceWithPod := scoring.Balanced2(scoring.Fraction(checked.SaturatingAddNonNegative(cpu.Requested, list[0].request), cpu.Allocatable),
			scoring.Fraction(checked.SaturatingAddNonNegative(memory.Requested, list[1].request), memory.Allocatable))
		scores[i] = scoring.BalanceGain(balanceWithoutPod, balanceWithPod)
	}
}
