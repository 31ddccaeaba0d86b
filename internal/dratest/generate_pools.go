package dratest

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/internal/dracompat"
)

// An unslicedPool is a pool before its devices are split into slices.
type unslicedPool struct {
	driver, name        string
	attributeNamePrefix resourceapi.QualifiedName
	counterSets         []resourceapi.CounterSet
	devices             []resourceapi.Device
	propertiesByDevice  []deviceProperties
}

func (g *caseGenerator) addPool(i int) {
	// Pools of two drivers may have the same name, and their sets and devices do.
	p := &unslicedPool{driver: pickOne(g, primaryDriver, otherDriver), name: fmt.Sprint("pool-", i/2), attributeNamePrefix: primaryDriver + "/"}
	if i == 1 {
		p.driver = map[string]string{primaryDriver: otherDriver, otherDriver: primaryDriver}[g.testCase.Slices[0].Spec.Driver]
	}
	if p.driver == primaryDriver && g.drawBool(70) {
		p.attributeNamePrefix = ""
	}
	deviceCount := max(1, 2+g.drawInt(6)-2*i)
	if g.hasLargePool && i == 0 {
		deviceCount = pickOne(g, 14, 31, 33, 65, 130)
	}
	if g.hasCounters && (i == 0 || g.drawBool(60)) {
		g.addPartitionableDevices(p, deviceCount)
	} else {
		g.addDevicesWithoutCounters(p, deviceCount)
	}
	for i := range p.devices {
		p.propertiesByDevice[i].index = i
		p.devices[i].Name = fmt.Sprint("dev-", i)
		p.devices[i].Attributes[p.attributeNamePrefix+"index"] = resourceapi.DeviceAttribute{IntValue: new(int64(i))}
	}
	poolSlices := g.splitPoolAndTrackDevices(p)
	if g.hasCorruptPools && g.drawBool(60) {
		poolSlices = g.corruptPool(poolSlices)
	}
	g.testCase.Slices = append(g.testCase.Slices, poolSlices...)
}

func (g *caseGenerator) addDevicesWithoutCounters(p *unslicedPool, deviceCount int) {
	for i := range deviceCount {
		if last := len(p.devices) - 1; i > 0 && g.hasSymmetricDevices && g.drawBool(70) {
			p.devices, p.propertiesByDevice = append(p.devices, *p.devices[last].DeepCopy()), append(p.propertiesByDevice, p.propertiesByDevice[last])
			continue
		}
		properties := g.drawProperties()
		p.devices, p.propertiesByDevice = append(p.devices, g.drawDevice(properties, p.attributeNamePrefix)), append(p.propertiesByDevice, properties)
	}
}

// addPartitionableDevices adds counter sets, and devices that consume them. If
// g.hasSymmetricDevices is set, most sets and their devices are copies of the first, except for the
// devices' numa attribute.
func (g *caseGenerator) addPartitionableDevices(p *unslicedPool, deviceCount int) {
	setCount, hasSlotCounters := 1+g.drawInt(3), g.drawBool(50)
	devicesPerSet := min(deviceCount/setCount+2, 40)
	for s := range setCount {
		name := fmt.Sprint("set-", s)
		if s > 0 && g.hasSymmetricDevices && g.drawBool(85) {
			g.copyFirstCounterSetAndDevices(p, name, devicesPerSet)
			continue
		}
		p.counterSets = append(p.counterSets, g.drawCounterSet(name, hasSlotCounters))
		for range devicesPerSet {
			properties := g.drawProperties()
			properties.kind, properties.numa = min(properties.kind, g.drawInt(4)), pickOne(g, s, s, s, properties.numa)
			d := g.drawDevice(properties, p.attributeNamePrefix)
			if g.drawBool(92) {
				d.ConsumesCounters = append(d.ConsumesCounters, g.drawCounterConsumption(name, properties.kind, hasSlotCounters))
			}
			if s > 0 && g.drawBool(15) {
				d.ConsumesCounters = append(d.ConsumesCounters, g.drawCounterConsumption(p.counterSets[g.drawInt(s)].Name, 0, hasSlotCounters))
			}
			p.devices, p.propertiesByDevice = append(p.devices, d), append(p.propertiesByDevice, properties)
		}
	}
}

