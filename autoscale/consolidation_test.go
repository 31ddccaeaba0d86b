package autoscale_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

func listNodeNames(nodes []autoscale.NodeDrain) (names []string) {
	for _, node := range nodes {
		names = append(names, node.Name)
	}
	return names
}

func newNodesWithoutGPUs(count int) (objects []runtime.Object) {
	for i := range count {
		objects = append(objects, newNodeObjects(fmt.Sprint("n", i), cpuMemoryGPUs{8, 8, 0})...)
	}
	return objects
}

func TestConsolidationPlanReplaysAsDrains(t *testing.T) {
	removedCount := 0
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 2))
		var objects []runtime.Object
		for i := range 12 {
			objects = append(objects, newNodeObjects(fmt.Sprint("n", i), cpuMemoryGPUs{16 << random.IntN(2), 64, 4 * random.IntN(3)})...)
		}
		cluster := loadCluster(t, objects...)
		for i, size := range generateProblem(seed, 20, 8, 1).podSizes {
			placement.NewSimulator(cluster).Place(t.Context(), newReplicas(fmt.Sprint("p", i, "-"), 1, size), placement.Options{})
		}
		plan, err := autoscale.PlanConsolidation(t.Context(), cluster, autoscale.DrainOptions{})
		require.NoError(t, err)
		require.Len(t, slices.Concat(plan.Removed, plan.Kept), 12)
		for _, node := range plan.Kept {
			require.True(t, node.Blocker.Refused())
		}
		names := listNodeNames(plan.Removed)
		removedCount += len(names)

		drainPlan, err := autoscale.PlanDrain(t.Context(), cluster, slices.Sorted(slices.Values(names)), autoscale.DrainOptions{})
		require.NoError(t, err)
		require.Equal(t, names, listNodeNames(drainPlan.Removed))
		for pod := range plan.Cluster.Pods() {
			require.Equal(t, pod.NodeName(), drainPlan.Cluster.Pod(pod.Object.UID).NodeName(), "seed %d", seed)
		}

		simulator := placement.NewSimulator(cluster)
		plan.SetHints(simulator.Hints())
		var moves []placement.Result
		for _, node := range plan.Removed {
			for _, move := range node.Moves {
				require.NotContains(t, names, move.Node)
			}
			outcome, err := simulator.Drain(t.Context(), node.Name, placement.Options{})
			require.NoError(t, err)
			require.True(t, outcome.AllPlaced(), "seed %d: %s", seed, outcome.DrainBlocker)
			require.Zero(t, outcome.Searches, "every pod fits its planned node")
			moves = append(moves, node.Moves...)
		}
		verifyClaims(t, cluster, moves)
	}
	require.Greater(t, removedCount, 60)
}

func TestConsolidationSharesABudgetBetweenNodes(t *testing.T) {
	objects := append(newNodesWithoutGPUs(4), placetest.DecodeObject[policyv1.PodDisruptionBudget](
		"metadata: {namespace: ns, name: web}, spec: {selector: {matchLabels: {app: web}}}, status: {disruptionsAllowed: 2}"))
	for i := range 4 {
		objects = append(objects, newReplicaSetPod(fmt.Sprint("web", i), cpuMemoryGPUs{1, 1, 0}, placetest.WithLabels("app=web"), placetest.WithNodeName(fmt.Sprint("n", i))))
	}
	plan, err := autoscale.PlanConsolidation(t.Context(), loadCluster(t, objects...), autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"n3", "n2"}, listNodeNames(plan.Removed))
	require.Equal(t, autoscale.CodeReceivesMovedPods, plan.Kept[0].Blocker.Code)
	require.Equal(t, placement.CodeDisruptionBudget, plan.Kept[1].Blocker.Code)
}

