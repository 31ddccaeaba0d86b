package plugins

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/kallot/kallot/placement"
)

// isDeferredResize reports whether pod is bound and the kubelet has deferred its in-place
// resize. With the feature gate InPlacePodVerticalScalingSchedulerPreemption, such a pod
// gets scheduling cycles whose only effect is preemption on its node.
func isDeferredResize(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && resourcehelper.IsPodResizeDeferred(pod)
}

// restrictsResizeVictims reports whether the named rule restricts the choice of victims. The
// other rules select a node, CPUs or devices, none of which a resize can change.
func restrictsResizeVictims(ruleName string) bool {
	return ruleName == ElasticQuota || ruleName == Coscheduling || ruleName == Reservation
}

// IsRelevantForPodResize implements RelevancePlugin of Kubernetes 1.38. Kubernetes 1.37
// calls every plugin for a deferred resize; preparePod then gives the others no steps.
func (p *rulePlugin) IsRelevantForPodResize() bool { return restrictsResizeVictims(p.name) }

// IsRelevantForPodResize returns true, since preemption is the only effect of such a cycle.
func (*preemptionPlugin) IsRelevantForPodResize() bool { return true }

// prepareResize prepares the rules that includeRule accepts on a fork of c in which pod is
// pending with its new requests, so that its old requests are not counted as well.
//
// ElasticQuota admits the new requests as it would for a pending pod. Coscheduling and
// Reservation only select and protect victims, since pod is already running.
func prepareResize(ctx context.Context, c *placement.Cluster, pod *corev1.Pod, includeRule func(ruleName string) bool) (*placement.Attempt, error) {
	pending := *stripSchedulingGroup(pod)
	pending.Spec.NodeName = ""
	fork := c.Fork()
	fork.Remove(pod)
	if err := fork.Set(&pending); err != nil {
		return nil, err
	}
	attempt, err := fork.PrepareOnly(ctx, &pending, includeRule)
	if err != nil {
		return nil, err
	}
	attempt.Waive(Coscheduling)
	attempt.Waive(Reservation)
	return attempt, nil
}

// prepareResizeVictimSearch prepares the search for the victims of a deferred resize. It omits the
// standard rules other than NodeResourcesFit: taints, affinity and ports do not apply to a
// running pod.
func prepareResizeVictimSearch(ctx context.Context, c *placement.Cluster, pod *corev1.Pod) (*placement.Attempt, error) {
	return prepareResize(ctx, c, pod, func(ruleName string) bool {
		return ruleName == "NodeResourcesFit" || ruleName == frameworkRuleName || restrictsResizeVictims(ruleName)
	})
}