func (g *caseGenerator) copyFirstCounterSetAndDevices(p *unslicedPool, name string, deviceCount int) {
	numa := len(p.counterSets)
	p.counterSets = append(p.counterSets, resourceapi.CounterSet{Name: name, Counters: p.counterSets[0].DeepCopy().Counters})
	for i := range deviceCount {
		d, properties := p.devices[i].DeepCopy(), p.propertiesByDevice[i]
		properties.numa = numa
		d.Attributes[p.attributeNamePrefix+"numa"] = resourceapi.DeviceAttribute{IntValue: new(int64(numa))}
		for j := range d.ConsumesCounters {
			d.ConsumesCounters[j].CounterSet = name
		}
		p.devices, p.propertiesByDevice = append(p.devices, *d), append(p.propertiesByDevice, properties)
	}
}

// A nodeScope selects the nodes that can use a slice or device.
type nodeScope struct {
	nodeName *string
	allNodes *bool
	selector *corev1.NodeSelector
	// matchesTestCaseNode is whether the case's node is among them.
	matchesTestCaseNode bool
}

func (g *caseGenerator) drawNodeScope() nodeScope {
	if !g.hasVariedNodeScopes {
		return nodeScope{nodeName: new("node-0"), matchesTestCaseNode: true}
	}
	newInRequirement := func(key string, values ...string) corev1.NodeSelectorRequirement {
		return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
	}
	newLabelTerm := func(r ...corev1.NodeSelectorRequirement) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: r}
	}
	newSelectorScope := func(matchesNode bool, terms ...corev1.NodeSelectorTerm) nodeScope {
		return nodeScope{selector: &corev1.NodeSelector{NodeSelectorTerms: terms}, matchesTestCaseNode: matchesNode}
	}
	if g.hasCorruptPools && g.drawBool(6) {
		return pickOne(g, nodeScope{}, newSelectorScope(false), newSelectorScope(false, newLabelTerm(newInRequirement("rack"))), newSelectorScope(true, newLabelTerm(newInRequirement("rack", "rack-0")), newLabelTerm(newInRequirement("zone", "east"))))
	}
	return pickOne(g,
		nodeScope{nodeName: new("node-0"), matchesTestCaseNode: true}, nodeScope{nodeName: new("node-0"), matchesTestCaseNode: true}, nodeScope{nodeName: new("node-1")},
		nodeScope{allNodes: new(true), matchesTestCaseNode: true}, nodeScope{allNodes: new(true), matchesTestCaseNode: true},
		newSelectorScope(true, newLabelTerm(newInRequirement("rack", "rack-0"))), newSelectorScope(true, newLabelTerm(newInRequirement("zone", "west", "east"), newInRequirement("rack", "rack-0"))),
		newSelectorScope(true, newLabelTerm(newInRequirement("zone", "east", "west"))), newSelectorScope(false, newLabelTerm(newInRequirement("rack", "rack-1"))),
		newSelectorScope(true, corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
			{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"node-2"}},
		}}))
}

// splitPoolAndTrackDevices converts p to slices, and tracks its devices.
func (g *caseGenerator) splitPoolAndTrackDevices(p *unslicedPool) []*resourceapi.ResourceSlice {
	var pool []*resourceapi.ResourceSlice
	scope, hasScopePerSlice := g.drawNodeScope(), g.drawBool(40)
	appendSlice := func() *resourceapi.ResourceSliceSpec {
		if hasScopePerSlice {
			scope = g.drawNodeScope()
		}
		// The random letter makes the order of names differ from that of devices.
		slice := &resourceapi.ResourceSlice{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%c%d-%s-%s", 'a'+g.drawInt(3), len(pool), p.name, p.driver)},
			Spec:       resourceapi.ResourceSliceSpec{Driver: p.driver, NodeName: scope.nodeName, AllNodes: scope.allNodes, NodeSelector: scope.selector},
		}
		pool = append(pool, slice)
		return &slice.Spec
	}
	for sets := range slices.Chunk(p.counterSets, 1+g.drawInt(3)) {
		appendSlice().SharedCounters = sets
	}
	usage := newUsageByCounterSet(p.counterSets)
	poolDeviceIndex := 0
	for devices := range slices.Chunk(p.devices, 1+len(p.devices)/(1+g.drawInt(3))) {
		spec := appendSlice()
		spec.Devices = devices
		if g.hasSkipNodeOperations && g.drawBool(50) {
			spec.SkipNodeOperations = []resourceapi.SkipNodeOperation{pickOne(g, resourceapi.SkipNodeOperationAll, resourceapi.SkipNodeOperationNodeUnprepareResources)}
		}
		if g.hasVariedNodeScopes && g.drawBool(25) {
			spec.NodeName = nil
			spec.AllNodes = nil
			spec.NodeSelector = nil
			spec.PerDeviceNodeSelection = new(true)
		}
		for i := range devices {
			g.drawScopeAndTrackDevice(spec, scope.matchesTestCaseNode, &deviceWithUsage{
				Device: &devices[i], deviceProperties: p.propertiesByDevice[poolDeviceIndex], driver: p.driver, pool: p.name, poolUsageByCounterSet: usage, consumedCapacity: capacity.Share{},
			})
			poolDeviceIndex++
		}
	}
	for _, slice := range pool {
		slice.Spec.Pool = resourceapi.ResourcePool{Name: p.name, Generation: 2, ResourceSliceCount: int64(len(pool))}
	}
	return pool
}

