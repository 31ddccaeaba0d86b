package occupancy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/resources"
)

// A reportBuilder is the state of one call of NewReport.
type reportBuilder struct {
	features        allocator.Features
	taintRules      []*resourceapi.DeviceTaintRule
	podNamesByClaim map[string][]string // as namespace/name
	// inventory has all claims. conflictFreeInventory has only the results that do not conflict with an earlier one.
	inventory, conflictFreeInventory *allocator.Inventory
	unprocessedUsesByDevice          map[string][]deviceUse

	deviceSets map[deviceSetKey]*deviceSetBuilder
	report     *Report
}

// A deviceUse is one allocation result.
type deviceUse struct {
	User
	result                  *resourceapi.DeviceRequestAllocationResult
	conflictsWithEarlierUse bool
}

// A deviceSetKey has either a node or a pool.
type deviceSetKey struct{ node, driver, pool string }

type deviceSetBuilder struct {
	DeviceSet
	// usedFractionByPhysicalDevice has one element for each physical device: a counter set, or a device without one.
	usedFractionByPhysicalDevice map[string]float64
	largestFreePartitionFraction float64
	freeCountByAttributeValue    map[attributeValue]int
}

type attributeValue struct{ attribute, value string }

// assumeResult adds result to inventory under an anonymous claim.
func assumeResult(inventory *allocator.Inventory, result resourceapi.DeviceRequestAllocationResult) (allocator.Assumption, error) {
	allocation := &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: []resourceapi.DeviceRequestAllocationResult{result}}}
	return inventory.Assume(&resourceapi.ResourceClaim{}, allocation)
}

// indexPodByClaims adds a bound pod to podNamesByClaim. status.reservedFor omits the members of a PodGroup.
func (b *reportBuilder) indexPodByClaims(pod *corev1.Pod) {
	if pod.Spec.NodeName == "" || resources.IsPodTerminal(pod) {
		return
	}
	addClaim := func(name *string) {
		if name != nil {
			claim := pod.Namespace + "/" + *name
			b.podNamesByClaim[claim] = append(b.podNamesByClaim[claim], pod.Namespace+"/"+pod.Name)
		}
	}
	for _, entry := range pod.Spec.ResourceClaims {
		addClaim(entry.ResourceClaimName)
	}
	for _, status := range pod.Status.ResourceClaimStatuses {
		addClaim(status.ResourceClaimName)
	}
}

func (b *reportBuilder) recordDeviceUses(claim *resourceapi.ResourceClaim) {
	results := claim.Status.Allocation.Devices.Results
	for i := range results {
		result := &results[i]
		_, err := assumeResult(b.conflictFreeInventory, *result) // SetClaim reports the other errors.
		name := result.Driver + "/" + result.Pool + "/" + result.Device
		b.unprocessedUsesByDevice[name] = append(b.unprocessedUsesByDevice[name], deviceUse{b.newUser(claim, result), result, errors.Is(err, allocator.ErrConflict)})
	}
}

// A poolDevice is a published device with everything that the report needs.
type poolDevice struct {
	spec          *resourceapi.Device
	qualifiedName string
	node          string
	// info is nil if the pool cannot be used.
	info         *allocator.DeviceInfo
	nonAdminUses []deviceUse // without admin access
}

