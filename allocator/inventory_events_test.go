package allocator_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// An inventoryModel is an inventory with plain maps of the objects that were set in it.
type inventoryModel struct {
	inv                    *allocator.Inventory
	features               allocator.Features
	classes                map[string]*resourceapi.DeviceClass
	slices                 map[string]*resourceapi.ResourceSlice
	taintRules             map[string]*resourceapi.DeviceTaintRule
	claims                 map[string]*resourceapi.ResourceClaim
	assumptionsByClaimName map[string]allocator.Assumption
	// counterConsumersInRemovedSlices has the allocated devices that had an unrecorded counter
	// consumption in a removed slice.
	counterConsumersInRemovedSlices map[allocator.DeviceID]bool
}

func newInventoryModel(c *dratest.Case) *inventoryModel {
	return &inventoryModel{
		allocator.NewInventory(c.Features, allocator.WithCELCache(c.GetCELCache())), c.Features,
		map[string]*resourceapi.DeviceClass{}, map[string]*resourceapi.ResourceSlice{}, map[string]*resourceapi.DeviceTaintRule{},
		map[string]*resourceapi.ResourceClaim{}, map[string]allocator.Assumption{}, map[allocator.DeviceID]bool{},
	}
}

func (m *inventoryModel) forkModel() *inventoryModel {
	return &inventoryModel{
		m.inv.Fork(), m.features, maps.Clone(m.classes), maps.Clone(m.slices), maps.Clone(m.taintRules),
		maps.Clone(m.claims), maps.Clone(m.assumptionsByClaimName), maps.Clone(m.counterConsumersInRemovedSlices),
	}
}

func listValuesSortedByKey[T any](byName map[string]T) (values []T) {
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		values = append(values, byName[name])
	}
	return values
}

func pickRandom[T any](rng *rand.Rand, items []T) T { return items[rng.IntN(len(items))] }

// buildCase returns the node and claims of c with the objects of m. The taint rules
// are applied to the slices.
func (m *inventoryModel) buildCase(c *dratest.Case) *dratest.Case {
	current := *c
	current.Classes = listValuesSortedByKey(m.classes)
	current.Slices = listValuesSortedByKey(m.slices)
	current.AllocatedClaims = listValuesSortedByKey(m.claims)
	current.MayHaveStaleAllocations = true
	for _, rule := range m.taintRules {
		for i, slice := range current.Slices {
			current.Slices[i] = applyTaintRule(slice, rule)
		}
	}
	return &current
}

func applyTaintRule(slice *resourceapi.ResourceSlice, rule *resourceapi.DeviceTaintRule) *resourceapi.ResourceSlice {
	patched, selector := *slice, rule.Spec.DeviceSelector
	patched.Spec.Devices = slices.Clone(slice.Spec.Devices)
	matchesName := func(selectedName *string, name string) bool { return selectedName == nil || *selectedName == name }
	for i := range patched.Spec.Devices {
		d := &patched.Spec.Devices[i]
		if selector != nil && matchesName(selector.Driver, slice.Spec.Driver) && matchesName(selector.Pool, slice.Spec.Pool.Name) && matchesName(selector.Device, d.Name) {
			d.Taints = append(slices.Clip(d.Taints), rule.Spec.Taint)
		}
	}
	return &patched
}

func (m *inventoryModel) getAllocatedDevices() map[allocator.DeviceID]bool {
	ids := map[allocator.DeviceID]bool{}
	for _, claim := range m.claims {
		for _, r := range claim.Status.Allocation.Devices.Results {
			if !ptr.Deref(r.AdminAccess, false) {
				ids[allocator.MakeDeviceID(r.Driver, r.Pool, r.Device)] = true
			}
		}
	}
	return ids
}

// hasUnrecordedCounterConsumption reports whether device affects a counter set in a way that
// its allocation results do not record.
func (m *inventoryModel) hasUnrecordedCounterConsumption(device *resourceapi.Device) bool {
	for _, consumption := range device.ConsumesCounters {
		if m.features.CompatibilityGroups || len(consumption.CompatibilityGroups) > 0 {
			return true
		}
		for _, requirement := range consumption.Counters {
			if _, isRecorded := dracompat.GetSourceCapacityName(&requirement); !isRecorded {
				return true
			}
		}
	}
	return false
}

func (m *inventoryModel) recordSliceRemoval(name string) {
	if slice := m.slices[name]; slice != nil {
		allocated := m.getAllocatedDevices()
		for _, d := range slice.Spec.Devices {
			if id := allocator.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, d.Name); allocated[id] && m.hasUnrecordedCounterConsumption(&d) {
				m.counterConsumersInRemovedSlices[id] = true
			}
		}
	}
	delete(m.slices, name)
}

