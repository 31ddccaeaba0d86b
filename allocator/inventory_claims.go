package allocator

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/dracompat"
)

// A claimKey is a claim's name or, if it has none, the address of its record.
type claimKey struct {
	name          types.NamespacedName
	unnamedRecord *claimRecord
}

// A claimRecord is the allocation of one claim. It is immutable.
type claimRecord struct {
	name            types.NamespacedName
	uid             types.UID
	isAssumed       bool
	nonAdminResults []resultRecord // without admin access
	reservedForUIDs []types.UID
}

// A resultRecord is one device, or one share of it, that a claim has allocated.
type resultRecord struct {
	pool             poolID
	device           dracompat.Name
	claim            *claimRecord
	isShare          bool
	consumedCapacity ConsumedCapacity
	consumedCounters []resultCounterConsumption // without zero amounts
}

// An allocatedDevice has all results for one device. Every write replaces it.
type allocatedDevice struct {
	exclusiveResults []*resultRecord                  // more than one only if claims conflict
	sharedResults    cow.Map[*resultRecord, struct{}] // may be thousands
	// consumedCapacity and consumedCounters are the sums over all results.
	consumedCapacity         ConsumedCapacity
	consumedCounters         []resultCounterConsumption
	lastPublishedConsumption publishedConsumption
}

// publishedConsumption is the consumesCounters of an allocated device in the newest
// slice that has been removed.
type publishedConsumption struct {
	generation       int64
	consumesCounters []dracompat.CounterConsumption
}

func (p *publishedConsumption) isReplacedBy(generation int64) bool {
	return p.consumesCounters == nil || generation >= p.generation
}

func (r *claimRecord) getKey() claimKey {
	if r.name.Name == "" {
		return claimKey{unnamedRecord: r}
	}
	return claimKey{name: r.name}
}

// isExclusiveOrNonEmptyShare reports whether r leaves less for a later allocation than the
// first share of its device does.
func (r resultRecord) isExclusiveOrNonEmptyShare() bool {
	return !r.isShare || !r.consumedCapacity.Empty() || len(r.consumedCounters) > 0
}

func newClaimRecord(features Features, claim *resourceapi.ResourceClaim, allocation *resourceapi.AllocationResult) (*claimRecord, error) {
	results := allocation.Devices.Results
	record := &claimRecord{
		name:            types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name},
		uid:             claim.UID,
		nonAdminResults: make([]resultRecord, 0, len(results)),
	}
	for _, consumer := range claim.Status.ReservedFor {
		record.reservedForUIDs = append(record.reservedForUIDs, consumer.UID)
	}
	for i := range results {
		if ptr.Deref(results[i].AdminAccess, false) {
			continue
		}
		result, err := makeResultRecord(features, &results[i])
		if err != nil {
			return nil, fmt.Errorf("claim %s: allocation.devices.results[%d].%w", record.name, i, err)
		}
		result.claim = record
		record.nonAdminResults = append(record.nonAdminResults, result)
	}
	return record, nil
}

// makeResultRecord returns an error that starts with the name of a field of result.
func makeResultRecord(features Features, result *resourceapi.DeviceRequestAllocationResult) (resultRecord, error) {
	record := resultRecord{
		pool:    makePoolID(result.Driver, result.Pool),
		device:  dracompat.MakeName(result.Device),
		isShare: features.ConsumableCapacity && result.ShareID != nil,
	}
	if record.isShare && len(result.ConsumedCapacity) > 0 {
		for name, quantity := range result.ConsumedCapacity {
			if quantity.Sign() < 0 {
				return resultRecord{}, fmt.Errorf("consumedCapacity[%s] is negative: %s", name, &quantity)
			}
		}
		device := DeviceID{Driver: dracompat.InternName(record.pool.driver, draapi.NullUniqueString)}
		record.consumedCapacity = NewDeviceConsumedCapacity(device, result.ConsumedCapacity).ConsumedCapacity
	}
	if !dracompat.IsSharedConsumableCapacityEnabled(features) {
		return record, nil
	}
	for i, counters := range dracompat.GetConsumedCounters(result) {
		for name, quantity := range counters.Counters {
			if quantity.Sign() < 0 {
				return resultRecord{}, fmt.Errorf("consumedCounters[%d].counters[%s] is negative: %s", i, name, &quantity)
			}
		}
		record.consumedCounters = appendResultConsumptions(record.consumedCounters, counters)
	}
	record.consumedCounters = slices.DeleteFunc(record.consumedCounters, resultCounterConsumption.isZero)
	return record, nil
}

