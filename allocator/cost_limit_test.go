package allocator_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// A costedDevice is a device of the reference model. Its size is also its consumption of
// the pool's one counter, if it is a partition.
type costedDevice struct {
	size, group              int64
	isShareable, isPartition bool
}

// A costedOption is a request for deviceCount devices, or for all if deviceCount is 0, of at
// least minSize.
type costedOption struct {
	class                string
	deviceCount, minSize int
}

// A costedCase is a node, claims and limits that are small enough for exhaustive search.
type costedCase struct {
	devices                   []costedDevice
	counterTotal              int64
	optionsByClaimAndRequest  [][][]costedOption // by claim, request and alternative
	hasMatchConstraintByClaim []bool             // by claim
	limits                    []allocator.CostLimit
}

var costedNode = &corev1.Node{Name: "n"}

// computeTestCost charges a count to the class, and the size for each result or, if the
// device is shareable, once.
func computeTestCost(class string, size int64, shareable bool) allocator.Cost {
	cost := allocator.Cost{PerResult: allocator.Amounts{corev1.ResourceName(class): 1}}
	if shareable {
		cost.PerDevice = allocator.Amounts{"size": size}
	} else {
		cost.PerResult["size"] = size
	}
	return cost
}

var classCountAndSizeMeter = allocator.NewCostMeter(func(use allocator.DeviceUse) (allocator.Cost, error) {
	var index, size int64
	_, err := fmt.Sscanf(use.Device.Name, "d%d-%d", &index, &size)
	return computeTestCost(use.Class.Name, size, use.Device.Shareable), err
})

func (c *costedCase) getDeviceName(d int) string { return fmt.Sprintf("d%d-%d", d, c.devices[d].size) }

func (c *costedCase) buildInventory(t *testing.T) *allocator.Inventory {
	var devices []resourceapi.Device
	for d, device := range c.devices {
		api := resourceapi.Device{
			Name: c.getDeviceName(d), AllowMultipleAllocations: new(device.isShareable),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"size": {IntValue: new(device.size)}, "group": {IntValue: new(device.group)}},
		}
		if device.isPartition {
			requirement := dracompat.MakeCounterRequirement(*resource.NewQuantity(device.size, resource.DecimalSI))
			api.ConsumesCounters = []resourceapi.DeviceCounterConsumption{{CounterSet: "s", Counters: map[string]dracompat.CounterRequirement{"c": requirement}}}
		}
		devices = append(devices, api)
	}
	counters := []resourceapi.CounterSet{{Name: "s", Counters: map[string]resourceapi.Counter{"c": {Value: *resource.NewQuantity(c.counterTotal, resource.DecimalSI)}}}}
	inv := allocator.NewInventory(featuregate.Default(), allocator.WithCELCache(costedCELCache))
	for _, slice := range workload.Pool("x.io", "n", resourceapi.ResourceSliceSpec{Devices: devices}, resourceapi.ResourceSliceSpec{SharedCounters: counters}) {
		require.NoError(t, inv.SetSlice(slice))
	}
	for _, name := range []string{"a", "b", "c"} {
		require.NoError(t, inv.SetClass(workload.Class(name)))
	}
	return inv
}

var costedCELCache = (&dratest.Case{Features: featuregate.Default()}).GetCELCache()

