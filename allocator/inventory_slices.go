package allocator

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/dracompat"
)

// A sliceRecord has a copy of the fields that removing a slice needs, so that no
// stale entry remains if a caller edits a slice in place and sets it again.
type sliceRecord struct {
	api                     *dracompat.Slice
	poolID                  poolID
	nodeName                string
	nodeIndexKeys           []nodeIndexKey // if it names no node
	poolGeneration          int64
	counterConsumingDevices []counterConsumingDevice
}

// A counterConsumingDevice is a device that consumes counters.
type counterConsumingDevice struct {
	name             dracompat.Name
	consumesCounters []dracompat.CounterConsumption
}

// A nodePoolRef counts the slices of one pool that name a node.
type nodePoolRef struct{ poolIndex, sliceCount int32 }

// SetSlice adds or replaces a resource slice.
//
// An allocated device continues to consume its counters if the driver stops
// publishing it. Only this inventory and its forks record that.
func (inv *Inventory) SetSlice(slice *resourceapi.ResourceSlice) error {
	if slice == nil {
		return inv.storeSlice(nil)
	}
	converted, err := inv.sliceConverter.ConvertSlice(slice)
	if err != nil {
		return err
	}
	return inv.storeSlice(converted)
}

func (inv *Inventory) storeSlice(slice *dracompat.Slice) error {
	if slice == nil || slice.Name == "" {
		return newMissingNameError("resource slice", slice)
	}
	record := newSliceRecord(slice)
	if record.nodeName == "" {
		scopes := getSliceScopes(slice)
		for _, scope := range scopes {
			if scope.selectorError != nil {
				return fmt.Errorf("slice %s: %w", slice.Name, scope.selectorError)
			}
		}
		record.nodeIndexKeys = appendNodeIndexKeys(nil, scopes)
	}
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.state.removeSlice(slice.Name)
	inv.state.addSlice(record)
	return nil
}

// RemoveSlice removes a resource slice, if it exists.
func (inv *Inventory) RemoveSlice(name string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	inv.state.removeSlice(name)
}

func newSliceRecord(slice *dracompat.Slice) *sliceRecord {
	record := &sliceRecord{api: slice, poolID: getPoolID(slice), nodeName: getNodeName(slice), poolGeneration: slice.Spec.Pool.Generation}
	for i := range slice.Spec.Devices {
		if device := &slice.Spec.Devices[i]; len(device.ConsumesCounters) > 0 {
			record.counterConsumingDevices = append(slices.Grow(record.counterConsumingDevices, len(slice.Spec.Devices)-i), counterConsumingDevice{device.Name, device.ConsumesCounters})
		}
	}
	return record
}

func (st *inventoryState) addSlice(slice *sliceRecord) {
	st.slicesByName.Set(st.cowOwner, slice.api.Name, slice)
	st.updateNodeIndexesAndClearPoolCaches(slice, +1).slicesByName.Set(st.cowOwner, slice.api.Name, slice)
}

func (st *inventoryState) removeSlice(name string) {
	slice, ok := st.slicesByName.Get(name)
	if !ok {
		return
	}
	st.slicesByName.Delete(st.cowOwner, name)
	record := st.updateNodeIndexesAndClearPoolCaches(slice, -1)
	record.slicesByName.Delete(st.cowOwner, name)
	for _, device := range slice.counterConsumingDevices {
		if allocated, ok := record.allocatedDevices.Get(device.name); ok && allocated.lastPublishedConsumption.isReplacedBy(slice.poolGeneration) {
			updated := *allocated
			updated.lastPublishedConsumption = publishedConsumption{slice.poolGeneration, device.consumesCounters}
			record.allocatedDevices.Set(st.cowOwner, device.name, &updated)
		}
	}
	st.removePoolIfEmpty(record)
}

