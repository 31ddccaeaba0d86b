package resources

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"
)

func newRandomRequests(random *rand.Rand) corev1.ResourceList {
	commonValues, edgeValues := []string{"0", "1", "3", "2k", "1Gi"}, []string{"250m", "1500u", "1.5Gi", "-1", "5Ei", "4P", "1e30"}
	list := corev1.ResourceList{}
	for range random.IntN(4) {
		name := []string{"cpu", "memory", fmt.Sprint("example.com/r", random.IntN(12))}[random.IntN(3)]
		values := commonValues
		if random.IntN(12) == 0 {
			values = edgeValues
		}
		list[corev1.ResourceName(name)] = resource.MustParse(values[random.IntN(len(values))])
	}
	return list
}

func newRandomContainers(random *rand.Rand, prefix string, hasStatuses bool) (containers []corev1.Container, statuses []corev1.ContainerStatus) {
	for i := range random.IntN(4) {
		c := corev1.Container{Name: fmt.Sprint(prefix, i), Resources: corev1.ResourceRequirements{Requests: newRandomRequests(random)}}
		if random.IntN(2) == 0 {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		drawReportedResources := func() corev1.ResourceList {
			return []corev1.ResourceList{nil, newRandomRequests(random), c.Resources.Requests.DeepCopy()}[min(random.IntN(10), 2)]
		}
		containers = append(containers, c)
		if hasStatuses {
			statuses = append(statuses, corev1.ContainerStatus{
				Name: c.Name, AllocatedResources: drawReportedResources(), Resources: &corev1.ResourceRequirements{Requests: drawReportedResources()},
			})
		}
	}
	return containers, statuses
}

func TestFastRequestsMatchComponentHelpers(t *testing.T) {
	random, fastPathCountByHasStatuses := rand.New(rand.NewPCG(3, 4)), map[bool]int{}
	for range 10000 {
		pod, hasStatuses := new(corev1.Pod), random.IntN(2) == 0
		pod.Spec.Containers, pod.Status.ContainerStatuses = newRandomContainers(random, "app", hasStatuses)
		pod.Spec.InitContainers, pod.Status.InitContainerStatuses = newRandomContainers(random, "init", hasStatuses)
		switch random.IntN(10) {
		case 0, 1:
			pod.Spec.Overhead = newRandomRequests(random)
		case 3: // Kubernetes 1.38 counts a running container that was removed from the spec.
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
				Name: "removed", AllocatedResources: newRandomRequests(random), State: corev1.ContainerState{Running: new(corev1.ContainerStateRunning)},
			})
		case 2:
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Reason: corev1.PodReasonInfeasible}}
		}
		for useScoringDefaults, defaults := range map[bool]corev1.ResourceList{false: nil, true: newScoringDefaults()} {
			if got, ok := sumRequestsFast(pod, useScoringDefaults); ok {
				expected, err := sumPodResources(pod, requestsField, defaults, helpers.PodRequests)
				require.NoError(t, err)
				require.Equal(t, expected, got, pod)
				fastPathCountByHasStatuses[hasStatuses]++
			}
		}
	}
	require.Greater(t, fastPathCountByHasStatuses[false], 4000, "of pending pods")
	require.Greater(t, fastPathCountByHasStatuses[true], 2000, "of running pods")
}

func TestRequestsOfAPodWithASidecarAllocateOnlyTheList(t *testing.T) {
	c := corev1.Container{RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}
	c.Resources.Requests = parseResourceList("cpu=250m memory=1Gi")
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{c}, InitContainers: []corev1.Container{c}}}
	require.EqualValues(t, 1, testing.AllocsPerRun(10, func() { _, _ = GetPodRequests(pod) }))
}
