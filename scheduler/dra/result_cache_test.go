package dra

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/workload"
)

// TestCachedResultsMatchSearches applies random events of every kind, and after each
// compares the cached results of all nodes with uncached searches.
func TestCachedResultsMatchSearches(t *testing.T) {
	hardware := workload.NewCluster(3, workload.Plain(2), workload.MIG(1), workload.ClusterWide(workload.SharedNICs(1)))
	source, resourceInformers := newTestInformerSource(t, hardware)
	tracker := observingClaimTracker{stubClaimTracker{}, source}
	cachedSearcher := &deviceSearcher{inventory: source.inventory, cache: source.resultInvalidator.resultCache}
	uncachedSearcher := &deviceSearcher{inventory: source.inventory}
	claims := []*resourceapi.ResourceClaim{
		workload.Claim("one", workload.Request("r", workload.PlainClass, 1)),
		workload.Claim("two", workload.Request("r", workload.PlainClass, 2)),
		workload.Claim("partition", workload.Partitions("r", workload.MIG4g, 1)),
		workload.Claim("share", workload.Bandwidth("r", 60)),
	}
	taintRule := &resourceapi.DeviceTaintRule{Name: "rule", Spec: resourceapi.DeviceTaintRuleSpec{
		DeviceSelector: &resourceapi.DeviceTaintSelector{Device: &hardware.Slices[0].Spec.Devices[0].Name},
		Taint:          resourceapi.DeviceTaint{Key: "broken", Effect: resourceapi.DeviceTaintEffectNoSchedule},
	}}
	plainClass, err := hardware.Classes.Get(workload.PlainClass)
	require.NoError(t, err)

	random := rand.New(rand.NewPCG(1, 0))
	fitCounts := map[bool]int{}
	for step := range 2000 {
		claim := claims[random.IntN(len(claims))].DeepCopy()
		claim.Name = fmt.Sprint("claim-", random.IntN(4))
		claim.UID, claim.ResourceVersion = types.UID(claim.Name), fmt.Sprint(step+1)
		results, err := source.inventory.Allocate(t.Context(), hardware.Nodes[random.IntN(len(hardware.Nodes))], []*resourceapi.ResourceClaim{claim})
		require.NoError(t, err)
		if results != nil {
			claim.Status.Allocation = &results[0]
		}
		slice := hardware.Slices[random.IntN(len(hardware.Slices))]
		events := []func() error{
			func() error { return source.claimStore.Add(claim) },
			func() error { return source.claimStore.Delete(claim) },
			func() error { return tracker.AssumeClaimAfterAPICall(claim) },
			func() error {
				if results == nil {
					return nil
				}
				return source.assumeClaim(claim, nil)
			},
			func() error { tracker.MaybeRemoveClaimPendingAllocation(claim.UID, true); return nil },
			func() error { return resourceInformers.ResourceSlices().Informer().GetStore().Add(slice) },
			func() error { return resourceInformers.ResourceSlices().Informer().GetStore().Delete(slice) },
			func() error { return resourceInformers.DeviceTaintRules().Informer().GetStore().Add(taintRule) },
			func() error { return resourceInformers.DeviceTaintRules().Informer().GetStore().Delete(taintRule) },
			func() error { return resourceInformers.DeviceClasses().Informer().GetStore().Add(plainClass) },
			func() error {
				return resourceInformers.DeviceClasses().Informer().GetStore().Add(workload.Class(workload.PlainClass, "false"))
			},
		}
		require.NoError(t, events[random.IntN(len(events))]())
		source.applyChanges()

		for _, claim := range claims {
			set := cachedSearcher.prepareClaims([]*resourceapi.ResourceClaim{claim})
			for _, node := range hardware.Nodes {
				for _, detail := range []searchResultDetail{detailFit, detailScore} {
					expected, err := uncachedSearcher.searchNodeWithCache(t.Context(), node, set, detail)
					require.NoError(t, err)
					actual, err := cachedSearcher.searchNodeWithCache(t.Context(), node, set, detail)
					require.NoError(t, err)
					require.Equal(t, expected.fits, actual.fits, "step %d, claim %s, node %s", step, claim.Name, node.Name)
					require.True(t, detail == detailFit || expected.score == actual.score, "step %d, claim %s, node %s", step, claim.Name, node.Name)
					fitCounts[actual.fits]++
				}
			}
		}
	}
	assert.Greater(t, min(fitCounts[true], fitCounts[false]), 2000)
}

func TestCachedResultSkipsSearch(t *testing.T) {
	hardware := workload.NewCluster(2, workload.Plain(2))
	source, _ := newTestInformerSource(t, hardware)
	searcher := &deviceSearcher{inventory: source.inventory, cache: source.resultInvalidator.resultCache}
	claim := workload.Claim("claim", workload.Request("r", workload.PlainClass, 1))
	runsSearch := func(node *corev1.Node) bool {
		statsBefore := source.inventory.GetStats()
		_, err := searcher.searchNodeWithCache(t.Context(), node, searcher.prepareClaims([]*resourceapi.ResourceClaim{claim.DeepCopy()}), detailScore)
		require.NoError(t, err)
		return source.inventory.GetStats() != statsBefore
	}
	assert.True(t, runsSearch(hardware.Nodes[0]))
	assert.True(t, runsSearch(hardware.Nodes[1]))
	claim.Status.Allocation = findAllocationOnFirstNode(t, source, hardware, claim)
	require.NoError(t, source.assumeClaim(claim, nil))
	assert.True(t, runsSearch(hardware.Nodes[0]), "its devices have changed")
	assert.False(t, runsSearch(hardware.Nodes[1]))
	assert.True(t, runsSearch(hardware.Nodes[1].DeepCopy()), "its labels may have changed")
}
