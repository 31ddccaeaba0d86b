package verify_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/dratest"
)

// An allocationFixture is a valid allocation by upstream that uses most features.
type allocationFixture struct {
	*dratest.Case
	results []resourceapi.AllocationResult
}

// The indexes of the fixture's results.
const (
	indexGPU0 = iota
	indexGPU1
	indexSmallPartition
	indexLargePartition
	indexShare0
	indexShare1
	indexCPU0
	indexCPU1
	indexFirstNIC
)

func newAllocationFixture(t *testing.T) *allocationFixture {
	cluster := workload.NewCluster(1, workload.Plain(4), workload.MIG(2), workload.SharedNICs(2), workload.CPUs(2, 2), workload.NICs(2))
	claim := workload.Claim("pod",
		workload.FirstAvailable("gpus", workload.Request("many", workload.PlainClass, 5), workload.Request("two", workload.PlainClass, 2)),
		workload.Partitions("small", workload.MIG1g, 1), workload.Partitions("large", workload.MIG3g, 1),
		workload.Bandwidth("share-0", 60), workload.Bandwidth("share-1", 60),
		workload.Request("cpus", workload.CPUClass, 2), workload.All("nics", workload.NICClass))
	workload.Distinct(workload.Match(claim, workload.ParentUUID, "small", "large"), workload.CacheL3, "cpus")
	claim.Spec.Devices.Config = []resourceapi.DeviceClaimConfiguration{{Requests: []string{"gpus/two"}}}
	f := &allocationFixture{Case: dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}})}
	f.Features = featuregate.FeaturesAll
	f.results = dratest.RunUpstreamAllocator(t.Context(), f.Case).Results
	require.NoError(t, f.VerifyAllocation(t.Context(), f.results))
	return f
}

func (f *allocationFixture) getResult(i int) *resourceapi.DeviceRequestAllocationResult {
	return &f.results[0].Devices.Results[i]
}

func (f *allocationFixture) deleteResults(start, end int) {
	f.results[0].Devices.Results = slices.Delete(f.results[0].Devices.Results, start, end)
}

// findSliceAndDevice returns the slice and device of a result.
func (f *allocationFixture) findSliceAndDevice(resultIndex int) (*resourceapi.ResourceSliceSpec, *resourceapi.Device) {
	for _, slice := range f.Slices {
		for j, device := range slice.Spec.Devices {
			if slice.Spec.Driver == f.getResult(resultIndex).Driver && device.Name == f.getResult(resultIndex).Device {
				return &slice.Spec, &slice.Spec.Devices[j]
			}
		}
	}
	panic("no such device")
}

func (f *allocationFixture) getSlice(resultIndex int) *resourceapi.ResourceSliceSpec {
	slice, _ := f.findSliceAndDevice(resultIndex)
	return slice
}

func (f *allocationFixture) getDevice(resultIndex int) *resourceapi.Device {
	_, device := f.findSliceAndDevice(resultIndex)
	return device
}

// addAllocatedClaim adds a claim with a copy of result resultIndex, for the named device.
func (f *allocationFixture) addAllocatedClaim(resultIndex int, device string) {
	result := f.getResult(resultIndex).DeepCopy()
	result.Device = device
	if result.ShareID != nil {
		*result.ShareID = "another"
	}
	claim := workload.Claim("allocated")
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	claim.Status.Allocation.Devices.Results = append(claim.Status.Allocation.Devices.Results, *result)
	f.AllocatedClaims = append(f.AllocatedClaims, claim)
}

