package reservation

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/resources"
)

// Node is a scheduler's view of a node and of the pods on it, assumed ones
// included. Its methods are called under the ledger's lock.
type Node interface {
	Name() string
	Labels() map[string]string
	// Unrequested returns allocatable minus the requests of all pods, owners
	// included: in millicores for cpu, in pod slots for "pods", and otherwise in
	// whole units. It does not account for reservations.
	Unrequested(corev1.ResourceName) int64
}

// A DeviceAwareNode is a Node that also tests the pod's devices, for a caller that assigns
// devices to reservations. The pod then uses only a reservation in which they fit.
type DeviceAwareNode interface {
	Node
	// HasDevicesFor reports whether the pod's devices fit if it uses the named reservation.
	HasDevicesFor(reservation string) bool
}

// NodeOf returns a Node for node with pods on it, for callers that have no node
// cache.
func NodeOf(node *corev1.Node, pods ...*corev1.Pod) (Node, error) {
	quantities, err := resources.GetUnreservedAllocatable(node)
	if err != nil {
		return nil, fmt.Errorf("node %q: %w", node.Name, err)
	}
	allocatable, err := resources.NewList(quantities)
	if err != nil {
		return nil, fmt.Errorf("node %q: status.allocatable: %w", node.Name, err)
	}
	n := &staticNode{node: node, allocatable: allocatable}
	for _, pod := range pods {
		requests, err := computePodRequestsWithPodCount(pod)
		if err != nil {
			return nil, err
		}
		n.requested = n.requested.copyWithAmountsAdded(requests, +1)
	}
	return n, nil
}

// computePodRequestsWithPodCount returns the requests of pod plus its pod slot, or nil for a
// terminal pod.
func computePodRequestsWithPodCount(pod *corev1.Pod) (resources.List, error) {
	if resources.IsPodTerminal(pod) {
		return nil, nil
	}
	requests, err := resources.GetPodRequests(pod)
	return append(requests, resources.Entry{Name: corev1.ResourcePods, Amount: 1}), err
}

type staticNode struct {
	node        *corev1.Node
	allocatable resources.List
	requested   resourceTotals
}

func (n *staticNode) Name() string { return n.node.Name }

func (n *staticNode) Labels() map[string]string { return n.node.Labels }

func (n *staticNode) Unrequested(name corev1.ResourceName) int64 {
	return n.allocatable.Get(name) - n.requested.getAmount(name)
}
