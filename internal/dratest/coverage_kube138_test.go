//go:build !kube137

package dratest

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

// TestGeneratorCoversKube138Rules checks that each rule that Kubernetes 1.38 added affects
// upstream's outcome in at least 3 of the first 4,000 cases. With -v it logs each rate.
func TestGeneratorCoversKube138Rules(t *testing.T) {
	const maxCases, minHits = 4000, 3
	hitCountByRule, caseCountByRule := map[string]int{}, map[string]int{}
	pending := maps.Clone(affectsOutcomeByRule)
	for seed := uint64(0); seed < maxCases && len(pending) > 0; seed++ {
		c := GenerateCase(seed)
		sample := &caseWithUpstreamOutcome{c, t.Context(), RunUpstreamAllocator(t.Context(), c)}
		for rule, affectsOutcome := range pending {
			caseCountByRule[rule]++
			if affectsOutcome(sample) {
				hitCountByRule[rule]++
			}
			if hitCountByRule[rule] == minHits {
				delete(pending, rule)
			}
		}
	}
	for _, rule := range slices.Sorted(maps.Keys(affectsOutcomeByRule)) {
		t.Logf("%d of %5d cases: %s", hitCountByRule[rule], caseCountByRule[rule], rule)
		assert.Equal(t, minHits, hitCountByRule[rule], rule)
	}
}

