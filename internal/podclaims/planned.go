package podclaims

import resourceapi "k8s.io/api/resource/v1"

// NewPlaceholderClaim returns a placeholder for the planned allocation of claim. Its name is not
// valid for the API server, so in an inventory it replaces no real claim.
func NewPlaceholderClaim(claim *resourceapi.ResourceClaim) *resourceapi.ResourceClaim {
	placeholder := &resourceapi.ResourceClaim{Namespace: claim.Namespace, Name: claim.Name + " (nominated)", Spec: claim.Spec}
	placeholder.Status.Allocation = claim.Status.Allocation
	return placeholder
}