// SetClaim records the allocation of a claim, or removes it if the claim has none.
// An allocation replaces one that was assumed for the claim. A claim without one
// does not remove an assumption, because the event may be older than the assumption.
func (inv *Inventory) SetClaim(claim *resourceapi.ResourceClaim) (err error) {
	if claim == nil || claim.Name == "" {
		return newMissingNameError("resource claim", claim)
	}
	var record *claimRecord
	if claim.Status.Allocation != nil {
		if record, err = newClaimRecord(inv.engine.config.features, claim, claim.Status.Allocation); err != nil {
			return err
		}
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	old, known := inv.state.claims.Get(claimKey{name: types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}})
	if record == nil && known && old.isAssumed && (old.uid == "" || old.uid == claim.UID) {
		return nil
	}
	// Adding before removing keeps lastPublishedConsumption of a device that both records have.
	if record != nil {
		inv.state.addClaim(record)
	}
	if known {
		inv.state.removeClaim(old)
	}
	return nil
}

// RemoveClaim releases the stored or assumed allocation of a claim.
func (inv *Inventory) RemoveClaim(namespace, name string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if record, ok := inv.state.claims.Get(claimKey{name: types.NamespacedName{Namespace: namespace, Name: name}}); ok {
		inv.state.removeClaim(record)
	}
}

func (st *inventoryState) addClaim(claim *claimRecord) {
	st.claims.Set(st.cowOwner, claim.getKey(), claim)
	st.addClaimDevices(claim)
}

func (st *inventoryState) addClaimDevices(claim *claimRecord) {
	st.editClaimDevices(claim, func(device *allocatedDevice, result *resultRecord) {
		if result.isShare {
			device.sharedResults.Set(st.cowOwner, result, struct{}{})
		} else {
			device.exclusiveResults = append(slices.Clip(device.exclusiveResults), result)
		}
		device.consumedCapacity = getAdjustedCapacity(device.consumedCapacity, result.consumedCapacity, ConsumedCapacity.Add)
		device.consumedCounters = getAdjustedCounters(device.consumedCounters, result.consumedCounters, amount.Amount.Plus)
	})
}

func (st *inventoryState) removeClaim(claim *claimRecord) {
	if current, _ := st.claims.Get(claim.getKey()); current == claim {
		st.claims.Delete(st.cowOwner, claim.getKey())
	}
	st.removeClaimDevices(claim)
}

func (st *inventoryState) removeClaimDevices(claim *claimRecord) {
	st.editClaimDevices(claim, func(device *allocatedDevice, result *resultRecord) {
		if result.isShare {
			device.sharedResults.Delete(st.cowOwner, result)
		} else {
			device.exclusiveResults = slices.DeleteFunc(slices.Clone(device.exclusiveResults), func(other *resultRecord) bool { return other == result })
		}
		device.consumedCapacity = getAdjustedCapacity(device.consumedCapacity, result.consumedCapacity, ConsumedCapacity.Sub)
		device.consumedCounters = getAdjustedCounters(device.consumedCounters, result.consumedCounters, amount.Amount.Minus)
	})
}

// getAdjustedCapacity returns total with change applied, without modifying total.
func getAdjustedCapacity(total, change ConsumedCapacity, apply func(ConsumedCapacity, ConsumedCapacity)) ConsumedCapacity {
	if len(change) > 0 {
		total = total.Clone()
		apply(total, change)
	}
	return total
}

// getAdjustedCounters returns totals with changes applied, without modifying totals.
func getAdjustedCounters(totals, changes []resultCounterConsumption, apply func(amount.Amount, amount.Amount) amount.Amount) []resultCounterConsumption {
	if len(changes) == 0 {
		return totals
	}
	totals = slices.Clone(totals)
	for _, change := range changes {
		i := slices.IndexFunc(totals, func(total resultCounterConsumption) bool {
			return total.counterSetName == change.counterSetName && total.counterName == change.counterName
		})
		if i < 0 {
			i = len(totals)
			totals = append(totals, resultCounterConsumption{counterSetName: change.counterSetName, counterName: change.counterName})
		}
		totals[i].amount = apply(totals[i].amount, change.amount)
	}
	return slices.DeleteFunc(totals, resultCounterConsumption.isZero)
}

// editClaimDevices applies edit to a copy of the allocatedDevice of each result of claim.
func (st *inventoryState) editClaimDevices(claim *claimRecord, edit func(*allocatedDevice, *resultRecord)) {
	var record *poolRecord
	for i := range claim.nonAdminResults {
		result := &claim.nonAdminResults[i]
		if record == nil || record.id != result.pool {
			_, record = st.getOrCreatePoolAndClearUsage(result.pool)
		}
		stored, updated := record.allocatedDevices.EditOrAdd(st.cowOwner, result.device), new(allocatedDevice)
		if *stored != nil {
			*updated = **stored
		}
		edit(updated, result)
		if len(updated.exclusiveResults)+updated.sharedResults.Len() > 0 {
			*stored = updated
		} else {
			record.allocatedDevices.Delete(st.cowOwner, result.device)
			st.removePoolIfEmpty(record)
		}
		if record.previousUsage != nil {
			record.devicesChangedSincePreviousUsage = append(record.devicesChangedSincePreviousUsage, result.device)
		}
	}
}
