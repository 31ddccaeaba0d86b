package rules

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// This file has the methods with which the rules take part in draining and copying nodes.

var (
	_ = []placement.PodAllocationClearer{(*claimsRule)(nil), (*deviceShareRule)(nil), (*numaRule)(nil), (*reservationRule)(nil)}
	_ = []placement.PerNodeObjectCopier{(*deviceShareRule)(nil), (*numaRule)(nil)}

	_ placement.EvictionChecker = (*gangRule)(nil)
)

func (r *deviceShareRule) ClearPodAllocation(replacement *corev1.Pod) []runtime.Object {
	delete(replacement.Annotations, deviceshare.AnnotationAllocated)
	return nil
}

func (r *numaRule) ClearPodAllocation(replacement *corev1.Pod) []runtime.Object {
	delete(replacement.Annotations, numa.AnnotationResourceStatus)
	return nil
}

func (r *reservationRule) ClearPodAllocation(replacement *corev1.Pod) []runtime.Object {
	delete(replacement.Annotations, reservation.AnnotationAllocated)
	return nil
}

// ClearPodAllocation lets the templates generate new claims. If a template is gone, it returns an
// unallocated copy of the claim that was generated from it. It does the same for a named claim
// that lacks the pod's reservation, since removing the pod would not deallocate that claim.
func (r *claimsRule) ClearPodAllocation(replacement *corev1.Pod) (claims []runtime.Object) {
	statuses := &replacement.Status.ResourceClaimStatuses
	for _, entry := range replacement.Spec.ResourceClaims {
		if claim := r.findAllocatedClaimWithoutConsumers(replacement, entry.ResourceClaimName); claim != nil {
			claims = append(claims, &resourceapi.ResourceClaim{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec})
		}
		if entry.ResourceClaimTemplateName == nil {
			continue
		}
		_, hasTemplate := r.templates.Get(types.NamespacedName{Namespace: replacement.Namespace, Name: *entry.ResourceClaimTemplateName})
		oldClaim := r.findGeneratedClaim(replacement, entry.Name)
		if !hasTemplate && (oldClaim == nil || len(oldClaim.Status.ReservedFor) > 1) {
			continue
		}
		*statuses = slices.DeleteFunc(*statuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == entry.Name && s.ResourceClaimName != nil })
		if !hasTemplate {
			claims = append(claims, &resourceapi.ResourceClaim{ObjectMeta: oldClaim.ObjectMeta, Spec: oldClaim.Spec})
			*statuses = append(*statuses, corev1.PodResourceClaimStatus{Name: entry.Name, ResourceClaimName: &oldClaim.Name})
		}
	}
	return claims
}

// findAllocatedClaimWithoutConsumers returns the claim named claimName, which may be nil, if it is allocated
// and its status.reservedFor has neither the UID of pod nor the name of another consumer.
func (r *claimsRule) findAllocatedClaimWithoutConsumers(pod *corev1.Pod, claimName *string) *resourceapi.ResourceClaim {
	if claimName == nil {
		return nil
	}
	record, exists := r.claims.Get(types.NamespacedName{Namespace: pod.Namespace, Name: *claimName})
	isCurrentConsumer := func(consumer resourceapi.ResourceClaimConsumerReference) bool {
		return consumer.UID == pod.UID || consumer.Name != pod.Name || consumer.Resource != string(corev1.ResourcePods)
	}
	if !exists || record.Status.Allocation == nil || slices.ContainsFunc(record.Status.ReservedFor, isCurrentConsumer) {
		return nil
	}
	return record.ResourceClaim
}

// findGeneratedClaim returns the existing claim for an entry of spec.resourceClaims, or nil.
func (r *claimsRule) findGeneratedClaim(pod *corev1.Pod, podClaimName string) *resourceapi.ResourceClaim {
	for _, status := range pod.Status.ResourceClaimStatuses {
		if status.Name == podClaimName && status.ResourceClaimName != nil {
			record, _ := r.claims.Get(types.NamespacedName{Namespace: pod.Namespace, Name: *status.ResourceClaimName})
			return record.ResourceClaim
		}
	}
	names, _ := r.claimNamesByConsumerUID.Get(pod.UID)
	for _, name := range names {
		if record, ok := r.claims.Get(name); ok && record.Annotations[podClaimNameAnnotation] == podClaimName {
			return record.ResourceClaim
		}
	}
	return nil
}

// CheckEviction blocks evictions that leave some members of a gang running, if the rest are too
// few or the gang may only be evicted as a whole. It returns the index in pods of the blocking pod.
func (r *gangRule) CheckEviction(pods []*placement.Pod) (int, placement.Reason) {
	evictedCounts := map[gang.ID]int{}
	for _, pod := range pods {
		if id, ok := gang.IDOf(pod.Object); ok {
			evictedCounts[id]++
		}
	}
	for i, pod := range pods {
		id, isMember := gang.IDOf(pod.Object)
		if !isMember {
			continue
		}
		info, _ := r.ledger.Info(id)
		remainingCount := info.Bound + info.Waiting - evictedCounts[id]
		var violatedConstraintText string
		switch {
		case info.Settings == nil || remainingCount <= 0:
			continue
		case info.Settings.EvictTogether:
			violatedConstraintText = "which may only be evicted as a whole"
		case remainingCount+info.Succeeded < info.Settings.Min:
			violatedConstraintText = fmt.Sprintf("whose minimum is %d", info.Settings.Min)
		default:
			continue
		}
		text := fmt.Sprintf("evicting pod %s would leave %d member(s) of gang %s, %s, on other nodes", pod, remainingCount, id, violatedConstraintText)
		return i, newUnresolvableRejection(placement.CodeGroupDisrupted, placement.Text(text))
	}
	return 0, placement.Reason{}
}

func (r *deviceShareRule) IsPerNodeObject(obj runtime.Object) bool {
	_, ok := obj.(*deviceshare.Device)
	return ok
}

func (r *deviceShareRule) CopyPerNodeObject(obj runtime.Object, nodeName string) runtime.Object {
	original := obj.(*deviceshare.Device)
	return &deviceshare.Device{TypeMeta: original.TypeMeta, ObjectMeta: copyObjectMetaWithName(&original.ObjectMeta, nodeName), Spec: original.Spec}
}

func (r *numaRule) IsPerNodeObject(obj runtime.Object) bool {
	_, ok := obj.(*numa.NodeResourceTopology)
	return ok
}

func (r *numaRule) CopyPerNodeObject(obj runtime.Object, nodeName string) runtime.Object {
	report := obj.DeepCopyObject().(*numa.NodeResourceTopology)
	report.ObjectMeta = copyObjectMetaWithName(&report.ObjectMeta, nodeName)
	delete(report.Annotations, "node.koordinator.sh/pod-cpu-allocs")
	for _, zone := range report.Zones {
		for i := range zone.Resources {
			zone.Resources[i].Available = zone.Resources[i].Allocatable
		}
	}
	return report
}

func copyObjectMetaWithName(original *metav1.ObjectMeta, nodeName string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: nodeName, Labels: original.Labels, Annotations: maps.Clone(original.Annotations)}
}
