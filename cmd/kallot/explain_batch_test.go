package main

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
)

// The nodes span several chunks, and have devices that are free, tainted or rejected by the selector.
// Some claims are invalid, and some have equal specs.
func TestExplainInBatchesAgreesWithExplainNodes(t *testing.T) {
	for _, searchSteps := range []int64{0, allocator.DefaultSearchSteps} { // With 0, nodes are Failures.
		compareBatchesWithExplainNodes(t, searchSteps)
	}
}

func compareBatchesWithExplainNodes(t *testing.T, searchSteps int64) {
	inventory := allocator.NewInventory(featuregate.Default(), allocator.WithSearchSteps(searchSteps))
	require.NoError(t, inventory.SetClass(&resourceapi.DeviceClass{Name: "gpu"}))
	random := rand.New(rand.NewPCG(1, 2))
	var nodes []*corev1.Node
	for i := range 2*nodesPerChunk + 7 {
		name := fmt.Sprint("node-", i)
		nodes = append(nodes, &corev1.Node{Name: name})
		slice := &resourceapi.ResourceSlice{Name: name, Spec: resourceapi.ResourceSliceSpec{
			Driver: "example.com", NodeName: &name, Pool: resourceapi.ResourcePool{Name: name, ResourceSliceCount: 1},
		}}
		for j := range random.IntN(5) {
			device := resourceapi.Device{Name: fmt.Sprint("gpu-", j)}
			device.Attributes = map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"size": {IntValue: new(random.Int64N(4))}}
			if random.IntN(4) == 0 {
				device.Taints = []resourceapi.DeviceTaint{{Key: "broken", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
			}
			slice.Spec.Devices = append(slice.Spec.Devices, device)
		}
		require.NoError(t, inventory.SetSlice(slice))
	}
	var claims []*resourceapi.ResourceClaim
	for i := range 60 {
		claims = append(claims, placetest.DecodeObject[resourceapi.ResourceClaim](fmt.Sprintf(
			`metadata: {name: claim-%d}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: %s, allocationMode: ExactCount, count: %d,
			  selectors: [{cel: {expression: 'device.attributes["example.com"].%s > %d'}}]}}]}}`,
			i, []string{"gpu", "gpu", "gpu", "missing"}[random.IntN(4)], 1+random.IntN(5), []string{"size", "size", "size", "missing"}[random.IntN(4)], random.IntN(3))))
	}

	groupCount := 0
	failureCount := 0
	errorCount := 0
	for i, actual := range explainClaimsInParallel(t.Context(), inventory, nodes, claims) {
		var summary allocator.Summary
		prepared, err := inventory.Prepare(claims[i : i+1])
		if err == nil {
			summary, err = inventory.ExplainNodes(t.Context(), nodes, prepared)
		}
		if err != nil {
			errorCount++
		}
		groupCount += len(summary.Groups)
		failureCount += len(summary.Failures)
		expected := newClaimResult(&claims[i].ObjectMeta, summary, err)
		expected.err, actual.err = nil, nil // Reason has the text.
		require.Equal(t, expected, actual)
	}
	require.Equal(t, searchSteps > 0, groupCount > 0)
	require.Equal(t, searchSteps == 0, failureCount > 0)
	require.Positive(t, errorCount)
}