func (c *costedCase) prepareClaims(t *testing.T, inv *allocator.Inventory) *allocator.Prepared {
	var claims []*resourceapi.ResourceClaim
	for i, requests := range c.optionsByClaimAndRequest {
		claim := workload.Claim(fmt.Sprint("claim", i))
		for r, options := range requests {
			var alternatives []resourceapi.DeviceRequest
			for o, option := range options {
				selector := fmt.Sprintf("device.attributes['x.io'].size >= %d", option.minSize)
				alternative := workload.Request(fmt.Sprint("o", o), option.class, option.deviceCount, selector)
				if option.deviceCount == 0 {
					alternative = workload.All(fmt.Sprint("o", o), option.class, selector)
				}
				alternatives = append(alternatives, alternative)
			}
			claim.Spec.Devices.Requests = append(claim.Spec.Devices.Requests, workload.FirstAvailable(fmt.Sprint("r", r), alternatives...))
		}
		if c.hasMatchConstraintByClaim[i] {
			claim = workload.Match(claim, "x.io/group")
		}
		claims = append(claims, claim)
	}
	prepared, err := prepareClaims(t, inv, claims...).WithCostLimits(c.limits...)
	require.NoError(t, err)
	return prepared
}

type costedPick struct{ claimIndex, requestIndex, optionIndex, deviceIndex int }

// iterateSolutions yields every allocation that ignores the limits, in Kubernetes' order.
func (c *costedCase) iterateSolutions(yield func([]costedPick) bool) {
	var visitRequest func(picks []costedPick, claimIndex, requestIndex int) bool
	var pickDevices func(picks []costedPick, next costedPick, missingDeviceCount int) bool
	pickDevices = func(picks []costedPick, next costedPick, missingDeviceCount int) bool {
		if missingDeviceCount == 0 {
			return visitRequest(picks, next.claimIndex, next.requestIndex+1)
		}
		for ; next.deviceIndex < len(c.devices); next.deviceIndex++ {
			extended, after := append(slices.Clip(picks), next), next
			after.deviceIndex++
			if c.isValidExtension(extended) && !pickDevices(extended, after, missingDeviceCount-1) {
				return false
			}
		}
		return true
	}
	visitRequest = func(picks []costedPick, claimIndex, requestIndex int) bool {
		if claimIndex == len(c.optionsByClaimAndRequest) {
			return yield(picks)
		}
		if requestIndex == len(c.optionsByClaimAndRequest[claimIndex]) {
			return visitRequest(picks, claimIndex+1, 0)
		}
		for o, option := range c.optionsByClaimAndRequest[claimIndex][requestIndex] {
			count := option.deviceCount
			for _, device := range c.devices {
				if option.deviceCount == 0 && device.size >= int64(option.minSize) {
					count++
				}
			}
			if count > 0 && !pickDevices(picks, costedPick{claimIndex, requestIndex, o, 0}, count) {
				return false
			}
		}
		return true
	}
	visitRequest(nil, 0, 0)
}

// isValidExtension reports whether the last of picks is compatible with the others.
func (c *costedCase) isValidExtension(picks []costedPick) bool {
	last := picks[len(picks)-1]
	device, consumed := c.devices[last.deviceIndex], int64(0)
	for i, pick := range picks {
		other := c.devices[pick.deviceIndex]
		if other.isPartition {
			consumed += other.size
		}
		if i < len(picks)-1 && pick.deviceIndex == last.deviceIndex && !device.isShareable ||
			pick.claimIndex == last.claimIndex && c.hasMatchConstraintByClaim[pick.claimIndex] && other.group != device.group {
			return false
		}
	}
	return consumed <= c.counterTotal && device.size >= int64(c.optionsByClaimAndRequest[last.claimIndex][last.requestIndex][last.optionIndex].minSize)
}

func (c *costedCase) sumCosts(picks []costedPick, limit allocator.CostLimit) allocator.Amounts {
	total, charged := allocator.Amounts{}, limit.AlreadyChargedDevices.Clone()
	for _, pick := range picks {
		if limit.ClaimIndexes != nil && !slices.Contains(limit.ClaimIndexes, pick.claimIndex) {
			continue
		}
		device, id := c.devices[pick.deviceIndex], "x.io/n/"+c.getDeviceName(pick.deviceIndex)
		cost := computeTestCost(c.optionsByClaimAndRequest[pick.claimIndex][pick.requestIndex][pick.optionIndex].class, device.size, device.isShareable)
		for key, amount := range cost.PerResult {
			total[key] += amount
		}
		if !charged.Has(id) {
			total["size"] += cost.PerDevice["size"]
		}
		charged.Insert(id)
	}
	return total
}

