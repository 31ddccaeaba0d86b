package dra

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	fwk "k8s.io/kube-scheduler/framework"
)

// The keys of the signature's fragments.
const (
	claimSpecsFragmentKey       = Name + ".claimSpecs"
	extendedRequestsFragmentKey = Name + ".extendedRequests"
)

// SignPod gives equal signatures to pods whose claims have equal specs, so that the
// scheduler can reuse the node ranking of one for the next. It still runs Filter on the
// node that it takes from the ranking, so an outdated signature cannot cause an invalid
// allocation.
func (p *draPlugin) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	var specs []*resourceapi.ResourceClaimSpec
	entries := removeDuplicateClaims(pod.Spec.ResourceClaims)
	for i := range entries {
		name, _, err := resourceclaim.Name(pod, &entries[i])
		if err != nil {
			return nil, fwk.NewStatus(fwk.Unschedulable, err.Error())
		}
		if name == nil { // The pod's status shows that no claim is needed.
			continue
		}
		claim, err := p.handle.SharedDRAManager().ResourceClaims().Get(pod.Namespace, *name)
		if err != nil {
			return nil, fwk.NewStatus(fwk.Unschedulable, err.Error())
		}
		if claim.Status.Allocation != nil {
			return nil, fwk.NewStatus(fwk.Unschedulable, "a pod with an allocated claim is not signable")
		}
		specs = append(specs, &claim.Spec)
	}
	deviceCountsByResource := map[corev1.ResourceName][]int64{}
	for _, request := range p.listExtendedResourceRequests(pod).requestsWithClass {
		deviceCountsByResource[request.Name] = request.DeviceCountsByClaimRequest
	}
	return []fwk.SignFragment{{Key: claimSpecsFragmentKey, Value: specs}, {Key: extendedRequestsFragmentKey, Value: deviceCountsByResource}}, nil
}