var mutationsByRule = map[allocator.Rule]map[string]func(*allocationFixture){
	allocator.RuleRequest: {
		"no allocation":    func(f *allocationFixture) { f.results = nil },
		"unknown request":  func(f *allocationFixture) { f.getResult(indexSmallPartition).Request = "other" },
		"two alternatives": func(f *allocationFixture) { f.getResult(indexGPU0).Request = "gpus/many" },
		"no alternative":   func(f *allocationFixture) { f.deleteResults(indexGPU0, indexSmallPartition) },
	},
	allocator.RuleCount: {
		"too few":     func(f *allocationFixture) { f.deleteResults(indexGPU0, indexGPU1) },
		"not all":     func(f *allocationFixture) { f.deleteResults(indexFirstNIC, indexFirstNIC+1) },
		"all of none": func(f *allocationFixture) { f.deleteResults(indexFirstNIC, indexFirstNIC+2) },
		"more than 32": func(f *allocationFixture) {
			f.results[0].Devices.Results = make([]resourceapi.DeviceRequestAllocationResult, 33)
		},
	},
	allocator.RuleFeature: {
		"alternatives": func(f *allocationFixture) { f.Features.PrioritizedList = false },
		"shares":       func(f *allocationFixture) { f.Features.ConsumableCapacity = false },
		"counters":     func(f *allocationFixture) { f.Features.PartitionableDevices = false },
		"binding": func(f *allocationFixture) {
			f.Features.DeviceBindingAndStatus, f.getDevice(indexGPU0).BindingConditions = false, []string{"Ready"}
		},
		"node lacks it": func(f *allocationFixture) {
			f.getSlice(indexGPU0).SkipNodeOperations = []resourceapi.SkipNodeOperation{"*"}
		},
	},
	allocator.RuleDevice: {
		"unknown":    func(f *allocationFixture) { f.getResult(indexGPU0).Device = "gpu-9" },
		"other node": func(f *allocationFixture) { f.getSlice(indexGPU0).NodeName = new("other") },
		"outdated": func(f *allocationFixture) {
			newer := f.Slices[0].DeepCopy()
			newer.Spec.Pool.Generation, newer.Spec.Devices = 2, nil
			f.Slices = append(f.Slices, newer)
		},
		"device on other node": func(f *allocationFixture) {
			f.getSlice(indexGPU0).NodeName, f.getSlice(indexGPU0).PerDeviceNodeSelection = nil, new(true)
			f.getDevice(indexGPU0).AllNodes, f.getDevice(indexGPU1).NodeName = new(true), new("other")
		},
	},
	allocator.RulePool: {
		"incomplete":       func(f *allocationFixture) { f.getSlice(indexGPU0).Pool.ResourceSliceCount++ },
		"counts disagree":  func(f *allocationFixture) { f.getSlice(indexSmallPartition).Pool.ResourceSliceCount++ },
		"duplicate device": func(f *allocationFixture) { f.getSlice(indexGPU0).Devices[3].Name = "gpu-2" },
		"unknown counters": func(f *allocationFixture) { f.getDevice(indexSmallPartition).ConsumesCounters[0].CounterSet = "other" },
		"all beside an incomplete pool": func(f *allocationFixture) {
			f.Slices = append(f.Slices, workload.Pool("other", f.Node.Name, make([]resourceapi.ResourceSliceSpec, 2)...)[0])
		},
	},
	allocator.RuleSelector: {
		"request's": func(f *allocationFixture) { f.getResult(indexSmallPartition).Device = "gpu-0-mig-2g20gb-14-0" },
		"class's": func(f *allocationFixture) {
			f.getResult(indexCPU0).Driver, f.getResult(indexCPU0).Device = workload.PlainClass, "gpu-3"
		},
	},
	allocator.RuleTaint: {
		"untolerated": func(f *allocationFixture) {
			f.getDevice(indexCPU1).Taints = []resourceapi.DeviceTaint{{Key: "hot", Effect: resourceapi.DeviceTaintEffectNoExecute}}
		},
	},
	allocator.RuleInUse: {
		"allocated": func(f *allocationFixture) { f.addAllocatedClaim(indexGPU1, "gpu-1") },
		"twice":     func(f *allocationFixture) { f.getResult(indexGPU1).Device = "gpu-0" },
		"by two claims": func(f *allocationFixture) {
			f.ClaimsToAllocate, f.results = append(f.ClaimsToAllocate, f.ClaimsToAllocate[0].DeepCopy()), append(f.results, f.results[0])
		},
	},
	allocator.RuleCapacity: {
		"overcommitted together":                func(f *allocationFixture) { f.getResult(indexShare1).Device = "nic-0" },
		"overcommitted with an allocated share": func(f *allocationFixture) { f.addAllocatedClaim(indexShare0, "nic-0") },
		"understated":                           func(f *allocationFixture) { f.getResult(indexShare0).ConsumedCapacity["vfs"] = resource.Quantity{} },
		"no share ID":                           func(f *allocationFixture) { f.getResult(indexShare0).ShareID = nil },
		"not shareable":                         func(f *allocationFixture) { f.getResult(indexGPU0).ShareID = f.getResult(indexShare0).ShareID },
		"not offered":                           func(f *allocationFixture) { delete(f.getDevice(indexShare0).Capacity, "ingressBandwidth") },
	},
	allocator.RuleCounter: {
		"another counter of the pool is overcommitted": func(f *allocationFixture) {
			f.addAllocatedClaim(indexSmallPartition, "gpu-1-mig-7g80gb-0-0")
			f.addAllocatedClaim(indexSmallPartition, "gpu-1-mig-1g10gb-19-0")
		},
		"overlap":                          func(f *allocationFixture) { f.getResult(indexLargePartition).Device = "gpu-0-mig-3g40gb-9-0" },
		"overlap with an allocated device": func(f *allocationFixture) { f.addAllocatedClaim(indexSmallPartition, "gpu-0-mig-1g10gb-19-5") },
	},
	allocator.RuleCompatibility: {
		"only one has groups": func(f *allocationFixture) {
			f.getDevice(indexSmallPartition).ConsumesCounters[0].CompatibilityGroups = []string{"x"}
		},
		"with an allocated device": func(f *allocationFixture) {
			f.getSlice(indexSmallPartition).Devices[1].ConsumesCounters[0].CompatibilityGroups = []string{"x"}
			f.addAllocatedClaim(indexSmallPartition, f.getSlice(indexSmallPartition).Devices[1].Name)
		},
		"disjoint": func(f *allocationFixture) {
			f.getDevice(indexSmallPartition).ConsumesCounters[0].CompatibilityGroups = []string{"x"}
			f.getDevice(indexLargePartition).ConsumesCounters[0].CompatibilityGroups = []string{"y"}
		},
	},
	allocator.RuleConstraint: {
		"match":    func(f *allocationFixture) { f.getResult(indexLargePartition).Device = "gpu-1-mig-3g40gb-9-0" },
		"distinct": func(f *allocationFixture) { f.getResult(indexCPU1).Device = "cpudev001" },
		"missing":  func(f *allocationFixture) { delete(f.getDevice(indexCPU0).Attributes, workload.CacheL3) },
		"lists": func(f *allocationFixture) {
			f.getDevice(indexCPU0).Attributes[workload.CacheL3] = resourceapi.DeviceAttribute{IntValues: []int64{0, 1}}
		},
		"derived": func(f *allocationFixture) {
			f.ClaimsToAllocate[0].Spec.Devices.Requests[5].Exactly.DerivedAttributes = []resourceapi.DeviceDerivedAttribute{{Name: workload.CacheL3, Expression: "1"}}
		},
	},
	allocator.RuleNodeSelector: {
		"none": func(f *allocationFixture) { f.results[0].NodeSelector = nil },
		"other node": func(f *allocationFixture) {
			f.results[0].NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0] = "other"
		},
	},
	allocator.RuleConfig: {
		"dropped":  func(f *allocationFixture) { f.results[0].Devices.Config = nil },
		"too wide": func(f *allocationFixture) { f.results[0].Devices.Config[0].Requests = nil },
	},
	allocator.RuleCopiedField: {
		"admin access": func(f *allocationFixture) { f.getResult(indexGPU0).AdminAccess = new(true) },
		"tolerations": func(f *allocationFixture) {
			f.getResult(indexGPU0).Tolerations = make([]resourceapi.DeviceToleration, 1)
		},
		"binding": func(f *allocationFixture) { f.getDevice(indexGPU0).BindingConditions = []string{"Ready"} },
	},
}