func (b *reportBuilder) addPool(pool allocator.PoolName, currentSlices []*resourceapi.ResourceSlice) {
	description, infoByName := b.inventory.DescribePool(pool), map[string]*allocator.DeviceInfo{}
	for i := range description.Devices {
		infoByName[description.Devices[i].Name] = &description.Devices[i].DeviceInfo
	}
	slices.SortFunc(currentSlices, func(x, y *resourceapi.ResourceSlice) int { return cmp.Compare(x.Name, y.Name) })
	var devices []poolDevice
	usedCounters, claimsByCounterSet := allocator.CounterQuantities{}, map[string][]string{}
	for _, slice := range currentSlices {
		for i := range slice.Spec.Devices {
			spec := &slice.Spec.Devices[i]
			device := poolDevice{spec: spec, qualifiedName: pool.String() + "/" + spec.Name, node: ptr.Deref(cmp.Or(slice.Spec.NodeName, spec.NodeName), ""), info: infoByName[spec.Name]}
			device.nonAdminUses = slices.DeleteFunc(slices.Clone(b.unprocessedUsesByDevice[device.qualifiedName]), func(use deviceUse) bool { return use.AdminAccess })
			devices = append(devices, device)
			if device.info == nil || len(device.nonAdminUses) == 0 {
				continue
			}
			for set, counters := range device.info.ConsumesCounters {
				usedCounters[set] = addQuantities(usedCounters[set], counters)
				claimsByCounterSet[set] = append(claimsByCounterSet[set], listClaims(device.nonAdminUses)...)
			}
		}
	}
	for _, device := range devices {
		entry := b.describeDevice(pool, device)
		b.getOrCreateDeviceSet(pool, device.node).addDevice(device, entry, description.SharedCounters, usedCounters)
		b.recordConflictIfAny(device.qualifiedName, device.nonAdminUses, device.info, claimsByCounterSet)
		delete(b.unprocessedUsesByDevice, device.qualifiedName)
	}
}

func (b *reportBuilder) getOrCreateDeviceSet(pool allocator.PoolName, node string) *deviceSetBuilder {
	key := deviceSetKey{node: node, driver: pool.Driver}
	if node == "" {
		key.pool = pool.Pool
	}
	if b.deviceSets[key] == nil {
		b.deviceSets[key] = &deviceSetBuilder{DeviceSet: DeviceSet{Driver: key.driver, Pool: key.pool}, usedFractionByPhysicalDevice: map[string]float64{}, freeCountByAttributeValue: map[attributeValue]int{}}
	}
	return b.deviceSets[key]
}

// addQuantities adds amounts to sums, which may be nil, and returns it.
func addQuantities[K comparable](sums, amounts map[K]resource.Quantity) map[K]resource.Quantity {
	if sums == nil {
		sums = map[K]resource.Quantity{}
	}
	for name, amount := range amounts {
		sum := sums[name].DeepCopy()
		sum.Add(amount)
		sums[name] = sum
	}
	return sums
}

// computeLargestFraction returns the greatest ratio of an amount to its total, at most 1.
func computeLargestFraction[K comparable](amounts, totals map[K]resource.Quantity) (fraction float64) {
	for name, total := range totals {
		if amount := amounts[name]; total.Sign() > 0 {
			fraction = max(fraction, amount.AsApproximateFloat64()/total.AsApproximateFloat64())
		}
	}
	return min(fraction, 1)
}

func listClaims(uses []deviceUse) (claims []string) {
	for _, use := range uses {
		claims = append(claims, use.Claim)
	}
	return claims
}

func (b *reportBuilder) listUsers(device string) (users []User) {
	for _, use := range b.unprocessedUsesByDevice[device] {
		users = append(users, use.User)
	}
	return users
}

func (b *reportBuilder) describeDevice(pool allocator.PoolName, device poolDevice) Device {
	entry := Device{Name: device.qualifiedName, Users: b.listUsers(device.qualifiedName), State: Free}
	hasFreeCapacity := false
	if device.info != nil && device.info.Shareable {
		entry.FreeCapacity, hasFreeCapacity = device.computeFreeCapacity()
	}
	switch {
	case len(device.nonAdminUses) > 0 && hasFreeCapacity && !b.isTainted(pool, device.spec):
		entry.State = Shared
	case len(device.nonAdminUses) > 0:
		entry.State = Allocated
	case device.info == nil:
		entry.State = Unavailable
	case b.isTainted(pool, device.spec):
		entry.State = Tainted
	case len(device.info.ConsumesCounters) > 0:
		assumption, err := assumeResult(b.inventory, resourceapi.DeviceRequestAllocationResult{Driver: pool.Driver, Pool: pool.Pool, Device: device.spec.Name})
		b.inventory.Forget(assumption)
		if err != nil {
			entry.State = CountersExhausted
		}
	}
	return entry
}

