package testcluster

import (
	"fmt"
	"strings"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// SchedulerName is the name of the shipped profile.
const SchedulerName = "kallot"

// ParseResources parses resourceQuantities such as "cpu=2".
func ParseResources(resourceQuantities ...string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, resourceQuantity := range resourceQuantities {
		name, quantity, _ := strings.Cut(resourceQuantity, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return list
}

// NewNode returns a node with a capacity of 64 CPUs, 256Gi and 110 pods, which resourceQuantities
// such as "cpu=8" override.
func NewNode(name string, resourceQuantities ...string) *corev1.Node {
	capacity := ParseResources(append([]string{"cpu=64", "memory=256Gi", "pods=110"}, resourceQuantities...)...)
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Status:     corev1.NodeStatus{Capacity: capacity, Allocatable: capacity.DeepCopy()},
	}
}

// NewPod returns a pod for the shipped profile, whose one container has resourceQuantities such as
// "cpu=2" as its requests and limits.
func NewPod(name string, resourceQuantities ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceDefault, Labels: map[string]string{}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{SchedulerName: SchedulerName, Containers: []corev1.Container{{
			Name: "main", Image: "none",
			Resources: corev1.ResourceRequirements{Requests: ParseResources(resourceQuantities...), Limits: ParseResources(resourceQuantities...)},
		}}},
	}
}

// WaitUntilBound waits until pod has a node, and returns its name. Like
// [Cluster.Get], it overwrites pod.
func (c *Cluster) WaitUntilBound(pod *corev1.Pod) string {
	c.t.Helper()
	c.WaitUntil(func() error {
		c.Get(pod)
		if pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s is not bound: %s", pod.Name, getPodScheduledMessage(pod))
		}
		return nil
	})
	return pod.Spec.NodeName
}

// WaitUntilUnschedulable waits until the message of the pod's PodScheduled condition contains
// messageSubstring, and returns the message. It fails if pod is bound.
func (c *Cluster) WaitUntilUnschedulable(pod *corev1.Pod, messageSubstring string) string {
	c.t.Helper()
	c.WaitUntil(func() error {
		c.Get(pod)
		require.Empty(c.t, pod.Spec.NodeName, "pod %s is bound, but should be unschedulable with %q", pod.Name, messageSubstring)
		if message := getPodScheduledMessage(pod); message == "" || !strings.Contains(message, messageSubstring) {
			return fmt.Errorf("pod %s should be unschedulable with %q, but its condition has %q", pod.Name, messageSubstring, message)
		}
		return nil
	})
	return getPodScheduledMessage(pod)
}

func getPodScheduledMessage(pod *corev1.Pod) string {
	if _, condition := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); condition != nil {
		return condition.Message
	}
	return ""
}

// ListBoundPods returns the bound pods of all namespaces.
func (c *Cluster) ListBoundPods() []corev1.Pod {
	c.t.Helper()
	list, err := c.Client.CoreV1().Pods("").List(c.t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName!="})
	require.NoError(c.t, err)
	return list.Items
}

// WaitForMinBoundPodCount waits until at least minCount pods have a node, and returns them all.
func (c *Cluster) WaitForMinBoundPodCount(minCount int) (boundPods []corev1.Pod) {
	c.t.Helper()
	c.WaitUntil(func() error {
		boundPods = c.ListBoundPods()
		if len(boundPods) < minCount {
			return fmt.Errorf("%d pods are bound, expected %d", len(boundPods), minCount)
		}
		return nil
	})
	return boundPods
}

// BindRejectionMessage is in the condition of a pod whose binding [Cluster.RejectBinds] rejects.
const BindRejectionMessage = "the test rejects this binding"

// RejectBinds makes the API server reject the bindings of pods whose names start with
// podNamePrefix, until allowBinds is called or the test ends.
func (c *Cluster) RejectBinds(podNamePrefix string) (allowBinds func()) {
	c.t.Helper()
	c.CreateFromYAML(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: reject-%[1]s-binds}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}]
  validations: [{expression: '!request.name.startsWith("%[1]s")', message: %[2]s}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: reject-%[1]s-binds}
spec: {policyName: reject-%[1]s-binds, validationActions: [Deny]}
`, podNamePrefix, BindRejectionMessage))
	c.waitForBindRejectionState(podNamePrefix, true)
	return func() {
		c.t.Helper()
		c.Delete(&admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "reject-" + podNamePrefix + "-binds"}})
		c.waitForBindRejectionState(podNamePrefix, false)
	}
}

// waitForBindRejectionState binds a nonexistent pod until the admission policy rejects the binding
// or, if expectRejected is false, until it does not.
func (c *Cluster) waitForBindRejectionState(podNamePrefix string, expectRejected bool) {
	c.t.Helper()
	probe := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: podNamePrefix + "-probe"}, Target: corev1.ObjectReference{Name: "none"}}
	c.WaitUntil(func() error {
		err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Bind(c.t.Context(), probe, metav1.CreateOptions{})
		if rejected := err != nil && strings.Contains(err.Error(), BindRejectionMessage); rejected != expectRejected {
			return fmt.Errorf("bind rejection is %v, expected %v: %w", rejected, expectRejected, err)
		}
		return nil
	})
}
