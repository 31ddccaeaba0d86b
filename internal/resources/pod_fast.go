package resources

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"
)

// sumRequestsFast returns the result of helpers.PodRequests without allocating its
// intermediate maps. isSupported is false for the rare cases that it does not support:
// pod-level requests, a resize, node resources of DRA devices, more than 8 resources,
// and amounts that are invalid, overflow or need rounding.
func sumRequestsFast(pod *corev1.Pod, useScoringDefaults bool) (requests List, isSupported bool) {
	spec := &pod.Spec
	if spec.Resources != nil || hasDRANodeResources(&pod.Status) || !statusRequestsMatchSpec(pod) {
		return nil, false
	}
	var acc requestAccumulator
	for i := range spec.InitContainers {
		acc.addContainer(&spec.InitContainers[i], isSidecar(&spec.InitContainers[i]), useScoringDefaults)
	}
	for i := range spec.Containers {
		acc.addContainer(&spec.Containers[i], true, useScoringDefaults)
	}
	for i := range acc.sums[:acc.resourceCount] {
		acc.sums[i].longRunningContainerSum = max(acc.sums[i].longRunningContainerSum, acc.sums[i].peakInitContainerSum)
	}
	acc.addQuantities(spec.Overhead, true)
	if acc.needsSlowPath || acc.resourceCount == 0 {
		return nil, !acc.needsSlowPath
	}
	requests = make(List, acc.resourceCount)
	for i, sum := range acc.sums[:acc.resourceCount] {
		requests[i] = Entry{sum.name, sum.longRunningContainerSum}
	}
	slices.SortFunc(requests, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return requests, true
}

func isSidecar(initContainer *corev1.Container) bool {
	return initContainer.RestartPolicy != nil && *initContainer.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// statusRequestsMatchSpec returns true only if the requests in the status of pod equal those in its
// spec. It may return false for equal requests.
func statusRequestsMatchSpec(pod *corev1.Pod) bool {
	status := &pod.Status
	return status.Resources == nil && status.AllocatedResources == nil && !helpers.IsPodResizeInfeasible(pod) &&
		containerStatusesMatchSpec(pod.Spec.Containers, status.ContainerStatuses) && containerStatusesMatchSpec(pod.Spec.InitContainers, status.InitContainerStatuses)
}

func containerStatusesMatchSpec(containers []corev1.Container, statuses []corev1.ContainerStatus) bool {
	const maxStatuses = 32 // bounds the quadratic search below
	if len(statuses) > maxStatuses {
		return false
	}
	for i := range statuses {
		index := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == statuses[i].Name })
		if index < 0 {
			return false
		}
		for _, reported := range [...]corev1.ResourceList{statuses[i].AllocatedResources, requestsField.getList(statuses[i].Resources)} {
			if reported != nil && !maps.EqualFunc(reported, containers[index].Resources.Requests, hasSameRepresentation) {
				return false
			}
		}
	}
	return true
}

// hasSameRepresentation compares a and b without arithmetic, which could take minutes
// on an unvalidated quantity. It may return false for equal amounts.
func hasSameRepresentation(a, b resource.Quantity) bool { return a == b }

// requestAccumulator sums the requests of containers in their start order.
type requestAccumulator struct {
	sums          [8]resourceSum
	resourceCount int
	needsSlowPath bool
}

type resourceSum struct {
	name                    corev1.ResourceName
	longRunningContainerSum int64 // the sum of the containers that keep running, until sumRequestsFast stores the pod's total
	peakInitContainerSum    int64 // the largest sum while an init container runs
}

func (acc *requestAccumulator) addContainer(c *corev1.Container, keepsRunning, useScoringDefaults bool) {
	acc.addQuantities(c.Resources.Requests, keepsRunning)
	if !useScoringDefaults {
		return
	}
	for _, e := range [...]Entry{{corev1.ResourceCPU, scoringDefaultMilliCPU}, {corev1.ResourceMemory, scoringDefaultMemoryBytes}} {
		if _, ok := c.Resources.Requests[e.Name]; !ok {
			acc.addAmount(e.Name, e.Amount, keepsRunning)
		}
	}
}

func (acc *requestAccumulator) addQuantities(quantities corev1.ResourceList, keepsRunning bool) {
	for name, q := range quantities {
		amount, err := ToAmount(name, q)
		if err != nil || q.Cmp(ToQuantity(name, amount, q.Format)) != 0 {
			acc.needsSlowPath = true
			return
		}
		acc.addAmount(name, amount, keepsRunning)
	}
}

func (acc *requestAccumulator) addAmount(name corev1.ResourceName, amount int64, keepsRunning bool) {
	index := 0
	for index < acc.resourceCount && acc.sums[index].name != name {
		index++
	}
	if index == len(acc.sums) || acc.sums[index].longRunningContainerSum+amount < 0 {
		acc.needsSlowPath = true
		return
	}
	sum := &acc.sums[index]
	sum.name, acc.resourceCount = name, max(acc.resourceCount, index+1)
	if keepsRunning {
		sum.longRunningContainerSum += amount
	} else {
		sum.peakInitContainerSum = max(sum.peakInitContainerSum, sum.longRunningContainerSum+amount)
	}
}