// computeFreeCapacity returns the unconsumed capacities of a shareable device, and whether all are positive.
func (d poolDevice) computeFreeCapacity() (free map[resourceapi.QualifiedName]resource.Quantity, hasFreeCapacity bool) {
	free, consumed := map[resourceapi.QualifiedName]resource.Quantity{}, d.sumConsumedCapacity()
	hasFreeCapacity = !slices.ContainsFunc(d.nonAdminUses, func(use deviceUse) bool { return use.result.ShareID == nil })
	for name, total := range d.info.Capacity {
		rest := total.DeepCopy()
		rest.Sub(consumed[name])
		free[name], hasFreeCapacity = rest, hasFreeCapacity && rest.Sign() > 0
	}
	return free, hasFreeCapacity
}

func (d poolDevice) sumConsumedCapacity() (consumed map[resourceapi.QualifiedName]resource.Quantity) {
	for _, use := range d.nonAdminUses {
		amounts := use.result.ConsumedCapacity
		if use.result.ShareID == nil {
			amounts = d.info.Capacity
		}
		consumed = addQuantities(consumed, amounts)
	}
	return consumed
}

func (b *reportBuilder) isTainted(pool allocator.PoolName, device *resourceapi.Device) bool {
	preventsScheduling := func(taint resourceapi.DeviceTaint) bool {
		return taint.Effect == resourceapi.DeviceTaintEffectNoSchedule || taint.Effect == resourceapi.DeviceTaintEffectNoExecute
	}
	appliesToDevice := func(rule *resourceapi.DeviceTaintRule) bool {
		selector := rule.Spec.DeviceSelector
		return selector != nil && preventsScheduling(rule.Spec.Taint) && ptr.Deref(selector.Driver, pool.Driver) == pool.Driver &&
			ptr.Deref(selector.Pool, pool.Pool) == pool.Pool && ptr.Deref(selector.Device, device.Name) == device.Name
	}
	return b.features.DeviceTaints && (slices.ContainsFunc(device.Taints, preventsScheduling) || slices.ContainsFunc(b.taintRules, appliesToDevice))
}

func (s *deviceSetBuilder) addDevice(device poolDevice, entry Device, totalCounters, usedCounters allocator.CounterQuantities) {
	s.Devices = append(s.Devices, entry)
	isFree := entry.State == Free || entry.State == Shared
	if isFree {
		s.FreeCount++
	}
	if len(device.nonAdminUses) > 0 {
		s.AllocatedCount++
	}
	switch {
	case device.info != nil && len(device.info.ConsumesCounters) > 0:
		partitionFraction := 0.0
		for set, counters := range device.info.ConsumesCounters {
			s.usedFractionByPhysicalDevice[device.info.Pool+"\x00"+set] = computeLargestFraction(usedCounters[set], totalCounters[set])
			partitionFraction += computeLargestFraction(counters, totalCounters[set])
		}
		if isFree && partitionFraction > s.largestFreePartitionFraction {
			s.LargestFreePartition, s.largestFreePartitionFraction = device.spec.Name, partitionFraction
		}
	case entry.State == Shared:
		s.usedFractionByPhysicalDevice[device.qualifiedName] = computeLargestFraction(device.sumConsumedCapacity(), device.info.Capacity)
	case entry.State == Allocated:
		s.usedFractionByPhysicalDevice[device.qualifiedName] = 1
	default:
		s.usedFractionByPhysicalDevice[device.qualifiedName] = 0
		s.updateTopologyAttributeCounts(device.spec, isFree)
	}
}