func (c *costedCase) isWithinLimits(picks []costedPick) bool {
	for _, limit := range c.limits {
		total := c.sumCosts(picks, limit)
		for key, remaining := range limit.Remaining {
			if total[key] > remaining {
				return false
			}
		}
	}
	return true
}

func (c *costedCase) parseResults(t *testing.T, results []resourceapi.AllocationResult) (picks []costedPick) {
	for i, allocation := range results {
		for _, result := range allocation.Devices.Results {
			pick := costedPick{claimIndex: i}
			_, err := fmt.Sscanf(result.Request+" "+result.Device, "r%d/o%d d%d-", &pick.requestIndex, &pick.optionIndex, &pick.deviceIndex)
			require.NoError(t, err)
			picks = append(picks, pick)
		}
	}
	return picks
}

func generateCostedCase(random *rand.Rand) *costedCase {
	c := &costedCase{counterTotal: 2 + random.Int64N(8)}
	hasShares, hasPartitions := random.IntN(3) == 0, random.IntN(3) == 0
	for range 4 + random.IntN(4) {
		device := costedDevice{size: 1 + random.Int64N(3), group: random.Int64N(2), isShareable: hasShares && random.IntN(3) == 0}
		device.isPartition = hasPartitions && !device.isShareable && random.IntN(2) == 0
		c.devices = append(c.devices, device)
	}
	for range 1 + random.IntN(2) {
		matchesGroup := random.IntN(4) == 0
		requests := make([][]costedOption, 1+random.IntN(2))
		for r := range requests {
			for range 1 + random.IntN(2) {
				option := costedOption{[]string{"a", "b"}[random.IntN(2)], 1 + random.IntN(4)/3, random.IntN(3)}
				if !matchesGroup && random.IntN(8) == 0 { // With mode All, a violated constraint is an error.
					option.deviceCount, option.minSize = 0, 3
				}
				requests[r] = append(requests[r], option)
			}
		}
		c.optionsByClaimAndRequest = append(c.optionsByClaimAndRequest, requests)
		c.hasMatchConstraintByClaim = append(c.hasMatchConstraintByClaim, matchesGroup)
	}
	for range 1 + random.IntN(2) {
		limit := allocator.CostLimit{Meter: classCountAndSizeMeter, Remaining: allocator.Amounts{"a": random.Int64N(4), "b": random.Int64N(4), "size": 1 + random.Int64N(8)}}
		delete(limit.Remaining, []corev1.ResourceName{"a", "b", "size", ""}[random.IntN(4)])
		if random.IntN(3) == 0 {
			limit.ClaimIndexes = []int{random.IntN(len(c.optionsByClaimAndRequest))}
		}
		limit.AlreadyChargedDevices = limit.AlreadyChargedDevices.Clone().Insert("x.io/n/" + c.getDeviceName(0))
		c.limits = append(c.limits, limit)
	}
	return c
}

