package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func newGPUClassWithSelector(expression string) *resourceapi.DeviceClass {
	return placetest.DecodeObject[resourceapi.DeviceClass](fmt.Sprintf("metadata: {name: gpu}, spec: {selectors: [{cel: {expression: '%s'}}]}", expression))
}

func TestClaimsHaveCacheKeyUnlessTheirClassMaySelectMultiNodeDevice(t *testing.T) {
	const newModelSelector = `device.attributes["example.com"].model == "new"`
	c := newGPUSimulator(t, newGPUClassWithSelector(newModelSelector)).Cluster()
	hasCacheKey := func() bool {
		attempt, err := c.Prepare(t.Context(), placetest.NewPod("p", "", withClaimTemplate))
		require.NoError(t, err)
		rule, _ := placement.RuleOf[*claimsRule](c)
		steps, err := rule.Prepare(t.Context(), attempt)
		require.NoError(t, err)
		return steps.Key != ""
	}
	olderGenerationSlice := newSingleGPUSlice("fabric", "allNodes: true", "new")
	olderGenerationSlice.Name = "fabric-older"
	currentGenerationSlice := newSingleGPUSlice("fabric", "allNodes: true", "old")
	currentGenerationSlice.Spec.Pool.Generation = 1

	require.NoError(t, c.Set(currentGenerationSlice))
	assert.True(t, hasCacheKey(), "the class rejects the multi-node device")
	require.NoError(t, c.Set(olderGenerationSlice))
	assert.False(t, hasCacheKey(), "the class selects a device of an older generation")
	c.Remove(olderGenerationSlice)
	assert.True(t, hasCacheKey(), "that slice is removed")
	require.NoError(t, c.Set(newGPUClassWithSelector(newModelSelector+` || device.attributes["example.com"].absent`)))
	assert.False(t, hasCacheKey(), "the selector has an error on the multi-node device")
	c.Remove(currentGenerationSlice)
	assert.True(t, hasCacheKey(), "there is no multi-node pool")
}

// Each zone has two devices for its four nodes, so zones often fill up and become free again.
func TestCachedRejectionsOfMultiNodeClaimsDoNotChangeResults(t *testing.T) {
	const zoneCount, nodesPerZone = 3, 4
	objects := []runtime.Object{newGPUClassWithSelector("true"), newClaimTemplate(oneGPUSpec)}
	for i := range zoneCount * nodesPerZone {
		objects = append(objects, placetest.NewNode(fmt.Sprint("node-", i), "cpu=8", fmt.Sprint("zone=z", i/nodesPerZone)))
		if i%2 == 0 {
			zoneNodeSelectorYAML := fmt.Sprintf("nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [z%d]}]}]}", i/nodesPerZone)
			objects = append(objects, newSingleGPUSlice(fmt.Sprint("pool-", i), zoneNodeSelectorYAML, "new"))
		}
	}
	listSelectedNodes := func(options placement.Options) (nodeNames []string) {
		c := newTestCluster(t, "", objects...)
		s, random := placement.NewSimulator(c), placetest.NewRandomObjectGenerator(1)
		for range 300 {
			s.Fork()
			for range 1 + random.IntN(5) {
				pod := placetest.NewPod(random.PickName("p", 9), "cpu=1", withClaimTemplate)
				if random.IntN(2) == 0 { // It changes which node of a zone scores best.
					pod = placetest.NewPod(random.PickName("unclaimed-", 20), "cpu=2")
				}
				if storedPod := c.Pod(pod.UID); storedPod != nil && storedPod.NodeName() != "" {
					c.Remove(pod)
					continue
				}
				result := s.Place(t.Context(), []*corev1.Pod{pod}, options).Results[0]
				require.NoError(t, result.Err)
				nodeNames = append(nodeNames, result.Node)
			}
			require.NoError(t, []func() error{s.Revert, s.Commit}[random.IntN(2)]())
		}
		return nodeNames
	}
	expected := listSelectedNodes(placement.Options{NoHints: true, NoCache: true})
	assert.Contains(t, expected, "", "some pod must find all devices allocated")
	assert.Equal(t, expected, listSelectedNodes(placement.Options{NoHints: true}))
}
