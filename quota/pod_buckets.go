package quota

import (
	"strings"

	"github.com/kallot/kallot/internal/cow"
)

// A podBucket lists the pods that resolve to their group by the same key: one
// value of LabelName, or one namespace. When a quota changes, only the pods in
// the buckets that it names can move, so no event scans all pods.
type podBucket struct {
	key                 cow.HashedKey
	groupSlot           int32
	referencedGroupSlot int32 // the group that the key names; differs from groupSlot if that is a parent or noSlot
	firstPodSlot        int32 // slot of a pod
}

// The prefixes of bucket keys.
const (
	labelBucketKeyPrefix     = "label/"
	namespaceBucketKeyPrefix = "namespace/"
)

// A podOrClaimEntry is a pod or a claim entry in the ledger, and an element of its
// bucket's list.
type podOrClaimEntry struct {
	podState
	bucketSlot               int32
	groupSlot                int32 // copy of podBucket.groupSlot, so that a pod event need not read the bucket
	prevPodSlot, nextPodSlot int32 // slots of the adjacent pods in the bucket
}

// A podState is the ledger's record of a pod. The zero value is an unknown pod.
type podState struct {
	pod        *Prepared
	isObserved bool // added by SetPrepared, and not only by Reserve
	isReserved bool
}

func (st podState) isBoundOrReserved() bool { return st.isReserved || st.pod.isBound }

// countsAsDemand reports whether the pod counts in its group's requested total. A pod
// with scheduling gates cannot run, so it counts only during a query about it.
func (st podState) countsAsDemand() bool {
	return !st.pod.isGated || !st.isObserved || st.isBoundOrReserved()
}

// newBucketWithResolvedGroup returns an empty bucket with the group that the key k resolves
// to.
func (s *ledgerState) newBucketWithResolvedGroup(k cow.HashedKey) podBucket {
	bucket := podBucket{key: k, groupSlot: defaultSlot}
	if name, ok := strings.CutPrefix(k.String(), labelBucketKeyPrefix); ok {
		bucket.referencedGroupSlot = s.findActiveGroupSlot(name)
	} else {
		bucket.referencedGroupSlot = s.findNamespaceGroupSlot(k.String()[len(namespaceBucketKeyPrefix):])
	}
	if bucket.referencedGroupSlot != noSlot && !s.getGroup(bucket.referencedGroupSlot).spec.isParent {
		bucket.groupSlot = bucket.referencedGroupSlot
	}
	return bucket
}

// findNamespaceGroupSlot returns the slot of the group of the unlabelled pods in
// namespace.
func (s *ledgerState) findNamespaceGroupSlot(namespace string) int32 {
	listingGroupSlot, isListed := s.groupSlotByListedNamespace.Get(namespace)
	if isListed && s.getGroup(listingGroupSlot).spec.isNamespaceQuota {
		return listingGroupSlot
	}
	if slot := s.findActiveGroupSlot(namespace); slot != noSlot && s.getGroup(slot).spec.namespace == namespace {
		return slot
	}
	if isListed {
		return listingGroupSlot
	}
	return defaultSlot
}

// setEntry is the only function that adds or removes an element of s.podOrClaimEntries, or changes
// its podState. slot is its current slot, or 0 for a new one.
func (s *ledgerState) setEntry(slot int32, newState podState) {
	if slot != 0 {
		entry := s.podOrClaimEntries.EditAt(s.owner, slot)
		if newState.pod != nil && newState.pod.hasSameCharge(entry.pod) {
			s.chargePod(entry.groupSlot, entry.pod, newState.getMultipliers().subtract(entry.getMultipliers()))
			if newState.pod.nodeKey != entry.pod.nodeKey {
				s.chargePodNode(entry.pod, -1)
				s.chargePodNode(newState.pod, +1)
			}
			entry.podState = newState
			return
		}
		s.chargePod(entry.groupSlot, entry.pod, podChargeMultipliers{}.subtract(entry.getMultipliers()))
		s.chargePodNode(entry.pod, -1)
		s.unlinkPod(entry)
		s.podOrClaimEntries.RemoveAt(s.owner, slot)
	}
	if newState.pod != nil {
		slot, entry := s.podOrClaimEntries.Add(s.owner, newState.pod.podOrClaimEntryKey)
		entry.podState = newState
		s.linkPod(slot, entry)
		s.chargePod(entry.groupSlot, entry.pod, entry.getMultipliers())
		s.chargePodNode(entry.pod, +1)
	}
}

// replaceEntry is setEntry for a caller that does not have the slot of entryKey.
func (s *ledgerState) replaceEntry(entryKey cow.HashedKey, newState podState) {
	slot, _ := s.podOrClaimEntries.Find(entryKey)
	s.setEntry(slot, newState)
}

