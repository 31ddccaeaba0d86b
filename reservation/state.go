package reservation

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/deadline"
	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/resources"
)

// ledgerState contains everything that Fork copies. Entries, totals and their
// slices are replaced, never modified.
type ledgerState struct {
	cowOwner             *cow.Owner
	lastExpiryCheckTime  time.Time
	entriesByName        cow.Map[string, *reservationEntry] // by name
	namesByID            cow.Map[reservationID, string]
	unplacedNames        cow.Map[string, struct{}]
	ownerIndex           ownerIndex
	expirationQueue      deadline.Queue[string]
	reservedTotalsByNode cow.Map[string, nodeReservedTotals]

	// Owner pods are stored separately from entries, since either event may arrive
	// first.
	ownerPods         cow.Map[types.UID, *ownerPod]
	reservationUsages cow.Map[reservationUsageKey, reservationUsage]

	changedNameRingBuffer cow.Vector[string] // see ListPlacementChanges
	changeCount           int
}

// A reservationEntry is the current state of a reservation.
type reservationEntry struct {
	*reservationSpec
	node           string
	isAssumed      bool // node was set by Reserve, and is not yet in the status
	isExpired      bool
	ownerIndexKeys []ownerIndexKey

	// These fields are derived from the above and from the reservationUsage.
	reservesCapacity bool
	acceptsOwners    bool
	allocatedAmounts []int64 // parallel to resources
	ownerCount       int64
}

func (e *reservationEntry) isUnexpiredAndNonTerminal() bool {
	return !e.isExpired && !isTerminal(e.object)
}

// getUnallocatedAmount returns the remaining amount of e.resources[resourceIndex]. It subtracts the
// owners' requests regardless of countsTowardRestrictedLimitAndStatus; otherwise they would
// count both on the node and as reserved.
func (e *reservationEntry) getUnallocatedAmount(resourceIndex int) int64 {
	return max(0, e.resources[resourceIndex].size-e.allocatedAmounts[resourceIndex])
}

func (e *reservationEntry) getUsableAmount(resourceIndex int) int64 {
	return max(0, e.getUnallocatedAmount(resourceIndex)-e.resources[resourceIndex].unusableAmount)
}

// An ownerPod is a pod that uses a reservation.
type ownerPod struct {
	reservationUsageKey
	pod       corev1.ObjectReference
	requests  resources.List
	isAssumed bool
}

// A reservationUsageKey includes the node, so that a pod on another node is not charged.
type reservationUsageKey struct {
	reservationID reservationID
	node          string
}

type reservationUsage struct {
	pods       cow.Map[types.UID, *ownerPod]
	boundCount int
	requests   resourceTotals
}

// nodeReservedTotals is the total that is reserved on one node.
type nodeReservedTotals struct {
	unallocatedAmounts resourceTotals
	reservationNames   cow.Map[string, struct{}]
	ports              []reservedPort
}

type reservedPort struct {
	corev1.ContainerPort
	reservationName string
}

// resourceTotals omits zero sums.
type resourceTotals []resourceTotal

type resourceTotal struct {
	name corev1.ResourceName
	sum  int128.Int
}

func (t resourceTotals) getAmount(name corev1.ResourceName) int64 {
	for i := range t {
		if t[i].name == name {
			return t[i].sum.ClampToNonNegativeInt64()
		}
	}
	return 0
}

// copyWithAmountsAdded returns a copy of t with sign times amounts added.
func (t resourceTotals) copyWithAmountsAdded(amounts resources.List, sign int64) resourceTotals {
	t = slices.Clone(t)
	for _, e := range amounts {
		i := slices.IndexFunc(t, func(x resourceTotal) bool { return x.name == e.Name })
		if i < 0 {
			i, t = len(t), append(t, resourceTotal{name: e.Name})
		}
		t[i].sum.Add(sign * e.Amount)
	}
	return slices.DeleteFunc(t, func(x resourceTotal) bool { return x.sum == int128.Int{} })
}

func (s *ledgerState) getEntry(name string) *reservationEntry {
	e, _ := s.entriesByName.Get(name)
	return e
}

// insertEntry adds a reservation whose name has no entry.
func (s *ledgerState) insertEntry(spec *reservationSpec, assumedNode string) {
	e, name := reservationEntry{reservationSpec: spec, node: getNodeNameIfActive(spec.object), isExpired: isPast(spec.expirationTime, s.lastExpiryCheckTime)}, spec.object.Name
	if e.node == "" && assumedNode != "" && e.isUnexpiredAndNonTerminal() {
		e.node, e.isAssumed = assumedNode, true
	}
	s.namesByID.Set(s.cowOwner, spec.id, name)
	if e.isUnexpiredAndNonTerminal() && !spec.expirationTime.IsZero() {
		s.expirationQueue.Set(s.cowOwner, name, spec.expirationTime)
	}
	switch {
	case !e.isUnexpiredAndNonTerminal():
	case e.node == "":
		s.unplacedNames.Set(s.cowOwner, name, struct{}{})
	case !e.isAssumed && (spec.object.Status.Phase == PhaseAvailable || spec.object.Status.isWaitingForDevices()):
		e.ownerIndexKeys = s.ownerIndex.addReservation(s.cowOwner, spec)
	}
	s.storeEntryAndUpdateTotals(e)
}

