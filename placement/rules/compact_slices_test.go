package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/compactslice"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

func TestCompactSliceIsCopiedWithItsAttributesAndDrained(t *testing.T) {
	const text = twoNodesYAML + `---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: a}, spec: {driver: example.com, nodeName: a,
  pool: {name: a, resourceSliceCount: 1}, devices: [{name: gpu, attributes: {model: {string: a100}}}]}}`
	objects, err := manifest.Loader{Transform: new(compactslice.Compactor).CompactObject}.Decode("test.yaml", strings.NewReader(text))
	require.NoError(t, err)
	require.Len(t, manifest.Of[*compactslice.Slice](objects), 1)
	cluster, err := rules.NewCluster()
	require.NoError(t, err)
	_, err = cluster.Load(objects, time.Time{})
	require.NoError(t, err)

	template, err := cluster.NewNodeTemplate("a")
	require.NoError(t, err)
	require.Equal(t, loadDrainSimulator(t, text).Cluster().ListNodeObjects("a"), template.Objects)
	require.Contains(t, template.Objects[0].(*resourceapi.ResourceSlice).Spec.Devices[0].Attributes, resourceapi.QualifiedName("model"))
	inventory, _ := rules.ForkInventory(cluster)
	matches, err := inventory.DescribePool(inventory.ListPools()[0]).Devices[0].MatchesSelector(`device.attributes["example.com"].model == "a100"`)
	require.NoError(t, err)
	require.True(t, matches)

	simulator := placement.NewSimulator(cluster)
	_, err = simulator.Drain(t.Context(), "a", placement.Options{})
	require.NoError(t, err)
	require.Empty(t, simulator.Cluster().ListNodeObjects("a"))
	inventory, _ = rules.ForkInventory(simulator.Cluster())
	require.Empty(t, inventory.ListPools())
}
