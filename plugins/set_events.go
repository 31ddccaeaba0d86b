package plugins

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// setObject logs the error for an invalid object itself, since the event may be deferred.
func (s *Set) setObject(obj apiObject) error {
	if s.isInactiveReservationOfOtherScheduler(obj) {
		s.removeObject(obj)
		return nil
	}
	s.loggedUnsupportedMetadataKeys.logUnsupportedKeys(obj)
	s.nodesWithReservedResources.updateNode(obj, true)
	s.applyOrDeferEvent(func(c *placement.Cluster) {
		pod, isPod := obj.(*corev1.Pod)
		if !isPod {
			logIfInvalid(obj, s.setNonPodInCluster(c, obj))
			s.updateHasNoRuleInUse()
			return
		}
		if pod.Spec.NodeName != "" && !isDeferredResize(pod) {
			s.unschedulablePods.removePod(pod.UID)
		}
		s.podsWithSchedulingGroup.setPod(pod)
		logIfInvalid(pod, c.Set(stripSchedulingGroup(pod)))
		if pod.DeletionTimestamp != nil {
			s.notifyGangRuleIfEvicted(pod)
		}
	})
	return nil
}

func (s *Set) removeObject(obj apiObject) {
	s.nodesWithReservedResources.updateNode(obj, false)
	s.applyOrDeferEvent(func(c *placement.Cluster) {
		s.removeFromCluster(c, obj)
		if pod, isPod := obj.(*corev1.Pod); isPod {
			s.notifyGangRuleIfEvicted(pod)
		}
		s.unschedulablePods.removePod(obj.GetUID())
		delete(s.podsWithSchedulingGroup, obj.GetUID())
	})
}

// removeFromCluster removes obj, except that a succeeded gang member only leaves its node.
// The informer of succeeded pods may have delivered it before the scheduler's informer
// reports it as deleted.
func (s *Set) removeFromCluster(c *placement.Cluster, obj apiObject) {
	if member := s.findSucceededMember(obj); member != nil {
		logIfInvalid(member, c.Set(member))
	} else {
		s.applyChangeAndInvalidateCache(c, obj, func() { c.Remove(obj) })
	}
}

// ensurePodInCluster adds pod to c if the scheduler received its event first. It reports false if
// the informer no longer has pod. If the informer has it, the delete event is still to
// come, so the added pod cannot leak.
func (s *Set) ensurePodInCluster(c *placement.Cluster, pod *corev1.Pod) bool {
	if c.Pod(pod.UID) != nil {
		return true
	}
	current := s.getPodFromInformer(pod)
	if current != nil {
		s.podsWithSchedulingGroup.setPod(current)
		_ = c.Set(stripSchedulingGroup(current)) // Prepare returns the same error
	}
	return current != nil
}

// getPodFromInformer returns the informer's version of pod, or nil if pod has been deleted.
func (s *Set) getPodFromInformer(pod *corev1.Pod) *corev1.Pod {
	if current, err := s.podLister.Pods(pod.Namespace).Get(pod.Name); err == nil && current.UID == pod.UID {
		return current
	}
	return nil
}

// stripSchedulingGroup returns pod without spec.schedulingGroup, because kube-scheduler
// implements native gang scheduling itself.
func stripSchedulingGroup(pod *corev1.Pod) *corev1.Pod {
	if pod.Spec.SchedulingGroup == nil {
		return pod
	}
	stripped := *pod
	stripped.Spec.SchedulingGroup = nil
	return &stripped
}

// removeDeletedPodsFromNode removes from the named node the pods that the informer no longer has.
// The scheduler may receive the deletion of a preemptor's victims first, and would evict
// more pods if c still counted them.
func (s *Set) removeDeletedPodsFromNode(c *placement.Cluster, name string) {
	node := c.Node(name)
	if node == nil {
		return
	}
	var deletedPods []*corev1.Pod
	for _, pod := range node.Pods() {
		if s.getPodFromInformer(pod.Object) == nil {
			deletedPods = append(deletedPods, pod.Object)
		}
	}
	for _, pod := range deletedPods {
		s.removeFromCluster(c, pod)
	}
}
