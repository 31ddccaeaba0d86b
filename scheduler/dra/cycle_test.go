package dra

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/testutil"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
)

// The claims fit, so neither limit may be reported as a rejection or lead to preemption.
func TestSearchLimitIsReportedWithoutPreemption(t *testing.T) {
	for name, test := range map[string]struct {
		maxSearchSteps  int64
		timesOut        bool
		expectedMessage string
		expectedCounter *metrics.Counter
	}{
		"step limit": {0, false, searchLimitMessage, searchLimitCounter},
		"timeout":    {allocator.DefaultSearchSteps, true, timeoutMessage, searchTimeoutCounter},
	} {
		t.Run(name, func(t *testing.T) {
			claim := workload.Claim("claim", workload.Partitions("small", workload.MIG1g, 14), workload.Partitions("whole", workload.MIG7g, 6))
			hardware := workload.NewCluster(1, workload.MIG(8))
			snapshot := newAutoscalerSnapshot(hardware.Classes, hardware.Slices, claim)
			p := newTestPlugin(t, newStubHandle(snapshot))
			p.inventory = allocator.NewInventory(featuregate.Default(), allocator.WithSearchSteps(test.maxSearchSteps))
			p.source = newSnapshotSource(snapshot, p.inventory)
			state, pod := framework.NewCycleState(), newPodWithClaims("pod", claim)
			_, status := p.PreFilter(t.Context(), state, pod, nil)
			require.NoError(t, status.AsError())
			if test.timesOut {
				expiredCtx, cancel := context.WithTimeout(t.Context(), 0)
				defer cancel()
				getCycleState(state).searchCtx = expiredCtx
			}
			countBefore, err := testutil.GetCounterMetricValue(test.expectedCounter)
			require.NoError(t, err)

			for range 2 {
				status = p.Filter(t.Context(), state, pod, newNodeInfo(hardware.Nodes[0]))
				assert.Equal(t, fwk.UnschedulableAndUnresolvable, status.Code())
				assert.Equal(t, test.expectedMessage, status.Message())
			}
			countAfter, err := testutil.GetCounterMetricValue(test.expectedCounter)
			require.NoError(t, err)
			assert.Equal(t, countBefore+1, countAfter)

			_, status = p.PostFilter(t.Context(), state, pod, nil)
			assert.Equal(t, fwk.UnschedulableAndUnresolvable, status.Code(), "only this code stops the later PostFilter plugins")
			_, hasRetryTimer := p.podUIDsAwaitingRetry.Load(pod.UID)
			assert.Equal(t, test.timesOut, hasRetryTimer)
		})
	}
}

func TestSignPod(t *testing.T) {
	hardware := workload.NewCluster(1, workload.Plain(2))
	newClaim := func(name string, count int) *resourceapi.ResourceClaim {
		return workload.Claim(name, workload.Request("gpu", workload.PlainClass, count))
	}
	oneGPUClaim := newClaim("one", 1)
	otherOneGPUClaim := newClaim("equal", 1)
	twoGPUClaim := newClaim("two", 2)
	allocated := hardware.AllocateDevice(hardware.Slices[0], hardware.Slices[0].Spec.Devices[0].Name, nil)
	p := newTestPlugin(t, newStubHandle(newAutoscalerSnapshot(hardware.Classes, hardware.Slices, oneGPUClaim, otherOneGPUClaim, twoGPUClaim, allocated)))
	getSignature := func(claims ...*resourceapi.ResourceClaim) string {
		fragments, status := p.SignPod(t.Context(), newPodWithClaims("pod", claims...))
		if !status.IsSuccess() {
			return ""
		}
		encoded, err := json.Marshal(fragments)
		require.NoError(t, err)
		return string(encoded)
	}
	assert.NotEmpty(t, getSignature())
	assert.NotEmpty(t, getSignature(oneGPUClaim))
	assert.Equal(t, getSignature(oneGPUClaim), getSignature(otherOneGPUClaim))
	for _, other := range []string{getSignature(), getSignature(twoGPUClaim), getSignature(oneGPUClaim, otherOneGPUClaim)} {
		assert.NotEqual(t, getSignature(oneGPUClaim), other)
	}
	assert.Empty(t, getSignature(allocated))
	assert.Empty(t, getSignature(newClaim("missing", 1)))
}
