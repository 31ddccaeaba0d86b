package gang

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/resources"
)

// maxRequestClassesPerGang limits how many distinct requests of one gang are counted
// separately, since each takes a pass over the nodes.
const maxRequestClassesPerGang = 8

// typicalResourceCount is the initial capacity of per-resource buffers.
const typicalResourceCount = 6

// Free returns the free amount of a resource on each node, in millicores for cpu
// and in whole units otherwise. Every result lists the same nodes in the same
// order. Nil means that the resource is not known to be limited.
//
// Capacity that preemption could free should count as free; capacity reserved for
// waiting pods should not. The function is called under the ledger's lock, once
// for each resource, and its result is not modified.
type Free func(corev1.ResourceName) []int64

// CheckRoom checks free capacity: it rejects the pod uid if its Strict group is
// infeasible, because the nodes have fewer slots than the group has missing
// members, or less total free capacity than spec.minResources. A slot is free
// capacity for one pod's requests on one node, so unlike a sum, the check finds that
// four nodes with two free GPUs each fit no pod that requests four.
//
// A rejection proves infeasibility, and the group aborts its attempt as after
// [Ledger.Fail]. Passing does not prove feasibility, since only requests are
// compared. A group that passes is not checked again in the same attempt.
func (l *Ledger) CheckRoom(uid types.UID, getFree Free, now time.Time) (reason Reason, actions Actions) {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, g, group := l.getWritableMemberState(uid)
	if group == nil || m.stage != stagePending || group.hasPassedCapacityCheck || !group.isStrictFor(g) || !group.hasMinMembersInAllGangs() {
		return Reason{}, actions
	}
	checker := capacityChecker{state: &l.ledgerState, getFree: getFree, cachedFreeAmounts: make([]resourceFreeAmounts, 0, typicalResourceCount)}
	if reason = checker.checkGroupCapacity(group, l.listGangs(group)); !reason.Refused() {
		group.hasPassedCapacityCheck = true
		return reason, actions
	}
	group.latestAttemptFirstFailure = reason
	l.markMemberFailed(g, group, m, "")
	l.abortAttempt(group, now, &actions)
	return reason, actions
}

type capacityChecker struct {
	state             *ledgerState
	getFree           Free
	cachedFreeAmounts []resourceFreeAmounts
}

type resourceFreeAmounts struct {
	name          corev1.ResourceName
	amountsByNode []int64
}

func (r *capacityChecker) getFreeAmounts(name corev1.ResourceName) []int64 {
	i := slices.IndexFunc(r.cachedFreeAmounts, func(c resourceFreeAmounts) bool { return c.name == name })
	if i < 0 {
		i, r.cachedFreeAmounts = len(r.cachedFreeAmounts), append(r.cachedFreeAmounts, resourceFreeAmounts{name, r.getFree(name)})
	}
	return r.cachedFreeAmounts[i].amountsByNode
}

// checkGroupCapacity applies three upper bounds on any placement: the slots of each
// request class, the slots for the per-resource minimum of a gang's requests, and
// the same for the whole group.
func (r *capacityChecker) checkGroupCapacity(group *gangGroup, gangs []*gangState) Reason {
	var minRequestsByGang []resources.List
	var totalMissingCount int
	for _, g := range gangs {
		missingCount := group.countMissingMembers(g)
		if missingCount == 0 || missingCount > g.countInStage(stagePending) { // Too few pending members is not a capacity failure.
			continue
		}
		if name := r.findResourceBelowMinResources(g); name != "" {
			return Reason{Code: TooFewResources, Gang: g.id, Cause: string(name)}
		}
		classes, minRequests := r.state.classifyPendingRequests(g)
		slotCount := r.countFittingPods(minRequests, missingCount)
		if len(classes) > 1 {
			classSlotCount := 0
			for _, class := range classes {
				classSlotCount += r.countFittingPods(class.requests, min(class.podCount, missingCount))
			}
			slotCount = min(slotCount, classSlotCount)
		}
		if slotCount < missingCount {
			return Reason{Code: TooFewSlots, Gang: g.id, Have: slotCount, Need: missingCount}
		}
		minRequestsByGang, totalMissingCount = append(minRequestsByGang, minRequests), totalMissingCount+missingCount
	}
	if len(minRequestsByGang) > 1 {
		minRequests := minRequestsByGang[0]
		for _, other := range minRequestsByGang[1:] {
			minRequests = applyElementwiseMinimum(minRequests, other)
		}
		if slotCount := r.countFittingPods(minRequests, totalMissingCount); slotCount < totalMissingCount {
			return Reason{Code: TooFewSlots, Gang: gangs[0].id, Have: slotCount, Need: totalMissingCount}
		}
	}
	return Reason{}
}