// hasUnpublishedCounterConsumer reports whether the inventory's own deviation may apply: an
// allocated device once had an unrecorded counter consumption, and is not in its pool's newest
// generation.
func (m *inventoryModel) hasUnpublishedCounterConsumer() bool {
	allocated, isCounterConsumer := m.getAllocatedDevices(), maps.Clone(m.counterConsumersInRemovedSlices)
	newestGenerationByPool := map[[2]string]int64{}
	for _, slice := range m.slices {
		pool := [2]string{slice.Spec.Driver, slice.Spec.Pool.Name}
		newestGenerationByPool[pool] = max(newestGenerationByPool[pool], slice.Spec.Pool.Generation)
	}
	for _, slice := range m.slices {
		for _, d := range slice.Spec.Devices {
			id := allocator.MakeDeviceID(slice.Spec.Driver, slice.Spec.Pool.Name, d.Name)
			isCounterConsumer[id] = isCounterConsumer[id] || m.hasUnrecordedCounterConsumption(&d)
			if slice.Spec.Pool.Generation == newestGenerationByPool[[2]string{slice.Spec.Driver, slice.Spec.Pool.Name}] {
				delete(allocated, id)
			}
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Keys(allocated)), func(id allocator.DeviceID) bool { return isCounterConsumer[id] })
}

func (m *inventoryModel) setSliceIfValid(rng *rand.Rand, slice *resourceapi.ResourceSlice) {
	if pickRandom(rng, sliceSetters)(m.inv, slice) == nil { // A malformed selector is rejected, and changes nothing.
		m.recordSliceRemoval(slice.Name)
		m.slices[slice.Name] = slice
	}
}

func (m *inventoryModel) setClaim(t *testing.T, claim *resourceapi.ResourceClaim) {
	require.NoError(t, m.inv.SetClaim(claim))
	m.claims[claim.Name] = claim
	delete(m.assumptionsByClaimName, claim.Name)
}

func (m *inventoryModel) setClass(t *testing.T, class *resourceapi.DeviceClass) {
	require.NoError(t, m.inv.SetClass(class))
	m.classes[class.Name] = class
}

// loadCase sets all objects of c, in random order.
func (m *inventoryModel) loadCase(t *testing.T, rng *rand.Rand, c *dratest.Case) {
	for _, i := range rng.Perm(len(c.Classes) + len(c.Slices) + len(c.AllocatedClaims)) {
		switch j := i - len(c.Classes); {
		case j < 0:
			m.setClass(t, c.Classes[i])
		case j < len(c.Slices):
			m.setSliceIfValid(rng, c.Slices[j])
		default:
			m.setClaim(t, c.AllocatedClaims[j-len(c.Slices)])
		}
	}
}

// applyRandomEvent applies one random event about the objects of c.
func (m *inventoryModel) applyRandomEvent(t *testing.T, rng *rand.Rand, c *dratest.Case) {
	slice := pickRandom(rng, c.Slices)
	switch rng.IntN(12) {
	case 0:
		m.inv.RemoveSlice(slice.Name)
		m.recordSliceRemoval(slice.Name)
	case 1:
		m.setSliceIfValid(rng, slice)
	case 2: // The driver republishes a slice without its first device.
		sliceWithoutFirstDevice := *slice
		sliceWithoutFirstDevice.Spec.Devices = slice.Spec.Devices[min(1, len(slice.Spec.Devices)):]
		m.setSliceIfValid(rng, &sliceWithoutFirstDevice)
	case 3:
		m.applyRandomClassEvent(t, rng, c)
	case 4, 5:
		m.applyRandomTaintRuleEvent(t, rng, slice)
	case 6, 7:
		m.allocateAndAssumeClaims(t, pickRandom(rng, append(dratest.NewNodes(), c.Node, c.Node)), c.ClaimsToAllocate[rng.IntN(len(c.ClaimsToAllocate)):]...)
	case 8:
		m.loadCase(t, rng, c)
	default:
		m.applyRandomClaimEvent(t, rng, c)
	}
}

func (m *inventoryModel) applyRandomClassEvent(t *testing.T, rng *rand.Rand, c *dratest.Case) {
	class := *pickRandom(rng, c.Classes)
	if rng.IntN(4) == 0 {
		m.inv.RemoveClass(class.Name)
		delete(m.classes, class.Name)
		return
	}
	class.Spec = pickRandom(rng, c.Classes).Spec
	m.setClass(t, &class)
}

func (m *inventoryModel) applyRandomTaintRuleEvent(t *testing.T, rng *rand.Rand, slice *resourceapi.ResourceSlice) {
	rule := &resourceapi.DeviceTaintRule{}
	rule.Name = fmt.Sprint("rule-", rng.IntN(2))
	if rng.IntN(2) == 0 {
		m.inv.RemoveTaintRule(rule.Name)
		delete(m.taintRules, rule.Name)
		return
	}
	rule.Spec.Taint = resourceapi.DeviceTaint{Key: "repair", Effect: pickRandom(rng, []resourceapi.DeviceTaintEffect{"NoSchedule", "NoExecute", "None"})}
	if device := fmt.Sprint("dev-", rng.IntN(4)); rng.IntN(8) > 0 {
		rule.Spec.DeviceSelector = &resourceapi.DeviceTaintSelector{
			Driver: pickRandom(rng, []*string{nil, &slice.Spec.Driver}),
			Pool:   pickRandom(rng, []*string{nil, &slice.Spec.Pool.Name}),
			Device: pickRandom(rng, []*string{nil, &device, &device}),
		}
	}
	require.NoError(t, m.inv.SetTaintRule(rule))
	m.taintRules[rule.Name] = rule
}

