package plugins

import (
	"context"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

// minActivationInterval is the minimum interval between evaluations of unschedulable pods.
// runActivationLoop lengthens it so that evaluation takes at most 10% of the time.
const minActivationInterval = 100 * time.Millisecond

// EventsToRegister returns the cluster events that commonly make a pod schedulable.
//
// Queueing hints alone are insufficient. The scheduler can retry a pod before the rules
// have received the event, and would then not retry it for minutes; and some rejections
// expire with time. [Set.runActivationLoop] covers both cases. It also covers custom
// resources, which avoids a second informer for each.
func (p *rulePlugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	const nodeChanges = fwk.Add | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel
	return []fwk.ClusterEventWithHint{
		{Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete | fwk.UpdatePodScaleDown}},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: nodeChanges}},
		{Event: fwk.ClusterEvent{Resource: fwk.Node, ActionType: fwk.UpdateNodeAnnotation}, QueueingHintFn: isSchedulableAfterNodeAnnotationUpdate},
		{Event: fwk.ClusterEvent{Resource: fwk.TargetPod, ActionType: fwk.Update}, QueueingHintFn: isSchedulableAfterPodUpdate},
	}, p.set.startClusterOnce()
}

// isSchedulableAfterPodUpdate is a queueing hint that skips the scheduler's own updates of
// a pod's status.
func isSchedulableAfterPodUpdate(_ klog.Logger, _ *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
	old, wasPod := before.(*corev1.Pod)
	pod, isPod := after.(*corev1.Pod)
	if wasPod && isPod && !hasSpecOrMetadataChanged(old, pod) {
		return fwk.QueueSkip, nil
	}
	return fwk.Queue, nil
}

func hasSpecOrMetadataChanged(old, pod *corev1.Pod) bool {
	return old.Generation != pod.Generation || !maps.Equal(old.Labels, pod.Labels) || !maps.Equal(old.Annotations, pod.Annotations)
}

// runActivationLoop moves unschedulable pods to the active queue once their rejections no
// longer apply, until ctx is canceled. It evaluates the rules on a fork, so it does not
// block scheduling cycles.
func (s *Set) runActivationLoop(ctx context.Context) {
	for {
		began := time.Now()
		s.activatePods(ctx, s.findSchedulablePods(ctx, began))
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(minActivationInterval, 9*time.Since(began))):
		}
	}
}

func (s *Set) findSchedulablePods(ctx context.Context, now time.Time) (schedulablePods []*corev1.Pod) {
	entriesPastBackoff := s.unschedulablePods.listEntriesPastBackoff(now)
	if len(entriesPastBackoff) == 0 {
		return nil
	}
	fork := s.forkCluster()
	for _, entry := range entriesPastBackoff {
		if pod := fork.Pod(entry.pod.UID); pod != nil && entry.tryMarkSchedulable(s.preparePod(ctx, fork, pod.Object), now) {
			schedulablePods = append(schedulablePods, entry.pod)
		}
	}
	return schedulablePods
}

func (s *Set) activatePods(ctx context.Context, pods []*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	byUID := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		byUID[string(pod.UID)] = pod
	}
	s.handle.Activate(klog.FromContext(ctx), byUID)
}
