package rules

import (
	"context"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// newFreeCapacityFunc returns the free capacity of each node, for the gang slot count.
// A rejection must be a proof, so it reports only the limits that NodeResourcesFit
// enforces. If treatsNodesAsEmpty is true, it ignores the pods on the nodes.
func (r *gangRule) newFreeCapacityFunc(c *placement.Cluster, cache freeCapacityCache, pods []*placement.Pod, treatsNodesAsEmpty bool) gang.Free {
	fit, ok := r.fitRule.Get(c)
	if !ok || !profileFiltersByRequests(c, pods[0]) {
		return func(corev1.ResourceName) []int64 { return nil }
	}
	// Rules declare exemptions in Prepare, which also calls the gang ledger and
	// therefore cannot run inside the ledger's callback.
	exemptions := collectFitExemptions(c, pods)
	return func(name corev1.ResourceName) []int64 {
		if exemptions == nil || fit.isIgnored(name) || slices.Contains(exemptions.alwaysExempt, name) {
			return nil
		}
		return cache.getAmounts(c, freeAmountsKey{name, slices.Contains(exemptions.exemptUnlessAllocatable, name), treatsNodesAsEmpty})
	}
}

// A freeCapacityCache has the free amounts of each node, so that a gang reads only the nodes that
// have changed since the previous gang. It is valid for all forks of a cluster.
type freeCapacityCache map[freeAmountsKey]*freeAmounts

// maxFreeAmountsKeys limits the size of a freeCapacityCache.
const maxFreeAmountsKeys = 32

type freeAmountsKey struct {
	resource                                      corev1.ResourceName
	isExemptUnlessAllocatable, treatsNodesAsEmpty bool
}

type freeAmounts struct {
	changes     placement.ChangeTracker
	byNodeIndex []int64 // 0 for an unused index
}

func (cache freeCapacityCache) getAmounts(c *placement.Cluster, key freeAmountsKey) []int64 {
	amounts := cache[key]
	if amounts == nil {
		if len(cache) == maxFreeAmountsKeys {
			clear(cache)
		}
		amounts = &freeAmounts{byNodeIndex: make([]int64, 0, c.Len())}
		cache[key] = amounts
	}
	amounts.changes.Update(c, func(index int, node *placement.Node) {
		for len(amounts.byNodeIndex) <= index {
			amounts.byNodeIndex = append(amounts.byNodeIndex, 0)
		}
		amounts.byNodeIndex[index] = key.getFreeAmount(node)
	})
	return amounts.byNodeIndex
}

// getFreeAmount returns 0 if node is nil.
func (key freeAmountsKey) getFreeAmount(node *placement.Node) int64 {
	if node == nil {
		return 0
	}
	switch usage := node.Usage(key.resource); {
	case usage.Allocatable == 0 && key.isExemptUnlessAllocatable:
		return math.MaxInt64
	case key.treatsNodesAsEmpty:
		return usage.Allocatable
	default:
		return usage.Free()
	}
}

// checkCapacity calls the ledger's capacity check for the gang of pods.
func (r *gangRule) checkCapacity(c *placement.Cluster, pods []*placement.Pod, treatsNodesAsEmpty bool) gang.Reason {
	cache := r.sharedFreeCapacityCache.Swap(nil)
	if cache == nil {
		cache = &freeCapacityCache{}
	}
	defer r.sharedFreeCapacityCache.Store(cache)
	reason, _ := r.ledger.CheckRoom(pods[0].Object.UID, r.newFreeCapacityFunc(c, *cache, pods, treatsNodesAsEmpty), c.Now())
	return reason
}

// profileFiltersByRequests reports whether the profile of member filters by resource requests,
// as opposed to only scoring by them. It filters a pod that exceeds every node.
func profileFiltersByRequests(c *placement.Cluster, member *placement.Pod) bool {
	requests := corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(math.MaxInt64, resource.DecimalSI)}
	a, err := c.Prepare(context.Background(), &corev1.Pod{Spec: corev1.PodSpec{
		SchedulerName: member.Object.Spec.SchedulerName,
		Tolerations:   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Containers:    []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}},
	}})
	if err != nil {
		return false
	}
	for node := range c.Nodes() {
		switch _, rejection := a.Filter(node); rejection.Code {
		case CodeInsufficient, CodeTooManyPods:
			return true
		case "":
			return false
		}
	}
	return false
}

// collectFitExemptions returns the union of the exemptions of pods, preparing one pod
// for each distinct set of scalar resources. It returns nil if such a pod is invalid.
func collectFitExemptions(c *placement.Cluster, pods []*placement.Pod) *fitExemptions {
	allExemptions, seen := new(fitExemptions), map[string]bool{"": true}
	var resourceNamesKeyBuffer keys.Key
	for _, pod := range pods {
		resourceNamesKeyBuffer = resourceNamesKeyBuffer[:0]
		for name := range pod.Requests() {
			if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
				resourceNamesKeyBuffer = resourceNamesKeyBuffer.AppendStrings(string(name))
			}
		}
		if seen[string(resourceNamesKeyBuffer)] {
			continue
		}
		seen[string(resourceNamesKeyBuffer)] = true
		a, err := c.Prepare(context.Background(), pod.Object)
		if err != nil {
			return nil
		}
		podExemptions := placement.Shared[fitExemptions](a)
		allExemptions.alwaysExempt, allExemptions.exemptUnlessAllocatable = append(allExemptions.alwaysExempt, podExemptions.alwaysExempt...), append(allExemptions.exemptUnlessAllocatable, podExemptions.exemptUnlessAllocatable...)
	}
	return allExemptions
}
