package quota

import (
	"cmp"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// A claim is charged through entries in ledgerState.podOrClaimEntries that are derived from the
// claim and its pods, so that it follows changes of the tree as a pod does. An
// allocated claim has one entry. A pending claim has one for each bucket of the
// pods that reference it, since any of them may become its first consumer.

// claimVersions are the versions of a claim from SetClaim and from TryReserve.
// Either may be nil.
type claimVersions struct{ observed, assumed *claimSpec }

func (v claimVersions) getEffective() *claimSpec { return cmp.Or(v.assumed, v.observed) }

func (v claimVersions) listConsumers() []types.UID {
	if spec := v.getEffective(); spec != nil {
		return spec.consumers
	}
	return nil
}

// A claimRecord exists while a claim has a version or a pod names it.
type claimRecord struct {
	claimVersions
	referringPods cow.Map[types.UID, struct{}] // the pods with the claim in Prepared.claimIDs
	entryKeys     []cow.HashedKey              // replaced, never modified
}

// claimEntryDetails contains the fields that only a Prepared derived from a claim has.
type claimEntryDetails struct {
	claimID             ClaimID
	minRequest          amountList           // of a pending claim
	sharedDeviceAmounts []sharedDeviceAmount // of an allocated claim
	activeConsumerCount int                  // consumers that are neither terminating nor terminal
}

func (p *Prepared) listSharedDeviceAmounts() []sharedDeviceAmount {
	if p.claimDetails == nil {
		return nil
	}
	return p.claimDetails.sharedDeviceAmounts
}

// setClaimVersions replaces the versions of the claim id, and updates its entries.
func (s *ledgerState) setClaimVersions(id ClaimID, versions claimVersions) {
	record := s.claims.EditOrAdd(s.owner, id)
	oldConsumers := record.listConsumers()
	record.claimVersions = versions
	if consumers := versions.listConsumers(); !slices.Equal(oldConsumers, consumers) {
		s.reindexConsumers(id, oldConsumers, consumers)
	}
	s.updateClaimEntries(id, *record)
}

// reindexConsumers replaces the consumers of the claim id in claimIDsByConsumer.
func (s *ledgerState) reindexConsumers(id ClaimID, oldConsumers, newConsumers []types.UID) {
	for _, uid := range oldConsumers {
		if ids, _ := s.claimIDsByConsumer.Get(uid); len(ids) > 1 {
			s.claimIDsByConsumer.Set(s.owner, uid, slices.DeleteFunc(slices.Clone(ids), func(other ClaimID) bool { return other == id }))
		} else if slices.Contains(ids, id) {
			s.claimIDsByConsumer.Delete(s.owner, uid)
		}
	}
	for _, uid := range newConsumers {
		if ids := s.claimIDsByConsumer.EditOrAdd(s.owner, uid); !slices.Contains(*ids, id) {
			*ids = append(slices.Clip(*ids), id)
		}
	}
}

// setPodEntryAndUpdateClaims is setEntry for the pod podKey. It also updates the pod's claims.
func (s *ledgerState) setPodEntryAndUpdateClaims(podKey cow.HashedKey, slot int32, newState podState) {
	var previous podState
	var oldClaims, newClaims []ClaimID
	if slot != 0 {
		previous = s.podOrClaimEntries.At(slot).podState
		oldClaims = previous.pod.claimIDs
	}
	if newState.pod != nil {
		newClaims = newState.pod.claimIDs
	}
	s.setEntry(slot, newState)
	if s.claims.Len()+len(newClaims) == 0 {
		return
	}
	uid := types.UID(podKey.String())
	if !slices.Equal(oldClaims, newClaims) {
		for _, claim := range oldClaims {
			s.claims.EditOrAdd(s.owner, claim).referringPods.Delete(s.owner, uid)
		}
		for _, claim := range newClaims {
			s.claims.EditOrAdd(s.owner, claim).referringPods.Set(s.owner, uid, struct{}{})
		}
	}
	for _, claim := range s.listReferencedAndConsumedClaims(uid, oldClaims, newClaims) {
		if record, _ := s.claims.Get(claim); !previous.derivesSameClaimEntries(newState, record.getEffective()) {
			s.updateClaimEntries(claim, record)
		}
	}
}

// derivesSameClaimEntries reports whether spec, which may be nil, is known to have equal entries for
// st and other, two states of one pod.
func (st podState) derivesSameClaimEntries(other podState, spec *claimSpec) bool {
	if st.pod == nil || other.pod == nil || spec == nil {
		return false
	}
	return st.pod.hasSameCharge(other.pod) && st.pod.isTerminating == other.pod.isTerminating && st.countsAsDemand() == other.countsAsDemand() &&
		(len(spec.replacedExtendedResources) == 0 || st.isBoundOrReserved() == other.isBoundOrReserved())
}

// listReferencedAndConsumedClaims returns, sorted and without duplicates, the claims in
// referencedClaimIDs and those that have the pod uid as a consumer. The result is read-only.
func (s *ledgerState) listReferencedAndConsumedClaims(uid types.UID, referencedClaimIDs ...[]ClaimID) []ClaimID {
	consumed, _ := s.claimIDsByConsumer.Get(uid)
	if len(consumed) <= 1 && !slices.ContainsFunc(referencedClaimIDs, func(ids []ClaimID) bool { return len(ids) > 0 && !slices.Equal(ids, consumed) }) {
		return consumed
	}
	ids := append(slices.Concat(referencedClaimIDs...), consumed...)
	slices.SortFunc(ids, func(a, b ClaimID) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(ids)
}

// updateClaimEntries replaces the entries of the claim id with newly derived ones,
// and removes record, its current one, if that is unused.
func (s *ledgerState) updateClaimEntries(id ClaimID, record claimRecord) {
	spec := record.getEffective()
	var entries []*Prepared
	switch {
	case spec == nil:
	case spec.isAllocated:
		entries = append(entries, s.deriveAllocatedEntry(&record))
	default:
		entries = s.derivePendingEntries(&record)
	}
	keys := make([]cow.HashedKey, 0, 1)
	for _, entry := range entries {
		s.replaceEntry(entry.podOrClaimEntryKey, podState{pod: entry, isObserved: true})
		keys = append(keys, entry.podOrClaimEntryKey)
	}
	for _, key := range record.entryKeys {
		if !slices.Contains(keys, key) {
			s.replaceEntry(key, podState{})
		}
	}
	if spec == nil && record.referringPods.Len() == 0 {
		s.claims.Delete(s.owner, id)
	} else if !slices.Equal(keys, record.entryKeys) {
		s.claims.EditOrAdd(s.owner, id).entryKeys = slices.Clone(keys)
	}
}

// findConsumer returns the state of the pod uid, which may be terminal. Its pod is
// nil if the consumer is unknown.
func (s *ledgerState) findConsumer(uid types.UID) podState {
	_, state := s.getPodSlotAndState(cow.NewHashedKey(string(uid)))
	if state.pod == nil {
		state.pod, _ = s.terminalClaimConsumers.Get(uid)
	}
	return state
}

func (s *ledgerState) deriveAllocatedEntry(record *claimRecord) *Prepared {
	spec := record.getEffective()
	var firstConsumer podState
	activeConsumerCount := 0
	for i, uid := range spec.consumers {
		consumer := s.findConsumer(uid)
		if i == 0 {
			firstConsumer = consumer
		}
		if consumer.pod == nil || !consumer.pod.isTerminating && !consumer.pod.isTerminal {
			activeConsumerCount++
		}
	}
	entry := record.newEntry(firstConsumer.pod)
	entry.isBound = true
	entry.isTerminating = len(spec.consumers) > 0 && activeConsumerCount == 0
	entry.claimDetails.activeConsumerCount = activeConsumerCount
	if firstConsumer.pod != nil && !firstConsumer.pod.isTerminal && firstConsumer.isBoundOrReserved() {
		spec.subtractExtendedResourceRequests(entry, firstConsumer.pod)
	}
	return entry
}

func (s *ledgerState) derivePendingEntries(record *claimRecord) (entries []*Prepared) {
	spec := record.getEffective()
	uids := slices.Clip(spec.consumers)
	for uid := range record.referringPods.All() {
		uids = append(uids, uid)
	}
	for i, uid := range uids {
		_, state := s.getPodSlotAndState(cow.NewHashedKey(string(uid)))
		if state.pod == nil || !state.countsAsDemand() {
			continue
		}
		key := spec.getBucketKey(state.pod)
		entryIndex := slices.IndexFunc(entries, func(entry *Prepared) bool { return entry.podBucketKey == key })
		if entryIndex < 0 {
			entryIndex = len(entries)
			entries = append(entries, record.newEntry(state.pod))
		}
		entry := entries[entryIndex]
		entry.isNonPreemptible = entry.isNonPreemptible || state.pod.isNonPreemptible
		if i == 0 && len(spec.consumers) > 0 {
			spec.subtractExtendedResourceRequests(entry, state.pod)
		}
	}
	slices.SortFunc(entries, func(a, b *Prepared) int {
		return cmp.Compare(a.podOrClaimEntryKey.String(), b.podOrClaimEntryKey.String())
	})
	return entries
}

// getBucketKey returns the bucket key of the claim if consumer, which may be nil,
// is its first consumer.
func (spec *claimSpec) getBucketKey(consumer *Prepared) cow.HashedKey {
	switch {
	case spec.groupLabelBucketKey != (cow.HashedKey{}):
		return spec.groupLabelBucketKey
	case consumer != nil:
		return consumer.podBucketKey
	}
	return cow.NewHashedKey(namespaceBucketKeyPrefix + spec.id.Namespace)
}

// getEntryKey returns the key in ledgerState.podOrClaimEntries of the claim's entry in the
// bucket bucketKey. No pod UID contains a NUL.
func (r *claimRecord) getEntryKey(bucketKey cow.HashedKey) cow.HashedKey {
	id := r.getEffective().id
	prefixLength := len(id.Namespace) + len(id.Name) + len("/\x00")
	for _, key := range r.entryKeys {
		if key.String()[prefixLength:] == bucketKey.String() {
			return key
		}
	}
	return cow.NewHashedKey(id.Namespace + "/" + id.Name + "\x00" + bucketKey.String())
}

// newEntry returns the entry of the claim's effective version if consumer, which may be nil, is
// its first consumer.
func (r *claimRecord) newEntry(consumer *Prepared) *Prepared {
	spec := r.getEffective()
	bucketKey := spec.getBucketKey(consumer)
	entry := &struct { // one allocation
		prepared Prepared
		claim    claimEntryDetails
	}{claim: claimEntryDetails{claimID: spec.id, minRequest: spec.minAmounts, sharedDeviceAmounts: spec.sharedDeviceAmounts}}
	entry.prepared = Prepared{
		podOrClaimEntryKey: r.getEntryKey(bucketKey), podBucketKey: bucketKey, namespace: spec.id.Namespace, nodeKey: spec.nodeKey,
		request: spec.amounts, isNonPreemptible: consumer != nil && consumer.isNonPreemptible, claimDetails: &entry.claim,
	}
	return &entry.prepared
}

// subtractExtendedResourceRequests lowers the amounts of entry by the requests of pod that
// the claim was generated for, if both are in one bucket.
func (spec *claimSpec) subtractExtendedResourceRequests(entry, pod *Prepared) {
	if len(spec.replacedExtendedResources) == 0 || entry.podBucketKey != pod.podBucketKey {
		return
	}
	subtractRequests := func(amounts amountList) amountList {
		amounts = slices.Clone(amounts)
		for i, amount := range amounts {
			if slices.Contains(spec.replacedExtendedResources, amount.name.Value()) {
				amounts[i].value = max(amount.value-pod.request.get(amount.name), 0)
			}
		}
		return amounts
	}
	entry.request = subtractRequests(entry.request)
	entry.claimDetails.minRequest = subtractRequests(entry.claimDetails.minRequest)
}

// listPendingClaimEntries returns the entries of the pending claims of pod, which must
// count as demand.
func (s *ledgerState) listPendingClaimEntries(pod *Prepared) (entries []*podOrClaimEntry) {
	if s.claims.Len() == 0 {
		return nil
	}
	for _, id := range s.listReferencedAndConsumedClaims(pod.pod.UID, pod.claimIDs) {
		record, _ := s.claims.Get(id)
		if spec := record.getEffective(); spec != nil && !spec.isAllocated {
			_, entry := s.podOrClaimEntries.Find(record.getEntryKey(spec.getBucketKey(pod)))
			entries = append(entries, entry)
		}
	}
	return entries
}

// iterateAllocatedClaimEntries yields the entries of the allocated claims that have pod as
// a consumer.
func (s *ledgerState) iterateAllocatedClaimEntries(pod *Prepared) iter.Seq[*podOrClaimEntry] {
	return func(yield func(*podOrClaimEntry) bool) {
		ids, _ := s.claimIDsByConsumer.Get(pod.pod.UID)
		for _, id := range ids {
			record, _ := s.claims.Get(id)
			if len(record.entryKeys) == 0 {
				continue
			}
			if _, entry := s.podOrClaimEntries.Find(record.entryKeys[0]); entry.pod.isBound && !yield(entry) {
				return
			}
		}
	}
}

// A deviceDeduplicationScope is the group, or else the node, in which the amounts of
// Charge.OncePerSharedDevice count once.
type deviceDeduplicationScope struct {
	groupSlot int32
	nodeKey   cow.HashedKey
}

// updateDeviceReferenceCounts adds sign to the reference counts of sharedDeviceAmounts in scope. It
// returns the amounts that gained their first reference or lost their last.
func (s *ledgerState) updateDeviceReferenceCounts(scope deviceDeduplicationScope, sharedDeviceAmounts []sharedDeviceAmount, sign int64) (amountsToChargeOrRelease []resourceAmount) {
	references := s.deviceReferenceCounts.EditOrAdd(s.owner, scope)
	for _, amount := range sharedDeviceAmounts {
		after := cow.AddToCount(s.owner, references, amount, sign)
		if before := after - sign; before == 0 || after == 0 {
			amountsToChargeOrRelease = append(amountsToChargeOrRelease, amount.resourceAmount)
		}
	}
	if references.Len() == 0 {
		s.deviceReferenceCounts.Delete(s.owner, scope)
	}
	return amountsToChargeOrRelease
}
