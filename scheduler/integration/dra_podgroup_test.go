package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// createNativeGang creates a PodGroup and its podCount pods. Each pod has sharedClaims,
// followed by a claim for devicesPerPod devices that has the pod's name.
func (c draCluster) createNativeGang(name, priorityClass string, podCount, devicesPerPod int, sharedClaims ...*resourceapi.ResourceClaim) (pods []*corev1.Pod) {
	c.t.Helper()
	c.Create(&schedulingv1beta1.PodGroup{Name: name, Spec: schedulingv1beta1.PodGroupSpec{
		PriorityClassName: priorityClass,
		SchedulingPolicy:  schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(podCount)}},
	}})
	for i := range podCount {
		unsharedClaim := workload.Claim(fmt.Sprint(name, "-", i), newPlainDeviceRequest(devicesPerPod))
		pod := newPodWithClaims(unsharedClaim.Name, append(sharedClaims, unsharedClaim)...)
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name}
		pod.Spec.PriorityClassName = priorityClass
		c.Create(unsharedClaim, pod)
		pods = append(pods, pod)
	}
	return pods
}

func TestDRANativePodGroups(t *testing.T) {
	const gates = "--feature-gates=GenericWorkload=true"
	cluster := testcluster.NewWithDedicatedControlPlane(t, gates, "--runtime-config=scheduling.k8s.io/v1beta1=true")
	c := createDRAClusterObjects(t, cluster, workload.NewCluster(2, workload.Plain(4)))
	scheduler := c.NewScheduler()
	scheduler.Start(gates)

	// The first pod's pending allocation of the shared claim determines the node of all.
	shared := workload.Claim("shared", newPlainDeviceRequest(1))
	c.Create(shared)
	claimSharingPods := c.createNativeGang("sharing", "", 3, 1, shared)
	nodes, devices := sets.New[string](), sets.New[string]()
	for _, pod := range claimSharingPods {
		nodes.Insert(c.WaitUntilBound(pod))
		unsharedClaim := workload.Claim(pod.Name)
		c.Get(unsharedClaim)
		devices.Insert(listRequestDevicePairs(unsharedClaim.Status.Allocation)...)
	}
	c.Get(shared)
	devices.Insert(listRequestDevicePairs(shared.Status.Allocation)...)
	assert.Len(t, nodes, 1)
	assert.Len(t, devices, 4)
	assert.Len(t, shared.Status.ReservedFor, 3)

	// Two of the three pods fit, and their devices must be released for the next pod.
	largeGangPods := c.createNativeGang("large", "", 3, 2)
	for _, pod := range largeGangPods {
		c.WaitUntilUnschedulable(pod, "")
	}
	single := c.createPodWithOneClaim("single", newPlainDeviceRequest(4))
	c.WaitUntilBound(single)
	assert.Equal(t, 5, c.countAllocatedClaims())

	for _, pod := range append(claimSharingPods, single) {
		c.Delete(pod)
	}
	for _, pod := range largeGangPods {
		c.WaitUntilBound(pod)
	}
	assert.Equal(t, 6, c.verifyAndCountAllocatedDevices())
	assert.Zero(t, fetchSchedulerMetricSum(t, scheduler, "kallot_dra_delegated_pods_total"))
	assert.Positive(t, fetchSchedulerMetricSum(t, scheduler, `kallot_dra_search_duration_seconds_sum{result="reserved"}`))

	// The group needs the devices of some members of the gang "large", which is evicted as a whole.
	priorityClass := createAndSetPriorityClass(c.Cluster, testcluster.NewPod("urgent"), 10).Spec.PriorityClassName
	preemptorGangPods := c.createNativeGang("urgent", priorityClass, 2, 2)
	waitForTerminatingPods(c.Cluster, "large-0", "large-1", "large-2")
	waitForEvent(t, c.Cluster, largeGangPods[0], "Preempted", "of gang default/urgent")
	for _, pod := range largeGangPods {
		c.Delete(pod)
	}
	for _, pod := range preemptorGangPods {
		c.WaitUntilBound(pod)
	}

	// A claim that is allocated on a node that does not exist must be deallocated.
	stale := workload.Claim("stale", newPlainDeviceRequest(1))
	c.Create(stale)
	c.Update(stale, func() {
		stale.Status.Allocation = &resourceapi.AllocationResult{NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: corev1.NodeSelectorOpIn, Values: []string{"deleted"}}},
		}}}}
	}, "status")
	c.WaitUntilBound(c.createNativeGang("relocated", "", 1, 1, stale)[0])
}