// updateTopologyAttributeCounts counts a free device for its values of the standard topology attributes.
func (s *deviceSetBuilder) updateTopologyAttributeCounts(device *resourceapi.Device, isFree bool) {
	for _, name := range []string{"pcieRoot", "numaNode"} {
		attribute := device.Attributes[resourceapi.QualifiedName("resource.kubernetes.io/"+name)]
		value := ptr.Deref(attribute.StringValue, "")
		if attribute.IntValue != nil {
			value = strconv.FormatInt(*attribute.IntValue, 10)
		}
		if value == "" || !isFree {
			continue
		}
		s.freeCountByAttributeValue[attributeValue{name, value}]++
		if s.MaxFreeCountsByAttribute == nil {
			s.MaxFreeCountsByAttribute = map[string]int{}
		}
		s.MaxFreeCountsByAttribute[name] = max(s.MaxFreeCountsByAttribute[name], s.freeCountByAttributeValue[attributeValue{name, value}])
	}
}

// recordConflictIfAny adds a Conflict if one of uses conflicts with an earlier result. info may be nil.
func (b *reportBuilder) recordConflictIfAny(qualifiedDeviceName string, uses []deviceUse, info *allocator.DeviceInfo, claimsByCounterSet map[string][]string) {
	isExclusive := func(use deviceUse) bool { return use.result.ShareID == nil || !b.features.ConsumableCapacity }
	conflict := Conflict{Device: qualifiedDeviceName, Claims: listClaims(uses)}
	switch {
	case len(uses) > 1 && (slices.ContainsFunc(uses, isExclusive) || info != nil && !info.Shareable):
		conflict.Reason = "it is allocated more than once"
	case info == nil || !slices.ContainsFunc(uses, func(use deviceUse) bool { return use.conflictsWithEarlierUse }):
		return
	case len(info.ConsumesCounters) > 0 && (len(uses) == 1 || uses[0].conflictsWithEarlierUse):
		sets := slices.Sorted(maps.Keys(info.ConsumesCounters))
		conflict.Reason = "it overlaps other allocated devices in counter set " + strings.Join(sets, " or ")
		for _, set := range sets {
			conflict.Claims = append(conflict.Claims, claimsByCounterSet[set]...)
		}
	default:
		conflict.Reason = "its shares exceed its capacity"
	}
	slices.Sort(conflict.Claims)
	conflict.Claims = slices.Compact(conflict.Claims)
	b.report.Conflicts = append(b.report.Conflicts, conflict)
}

func (b *reportBuilder) finishReport() *Report {
	report := b.report
	for _, key := range slices.SortedFunc(maps.Keys(b.deviceSets), func(x, y deviceSetKey) int {
		return cmp.Or(cmp.Compare(x.node, y.node), cmp.Compare(x.driver, y.driver), cmp.Compare(x.pool, y.pool))
	}) {
		set := b.deviceSets[key]
		for _, fraction := range slices.Sorted(maps.Values(set.usedFractionByPhysicalDevice)) { // in a fixed order, for equal rounding
			set.Occupancy += fraction
		}
		set.Occupancy /= float64(len(set.usedFractionByPhysicalDevice))
		if key.node == "" {
			report.MultiNodePools = append(report.MultiNodePools, set.DeviceSet)
			continue
		}
		if len(report.Nodes) == 0 || report.Nodes[len(report.Nodes)-1].Name != key.node {
			report.Nodes = append(report.Nodes, Node{Name: key.node})
		}
		node := &report.Nodes[len(report.Nodes)-1]
		node.Drivers = append(node.Drivers, set.DeviceSet)
	}
	for _, name := range slices.Sorted(maps.Keys(b.unprocessedUsesByDevice)) {
		report.UnpublishedDevices = append(report.UnpublishedDevices, Device{Name: name, State: Allocated, Users: b.listUsers(name)})
		b.recordConflictIfAny(name, slices.DeleteFunc(b.unprocessedUsesByDevice[name], func(use deviceUse) bool { return use.AdminAccess }), nil, nil)
	}
	slices.SortFunc(report.Conflicts, func(x, y Conflict) int { return cmp.Compare(x.Device, y.Device) })
	return report
}
