package placement

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/schedulingkeys"
	"github.com/kallot/kallot/placement/internal/requirements"
)

// An Attempt is one scheduling cycle of one pod: the steps of every rule that applies.
// A [Simulator] or any other scheduler calls Admit, Filter, Score, Reserve, Permit, and
// then Bind or Release.
type Attempt struct {
	// Cluster and Pod are for rules to read in Prepare.
	Cluster *Cluster
	Pod     *Pod

	schedulerProfile      *schedulerProfile
	includesRule          func(rule string) bool
	isPlanningGroup       bool
	steps                 []ruleSteps
	sharedValues          []any
	uncheckedRequirements []string
	waivedRules           []string
	plannedObjects        PlannedObjects
	abortErr              atomic.Pointer[error]
	// hasPreemptionHitSearchLimit is true if a search reached its limit in a preemption dry run.
	hasPreemptionHitSearchLimit atomic.Bool

	reservedNodeName       string // set while reserved
	assumedPod             *Pod   // the pod that Reserve added to the node
	assumedPodCOWOwner     *cow.Owner
	annotationsFromReserve map[string]string
	writtenObjects         []runtime.Object
}

type ruleSteps struct {
	Steps
	ruleIndex   int
	weight      int64
	hasReserved bool
}

// Prepare starts an attempt for pod. It does not add pod to the cluster: call
// [Cluster.Set] first, since rules such as quota count pending pods as demand.
func (c *Cluster) Prepare(ctx context.Context, pod *corev1.Pod) (*Attempt, error) {
	return c.PrepareOnly(ctx, pod, nil)
}

// PrepareOnly is Prepare for a scheduler that implements some rules itself. It includes
// the rules for whose name includesRule returns true, or all rules if includesRule is nil.
func (c *Cluster) PrepareOnly(ctx context.Context, pod *corev1.Pod, includesRule func(rule string) bool) (*Attempt, error) {
	if pod == nil {
		return nil, errors.New("the pod is nil")
	}
	p, err := c.getOrDecodePod(pod)
	if err != nil {
		return nil, err
	}
	a := &Attempt{includesRule: includesRule}
	if err := c.prepareAttempt(ctx, p, a); err != nil {
		return nil, err
	}
	return a, nil
}

// getOrDecodePod avoids decoding a pending pod that [Cluster.Set] has decoded.
func (c *Cluster) getOrDecodePod(pod *corev1.Pod) (*Pod, error) {
	if storedPod := c.Pod(pod.UID); storedPod != nil && storedPod.Object == pod && storedPod.nodeName == "" {
		return storedPod, nil
	}
	return newPod(pod)
}

// prepareAttempt overwrites a, except for includesRule and isPlanningGroup, and reuses its memory.
func (c *Cluster) prepareAttempt(ctx context.Context, pod *Pod, a *Attempt) error {
	c.refreshNodesIgnoringErrors()
	profile := c.profile.getSchedulerProfileOrDefault(pod.Object.Spec.SchedulerName)
	unchecked := requirements.ListUnchecked(requirements.Pod{
		Spec: &pod.Object.Spec, Labels: pod.Object.Labels, Annotations: pod.Object.Annotations,
		HasRequests: pod.hasRequests(), HasHostPorts: len(pod.hostPorts) > 0,
	}, profile.enforcedRequirements)
	unchecked = schedulingkeys.AppendUnsupportedKeyPaths(unchecked, pod.Object.Labels, pod.Object.Annotations)
	*a = Attempt{Cluster: c, Pod: pod, schedulerProfile: profile, includesRule: a.includesRule, isPlanningGroup: a.isPlanningGroup, steps: a.steps[:0], uncheckedRequirements: unchecked}
	for i, role := range profile.rolesByInstance {
		if !role.isPredicate && role.scoreWeight == 0 || a.includesRule != nil && !a.includesRule(c.getRuleName(i)) {
			continue
		}
		steps, err := c.rules[i].Prepare(ctx, a)
		if err == nil {
			err = steps.restrictToRole(role)
		}
		if err != nil {
			return fmt.Errorf("pod %s: %w", pod, c.wrapRuleError(i, err))
		}
		if pod.StandIn() && pod.standInRuleIndexPlusOne != i+1 {
			steps.Reserve = nil
			steps.Release = nil
			steps.Permit = nil
			steps.Fail = nil
		}
		if steps.hasAnyStep() {
			a.steps = append(a.steps, ruleSteps{Steps: steps, ruleIndex: i, weight: role.scoreWeight})
		}
	}
	return nil
}

// restrictToRole clears the steps that role does not enable. Reserve always stays,
// since the rule's ledger needs it.
func (s *Steps) restrictToRole(role ruleRole) error {
	if s.FilterAll != nil && s.Filter == nil {
		return errors.New("Steps.FilterAll needs Filter, which is nil")
	}
	if s.ScoreAll != nil && s.Score == nil {
		return errors.New("Steps.ScoreAll needs Score, which is nil")
	}
	if !role.isPredicate || role.scoreWeight == 0 {
		s.FilterAndScore = nil
	}
	if !role.isPredicate {
		s.Refusal = Reason{}
		s.Filter = nil
		s.FilterAll = nil
		s.Slots = nil
		s.Permit = nil
		s.Fail = nil
		s.Preempt = nil
		s.Protects = nil
		s.VictimPolicy = nil
		s.AppendCapacityConditions = nil
		s.FilterRequiresPod = nil
	}
	if role.scoreWeight == 0 {
		s.Score, s.ScoreAll = nil, nil
	}
	return nil
}