func (s *ledgerState) deleteEntry(e *reservationEntry) {
	name := e.object.Name
	s.updateNodeTotals(e, -1)
	s.ownerIndex.removeReservation(s.cowOwner, e.reservationSpec, e.ownerIndexKeys)
	s.expirationQueue.Delete(s.cowOwner, name)
	s.unplacedNames.Delete(s.cowOwner, name)
	s.namesByID.Delete(s.cowOwner, e.id)
	s.entriesByName.Delete(s.cowOwner, name)
	s.logChange(name)
}

// storeEntryAndUpdateTotals computes the derived fields of e, stores it, and adds it to its
// node's totals.
func (s *ledgerState) storeEntryAndUpdateTotals(e reservationEntry) {
	usage, _ := s.reservationUsages.Get(reservationUsageKey{e.id, e.node})
	e.ownerCount, e.allocatedAmounts = int64(usage.pods.Len()), make([]int64, len(e.resources))
	for i := range e.resources {
		e.allocatedAmounts[i] = usage.requests.getAmount(e.resources[i].name)
	}
	e.reservesCapacity = e.isUnexpiredAndNonTerminal() && e.node != "" && (!e.allocateOnce || usage.boundCount == 0)
	e.acceptsOwners = len(e.ownerIndexKeys) > 0 && (!e.allocateOnce || e.ownerCount == 0)
	s.entriesByName.Set(s.cowOwner, e.object.Name, &e)
	s.updateNodeTotals(&e, +1)
	s.logChange(e.object.Name)
}

// updateNodeTotals adds the reserved capacity of e to its node, or subtracts it
// if sign is -1.
func (s *ledgerState) updateNodeTotals(e *reservationEntry, sign int64) {
	if !e.reservesCapacity {
		return
	}
	amounts := append(make(resources.List, 0, 8), resources.Entry{Name: corev1.ResourcePods, Amount: 1})
	for i := range e.resources {
		amounts = append(amounts, resources.Entry{Name: e.resources[i].name, Amount: e.getUnallocatedAmount(i)})
	}
	nodeTotals, name := s.reservedTotalsByNode.EditOrAdd(s.cowOwner, e.node), e.object.Name
	nodeTotals.unallocatedAmounts = nodeTotals.unallocatedAmounts.copyWithAmountsAdded(amounts, sign)
	if sign > 0 {
		nodeTotals.reservationNames.Set(s.cowOwner, name, struct{}{})
		for _, port := range e.hostPorts {
			nodeTotals.ports = append(slices.Clip(nodeTotals.ports), reservedPort{port, name})
		}
		return
	}
	if len(e.hostPorts) > 0 {
		nodeTotals.ports = slices.DeleteFunc(slices.Clone(nodeTotals.ports), func(p reservedPort) bool { return p.reservationName == name })
	}
	nodeTotals.reservationNames.Delete(s.cowOwner, name)
	if nodeTotals.reservationNames.Len() == 0 {
		s.reservedTotalsByNode.Delete(s.cowOwner, e.node)
	}
}

// setOwnerPod replaces the record of the pod uid with podRecord, or removes it if podRecord is
// nil.
func (s *ledgerState) setOwnerPod(uid types.UID, podRecord *ownerPod) {
	if old, ok := s.ownerPods.Get(uid); ok {
		s.ownerPods.Delete(s.cowOwner, uid)
		s.updateReservationUsage(old, -1)
	}
	if podRecord != nil {
		s.ownerPods.Set(s.cowOwner, uid, podRecord)
		s.updateReservationUsage(podRecord, +1)
	}
}

func (s *ledgerState) updateReservationUsage(podRecord *ownerPod, sign int64) {
	usage := s.reservationUsages.EditOrAdd(s.cowOwner, podRecord.reservationUsageKey)
	usage.requests = usage.requests.copyWithAmountsAdded(podRecord.requests, sign)
	if !podRecord.isAssumed {
		usage.boundCount += int(sign)
	}
	if sign > 0 {
		usage.pods.Set(s.cowOwner, podRecord.pod.UID, podRecord)
	} else {
		usage.pods.Delete(s.cowOwner, podRecord.pod.UID)
	}
	if usage.pods.Len() == 0 {
		s.reservationUsages.Delete(s.cowOwner, podRecord.reservationUsageKey)
	}
	if name, ok := s.namesByID.Get(podRecord.reservationID); ok {
		e := s.getEntry(name)
		s.updateNodeTotals(e, -1)
		s.storeEntryAndUpdateTotals(*e)
	}
}
