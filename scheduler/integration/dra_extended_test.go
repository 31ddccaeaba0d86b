package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

const gpuExtendedResourceName = "example.com/gpu"

// newExtendedResourceHardware returns one node with four devices, whose class provides gpuExtendedResourceName.
func newExtendedResourceHardware() *workload.Cluster {
	hardware := workload.NewCluster(1, workload.Plain(4))
	class, _ := hardware.Classes.Get(workload.PlainClass)
	class.Spec.ExtendedResourceName = new(gpuExtendedResourceName)
	return hardware
}

// waitForExtendedResourceClaim waits until pod is bound, and returns the claim in its status.
func (c draCluster) waitForExtendedResourceClaim(pod *corev1.Pod) *resourceapi.ResourceClaim {
	c.t.Helper()
	c.WaitUntilBound(pod)
	require.NotNil(c.t, pod.Status.ExtendedResourceClaimStatus)
	claim := &resourceapi.ResourceClaim{Name: pod.Status.ExtendedResourceClaimStatus.ResourceClaimName}
	c.Get(claim)
	return claim
}

func TestDRAExtendedResources(t *testing.T) {
	runWithInTreeAndKallotDRA(t, newExtendedResourceHardware, func(t *testing.T, c draCluster, getExpectedMessage func(string) string) {
		explicitClaim := workload.Claim("own", newPlainDeviceRequest(1))
		pod := newPodWithClaims("pod", explicitClaim)
		pod.Spec.Containers = testcluster.NewPod("", gpuExtendedResourceName+"=1").Spec.Containers
		pod.Spec.InitContainers = testcluster.NewPod("", gpuExtendedResourceName+"=2").Spec.Containers
		pod.Spec.InitContainers[0].Name = "init"
		c.Create(explicitClaim, pod)

		claim := c.waitForExtendedResourceClaim(pod)
		assert.Equal(t, []corev1.ContainerExtendedResourceRequest{
			{ContainerName: "main", ResourceName: gpuExtendedResourceName, RequestName: "container-1-request-0"},
			{ContainerName: "init", ResourceName: gpuExtendedResourceName, RequestName: "container-1-request-0"},
			{ContainerName: "init", ResourceName: gpuExtendedResourceName, RequestName: "container-0-request-0"},
		}, pod.Status.ExtendedResourceClaimStatus.RequestMappings)
		assert.Equal(t, "true", claim.Annotations[resourceapi.ExtendedResourceClaimAnnotation])
		assert.Equal(t, pod.UID, claim.OwnerReferences[0].UID)
		assert.Equal(t, []string{resourceapi.Finalizer}, claim.Finalizers)
		assert.Equal(t, []string{"pod"}, listConsumerNames(claim))
		c.Get(explicitClaim)
		requests, devices := sets.New[string](), sets.New[string]()
		for _, result := range append(claim.Status.Allocation.Devices.Results, explicitClaim.Status.Allocation.Devices.Results...) {
			assert.Equal(t, c.initialObjects.Slices[0].Spec.Driver, result.Driver)
			requests.Insert(result.Request)
			devices.Insert(result.Device)
		}
		assert.Equal(t, []string{"container-0-request-0", "container-1-request-0", "gpu"}, sets.List(requests))
		assert.Len(t, devices, 3)

		pending := testcluster.NewPod("pending", gpuExtendedResourceName+"=2")
		c.Create(pending)
		c.WaitUntilUnschedulable(pending, getExpectedMessage("3 in use"))
		c.Create(testcluster.NewNode("device-plugin", gpuExtendedResourceName+"=2"))
		assert.Equal(t, "device-plugin", c.WaitUntilBound(pending))
		assert.Nil(t, pending.Status.ExtendedResourceClaimStatus)
	})
}

// TestDRAExtendedResourcesAfterFailedBind requests all devices, so the pod is bound only if
// the claim of each failed attempt is deleted.
func TestDRAExtendedResourcesAfterFailedBind(t *testing.T) {
	runWithInTreeAndKallotDRA(t, newExtendedResourceHardware, func(t *testing.T, c draCluster, _ func(string) string) {
		allowBinds, pod := c.RejectBinds("pod"), testcluster.NewPod("pod", gpuExtendedResourceName+"=4")
		c.Create(pod)
		c.WaitUntilUnschedulable(pod, testcluster.BindRejectionMessage)
		allowBinds()
		assert.Len(t, c.waitForExtendedResourceClaim(pod).Status.Allocation.Devices.Results, 4)
		assert.Equal(t, 1, c.countAllocatedClaims())
	})
}

// TestDRADeletesStaleExtendedResourceClaim starts with the claim that a crash in PreBind leaves.
func TestDRADeletesStaleExtendedResourceClaim(t *testing.T) {
	c := newDRACluster(t, newExtendedResourceHardware())
	pod := testcluster.NewPod("pod", gpuExtendedResourceName+"=4")
	c.Create(pod)
	stale := c.initialObjects.AllocateDevice(c.initialObjects.Slices[0], c.initialObjects.Slices[0].Spec.Devices[0].Name, nil)
	stale.Annotations = map[string]string{resourceapi.ExtendedResourceClaimAnnotation: "true"}
	stale.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
	c.Create(stale)
	c.StartScheduler()
	assert.NotEqual(t, stale.Name, c.waitForExtendedResourceClaim(pod).Name)
	assert.Equal(t, 1, c.countAllocatedClaims())
}

// TestDRAClaimWithDevicePluginResource has a pod with a claim, on a node whose device plugin
// provides the pod's extended resource. It needs no claim for that resource.
func TestDRAClaimWithDevicePluginResource(t *testing.T) {
	c := newDRACluster(t, newExtendedResourceHardware())
	node := c.initialObjects.Nodes[0]
	c.Update(node, func() { node.Status = testcluster.NewNode(node.Name, gpuExtendedResourceName+"=1").Status }, "status")
	c.StartScheduler()
	claim := workload.Claim("pod", newPlainDeviceRequest(4))
	pod := newPodWithClaims("pod", claim)
	pod.Spec.Containers = testcluster.NewPod("", gpuExtendedResourceName+"=1").Spec.Containers
	c.Create(claim, pod)
	assert.Len(t, c.waitForAllocatedDevices(pod), 4)
	assert.Nil(t, pod.Status.ExtendedResourceClaimStatus)
}
