package plugins

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

// The reference implementation evaluates each rule on a fork, without a cache.
func TestCachedResultsMatchReference(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodeCount = 12
		pluginNames, rng := []string{NodeOvercommitment, LoadAwareScheduling, Reservation, NodeNUMAResource, DeviceShare}, rand.New(rand.NewPCG(3, 4))
		var objects []runtime.Object
		for i := range 400 {
			// Most pods have one of a few shapes. The others evict tables from the cache.
			requests := fmt.Sprintf("cpu=%d,koordinator.sh/gpu=%d", 2+4*rng.IntN(2), 100*rng.IntN(2))
			if i%5 == 0 {
				requests = fmt.Sprintf("cpu=%dm", 1000+i)
			}
			options := [][]placetest.PodOption{nil, nil, {plugintest.WithLabel("reserved", "true")}}[rng.IntN(3)]
			objects = append(objects, placetest.NewPod(fmt.Sprint("pod-", i), requests, options...))
		}
		fixture := newFixtureOnServer(t, plugintest.NewPopulatedServer(t, nodeCount, pluginNames, objects...)).startPlugins(pluginNames...)
		infos, err := fixture.set.handle.SnapshotSharedLister().NodeInfos().List()
		require.NoError(t, err)

		var reservedCycles []*plugintest.Cycle
		hitCount, countByFeasibility := 0, map[bool]int{}
		var classHitCount int
		for _, obj := range objects {
			pod, changedNode := obj.(*corev1.Pod), infos[rng.IntN(nodeCount)].Node()
			switch rng.IntN(30) {
			case 8:
				fixture.UpsertCustomObject("CustomNodeResource", fmt.Sprintf(`metadata: {name: %s, annotations: {katalyst.kubewharf.io/overcommit_cpu_manager: static,
					katalyst.kubewharf.io/guaranteed_cpus: "%d"}}`, changedNode.Name, 24*rng.IntN(2)))
			case 9:
				fixture.UpsertCustomObject("NodeResourceTopology", fmt.Sprintf(`metadata: {name: %s}, topologyPolicies: [SingleNUMANodePodLevel],
					zones: [{name: node-0, type: Node, resources: [{name: cpu, capacity: "16", allocatable: "%[2]d", available: "%[2]d"}]}]`, changedNode.Name, 4+12*rng.IntN(2)))
			case 0:
				fixture.set.removeObject(changedNode)
			case 1, 2, 3, 4:
				require.NoError(t, fixture.set.setObject(changedNode))
			case 5:
				fixture.overloadNode(changedNode.Name)
			case 6:
				time.Sleep(20 * time.Second) // Reports expire after 180 s.
			case 7:
				fixture.UpsertCustomObject("NodeMetric", fmt.Sprintf(`metadata: {name: %s}, status: {updateTime: %q, nodeMetric: {nodeUsage: {resources: {cpu: "1"}}}}`,
					changedNode.Name, time.Now().UTC().Format(time.RFC3339)))
			}
			synctest.Wait()
			if len(reservedCycles) > 25 {
				reservedCycles[0].Unreserve()
				reservedCycles = reservedCycles[1:]
			}
			reference := fixture.set.preparePod(t.Context(), fixture.set.forkCluster(), pod)
			cycle := fixture.NewCycle(pod)
			require.Nil(t, cycle.PreFilter())
			if rng.IntN(4) == 0 {
				fixture.set.forkCluster() // detaches the view
			}
			state, _ := fixture.set.getCycleState(cycle)
			for _, plugin := range fixture.Plugins {
				p := plugin.(*rulePlugin)
				for _, info := range infos {
					name := info.Node().Name
					if state.resultCacheView.findResultReference(p.index, &corev1.Node{Name: name}).hasFilterResult() {
						hitCount++
						if classIndex, _ := fixture.set.resultCache.nodeClasses.findClass(p.index, fixture.set.resultCache.nodesByName[name], 0); classIndex != noNodeClass {
							classHitCount++
						}
					}
					expected := toFrameworkStatus(p.filterNode(reference, name))
					actual := p.Filter(t.Context(), cycle, pod, info)
					require.Equal(t, expected, actual, "%s for %s on %s", p.name, pod.Name, name)
					countByFeasibility[actual.Code() == fwk.Success]++
					if scoreNode := reference.stepsByRule[p.index].Score; scoreNode != nil && actual == nil {
						score, _ := p.Score(t.Context(), cycle, pod, info)
						require.Equal(t, scoreNode(reference.cluster.Node(name)), score, "%s for %s on %s", p.name, pod.Name, name)
					}
				}
			}
			if cycle.Reserve(plugintest.FormatNodeName(rng.IntN(nodeCount))) == nil {
				reservedCycles = append(reservedCycles, cycle)
			}
		}
		assert.Greater(t, hitCount, 2000)
		assert.Greater(t, classHitCount, 500)
		assert.Greater(t, min(countByFeasibility[true], countByFeasibility[false]), 1000)
		assert.Len(t, fixture.set.resultCache.tables, maxResultTables)
	})
}

func TestResultsSurviveUnrelatedChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pod, pluginNames := placetest.NewPod("pod", "cpu=1"), []string{LoadAwareScheduling, Coscheduling}
		fixture := newFixtureOnServer(t, plugintest.NewPopulatedServer(t, 3, pluginNames, pod)).startPlugins(pluginNames...)
		runCycleAndListCacheHitNodes := func() (nodeIndexes []int) {
			synctest.Wait()
			cycle := fixture.NewCycle(pod)
			require.Nil(t, cycle.PreFilter())
			state, _ := fixture.set.getCycleState(cycle)
			for i := range 3 {
				if state.resultCacheView.findResultReference(0, &corev1.Node{Name: plugintest.FormatNodeName(i)}).hasFilterResult() {
					nodeIndexes = append(nodeIndexes, i)
				}
			}
			cycle.FindFeasibleNodes(1)
			return nodeIndexes
		}
		assert.Empty(t, runCycleAndListCacheHitNodes())
		fixture.UpsertCustomObject("NodeMetric", fmt.Sprintf(`metadata: {name: %s, uid: %[1]s}`, plugintest.FormatNodeName(1)))
		fixture.UpsertCustomObject("PodGroup", `metadata: {name: job, namespace: ns}, spec: {minMember: 2}`)
		time.Sleep(2 * clusterTimeUpdatePeriod)
		assert.Equal(t, []int{0, 2}, runCycleAndListCacheHitNodes())
		time.Sleep(maxCachedResultAge)
		assert.Empty(t, runCycleAndListCacheHitNodes())
	})
}

// Every pod has other requests, so each hit is the result of another node of the same class.
func TestEqualNodesShareResults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodeCount = 8
		pluginNames := []string{NodeOvercommitment, Reservation, NodeNUMAResource}
		var objects []runtime.Object
		for i := range minUnchangedCyclesBeforeClassifying + 3 {
			objects = append(objects, placetest.NewPod(fmt.Sprint("pod-", i), fmt.Sprintf("cpu=%dm", 8000+i)))
		}
		fixture := newFixtureOnServer(t, plugintest.NewPopulatedServer(t, nodeCount, pluginNames, objects...)).startPlugins(pluginNames...)
		startCycle := func(obj runtime.Object) *plugintest.Cycle {
			cycle := fixture.NewCycle(obj.(*corev1.Pod))
			require.Nil(t, cycle.PreFilter())
			return cycle
		}
		var cycle *plugintest.Cycle
		for _, obj := range objects[1:] {
			cycle = startCycle(obj)
			require.Len(t, cycle.FindFeasibleNodes(1), nodeCount)
		}
		require.Nil(t, cycle.Reserve(plugintest.FormatNodeName(2)))

		cycle = startCycle(objects[0])
		require.Nil(t, cycle.Filter(plugintest.FormatNodeName(1)))
		state, _ := fixture.set.getCycleState(cycle)
		for ruleIndex, expected := range [][]int{{0, 1, 3, 4, 5, 6, 7}, {1, 3, 4, 5, 6, 7}, {0, 1, 3, 4, 5, 6, 7}} { // Node 0 has a reservation.
			var cachedNodes []int
			for i := range nodeCount {
				if state.resultCacheView.findResultReference(ruleIndex, &corev1.Node{Name: plugintest.FormatNodeName(i)}).hasFilterResult() {
					cachedNodes = append(cachedNodes, i)
				}
			}
			assert.Equal(t, expected, cachedNodes, pluginNames[ruleIndex])
		}
	})
}

func TestNodeClassesAreBounded(t *testing.T) {
	var classes nodeEquivalenceClasses
	require.True(t, classes.beginCycle(1, 1, 1))
	for classIndex := 1; classIndex < maxNodeClassesPerRule; classIndex++ {
		require.Equal(t, classIndex, classes.getOrCreateClass(0, fmt.Sprint(classIndex)))
	}
	assert.Equal(t, noNodeClass, classes.getOrCreateClass(0, "excess"))
	classes.assignClass(0, 0, "7", 1)
	assert.False(t, classes.beginCycle(2, 1, 1))
	classIndex, _ := classes.findClass(0, cachedNode{}, 2)
	assert.Equal(t, 7, classIndex)

	assert.True(t, classes.beginCycle(1+minCyclesBetweenNodeClassResets, 1, 1))
	classIndex, _ = classes.findClass(0, cachedNode{}, 1+minCyclesBetweenNodeClassResets)
	assert.Equal(t, noNodeClass, classIndex)
	assert.Equal(t, 1, classes.getOrCreateClass(0, "excess"))
}

func TestDeviceUpdateChangesNodeClass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const nodeCount = 4
		pod, pluginNames := placetest.NewPod("pod", "cpu=1,koordinator.sh/gpu=100"), []string{NodeNUMAResource, DeviceShare}
		fixture := newFixtureOnServer(t, plugintest.NewPopulatedServer(t, nodeCount, pluginNames, pod)).startPlugins(pluginNames...)
		countFeasibleNodes := func() int {
			synctest.Wait()
			cycle := fixture.NewCycle(pod)
			require.Nil(t, cycle.PreFilter())
			return len(cycle.FindFeasibleNodes(1))
		}
		for range minUnchangedCyclesBeforeClassifying + 2 {
			time.Sleep(maxCachedResultAge) // A node is classified only if it has no result.
			require.Equal(t, nodeCount, countFeasibleNodes())
		}
		fixture.UpsertCustomObject("Device", fmt.Sprintf(`metadata: {name: %s, uid: %[1]s}, spec: {devices: [{type: gpu, minor: 0, health: false}]}`, plugintest.FormatNodeName(2)))
		assert.Equal(t, nodeCount-1, countFeasibleNodes())
	})
}
