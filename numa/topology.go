package numa

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	maxThreadsPerCore = 64 // the free threads of a core are one uint64
	maxZoneResources  = 64
	milliPerCPU       = 1000
)

// Machine describes hardware without API objects. Any layout is supported: cores
// of different sizes, several zones in a socket or sockets in a zone, zones
// without CPUs, and gaps in every kind of ID.
type Machine struct {
	// CPUs may be empty, in which case no pod can bind CPUs.
	CPUs []CPU
	// Zones may be empty, in which case no topology policy can be satisfied.
	Zones []Zone
	// Reserved CPUs are never allocated, and each subtracts 1000m from its zone.
	Reserved CPUSet
	// PinnedCPUs lists, by pod UID, the CPUs that the kubelet has pinned. They
	// count as Reserved, and replace that much of the pod's own zone allocation.
	PinnedCPUs map[types.UID]CPUSet
	// Kubelet is the configuration of the machine's kubelet.
	Kubelet Kubelet
}

// CPU is one hardware thread. Socket and Core together identify its core.
type CPU struct {
	ID     int `json:"id"`
	Core   int `json:"core"`
	Socket int `json:"socket"`
	Zone   int `json:"node"`
}

// Zone is one NUMA node. If no zone lists cpu, each has 1000m for every CPU.
type Zone struct {
	ID          int
	Allocatable corev1.ResourceList
	// Capacity is optional. It includes reserved CPUs and unhealthy devices, which the
	// kubelet counts when it computes the preferred number of zones.
	Capacity corev1.ResourceList
	// Available is optional. It is the free amounts that the node reports, which
	// account for pods without an AnnotationResourceStatus. A Ledger uses an
	// amount where it is lower than the one that it computes from the pods.
	Available corev1.ResourceList
}

// Topology is a validated and indexed Machine. It is immutable, so identical nodes
// and many goroutines can share one.
type Topology struct {
	kubelet Kubelet

	cores                      []physicalCore   // by socket ID, then core ID
	threadByCPUID              []hardwareThread // by CPU ID
	unreservedThreadMaskByCore []uint64         // by core: the threads that are not reserved
	zones                      []zoneOrSocket   // by zone index
	sockets                    []zoneOrSocket   // by socket index, in ascending order of socket ID
	// uniformThreadsPerCore is 0 if cores differ in size.
	uniformThreadsPerCore int

	zoneIDs                          []int
	hasReportedZones                 bool
	resourceNames                    []corev1.ResourceName // sorted: those that a zone lists, and cpu if there are cores
	allocatableByResourceAndZone     [][]int64             // by resource and zone, minus reserved CPUs
	kubeletCapacityByResourceAndZone [][]int64             // by resource and zone: what the kubelet counts on an empty machine

	// reportedUsageByResourceAndZone is allocatable minus Zone.Available, by resource and zone. It is
	// nil if no amount in Available is lower.
	reportedUsageByResourceAndZone [][]int64
	pinnedCPUsByPod                map[types.UID]CPUSet
}

type physicalCore struct {
	zoneIndex, socketIndex int32   // indexes into zones and sockets
	threadMask             uint64  // one bit for each thread
	cpuIDs                 []int32 // the threads' IDs, ascending
}

// hardwareThread locates a CPU in a core. threadMaskBit is 0 for an ID that the machine does not
// have.
type hardwareThread struct {
	coreIndex     int32
	threadMaskBit uint64
}

// zoneOrSocket is a zone or a socket.
type zoneOrSocket struct {
	coreIndexes   []int32 // larger ones first, then in index order
	socketIndexes []int32 // the sockets of those cores
	cpuCount      int64
}

