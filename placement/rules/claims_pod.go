package rules

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/placement"
)

// podClaimNameAnnotation marks a claim that was generated for a pod and is deleted with
// it. The resource-claim controller writes the same annotation.
const podClaimNameAnnotation = "resource.kubernetes.io/pod-claim-name"

// resolvePodClaims returns the distinct claims of pod, or a rejection if one is not
// ready.
func (r *claimsRule) resolvePodClaims(pod *corev1.Pod) (claims []claimRecord, rejection placement.Reason, err error) {
	for i, entry := range pod.Spec.ResourceClaims {
		if (entry.ResourceClaimName == nil) == (entry.ResourceClaimTemplateName == nil) {
			return nil, rejection, fmt.Errorf("spec.resourceClaims[%d]: set exactly one of resourceClaimName and resourceClaimTemplateName", i)
		}
		claim, notReadyMessage := r.resolvePodClaim(pod, entry)
		if notReadyMessage != "" {
			return nil, newUnresolvableRejection(CodeClaimNotReady, placement.Text(notReadyMessage)), nil
		}
		claim.podClaimName = entry.Name
		if claim.ResourceClaim != nil && !slices.ContainsFunc(claims, func(c claimRecord) bool { return c.Name == claim.Name }) {
			claims = append(claims, claim)
		}
	}
	return claims, rejection, nil
}

// resolvePodClaim looks up or generates the claim for entry. The result is empty if the
// pod's status records that entry needs no claim.
func (r *claimsRule) resolvePodClaim(pod *corev1.Pod, entry corev1.PodResourceClaim) (claim claimRecord, notReadyMessage string) {
	if group := r.findPodGroupSharingClaim(pod, entry); group != nil {
		return r.resolveGroupClaim(group, pod, entry)
	}
	name := entry.ResourceClaimName
	if name == nil {
		name = new(generateClaimName(pod, entry.Name))
		for _, status := range pod.Status.ResourceClaimStatuses {
			if status.Name == entry.Name {
				name = status.ResourceClaimName
			}
		}
	}
	if name == nil {
		return claim, ""
	}
	claim, ok := r.claims.Get(types.NamespacedName{Namespace: pod.Namespace, Name: *name})
	switch {
	case ok && claim.DeletionTimestamp != nil:
		return claim, fmt.Sprintf("ResourceClaim %q is being deleted", *name)
	case ok && len(claim.Status.ReservedFor) >= resourceapi.ResourceClaimReservedForMaxSize && !isReservedFor(claim.ResourceClaim, pod.UID):
		return claim, fmt.Sprintf("ResourceClaim %q has reached the size limit of status.reservedFor", *name)
	case ok:
		defaulted := *claim.ResourceClaim
		defaulted.Spec = allocator.ApplyClaimDefaults(defaulted.Spec)
		claim.ResourceClaim, claim.consumerPodGroup = &defaulted, nil
		return claim, ""
	case entry.ResourceClaimName != nil:
		return claim, fmt.Sprintf("there is no ResourceClaim %q", *name)
	}
	template, ok := r.templates.Get(types.NamespacedName{Namespace: pod.Namespace, Name: *entry.ResourceClaimTemplateName})
	if !ok {
		return claim, fmt.Sprintf("there is no ResourceClaimTemplate %q", *entry.ResourceClaimTemplateName)
	}
	return generateClaim(pod, *name, entry.Name, template.Spec), ""
}

// generateClaimName appends a checksum in place of the API server's random suffix, so
// that pod "a-b" with claim "c" does not collide with pod "a" with claim "b-c".
func generateClaimName(pod *corev1.Pod, podClaimName string) string {
	return fmt.Sprintf("%s-%s-%08x", pod.Name, podClaimName, crc32.ChecksumIEEE([]byte(string(pod.UID)+"/"+podClaimName)))
}

func generateClaim(pod *corev1.Pod, name, podClaimName string, template resourceapi.ResourceClaimTemplateSpec) claimRecord {
	annotations := map[string]string{}
	maps.Copy(annotations, template.Annotations)
	annotations[podClaimNameAnnotation] = podClaimName
	return claimRecord{isCreationAssumed: true, podClaimName: podClaimName, ResourceClaim: &resourceapi.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: annotations,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}},
		},
		Spec: allocator.ApplyClaimDefaults(template.Spec),
	}}
}

func isReservedFor(claim *resourceapi.ResourceClaim, consumerUID types.UID) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(c resourceapi.ResourceClaimConsumerReference) bool { return c.UID == consumerUID })
}

func (r *claimsRule) listExtendedResourceRequests(pod *corev1.Pod, podRequests iter.Seq2[corev1.ResourceName, int64]) (requests []podclaims.ExtendedResourceRequest) {
	if r.classesByName.Len() == 0 {
		return nil
	}
	for name, count := range podRequests {
		if class := r.findClassForResource(name); class != nil {
			requests = append(requests, podclaims.NewExtendedResourceRequest(pod, name, class, count))
		}
	}
	return requests
}

// findClassForResource returns the DeviceClass whose implicit resource name is name, or
// else the newest class with that spec.extendedResourceName, or nil.
func (r *claimsRule) findClassForResource(name corev1.ResourceName) (best *resourceapi.DeviceClass) {
	if className, ok := strings.CutPrefix(string(name), resourceapi.ResourceDeviceClassPrefix); ok {
		best, _ = r.classesByName.Get(className)
		return best
	}
	if !isQualifiedResource(name) {
		return nil
	}
	for _, class := range r.classesByName.All() {
		if extendedResourceName := class.Spec.ExtendedResourceName; extendedResourceName != nil && *extendedResourceName == string(name) &&
			(best == nil || cmp.Or(best.CreationTimestamp.Compare(class.CreationTimestamp.Time), cmp.Compare(class.Name, best.Name)) < 0) {
			best = class
		}
	}
	return best
}

func getDRABackedRequestMask(extendedResourceRequests []podclaims.ExtendedResourceRequest, node *placement.Node) podclaims.RequestMask {
	return podclaims.GetDRABackedRequestMask(extendedResourceRequests, func(name corev1.ResourceName) int64 { return node.Usage(name).Allocatable })
}

func isExtendedResourceClaim(claim *resourceapi.ResourceClaim) bool {
	return claim.Annotations[resourceapi.ExtendedResourceClaimAnnotation] == "true"
}

// generateExtendedResourceClaim returns a claim for the requests that mask selects.
func generateExtendedResourceClaim(pod *corev1.Pod, requests []podclaims.ExtendedResourceRequest, mask podclaims.RequestMask) claimRecord {
	const podClaimName = "extended-resources"
	template := resourceapi.ResourceClaimTemplateSpec{Spec: podclaims.BuildExtendedResourceClaimSpec(requests, mask)}
	template.Annotations = map[string]string{resourceapi.ExtendedResourceClaimAnnotation: "true"}
	return generateClaim(pod, generateClaimName(pod, podClaimName), podClaimName, template)
}
