package rules_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestPlanGroup(t *testing.T) {
	simulator, pending := loadSimulator(t, formatRackNodes("x1a:2 y1a:3")+nativeGroupTemplate{minCount: 2, topologyKey: "block"}.formatGroupAndMembers("p", 2)+
		nativeGroupTemplate{minCount: 1}.formatGroupAndMembers("plain", 1))
	for _, pod := range pending {
		require.NoError(t, simulator.Cluster().Set(pod))
	}
	for expectedNode, options := range map[string]placement.GroupOptions{
		"x1a": {},
		"y1a": {AcceptNode: func(_ *corev1.Pod, node *placement.Node) bool { return node.Name() != "x1a" }},
	} {
		plan, err := simulator.PlanGroup(t.Context(), pending[:2], options)
		require.NoError(t, err)
		require.Equal(t, map[types.UID]string{pending[0].UID: expectedNode, pending[1].UID: expectedNode}, plan.Nodes)
		require.Empty(t, simulator.Cluster().Node(expectedNode).Pods())
	}
	plan, err := simulator.PlanGroup(t.Context(), pending[2:], placement.GroupOptions{})
	require.NoError(t, err)
	require.Nil(t, plan)
}

func TestCachedSlotsFollowEvents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	simulator, pending := loadSimulator(t, formatKueueGang(4, 4, "required-topology: block, preferred-topology: rack"))
	cluster := simulator.Cluster()
	for _, pod := range pending {
		require.NoError(t, cluster.Set(pod))
	}
	simulator.Fork()
	feasiblePlanCount := 0
	for range 400 {
		node := placetest.NewNode(fmt.Sprint("n", random.IntN(8)), fmt.Sprint("cpu=", random.IntN(4)), fmt.Sprintf("block=b%d,rack=r%d", random.IntN(2), random.IntN(2)))
		pod := placetest.NewPod(fmt.Sprint("bound", random.IntN(4)), "cpu=1", placetest.WithNodeName(node.Name))
		switch random.IntN(12) {
		case 0:
			cluster.Remove(node)
		case 1, 2:
			require.NoError(t, cluster.Set(pod))
		case 3:
			cluster.Remove(pod)
		case 4:
			require.NoError(t, simulator.Revert())
			simulator.Fork()
		case 5, 6:
			require.NoError(t, simulator.Commit())
			simulator.Fork()
		default:
			require.NoError(t, cluster.Set(node))
		}
		cached, err := simulator.PlanGroup(t.Context(), pending, placement.GroupOptions{})
		require.NoError(t, err)
		rebuilt, err := placement.NewSimulator(cluster.Fork()).PlanGroup(t.Context(), pending, placement.GroupOptions{})
		require.NoError(t, err)
		require.Equal(t, rebuilt, cached)
		feasiblePlanCount += len(cached.Nodes) / len(pending)
	}
	require.Greater(t, feasiblePlanCount, 100)
}

// canPackMembers reports, by exhaustive search, whether cpuRequests fit nodes with freeCPUs.
func canPackMembers(cpuRequests, freeCPUs []int) bool {
	if len(cpuRequests) == 0 {
		return true
	}
	for i := range freeCPUs {
		freeCPUs[i] -= cpuRequests[0]
		fits := freeCPUs[i] >= 0 && canPackMembers(cpuRequests[1:], freeCPUs)
		freeCPUs[i] += cpuRequests[0]
		if fits {
			return true
		}
	}
	return false
}

func TestGangStartsIfExhaustiveSearchFindsNodes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	startedCount := 0
	const caseCount = 90
	for caseIndex := range caseCount {
		requests, freeCPUs := make([]int, 5), make([]int, 6)
		group, member := nativeGroupTemplate{minCount: len(requests)}, podTemplate{nativeGroup: "job", labels: "app: job"}
		switch caseIndex % 3 {
		case 0:
			group.topologyKey = "block"
		case 1:
			member.spec = formatPodAffinity("podAffinity", "block", "app: job")
		case 2:
			freeCPUs = freeCPUs[:3]
		}
		yaml := group.formatGroup("job")
		for i := range freeCPUs {
			freeCPUs[i] = 2 + random.IntN(5)
			yaml += formatRackNodes(fmt.Sprintf("%c%d:%d", 'a'+i/3, i, freeCPUs[i]))
		}
		for i := range requests {
			requests[i] = 1 + random.IntN(4)
			member.cpu = fmt.Sprint(requests[i])
			yaml += member.formatPods(fmt.Sprint("p", i), 1)
		}
		expected := canPackMembers(requests, freeCPUs[:3]) || canPackMembers(requests, freeCPUs[3:])
		simulator, pending := loadSimulator(t, yaml)
		outcome := simulator.Place(t.Context(), pending, placement.Options{})
		require.Equal(t, expected, outcome.AllPlaced(), yaml)
		for _, result := range outcome.Results {
			require.Equal(t, outcome.Results[0].Node < "b", result.Node < "b", yaml)
		}
		if expected {
			startedCount++
		}
	}
	require.InDelta(t, caseCount/2, startedCount, caseCount/3)
}
