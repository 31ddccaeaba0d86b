package integration

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/cpuset"

	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/plugins"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

func newNodeMetricStatus(cpuUsage string) loadaware.NodeMetricStatus {
	usage := loadaware.ResourceMap{Resources: testcluster.ParseResources("cpu="+cpuUsage, "memory=1Gi")}
	return loadaware.NodeMetricStatus{UpdateTime: new(metav1.Now()), NodeMetric: &loadaware.NodeMetricInfo{NodeUsage: usage}}
}

func newNodeMetric(node, cpuUsage string) *loadaware.NodeMetric {
	return &loadaware.NodeMetric{TypeMeta: newTypeMeta(loadaware.SchemeGroupVersion, "NodeMetric"), ObjectMeta: metav1.ObjectMeta{Name: node}, Status: newNodeMetricStatus(cpuUsage)}
}

func TestLoadAwareScheduling(t *testing.T) {
	c := testcluster.New(t)
	busyNodeMetric := newNodeMetric("busy", "9")
	c.Create(testcluster.NewNode("busy", "cpu=10"), testcluster.NewNode("moderate", "cpu=10"), testcluster.NewNode("idle", "cpu=10"))
	c.Create(busyNodeMetric, newNodeMetric("moderate", "4"), newNodeMetric("idle", "1"))
	c.StartScheduler()

	unconstrainedPod, podPinnedToBusyNode := testcluster.NewPod("free", "cpu=1"), testcluster.NewPod("bound", "cpu=1")
	podPinnedToBusyNode.Spec.NodeSelector = map[string]string{corev1.LabelHostname: "busy"}
	c.Create(unconstrainedPod, podPinnedToBusyNode)
	assert.Equal(t, "idle", c.WaitUntilBound(unconstrainedPod))
	c.WaitUntilUnschedulable(podPinnedToBusyNode, "cpu usage")

	c.Update(busyNodeMetric, func() { busyNodeMetric.Status = newNodeMetricStatus("2") }, "status")
	assert.Equal(t, "busy", c.WaitUntilBound(podPinnedToBusyNode))
}

// One profile only scores by load, and the other filters by it too.
func TestLoadAwareWithoutFilter(t *testing.T) {
	c := testcluster.New(t)
	c.Create(testcluster.NewNode("busy", "cpu=10"), newNodeMetric("busy", "9"))
	c.StartScheduler(func(config *configv1.KubeSchedulerConfiguration) {
		scoreOnlyProfile := config.Profiles[0].DeepCopy()
		scoreOnlyProfile.SchedulerName, scoreOnlyProfile.Plugins.Filter.Disabled = new("lenient"), []configv1.Plugin{{Name: plugins.LoadAwareScheduling}}
		config.Profiles = append(config.Profiles, *scoreOnlyProfile)
	})
	rejected, scoreOnlyProfilePod := testcluster.NewPod("rejected", "cpu=1"), testcluster.NewPod("free", "cpu=1")
	scoreOnlyProfilePod.Spec.SchedulerName = "lenient"
	c.Create(rejected)
	c.WaitUntilUnschedulable(rejected, "cpu usage")
	c.Create(scoreOnlyProfilePod)
	assert.Equal(t, "busy", c.WaitUntilBound(scoreOnlyProfilePod))
}

func TestNodeNUMAResource(t *testing.T) {
	c := testcluster.New(t)
	otherSchedulerPod := withExclusiveCPUs(testcluster.NewPod("foreign", "cpu=6"))
	otherSchedulerPod.Spec.SchedulerName, otherSchedulerPod.Spec.NodeName = "another", "node"
	otherSchedulerPod.Annotations[numa.AnnotationResourceStatus] = `{"cpuset":"0-5","numaNodeResources":[{"node":0,"resources":{"cpu":"6"}}]}`
	c.Create(testcluster.NewNode("node", "cpu=16"), newTwoZoneNUMATopology(t, "node"), otherSchedulerPod)
	c.StartScheduler()

	first, second := withExclusiveCPUs(testcluster.NewPod("first", "cpu=6")), withExclusiveCPUs(testcluster.NewPod("second", "cpu=4"))
	c.Create(first)
	c.WaitUntilBound(first)
	assert.Equal(t, "8-13", getAllocatedCPUs(t, first).String())

	c.Create(second) // four CPUs are free, two in each zone
	c.WaitUntilUnschedulable(second, "NUMA")
	c.Delete(otherSchedulerPod)
	c.WaitUntilBound(second)
	assert.Equal(t, 4, getAllocatedCPUs(t, second).Intersection(cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)).Size())
}

