package rules_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const overcommitClusterYAML = `
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: a, labels: {katalyst.kubewharf.io/overcommit_node_pool: web}}
  status: {allocatable: {cpu: 8, memory: 64Gi, pods: 110}}
- apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
  kind: NodeOvercommitConfig
  metadata: {name: web, creationTimestamp: "2027-01-02T09:00:00Z"}
  spec:
    nodeOvercommitSelectorVal: web
    resourceOvercommitRatio: {cpu: "2"}
    timeBounds: [{bounds: [{cronTab: "0 20 * * *", resourceOvercommitRatio: {cpu: "3"}}]}]
- apiVersion: node.katalyst.kubewharf.io/v1alpha1
  kind: CustomNodeResource
  metadata: {name: a, annotations: {katalyst.kubewharf.io/overcommit_cpu_manager: static}}
- apiVersion: v1
  kind: Pod
  metadata: {name: running}
  spec: {nodeName: a, containers: [{name: c, resources: {limits: {cpu: 5, memory: 1Gi}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: first}
  spec: {containers: [{name: c, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: second}
  spec: {containers: [{name: c, resources: {limits: {cpu: 2, memory: 1Gi}}}]}
`

func TestOvercommitRule(t *testing.T) {
	objects, err := manifest.Decode("cluster", strings.NewReader(overcommitClusterYAML))
	require.NoError(t, err)
	config := manifest.Of[*overcommit.NodeOvercommitConfig](objects)[0]
	startTime := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		random.Shuffle(len(objects), func(i, j int) { objects[i], objects[j] = objects[j], objects[i] })
		cluster, err := rules.NewCluster()
		require.NoError(t, err)
		pending, err := cluster.Load(objects, startTime)
		require.NoError(t, err)
		getAllocatableCPU := func(c *placement.Cluster) int64 {
			require.NoError(t, c.Validate())
			return c.Node("a").Object.Status.Allocatable.Cpu().Value()
		}
		require.EqualValues(t, 16, getAllocatableCPU(cluster))

		// Nine CPUs fit the scaled size, but there are only eight to pin.
		results := placement.NewSimulator(cluster).Place(t.Context(), pending, placement.Options{}).Results
		require.Equal(t, "a", results[0].Node)
		require.Contains(t, results[1].Refusal.String(), "node overcommitment insufficient cpu")

		laterCluster, otherPoolConfig := cluster.Fork(), config.DeepCopy()
		laterCluster.Advance(startTime.Add(8 * time.Hour))
		require.EqualValues(t, 24, getAllocatableCPU(laterCluster))
		otherPoolConfig.Spec.NodeOvercommitSelectorVal = "batch"
		require.NoError(t, laterCluster.Set(otherPoolConfig))
		require.EqualValues(t, 8, getAllocatableCPU(laterCluster))

		require.EqualValues(t, 16, getAllocatableCPU(cluster))
		cluster.Remove(config)
		require.EqualValues(t, 8, getAllocatableCPU(cluster))
	}
}
