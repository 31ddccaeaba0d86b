package integration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// createAndAttachGPUClaim creates a claim for deviceCount devices that has the name of pod, and adds it to pod.
func (c draCluster) createAndAttachGPUClaim(pod *corev1.Pod, deviceCount int) *corev1.Pod {
	c.t.Helper()
	claim := workload.Claim(pod.Name, newPlainDeviceRequest(deviceCount))
	c.Create(claim)
	pod.Spec.ResourceClaims = newPodWithClaims(pod.Name, claim).Spec.ResourceClaims
	return pod
}

// newGPUPodAndCreateDependencies returns a pod with a claim for deviceCount devices. It creates the
// claim and the PriorityClass, but not the pod.
func (c draCluster) newGPUPodAndCreateDependencies(name string, deviceCount, priority int) *corev1.Pod {
	c.t.Helper()
	return createAndSetPriorityClass(c.Cluster, c.createAndAttachGPUClaim(testcluster.NewPod(name), deviceCount), priority)
}

// createAndScheduleOnNode creates pods, and waits until the scheduler has bound them to the named node.
func createAndScheduleOnNode(c *testcluster.Cluster, nodeName string, pods ...*corev1.Pod) {
	for _, pod := range pods {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: nodeName}
		c.Create(pod)
	}
	for _, pod := range pods {
		c.WaitUntilBound(pod)
	}
}

func waitForNominatedNode(c *testcluster.Cluster, pod *corev1.Pod, expected string) {
	waitForValue(c, pod, expected, func() string { return pod.Status.NominatedNodeName })
}

// listTerminatingPods returns sorted names. There is no kubelet, so an evicted pod terminates
// until the test deletes it.
func listTerminatingPods(c *testcluster.Cluster) (names []string) {
	for _, pod := range c.ListBoundPods() {
		if pod.DeletionTimestamp != nil {
			names = append(names, pod.Name)
		}
	}
	slices.Sort(names)
	return names
}

func waitForTerminatingPods(c *testcluster.Cluster, expected ...string) {
	c.WaitUntil(func() error {
		if actual := listTerminatingPods(c); !slices.Equal(actual, expected) {
			return fmt.Errorf("the terminating pods are %v, expected %v", actual, expected)
		}
		return nil
	})
}

// blockDeallocation makes the API server reject status updates of the allocated claim until
// allowDeallocation is called, which delays the claim controller.
func (c draCluster) blockDeallocation(claim *resourceapi.ResourceClaim) (allowDeallocation func()) {
	c.t.Helper()
	const name, message = "block-deallocation", "the test blocks the deallocation"
	c.CreateFromYAML(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}]
  validations: [{expression: 'request.name != "%[2]s"', message: %[3]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, name, claim.Name, message))
	c.Get(claim)
	require.NotNil(c.t, claim.Status.Allocation)
	c.WaitUntil(func() error {
		_, err := c.Client.ResourceV1().ResourceClaims(claim.Namespace).UpdateStatus(c.t.Context(), claim, metav1.UpdateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), message) {
			return fmt.Errorf("the policy is not in effect: %w", err)
		}
		return nil
	})
	return func() { c.Delete(&admissionv1.ValidatingAdmissionPolicyBinding{Name: name}) }
}
