package dra

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// TestReserveStoresValidPackedAllocation checks the signaled claims with the independent
// verifier, since no in-tree result exists for packing.
func TestReserveStoresValidPackedAllocation(t *testing.T) {
	for _, w := range workload.Ordinary() {
		t.Run(w.Name, func(t *testing.T) {
			w.Fill /= 4
			scenario := w.Build(3, 1)
			snapshot := newAutoscalerSnapshot(scenario.Classes, scenario.Slices, append(scenario.AllocatedClaims, scenario.Claims...)...)
			p := newTestPlugin(t, newStubHandle(snapshot, scenario.Nodes...))
			p.args.Packing = true
			c := dratest.NewCaseFromScenario(scenario)
			for _, c.Node = range scenario.Nodes {
				if schedulePodOnNode(t.Context(), p, newPodWithClaims("pod", c.ClaimsToAllocate...), c.Node).IsSuccess() {
					break
				}
			}
			var stored []resourceapi.AllocationResult
			for _, claim := range c.ClaimsToAllocate {
				require.Equal(t, claim.Spec, snapshot.claims[claim.Name].Spec)
				require.NotNil(t, snapshot.claims[claim.Name].Status.Allocation)
				stored = append(stored, *snapshot.claims[claim.Name].Status.Allocation)
			}
			assert.NoError(t, c.VerifyAllocation(t.Context(), stored))
		})
	}
}

func TestReserveUsesFirstFitAfterPackingTimeout(t *testing.T) {
	hardware := workload.NewCluster(1, workload.MIG(2))
	claim := workload.Claim("claim", workload.Partitions("small", workload.MIG1g, 7), workload.Partitions("whole", workload.MIG7g, 1))
	snapshot := newAutoscalerSnapshot(hardware.Classes, hardware.Slices, claim)
	p := newTestPlugin(t, newStubHandle(snapshot, hardware.Nodes...))
	p.args.Packing = true
	state, pod := framework.NewCycleState(), newPodWithClaims("pod", claim)
	_, status := p.PreFilter(t.Context(), state, pod, nil)
	require.NoError(t, status.AsError())

	p.args.SearchTimeout.Duration = 0
	require.NoError(t, p.Reserve(t.Context(), state, pod, hardware.Nodes[0].Name).AsError())
	assert.True(t, getCycleState(state).searcher.hasTimedOut.Load())
	assert.Len(t, snapshot.claims["claim"].Status.Allocation.Devices.Results, 8)
}
