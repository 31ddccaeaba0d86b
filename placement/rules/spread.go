package rules

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// spreadRule enforces topology spread constraints with whenUnsatisfiable:
// DoNotSchedule. Its state is only caches, which a node event clears.
type spreadRule struct {
	counters domainCounterCache
	// eligibleNodesByKey has immutable values, which forks share.
	eligibleNodesByKey cow.Map[string, *eligibleNodes]
}

var _ interface {
	placement.Observer
	placement.Tracker
} = (*spreadRule)(nil)

func newSpreadRule(setup placement.Setup) (placement.Rule, error) {
	var args schedulerconfig.PodTopologySpreadArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	if len(args.DefaultConstraints) > 0 {
		return nil, errors.New("defaultConstraints: not implemented")
	}
	return new(spreadRule), nil
}

func (r *spreadRule) Fork() placement.Rule {
	return &spreadRule{counters: r.counters.forkCache(), eligibleNodesByKey: r.eligibleNodesByKey}
}

func (r *spreadRule) Set(c *placement.Cluster, obj runtime.Object) error {
	r.Remove(c, obj)
	return nil
}

func (r *spreadRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	if _, isNode := obj.(*corev1.Node); isNode {
		*r = spreadRule{}
	}
}

func (r *spreadRule) Added(pod *placement.Pod, node *placement.Node) {
	r.counters.updateCounters(pod.Object, node, 1)
}

func (r *spreadRule) Removed(pod *placement.Pod, node *placement.Node) {
	r.counters.updateCounters(pod.Object, node, -1)
}

// A spreadConstraint is one constraint with its matching pod counts.
type spreadConstraint struct {
	*corev1.TopologySpreadConstraint
	selector                    labels.Selector
	counter                     *domainPodCounter
	eligible                    *eligibleNodes
	maxAcceptableDomainPodCount int // highest count at which a domain can accept the pod
}

func (s *spreadConstraint) isWithinSkew(nodeIndex int) bool {
	return s.counter.getPodCount(nodeIndex) <= s.maxAcceptableDomainPodCount
}

var spreadReasons = []placement.Reason{
	{},
	newUnresolvableRejection(CodeSpreadLabel, "node(s) lacked a label of the pod's topology spread"),
	newRejection(CodeSpreadSkew, "node(s) would break the pod's topology spread"),
}

func (r *spreadRule) Prepare(_ context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
	constraints, err := parseSpreadConstraints(a.Pod.Object)
	if err != nil || len(constraints) == 0 {
		return steps, err
	}
	pruning, snapshotKey := new(placement.Pruning), keys.New()
	for i := range constraints {
		s := &constraints[i]
		eligible, err := r.getEligibleNodes(a, s, constraints)
		if err != nil {
			return steps, err
		}
		r.initConstraintPodCounts(a, s, eligible)
		pruning.Conditions = s.counter.appendPruningCondition(pruning.Conditions, strconv.Itoa(s.maxAcceptableDomainPodCount), s.isWithinSkew)
		snapshotKey = snapshotKey.AppendStrings(s.counter.cacheKey).AppendInts(int64(s.maxAcceptableDomainPodCount))
	}
	pruning.SnapshotCacheKey = snapshotKey.String()
	steps = buildNodeIndexFilterSteps(spreadReasons, func(nodeIndex int) int {
		for i := range constraints {
			if _, ok := constraints[i].counter.getDomain(nodeIndex); !ok {
				return 1
			} else if !constraints[i].isWithinSkew(nodeIndex) {
				return 2
			}
		}
		return 0
	})
	steps.Pruning = pruning
	preemption := &spreadPreemptionSteps{attempt: a, constraints: constraints}
	steps.BlockersOnOtherNodes, steps.FilterRequiresPod = preemption.listBlockersOnOtherNodes, preemption.isCountedInOtherDomain
	return steps, nil
}

func parseSpreadConstraints(pod *corev1.Pod) (constraints []spreadConstraint, err error) {
	for i := range pod.Spec.TopologySpreadConstraints {
		constraint := &pod.Spec.TopologySpreadConstraints[i]
		if constraint.WhenUnsatisfiable == corev1.ScheduleAnyway {
			continue
		}
		selector, err := parseSpreadSelector(constraint, pod)
		if err != nil {
			return nil, fmt.Errorf("spec.topologySpreadConstraints[%d].%w", i, err)
		}
		constraints = append(constraints, spreadConstraint{TopologySpreadConstraint: constraint, selector: selector})
	}
	return constraints, nil
}

func parseSpreadSelector(constraint *corev1.TopologySpreadConstraint, pod *corev1.Pod) (labels.Selector, error) {
	switch {
	case constraint.WhenUnsatisfiable != corev1.DoNotSchedule:
		return nil, fmt.Errorf("whenUnsatisfiable: must be DoNotSchedule or ScheduleAnyway, not %q", constraint.WhenUnsatisfiable)
	case constraint.MaxSkew < 1:
		return nil, fmt.Errorf("maxSkew: must be at least 1, not %d", constraint.MaxSkew)
	case constraint.TopologyKey == "":
		return nil, errors.New("topologyKey: must not be empty")
	}
	selector, err := metav1.LabelSelectorAsSelector(addPodLabelRequirements(constraint.LabelSelector, pod.Labels, constraint.MatchLabelKeys, metav1.LabelSelectorOpIn))
	if err != nil {
		return nil, fmt.Errorf("labelSelector: %w", err)
	}
	return selector, nil
}

// initConstraintPodCounts sets s.counter and s.maxAcceptableDomainPodCount.
func (r *spreadRule) initConstraintPodCounts(a *placement.Attempt, s *spreadConstraint, eligible *eligibleNodes) {
	namespace, selector := a.Pod.Object.Namespace, s.selector
	if selector.Empty() { // kube-scheduler counts no pods for an empty selector
		selector = labels.Nothing()
	}
	key := appendLabelSelectorKey(keys.New().AppendStrings(eligible.cacheKey, namespace), selector).String()
	s.counter = r.counters.getOrBuildPodCounter(a.Cluster, key, s.TopologyKey, namespace, selector, func(other *corev1.Pod, node *placement.Node) bool {
		return isCountedForSpread(other, namespace) && eligible.indexes.Has(node.Index())
	})
	s.eligible = eligible
	s.maxAcceptableDomainPodCount = int(s.MaxSkew)
	if eligible.domainCount >= int(max(ptr.Deref(s.MinDomains, 1), 1)) {
		s.maxAcceptableDomainPodCount += s.counter.findMinPodCount(eligible.domainCount)
	}
	if s.selector.Matches(labels.Set(a.Pod.Object.Labels)) {
		s.maxAcceptableDomainPodCount--
	}
}

// isCountedForSpread reports whether pod counts for the constraints of a pod in namespace, if it
// matches their selector.
func isCountedForSpread(pod *corev1.Pod, namespace string) bool {
	return pod.Namespace == namespace && pod.DeletionTimestamp == nil
}
