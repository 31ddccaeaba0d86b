package numa

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/churn"
)

// clusterModel contains the current objects of the events sent to a ledger.
type clusterModel struct {
	nodes      map[string]*corev1.Node
	topologies map[string]*Topology
	pods       map[string]*corev1.Pod
}

const churnNodeCount, churnPodCount = 40, 600

func (model *clusterModel) applyRandomEvent(t *testing.T, rng *rand.Rand, ledger *Ledger) {
	nodeName, podName := fmt.Sprint("node-", rng.IntN(churnNodeCount)), fmt.Sprint("pod-", rng.IntN(churnPodCount))
	switch eventSelector := rng.IntN(40); {
	case eventSelector < 2:
		model.nodes[nodeName] = newRandomNode(rng, nodeName)
		require.NoError(t, ledger.SetNode(model.nodes[nodeName]))
	case eventSelector < 4:
		model.topologies[nodeName] = mustSucceed(NewTopology(newRandomMachine(rng)))
		ledger.SetTopology(nodeName, model.topologies[nodeName])
	case eventSelector == 4:
		delete(model.nodes, nodeName)
		ledger.RemoveNode(nodeName)
	case eventSelector == 5:
		delete(model.topologies, nodeName)
		ledger.RemoveTopology(nodeName)
	case eventSelector < 16:
		delete(model.pods, podName)
		ledger.RemovePod(types.UID(podName))
	default:
		pod := newRandomPod(rng, podName)
		p := mustSucceed(ledger.Prepare(pod.Pod))
		allocation, reason := ledger.Reserve(p, nodeName, nil)
		if reason.Code != Fits || eventSelector < 20 {
			ledger.Release(p)
			return
		}
		model.pods[podName] = pod.cloneAsBound(nodeName, allocation.Annotations()[AnnotationResourceStatus]).Pod
		require.NoError(t, ledger.SetPod(model.pods[podName]))
	}
}

func (model *clusterModel) requireEqualToRebuild(t *testing.T, ledger *Ledger) {
	rebuilt := newLedger(t, config.NodeNUMAResourceArgs{})
	for _, pod := range model.pods {
		require.NoError(t, rebuilt.SetPod(pod))
	}
	for name, topology := range model.topologies {
		rebuilt.SetTopology(name, topology)
	}
	for _, n := range model.nodes {
		require.NoError(t, rebuilt.SetNode(n))
	}
	for i := range churnNodeCount {
		name := fmt.Sprint("node-", i)
		require.Equal(t, formatNodeState(rebuilt, name), formatNodeState(ledger, name))
	}
}

func TestChurn(t *testing.T) {
	ledger := newLedger(t, config.NodeNUMAResourceArgs{})
	p := mustSucceed(ledger.Prepare(newCPUBindingPod("reader", "cpu=2,memory=1Gi").Pod))
	initialHeap := churn.MeasureLiveHeap()

	readLedger := func(callIndex int) {
		name := fmt.Sprint("node-", callIndex%churnNodeCount)
		ledger.Score(p, name, nil)
		fork := ledger.Fork()
		filterReason := fork.Filter(p, name, nil)
		_, reason := fork.Reserve(p, name, nil)
		assert.Equal(t, filterReason, reason)
	}
	model := clusterModel{map[string]*corev1.Node{}, map[string]*Topology{}, map[string]*corev1.Pod{}}
	rng := rand.New(rand.NewPCG(13, 14))
	for range churn.IterateEventsWithReaders(t, 5000, readLedger) {
		model.applyRandomEvent(t, rng, ledger)
	}
	model.requireEqualToRebuild(t, ledger)

	for _, pod := range model.pods {
		ledger.RemovePod(pod.UID)
	}
	for i := range churnNodeCount {
		ledger.RemoveNode(fmt.Sprint("node-", i))
		ledger.RemoveTopology(fmt.Sprint("node-", i))
	}
	initialHeap.AssertGrowthBelow(t, 128<<10, ledger)
	assert.Zero(t, ledger.nodesByName.Len()+ledger.pods.Len())
	assert.False(t, ledger.InUse())
}