func TestVerifyReportsViolatedRule(t *testing.T) {
	for rule, mutations := range mutationsByRule {
		for name, mutate := range mutations {
			t.Run(string(rule)+"/"+name, func(t *testing.T) {
				f := newAllocationFixture(t)
				mutate(f)
				f.requireViolation(t, rule)
			})
		}
	}
}

func (f *allocationFixture) requireViolation(t *testing.T, expected allocator.Rule) {
	t.Helper()
	var violation *allocator.Violation
	require.ErrorAs(t, f.VerifyAllocation(t.Context(), f.results), &violation)
	assert.Equal(t, expected, violation.Rule, violation)
	assert.ErrorContains(t, violation, "rule "+string(expected))
}

func (f *allocationFixture) requireInputError(t *testing.T) {
	t.Helper()
	err := f.VerifyAllocation(t.Context(), f.results)
	require.Error(t, err)
	assert.NotErrorAs(t, err, new(*allocator.Violation))
}

func TestVerifyAcceptsValidAllocationThatDiffersFromUpstream(t *testing.T) {
	f := newAllocationFixture(t)
	f.getResult(indexGPU0).Device = "gpu-3"
	// Admin access consumes neither the device nor its counters.
	f.ClaimsToAllocate[0].Spec.Devices.Requests[1].Exactly.AdminAccess, f.getResult(indexSmallPartition).Device = new(true), "gpu-0-mig-1g10gb-19-4"
	f.getResult(indexSmallPartition).AdminAccess = new(true)
	slices.Reverse(f.results[0].Devices.Results)
	assert.NoError(t, f.VerifyAllocation(t.Context(), f.results))
}

