package resources

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/resource"
)

func TestPodLimitsIsPartialSumIfContainerHasNoLimit(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{newContainer("", "")},
		Containers:     []corev1.Container{newContainer("", "cpu=3"), newContainer("", "memory=1Ki"), newContainer("", "cpu=0")},
		Overhead:       parseResourceList("cpu=100m ephemeral-storage=1"),
	}}
	limits, err := GetPodLimits(pod)
	require.NoError(t, err)
	require.Equal(t, List{{"cpu", 3100}, {"memory", 1024}}, limits)

	pod.Status.Resources = &corev1.ResourceRequirements{Limits: parseResourceList("cpu=4100m")}
	limits, err = GetPodLimits(pod)
	require.NoError(t, err)
	require.Equal(t, List{{"cpu", 4100}, {"memory", 1024}}, limits, "status.resources includes the overhead")
}

// If every container has a cpu and a memory limit, every Kubernetes minor agrees with GetPodLimits.
func TestPodLimitsMatchesComponentHelpers(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	newLimits := func() *corev1.ResourceRequirements {
		return &corev1.ResourceRequirements{Limits: parseResourceList(fmt.Sprintf("cpu=%dm memory=%d", 1+random.IntN(900), 1+random.IntN(900)))}
	}
	newContainers := func(prefix string, count int) (containers []corev1.Container, statuses []corev1.ContainerStatus) {
		for i := range count {
			container := corev1.Container{Name: fmt.Sprint(prefix, i), Resources: *newLimits()}
			if random.IntN(2) == 0 {
				container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			}
			containers = append(containers, container)
			if random.IntN(2) == 0 {
				statuses = append(statuses, corev1.ContainerStatus{Name: container.Name, Resources: newLimits()})
			}
		}
		return containers, statuses
	}
	for range 2000 {
		pod := new(corev1.Pod)
		pod.Spec.Containers, pod.Status.ContainerStatuses = newContainers("app", 1+random.IntN(3))
		pod.Spec.InitContainers, pod.Status.InitContainerStatuses = newContainers("init", random.IntN(4))
		if random.IntN(3) == 0 {
			pod.Spec.Resources = newLimits()
		}
		switch random.IntN(3) { // The minors differ if both are set.
		case 0:
			pod.Spec.Overhead = newLimits().Limits
		case 1:
			pod.Status.Resources = newLimits()
		}
		if random.IntN(4) == 0 {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Reason: corev1.PodReasonInfeasible}}
		}
		expected, err := sumPodResources(pod, limitsField, nil, helpers.PodLimits)
		require.NoError(t, err)
		actual, err := GetPodLimits(pod)
		require.NoError(t, err)
		require.Equal(t, expected, actual, pod)
	}
}
