package plugins

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/reservation"
)

func TestDryRun(t *testing.T) {
	for name, isVictimBound := range map[string]bool{"bound": true, "assumed": false} {
		runWithFakeClock(t, name+" victim frees its device only in the cloned state", func(t *testing.T) {
			fixture, a, b := newSingleGPUFixture(t)
			first := fixture.NewCycle(a)
			require.Nil(t, first.RunUntilReserved("node"))
			if stored := first.PreBindAndGetStoredPod(); isVictimBound {
				stored.Spec.NodeName = "node"
				fixture.UpsertPod(stored)
			}
			fixture.advanceClockAndTakeActivated()
			c := fixture.NewCycle(b)
			require.Nil(t, c.PreFilter())
			withoutVictim := c.CloneCycle().SimulateRemovePod(a)
			assert.Nil(t, withoutVictim.Filter("node"))
			assert.NotNil(t, withoutVictim.CloneCycle().SimulateAddPod(a, "node").Filter("node"))
			assert.Nil(t, withoutVictim.Filter("node"))
			assert.NotNil(t, c.Filter("node"))
			assert.NotNil(t, withoutVictim.SimulateAddPod(a, "node").Filter("node"))
		})
	}
	runWithFakeClock(t, "a nominated pod is allocated a device", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		c := fixture.NewCycle(b)
		require.Nil(t, c.PreFilter())
		assert.NotNil(t, c.CloneCycle().SimulateAddPod(a, "node").Filter("node"))
		assert.Nil(t, c.Filter("node"))
	})
	runWithFakeClock(t, "a nominated pod is allocated the device of a victim", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t)
		require.Nil(t, fixture.NewCycle(a).RunUntilReserved("node"))
		c := fixture.NewCycle(b)
		require.Nil(t, c.PreFilter())
		nominee := placetest.NewPod("nominee", "koordinator.sh/gpu=60")
		assert.NotNil(t, c.CloneCycle().SimulateRemovePod(a).CloneCycle().SimulateAddPod(nominee, "node").Filter("node"))
	})
}

// The reference implementation applies every change to a fork and evaluates the rules on
// it.
func TestDryRunMatchesReference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodeCount = 11
		pluginNames, rng := []string{NodeOvercommitment, LoadAwareScheduling, Reservation, NodeNUMAResource, DeviceShare}, rand.New(rand.NewPCG(1, 2))
		var objects []runtime.Object
		podsByNodeIndex := make([][]*corev1.Pod, nodeCount)
		for i := range nodeCount {
			reservationOwner := placetest.NewPod(fmt.Sprint("extra-", i), fmt.Sprint("cpu=", 1+rng.IntN(2)), placetest.WithNodeName(plugintest.FormatNodeName(i)))
			reservationOwner.Annotations = map[string]string{reservation.AnnotationAllocated: fmt.Sprintf(`{"name":"reservation-%d","uid":"reservation-%[1]d"}`, i)}
			podsByNodeIndex[i], objects = []*corev1.Pod{reservationOwner}, append(objects, reservationOwner)
			for j := range plugintest.PodsPerNode {
				podsByNodeIndex[i] = append(podsByNodeIndex[i], plugintest.NewRunningPod(i, j))
			}
		}
		for i := range 40 {
			options := [][]placetest.PodOption{nil, {plugintest.WithLabel("reserved", "true")}, {plugintest.WithLabel("koordinator.sh/qosClass", "LSR")}}[i%3]
			objects = append(objects, placetest.NewPod(fmt.Sprint("pod-", i), fmt.Sprintf("cpu=%d,koordinator.sh/gpu=%d", 1+rng.IntN(16), 100*rng.IntN(2)), options...))
		}
		fixture := newFixtureOnServer(t, plugintest.NewPopulatedServer(t, nodeCount, pluginNames, objects...)).startPlugins(pluginNames...)

		countByFeasibility := map[bool]int{}
		for _, obj := range objects[nodeCount:] {
			pod := obj.(*corev1.Pod)
			base := fixture.NewCycle(pod)
			require.Nil(t, base.PreFilter())
			for i, pods := range podsByNodeIndex {
				c := base.CloneCycle()
				reference := fixture.set.forkCluster()
				node := plugintest.FormatNodeName(i)
				for range 8 {
					if other := pods[rng.IntN(len(pods))]; reference.Pod(other.UID) != nil {
						c.SimulateRemovePod(other)
						reference.Remove(other)
					} else {
						c.SimulateAddPod(other, node)
						require.NoError(t, reference.Set(other))
					}
					prepared, expected := fixture.set.preparePod(t.Context(), reference, pod), true
					for _, steps := range prepared.stepsByRule {
						expected = expected && (steps.Filter == nil || !steps.Filter(reference.Node(node)).Refused())
					}
					require.Equal(t, expected, c.Filter(node) == nil, "%s on %s", pod.Name, node)
					countByFeasibility[expected]++
				}
			}
		}
		assert.Greater(t, min(countByFeasibility[true], countByFeasibility[false]), 500)
	})
}
