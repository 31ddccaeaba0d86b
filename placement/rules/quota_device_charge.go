package rules

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// newQuotaMeter returns a CostMeter for the keys of quotas. It reads only the arguments of ledger.
func newQuotaMeter(ledger *quota.Ledger) *allocator.CostMeter {
	return allocator.NewCostMeter(func(use allocator.DeviceUse) (allocator.Cost, error) {
		charge, err := ledger.ComputeCharge(convertDeviceUse(use))
		return allocator.Cost{PerResult: charge.Amounts, PerDevice: charge.OncePerSharedDevice[use.Device.String()]}, err
	})
}

// convertQuantities rounds up to whole units, and saturates. A negative quantity stays
// negative, so that the ledger reports it.
func convertQuantities[K ~string](quantities map[K]resource.Quantity) map[string]int64 {
	if quantities == nil {
		return nil
	}
	amounts := make(map[string]int64, len(quantities))
	for name, quantity := range quantities {
		amounts[string(name)] = -1
		if quantity.Sign() >= 0 {
			amounts[string(name)] = resources.ToSaturatedAmount(corev1.ResourceMemory, quantity)
		}
	}
	return amounts
}

func convertCounters(sets allocator.CounterQuantities) quota.CounterSets {
	if len(sets) == 0 {
		return nil
	}
	converted := make(quota.CounterSets, len(sets))
	for name, counters := range sets {
		converted[name] = convertQuantities(counters)
	}
	return converted
}

func convertDevice(device allocator.DeviceInfo) quota.Device {
	return quota.Device{
		ID: device.String(), Driver: device.Driver, Shareable: device.Shareable,
		Capacity: convertQuantities(device.Capacity), ConsumesCounters: convertCounters(device.ConsumesCounters), MatchesSelector: device.MatchesSelector,
	}
}

func convertClass(class *resourceapi.DeviceClass) quota.DeviceClass {
	return quota.DeviceClass{Name: class.Name, ExtendedResourceName: corev1.ResourceName(ptr.Deref(class.Spec.ExtendedResourceName, ""))}
}

func convertDeviceUse(use allocator.DeviceUse) quota.DeviceAllocationResult {
	result := quota.DeviceAllocationResult{
		Class: convertClass(use.Class), Device: convertDevice(use.Device),
		AdminAccess: ptr.Deref(use.Result.AdminAccess, false), ConsumedCapacity: convertQuantities(use.Result.ConsumedCapacity),
	}
	for _, record := range dracompat.GetConsumedCounters(&use.Result) {
		if result.ConsumedCounters == nil {
			result.ConsumedCounters = quota.CounterSets{}
		}
		result.ConsumedCounters[record.CounterSet] = convertQuantities(record.Counters)
	}
	return result
}

// A requestAlternative is the exactly field of a request, or one entry of firstAvailable.
type requestAlternative struct {
	name, className string // name is as in an allocation result
	mode            resourceapi.DeviceAllocationMode
	count           int64
}

func listAlternatives(request *resourceapi.DeviceRequest) (alternatives []requestAlternative) {
	for _, sub := range request.FirstAvailable {
		alternatives = append(alternatives, requestAlternative{request.Name + "/" + sub.Name, sub.DeviceClassName, sub.AllocationMode, sub.Count})
	}
	if exact := request.Exactly; exact != nil && alternatives == nil {
		return []requestAlternative{{request.Name, exact.DeviceClassName, exact.AllocationMode, exact.Count}}
	}
	return alternatives
}

// iterateResultsWithClassNames yields each result of an allocated claim that has no admin access,
// with the class of its request. It skips a result that names no request of the claim.
func iterateResultsWithClassNames(claim *resourceapi.ResourceClaim) iter.Seq2[*resourceapi.DeviceRequestAllocationResult, string] {
	return func(yield func(*resourceapi.DeviceRequestAllocationResult, string) bool) {
		var alternatives []requestAlternative
		for i := range claim.Spec.Devices.Requests {
			alternatives = append(alternatives, listAlternatives(&claim.Spec.Devices.Requests[i])...)
		}
		for _, result := range dracompat.IterateNonAdminAllocatedDevices(claim.Status.Allocation) {
			i := slices.IndexFunc(alternatives, func(a requestAlternative) bool { return a.name == result.Request })
			if i >= 0 && !yield(result, alternatives[i].className) {
				return
			}
		}
	}
}

// An allocationCharge is the charge of an allocated claim, with its input.
type allocationCharge struct {
	quota.Charge
	// lastKnownDevices keeps the charge constant after a driver has removed the devices.
	lastKnownDevices       []allocator.DeviceInfo
	unpublishedDevicePools []allocator.PoolName // of the devices that are not published
	err                    error                // why the charge lacks the amounts of a device
}