func (s *Steps) hasAnyStep() bool {
	return s.Filter != nil || s.Slots != nil || s.Score != nil || s.Refusal.Refused() || s.Reserve != nil || s.Release != nil ||
		s.Permit != nil || s.Fail != nil || s.Preempt != nil || s.Protects != nil || s.VictimPolicy != nil
}

// Shared returns the attempt's single value of type T, which is initially zero. Rules
// that must agree, for example on the NUMA zones of CPUs and devices, each get it in
// Prepare and set their fields. It is complete before any step runs.
func Shared[T any](a *Attempt) *T {
	for _, value := range a.sharedValues {
		if typed, ok := value.(*T); ok {
			return typed
		}
	}
	value := new(T)
	a.sharedValues = append(a.sharedValues, value)
	return value
}

// Abort fails the attempt from within a step, when the pod is invalid for every node.
// The first error is kept, and nil is ignored.
func (a *Attempt) Abort(err error) {
	if err != nil {
		a.abortErr.CompareAndSwap(nil, new(fmt.Errorf("pod %s: %w", a.Pod, err)))
	}
}

// Err returns the error that aborted the attempt, or nil.
func (a *Attempt) Err() error {
	if err := a.abortErr.Load(); err != nil {
		return *err
	}
	return nil
}

// Flag records an unchecked requirement: one that the rule detects in Prepare and
// cannot enforce. See [Result.Unchecked].
func (a *Attempt) Flag(requirement string) {
	a.uncheckedRequirements = append(a.uncheckedRequirements, requirement)
}

// Write records, from Reserve, an object other than the pod that a scheduler would
// write, such as an allocated claim. Bind passes it to [Cluster.Set].
func (a *Attempt) Write(obj runtime.Object) { a.writtenObjects = append(a.writtenObjects, obj) }

// ListWrittenObjects returns the objects that Reserve has passed to Write. They are for reading only.
func (a *Attempt) ListWrittenObjects() []runtime.Object { return a.writtenObjects }

// StepsOf returns the steps of the named rule, for a scheduler that calls each rule
// separately. The result is zero if the rule is skipped.
func (a *Attempt) StepsOf(rule string) Steps {
	for i := range a.steps {
		if s := &a.steps[i]; a.Cluster.getRuleName(s.ruleIndex) == rule {
			return s.Steps
		}
	}
	return Steps{}
}

// Waive disables the Refusal and Filter of the named rule for this attempt, including
// victim selection. It is for a scheduler whose profile disables that filter.
func (a *Attempt) Waive(rule string) {
	a.waivedRules = append(a.waivedRules, rule)
	for i := range a.steps {
		if s := &a.steps[i]; a.Cluster.getRuleName(s.ruleIndex) == rule {
			s.Refusal = Reason{}
			s.Filter = nil
			s.FilterAll = nil
			s.FilterAndScore = nil
			s.Slots = nil
			s.AppendCapacityConditions = nil
		}
	}
}

// Admit returns the first node-independent rejection of the pod, and the name of its
// rule.
func (a *Attempt) Admit() (rule string, rejection Reason) {
	for i := range a.steps {
		if s := &a.steps[i]; s.Refusal.Refused() {
			return a.Cluster.getRuleName(s.ruleIndex), s.Refusal
		}
	}
	return "", Reason{}
}

// Filter returns the first rejection of node, and the name of its rule. It returns an
// unknown result only if no other rule rejects node.
func (a *Attempt) Filter(node *Node) (rule string, rejection Reason) {
	for i := range a.steps {
		s := &a.steps[i]
		if s.Filter == nil {
			continue
		}
		switch reason := s.Filter(node); {
		case !reason.Refused():
		case !reason.IsUnknown():
			return a.Cluster.getRuleName(s.ruleIndex), reason
		case !rejection.Refused():
			rule, rejection = a.Cluster.getRuleName(s.ruleIndex), reason
		}
	}
	return rule, rejection
}

// Score returns the weighted sum of the normalized scores of each node. nodes must be
// all nodes that passed Filter, since scores can be relative.
func (a *Attempt) Score(nodes []*Node) ([]int64, error) {
	indexes, totals := make([]int, len(nodes)), make([]int64, len(nodes))
	for i, node := range nodes {
		indexes[i] = node.index
	}
	var evaluator stepEvaluator
	for i := range a.steps {
		if s := &a.steps[i]; s.Score != nil {
			a.addScores(s, indexes, evaluator.scoreUncached(a.Cluster, s, indexes), totals)
		}
	}
	return totals, a.Err()
}
