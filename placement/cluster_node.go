package placement

import (
	"fmt"
	"iter"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// A Node is a node object with its assigned pods. It is read-only, and valid until the
// cluster changes.
type Node struct {
	// These come first, since every scan reads them.
	cpu, memory Usage
	podLimit    int64
	pods        []*Pod

	// Object is the node as edited by any NodeEditor.
	Object *corev1.Node

	scalarResourceUsages []namedUsage
	uneditedObject       *corev1.Node
	name                 string
	index                int
	owner                *cow.Owner
}

// Usage is the state of one resource of a node, in millicores for cpu and base units
// otherwise. Sums saturate at math.MaxInt64.
type Usage struct {
	// Allocatable is status.allocatable minus the amount in the node's annotation
	// node.koordinator.sh/reservation.
	Allocatable int64
	// Requested is the sum of the pods' requests.
	Requested int64
	// Padded is the sum of their non-zero requests, as in [Pod.PaddedRequest]. A pod-level
	// request counts as it is.
	Padded int64
}

// Free returns Allocatable minus Requested. It is negative on an overcommitted node.
func (u Usage) Free() int64 { return u.Allocatable - u.Requested }

type namedUsage struct {
	name corev1.ResourceName
	Usage
}

// Name returns the node's name.
func (n *Node) Name() string { return n.name }

// Index returns a dense index that is stable, also in forks, while the node or a pod on
// it is in the cluster. Afterwards it may be reused.
func (n *Node) Index() int { return n.index }

// Pods returns the assumed and bound pods, in no particular order. The caller must not
// modify the slice.
func (n *Node) Pods() []*Pod { return n.pods }

// CPU returns the Usage of cpu without a lookup.
func (n *Node) CPU() Usage { return n.cpu }

// Memory returns the Usage of memory without a lookup.
func (n *Node) Memory() Usage { return n.memory }

// FreePods returns how many more pods the node allows.
func (n *Node) FreePods() int64 { return n.podLimit - int64(len(n.pods)) }

// Usage returns the state of a resource, "pods" included.
func (n *Node) Usage(name corev1.ResourceName) Usage {
	if name == corev1.ResourcePods {
		return Usage{n.podLimit, int64(len(n.pods)), int64(len(n.pods))}
	}
	if u := n.findUsage(name); u != nil {
		return *u
	}
	return Usage{}
}

// Usages yields every resource that is allocatable or requested.
func (n *Node) Usages() iter.Seq2[corev1.ResourceName, Usage] {
	return func(yield func(corev1.ResourceName, Usage) bool) {
		standard := []namedUsage{{corev1.ResourceCPU, n.cpu}, {corev1.ResourceMemory, n.memory}, {corev1.ResourcePods, n.Usage(corev1.ResourcePods)}}
		for _, u := range append(standard, n.scalarResourceUsages...) {
			if (u.Allocatable > 0 || u.Requested > 0) && !yield(u.name, u.Usage) {
				return
			}
		}
	}
}

func (n *Node) findUsage(name corev1.ResourceName) *Usage {
	switch name {
	case corev1.ResourceCPU:
		return &n.cpu
	case corev1.ResourceMemory:
		return &n.memory
	}
	for i := range n.scalarResourceUsages {
		if n.scalarResourceUsages[i].name == name {
			return &n.scalarResourceUsages[i].Usage
		}
	}
	return nil
}

func (n *Node) findOrAddUsage(name corev1.ResourceName) *Usage {
	if u := n.findUsage(name); u != nil {
		return u
	}
	n.scalarResourceUsages = append(n.scalarResourceUsages, namedUsage{name: name})
	return &n.scalarResourceUsages[len(n.scalarResourceUsages)-1].Usage
}

func (n *Node) clone(owner *cow.Owner) *Node {
	clone := *n
	clone.owner = owner
	clone.pods = slices.Clone(n.pods)
	clone.scalarResourceUsages = slices.Clone(n.scalarResourceUsages)
	return &clone
}

func parseAllocatable(node *corev1.Node) (resources.List, error) {
	quantities, err := resources.GetUnreservedAllocatable(node)
	if err != nil {
		return nil, fmt.Errorf("node %s: %w", node.Name, err)
	}
	allocatable, err := resources.NewList(quantities)
	if err != nil {
		return nil, fmt.Errorf("node %s: status.allocatable: %w", node.Name, err)
	}
	return allocatable, nil
}

func (n *Node) setAllocatable(allocatable resources.List) {
	n.cpu.Allocatable = 0
	n.memory.Allocatable = 0
	n.podLimit = 0
	for i := range n.scalarResourceUsages {
		n.scalarResourceUsages[i].Allocatable = 0
	}
	for _, a := range allocatable {
		if a.Name == corev1.ResourcePods {
			n.podLimit = a.Amount
		} else {
			n.findOrAddUsage(a.Name).Allocatable = a.Amount
		}
	}
	n.removeUnusedScalarResources()
}

func (n *Node) removeUnusedScalarResources() {
	n.scalarResourceUsages = slices.DeleteFunc(n.scalarResourceUsages, func(u namedUsage) bool { return u.Usage == Usage{} })
}

func (n *Node) addPod(pod *Pod) {
	n.pods = append(n.pods, pod)
	n.updateRequested(pod, 1)
}

func (n *Node) removePod(pod *Pod) {
	podIndex := len(n.pods) - 1 // usually the newest pod, which is being bound or released
	for n.pods[podIndex] != pod {
		podIndex--
	}
	n.pods = slices.Delete(n.pods, podIndex, podIndex+1)
	if saturated := n.updateRequested(pod, -1); saturated {
		n.recomputeRequested()
	}
	n.removeUnusedScalarResources()
}

// updateRequested adds sign times the requests of pod. It reports whether a sum was
// saturated, in which case subtraction gives a wrong result.
func (n *Node) updateRequested(pod *Pod, sign int64) (saturated bool) {
	addAmount := func(sum *int64, amount int64) {
		saturated = saturated || *sum == math.MaxInt64
		*sum = checked.SaturatingAdd(*sum, sign*amount)
	}
	addAmount(&n.cpu.Padded, pod.getScoringRequestWhenAssigned(corev1.ResourceCPU))
	addAmount(&n.memory.Padded, pod.getScoringRequestWhenAssigned(corev1.ResourceMemory))
	for name, amount := range pod.Requests() {
		u := n.findOrAddUsage(name)
		addAmount(&u.Requested, amount)
		if u != &n.cpu && u != &n.memory {
			u.Padded = u.Requested
		}
	}
	return saturated
}

func (n *Node) recomputeRequested() {
	n.cpu, n.memory = Usage{Allocatable: n.cpu.Allocatable}, Usage{Allocatable: n.memory.Allocatable}
	for i := range n.scalarResourceUsages {
		n.scalarResourceUsages[i].Usage = Usage{Allocatable: n.scalarResourceUsages[i].Allocatable}
	}
	for _, pod := range n.pods {
		n.updateRequested(pod, 1)
	}
}
