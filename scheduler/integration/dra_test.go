package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/scheduler/dra"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// draExplanationPrefix is in the condition of a rejected pod that was not delegated to the
// in-tree plugin.
const draExplanationPrefix = "devices: "

// TestDRAStoresChosenAllocation checks that the stored allocation equals the allocator's
// result, for the ordinary workloads and for the feasible hard ones, on which the in-tree
// plugin alone times out.
func TestDRAStoresChosenAllocation(t *testing.T) {
	scenarios := map[string]workload.Scenario{}
	for _, w := range slices.Concat(workload.Ordinary(), workload.Shared()) {
		w.Fill /= 4
		scenarios[w.Name] = w.Build(3, 1)
	}
	for _, family := range workload.Hard() {
		if family.Fits {
			scenarios[family.Name] = family.Build(family.Size)
		}
	}
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			c := newDRACluster(t, s.Cluster)
			c.StartScheduler(withoutPacking)
			node := testcluster.NewNode(c.WaitUntilBound(c.createPodWithClaims("pod", s.Claims...)))
			c.Get(node)
			referenceAllocator, err := allocator.NewAllocator(t.Context(), featuregate.Default(), s.State(), s.Classes, s.Slices, nil)
			require.NoError(t, err)
			expected, err := referenceAllocator.Allocate(t.Context(), node, s.Claims)
			require.NoError(t, err)
			require.Len(t, expected, len(s.Claims))
			for i, claim := range s.Claims {
				c.Get(claim)
				assert.Equal(t, listRequestDevicePairs(&expected[i]), listRequestDevicePairs(claim.Status.Allocation))
			}
		})
	}
}

// TestDRAReleasedDevicesGoToPendingPod allocates all devices of each kind on a node, and releases some for a
// pending pod.
func TestDRAReleasedDevicesGoToPendingPod(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(4), workload.MIG(1), workload.SharedNICs(1)))
	c.StartScheduler()
	for _, test := range []struct {
		name    string
		request resourceapi.DeviceRequest
		reason  string
	}{
		{"whole", newPlainDeviceRequest(2), "4 in use"},
		{"counters", workload.Partitions("gpu", workload.MIG1g, 3), "6 in use"},
		{"shares", workload.Bandwidth("nic", 40), "1 with too little capacity left"},
	} {
		boundPods := c.createPodsWithClaimTemplate(test.name, 2, test.request)
		c.WaitUntilBound(boundPods[0])
		c.WaitUntilBound(boundPods[1])
		pendingPod := c.createPodWithOneClaim(test.name+"-third", test.request)
		c.WaitUntilUnschedulable(pendingPod, test.reason)
		if test.name == "counters" {
			large := c.createPodWithOneClaim("large", workload.Partitions("gpu", workload.MIG4g, 1))
			c.WaitUntilUnschedulable(large, "1 blocked by overlapping devices in use")
			c.Delete(large)
		}
		c.Delete(boundPods[0])
		c.WaitUntilBound(pendingPod)
	}
	assert.Equal(t, 4+6+2, c.verifyAndCountAllocatedDevices())
}

// TestDRARetriesAfterChanges removes the causes of a rejection one at a time.
func TestDRARetriesAfterChanges(t *testing.T) {
	hardware := workload.NewCluster(1, workload.Plain(2))
	slice, devices := hardware.Slices[0], slices.Clone(hardware.Slices[0].Spec.Devices)
	slice.Spec.Devices, slice.Spec.Pool.ResourceSliceCount = devices[:1], 2
	c := newDRACluster(t, hardware)
	taintRule := &resourceapi.DeviceTaintRule{ObjectMeta: metav1.ObjectMeta{Name: "broken"}, Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: &resourceapi.DeviceTaintSelector{Device: &devices[1].Name},
		Taint:          resourceapi.DeviceTaint{Key: "example.com/broken", Effect: resourceapi.DeviceTaintEffectNoSchedule},
	}}
	c.Create(taintRule)
	c.StartScheduler()

	pod := c.createPodWithOneClaim("pod", workload.Request("gpu", "late", 2))
	c.WaitUntilUnschedulable(pod, "device class late does not exist")
	c.Create(workload.Class("late"))
	c.WaitUntilUnschedulable(pod, "is incomplete")
	c.Update(slice, func() { slice.Spec.Pool.ResourceSliceCount = 1 })
	c.WaitUntilUnschedulable(pod, "can use 1 of the node's 1")
	c.Update(slice, func() { slice.Spec.Devices = devices })
	c.WaitUntilUnschedulable(pod, "1 tainted")
	c.Delete(taintRule)
	assert.Equal(t, []string{"gpu=" + devices[0].Name, "gpu=" + devices[1].Name}, c.waitForAllocatedDevices(pod))

	laterPod := c.createPodWithOneClaim("after", newPlainDeviceRequest(1))
	c.WaitUntilUnschedulable(laterPod, "2 in use")
	c.Delete(slice)
	// Only an added slice requeues the pod, and its event follows that of the deleted
	// slice.
	testcluster.CreateAll(c.Cluster, workload.Plain(1)("elsewhere", 1))
	c.WaitUntilUnschedulable(laterPod, "no usable devices")
}

