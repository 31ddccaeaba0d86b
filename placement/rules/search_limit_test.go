package rules

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

// newSimulatorWithZeroSearchLimit returns a simulator in which every search for devices reaches its
// limit. Node a has one GPU and 4 CPUs.
func newSimulatorWithZeroSearchLimit(t *testing.T, objects ...runtime.Object) *placement.Simulator {
	c := newTestCluster(t, "")
	rule, _ := placement.RuleOf[*claimsRule](c)
	rule.inventory = allocator.NewInventory(featuregate.Default(), allocator.WithSearchSteps(0))
	class := placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}")
	for _, obj := range append(objects, class, placetest.NewNode("a", "cpu=4"), newSingleGPUSlice("a", "nodeName: a", "old"), newClaimTemplate(oneGPUSpec)) {
		require.NoError(t, c.Set(obj))
	}
	return placement.NewSimulator(c)
}

func TestSearchLimitIsUnknownAndEvictsNothing(t *testing.T) {
	preemptor := placetest.NewPod("p", "cpu=2", withClaimTemplate, placetest.WithPriority(9))
	victim := placetest.NewPod("victim", "cpu=4", placetest.WithNodeName("a"))
	for name, objects := range map[string][]runtime.Object{
		"filter":             nil,
		"preemption dry run": {victim},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSimulatorWithZeroSearchLimit(t, objects...)
			for range 2 { // the second result comes from the cache
				outcome := s.Place(t.Context(), []*corev1.Pod{preemptor}, placement.Options{Preempt: true})
				require.True(t, outcome.IsUnknown(), outcome.Results[0].Refusal)
				require.Contains(t, outcome.Results[0].Refusal.String(), "unknown")
				require.Len(t, s.Cluster().Node("a").Pods(), len(objects))
			}
		})
	}
}

func TestSearchLimitInGangIsUnknownForAllMembers(t *testing.T) {
	pods := []*corev1.Pod{setGangMembership(placetest.NewPod("x0", ""), "x", 2), setGangMembership(placetest.NewPod("x1", "", withClaimTemplate), "x", 2)}
	for _, result := range newSimulatorWithZeroSearchLimit(t).Place(t.Context(), pods, placement.Options{}).Results {
		require.True(t, result.Refusal.IsUnknown(), result.Refusal)
	}
}

func TestSearchLimitInDrainIsUnknown(t *testing.T) {
	s := newSimulatorWithZeroSearchLimit(t, placetest.NewNode("b", ""), placetest.NewPod("p", "", withClaimTemplate, placetest.WithNodeName("b")))
	outcome, err := s.Drain(t.Context(), "b", placement.Options{ForceDrain: true})
	require.NoError(t, err)
	require.True(t, outcome.IsUnknown())
	require.NotNil(t, s.Cluster().Node("b"))
}

func TestNUMASearchLimitIsUnknown(t *testing.T) {
	attempt, err := newTestCluster(t, "").Prepare(t.Context(), placetest.NewPod("p", ""))
	require.NoError(t, err)
	reason := (&zoneAlignment{attempt: attempt}).convertReason("a", numa.Reason{Code: numa.SearchLimit})
	require.True(t, reason.IsUnknown())
	require.True(t, reason.Unresolvable)
}