func TestVerifyDistinguishesInvalidInputFromViolations(t *testing.T) {
	for name, invalidate := range map[string]func(*allocationFixture){
		"nil node":         func(f *allocationFixture) { f.Node = nil },
		"nil slice":        func(f *allocationFixture) { f.Slices[0] = nil },
		"missing class":    func(f *allocationFixture) { f.Classes = nil },
		"failing selector": func(f *allocationFixture) { delete(f.getDevice(indexSmallPartition).Attributes, "profile") },
		"empty constraint": func(f *allocationFixture) { f.ClaimsToAllocate[0].Spec.Devices.Constraints[0].MatchAttribute = nil },
	} {
		t.Run(name, func(t *testing.T) {
			f := newAllocationFixture(t)
			invalidate(f)
			f.requireInputError(t)
		})
	}
}

// Upstream selects the first valid devices. So if its first result is changed to an
// earlier device of the same slice, some rule must be violated.
func TestVerifyRejectsDevicesThatUpstreamSkipped(t *testing.T) {
	rejectedCount := 0
	for seed := range uint64(1500) {
		c := dratest.GenerateCase(seed)
		// v0.37.4 rejects some valid devices for admin access.
		if c.Features.AdminAccess && !dracompat.AdminAccessConsumesNothing {
			continue
		}
		outcome := dratest.RunUpstreamAllocator(t.Context(), c)
		if outcome.Kind != dratest.Allocated || len(outcome.Results[0].Devices.Results) == 0 {
			continue
		}
		result := &outcome.Results[0].Devices.Results[0]
		for _, earlier := range listEarlierDevices(c, *result) {
			result.Device = earlier
			require.Error(t, c.VerifyAllocation(t.Context(), outcome.Results), "seed %d: %v\n%v", seed, outcome, c)
			rejectedCount++
		}
	}
	assert.Greater(t, rejectedCount, 50)
}

func listEarlierDevices(c *dratest.Case, result resourceapi.DeviceRequestAllocationResult) (names []string) {
	for _, slice := range c.Slices {
		i := slices.IndexFunc(slice.Spec.Devices, func(d resourceapi.Device) bool { return d.Name == result.Device })
		if i > 0 && slice.Spec.Driver == result.Driver && slice.Spec.Pool.Name == result.Pool {
			for _, device := range slice.Spec.Devices[:i] {
				names = append(names, device.Name)
			}
		}
	}
	return names
}
