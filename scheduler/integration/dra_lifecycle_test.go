package integration

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// runWithInTreeAndKallotDRA runs test with the in-tree plugin and with the shipped profile, so that
// its assertions describe the behaviour of both. getExpectedMessage returns kallotMessage for the
// shipped profile, and the in-tree plugin's message for that plugin.
func runWithInTreeAndKallotDRA(t *testing.T, newHardware func() *workload.Cluster, test func(t *testing.T, c draCluster, getExpectedMessage func(kallotMessage string) string)) {
	t.Run("in-tree", func(t *testing.T) {
		c := newDRACluster(t, newHardware())
		c.StartScheduler(testcluster.WithUpstreamDefaultProfile)
		test(t, c, func(string) string { return "cannot allocate all claims" })
	})
	t.Run("kallot", func(t *testing.T) {
		c := newDRACluster(t, newHardware())
		scheduler := c.StartScheduler()
		test(t, c, func(kallotMessage string) string { return kallotMessage })
		assert.Zero(t, fetchSchedulerMetricSum(t, scheduler, "kallot_dra_delegated_pods_total"))
		assert.Positive(t, fetchSchedulerMetricSum(t, scheduler, `kallot_dra_search_duration_seconds_sum{result="reserved"}`))
	})
}

func newPlainHardwareFactory(nodeCount, deviceCount int) func() *workload.Cluster {
	return func() *workload.Cluster { return workload.NewCluster(nodeCount, workload.Plain(deviceCount)) }
}

func listConsumerNames(claim *resourceapi.ResourceClaim) (names []string) {
	for _, consumer := range claim.Status.ReservedFor {
		names = append(names, consumer.Name)
	}
	return names
}

func TestDRASharedClaim(t *testing.T) {
	runWithInTreeAndKallotDRA(t, newPlainHardwareFactory(4, 2), func(t *testing.T, c draCluster, getExpectedMessage func(string) string) {
		shared, unsharedClaim := workload.Claim("shared", newPlainDeviceRequest(1)), workload.Claim("own", newPlainDeviceRequest(1))
		node := c.WaitUntilBound(c.createPodWithClaims("first", shared))
		second := newPodWithClaims("second", unsharedClaim, shared)
		c.Create(unsharedClaim, second)
		assert.Equal(t, node, c.WaitUntilBound(second))
		c.Get(shared)
		c.Get(unsharedClaim)
		assert.Equal(t, []string{"first", "second"}, listConsumerNames(shared))
		assert.Equal(t, []string{"second"}, listConsumerNames(unsharedClaim))
		assert.Equal(t, []string{resourceapi.Finalizer}, unsharedClaim.Finalizers)
		assert.Len(t, unsharedClaim.Spec.Devices.Requests, 1)
		assert.NotEqual(t, listRequestDevicePairs(shared.Status.Allocation), listRequestDevicePairs(unsharedClaim.Status.Allocation))

		// The shared claim restricts this pod to the full node, and is not deallocated.
		extra := workload.Claim("extra", newPlainDeviceRequest(1))
		third := newPodWithClaims("third", shared, extra)
		c.Create(extra, third)
		assert.Contains(t, c.WaitUntilUnschedulable(third, getExpectedMessage("2 in use")), "3 resourceclaim not available on the node")
		c.Delete(second)
		assert.Equal(t, node, c.WaitUntilBound(third))
	})
}

func TestDRAPodReferencesClaimTwice(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(1)))
	c.StartScheduler()
	claim := workload.Claim("claim", newPlainDeviceRequest(1))
	pod := newPodWithClaims("pod", claim, claim)
	c.Create(claim, pod)
	c.WaitUntilBound(pod)
	c.Get(claim)
	assert.Equal(t, []string{"pod"}, listConsumerNames(claim))
}

