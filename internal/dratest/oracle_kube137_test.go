//go:build kube137

package dratest

import (
	"testing"

	"github.com/kallot/kallot/benchmarks/workload"
)

func TestCheckOutcomeRequiresModeAllDeviation(t *testing.T) {
	c := newSingleNodeCase(workload.Plain(2), workload.All("r", workload.PlainClass))
	c.Slices[0].Spec.Pool.ResourceSliceCount++
	requireDeviationFromUpstream(t, c, Outcome{Kind: NodeError}, DeviationModeAllUnusablePool)
}

func TestCheckOutcomeRequiresAdminAccessDeviation(t *testing.T) {
	c := newSingleNodeCase(workload.MIG(1), workload.Request("r", workload.MIGClass, 9))
	c.ClaimsToAllocate[0].Spec.Devices.Requests[0].Exactly.AdminAccess = new(true)
	requireDeviationFromUpstream(t, c, RunUpstreamAllocator(t.Context(), cloneWithZeroCounters(c)), DeviationAdminAccessCounters)
}
