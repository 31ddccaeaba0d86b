package resources

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	helpers "k8s.io/component-helpers/resource"
)

// The requests that NodeResourcesFit scoring assumes for a container without one.
const (
	scoringDefaultMilliCPU    = 100
	scoringDefaultMemoryBytes = 200 << 20
)

// GetPodRequests returns the effective requests of pod by kube-scheduler's rule:
// containers, sidecars, init containers, pod-level requests, overhead, and the node
// resources of its DRA devices that its status records.
// A pod that is being resized counts the larger of its old and new requests.
func GetPodRequests(pod *corev1.Pod) (List, error) {
	if list, ok := sumRequestsFast(pod, false); ok {
		return list, nil
	}
	return sumPodResources(pod, requestsField, nil, helpers.PodRequests)
}

// GetPodRequestsForScoring is GetPodRequests with 100m of cpu and 200Mi of memory for
// each container that lacks such a request.
func GetPodRequestsForScoring(pod *corev1.Pod) (List, error) {
	if list, ok := sumRequestsFast(pod, true); ok {
		return list, nil
	}
	return sumPodResources(pod, requestsField, newScoringDefaults(), helpers.PodRequests)
}

func newScoringDefaults() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(scoringDefaultMilliCPU, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(scoringDefaultMemoryBytes, resource.BinarySI),
	}
}

// requestsOrLimitsField selects the requests or the limits of a ResourceRequirements.
type requestsOrLimitsField string

const (
	requestsField requestsOrLimitsField = "requests"
	limitsField   requestsOrLimitsField = "limits"
)

func (s requestsOrLimitsField) getList(r *corev1.ResourceRequirements) corev1.ResourceList {
	switch {
	case r == nil:
		return nil
	case s == limitsField:
		return r.Limits
	}
	return r.Requests
}

func sumPodResources(pod *corev1.Pod, field requestsOrLimitsField, defaultContainerRequests corev1.ResourceList,
	sumQuantities func(*corev1.Pod, helpers.PodResourcesOptions) corev1.ResourceList,
) (List, error) {
	if err := field.validatePodQuantities(pod); err != nil {
		return nil, fmt.Errorf("pod %q: %w", pod.Namespace+"/"+pod.Name, err)
	}
	options := helpers.PodResourcesOptions{
		// Reading the status triples the work, so skip it for a pod that has none.
		UseStatusResources: len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) > 0 ||
			pod.Status.Resources != nil || pod.Status.AllocatedResources != nil,
		InPlacePodLevelResourcesVerticalScalingEnabled: true,
		NonMissingContainerRequests:                    defaultContainerRequests,
	}
	if field == requestsField && hasDRANodeResources(&pod.Status) {
		options = includeDRANodeResources(options)
	}
	list, err := NewList(sumQuantities(pod, options))
	if err != nil {
		return nil, fmt.Errorf("pod %q: spec: total %s: %w", pod.Namespace+"/"+pod.Name, field, err)
	}
	return list, nil
}

// validatePodQuantities validates every quantity of pod before they are summed, because the
// total would mask a negative one, and a huge exponent would stall the addition.
func (s requestsOrLimitsField) validatePodQuantities(pod *corev1.Pod) error {
	for _, err := range [...]error{
		s.validateContainers("spec.containers", pod.Spec.Containers),
		s.validateContainers("spec.initContainers", pod.Spec.InitContainers),
		s.validateStatuses("status.containerStatuses", pod.Status.ContainerStatuses),
		s.validateStatuses("status.initContainerStatuses", pod.Status.InitContainerStatuses),
		validateQuantitiesAtPath("spec.overhead", pod.Spec.Overhead),
		validateQuantitiesAtPath("spec.resources", s.getList(pod.Spec.Resources)),
		validateQuantitiesAtPath("status.resources", s.getList(pod.Status.Resources)),
		validateQuantitiesAtPath("status.allocatedResources", pod.Status.AllocatedResources),
		validateDRANodeResources(&pod.Status),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func (s requestsOrLimitsField) validateContainers(path string, containers []corev1.Container) error {
	for i := range containers {
		if err := validateQuantities(s.getList(&containers[i].Resources)); err != nil {
			return fmt.Errorf("%s[%d].resources.%s: %w", path, i, s, err)
		}
	}
	return nil
}

func (s requestsOrLimitsField) validateStatuses(path string, statuses []corev1.ContainerStatus) error {
	for i := range statuses {
		if err := validateQuantities(s.getList(statuses[i].Resources)); err != nil {
			return fmt.Errorf("%s[%d].resources.%s: %w", path, i, s, err)
		}
		if err := validateQuantities(statuses[i].AllocatedResources); err != nil {
			return fmt.Errorf("%s[%d].allocatedResources: %w", path, i, err)
		}
	}
	return nil
}

func validateQuantitiesAtPath(path string, quantities corev1.ResourceList) error {
	if err := validateQuantities(quantities); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// validateQuantities returns the error of NewList without building a list.
func validateQuantities(quantities corev1.ResourceList) error {
	for name, q := range quantities {
		if _, err := ToAmount(name, q); err != nil {
			_, err = NewList(quantities)
			return err
		}
	}
	return nil
}

// IsPodTerminal reports whether a pod has succeeded or failed, and so uses no resources.
func IsPodTerminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// GetPodUIDOrName returns the UID of a pod, or "namespace/name" if it has none.
func GetPodUIDOrName(pod *corev1.Pod) types.UID {
	if pod.UID == "" {
		return types.UID(pod.Namespace + "/" + pod.Name)
	}
	return pod.UID
}