func TestDeviceShare(t *testing.T) {
	c := testcluster.New(t)
	devices := newNodeGPUDevices("node", 2)
	devices.Spec.Devices[1].Health = false
	c.Create(testcluster.NewNode("node", gpuResource+"=200"), devices)
	c.StartScheduler()

	first, second := testcluster.NewPod("first", gpuResource+"=60"), testcluster.NewPod("second", gpuResource+"=60")
	c.Create(first)
	c.WaitUntilBound(first)
	assert.Equal(t, []int{0}, getAllocatedGPUs(t, first))

	c.Create(second)
	c.WaitUntilUnschedulable(second, "too few GPUs")
	c.Update(devices, func() { devices.Spec.Devices[1].Health = true })
	c.WaitUntilBound(second)
	assert.Equal(t, []int{1}, getAllocatedGPUs(t, second))
}

// createAndSetPriorityClass creates a PriorityClass with the given priority and assigns it to pod.
func createAndSetPriorityClass(c *testcluster.Cluster, pod *corev1.Pod, priority int) *corev1.Pod {
	c.CreateFromYAML(fmt.Sprintf("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: %d}", pod.Name, priority))
	pod.Spec.PriorityClassName = pod.Name
	waitUntilPodAdmissible(c, pod)
	return pod
}

// waitUntilPodAdmissible waits until the API server would create pod.
func waitUntilPodAdmissible(c *testcluster.Cluster, pod *corev1.Pod) {
	c.WaitUntil(func() error { // admission reads classes from a cache
		_, err := c.Client.CoreV1().Pods(pod.Namespace).Create(context.Background(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
}

// Only DeviceShare rejects the pod, so preemption must run its filter to find the
// victim.
func TestPreemptionAppliesDeviceShareFilter(t *testing.T) {
	c := testcluster.New(t)
	c.Create(testcluster.NewNode("node", gpuResource+"=200"), newNodeGPUDevices("node", 2))
	c.StartScheduler()
	low, middle := testcluster.NewPod("low", gpuResource+"=60"), createAndSetPriorityClass(c, testcluster.NewPod("middle", gpuResource+"=60"), 5)
	unrelated := testcluster.NewPod("unrelated", "cpu=1")
	c.Create(low, middle, unrelated)
	c.WaitForMinBoundPodCount(3)
	c.Get(low)

	high := createAndSetPriorityClass(c, testcluster.NewPod("high", gpuResource+"=60"), 10)
	c.Create(high)
	waitUntilTerminatingAndDelete(c, low)
	c.WaitUntilBound(high)
	assert.Equal(t, getAllocatedGPUs(t, low), getAllocatedGPUs(t, high))
	for _, pod := range []*corev1.Pod{middle, unrelated} {
		c.Get(pod)
		assert.Nil(t, pod.DeletionTimestamp, pod.Name)
	}
}

func TestInvalidAnnotationBlocksOnlyItsPod(t *testing.T) {
	c := testcluster.New(t)
	invalid, valid := withExclusiveCPUs(testcluster.NewPod("invalid", "cpu=2")), withExclusiveCPUs(testcluster.NewPod("valid", "cpu=2"))
	invalid.Annotations[numa.AnnotationResourceSpec] = "{oops"
	c.Create(testcluster.NewNode("node", "cpu=16"), newTwoZoneNUMATopology(t, "node"), invalid, valid)
	c.StartScheduler()
	c.WaitUntilBound(valid)
	c.WaitUntilUnschedulable(invalid, numa.AnnotationResourceSpec)
	c.Update(invalid, func() { delete(invalid.Annotations, numa.AnnotationResourceSpec) })
	c.WaitUntilBound(invalid)
}
