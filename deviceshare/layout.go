package deviceshare

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A deviceLayout is the validated and indexed form of a Device object. It is immutable.
type deviceLayout struct {
	pools [kindCount]devicePool
	// topologyScopes lists the scopes of the GPUs, narrowest level first and in tree order
	// within a level. It is empty unless every GPU has a topology.
	topologyScopes []topologyScope
	// partitionTable and requiresPartitionTableEntry are the Device object's own partition table and policy.
	partitionTable              *partitionTable
	requiresPartitionTableEntry bool
	// equivalenceDigest is equal for layouts that give equal results; see computeDigest.
	equivalenceDigest [sha256.Size]byte
}

// A devicePool is a node's devices of one type.
type devicePool struct {
	devices        []compiledDevice // by ascending minor
	allDevices     deviceMask
	healthyDevices deviceMask
	zones          []zoneDevices // by ascending ID
	// anyZoneDevices contains the devices whose NodeID is anyZone.
	anyZoneDevices deviceMask
	// vfIndexByBusID maps each virtual function's bus ID to a dense index.
	vfIndexByBusID  map[string]int
	vendorResources []vendorResource
}

type compiledDevice struct {
	capacity deviceAmount
	minor    int32
	id       string
	labels   labels.Set
	// sameSwitchDevices contains the devices of each type on the same PCIe switch, including this
	// one. It is empty if the switch is unknown.
	sameSwitchDevices [kindCount]deviceMask
	vfGroups          []vfGroup
}

type vfGroup struct {
	labels labels.Set
	vfs    []indexedVF // by ascending bus ID
}

type indexedVF struct {
	VirtualFunction
	indexInPool int
}

type zoneDevices struct {
	id      int
	members deviceMask
}

// anyZone is the NodeID of a device that has equal affinity to all zones.
const anyZone = -1

func compileDeviceLayout(object *Device) (*deviceLayout, error) {
	infos, err := groupDevicesByKind(object.Spec.Devices)
	if err != nil {
		return nil, err
	}
	l, devicesBySwitch := new(deviceLayout), groupBySwitch(&infos)
	for k := range kindCount {
		l.pools[k].devices = make([]compiledDevice, 0, len(infos[k]))
		for _, info := range infos[k] {
			if err := l.pools[k].addDevice(k, info, devicesBySwitch); err != nil {
				return nil, err
			}
		}
		slices.SortFunc(l.pools[k].zones, func(a, b zoneDevices) int { return cmp.Compare(a.id, b.id) })
	}
	l.topologyScopes = buildTopologyScopes(infos[gpu], devicesBySwitch)
	l.requiresPartitionTableEntry, err = isPartitionRequired(object.Labels)
	if err != nil {
		return nil, err
	}
	if text, ok := object.Annotations[AnnotationPartitions]; ok {
		l.partitionTable, err = parsePartitions(text, l)
		if err != nil {
			return nil, err
		}
	}
	l.equivalenceDigest = l.computeDigest(object.Annotations[AnnotationPartitions])
	return l, nil
}

// A deviceInfoWithPath is an element of spec.devices with its field path, for errors.
type deviceInfoWithPath struct {
	*DeviceInfo
	path *field.Path
}

// groupDevicesByKind sorts the entries of known types by type and minor.
func groupDevicesByKind(devices []DeviceInfo) (infos [kindCount][]deviceInfoWithPath, err error) {
	root := field.NewPath("spec", "devices")
	for i := range devices {
		k, known := parseKind(devices[i].Type)
		if !known {
			continue
		}
		info := deviceInfoWithPath{&devices[i], root.Index(i)}
		if err := validateMinor(info.Minor, info.path); err != nil {
			return infos, err
		}
		index, repeated := slices.BinarySearchFunc(infos[k], *info.Minor, func(other deviceInfoWithPath, minor int32) int {
			return cmp.Compare(*other.Minor, minor)
		})
		switch {
		case repeated:
			return infos, field.Duplicate(info.path.Child("minor"), *info.Minor)
		case info.Topology != nil && info.Topology.NodeID < anyZone:
			return infos, field.Invalid(info.path.Child("topology", "nodeID"), info.Topology.NodeID, "must be at least -1")
		case len(infos[k]) == MaxDevices:
			return infos, field.Forbidden(info.path, fmt.Sprintf("a node may have at most %d devices of type %q", MaxDevices, deviceTypeByKind[k]))
		}
		infos[k] = slices.Insert(infos[k], index, info)
	}
	return infos, nil
}