func TestLimitsAgreeWithExhaustiveSearch(t *testing.T) {
	runForSeeds(t, 1500, func(t *testing.T, seed uint64) string {
		c := generateCostedCase(rand.New(rand.NewPCG(seed, 0)))
		inv := c.buildInventory(t)
		prepared := c.prepareClaims(t, inv)
		bounds, err := inv.ComputeCostBounds(t.Context(), []*corev1.Node{costedNode}, prepared, classCountAndSizeMeter)
		require.NoError(t, err)
		var expected []costedPick
		kind := "no solution"
		for picks := range c.iterateSolutions {
			total := c.sumCosts(picks, allocator.CostLimit{})
			for _, key := range []corev1.ResourceName{"a", "b", "size"} {
				if total[key] < bounds.Min[key] || total[key] > bounds.Max[key] {
					t.Fatalf("cost %v is outside of %v", total, bounds)
				}
			}
			if c.isWithinLimits(picks) {
				expected = picks
				kind = map[string]string{"no solution": "first solution", "over the limits": "later solution"}[kind]
				break
			}
			kind = "over the limits"
		}
		for _, usesSolver := range []bool{false, true} {
			allocator.ForceSolver(inv, usesSolver)
			results, err := inv.AllocatePrepared(t.Context(), costedNode, prepared)
			require.NoError(t, err)
			require.Equal(t, expected, c.parseResults(t, results), "%+v", c)
			packed, _, err := inv.Pack(t.Context(), costedNode, prepared)
			require.NoError(t, err)
			require.Len(t, c.parseResults(t, packed), len(expected))
			require.True(t, c.isWithinLimits(c.parseResults(t, packed)))
		}
		return kind
	}, "no solution", "first solution", "later solution", "over the limits")
}

// The generated cases have every feature. Their reference is the unlimited result.
func TestLimitedAllocationAgreesWithUnlimitedOnGeneratedCases(t *testing.T) {
	getWeight := func(device string) int64 { return int64(crc32.ChecksumIEEE([]byte(device)) % 3) }
	meter := allocator.NewCostMeter(func(use allocator.DeviceUse) (allocator.Cost, error) {
		return allocator.Cost{PerResult: allocator.Amounts{"weight": getWeight(use.Result.Device)}}, nil
	})
	sumWeights := func(results []resourceapi.AllocationResult) (sum int64) {
		for i := range results {
			for _, result := range dracompat.IterateNonAdminAllocatedDevices(&results[i]) {
				sum += getWeight(result.Device)
			}
		}
		return sum
	}
	runForValidGeneratedCases(t, 600, func(t *testing.T, c *dratest.Case, inv *allocator.Inventory, prepared *allocator.Prepared) string {
		unlimitedResults, _ := inv.AllocatePrepared(t.Context(), c.Node, prepared)
		allocateWithinLimit := func(remaining int64) []resourceapi.AllocationResult {
			limited, err := prepared.WithCostLimits(allocator.CostLimit{Meter: meter, Remaining: allocator.Amounts{"weight": remaining}})
			require.NoError(t, err)
			results, err := inv.AllocatePrepared(t.Context(), c.Node, limited)
			require.NotErrorIs(t, err, allocator.ErrSearchLimit)
			return results
		}
		weight := sumWeights(unlimitedResults)
		if weight == 0 {
			return "no cost"
		}
		require.Empty(t, dratest.DiffAllocations(unlimitedResults, allocateWithinLimit(weight)))
		results := allocateWithinLimit(weight - 1)
		if results == nil {
			return "over the limit"
		}
		require.Less(t, sumWeights(results), weight)
		return "later solution"
	}, "over the limit", "later solution")
}

