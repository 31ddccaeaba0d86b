//go:build !kube137

package rules

import (
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// Without the class's capacity request, the first pod would consume the whole device.
func TestExtendedResourceRequestsCapacityOfItsClass(t *testing.T) {
	s := placement.NewSimulator(newTestCluster(t, "", placetest.NewNode("a", ""),
		placetest.DecodeObject[resourceapi.DeviceClass](`metadata: {name: gpu},
			spec: {extendedResourceName: example.com/gpu, extendedResourceRequest: {capacity: {requests: {memory: 4Gi}}}}`),
		placetest.DecodeObject[resourceapi.ResourceSlice](`metadata: {name: a}, spec: {driver: example.com, nodeName: a, pool: {name: a, resourceSliceCount: 1},
			devices: [{name: gpu0, allowMultipleAllocations: true, capacity: {memory: {value: 8Gi}}}]}`)))
	results := placeNamedPods(t, s, "p q r", "example.com/gpu=1")
	require.Equal(t, []string{"a", "a"}, results[:2])
	require.Contains(t, results[2], "could not allocate the claims")
}