func TestDRAExplanation(t *testing.T) {
	hardware := workload.NewCluster(2, workload.Plain(2))
	sameNamespace := hardware.AllocateDevice(hardware.Slices[0], hardware.Slices[0].Spec.Devices[0].Name, nil)
	otherNamespace := hardware.AllocateDevice(hardware.Slices[0], hardware.Slices[0].Spec.Devices[1].Name, nil)
	sameNamespace.Name = "same-namespace"
	otherNamespace.Name = "other-namespace"
	otherNamespace.Namespace = "kube-public"
	c := newDRACluster(t, hardware)
	c.StartScheduler()

	message := c.WaitUntilUnschedulable(c.createPodWithOneClaim("three", newPlainDeviceRequest(3)), draExplanationPrefix)
	assert.Contains(t, message, "2 cannot allocate all claims")
	assert.Contains(t, message, "claim default/three, request gpu needs 3 devices and can use 0 of the node's 2: 2 in use")
	assert.Contains(t, message, "default/same-namespace")
	assert.NotContains(t, message, "other-namespace", "the claim of another namespace is named")

	c.WaitUntilUnschedulable(c.createPodWithOneClaim("typo", newPlainDeviceRequest(1, `device.attributes["gpu.example.com"].indx == 0`)), "no such key: indx")
}

func TestDRAPrefersEarlierAlternatives(t *testing.T) {
	hardware := workload.NewCluster(8, workload.GPUs(1))
	preferredNodeName := hardware.Nodes[5].Name
	hardware.Slices = append(hardware.Slices, workload.Plain(1)(preferredNodeName, 5)...)
	c := newDRACluster(t, hardware)
	c.StartScheduler()
	request := workload.FirstAvailable("gpu", workload.Request("rare", workload.PlainClass, 1), workload.Request("common", workload.GPUClass, 1))
	first := c.createPodWithOneClaim("first", request)
	assert.Equal(t, preferredNodeName, c.WaitUntilBound(first))
	assert.Contains(t, c.waitForAllocatedDevices(first)[0], "gpu/rare=")
	assert.Contains(t, c.waitForAllocatedDevices(c.createPodWithOneClaim("second", request))[0], "gpu/common=")
}

// TestDRAPacking stores an allocation that differs from the in-tree plugin's: first fit
// places the 1g partition where it overlaps the only 4g partition.
func TestDRAPacking(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.MIG(1)))
	c.StartScheduler()
	c.WaitUntilBound(c.createPodWithOneClaim("small", workload.Partitions("gpu", workload.MIG1g, 1)))
	c.WaitUntilBound(c.createPodWithOneClaim("large", workload.Partitions("gpu", workload.MIG4g, 1)))
	assert.Equal(t, 2, c.verifyAndCountAllocatedDevices())
}

// TestDRAPackingKeepsNodesFree uses pods with cpu and memory requests, which the other score
// plugins would spread over the nodes.
func TestDRAPackingKeepsNodesFree(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(4, workload.GPUs(8)))
	c.StartScheduler()
	nodes := sets.New[string]()
	for i := range 4 {
		claim := workload.Claim(fmt.Sprint("small-", i), workload.Request("gpu", workload.GPUClass, 1))
		pod := newPodWithClaims(claim.Name, claim)
		pod.Spec.Containers[0].Resources.Requests = testcluster.ParseResources("cpu=8", "memory=32Gi")
		c.Create(claim, pod)
		nodes.Insert(c.WaitUntilBound(pod))
	}
	assert.Len(t, nodes, 1)
	c.createPodsWithClaimTemplate("large", 3, workload.Request("gpu", workload.GPUClass, 8))
	c.WaitForMinBoundPodCount(7)
	assert.Equal(t, 28, c.verifyAndCountAllocatedDevices())
}