// affectsOutcomeByRule has, for each rule, a test of whether it affects a case's outcome.
var affectsOutcomeByRule = map[string]func(*caseWithUpstreamOutcome) bool{
	"admin access: does not block a later claim": func(s *caseWithUpstreamOutcome) bool {
		adminDevices := map[*resourceapi.Device]bool{}
		return s.hasExactRequestResult(func(r resultWithDevice) bool {
			adminDevices[r.device] = adminDevices[r.device] || r.hasAdminAccess()
			return adminDevices[r.device] && !r.hasAdminAccess() && r.ShareID == nil
		})
	},
	"admin access: consumes no counters": newExactRequestResultPredicate(func(r resultWithDevice) bool { return r.hasAdminAccess() && len(r.device.ConsumesCounters) > 0 }),
	"admin access: consumes no capacity": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return r.hasAdminAccess() && len(r.requestedCapacities) > 0 && ptr.Deref(r.device.AllowMultipleAllocations, false)
	}),
	"admin access: valueFrom is within the total": func(s *caseWithUpstreamOutcome) bool {
		isOrdinary := func(r resourceapi.DeviceRequest) bool {
			return r.Exactly == nil || !ptr.Deref(r.Exactly.AdminAccess, false)
		}
		return !s.hasRequest(isOrdinary) && s.doesEditChangeOutcome(newCounterEdit(raiseCounterValue))
	},

	"names: a request and a device differ in form": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return hasKey(r.requestedCapacities, "memory") && hasKey(r.ConsumedCapacity, r.qualifyName("memory"))
	}),
	"names: a device has both forms of a capacity": newEditChangesOutcomePredicate(newDeviceEdit(func(driver string, d *resourceapi.Device) bool {
		return deleteQualifiedDuplicateKey(d.Capacity, driver, "memory")
	})),
	"names: a device has both forms of an attribute": newEditChangesOutcomePredicate(newDeviceEdit(func(driver string, d *resourceapi.Device) bool {
		return deleteQualifiedDuplicateKey(d.Attributes, driver, "numa")
	})),
	"names: a stored result has both forms": newEditChangesOutcomePredicate(newAllocatedClaimResultEdit(func(_ *Case, r *deviceResult) bool {
		return deleteQualifiedDuplicateKey(r.ConsumedCapacity, r.Driver, "memory")
	})),
	"names: a request has both forms": newFailurePredicate(Fatal, "requested both"),
	"names: consumedCapacity has the form of the slice": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return hasKey(r.requestedCapacities, r.qualifyName("memory")) && hasKey(r.ConsumedCapacity, "memory")
	}),

	"valueFrom: the amount is the request's": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return len(r.ConsumedCounters) > 0 && hasKey(r.requestedCapacities, undeclaredCapacityName)
	}),
	"valueFrom: the amount is a default": newExactRequestResultPredicate(func(r resultWithDevice) bool { return len(r.ConsumedCounters) > 0 && len(r.requestedCapacities) == 0 }),
	"valueFrom: the policy applies": newEditChangesOutcomePredicate(newCounterEdit(func(name string, c *resourceapi.Counter) bool {
		return name == requestDependentCounterName && removeConsumptionPolicy(c)
	})),
	"valueFrom: the policy applies to fixed amounts": func(s *caseWithUpstreamOutcome) bool {
		return s.doesEditChangeOutcome(newCounterEdit(func(name string, c *resourceapi.Counter) bool {
			return name != requestDependentCounterName && removeConsumptionPolicy(c)
		}))
	},
	"valueFrom: a later share consumes it again": func(s *caseWithUpstreamOutcome) bool {
		shares := map[*resourceapi.Device]int{}
		return s.hasExactRequestResult(func(r resultWithDevice) bool {
			shares[r.device] += min(1, len(r.ConsumedCounters))
			return shares[r.device] > 1
		})
	},
	"valueFrom: zero is recorded": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return len(r.ConsumedCounters) > 0 && slices.ContainsFunc(slices.Collect(maps.Values(r.ConsumedCounters[0].Counters)), resource.Quantity{}.Equal)
	}),
	"valueFrom: two sets are recorded":  newExactRequestResultPredicate(func(r resultWithDevice) bool { return len(r.ConsumedCounters) > 1 }),
	"valueFrom: recorded amounts count": newEditChangesOutcomePredicate(newAllocatedClaimResultEdit(func(_ *Case, r *deviceResult) bool { return removeConsumedCounters(r) })),
	"valueFrom: records of an unpublished device count": newEditChangesOutcomePredicate(newAllocatedClaimResultEdit(func(_ *Case, r *deviceResult) bool {
		return r.Device == "unpublished" && removeConsumedCounters(r)
	})),
	"valueFrom: a record overcommits a counter": newEditChangesOutcomePredicate(newAllocatedClaimResultEdit(func(c *Case, r *deviceResult) bool {
		return exceedsRequestDependentCounterTotal(c, r) && removeConsumedCounters(r)
	})),
	"valueFrom: the name is also a capacity": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return hasKey(r.requestedCapacities, "memory") && hasKey(r.ConsumedCapacity, "memory") && (&deviceWithUsage{Device: r.device}).hasCounterWithSourceCapacity("memory")
	}),
	"valueFrom: mode All excludes a device": func(s *caseWithUpstreamOutcome) bool {
		isAll := func(r resourceapi.DeviceRequest) bool {
			return r.Exactly != nil && r.Exactly.AllocationMode == resourceapi.DeviceAllocationModeAll
		}
		relax := newCounterEdit(func(name string, c *resourceapi.Counter) bool {
			return name == requestDependentCounterName && removeConsumptionPolicy(c) && raiseCounterValue(name, c)
		})
		return s.outcome.Kind == Allocated && s.hasRequest(isAll) && s.doesEditChangeOutcome(relax)
	},
	"valueFrom: the feature is off": func(s *caseWithUpstreamOutcome) bool {
		return !s.Features.SharedConsumableCapacity && s.Features.PartitionableDevices && s.doesEditChangeOutcome(func(c *Case) bool {
			c.Features.SharedConsumableCapacity = true
			return true
		})
	},

	"attributes: build metadata is ignored": newEditChangesOutcomePredicate(newDeviceEdit(func(_ string, d *resourceapi.Device) (edited bool) {
		for _, attribute := range d.Attributes {
			if version := attribute.VersionValue; version != nil && strings.Contains(*version, "+") {
				*version = strings.Replace(*version, "+", "-", 1)
				edited = true
			}
		}
		return edited
	})),
	"attributes: an unsupported value is not read": newExactRequestResultPredicate(func(r resultWithDevice) bool {
		return hasKey(r.device.Attributes, "optional") || hasKey(r.device.Attributes, primaryDriver+"/optional")
	}),
	"attributes: a selector reads an unsupported value": func(s *caseWithUpstreamOutcome) bool {
		return newFailurePredicate(Fatal, "CEL runtime error")(s) && s.doesEditChangeOutcome(newDeviceEdit(func(_ string, d *resourceapi.Device) bool {
			count := len(d.Attributes)
			maps.DeleteFunc(d.Attributes, func(name resourceapi.QualifiedName, _ resourceapi.DeviceAttribute) bool {
				return strings.HasSuffix(string(name), "optional")
			})
			return len(d.Attributes) < count
		}))
	},
	"attributes: a constraint reads an unsupported value": func(s *caseWithUpstreamOutcome) bool {
		return s.Features.ListTypeAttributes && newFailurePredicate(Fatal, "unsupported attribute value for")(s)
	},
	"attributes: a constraint reads a list while lists are off": func(s *caseWithUpstreamOutcome) bool {
		return newFailurePredicate(Fatal, "unsupported attribute value for")(s) && s.doesEditChangeOutcome(func(c *Case) bool {
			c.Features.ListTypeAttributes = true
			return true
		})
	},

	"mode All on an unusable pool":          newFailurePredicate(NodeError, "asks for all devices"),
	"distinctAttribute without its feature": newFailurePredicate(Fatal, "has distinctAttribute"),
	"a negative request":                    newFailurePredicate(Fatal, "is negative: request"),
	"a negative counter total": newEditChangesOutcomePredicate(newCounterEdit(func(name string, c *resourceapi.Counter) bool {
		return c.Value.Sign() < 0 && raiseCounterValue(name, c)
	})),
	"a negative consumption": newEditChangesOutcomePredicate(newDeviceEdit(func(_ string, d *resourceapi.Device) (edited bool) {
		for _, consumption := range d.ConsumesCounters {
			if amount := consumption.Counters["memory"].Value; amount != nil && amount.Sign() < 0 {
				amount.Set(0)
				edited = true
			}
		}
		return edited
	})),
	"an exclusive device with a share": func(s *caseWithUpstreamOutcome) bool {
		return s.Features.ConsumableCapacity && s.doesEditChangeOutcome(newAllocatedClaimResultEdit(func(c *Case, r *deviceResult) bool {
			device := findDevice(c, r)
			if r.ShareID == nil || device == nil || ptr.Deref(device.AllowMultipleAllocations, false) || len(device.Capacity)+len(device.ConsumesCounters) > 0 {
				return false
			}
			r.AdminAccess = new(true) // It removes the result from the allocated state.
			return true
		}))
	},
	"bindsToNode without its feature": func(s *caseWithUpstreamOutcome) bool {
		return !s.Features.DeviceBindingAndStatus && s.doesEditChangeOutcome(newDeviceEdit(func(_ string, d *resourceapi.Device) bool {
			edited := ptr.Deref(d.BindsToNode, false)
			d.BindsToNode = nil
			return edited
		}))
	},
	"pool order without the binding feature": func(s *caseWithUpstreamOutcome) bool {
		return !s.Features.DeviceBindingAndStatus && s.hasExactRequestResult(func(r resultWithDevice) bool {
			hasConditions, hasLaterPool := false, false
			for _, slice := range s.Slices {
				hasLaterPool = hasLaterPool || slice.Spec.Driver > r.Driver || slice.Spec.Driver == r.Driver && slice.Spec.Pool.Name > r.Pool
				hasConditions = hasConditions || isInPool(r.deviceResult, slice) &&
					slices.ContainsFunc(slice.Spec.Devices, func(d resourceapi.Device) bool { return d.BindingConditions != nil })
			}
			return hasConditions && hasLaterPool
		})
	},
}
