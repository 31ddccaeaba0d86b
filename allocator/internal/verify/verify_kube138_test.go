//go:build !kube137

package verify_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

type fixtureMutation struct {
	name                 string
	expectedViolatedRule allocator.Rule
	mutate               func(*allocationFixture)
}

func requireViolationAfterEachMutation(t *testing.T, newFixture func(*testing.T) *allocationFixture, mutations []fixtureMutation) {
	for _, mutation := range mutations {
		t.Run(mutation.name, func(t *testing.T) {
			f := newFixture(t)
			mutation.mutate(f)
			f.requireViolation(t, mutation.expectedViolatedRule)
		})
	}
}

func (f *allocationFixture) getRequest(i int) *resourceapi.ExactDeviceRequest {
	return f.ClaimsToAllocate[0].Spec.Devices.Requests[i].Exactly
}

const qualifiedIngressCapacityName = workload.SharedNICClass + "/ingressBandwidth"

func TestVerifyReportsViolationsOfKube138Rules(t *testing.T) {
	requireViolationAfterEachMutation(t, newAllocationFixture, []fixtureMutation{
		{"admin access with a share", allocator.RuleCapacity, func(f *allocationFixture) {
			f.getRequest(3).AdminAccess = new(true)
			f.getResult(indexShare0).AdminAccess = new(true)
		}},
		{"a qualified capacity shadows the larger one", allocator.RuleCapacity, func(f *allocationFixture) {
			f.getDevice(indexShare0).Capacity[qualifiedIngressCapacityName] = resourceapi.DeviceCapacity{Value: resource.MustParse("1G")}
		}},
		{"consumedCapacity in another form than the slice's", allocator.RuleCapacity, func(f *allocationFixture) {
			consumed := f.getResult(indexShare0).ConsumedCapacity
			consumed[qualifiedIngressCapacityName] = consumed["ingressBandwidth"]
			delete(consumed, "ingressBandwidth")
		}},
		{"versions that differ only in build metadata", allocator.RuleConstraint, func(f *allocationFixture) {
			f.getDevice(indexCPU0).Attributes[workload.CacheL3] = resourceapi.DeviceAttribute{VersionValue: new("1.0.0+a")}
			f.getDevice(indexCPU1).Attributes[workload.CacheL3] = resourceapi.DeviceAttribute{VersionValue: new("1.0.0+b")}
		}},
		{"an exclusive device with a share", allocator.RuleInUse, func(f *allocationFixture) {
			f.addAllocatedClaim(indexGPU0, "gpu-0")
			f.AllocatedClaims[0].Status.Allocation.Devices.Results[0].ShareID = new(types.UID("share"))
		}},
		{"bindsToNode without its feature", allocator.RuleFeature, func(f *allocationFixture) {
			f.Features.DeviceBindingAndStatus = false
			f.getDevice(indexGPU0).BindsToNode = new(true)
		}},
		{"distinctAttribute without its feature", allocator.RuleFeature, func(f *allocationFixture) {
			f.Features.ConsumableCapacity = false
			f.ClaimsToAllocate[0].Spec.Devices.Requests = f.ClaimsToAllocate[0].Spec.Devices.Requests[:1]
			f.deleteResults(indexSmallPartition, indexFirstNIC+2)
		}},
		{"a negative consumption", allocator.RulePool, func(f *allocationFixture) {
			f.getDevice(indexSmallPartition).ConsumesCounters[0].Counters["memory"].Value.Set(-1)
		}},
		{"a negative total", allocator.RulePool, func(f *allocationFixture) {
			f.Slices[1].Spec.SharedCounters[1].Counters["unused"] = resourceapi.Counter{Value: resource.MustParse("-1")}
		}},
	})
}