// getPodSlotAndState returns the slot and state of the pod entryKey, or zero values.
func (s *ledgerState) getPodSlotAndState(entryKey cow.HashedKey) (int32, podState) {
	if slot, entry := s.podOrClaimEntries.Find(entryKey); entry != nil {
		return slot, entry.podState
	}
	return 0, podState{}
}

func (s *ledgerState) linkPod(slot int32, entry *podOrClaimEntry) {
	var bucket *podBucket
	key := s.getBucketKey(entry.pod)
	entry.bucketSlot, _ = s.podBucketsByLabelOrNamespace.Find(key)
	if entry.bucketSlot != 0 {
		bucket = s.podBucketsByLabelOrNamespace.EditAt(s.owner, entry.bucketSlot)
		s.podOrClaimEntries.EditAt(s.owner, bucket.firstPodSlot).prevPodSlot = slot
	} else {
		entry.bucketSlot, bucket = s.podBucketsByLabelOrNamespace.Add(s.owner, key)
		*bucket = s.newBucketWithResolvedGroup(key)
	}
	entry.groupSlot = bucket.groupSlot
	entry.nextPodSlot = bucket.firstPodSlot
	bucket.firstPodSlot = slot
}

func (s *ledgerState) unlinkPod(entry *podOrClaimEntry) {
	if entry.nextPodSlot != 0 {
		s.podOrClaimEntries.EditAt(s.owner, entry.nextPodSlot).prevPodSlot = entry.prevPodSlot
	}
	switch {
	case entry.prevPodSlot != 0:
		s.podOrClaimEntries.EditAt(s.owner, entry.prevPodSlot).nextPodSlot = entry.nextPodSlot
	case entry.nextPodSlot != 0:
		s.podBucketsByLabelOrNamespace.EditAt(s.owner, entry.bucketSlot).firstPodSlot = entry.nextPodSlot
	default:
		s.podBucketsByLabelOrNamespace.RemoveAt(s.owner, entry.bucketSlot)
	}
}

// listCandidateBucketSlots returns the slots of the buckets that can resolve to the group spec,
// possibly with duplicates.
func (s *ledgerState) listCandidateBucketSlots(spec *quotaSpec) (slots []int32) {
	addBucket := func(prefix, name string) {
		if slot, _ := s.podBucketsByLabelOrNamespace.Find(cow.NewHashedKey(prefix + name)); slot != 0 {
			slots = append(slots, slot)
		}
	}
	addBucket(labelBucketKeyPrefix, spec.name)
	addBucket(namespaceBucketKeyPrefix, spec.name)
	for _, namespace := range spec.namespaces {
		addBucket(namespaceBucketKeyPrefix, namespace)
	}
	if spec.name == DefaultGroup {
		for slot := range s.podBucketsByLabelOrNamespace.IterateSlotsAndKeys() {
			if s.podBucketsByLabelOrNamespace.At(slot).groupSlot == defaultSlot {
				slots = append(slots, slot)
			}
		}
	}
	return slots
}

// reassignBuckets subtracts the pods of bucketSlots from the tree, calls mutateTree, and
// adds them to the groups that they then resolve to.
func (s *ledgerState) reassignBuckets(bucketSlots []int32, mutateTree func()) {
	for _, slot := range bucketSlots {
		bucket := s.podBucketsByLabelOrNamespace.EditAt(s.owner, slot)
		if bucket.groupSlot == noSlot {
			continue
		}
		for podSlot := bucket.firstPodSlot; podSlot != 0; {
			entry := s.podOrClaimEntries.At(podSlot)
			s.chargePod(bucket.groupSlot, entry.pod, podChargeMultipliers{}.subtract(entry.getMultipliers()))
			podSlot = entry.nextPodSlot
		}
		bucket.groupSlot = noSlot
	}
	mutateTree()
	for _, slot := range bucketSlots {
		bucket := s.podBucketsByLabelOrNamespace.EditAt(s.owner, slot)
		if bucket.groupSlot != noSlot {
			continue
		}
		resolved := s.newBucketWithResolvedGroup(bucket.key)
		bucket.groupSlot, bucket.referencedGroupSlot = resolved.groupSlot, resolved.referencedGroupSlot
		for podSlot := bucket.firstPodSlot; podSlot != 0; {
			entry := s.podOrClaimEntries.EditAt(s.owner, podSlot)
			entry.groupSlot = bucket.groupSlot
			s.chargePod(bucket.groupSlot, entry.pod, entry.getMultipliers())
			podSlot = entry.nextPodSlot
		}
	}
}