// NewTopology validates and indexes m, and retains no reference to it.
func NewTopology(m Machine) (*Topology, error) {
	if err := m.validateFields(); err != nil {
		return nil, err
	}
	t := &Topology{kubelet: m.Kubelet, hasReportedZones: len(m.Zones) > 0, pinnedCPUsByPod: maps.Clone(m.PinnedCPUs)}
	for _, cpus := range m.PinnedCPUs {
		m.Reserved = m.Reserved.Union(cpus)
	}
	for _, step := range []func(Machine) error{t.indexZones, t.indexCores, t.indexResources, t.initReportedUsage} {
		if err := step(m); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// ZoneIDs returns the IDs of the zones in ascending order. An index in the result
// is the zone's index in a ZoneSet.
func (t *Topology) ZoneIDs() []int { return slices.Clone(t.zoneIDs) }

func (m *Machine) validateFields() error {
	if err := m.Kubelet.validateFields(); err != nil {
		return err
	}
	var seen [MaxCPUs]bool
	for i, cpu := range m.CPUs {
		switch {
		case cpu.ID < 0 || cpu.ID >= MaxCPUs:
			return field.Invalid(field.NewPath("cpus").Index(i).Child("id"), cpu.ID, fmt.Sprintf("must be from 0 to %d", MaxCPUs-1))
		case seen[cpu.ID]:
			return field.Duplicate(field.NewPath("cpus").Index(i).Child("id"), cpu.ID)
		case min(cpu.Core, cpu.Socket, cpu.Zone) < 0:
			return field.Invalid(field.NewPath("cpus").Index(i), cpu, "must not have a negative ID")
		}
		seen[cpu.ID] = true
	}
	return nil
}

func (t *Topology) indexZones(m Machine) error {
	path := field.NewPath("zones")
	ids := map[int]bool{}
	for i, zone := range m.Zones {
		switch {
		case zone.ID < 0:
			return field.Invalid(path.Index(i).Child("id"), zone.ID, "must not be negative")
		case ids[zone.ID]:
			return field.Duplicate(path.Index(i).Child("id"), zone.ID)
		}
		ids[zone.ID] = true
	}
	for _, cpu := range m.CPUs {
		ids[cpu.Zone] = true
	}
	if len(ids) > MaxZones {
		return field.TooMany(path, len(ids), MaxZones)
	}
	t.zoneIDs = slices.Sorted(maps.Keys(ids))
	t.zones = make([]zoneOrSocket, len(ids))
	return nil
}

func (t *Topology) findZoneIndex(zoneID int) (int, bool) {
	return slices.BinarySearch(t.zoneIDs, zoneID)
}

// toZoneIDLists converts each of sets to a list of zone IDs.
func (t *Topology) toZoneIDLists(sets []ZoneSet) [][]int {
	lists := make([][]int, len(sets))
	for i, zones := range sets {
		for z := range zones.All() {
			lists[i] = append(lists[i], t.zoneIDs[z])
		}
	}
	return lists
}

// toZoneSet converts ids to a ZoneSet, and skips those that the machine does not have.
func (t *Topology) toZoneSet(ids []int) (zones ZoneSet) {
	for _, id := range ids {
		if z, known := t.findZoneIndex(id); known {
			zones |= 1 << z
		}
	}
	return zones
}

func (t *Topology) indexCores(m Machine) error {
	cpus := slices.SortedFunc(slices.Values(m.CPUs), func(a, b CPU) int {
		return cmp.Or(cmp.Compare(a.Socket, b.Socket), cmp.Compare(a.Core, b.Core), cmp.Compare(a.ID, b.ID))
	})
	for i, cpu := range cpus {
		newSocket := i == 0 || cpu.Socket != cpus[i-1].Socket
		if newSocket {
			t.sockets = append(t.sockets, zoneOrSocket{})
		}
		zone, _ := t.findZoneIndex(cpu.Zone)
		if newSocket || cpu.Core != cpus[i-1].Core {
			t.cores = append(t.cores, physicalCore{zoneIndex: int32(zone), socketIndex: int32(len(t.sockets) - 1)})
			t.unreservedThreadMaskByCore = append(t.unreservedThreadMaskByCore, 0)
		}
		switch c := &t.cores[len(t.cores)-1]; {
		case int(c.zoneIndex) != zone:
			return field.Invalid(field.NewPath("cpus"), cpu, fmt.Sprintf("core %d of socket %d also has a thread in another zone", cpu.Core, cpu.Socket))
		case len(c.cpuIDs) == maxThreadsPerCore:
			return field.Invalid(field.NewPath("cpus"), cpu, fmt.Sprintf("core %d of socket %d has more than %d threads", cpu.Core, cpu.Socket, maxThreadsPerCore))
		}
		t.addThreadToLastCore(cpu.ID, m.Reserved.Has(cpu.ID))
	}
	t.groupCoresByZoneAndSocket()
	return nil
}

// addThreadToLastCore adds a CPU to the last core.
func (t *Topology) addThreadToLastCore(id int, reserved bool) {
	index := len(t.cores) - 1
	c := &t.cores[index]
	bit := uint64(1) << len(c.cpuIDs)
	c.cpuIDs, c.threadMask = append(c.cpuIDs, int32(id)), c.threadMask|bit
	if !reserved {
		t.unreservedThreadMaskByCore[index] |= bit
	}
	t.threadByCPUID = append(t.threadByCPUID, make([]hardwareThread, max(id+1-len(t.threadByCPUID), 0))...)
	t.threadByCPUID[id] = hardwareThread{int32(index), bit}
}

func (t *Topology) groupCoresByZoneAndSocket() {
	for i, c := range t.cores {
		for _, g := range []*zoneOrSocket{&t.zones[c.zoneIndex], &t.sockets[c.socketIndex]} {
			g.coreIndexes, g.cpuCount = append(g.coreIndexes, int32(i)), g.cpuCount+int64(len(c.cpuIDs))
			if n := len(g.socketIndexes); n == 0 || g.socketIndexes[n-1] != c.socketIndex {
				g.socketIndexes = append(g.socketIndexes, c.socketIndex)
			}
		}
		if i == 0 {
			t.uniformThreadsPerCore = len(c.cpuIDs)
		} else if len(c.cpuIDs) != t.uniformThreadsPerCore {
			t.uniformThreadsPerCore = 0
		}
	}
	for _, g := range slices.Concat(t.zones, t.sockets) {
		slices.SortStableFunc(g.coreIndexes, func(a, b int32) int { return len(t.cores[b].cpuIDs) - len(t.cores[a].cpuIDs) })
	}
}

func (t *Topology) indexResources(m Machine) error {
	allocatable, err := t.buildAmountTable(m.Zones, "allocatable", func(z Zone) corev1.ResourceList { return z.Allocatable })
	if err != nil {
		return err
	}
	capacity, err := t.buildAmountTable(m.Zones, "capacity", func(z Zone) corev1.ResourceList { return z.Capacity })
	if err != nil {
		return err
	}
	if len(t.cores) > 0 {
		allocatable[corev1.ResourceCPU] = t.subtractReservedCPUs(allocatable[corev1.ResourceCPU])
		capacity[corev1.ResourceCPU] = t.getInstalledMilliCPUByZone()
	}
	t.resourceNames = slices.Sorted(maps.Keys(allocatable))
	for _, name := range t.resourceNames {
		kubeletCapacity := slices.Clone(allocatable[name])
		if !isMemoryOrHugePages(name) {
			for z, amount := range capacity[name] {
				kubeletCapacity[z] = max(kubeletCapacity[z], amount)
			}
		}
		t.allocatableByResourceAndZone, t.kubeletCapacityByResourceAndZone = append(t.allocatableByResourceAndZone, allocatable[name]), append(t.kubeletCapacityByResourceAndZone, kubeletCapacity)
	}
	return nil
}

// buildAmountTable converts getResourceList(zone) of each zone to amounts by resource name
// and zone index.
func (t *Topology) buildAmountTable(zones []Zone, fieldName string, getResourceList func(Zone) corev1.ResourceList) (map[corev1.ResourceName][]int64, error) {
	rows := map[corev1.ResourceName][]int64{}
	for i, zone := range zones {
		path := field.NewPath("zones").Index(i).Child(fieldName)
		amounts, err := convertQuantities(path, getResourceList(zone))
		if err != nil {
			return nil, err
		}
		z, _ := t.findZoneIndex(zone.ID)
		for _, a := range amounts {
			if rows[a.Name] == nil {
				if len(rows) == maxZoneResources {
					return nil, field.TooMany(path, len(rows)+1, maxZoneResources)
				}
				rows[a.Name] = make([]int64, len(t.zones))
			}
			rows[a.Name][z] = a.Amount
		}
	}
	return rows, nil
}

func (t *Topology) getInstalledMilliCPUByZone() (milliCPUByZone []int64) {
	for _, zone := range t.zones {
		milliCPUByZone = append(milliCPUByZone, zone.cpuCount*milliPerCPU)
	}
	return milliCPUByZone
}

// subtractReservedCPUs subtracts the reserved CPUs from milliCPUByZone, the millicores by
// zone. A nil milliCPUByZone defaults to 1000m for each CPU.
func (t *Topology) subtractReservedCPUs(milliCPUByZone []int64) []int64 {
	if milliCPUByZone == nil {
		milliCPUByZone = t.getInstalledMilliCPUByZone()
	}
	for i, c := range t.cores {
		milliCPUByZone[c.zoneIndex] = max(milliCPUByZone[c.zoneIndex]-int64(countThreads(c.threadMask&^t.unreservedThreadMaskByCore[i]))*milliPerCPU, 0)
	}
	return milliCPUByZone
}

// forEachThread calls visit for each CPU of set that the machine has.
func (t *Topology) forEachThread(set CPUSet, visit func(hardwareThread)) {
	for id := range set.bits.All() {
		if id < len(t.threadByCPUID) && t.threadByCPUID[id].threadMaskBit != 0 {
			visit(t.threadByCPUID[id])
		}
	}
}

// getZonesOfCPUs returns the zones that contain a CPU of set.
func (t *Topology) getZonesOfCPUs(set CPUSet) (zones ZoneSet) {
	t.forEachThread(set, func(thread hardwareThread) { zones |= 1 << t.cores[thread.coreIndex].zoneIndex })
	return zones
}