func TestExhaustedLimitsTakeFewSteps(t *testing.T) {
	repeatRequest := func(options ...costedOption) [][][]costedOption {
		return [][][]costedOption{slices.Repeat([][]costedOption{options}, 30)}
	}
	var equalSizeDevices, shareableDevices, distinctSizeDevices []costedDevice
	for d := range int64(60) {
		equalSizeDevices = append(equalSizeDevices, costedDevice{size: 1})
		shareableDevices = append(shareableDevices, costedDevice{isShareable: true})
		distinctSizeDevices = append(distinctSizeDevices, costedDevice{size: 60 - d})
	}
	eitherClass := repeatRequest(costedOption{"a", 1, 0}, costedOption{"b", 1, 0})
	for name, test := range map[string]struct {
		devices      []costedDevice
		claims       [][][]costedOption
		minimalLimit allocator.Amounts // one less of the last key does not fit
	}{
		"one class":              {equalSizeDevices, repeatRequest(costedOption{"a", 1, 0}), allocator.Amounts{"a": 30}},
		"two classes":            {equalSizeDevices, eitherClass, allocator.Amounts{"a": 15, "b": 15}},
		"two classes of shares":  {shareableDevices, eitherClass, allocator.Amounts{"a": 15, "b": 15}},
		"unequal alternatives":   {equalSizeDevices, repeatRequest(costedOption{"a", 1, 0}, costedOption{"b", 1, 0}, costedOption{"c", 2, 0}), allocator.Amounts{"a": 10, "b": 10, "c": 20}},
		"distinct sizes":         {distinctSizeDevices, repeatRequest(costedOption{"a", 1, 0}), allocator.Amounts{"size": 465}},
		"one request, all sizes": {distinctSizeDevices, [][][]costedOption{{{{"a", 30, 0}}}}, allocator.Amounts{"size": 465}},
	} {
		for _, shortage := range []int64{0, 1} {
			remaining := maps.Clone(test.minimalLimit)
			remaining[slices.Max(slices.Collect(maps.Keys(remaining)))] -= shortage
			c := &costedCase{devices: test.devices, optionsByClaimAndRequest: test.claims, hasMatchConstraintByClaim: []bool{false}, limits: []allocator.CostLimit{{Meter: classCountAndSizeMeter, Remaining: remaining}}}
			if name == "unequal alternatives" { // It needs 40 devices, which is more than one claim can have.
				c.optionsByClaimAndRequest, c.hasMatchConstraintByClaim = slices.Collect(slices.Chunk(test.claims[0], 10)), make([]bool, 3)
			}
			inv := c.buildInventory(t)
			fits, err := inv.Fits(t.Context(), costedNode, c.prepareClaims(t, inv))
			assert.NoError(t, err, name)
			assert.Equal(t, shortage == 0, fits, name)
			assert.Less(t, inv.GetStats().NumAllocateOneInvocations, int64(allocator.DefaultSearchSteps/10), name)
			t.Log(name, shortage, inv.GetStats().NumAllocateOneInvocations)
		}
	}
}

func TestInvalidLimitsAndCosts(t *testing.T) {
	c := &costedCase{devices: make([]costedDevice, 3), optionsByClaimAndRequest: [][][]costedOption{{{{"a", 2, 0}}}}, hasMatchConstraintByClaim: []bool{false}}
	inv := c.buildInventory(t)
	prepared := c.prepareClaims(t, inv)
	for expected, limit := range map[string]allocator.CostLimit{
		"limits[0].Meter":                    {},
		"limits[0].Remaining[a] is negative": {Meter: classCountAndSizeMeter, Remaining: allocator.Amounts{"a": -1}},
		"limits[0].ClaimIndexes: index 1":    {Meter: classCountAndSizeMeter, ClaimIndexes: []int{1}},
	} {
		_, err := prepared.WithCostLimits(limit)
		assert.ErrorContains(t, err, expected)
	}
	fitsWithMeterResult := func(cost int64, measureErr error) (bool, error) {
		meter := allocator.NewCostMeter(func(allocator.DeviceUse) (allocator.Cost, error) {
			return allocator.Cost{PerResult: allocator.Amounts{"k": cost}}, measureErr
		})
		limited, err := prepared.WithCostLimits(allocator.CostLimit{Meter: meter, Remaining: allocator.Amounts{"k": math.MaxInt64}})
		require.NoError(t, err)
		return inv.Fits(t.Context(), costedNode, limited)
	}
	_, err := fitsWithMeterResult(-1, nil)
	assert.ErrorContains(t, err, "PerResult[k] is negative")
	_, err = fitsWithMeterResult(1, errors.ErrUnsupported)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	fits, err := fitsWithMeterResult(math.MaxInt64, nil)
	require.NoError(t, err)
	assert.False(t, fits, "the sum of two costs must not wrap around")
}

