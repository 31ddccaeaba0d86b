package dratest

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

const (
	// requestDependentCounterName is the counter that devices consume by valueFrom.
	requestDependentCounterName = "link"
	// undeclaredCapacityName is a valueFrom name that is a capacity of no device.
	undeclaredCapacityName resourceapi.QualifiedName = "bandwidth"
)

// A deviceWithUsage is a device with what the allocated claims and the planned
// requests consume of it. The plan only makes claims tight: no check relies on it.
type deviceWithUsage struct {
	*resourceapi.Device
	deviceProperties
	driver, pool string
	// poolUsageByCounterSet is shared by the devices of a pool, and keyed by counter set.
	poolUsageByCounterSet map[string]*counterSetUsage
	allocated             bool
	consumedCapacity      capacity.Share
}

func (s *deviceWithUsage) isShareable() bool { return ptr.Deref(s.AllowMultipleAllocations, false) }

type counterSetUsage struct {
	totals   map[string]resourceapi.Counter
	consumed map[string]resource.Quantity
	// commonCompatibilityGroups is the compatibility groups that all consumers have, or nil if there
	// is no consumer.
	commonCompatibilityGroups sets.Set[string]
}

func newUsageByCounterSet(counterSets []resourceapi.CounterSet) map[string]*counterSetUsage {
	usage := map[string]*counterSetUsage{}
	for _, set := range counterSets {
		usage[set.Name] = &counterSetUsage{totals: set.Counters, consumed: map[string]resource.Quantity{}}
	}
	return usage
}

func (u *counterSetUsage) intersectCompatibilityGroups(consumption resourceapi.DeviceCounterConsumption) sets.Set[string] {
	groups := sets.New(consumption.CompatibilityGroups...)
	if len(groups) == 0 {
		groups.Insert("")
	}
	if u.commonCompatibilityGroups == nil {
		return groups
	}
	return groups.Intersection(u.commonCompatibilityGroups)
}

func sumQuantities(a, b resource.Quantity) resource.Quantity {
	sum := a.DeepCopy()
	sum.Add(b)
	return sum
}

// roundAmountAndCheckFit returns requested as rounded by the policy of limit, and
// whether it fits in limit.Value together with consumed.
func (g *caseGenerator) roundAmountAndCheckFit(requested *resource.Quantity, limit resourceapi.DeviceCapacity, consumed resource.Quantity) (resource.Quantity, bool) {
	amount, allowed, err := capacity.Consumed(requested, limit, g.testCase.Features.FractionalCapacityRange)
	return amount, err == nil && allowed && new(sumQuantities(amount, consumed)).Cmp(limit.Value) <= 0
}

func lookupAmount(requests capacity.Share, name resourceapi.QualifiedName) *resource.Quantity {
	if amount, ok := requests[name]; ok {
		return &amount
	}
	return nil
}

// computeShareAndCheckFit returns what requests consume of the capacities of device, and whether it fits.
func (g *caseGenerator) computeShareAndCheckFit(device *deviceWithUsage, requests capacity.Share) (capacity.Share, bool) {
	for name := range requests {
		if _, ok := device.Capacity[name]; !ok && !device.hasCounterWithSourceCapacity(name) {
			return nil, false
		}
	}
	share := capacity.Share{}
	for name, limit := range device.Capacity {
		amount, fits := g.roundAmountAndCheckFit(lookupAmount(requests, name), limit, device.consumedCapacity[name])
		if !fits {
			return nil, false
		}
		share[name] = amount
	}
	return share, true
}

func (s *deviceWithUsage) hasCounterWithSourceCapacity(capacityName resourceapi.QualifiedName) bool {
	for _, consumption := range s.ConsumesCounters {
		for _, requirement := range consumption.Counters {
			if source, ok := dracompat.GetSourceCapacityName(&requirement); ok && source == capacityName {
				return true
			}
		}
	}
	return false
}

// computeCounterAmountsAndCheckFit returns what requests consume of each element of
// device.ConsumesCounters, the valueFrom amounts among that, and whether it all fits.
func (g *caseGenerator) computeCounterAmountsAndCheckFit(device *deviceWithUsage, requests capacity.Share) (amountsByConsumption []map[string]resource.Quantity, requestDependentRecords []dracompat.CounterSetConsumption, fits bool) {
	for _, consumption := range device.ConsumesCounters {
		set := device.poolUsageByCounterSet[consumption.CounterSet]
		if set == nil || !device.allocated && len(set.intersectCompatibilityGroups(consumption)) == 0 {
			return nil, nil, false
		}
		amountsByCounter, requestDependentAmounts := map[string]resource.Quantity{}, map[string]resource.Quantity{}
		for name, requirement := range consumption.Counters {
			requested := dracompat.GetFixedAmount(&requirement)
			source, isRequestDependent := dracompat.GetSourceCapacityName(&requirement)
			if isRequestDependent {
				requested = lookupAmount(requests, source)
			} else if device.allocated {
				continue
			}
			counter := set.totals[name]
			limit := resourceapi.DeviceCapacity{Value: counter.Value, RequestPolicy: dracompat.GetConsumptionPolicy(&counter)}
			amount, ok := g.roundAmountAndCheckFit(requested, limit, set.consumed[name])
			if !ok {
				return nil, nil, false
			}
			amountsByCounter[name] = amount
			if isRequestDependent {
				requestDependentAmounts[name] = amount
			}
		}
		amountsByConsumption = append(amountsByConsumption, amountsByCounter)
		if len(requestDependentAmounts) > 0 {
			requestDependentRecords = append(requestDependentRecords, dracompat.CounterSetConsumption{CounterSet: consumption.CounterSet, Counters: requestDependentAmounts})
		}
	}
	return amountsByConsumption, requestDependentRecords, true
}