// TestDRABatching needs an empty list of default constraints, without which
// PodTopologySpread signs no pod.
func TestDRABatching(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(10, workload.Plain(4)))
	var claims []*resourceapi.ResourceClaim
	var pods []*corev1.Pod
	for i := range 40 {
		claims = append(claims, workload.Claim(fmt.Sprint("pod-", i), newPlainDeviceRequest(1)))
		pods = append(pods, newPodWithClaims(claims[i].Name, claims[i]))
	}
	// A pod is signed when it is queued, which requires its claim.
	testcluster.CreateAll(c.Cluster, claims)
	scheduler := c.StartScheduler(
		func(config *configv1.KubeSchedulerConfiguration) {
			testcluster.WithUpstreamDefaultProfile(config)
			config.Profiles[0].Plugins = newDefaultPluginsWithKallotDRA()
		},
		testcluster.WithPluginArgs("PodTopologySpread", "defaultingType: List"))
	testcluster.CreateAll(c.Cluster, pods)
	c.WaitForMinBoundPodCount(40)
	assert.Equal(t, 40, c.verifyAndCountAllocatedDevices())
	assert.Positive(t, fetchSchedulerMetricSum(t, scheduler, `scheduler_batch_attempts_total{profile="kallot",result="hint_used"}`))
}

// TestDRAInfeasibleClaims puts infeasible claims at the head of the queue. Each would
// block the in-tree plugin, and so all pods, for its whole filter timeout.
func TestDRAInfeasibleClaims(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(20, workload.Plain(31)))
	var infeasible []*corev1.Pod
	for _, name := range []string{"a", "b", "c", "d"} {
		infeasible = append(infeasible, c.createPodWithOneClaim(name, newPlainDeviceRequest(32)))
	}
	c.createPodsWithClaimTemplate("easy", 10, newPlainDeviceRequest(1))
	c.StartScheduler(testcluster.WithPluginArgs(dra.Name, "{searchTimeout: 1h, filterTimeout: 1h}"))
	c.WaitForMinBoundPodCount(10)
	for _, pod := range infeasible {
		c.WaitUntilUnschedulable(pod, "needs 32 devices")
	}
}

func TestDRASearchTimeout(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.MIG(8)))
	scheduler := c.NewScheduler(testcluster.WithPluginArgs(dra.Name, "searchTimeout: 1ns"))
	pod := c.createPodWithOneClaim("pod", workload.Partitions("small", workload.MIG1g, 15), workload.Partitions("whole", workload.MIG7g, 6))
	scheduler.Start()
	c.WaitUntilUnschedulable(pod, "the search for devices timed out")
	c.WaitUntil(func() error {
		if !strings.Contains(string(scheduler.FetchResponseBody("/metrics")), `event="ForceActivate"`) {
			return errors.New("the pod was not tried again")
		}
		return nil
	})
	assert.Positive(t, fetchSchedulerMetricSum(t, scheduler, "kallot_dra_search_timeouts_total"))
	assert.Zero(t, fetchSchedulerMetricSum(t, scheduler, "kallot_dra_search_limits_total"))
}

// The result on the GPU node is unknown, so the pod must not preempt on the full node.
func TestDRAUnknownResultDoesNotPreempt(t *testing.T) {
	hardware := workload.NewCluster(1, workload.MIG(8))
	c := newDRACluster(t, hardware)
	victim := testcluster.NewPod("victim", "cpu=1")
	victim.Spec.NodeName = "full"
	c.Create(testcluster.NewNode("full", "cpu=1"), victim)
	claim := workload.Claim("pod", workload.Partitions("small", workload.MIG1g, 14), workload.Partitions("whole", workload.MIG7g, 6))
	pod := newPodWithClaims("pod", claim)
	pod.Spec.Containers[0].Resources.Requests = testcluster.ParseResources("cpu=1")
	c.Create(claim, createAndSetPriorityClass(c.Cluster, pod, 10))
	c.StartScheduler(testcluster.WithPluginArgs(dra.Name, "searchTimeout: 1ns"))
	message := c.WaitUntilUnschedulable(pod, "preemption is skipped")
	assert.NotContains(t, message, "preemption:", "a search for victims has run")
}

func TestDRAInvalidArgs(t *testing.T) {
	c := testcluster.New(t)
	for args, expected := range map[string]string{"pakcing: true": "pakcing", "searchTimeout: 0s": "args.searchTimeout"} {
		assert.ErrorContains(t, c.NewScheduler(testcluster.WithPluginArgs(dra.Name, args)).TryStart(), expected)
	}
}

func TestDRARejectsUntestedServerVersion(t *testing.T) {
	c := testcluster.NewWithDedicatedControlPlane(t, "--emulated-version=1.36")
	assert.ErrorContains(t, c.NewScheduler().TryStart(), "the API server has Kubernetes version 1.36")
}