func TestCostBounds(t *testing.T) {
	c := &costedCase{devices: []costedDevice{{size: 4}, {size: 1}, {size: 2}}, hasMatchConstraintByClaim: []bool{false}}
	inv := c.buildInventory(t)
	for expected, options := range map[string][]costedOption{
		"{map[a:2 size:3] map[a:2 size:6] [n]}": {{"a", 2, 0}},
		"{map[a:3 size:7] map[a:3 size:7] [n]}": {{"a", 0, 0}},
		"{map[size:3] map[a:1 b:2 size:6] [n]}": {{"a", 1, 4}, {"b", 2, 0}, {"c", 4, 0}},
		"{map[] map[] []}":                      {{"a", 4, 0}},
	} {
		c.optionsByClaimAndRequest = [][][]costedOption{{options}}
		bounds, err := inv.ComputeCostBounds(t.Context(), []*corev1.Node{{Name: "empty"}, costedNode}, c.prepareClaims(t, inv), classCountAndSizeMeter)
		require.NoError(t, err)
		assert.Equal(t, expected, fmt.Sprint(bounds))
	}
}

func TestCountCopiesAcrossNodes(t *testing.T) {
	countMeter := allocator.NewCostMeter(func(allocator.DeviceUse) (allocator.Cost, error) {
		return allocator.Cost{PerResult: allocator.Amounts{"count": 1}}, nil
	})
	for name, hardware := range map[string]workload.Hardware{"local": workload.GPUs(8), "rack": workload.PerRack(workload.GPUs(8))} {
		cluster := workload.NewCluster(20, hardware)
		inv := newCaseInventory(t, &dratest.Case{Features: cluster.GetFeatures(), Classes: cluster.Classes, Slices: cluster.Slices})
		prepared := prepareClaims(t, inv, workload.Claim("c", workload.Request("r", workload.GPUClass, 3)))
		count, err := inv.CountCopiesAcrossNodes(t.Context(), slices.Repeat(cluster.Nodes, 2), prepared, math.MaxInt)
		require.NoError(t, err)
		poolCount := len(inv.ListPools())
		assert.Equal(t, 2*poolCount, count, name)
		assert.Equal(t, strings.HasPrefix(name, "rack"), poolCount < 20)

		limited, err := prepared.WithCostLimits(allocator.CostLimit{Meter: countMeter, Remaining: allocator.Amounts{"count": 5}})
		require.NoError(t, err)
		count, err = inv.CountCopiesAcrossNodes(t.Context(), cluster.Nodes, limited, math.MaxInt)
		require.NoError(t, err)
		assert.Equal(t, 1, count, name)
	}
}

func ExamplePrepared_WithCostLimits() {
	cluster := workload.NewCluster(1, workload.GPUs(8))
	inventory := allocator.NewInventory(featuregate.Default())
	_ = inventory.SetClass(workload.Class("fast"))
	_ = inventory.SetClass(workload.Class("slow"))
	_ = inventory.SetSlice(cluster.Slices[0])
	claim := workload.Claim("job", workload.FirstAvailable("gpu", workload.Request("fast", "fast", 1), workload.Request("slow", "slow", 2)))
	prepared, _ := inventory.Prepare([]*resourceapi.ResourceClaim{claim})

	countByClass := allocator.NewCostMeter(func(use allocator.DeviceUse) (allocator.Cost, error) {
		return allocator.Cost{PerResult: allocator.Amounts{corev1.ResourceName(use.Class.Name): 1}}, nil
	})
	limited, _ := prepared.WithCostLimits(allocator.CostLimit{Meter: countByClass, Remaining: allocator.Amounts{"fast": 0}})
	results, _ := inventory.AllocatePrepared(context.Background(), cluster.Nodes[0], limited)
	for _, result := range results[0].Devices.Results {
		fmt.Println(result.Request, result.Device)
	}
	// Output:
	// gpu/slow gpu-0
	// gpu/slow gpu-1
}