// findResourceBelowMinResources returns a resource whose total free amount is below
// spec.minResources of g, or "". It applies only while all members of g are pending
// and no succeeded pod counts toward its minimum.
func (r *capacityChecker) findResourceBelowMinResources(g *gangState) corev1.ResourceName {
	if g.countMembers()+g.succeededCountTowardMin > g.countInStage(stagePending) {
		return ""
	}
	for _, required := range g.effectiveDeclaration.minResources {
		freeByNode := r.getFreeAmounts(required.Name)
		var sum int128.Int
		for _, free := range freeByNode {
			sum.Add(max(free, 0))
		}
		if freeByNode != nil && sum.ClampToNonNegativeInt64() < required.Amount {
			return required.Name
		}
	}
	return ""
}

// countFittingPods returns how many pods with requests fit on the nodes, up to
// maxCount.
func (r *capacityChecker) countFittingPods(requests resources.List, maxCount int) int {
	type resourceLimit struct {
		freeByNode    []int64
		requestPerPod int64
	}
	limits := make([]resourceLimit, 0, typicalResourceCount)
	for _, e := range append(append(make(resources.List, 0, typicalResourceCount), requests...), resources.Entry{Name: corev1.ResourcePods, Amount: 1}) {
		if e.Amount == 0 {
			continue
		}
		if free := r.getFreeAmounts(e.Name); free != nil {
			limits = append(limits, resourceLimit{free, e.Amount})
		}
	}
	if len(limits) == 0 {
		return maxCount
	}
	remaining := int64(maxCount)
nodes:
	for nodeIndex := range limits[0].freeByNode {
		// Most nodes of a full cluster have no slot, which needs no division.
		for i := range limits {
			if nodeIndex >= len(limits[i].freeByNode) || limits[i].freeByNode[nodeIndex] < limits[i].requestPerPod {
				continue nodes
			}
		}
		nodeSlots := remaining
		for i := range limits {
			nodeSlots = min(nodeSlots, limits[i].freeByNode[nodeIndex]/limits[i].requestPerPod)
		}
		remaining -= nodeSlots
		if remaining == 0 {
			break
		}
	}
	return maxCount - int(remaining)
}

type requestClass struct {
	requests resources.List
	podCount int
}

// classifyPendingRequests returns the distinct requests of the pending members of g,
// or nil if there are more than maxRequestClassesPerGang, and their per-resource
// minimum.
func (s *ledgerState) classifyPendingRequests(g *gangState) (classes []requestClass, minRequests resources.List) {
	for m := range s.iterateMembers(g, stagePending) {
		pod := m.pod
		if i := slices.IndexFunc(classes, func(existingClass requestClass) bool { return slices.Equal(existingClass.requests, pod.requests) }); i >= 0 {
			classes[i].podCount++
			continue
		}
		if len(classes) == 0 {
			minRequests = slices.Clone(pod.requests)
		}
		if minRequests = applyElementwiseMinimum(minRequests, pod.requests); len(classes) <= maxRequestClassesPerGang {
			classes = append(classes, requestClass{pod.requests, 1})
		}
	}
	if len(classes) > maxRequestClassesPerGang {
		return nil, minRequests
	}
	return classes, minRequests
}

// applyElementwiseMinimum sets each amount of minRequests, in place, to the minimum of it
// and the amount in other.
func applyElementwiseMinimum(minRequests, other resources.List) resources.List {
	for i := range minRequests {
		minRequests[i].Amount = min(minRequests[i].Amount, other.Get(minRequests[i].Name))
	}
	return minRequests
}