func TestDrainMovesAllGangMembersOrNone(t *testing.T) {
	objects := append(newNodesWithoutGPUs(3), newPodGroup("schedulingPolicy: {gang: {minCount: 2}}"),
		newReplicaSetPod("a", cpuMemoryGPUs{1, 1, 0}, withGangMembership, placetest.WithNodeName("n0")), newReplicaSetPod("b", cpuMemoryGPUs{1, 1, 0}, withGangMembership, placetest.WithNodeName("n1")))
	cluster := loadCluster(t, objects...)
	plan, err := autoscale.PlanDrain(t.Context(), cluster, []string{"n0"}, autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Equal(t, placement.CodeGroupDisrupted, plan.Kept[0].Blocker.Code)

	plan, err = autoscale.PlanDrain(t.Context(), cluster, []string{"n0", "n1"}, autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Empty(t, plan.Kept)
	require.Len(t, plan.Cluster.Node("n2").Pods(), 2)

	_, err = autoscale.PlanDrain(t.Context(), cluster, []string{"missing"}, autoscale.DrainOptions{})
	require.ErrorContains(t, err, `"missing" not found`)
}

func TestDrainLeavesCapacityForAPodWithOneFeasibleNode(t *testing.T) {
	for _, otherNodeCount := range []int{1, 40} { // within and beyond the limit of the exhaustive search
		objects := slices.Concat(newNodesWithoutGPUs(2+otherNodeCount), newNodeObjects("ssd", cpuMemoryGPUs{8, 8, 0}, "disk=ssd"))
		objects = append(objects,
			newReplicaSetPod("running", cpuMemoryGPUs{3, 1, 0}, placetest.WithNodeName("ssd")),
			newReplicaSetPod("unconstrained", cpuMemoryGPUs{4, 1, 0}, placetest.WithNodeName("n0")),
			newReplicaSetPod("constrained", cpuMemoryGPUs{5, 1, 0}, placetest.WithNodeName("n1"), placetest.WithSpec("nodeSelector: {disk: ssd}")))
		plan, err := autoscale.PlanDrain(t.Context(), loadCluster(t, objects...), []string{"n0", "n1"}, autoscale.DrainOptions{})
		require.NoError(t, err)
		require.Equal(t, []string{"n0", "n1"}, listNodeNames(plan.Removed))
		require.Equal(t, "ssd", plan.Removed[1].Moves[0].Node)
	}
}

func TestDrainEqualsExhaustiveSearch(t *testing.T) {
	const seedCount = 120
	removableCount := 0
	for seed := range uint64(seedCount) {
		random := rand.New(rand.NewPCG(seed, 3))
		var problem packingProblem
		var objects []runtime.Object
		for i := range 3 {
			// The capacity of a destination is the sum of three pods, with up to one cpu more or less.
			var size cpuMemoryGPUs
			for j := range 3 {
				podSize := cpuMemoryGPUs{1 + random.IntN(6), 1 + random.IntN(6), 0}
				problem.podSizes = append(problem.podSizes, podSize)
				objects = append(objects, newReplicaSetPod(fmt.Sprint("pod", i, j), podSize, placetest.WithNodeName(fmt.Sprint("source", j%int(1+seed%2)))))
				size = cpuMemoryGPUs{size[0] + podSize[0], size[1] + podSize[1], 0}
			}
			size[0] += random.IntN(3) - 1
			problem.existingNodeSizes = append(problem.existingNodeSizes, size)
			objects = append(objects, newNodeObjects(fmt.Sprint("destination", i), size)...)
		}
		names := []string{"source0", "source1"}[:1+seed%2]
		for _, name := range names {
			objects = append(objects, newNodeObjects(name, cpuMemoryGPUs{64, 64, 0})...)
		}
		expectedRemovable := !math.IsInf(problem.computeOptimalCost(problem.podSizes, problem.existingNodeSizes), 1)
		plan, err := autoscale.PlanDrain(t.Context(), loadCluster(t, objects...), names, autoscale.DrainOptions{})
		require.NoError(t, err)
		require.Equal(t, expectedRemovable, len(plan.Kept) == 0, "seed %d", seed)
		if expectedRemovable {
			removableCount++
		}
	}
	require.InDelta(t, seedCount/2, removableCount, seedCount/3, "both results are tested")
}

func TestConsolidationFindsATightPacking(t *testing.T) {
	objects := slices.Concat(newNodesWithoutGPUs(2), newNodeObjects("source", cpuMemoryGPUs{64, 64, 0}))
	for i := range 2 {
		objects = append(objects, placetest.NewPod(fmt.Sprint("no-controller", i), "", placetest.WithNodeName(fmt.Sprint("n", i))))
	}
	// First fit puts both pods of the higher priority on one node, where each needs its own.
	for i, size := range []cpuMemoryGPUs{{3, 1, 0}, {3, 1, 0}, {5, 1, 0}, {5, 1, 0}} {
		objects = append(objects, newReplicaSetPod(fmt.Sprint("pod", i), size, placetest.WithNodeName("source"), placetest.WithPriority(int32(-size[0]))))
	}
	plan, err := autoscale.PlanConsolidation(t.Context(), loadCluster(t, objects...), autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"source"}, listNodeNames(plan.Removed))
	require.Equal(t, []string{"n0", "n1"}, listNodeNames(plan.Kept))
}

func TestReservationBlocksDrainUnlessForced(t *testing.T) {
	cluster := loadCluster(t, append(newNodesWithoutGPUs(2), placetest.DecodeObject[reservation.Reservation](`metadata: {name: r, uid: r},
		spec: {ttl: 0s, owners: [{labelSelector: {matchLabels: {app: web}}}], template: {spec: {containers: [{name: c, resources: {requests: {cpu: 4}}}]}}},
		status: {phase: Available, nodeName: n1, allocatable: {cpu: 4}}`))...)
	plan, err := autoscale.PlanConsolidation(t.Context(), cluster, autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Equal(t, []string{"n0"}, listNodeNames(plan.Removed))
	plan, err = autoscale.PlanDrain(t.Context(), cluster, []string{"n1"}, autoscale.DrainOptions{})
	require.NoError(t, err)
	require.Equal(t, autoscale.CodeReservation, plan.Kept[0].Blocker.Code)
	plan, err = autoscale.PlanDrain(t.Context(), cluster, []string{"n1"}, autoscale.DrainOptions{Force: true})
	require.NoError(t, err)
	require.Empty(t, plan.Kept)
}
