package resources

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/resource"
)

// GetPodLimits returns the limits of pod, summed by the rule of GetPodRequests. A
// container without a limit contributes 0, so the result can be a partial sum.
// Overhead is added only to non-zero limits.
func GetPodLimits(pod *corev1.Pod) (List, error) {
	return sumPodResources(pod, limitsField, nil, sumPodLimits)
}

// sumPodLimits replaces helpers.PodLimits, which since Kubernetes 1.38 omits cpu
// and memory unless every container has a limit for them.
func sumPodLimits(pod *corev1.Pod, options helpers.PodResourcesOptions) corev1.ResourceList {
	// The spec of an infeasible resize is never applied, so only the status counts.
	isResizeInfeasible := options.UseStatusResources && helpers.IsPodResizeInfeasible(pod)
	podStatusLimits := limitsField.getList(pod.Status.Resources)
	if isResizeInfeasible && podStatusLimits != nil {
		return podStatusLimits
	}
	getSpecLimits := func(container *corev1.Container) corev1.ResourceList {
		if isResizeInfeasible {
			return nil
		}
		return container.Resources.Limits
	}
	total := computePeakContainerSum(pod, getSpecLimits)
	if options.UseStatusResources && podStatusLimits == nil {
		updateMaxQuantities(total, computePeakContainerSum(pod, func(container *corev1.Container) corev1.ResourceList {
			if limits := getStatusLimits(pod, container.Name); limits != nil {
				return limits
			}
			return getSpecLimits(container)
		}))
	}
	for name, limit := range limitsField.getList(pod.Spec.Resources) {
		if helpers.IsSupportedPodLevelResource(name) {
			total[name] = limit.DeepCopy()
		}
	}
	for name, overhead := range pod.Spec.Overhead {
		if limit := total[name]; !limit.IsZero() {
			limit.Add(overhead)
			total[name] = limit
		}
	}
	updateMaxQuantities(total, podStatusLimits) // status.resources already includes the overhead
	return total
}

// getStatusLimits returns the limits in the status of the named container, or nil.
func getStatusLimits(pod *corev1.Pod, containerName string) corev1.ResourceList {
	for _, statuses := range [...][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		index := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == containerName })
		if index >= 0 {
			return limitsField.getList(statuses[index].Resources)
		}
	}
	return nil
}

// computePeakContainerSum returns, for each resource, the peak over the lifetime of
// pod of the sum of getQuantities over the containers that run at the same time.
func computePeakContainerSum(pod *corev1.Pod, getQuantities func(*corev1.Container) corev1.ResourceList) corev1.ResourceList {
	longRunningSum := corev1.ResourceList{}
	initPeak := corev1.ResourceList{}
	for i := range pod.Spec.InitContainers {
		container := &pod.Spec.InitContainers[i]
		if isSidecar(container) {
			addQuantities(longRunningSum, getQuantities(container))
			continue
		}
		sumDuringInit := longRunningSum.DeepCopy()
		addQuantities(sumDuringInit, getQuantities(container))
		updateMaxQuantities(initPeak, sumDuringInit)
	}
	for i := range pod.Spec.Containers {
		addQuantities(longRunningSum, getQuantities(&pod.Spec.Containers[i]))
	}
	updateMaxQuantities(longRunningSum, initPeak)
	return longRunningSum
}

// addQuantities adds terms to total, which must own its quantities.
func addQuantities(total, terms corev1.ResourceList) {
	for name, term := range terms {
		sum := total[name]
		sum.Add(term)
		total[name] = sum
	}
}

// updateMaxQuantities sets each of maxQuantities to its maximum with that in other.
func updateMaxQuantities(maxQuantities, other corev1.ResourceList) {
	for name, quantity := range other {
		if current, ok := maxQuantities[name]; !ok || quantity.Cmp(current) > 0 {
			maxQuantities[name] = quantity.DeepCopy()
		}
	}
}
