package quota

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// A nodeCapacityEntry is one node's part of the cluster total. It exists while a Node
// object, a Capacity, or a placed pod or claim references the node's name.
type nodeCapacityEntry struct {
	accountsOwner *cow.Owner // of accounts
	accounts      []nodeResourceAccount

	unreservedAllocatable amountList // status.allocatable minus node.koordinator.sh/reservation
	unschedulable         bool
}

// A nodeResourceAccount is one resource of a node. One with both sums at 0 is removed.
type nodeResourceAccount struct {
	name           internedResourceName
	capacity, used int128Sum
}

// computeClusterContribution returns what account adds to the cluster total. No pending pod can
// use the free capacity of an unschedulable node, so only the used part counts.
func (account *nodeResourceAccount) computeClusterContribution(unschedulable bool) int128Sum {
	if unschedulable && account.used.Compare(account.capacity) < 0 {
		return account.used
	}
	return account.capacity
}

// SetNode adds the allocatable of node, minus node.koordinator.sh/reservation, to the cluster
// total, whether it is ready or not. With spec.unschedulable it adds only what its pods use.
func (l *Ledger) SetNode(node *corev1.Node) error {
	quantities, err := resources.GetUnreservedAllocatable(node)
	if err != nil {
		return fmt.Errorf("node %q: %w", node.Name, err)
	}
	allocatable, fieldErr := parseAmounts(quantities, field.NewPath("status", "allocatable"))
	if fieldErr != nil {
		return fmt.Errorf("node %q: %w", node.Name, fieldErr)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setNode(node.Name, allocatable, node.Spec.Unschedulable)
	return nil
}

// RemoveNode subtracts the node name from the cluster total.
func (l *Ledger) RemoveNode(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setNode(name, nil, false)
}

// newNodeKey returns the key of name in ledgerState.nodes. A cow.SlotHashTable has no empty key, so
// the empty name maps to one that no node can have.
func newNodeKey(name string) cow.HashedKey { return cow.NewHashedKey(cmp.Or(name, "/")) }

func (s *ledgerState) setNode(name string, allocatable amountList, unschedulable bool) {
	slot, node := s.getOrCreateWritableNode(newNodeKey(name))
	for i := range node.accounts {
		account := &node.accounts[i]
		s.addToClusterTotal(account.name, account.computeClusterContribution(unschedulable).Minus(account.computeClusterContribution(node.unschedulable)))
	}
	node.unschedulable = unschedulable
	s.addToNode(node, allocatable, +1, 0)
	s.addToNode(node, node.unreservedAllocatable, -1, 0)
	node.unreservedAllocatable = allocatable
	s.pruneNode(slot, node)
	s.pruneRootAccounts()
}

// Unbounded is the amount in a [Capacity] of a key that has no physical total.
// Groups are then limited only by their max.
const Unbounded int64 = math.MaxInt64

// A Capacity is a part of the cluster total in plain values, such as the devices
// of a resource pool.
type Capacity struct {
	// Name identifies the capacity, such as "driver/pool". It is independent of
	// node names.
	Name string
	// Node is the node that the capacity is local to, or empty. While that node is
	// unschedulable, only what its pods and claims use counts.
	Node    string
	Amounts Amounts
}

// A capacitySpec is a validated Capacity.
type capacitySpec struct {
	nodeKey cow.HashedKey
	amounts amountList
}

// SetCapacity adds capacity to the cluster total, or replaces the one of the same
// name.
func (l *Ledger) SetCapacity(capacity Capacity) error {
	amounts, err := capacity.Amounts.toList("Amounts")
	if err != nil {
		return fmt.Errorf("capacity %q: %w", capacity.Name, err)
	}
	spec := capacitySpec{newNodeKey(capacity.Node), amounts}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addToNodeAndPrune(spec.nodeKey, spec.amounts, +1, 0)
	l.removeCapacity(capacity.Name)
	l.capacitySpecsByName.Set(l.owner, capacity.Name, spec)
	return nil
}

// RemoveCapacity subtracts the capacity name from the cluster total.
func (l *Ledger) RemoveCapacity(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeCapacity(name)
}

func (s *ledgerState) removeCapacity(name string) {
	if spec, ok := s.capacitySpecsByName.Get(name); ok {
		s.addToNodeAndPrune(spec.nodeKey, spec.amounts, -1, 0)
		s.capacitySpecsByName.Delete(s.owner, name)
	}
}

// addToNodeAndPrune is addToNode for the node key, and removes what becomes unused.
func (s *ledgerState) addToNodeAndPrune(key cow.HashedKey, amounts amountList, capacitySign, usedSign int64) {
	slot, node := s.getOrCreateWritableNode(key)
	s.addToNode(node, amounts, capacitySign, usedSign)
	if node.unschedulable || capacitySign < 0 {
		s.pruneRootAccounts()
	}
	s.pruneNode(slot, node)
}

// getOrCreateWritableNode returns the entry of the node key with writable accounts, and creates
// it if necessary.
func (s *ledgerState) getOrCreateWritableNode(key cow.HashedKey) (slot int32, node *nodeCapacityEntry) {
	slot, _ = s.nodes.Find(key)
	if slot == 0 {
		slot, node = s.nodes.Add(s.owner, key)
	} else {
		node = s.nodes.EditAt(s.owner, slot)
	}
	if node.accountsOwner != s.owner {
		node.accountsOwner, node.accounts = s.owner, slices.Clone(node.accounts)
	}
	return slot, node
}

// addToNode adds amounts to the capacity and to the usage of node, times the
// respective sign, and updates the cluster total.
func (s *ledgerState) addToNode(node *nodeCapacityEntry, amounts amountList, capacitySign, usedSign int64) {
	for _, amount := range amounts {
		i := slices.IndexFunc(node.accounts, func(account nodeResourceAccount) bool { return account.name == amount.name })
		if i < 0 {
			i = len(node.accounts)
			node.accounts = append(node.accounts, nodeResourceAccount{name: amount.name})
		}
		account := &node.accounts[i]
		before := account.computeClusterContribution(node.unschedulable)
		account.capacity.Add(capacitySign * amount.value)
		account.used.Add(usedSign * amount.value)
		s.addToClusterTotal(amount.name, account.computeClusterContribution(node.unschedulable).Minus(before))
	}
}

// pruneNode removes the empty accounts of node, and node itself if it is unused.
func (s *ledgerState) pruneNode(slot int32, node *nodeCapacityEntry) {
	node.accounts = slices.DeleteFunc(node.accounts, func(account nodeResourceAccount) bool { return account == nodeResourceAccount{name: account.name} })
	if len(node.accounts) == 0 && !node.unschedulable {
		s.nodes.RemoveAt(s.owner, slot)
	}
}

func (s *ledgerState) addToClusterTotal(name internedResourceName, delta int128Sum) {
	if delta == (int128Sum{}) {
		return
	}
	account := s.getWritableGroup(rootSlot).findAccount(name, 0)
	if account == nil {
		account = s.addRootAccount(name)
	}
	account.clusterCapacity = account.clusterCapacity.Plus(delta)
}