func TestDRAAdminAccess(t *testing.T) {
	runWithInTreeAndKallotDRA(t, newPlainHardwareFactory(1, 2), func(t *testing.T, c draCluster, getExpectedMessage func(string) string) {
		c.Create(&corev1.Namespace{Name: "monitoring", Labels: map[string]string{"resource.kubernetes.io/admin-access": "true"}})
		createAdminPod := func(name string, deviceCount int) (*corev1.Pod, *resourceapi.ResourceClaim) {
			claim := workload.Claim(name, newPlainDeviceRequest(deviceCount))
			claim.Spec.Devices.Requests[0].Exactly.AdminAccess = new(true)
			pod := newPodWithClaims(name, claim)
			claim.Namespace, pod.Namespace = "monitoring", "monitoring"
			c.Create(claim, pod)
			return pod, claim
		}
		c.WaitUntilBound(c.createPodWithOneClaim("before", newPlainDeviceRequest(1)))
		pod, claim := createAdminPod("both", 2)
		c.WaitUntilBound(pod)
		c.Get(claim)
		require.Len(t, claim.Status.Allocation.Devices.Results, 2)
		assert.Equal(t, new(true), claim.Status.Allocation.Devices.Results[0].AdminAccess)
		c.WaitUntilBound(c.createPodWithOneClaim("after", newPlainDeviceRequest(1)))
		pod, _ = createAdminPod("too-many", 3)
		c.WaitUntilUnschedulable(pod, getExpectedMessage("needs 3 devices"))
	})
}

// TestDRADeallocatesClaimOnUnschedulableNode has a claim that is allocated on a node that its pod cannot
// use, so the pod is bound only if PostFilter deallocates it.
func TestDRADeallocatesClaimOnUnschedulableNode(t *testing.T) {
	runWithInTreeAndKallotDRA(t, newPlainHardwareFactory(2, 1), func(t *testing.T, c draCluster, _ func(string) string) {
		allowBinds := c.RejectBinds("pod")
		pod := c.createPodWithOneClaim("pod", newPlainDeviceRequest(1))
		c.WaitUntilUnschedulable(pod, testcluster.BindRejectionMessage)
		claim := workload.Claim("pod")
		c.Get(claim)
		require.NotNil(t, claim.Status.Allocation)
		node := testcluster.NewNode(claim.Status.Allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0])
		c.Update(node, func() { node.Spec.Unschedulable = true })
		c.WaitUntil(func() error {
			c.Get(claim)
			if allocation := claim.Status.Allocation; allocation == nil || allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0] == node.Name {
				return errors.New("the claim is not allocated on the other node")
			}
			return nil
		})
		allowBinds()
		assert.NotEqual(t, node.Name, c.WaitUntilBound(pod))
		assert.Equal(t, 1, c.verifyAndCountAllocatedDevices())
	})
}

func TestDRABindingConditions(t *testing.T) {
	newHardware := func() *workload.Cluster {
		hardware := workload.NewCluster(1, workload.Plain(1))
		device := &hardware.Slices[0].Spec.Devices[0]
		device.BindingConditions, device.BindingFailureConditions = []string{"Attached"}, []string{"Failed"}
		return hardware
	}
	runWithInTreeAndKallotDRA(t, newHardware, func(t *testing.T, c draCluster, _ func(string) string) {
		pod, claim := c.createPodWithOneClaim("pod", newPlainDeviceRequest(1)), workload.Claim("pod")
		// Deallocation clears status.devices.
		setConditionAfterAllocation := func(condition string) {
			c.WaitUntil(func() error {
				*claim = *workload.Claim("pod")
				c.Get(claim)
				if claim.Status.Allocation == nil || len(claim.Status.Devices) > 0 {
					return fmt.Errorf("the claim has no new allocation: %+v", claim.Status)
				}
				return nil
			})
			c.Get(pod)
			require.Empty(t, pod.Spec.NodeName)
			result := claim.Status.Allocation.Devices.Results[0]
			require.Equal(t, []string{"Attached"}, result.BindingConditions)
			c.Update(claim, func() {
				claim.Status.Devices = []resourceapi.AllocatedDeviceStatus{{
					Driver: result.Driver, Pool: result.Pool, Device: result.Device,
					Conditions: []metav1.Condition{{Type: condition, Status: metav1.ConditionTrue, Reason: "Test", LastTransitionTime: metav1.Now()}},
				}}
			}, "status")
		}
		setConditionAfterAllocation("Failed")
		setConditionAfterAllocation("Attached")
		c.WaitUntilBound(pod)
	})
}