func (g *caseGenerator) drawScopeAndTrackDevice(spec *resourceapi.ResourceSliceSpec, matchesNode bool, device *deviceWithUsage) {
	if spec.PerDeviceNodeSelection != nil {
		deviceScope := g.drawNodeScope()
		device.NodeName = deviceScope.nodeName
		device.AllNodes = deviceScope.allNodes
		device.NodeSelector = deviceScope.selector
		matchesNode = deviceScope.matchesTestCaseNode
	}
	if matchesNode {
		g.nodeDevices = append(g.nodeDevices, device)
	} else {
		g.otherNodeDevices = append(g.otherNodeDevices, device)
	}
}

// corruptPool applies one change that a driver might publish during an update, or by mistake.
func (g *caseGenerator) corruptPool(pool []*resourceapi.ResourceSlice) []*resourceapi.ResourceSlice {
	i := g.drawInt(len(pool))
	lastSliceSpec := &pool[len(pool)-1].Spec // It has devices.
	extra := pool[i].DeepCopy()
	extra.Name = pickOne(g, "a-", "z-") + extra.Name
	if scope := g.drawNodeScope(); g.drawBool(50) && extra.Spec.PerDeviceNodeSelection == nil {
		extra.Spec.NodeName = scope.nodeName
		extra.Spec.AllNodes = scope.allNodes
		extra.Spec.NodeSelector = scope.selector
	}
	switch g.drawInt(8) {
	case 0: // A slice is missing.
		addToSliceCount(pool, 1)
	case 1: // A slice of an older or a newer generation.
		extra.Spec.Pool.Generation, extra.Spec.Pool.ResourceSliceCount = pickOne[int64](g, 1, 1, 3), pickOne[int64](g, 1, 2)
		return append(pool, extra)
	case 2: // One slice too many.
		return append(pool, extra)
	case 3: // Devices or counter sets are published twice.
		return addToSliceCount(append(pool, extra), 1)
	case 4:
		lastSliceSpec.Devices = append(lastSliceSpec.Devices, *lastSliceSpec.Devices[0].DeepCopy())
	case 5:
		consumption := resourceapi.DeviceCounterConsumption{CounterSet: pickOne(g, "set-0", "set-9"), Counters: map[string]dracompat.CounterRequirement{
			"unknown": dracompat.MakeCounterRequirement(g.drawQuantity(1)),
		}}
		lastSliceSpec.Devices[0].ConsumesCounters = []resourceapi.DeviceCounterConsumption{consumption}
	case 6: // One slice has advanced to the next generation.
		pool[i].Spec.Pool.Generation++
	case 7:
		if g.isPoolVisibilityAllOrNone() {
			pool[i].Spec.Pool.ResourceSliceCount += pickOne[int64](g, 1, max(-1, 2-int64(len(pool))*2))
		}
	}
	return pool
}

// isPoolVisibilityAllOrNone reports whether a node sees all the slices of a pool or none,
// so that it is unambiguous which of them must have the same resourceSliceCount.
func (g *caseGenerator) isPoolVisibilityAllOrNone() bool {
	return !g.hasVariedNodeScopes && (!g.hasCounters || g.testCase.Features.PartitionableDevices) && (!g.hasCompatibilityGroups || g.testCase.Features.CompatibilityGroups) &&
		(!g.hasRequestDependentCounters || dracompat.IsSharedConsumableCapacityEnabled(g.testCase.Features))
}

func addToSliceCount(pool []*resourceapi.ResourceSlice, delta int64) []*resourceapi.ResourceSlice {
	for _, slice := range pool {
		slice.Spec.Pool.ResourceSliceCount += delta
	}
	return pool
}