func validateMinor(minor *int32, parentPath *field.Path) error {
	switch {
	case minor == nil:
		return field.Required(parentPath.Child("minor"), "")
	case *minor < 0:
		return field.Invalid(parentPath.Child("minor"), *minor, "must not be negative")
	}
	return nil
}

func (p *devicePool) addDevice(k deviceKind, info deviceInfoWithPath, devicesBySwitch map[string][kindCount]deviceMask) error {
	path := info.path.Child("resources")
	capacity, vendorCapacity, err := parseAmount(k, info.Resources, path)
	if err != nil {
		return err
	}
	if err := p.addVendorCapacityForNextDevice(vendorCapacity, path); err != nil {
		return err
	}
	d := compiledDevice{capacity: capacity, minor: *info.Minor, id: info.ID, labels: maps.Clone(info.Labels)}
	d.vfGroups, err = p.addVFs(info)
	if err != nil {
		return err
	}
	deviceBit := indexToMask(len(p.devices))
	p.allDevices |= deviceBit
	if info.Health {
		p.healthyDevices |= deviceBit
	}
	if topology := info.Topology; topology != nil {
		p.addToZone(int(topology.NodeID), deviceBit)
		d.sameSwitchDevices = devicesBySwitch[topology.PCIeID]
	}
	p.devices = append(p.devices, d)
	return nil
}

func (p *devicePool) addToZone(id int, member deviceMask) {
	switch i := slices.IndexFunc(p.zones, func(z zoneDevices) bool { return z.id == id }); {
	case id == anyZone:
		p.anyZoneDevices |= member
	case i < 0:
		p.zones = append(p.zones, zoneDevices{id, member})
	default:
		p.zones[i].members |= member
	}
}

// groupBySwitch returns the devices of each type for each non-empty PCIeID.
func groupBySwitch(infos *[kindCount][]deviceInfoWithPath) map[string][kindCount]deviceMask {
	switches := map[string][kindCount]deviceMask{}
	for k := range kindCount {
		for i, info := range infos[k] {
			if topology := info.Topology; topology != nil && topology.PCIeID != "" {
				members := switches[topology.PCIeID]
				members[k] |= indexToMask(i)
				switches[topology.PCIeID] = members
			}
		}
	}
	return switches
}

func (p *devicePool) addVFs(info deviceInfoWithPath) ([]vfGroup, error) {
	if p.vfIndexByBusID == nil && len(info.VFGroups) > 0 {
		p.vfIndexByBusID = map[string]int{}
	}
	groups := make([]vfGroup, len(info.VFGroups))
	for g, group := range info.VFGroups {
		vfs := make([]indexedVF, len(group.VFs))
		for i, vf := range group.VFs {
			if _, repeated := p.vfIndexByBusID[vf.BusID]; repeated || vf.BusID == "" {
				path := info.path.Child("vfGroups").Index(g).Child("vfs").Index(i).Child("busID")
				return nil, field.Invalid(path, vf.BusID, "must be set, and unique among devices of this type")
			}
			vfs[i] = indexedVF{vf, len(p.vfIndexByBusID)}
			p.vfIndexByBusID[vf.BusID] = vfs[i].indexInPool
		}
		slices.SortFunc(vfs, func(a, b indexedVF) int { return cmp.Compare(a.BusID, b.BusID) })
		groups[g] = vfGroup{maps.Clone(group.Labels), vfs}
	}
	return groups, nil
}

// findIndexByMinor returns the index of the device with the given minor, if there is one.
func (p *devicePool) findIndexByMinor(minor int32) (int, bool) {
	return slices.BinarySearchFunc(p.devices, minor, func(d compiledDevice, minor int32) int { return cmp.Compare(d.minor, minor) })
}
