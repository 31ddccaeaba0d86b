package deviceshare

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/bitset"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// A nodeState is the state of one node. It is immutable once stored: an event
// replaces it. So a reader needs the lock only for the map lookup, and forks share
// it.
type nodeState struct {
	layout *deviceLayout // nil without a Device object
	usage  [kindCount]poolUsage
	// partitionTable is the effective partition table, and requiresPartitionTableEntry its policy.
	partitionTable              *partitionTable
	requiresPartitionTableEntry bool
	// deviceObjectErr is the validation error of the Device object, if no version of it was valid.
	deviceObjectErr error
	// podAnnotationErr is the annotationErr of one of podRecords.
	podAnnotationErr error
	// wasDeviceObjectRemoved is set from the removal of the Device object of an existing Node until
	// a valid Device is set or the Node is removed.
	wasDeviceObjectRemoved bool
	// usageIncludesRequestsWithoutGrants is set if usage includes a request without grants.
	usageIncludesRequestsWithoutGrants bool

	labels               gpuNodeLabels
	podRecords           []*podRecord
	equivalenceKeyDigest *keys.LazyDigest // of buildEquivalenceKey; updateNode replaces it
}

// gpuNodeLabels is the decoded GPU labels of a Node object.
type gpuNodeLabels struct {
	hasNodeObject                    bool
	vendor, model, isolationProvider string
	requiresPartitionTableEntry      bool
	isModelUnshareable               bool
	partitionPolicyErr               error
}

// poolUsage is the usage of a devicePool.
type poolUsage struct {
	// allocatedDevices contains the devices that have any allocation.
	allocatedDevices deviceMask
	// idleGPUs contains the healthy, unused GPUs that list 100 percent of cores and memory.
	idleGPUs deviceMask
	// idleGPUMemoryBytesLowerBound is the memory of the smallest GPU that is idle when unused.
	idleGPUMemoryBytesLowerBound  int64
	freeByDevice                  []deviceAmount // by device index; zero for an unhealthy device
	freeByVendorResourceAndDevice [][]int64      // parallel to devicePool.vendorResources, then by device index
	allocatedVFs                  bitset.Set
}

// A podRecord is the allocation and the device requests of one pod.
type podRecord struct {
	uid      types.UID
	nodeName string
	grants   []compiledGrant
	// deviceRequests is the result of readDeviceRequests. It is nil unless isBound is set.
	deviceRequests resources.List
	// allocatedAnnotation is the value of AnnotationAllocated from which grants was decoded, if any.
	allocatedAnnotation string
	// isBound is set if the record comes from SetPod, and clear if Reserve assumed it.
	isBound bool
	// annotationErr is the decoding error of allocatedAnnotation. If it is set, the pod's devices are unknown.
	annotationErr error
}

func (r *podRecord) countGrants(k deviceKind) (count int) {
	for i := range r.grants {
		if r.grants[i].kind == k {
			count++
		}
	}
	return count
}

// isEmpty reports whether n is equivalent to an unknown node.
func (n *nodeState) isEmpty() bool {
	return n.layout == nil && !n.labels.hasNodeObject && len(n.podRecords) == 0 && n.deviceObjectErr == nil
}

// getCodeWithoutLayout returns the result of any device request if n.layout is
// nil. A vendor's device plugin may serve such a node, so the pod fits unless
// there is evidence that the node has, or had, a Device object.
func (n *nodeState) getCodeWithoutLayout() Code {
	switch {
	case n.deviceObjectErr != nil || n.podAnnotationErr != nil:
		return InvalidNode
	case n.wasDeviceObjectRemoved || slices.ContainsFunc(n.podRecords, func(r *podRecord) bool { return len(r.grants) > 0 }):
		return DeviceMissing
	}
	return Fits
}

func (n *nodeState) setLayout(l *deviceLayout, err error) {
	n.layout = l
	n.deviceObjectErr = err
	n.wasDeviceObjectRemoved = n.wasDeviceObjectRemoved && l == nil
	n.resolvePartitionTable()
	n.recomputeUsage()
}

// resolvePartitionTable sets n.partitionTable and n.requiresPartitionTableEntry.
func (n *nodeState) resolvePartitionTable() {
	switch {
	case n.layout == nil:
		n.partitionTable, n.requiresPartitionTableEntry = nil, false
	case n.layout.partitionTable != nil:
		n.partitionTable, n.requiresPartitionTableEntry = n.layout.partitionTable, n.layout.requiresPartitionTableEntry
	default:
		n.partitionTable, n.requiresPartitionTableEntry = newBuiltinPartitionTable(&n.labels, n.layout), n.labels.requiresPartitionTableEntry
	}
}

