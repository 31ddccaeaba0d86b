package dra

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/kallot/kallot/internal/podclaims"
)

// extendedResourceRequests is the extended resources that a pod requests.
type extendedResourceRequests struct {
	// requestsWithClass has those that a DeviceClass provides, sorted by name.
	requestsWithClass []podclaims.ExtendedResourceRequest
	// hasRequestsWithoutClass reports whether there are also some that only a device plugin provides.
	hasRequestsWithoutClass bool
}

func (p *draPlugin) listExtendedResourceRequests(pod *corev1.Pod) (requests extendedResourceRequests) {
	if !hasExtendedResource(pod.Spec.Containers) && !hasExtendedResource(pod.Spec.InitContainers) {
		return requests
	}
	resolver := p.handle.SharedDRAManager().DeviceClassResolver()
	totals := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		total := totals[name]
		if total.IsZero() || !schedulerutil.IsDRAExtendedResourceName(name) {
			continue
		}
		if class := resolver.GetDeviceClass(name); class != nil {
			requests.requestsWithClass = append(requests.requestsWithClass, podclaims.NewExtendedResourceRequest(pod, name, class, total.Value()))
		} else {
			requests.hasRequestsWithoutClass = true
		}
	}
	return requests
}

func hasExtendedResource(containers []corev1.Container) bool {
	for i := range containers {
		for name := range containers[i].Resources.Requests {
			if schedulerutil.IsDRAExtendedResourceName(name) {
				return true
			}
		}
	}
	return false
}

// getDRABackedRequestMask selects the requests that node must satisfy with devices.
func (r extendedResourceRequests) getDRABackedRequestMask(node fwk.NodeInfo) podclaims.RequestMask {
	return podclaims.GetDRABackedRequestMask(r.requestsWithClass, func(name corev1.ResourceName) int64 {
		return node.GetAllocatable().GetScalarResources()[name]
	})
}

// getExtendedResourceClaimPodUID returns the UID of the pod for whose extended resources claim was
// generated, or "" for any other claim.
func getExtendedResourceClaimPodUID(claim *resourceapi.ResourceClaim) types.UID {
	if claim.Annotations[resourceapi.ExtendedResourceClaimAnnotation] != "true" {
		return ""
	}
	if owner := metav1.GetControllerOfNoCopy(claim); owner != nil {
		return owner.UID
	}
	return ""
}