func TestVerifyReportsInvalidInputOfKube138Rules(t *testing.T) {
	for name, invalidate := range map[string]func(*allocationFixture){
		"both forms of a name": func(f *allocationFixture) {
			f.getRequest(3).Capacity.Requests[qualifiedIngressCapacityName] = resource.MustParse("1G")
		},
		"negative request": func(f *allocationFixture) {
			f.getRequest(3).Capacity.Requests["ingressBandwidth"] = resource.MustParse("-1")
		},
		"constraint on an attribute without a value": func(f *allocationFixture) {
			f.getDevice(indexCPU0).Attributes[workload.CacheL3] = resourceapi.DeviceAttribute{}
		},
		"constraint on a list while lists are off": func(f *allocationFixture) {
			f.Features.ListTypeAttributes = false
			f.getDevice(indexCPU0).Attributes[workload.CacheL3] = resourceapi.DeviceAttribute{IntValues: []int64{7}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newAllocationFixture(t)
			invalidate(f)
			f.requireInputError(t)
		})
	}
}

// newRequestDependentCounterFixture allocates two functions of 60G, one on each of two ports of
// 100G, and then one with admin access to the first port.
func newRequestDependentCounterFixture(t *testing.T) *allocationFixture {
	admin := workload.Bandwidth("admin", 90)
	admin.Exactly.AdminAccess = new(true)
	claim := workload.Claim("pod", workload.Bandwidth("first", 60), workload.Bandwidth("second", 60), admin)
	cluster := workload.NewCluster(1, workload.VirtualFunctions(2, 3))
	f := &allocationFixture{Case: dratest.NewCaseFromScenario(workload.Scenario{Cluster: cluster, Claims: []*resourceapi.ResourceClaim{claim}})}
	f.results = dratest.RunUpstreamAllocator(t.Context(), f.Case).Results
	require.NoError(t, f.VerifyAllocation(t.Context(), f.results))
	return f
}

func TestVerifyReportsViolationsOfRequestDependentCounters(t *testing.T) {
	getPolicy := func(f *allocationFixture) *resourceapi.CapacityRequestPolicy {
		return f.Slices[2].Spec.SharedCounters[0].Counters["bandwidth"].ConsumptionPolicy
	}
	requireViolationAfterEachMutation(t, newRequestDependentCounterFixture, []fixtureMutation{
		{"no record", allocator.RuleCounter, func(f *allocationFixture) { f.getResult(0).ConsumedCounters = nil }},
		{"understated record", allocator.RuleCounter, func(f *allocationFixture) {
			f.getResult(0).ConsumedCounters[0].Counters["bandwidth"] = resource.MustParse("1G")
		}},
		{"record that is not rounded", allocator.RuleCounter, func(f *allocationFixture) {
			getPolicy(f).ValidRange.Step = new(resource.MustParse("7G"))
		}},
		{"amount above the policy's max", allocator.RuleCounter, func(f *allocationFixture) {
			getPolicy(f).ValidRange.Max = new(resource.MustParse("50G"))
		}},
		{"overcommitted together", allocator.RuleCounter, func(f *allocationFixture) {
			f.getResult(1).Device = "port-0-vf-2"
			f.getResult(1).ConsumedCounters[0].CounterSet = "port-0"
		}},
		{"overcommitted with an unpublished device", allocator.RuleCounter, func(f *allocationFixture) { f.addAllocatedClaim(0, "unpublished") }},
		{"admin access with a record", allocator.RuleCounter, func(f *allocationFixture) {
			f.getResult(2).ConsumedCounters = f.getResult(0).ConsumedCounters
		}},
		{"admin access above the total", allocator.RuleCounter, func(f *allocationFixture) {
			f.getRequest(2).Capacity.Requests["ingressBandwidth"] = resource.MustParse("101G")
		}},
		{"a name that the device does not consume", allocator.RuleCapacity, func(f *allocationFixture) {
			f.getRequest(0).Capacity.Requests["other"] = resource.MustParse("1")
		}},
		{"the feature is off", allocator.RuleDevice, func(f *allocationFixture) { f.Features.SharedConsumableCapacity = false }},
	})
}