// tryAllocate allocates device, or a share of it, if request fits. It then sets
// consumedCapacity and consumedCounters of result.
func (g *caseGenerator) tryAllocate(device *deviceWithUsage, request *resourceapi.CapacityRequirements, result *resourceapi.DeviceRequestAllocationResult) bool {
	if device.allocated && !device.isShareable() {
		return false
	}
	requests := ptr.Deref(request, resourceapi.CapacityRequirements{}).Requests
	share, fits := g.computeShareAndCheckFit(device, requests)
	if !fits {
		return false
	}
	amounts, requestDependentRecords, fits := g.computeCounterAmountsAndCheckFit(device, requests)
	if !fits {
		return false
	}
	for i, consumption := range device.ConsumesCounters {
		set := device.poolUsageByCounterSet[consumption.CounterSet]
		set.commonCompatibilityGroups = set.intersectCompatibilityGroups(consumption)
		for name, amount := range amounts[i] {
			set.consumed[name] = sumQuantities(set.consumed[name], amount)
		}
	}
	device.allocated = true
	for name, amount := range share {
		device.consumedCapacity[name] = sumQuantities(device.consumedCapacity[name], amount)
	}
	if device.isShareable() && len(share) > 0 {
		result.ConsumedCapacity = share
	}
	dracompat.SetConsumedCounters(result, requestDependentRecords)
	return true
}

// drawCapacityRequest returns a capacity request for devices like device, or nil.
func (g *caseGenerator) drawCapacityRequest(device *deviceWithUsage) *resourceapi.CapacityRequirements {
	amounts := capacity.Share{}
	if g.hasShareableDevices && g.drawBool(85) && (len(device.Capacity) > 0 || g.drawBool(15)) || device.hasCounterWithSourceCapacity("memory") && g.drawBool(70) {
		amounts["memory"] = g.drawQuantity(pickOne(g, 0, 1, 2, 2, 3, 3, 4, 5))
		if _, ok := device.Capacity["cores"]; ok && g.drawBool(70) {
			amounts["cores"] = g.drawQuantity(1 + g.drawInt(4))
		}
	}
	if device.hasCounterWithSourceCapacity(undeclaredCapacityName) && g.drawBool(80) {
		amounts[undeclaredCapacityName] = g.drawQuantity(pickOne(g, 0, 1, 2, 2, 3, 3, 4, 5))
	}
	if len(amounts) == 0 {
		return nil
	}
	return &resourceapi.CapacityRequirements{Requests: amounts}
}

func (g *caseGenerator) addAllocatedClaims() {
	allocationPercent := pickOne(g, 0, 15, 30, 45)
	for _, device := range slices.Concat(g.nodeDevices, g.otherNodeDevices) {
		for shares := 0; shares < 2 && g.drawBool(allocationPercent); shares++ {
			result := resourceapi.DeviceRequestAllocationResult{Request: "r", Driver: device.driver, Pool: device.pool, Device: device.Name}
			fits := g.tryAllocate(device, g.drawCapacityRequest(device), &result)
			if device.isShareable() {
				result.ShareID = g.newShareID()
			}
			if g.hasStaleAllocations && g.drawBool(50) {
				g.makeResultStale(&result)
			} else if !fits {
				break
			}
			claim := workload.Claim(fmt.Sprint("allocated-", len(g.testCase.AllocatedClaims)), workload.Request("r", anyDeviceClassName, 1))
			claim.Status.Allocation = &resourceapi.AllocationResult{}
			claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{result}
			g.testCase.AllocatedClaims = append(g.testCase.AllocatedClaims, claim)
		}
	}
}

func (g *caseGenerator) newShareID() *types.UID {
	return new(types.UID(fmt.Sprint("share-", len(g.testCase.AllocatedClaims))))
}

// makeResultStale changes result to one that predates the current slices.
func (g *caseGenerator) makeResultStale(result *resourceapi.DeviceRequestAllocationResult) {
	if g.hasRequestDependentCounters && g.drawBool(50) {
		record := dracompat.CounterSetConsumption{
			CounterSet: pickOne(g, "set-0", "set-0", "set-0", "set-1", "set-9"),
			Counters:   map[string]resource.Quantity{pickOne(g, requestDependentCounterName, requestDependentCounterName, requestDependentCounterName, "memory", "unknown"): g.drawQuantity(g.drawInt(20))},
		}
		dracompat.SetConsumedCounters(result, pickOne(g, nil, []dracompat.CounterSetConsumption{record}, []dracompat.CounterSetConsumption{record}))
	}
	switch pickOne(g, 0, 1, 2, 2, 3, 4) {
	case 0: // It is allocated although it may not fit.
	case 1:
		result.AdminAccess = new(true)
	case 2:
		result.Device = "unpublished"
	case 3:
		result.ShareID, result.ConsumedCapacity = nil, nil
	case 4:
		result.ShareID = g.newShareID()
		result.ConsumedCapacity = capacity.Share{pickOne[resourceapi.QualifiedName](g, "memory", "memory", "removed"): g.drawQuantity(g.drawInt(12))}
	}
}
