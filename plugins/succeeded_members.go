package plugins

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/kallot/kallot/gang"
)

// watchSucceededMembers passes the succeeded members of gangs to the cluster, and adds its
// informer to those that events waits for. They count toward a gang's minimum, but the
// scheduler's informer reports a pod that succeeds as deleted. Without them the last pods
// of a Job would wait for a new gang.
func (s *Set) watchSucceededMembers(ctx context.Context, events *eventHandler) error {
	// No label selector matches a gang that is declared by annotations.
	informer := coreinformers.NewFilteredPodInformer(s.handle.ClientSet(), metav1.NamespaceAll, 0, nil, func(options *metav1.ListOptions) {
		options.FieldSelector = "status.phase=" + string(corev1.PodSucceeded)
	})
	s.succeededPods = informer.GetStore()
	handler := &eventHandler{
		setObject: func(obj apiObject) error {
			if !isTrimmedPodSucceededMember(obj) {
				return nil
			}
			return s.setObject(obj)
		},
		removeObject: func(obj apiObject) {
			if isTrimmedPodSucceededMember(obj) {
				s.removeObject(obj)
			}
		},
	}
	if err := errors.Join(informer.SetTransform(trimSucceededPod), handler.subscribeTo(informer)); err != nil {
		return err
	}
	events.syncCheckers = append(events.syncCheckers, handler.syncCheckers...)
	go informer.RunWithContext(ctx)
	return nil
}

// trimSucceededPod is an informer transform that keeps the metadata of a gang member, and
// only the identity of another pod.
func trimSucceededPod(item any) (any, error) {
	pod, ok := item.(*corev1.Pod)
	if !ok {
		return item, nil
	}
	trimmed := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}}
	if _, isMember := gang.IDOf(stripSchedulingGroup(pod)); isMember {
		trimmed.ObjectMeta = pod.ObjectMeta
		trimmed.ManagedFields = nil
		trimmed.Spec.NodeName = pod.Spec.NodeName
		trimmed.Status.Phase = pod.Status.Phase
	}
	return trimmed, nil
}

// isTrimmedPodSucceededMember requires a result of trimSucceededPod.
func isTrimmedPodSucceededMember(item any) bool {
	pod, ok := item.(*corev1.Pod)
	return ok && pod.Status.Phase == corev1.PodSucceeded
}

// findSucceededMember returns the succeeded version of obj, or nil if obj is not a gang
// member that has succeeded and still exists.
func (s *Set) findSucceededMember(obj apiObject) *corev1.Pod {
	if _, isPod := obj.(*corev1.Pod); !isPod || s.succeededPods == nil {
		return nil
	}
	item, _, _ := s.succeededPods.Get(obj) // fails only for an object without metadata
	if isTrimmedPodSucceededMember(item) && item.(*corev1.Pod).UID == obj.GetUID() {
		return item.(*corev1.Pod)
	}
	return nil
}
