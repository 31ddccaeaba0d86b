package integration

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// withLowQPS prolongs a burst, so that many writes are in flight.
func withLowQPS(config *configv1.KubeSchedulerConfiguration) {
	config.ClientConnection.QPS, config.ClientConnection.Burst = 80, 20
}

// TestDRARestartInBurst requests exactly the cluster's devices, so a leaked device leaves
// a pod unbound, and a device that is allocated twice fails verifyAndCountAllocatedDevices.
func TestDRARestartInBurst(t *testing.T) {
	const nodeCount, podCount = 10, 10 * (4 + 7 + 4)
	c := newDRACluster(t, workload.NewCluster(nodeCount, workload.Plain(8), workload.MIG(1), workload.SharedNICs(1)))
	c.createPodsWithClaimTemplate("whole", 4*nodeCount, newPlainDeviceRequest(2))
	c.createPodsWithClaimTemplate("partition", 7*nodeCount, workload.Partitions("gpu", workload.MIG1g, 1))
	c.createPodsWithClaimTemplate("share", 4*nodeCount, workload.Bandwidth("nic", 25))
	scheduler := c.StartScheduler(withLowQPS)
	c.WaitUntil(func() error {
		if n := c.countAllocatedClaims(); n < 10 {
			return fmt.Errorf("%d claims are allocated", n)
		}
		return nil
	})
	scheduler.Kill()
	require.Greater(t, c.countAllocatedClaims(), len(c.ListBoundPods()), "no pod was between its claim and its binding")
	scheduler.Start()
	c.WaitForMinBoundPodCount(10)
	scheduler.Kill()
	require.Less(t, len(c.ListBoundPods()), podCount, "the burst was over")

	c.StartScheduler()
	c.WaitForMinBoundPodCount(podCount)
	assert.Equal(t, nodeCount*(8+7+4), c.verifyAndCountAllocatedDevices())
}

func (c draCluster) countAllocatedClaims() (n int) {
	c.t.Helper()
	claims, err := c.Client.ResourceV1().ResourceClaims("").List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	for i := range claims.Items {
		if claims.Items[i].Status.Allocation != nil {
			n++
		}
	}
	return n
}

// TestDRAFailedBind covers claims that were stored before the binding failed. As with the
// in-tree plugin, each keeps its devices for the pod's next attempt.
func TestDRAFailedBind(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(4)))
	c.StartScheduler()
	allowBinds := c.RejectBinds("failing")
	kept, deleted := c.createPodWithOneClaim("failing-kept", newPlainDeviceRequest(2)), c.createPodWithOneClaim("failing-deleted", newPlainDeviceRequest(2))
	c.WaitUntilUnschedulable(kept, testcluster.BindRejectionMessage)
	c.WaitUntilUnschedulable(deleted, testcluster.BindRejectionMessage)
	other := c.createPodWithOneClaim("other", newPlainDeviceRequest(2))
	c.WaitUntilUnschedulable(other, "4 in use")
	c.Delete(deleted, workload.Claim(deleted.Name))
	c.WaitUntilBound(other)
	allowBinds()
	c.WaitUntilBound(kept)
	assert.Equal(t, 4, c.verifyAndCountAllocatedDevices())
}

// TestDRAReleasesDevicesAfterFailedClaimWrite rejects the write of an allocation, so that devices are reserved and
// released without an update of any claim.
func TestDRAReleasesDevicesAfterFailedClaimWrite(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(1, workload.Plain(2)))
	c.CreateFromYAML(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [UPDATE], resources: [resourceclaims/status]}]
  validations: [{expression: 'request.name != "frozen"', message: the claim is frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}
`)
	claim := workload.Claim("frozen", newPlainDeviceRequest(2))
	c.Create(claim, newPodWithClaims("frozen", claim))
	c.WaitUntil(func() error {
		if _, err := c.Client.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(t.Context(), claim, metav1.UpdateOptions{}); err == nil {
			return errors.New("the policy is not enforced yet")
		}
		return nil
	})
	other := c.createPodWithOneClaim("other", newPlainDeviceRequest(2))
	c.StartScheduler()
	c.WaitUntilBound(other)
	assert.Equal(t, 2, c.verifyAndCountAllocatedDevices())
}

// TestDRADeletedPods deletes pods that are in the queue, being bound, and bound.
func TestDRADeletedPods(t *testing.T) {
	c := newDRACluster(t, workload.NewCluster(2, workload.Plain(8)))
	deletedPods := c.createPodsWithClaimTemplate("deleted", 40, newPlainDeviceRequest(1))
	c.StartScheduler(withLowQPS)
	c.WaitForMinBoundPodCount(1)
	for _, pod := range deletedPods {
		c.Delete(pod)
	}
	// The garbage collector would do this.
	require.NoError(t, c.Client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	c.createPodsWithClaimTemplate("next", 2, newPlainDeviceRequest(8))
	c.WaitForMinBoundPodCount(2)
	assert.Equal(t, 16, c.verifyAndCountAllocatedDevices())
}
