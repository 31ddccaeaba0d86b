package verify

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// A resourcePool is the current generation of a pool that has a slice on the node.
type resourcePool struct {
	driver, name string
	// nodeDevices is the devices in slices that match the node. allDevices also
	// has those of the other slices.
	nodeDevices, allDevices []*publishedDevice
	// countersBySetName has the counters by the name of their set, then by their own.
	countersBySetName map[string]map[string]resourceapi.Counter
	// unusableReason is set if the pool is incomplete or invalid.
	unusableReason string
}

type publishedDevice struct {
	api   *resourceapi.Device
	id    capacity.DeviceID
	slice *resourceapi.ResourceSlice
	pool  *resourcePool
}

// isSliceUsableOnNode reports whether slice matches the node and needs no disabled feature.
func (v *allocationVerifier) isSliceUsableOnNode(slice *resourceapi.ResourceSlice) (bool, error) {
	spec := &slice.Spec
	if !v.input.Features.PartitionableDevices && (spec.PerDeviceNodeSelection != nil || len(spec.SharedCounters) > 0) || v.usesDisabledCounterFeature(slice) {
		return false, nil
	}
	if !ptr.Deref(spec.PerDeviceNodeSelection, false) {
		return v.matchesNode(nodeScope{spec.NodeName, spec.AllNodes, spec.NodeSelector})
	}
	for _, device := range spec.Devices {
		if ok, err := v.matchesNode(nodeScope{device.NodeName, device.AllNodes, device.NodeSelector}); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// usesDisabledCounterFeature reports whether slice does not count toward its pool, because it
// uses compatibilityGroups, consumptionPolicy or valueFrom while that is disabled.
func (v *allocationVerifier) usesDisabledCounterFeature(slice *resourceapi.ResourceSlice) bool {
	sharedCapacityDisabled := !dracompat.IsSharedConsumableCapacityEnabled(v.input.Features)
	for _, device := range slice.Spec.Devices {
		for _, consumption := range device.ConsumesCounters {
			if !v.input.Features.CompatibilityGroups && len(consumption.CompatibilityGroups) > 0 {
				return true
			}
			for _, requirement := range consumption.Counters {
				if _, isRequestDependent := dracompat.GetSourceCapacityName(&requirement); isRequestDependent && sharedCapacityDisabled {
					return true
				}
			}
		}
	}
	for _, set := range slice.Spec.SharedCounters {
		for _, counter := range set.Counters {
			if dracompat.GetConsumptionPolicy(&counter) != nil && sharedCapacityDisabled {
				return true
			}
		}
	}
	return false
}

func (v *allocationVerifier) gatherPools() error {
	var nodeSlices []*resourceapi.ResourceSlice
	for _, slice := range v.input.Slices {
		ok, err := v.isSliceUsableOnNode(slice)
		if err != nil {
			return fmt.Errorf("slice %s: %w", slice.Name, err)
		}
		if ok {
			nodeSlices = append(nodeSlices, slice)
		}
	}
	gathered := sets.New[[2]string]()
	for _, slice := range nodeSlices {
		if id := [2]string{slice.Spec.Driver, slice.Spec.Pool.Name}; !gathered.Has(id) {
			gathered.Insert(id)
			v.gatherPool(&resourcePool{driver: id[0], name: id[1]}, nodeSlices)
		}
	}
	return nil
}

// filterNewestSlices returns the slices of p's highest generation in candidates.
func (p *resourcePool) filterNewestSlices(candidates []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	var newest []*resourceapi.ResourceSlice
	for _, slice := range candidates {
		switch {
		case slice.Spec.Driver != p.driver || slice.Spec.Pool.Name != p.name:
		case newest == nil || slice.Spec.Pool.Generation > newest[0].Spec.Pool.Generation:
			newest = []*resourceapi.ResourceSlice{slice}
		case slice.Spec.Pool.Generation == newest[0].Spec.Pool.Generation:
			newest = append(newest, slice)
		}
	}
	return newest
}

// gatherPool populates pool and adds it to v.pools, unless the slices that the
// node has of it are outdated.
func (v *allocationVerifier) gatherPool(pool *resourcePool, nodeSlices []*resourceapi.ResourceSlice) {
	nodeSlices = pool.filterNewestSlices(nodeSlices)
	declaredPool := nodeSlices[0].Spec.Pool
	allSlices := nodeSlices
	// Like kube-scheduler, read other nodes' slices only if nodeSlices is not the whole pool.
	if int64(len(nodeSlices)) != declaredPool.ResourceSliceCount {
		allSlices = pool.filterNewestSlices(v.input.Slices)
		if allSlices[0].Spec.Pool.Generation != declaredPool.Generation {
			return
		}
		allSlices = slices.DeleteFunc(allSlices, v.usesDisabledCounterFeature)
	}
	v.pools = append(v.pools, pool)
	if int64(len(allSlices)) != declaredPool.ResourceSliceCount {
		pool.unusableReason = fmt.Sprintf("it has %d slices, but resourceSliceCount is %d", len(allSlices), declaredPool.ResourceSliceCount)
	}
	pool.countersBySetName = map[string]map[string]resourceapi.Counter{}
	for _, slice := range allSlices {
		if slice.Spec.Pool != declaredPool {
			pool.unusableReason = "its slices differ in resourceSliceCount"
		}
		if v.input.Features.PartitionableDevices && len(slice.Spec.SharedCounters) > 0 {
			pool.addCounterSets(slice)
		} else {
			pool.addDevices(slice, slices.Contains(nodeSlices, slice))
		}
	}
	if v.input.Features.PartitionableDevices {
		pool.markUnusableIfInvalidCounters()
	}
}

func (p *resourcePool) addCounterSets(slice *resourceapi.ResourceSlice) {
	for _, set := range slice.Spec.SharedCounters {
		if _, ok := p.countersBySetName[set.Name]; ok {
			p.unusableReason = fmt.Sprintf("it has counter set %q twice", set.Name)
		}
		for _, counter := range set.Counters {
			if dracompat.NegativeCounterInvalidatesPool && counter.Value.Sign() < 0 {
				p.unusableReason = fmt.Sprintf("counter set %q has a negative value", set.Name)
			}
		}
		p.countersBySetName[set.Name] = set.Counters
	}
}

func (p *resourcePool) addDevices(slice *resourceapi.ResourceSlice, isOnNode bool) {
	for i := range slice.Spec.Devices {
		name := slice.Spec.Devices[i].Name
		device := &publishedDevice{&slice.Spec.Devices[i], capacity.MakeDeviceID(p.driver, p.name, name), slice, p}
		p.allDevices = append(p.allDevices, device)
		if !isOnNode {
			continue
		}
		if p.findNodeDevice(name) != nil {
			p.unusableReason = fmt.Sprintf("it has device %q twice", name)
		}
		p.nodeDevices = append(p.nodeDevices, device)
	}
}

// findNodeDevice returns the named element of p.nodeDevices, or nil.
func (p *resourcePool) findNodeDevice(name string) *publishedDevice {
	for _, device := range p.nodeDevices {
		if device.api.Name == name {
			return device
		}
	}
	return nil
}

// markUnusableIfInvalidCounters sets p.unusableReason if a device consumes an unknown
// counter or a negative amount.
func (p *resourcePool) markUnusableIfInvalidCounters() {
	for _, device := range p.allDevices {
		for _, consumption := range device.api.ConsumesCounters {
			set, ok := p.countersBySetName[consumption.CounterSet]
			if !ok || !sets.KeySet(set).IsSuperset(sets.KeySet(consumption.Counters)) {
				p.unusableReason = fmt.Sprintf("device %q consumes counters that counter set %q does not have", device.api.Name, consumption.CounterSet)
			}
			for _, requirement := range consumption.Counters {
				if amount := dracompat.GetFixedAmount(&requirement); amount != nil && amount.Sign() < 0 {
					p.unusableReason = fmt.Sprintf("device %q consumes a negative amount of counter set %q", device.api.Name, consumption.CounterSet)
				}
			}
		}
	}
}

// resolveResult finds the device of result.
func (v *allocationVerifier) resolveResult(request *resolvedRequest, result *resourceapi.DeviceRequestAllocationResult) (deviceAssignment, error) {
	unresolved := deviceAssignment{&publishedDevice{id: capacity.MakeDeviceID(result.Driver, result.Pool, result.Device)}, request, result}
	for _, pool := range v.pools {
		if pool.driver != result.Driver || pool.name != result.Pool {
			continue
		}
		if pool.unusableReason != "" {
			return unresolved, unresolved.newViolation(RulePool, "the pool is unusable: %s", pool.unusableReason)
		}
		if device := pool.findNodeDevice(result.Device); device != nil {
			return deviceAssignment{device, request, result}, nil
		}
	}
	return unresolved, unresolved.newViolation(RuleDevice, "no current slice of node %q has the device", v.input.Node.Name)
}