// recomputeUsage rebuilds n.usage from n.podRecords. Adding a released grant back
// instead would be wrong for an overcommitted device, whose free amount was
// clamped at zero.
func (n *nodeState) recomputeUsage() {
	n.usage, n.usageIncludesRequestsWithoutGrants = [kindCount]poolUsage{}, false
	if n.layout == nil {
		return
	}
	for k := range kindCount {
		n.usage[k] = newPoolUsage(&n.layout.pools[k])
	}
	for _, record := range n.podRecords {
		n.applyGrants(record)
	}
	for k := range kindCount {
		n.applyRequestsWithoutGrants(k)
	}
}

func newPoolUsage(p *devicePool) poolUsage {
	u := poolUsage{freeByDevice: make([]deviceAmount, len(p.devices)), allocatedVFs: bitset.New(len(p.vfIndexByBusID)), idleGPUMemoryBytesLowerBound: MaxQuantity}
	for _, r := range p.vendorResources {
		u.freeByVendorResourceAndDevice = append(u.freeByVendorResourceAndDevice, slices.Clone(r.capacityByDevice))
	}
	for i := range p.healthyDevices.all() {
		u.freeByDevice[i] = p.devices[i].capacity
		if u.freeByDevice[i][coreOrDevicePercentIndex] >= wholeDevicePercent && u.freeByDevice[i][memoryRatioIndex] >= wholeDevicePercent {
			u.idleGPUs, u.idleGPUMemoryBytesLowerBound = u.idleGPUs|indexToMask(i), min(u.idleGPUMemoryBytesLowerBound, u.freeByDevice[i][memoryBytesIndex])
		}
	}
	return u
}

func (n *nodeState) addRecord(record *podRecord) {
	n.podRecords, n.podAnnotationErr = append(slices.Clip(n.podRecords), record), cmp.Or(n.podAnnotationErr, record.annotationErr)
	if n.layout == nil {
		return
	}
	// The devices that requests without grants occupy depend on all grants.
	if n.usageIncludesRequestsWithoutGrants || n.hasRequestWithoutGrants(record) {
		n.recomputeUsage()
		return
	}
	for k := range n.usage {
		u := &n.usage[k]
		u.freeByDevice, u.allocatedVFs = slices.Clone(u.freeByDevice), slices.Clone(u.allocatedVFs)
		u.freeByVendorResourceAndDevice = slices.Clone(u.freeByVendorResourceAndDevice)
		for v := range u.freeByVendorResourceAndDevice {
			u.freeByVendorResourceAndDevice[v] = slices.Clone(u.freeByVendorResourceAndDevice[v])
		}
	}
	n.applyGrants(record)
}

func (n *nodeState) removeRecord(record *podRecord) {
	i := slices.Index(n.podRecords, record)
	n.podRecords = slices.Concat(n.podRecords[:i], n.podRecords[i+1:])
	n.podAnnotationErr = nil
	for _, other := range n.podRecords {
		n.podAnnotationErr = cmp.Or(n.podAnnotationErr, other.annotationErr)
	}
	n.recomputeUsage()
}

// applyGrants subtracts record.grants from n.usage. It skips devices that
// n.layout does not list; recomputeUsage applies them when it does.
func (n *nodeState) applyGrants(record *podRecord) {
	for i := range record.grants {
		grant := &record.grants[i]
		p, u := &n.layout.pools[grant.kind], &n.usage[grant.kind]
		if index, ok := p.findIndexByMinor(grant.minor); ok {
			u.applyGrantToDevice(p, index, grant, record.deviceRequests, record.countGrants(grant.kind))
		}
		for _, vf := range grant.vfs {
			if index, ok := p.vfIndexByBusID[vf.BusID]; ok {
				u.allocatedVFs.Add(index)
			}
		}
	}
}

func (u *poolUsage) markDeviceAllocated(index int) {
	u.allocatedDevices |= indexToMask(index)
	u.idleGPUs &^= indexToMask(index)
}

// applyGrantToDevice subtracts grant from the device of p at index. For a vendor resource
// that grant omits, as older annotations do, it subtracts the pod's amount in podRequests
// divided by grantedDeviceCount.
func (u *poolUsage) applyGrantToDevice(p *devicePool, index int, grant *compiledGrant, podRequests resources.List, grantedDeviceCount int) {
	u.markDeviceAllocated(index)
	u.freeByDevice[index].subtractAmount(grant.amount.deriveMemoryBytesOrRatio(&p.devices[index].capacity))
	for v, free := range u.freeByVendorResourceAndDevice {
		amount, found := grant.vendorAmounts.Lookup(p.vendorResources[v].name)
		if !found {
			amount = divideRoundingUp(podRequests.Get(p.vendorResources[v].name), int64(grantedDeviceCount))
		}
		free[index] = max(free[index]-amount, 0)
	}
}
