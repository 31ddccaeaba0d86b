package plugins

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// A preparedPod is the result of preparing the enabled rules for one pod on one cluster.
type preparedPod struct {
	cluster     *placement.Cluster
	attempt     *placement.Attempt
	stepsByRule []placement.Steps // indexed by enabledRule.index
	err         error             // non-nil if the pod is invalid
	// hasReachedSearchLimit is true once a filter's result for some node is unknown.
	hasReachedSearchLimit oneWayFlag
}

// preparePod prepares the enabled rules for pod on c. It omits the standard rules, which
// the in-tree plugins replace.
func (s *Set) preparePod(ctx context.Context, c *placement.Cluster, pod *corev1.Pod) *preparedPod {
	prepared := &preparedPod{cluster: c, stepsByRule: make([]placement.Steps, len(s.rules))}
	if isDeferredResize(pod) {
		prepared.attempt, prepared.err = prepareResize(ctx, c, pod, restrictsResizeVictims)
	} else {
		prepared.attempt, prepared.err = c.PrepareOnly(ctx, stripSchedulingGroup(pod), s.isRuleIncludedInCycle)
	}
	if prepared.err == nil {
		for i, r := range s.rules {
			prepared.stepsByRule[i] = prepared.attempt.StepsOf(r.name)
		}
		s.mergeClaimStepsIntoEnabledRule(prepared)
	}
	return prepared
}

// getError returns the error of Prepare, or that of a step which aborted the attempt.
func (p *preparedPod) getError() error {
	if p.err != nil {
		return p.err
	}
	return p.attempt.Err()
}

func newErrorReason(err error) placement.Reason {
	return placement.Reason{Code: placement.CodeError, Detail: placement.Text(err.Error()), Unresolvable: true}
}

// newUnknownNodeReason returns the rejection of a node whose event the scheduler has
// received before the rules.
func newUnknownNodeReason() placement.Reason {
	return newErrorReason(errors.New("node(s) were not in the plugin's cache yet"))
}

// toFrameworkStatus converts a rule's result to a framework status. The zero Reason
// becomes nil.
func toFrameworkStatus(rejection placement.Reason) *fwk.Status {
	if !rejection.Refused() {
		return nil
	}
	code := fwk.Unschedulable
	if rejection.Unresolvable || rejection.IsUnknown() {
		code = fwk.UnschedulableAndUnresolvable
	}
	status := fwk.NewStatus(code)
	for next := &rejection; next != nil; next = next.Also {
		status.AppendReason(placement.Reason{Code: next.Code, Detail: next.Detail}.String())
	}
	return status
}
