package rules

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/apis"
)

// maxPodGroupClaims is the API server's limit on spec.resourceClaims of a PodGroup.
const maxPodGroupClaims = 4

// setPodGroup stores a native PodGroup that has claims.
func (r *claimsRule) setPodGroup(group *schedulingv1beta1.PodGroup) error {
	name := apis.GetNamespacedName(group)
	if err := validatePodGroupClaims(group.Spec.ResourceClaims); err != nil {
		return fmt.Errorf("PodGroup %s: %w", name, err)
	}
	if len(group.Spec.ResourceClaims) == 0 {
		r.podGroupsWithClaims.Delete(r.owner, name)
		return nil
	}
	if group.UID == "" {
		group = new(*group)
		group.UID = types.UID("podgroups/" + name.String())
	}
	r.podGroupsWithClaims.Set(r.owner, name, group)
	return nil
}

func validatePodGroupClaims(entries []schedulingv1beta1.PodGroupResourceClaim) error {
	path := field.NewPath("spec", "resourceClaims")
	if len(entries) > maxPodGroupClaims {
		return field.TooMany(path, len(entries), maxPodGroupClaims)
	}
	for i, entry := range entries {
		if (entry.ResourceClaimName == nil) == (entry.ResourceClaimTemplateName == nil) {
			return field.Required(path.Index(i), "exactly one of resourceClaimName and resourceClaimTemplateName")
		}
		if slices.ContainsFunc(entries[:i], func(other schedulingv1beta1.PodGroupResourceClaim) bool { return other.Name == entry.Name }) {
			return field.Duplicate(path.Index(i).Child("name"), entry.Name)
		}
	}
	return nil
}

// removePodGroup releases the claims that are reserved for the named PodGroup.
func (r *claimsRule) removePodGroup(name types.NamespacedName) {
	if group, ok := r.podGroupsWithClaims.Get(name); ok {
		r.podGroupsWithClaims.Delete(r.owner, name)
		r.releaseTerminatedConsumerClaims(group.UID)
	}
}

// findPodGroupSharingClaim returns the PodGroup of pod if it has entry, with the same name and
// source, or else nil.
func (r *claimsRule) findPodGroupSharingClaim(pod *corev1.Pod, entry corev1.PodResourceClaim) *schedulingv1beta1.PodGroup {
	if pod.Spec.SchedulingGroup == nil || pod.Spec.SchedulingGroup.PodGroupName == nil {
		return nil
	}
	group, ok := r.podGroupsWithClaims.Get(types.NamespacedName{Namespace: pod.Namespace, Name: *pod.Spec.SchedulingGroup.PodGroupName})
	if !ok || !slices.ContainsFunc(group.Spec.ResourceClaims, func(other schedulingv1beta1.PodGroupResourceClaim) bool {
		return other.Name == entry.Name && ptr.Equal(other.ResourceClaimName, entry.ResourceClaimName) &&
			ptr.Equal(other.ResourceClaimTemplateName, entry.ResourceClaimTemplateName)
	}) {
		return nil
	}
	return group
}

// resolveGroupClaim is resolvePodClaim for an entry of group. The claim belongs to the
// group, so it is resolved as that of a pod with the group's identity and status.
func (r *claimsRule) resolveGroupClaim(group *schedulingv1beta1.PodGroup, member *corev1.Pod, entry corev1.PodResourceClaim) (claimRecord, string) {
	groupAsPod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: group.Namespace, Name: group.Name, UID: group.UID}}
	groupAsPod.Status.ResourceClaimStatuses = slices.Clone(member.Status.ResourceClaimStatuses)
	for _, status := range group.Status.ResourceClaimStatuses {
		groupAsPod.Status.ResourceClaimStatuses = append(groupAsPod.Status.ResourceClaimStatuses, corev1.PodResourceClaimStatus(status))
	}
	claim, notReadyMessage := r.resolvePodClaim(groupAsPod, entry)
	claim.consumerPodGroup = group
	if claim.isCreationAssumed && !claim.isAllocationAssumed {
		claim.OwnerReferences[0].APIVersion, claim.OwnerReferences[0].Kind = schedulingv1beta1.SchemeGroupVersion.String(), "PodGroup"
	}
	return claim, notReadyMessage
}

// getConsumer returns the entry of status.reservedFor through which pod uses the claim.
func (c *claimRecord) getConsumer(pod *corev1.Pod) resourceapi.ResourceClaimConsumerReference {
	if c.consumerPodGroup != nil {
		return resourceapi.ResourceClaimConsumerReference{APIGroup: schedulingv1beta1.GroupName, Resource: "podgroups", Name: c.consumerPodGroup.Name, UID: c.consumerPodGroup.UID}
	}
	return resourceapi.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID}
}

// releaseReservedClaims reverts reserveClaims. An assumed allocation for a PodGroup ends
// with the last member that is released.
func (p *claimsAttemptState) releaseReservedClaims() {
	p.releaseConsumerClaims(p.attempt.Pod.Object.UID, false)
	for _, groupClaim := range p.reservedPodGroupClaims {
		name := apis.GetNamespacedName(groupClaim)
		record, _ := p.claims.Get(name)
		if !record.isAllocationAssumed {
			continue
		}
		record.assumedPodGroupMemberCount--
		p.claims.Set(p.owner, name, record)
		if record.assumedPodGroupMemberCount == 0 {
			p.releaseClaims([]types.NamespacedName{name}, groupClaim.consumerPodGroup.UID, false)
		}
	}
	p.reservedPodGroupClaims = nil
}

// listConsumerPodUIDs returns the pods in status.reservedFor of claim, with each PodGroup
// replaced by its members. gangs may be nil.
func listConsumerPodUIDs(claim *resourceapi.ResourceClaim, gangs *gang.Ledger) (uids []types.UID) {
	for _, consumer := range claim.Status.ReservedFor {
		if consumer.APIGroup == schedulingv1beta1.GroupName && gangs != nil {
			uids = append(uids, gangs.ListMembers(gang.ID{Namespace: claim.Namespace, Name: consumer.Name})...)
		} else {
			uids = append(uids, consumer.UID)
		}
	}
	return uids
}