// updateNodeIndexesAndClearPoolCaches adds slice to poolRefsByNode or multiNodePools if
// sliceCountDelta is +1, and removes it if sliceCountDelta is -1. It returns the pool's record
// without its compiled pools.
func (st *inventoryState) updateNodeIndexesAndClearPoolCaches(slice *sliceRecord, sliceCountDelta int32) *poolRecord {
	poolIndex, record := st.getOrCreatePoolAndClearUsage(slice.poolID)
	record.catalog = new(atomic.Pointer[sliceCatalog])
	record.previousUsage = nil
	record.devicesChangedSincePreviousUsage = nil
	if slice.nodeName == "" {
		record.multiNodeSliceCount += sliceCountDelta
		st.multiNodePools.updatePoolRefCounts(st.cowOwner, poolIndex, slice.nodeIndexKeys, sliceCountDelta)
		return record
	}
	// A node's pools are kept in search order, so that a search need not sort them.
	refs, _ := st.poolRefsByNode.Get(slice.nodeName)
	refs = slices.Clone(refs)
	i, known := slices.BinarySearchFunc(refs, slice.poolID, func(ref nodePoolRef, id poolID) int { return comparePoolIDs(st.getPool(ref.poolIndex).id, id) })
	if !known {
		refs = slices.Insert(refs, i, nodePoolRef{poolIndex: poolIndex})
	}
	refs[i].sliceCount += sliceCountDelta
	if refs[i].sliceCount == 0 {
		refs = slices.Delete(refs, i, i+1)
	}
	if len(refs) == 0 {
		st.poolRefsByNode.Delete(st.cowOwner, slice.nodeName)
	} else {
		st.poolRefsByNode.Set(st.cowOwner, slice.nodeName, refs)
	}
	return record
}

// ErrUnknownNode means that no slice in the inventory has the node as spec.nodeName.
var ErrUnknownNode = errors.New("no resource slice names the node")

// CopyNode gives a new node a copy of the template node's devices, all of them
// free, as an autoscaler needs for a node that does not exist yet.
//
// It copies the pools whose slices all name templateNodeName. Multi-node pools are
// not copied: the new node can access those that select it. In the
// names of pools, newNodeName replaces templateNodeName, or is appended.
// It is an error if the new node has slices already.
//
// The error wraps [ErrUnknownNode] if no slice names templateNodeName. The inventory cannot
// distinguish a misspelled name from a node without devices, so a caller that knows
// that the node exists may ignore this error.
func (inv *Inventory) CopyNode(templateNodeName, newNodeName string) error {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	if newNodeName == "" {
		return fmt.Errorf("cannot copy node %s: newNodeName is empty", templateNodeName)
	}
	if _, exists := inv.state.poolRefsByNode.Get(newNodeName); exists {
		return fmt.Errorf("cannot copy node %s: node %q has slices already", templateNodeName, newNodeName)
	}
	var copies []*sliceRecord
	refs, known := inv.state.poolRefsByNode.Get(templateNodeName)
	if !known {
		return fmt.Errorf("cannot copy node %q: %w", templateNodeName, ErrUnknownNode)
	}
	for _, ref := range refs {
		record := inv.state.getPool(ref.poolIndex)
		if int(ref.sliceCount) != record.slicesByName.Len() {
			continue
		}
		for _, slice := range record.slicesByName.All() {
			c := newSliceRecord(copySliceForNode(slice.api, templateNodeName, newNodeName))
			if _, exists := inv.state.slicesByName.Get(c.api.Name); exists || inv.state.pools.Get(c.poolID) != nil {
				return fmt.Errorf("cannot copy node %s: pool %s or slice %s exists already", templateNodeName, c.poolID, c.api.Name)
			}
			copies = append(copies, c)
		}
	}
	for _, c := range copies {
		inv.state.addSlice(c)
	}
	return nil
}

// copySliceForNode shares the devices with the original. A common prefix keeps the
// slices of a pool in order.
func copySliceForNode(original *dracompat.Slice, templateNodeName, newNodeName string) *dracompat.Slice {
	slice := &dracompat.Slice{Spec: original.Spec}
	slice.Name = newNodeName + "-" + original.Name
	slice.Spec.NodeName = &newNodeName
	if pool := dracompat.FormatName(original.Spec.Pool.Name); strings.Contains(pool, templateNodeName) {
		slice.Spec.Pool.Name = dracompat.MakeName(strings.Replace(pool, templateNodeName, newNodeName, 1))
	} else {
		slice.Spec.Pool.Name = dracompat.MakeName(pool + "-" + newNodeName)
	}
	return slice
}

// RemoveNode removes every slice that names the node, which undoes [Inventory.CopyNode].
func (inv *Inventory) RemoveNode(name string) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	var sliceNames []string
	refs, _ := inv.state.poolRefsByNode.Get(name)
	for _, ref := range refs {
		for sliceName, slice := range inv.state.getPool(ref.poolIndex).slicesByName.All() {
			if slice.nodeName == name {
				sliceNames = append(sliceNames, sliceName)
			}
		}
	}
	for _, sliceName := range sliceNames {
		inv.state.removeSlice(sliceName)
	}
}
