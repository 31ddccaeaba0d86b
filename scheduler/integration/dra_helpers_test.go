package integration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/cel"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/scheduler/dra"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// draCluster is a test cluster with devices.
type draCluster struct {
	*testcluster.Cluster
	t              testing.TB
	initialObjects *workload.Cluster
}

func newDRACluster(t *testing.T, initialObjects *workload.Cluster) draCluster {
	t.Helper()
	return createDRAClusterObjects(t, testcluster.New(t), initialObjects)
}

func createDRAClusterObjects(t testing.TB, c *testcluster.Cluster, initialObjects *workload.Cluster) draCluster {
	t.Helper()
	for _, node := range initialObjects.Nodes {
		node.Status = testcluster.NewNode(node.Name).Status
	}
	testcluster.CreateAll(c, initialObjects.Nodes)
	testcluster.CreateAll(c, initialObjects.Classes)
	testcluster.CreateAll(c, initialObjects.Slices)
	testcluster.CreateAll(c, initialObjects.AllocatedClaims)
	return draCluster{c, t, initialObjects}
}

// newDefaultPluginsWithKallotDRA returns kube-scheduler's default plugins, with dra.Name in place of
// DynamicResources.
func newDefaultPluginsWithKallotDRA() *configv1.Plugins {
	return &configv1.Plugins{MultiPoint: configv1.PluginSet{
		Enabled:  []configv1.Plugin{{Name: dra.Name, Weight: new(int32(2))}},
		Disabled: []configv1.Plugin{{Name: "DynamicResources"}},
	}}
}

// withoutPacking makes the plugin select the same devices as the in-tree plugin.
var withoutPacking = testcluster.WithPluginArgs(dra.Name, "packing: false")

// newPodWithClaims returns a pod that uses claims.
func newPodWithClaims(name string, claims ...*resourceapi.ResourceClaim) *corev1.Pod {
	pod := testcluster.NewPod(name)
	for i, claim := range claims {
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: fmt.Sprint("claim-", i), ResourceClaimName: new(claim.Name)})
	}
	return pod
}

// newPlainDeviceRequest returns a request for count devices of [workload.Plain].
func newPlainDeviceRequest(count int, selectors ...string) resourceapi.DeviceRequest {
	return workload.Request("gpu", workload.PlainClass, count, selectors...)
}

// createPodWithClaims creates claims and a pod that uses them.
func (c draCluster) createPodWithClaims(name string, claims ...*resourceapi.ResourceClaim) *corev1.Pod {
	c.t.Helper()
	testcluster.CreateAll(c.Cluster, claims)
	pod := newPodWithClaims(name, claims...)
	c.Create(pod)
	return pod
}

// createPodWithOneClaim creates a pod with one claim of the same name.
func (c draCluster) createPodWithOneClaim(name string, requests ...resourceapi.DeviceRequest) *corev1.Pod {
	c.t.Helper()
	return c.createPodWithClaims(name, workload.Claim(name, requests...))
}

// createPodsWithClaimTemplate creates podCount pods whose claims come from one template.
func (c draCluster) createPodsWithClaimTemplate(prefix string, podCount int, requests ...resourceapi.DeviceRequest) (pods []*corev1.Pod) {
	c.t.Helper()
	c.Create(&resourceapi.ResourceClaimTemplate{
		ObjectMeta: metav1.ObjectMeta{Name: prefix},
		Spec:       resourceapi.ResourceClaimTemplateSpec{Spec: workload.Claim("", requests...).Spec},
	})
	for i := range podCount {
		pod := testcluster.NewPod(fmt.Sprint(prefix, "-", i))
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "devices", ResourceClaimTemplateName: &prefix}}
		pods = append(pods, pod)
	}
	testcluster.CreateAll(c.Cluster, pods)
	return pods
}

// waitForAllocatedDevices waits until pod is bound, and returns the "request=device" pairs of its
// first claim, which it must reference by name.
func (c draCluster) waitForAllocatedDevices(pod *corev1.Pod) []string {
	c.t.Helper()
	c.WaitUntilBound(pod)
	claim := workload.Claim(*pod.Spec.ResourceClaims[0].ResourceClaimName)
	c.Get(claim)
	require.NotNil(c.t, claim.Status.Allocation, "claim %s", claim.Name)
	return listRequestDevicePairs(claim.Status.Allocation)
}

func listRequestDevicePairs(allocation *resourceapi.AllocationResult) (pairs []string) {
	for _, result := range allocation.Devices.Results {
		pairs = append(pairs, result.Request+"="+result.Device)
	}
	return pairs
}

// verifyAndCountAllocatedDevices verifies the claims of every bound pod against the claims before them:
// no device, counter or capacity is allocated twice. It returns the number of allocated
// devices.
func (c draCluster) verifyAndCountAllocatedDevices() (deviceCount int) {
	c.t.Helper()
	pods := c.ListBoundPods()
	claims, err := c.Client.ResourceV1().ResourceClaims("").List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	claimsByConsumerName := map[string][]*resourceapi.ResourceClaim{}
	for _, claim := range claims.Items {
		for _, consumer := range claim.Status.ReservedFor {
			claimsByConsumerName[consumer.Name] = append(claimsByConsumerName[consumer.Name], &claim)
		}
	}
	in := allocator.VerifyInput{
		Features: featuregate.Default(), Classes: c.initialObjects.Classes, Slices: c.initialObjects.Slices,
		CELCache: cel.NewCache(10, cel.Features{EnableConsumableCapacity: true}),
	}
	allocated := slices.Clone(c.initialObjects.AllocatedClaims)
	for _, pod := range pods {
		require.Len(c.t, claimsByConsumerName[pod.Name], len(pod.Spec.ResourceClaims), "claims reserved for pod %s", pod.Name)
		for _, claim := range claimsByConsumerName[pod.Name] {
			in.State = capacity.StateOf(in.Features, allocated)
			in.Node = testcluster.NewNode(pod.Spec.NodeName)
			in.Claims = []*resourceapi.ResourceClaim{claim}
			require.NoError(c.t, allocator.Verify(c.t.Context(), in, []resourceapi.AllocationResult{*claim.Status.Allocation}))
			allocated, deviceCount = append(allocated, claim), deviceCount+len(claim.Status.Allocation.Devices.Results)
		}
	}
	return deviceCount
}