// computeAllocationCharge returns the charge of claim. It looks up the devices that lastKnownDevices
// lacks. An unpublished or invalid device is charged only what its result records.
func (s *deviceQuotaSyncer) computeAllocationCharge(claim *resourceapi.ResourceClaim, lastKnownDevices []allocator.DeviceInfo) (charge allocationCharge) {
	var results []quota.DeviceAllocationResult
	for result, className := range iterateResultsWithClassNames(claim) {
		class, ok := s.claimsRule.classesByName.Get(className)
		if !ok {
			class = &resourceapi.DeviceClass{Name: className}
		}
		device, isFound := s.findDevice(result, lastKnownDevices)
		if isFound {
			charge.lastKnownDevices = append(charge.lastKnownDevices, device)
		} else {
			charge.unpublishedDevicePools = append(charge.unpublishedDevicePools, getResultPool(result))
		}
		results = append(results, convertDeviceUse(allocator.DeviceUse{Class: class, Device: device, Result: *result}))
	}
	charge.Charge, charge.err = s.ledger.ComputeCharge(results...)
	if charge.err == nil {
		return charge
	}
	for i, result := range results {
		if _, err := s.ledger.ComputeCharge(result); err != nil {
			results[i].Device = quota.Device{ID: result.Device.ID, Driver: result.Device.Driver, MatchesSelector: func(string) (bool, error) { return true, nil }}
		}
	}
	charge.Charge, _ = s.ledger.ComputeCharge(results...) // charge.err has the first error.
	return charge
}

// findDevice returns the device of result, or only its name and false.
func (s *deviceQuotaSyncer) findDevice(result *resourceapi.DeviceRequestAllocationResult, lastKnownDevices []allocator.DeviceInfo) (allocator.DeviceInfo, bool) {
	for _, device := range lastKnownDevices {
		if device.Name == result.Device && device.Pool == result.Pool && device.Driver == result.Driver {
			return device, true
		}
	}
	if device, ok := s.claimsRule.inventory.FindDevice(result.Driver, result.Pool, result.Device); ok {
		return device, true
	}
	return allocator.DeviceInfo{Driver: result.Driver, Pool: result.Pool, Name: result.Device}, false
}

func (r *quotaRule) listDeviceWarnings(c *placement.Cluster) []string {
	s := r.syncDeviceCharges(c, nil)
	if s == nil {
		return nil
	}
	warnings, limitedKeys := r.ledger.ListIneffectiveMinWarnings(), r.ledger.ListLimitedKeys()
	for name, charge := range s.chargeByAllocatedClaim.All() {
		if charge.err != nil {
			warnings = append(warnings, fmt.Sprintf("ResourceClaim %s is not fully charged to its quota: %v", name, charge.err))
		}
	}
	for name, pool := range s.pools.All() {
		if pool.poolTotalErr != nil {
			warnings = append(warnings, fmt.Sprintf("resource pool %s adds nothing to the total of quotas: %v", name, pool.poolTotalErr))
		}
		for _, device := range s.claimsRule.inventory.DescribePool(name).Devices {
			if warning := s.describeQuotaBypass(device, limitedKeys); warning != "" && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

// describeQuotaBypass returns a message if some classes of device count toward one of
// limitedKeys and others toward none.
func (s *deviceQuotaSyncer) describeQuotaBypass(device allocator.ClassifiedDevice, limitedKeys []corev1.ResourceName) string {
	if len(device.Classes) < 2 {
		return ""
	}
	var limitedClassNames, unlimitedClassNames []string
	for _, class := range device.Classes {
		charge, _ := s.ledger.ComputeCharge(convertDeviceUse(allocator.DeviceUse{Class: class, Device: device.DeviceInfo})) // The pool's total has the error.
		isCharged := func(key corev1.ResourceName) bool {
			_, perResult := charge.Amounts[key]
			_, perDevice := charge.OncePerSharedDevice[device.String()][key]
			return perResult || perDevice
		}
		if slices.ContainsFunc(limitedKeys, isCharged) {
			limitedClassNames = append(limitedClassNames, class.Name)
		} else {
			unlimitedClassNames = append(unlimitedClassNames, class.Name)
		}
	}
	if len(limitedClassNames) == 0 || len(unlimitedClassNames) == 0 {
		return ""
	}
	return fmt.Sprintf("DeviceClass %s is in no quota's max, and so bypasses the limit on the same devices in DeviceClass %s",
		strings.Join(unlimitedClassNames, ", "), strings.Join(limitedClassNames, ", "))
}