// allocateAndAssumeClaims assumes the inventory's own results for claims, which it must accept.
func (m *inventoryModel) allocateAndAssumeClaims(t *testing.T, node *corev1.Node, claims ...*resourceapi.ResourceClaim) {
	n := 0
	for _, result := range allocateFromInventory(t, m.inv, &dratest.Case{Node: node, ClaimsToAllocate: claims}).Results {
		for m.claims[fmt.Sprint("assumed-", n)] != nil {
			n++
		}
		claim := newAllocatedClaim(fmt.Sprint("assumed-", n), result)
		assumption, err := m.inv.Assume(claim, &result)
		require.NoError(t, err)
		m.claims[claim.Name], m.assumptionsByClaimName[claim.Name] = claim, assumption
	}
}

func (m *inventoryModel) applyRandomClaimEvent(t *testing.T, rng *rand.Rand, c *dratest.Case) {
	known := append(listValuesSortedByKey(m.claims), c.AllocatedClaims...)
	if len(known) == 0 {
		return
	}
	claim := pickRandom(rng, known)
	assumption, assumed := m.assumptionsByClaimName[claim.Name]
	switch action := rng.IntN(5); {
	case action == 0:
		m.setClaim(t, claim)
		m.inv.Forget(assumption) // The stored allocation has replaced it.
		return
	case action == 1 && assumed:
		m.inv.Forget(assumption)
	case action == 2:
		unallocated := *claim
		unallocated.Status = resourceapi.ResourceClaimStatus{}
		require.NoError(t, m.inv.SetClaim(&unallocated))
		if assumed {
			return
		}
	default:
		m.inv.RemoveClaim(claim.Namespace, claim.Name)
	}
	delete(m.claims, claim.Name)
	delete(m.assumptionsByClaimName, claim.Name)
}

// allowedDivergenceKind is the kind of an outcome that may differ from upstream's, by hasUnpublishedCounterConsumer.
const allowedDivergenceKind dratest.OutcomeKind = "deviation"

// compareWithUpstream compares the inventory's outcome with that of a new upstream allocator.
func (m *inventoryModel) compareWithUpstream(t *testing.T, c *dratest.Case, prepared *allocator.Prepared) dratest.OutcomeKind {
	current := m.buildCase(c)
	actual := allocateFromInventory(t, m.inv, current)
	if prepared != nil { // It may predate any number of events.
		fits, err := m.inv.Fits(t.Context(), current.Node, prepared)
		require.Equal(t, actual.Kind == dratest.Allocated, fits, actual)
		require.Equal(t, actual.Err != nil, err != nil, actual)
	}
	if m.hasUnpublishedCounterConsumer() {
		if actual.Kind == dratest.Allocated {
			require.NoError(t, current.VerifyAllocation(t.Context(), actual.Results))
		}
		return allowedDivergenceKind
	}
	if _, err := dratest.CheckOutcome(t.Context(), current, actual); err != nil {
		t.Fatalf("%v\n%v", err, current)
	}
	return actual.Kind
}

// After each event any one of the forks is checked, so a write that leaks from
// one to another causes a wrong result.
func TestInventoryMatchesUpstreamAfterEventsAndForks(t *testing.T) {
	outcomeCountByKind, requestDependentCaseCount := map[dratest.OutcomeKind]int{}, 0
	runForSeeds(t, 150, func(t *testing.T, seed uint64) string {
		c, rng := dratest.GenerateCase(seed), rand.New(rand.NewPCG(seed, 1))
		models := []*inventoryModel{newInventoryModel(c)}
		models[0].loadCase(t, rng, c)
		prepared, _ := models[0].inv.Prepare(c.ClaimsToAllocate)
		for range 30 {
			query := *c
			query.Node = pickRandom(rng, append(dratest.NewNodes(), c.Node, c.Node, c.Node))
			checked := pickRandom(rng, models)
			kind := checked.compareWithUpstream(t, &query, prepared)
			outcomeCountByKind[kind]++
			if kind != allowedDivergenceKind && hasRequestDependentConsumption(c.Features, listValuesSortedByKey(checked.claims)) {
				requestDependentCaseCount++
			}
			if m := pickRandom(rng, models); rng.IntN(10) == 0 {
				models = append(models, m.forkModel())
			} else {
				m.applyRandomEvent(t, rng, c)
			}
		}
		return "sequences"
	})
	t.Log(outcomeCountByKind)
	requireCasesWithRequestDependentConsumption(t, requestDependentCaseCount)
}
