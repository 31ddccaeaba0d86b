package rules

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestDrainWithPreemptionKeepsGangMinimums(t *testing.T) {
	const nodeCount, nodeCPUs = 4, 6
	memberVictimCount := 0
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 18))
		var objects []runtime.Object
		membersByGang := map[int][]*corev1.Pod{}
		for i := range nodeCount {
			node := fmt.Sprint("n", i)
			objects = append(objects, placetest.NewNode(node, fmt.Sprint("cpu=", nodeCPUs)))
			for free := nodeCPUs - r.IntN(2); free > 0; {
				cpuCount, gangIndex := 1+r.IntN(min(free, 3)), r.IntN(4)
				free -= cpuCount
				pod := newPriorityPod(fmt.Sprint(node, "-", free), node, int32(gangIndex), fmt.Sprint("cpu=", cpuCount), placetest.WithControllerOwner("ReplicaSet", fmt.Sprint(node, free)))
				objects = append(objects, pod)
				if gangIndex < 2 {
					membersByGang[gangIndex] = append(membersByGang[gangIndex], pod)
				}
			}
		}
		minimums := make([]int, 2)
		for gangIndex := range minimums {
			minimums[gangIndex] = max(len(membersByGang[gangIndex])-r.IntN(3), 1)
			for _, pod := range membersByGang[gangIndex] {
				setGangMembership(pod, fmt.Sprint("g", gangIndex), minimums[gangIndex])
			}
		}
		c, _ := loadDefaultCluster(t, objects)
		outcome, err := placement.NewSimulator(c).Drain(t.Context(), "n0", placement.Options{Preempt: true})
		require.NoError(t, err)
		for gangIndex, members := range membersByGang {
			running := slices.DeleteFunc(slices.Clone(members), func(pod *corev1.Pod) bool {
				return c.Pod(pod.UID) == nil || c.Pod(pod.UID).Object.Spec.NodeName == ""
			})
			require.True(t, len(running) == 0 || len(running) >= minimums[gangIndex], "seed %d: gang %d has %d members, and its minimum is %d", seed, gangIndex, len(running), minimums[gangIndex])
			require.True(t, outcome.AllPlaced() || len(running) == len(members), "seed %d: a failed drain has evicted a member", seed)
			memberVictimCount += len(members) - len(running)
		}
	}
	require.Greater(t, memberVictimCount, 100)
}

// cpuAndGPUs is an amount of two resources.
type cpuAndGPUs [2]int

func (a cpuAndGPUs) String() string { return fmt.Sprintf("cpu=%d,x.io/gpu=%d", a[0], a[1]) }

// A borrowingPod is a running pod of one of two victim groups.
type borrowingPod struct {
	nodeIndex, victimGroupIndex   int
	request                       cpuAndGPUs
	violatesPreemptorAntiAffinity bool
}

// canReclaim reports whether some order of evictions on nodeIndex frees shortfall and removes the pods with
// violatesPreemptorAntiAffinity, if each victim's group has an excess over its min in a resource that the victim uses.
func canReclaim(pods []borrowingPod, nodeIndex int, shortfall cpuAndGPUs, excessByVictimGroup [2]cpuAndGPUs) bool {
	if max(shortfall[0], shortfall[1]) <= 0 && !slices.ContainsFunc(pods, func(pod borrowingPod) bool { return pod.nodeIndex == nodeIndex && pod.violatesPreemptorAntiAffinity }) {
		return true
	}
	for i, pod := range pods {
		nextShortfall := shortfall
		nextExcess := excessByVictimGroup
		isEligible := false
		for resource, amount := range pod.request {
			isEligible = isEligible || amount > 0 && excessByVictimGroup[pod.victimGroupIndex][resource] > 0
			nextShortfall[resource] -= amount
			nextExcess[pod.victimGroupIndex][resource] -= amount
		}
		if pod.nodeIndex == nodeIndex && isEligible && canReclaim(slices.Concat(pods[:i], pods[i+1:]), nodeIndex, nextShortfall, nextExcess) {
			return true
		}
	}
	return false
}

func TestPodWithinQuotaMinIsPlacedIfEligibleVictimsAllowIt(t *testing.T) {
	const nodeCount = 3
	allocatable := cpuAndGPUs{8, 4}
	countsByResult := map[bool]int{}
	for seed := range uint64(400) {
		r := rand.New(rand.NewPCG(seed, 1750))
		request := cpuAndGPUs{3 + r.IntN(6), r.IntN(5)}
		objects := []runtime.Object{
			newTestQuota("ns", request.String(), "cpu=99,x.io/gpu=99"),
			newPriorityPod("p", "", -1, request.String(), placetest.WithSpec("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: "+
				"[{topologyKey: host, namespaceSelector: {}, labelSelector: {matchLabels: {conflict: 'true'}}}]}}")),
		}
		var pods []borrowingPod
		var excess [2]cpuAndGPUs
		var shortfalls [nodeCount]cpuAndGPUs
		for nodeIndex := range nodeCount {
			name, free := fmt.Sprint("n", nodeIndex), allocatable
			objects = append(objects, placetest.NewNode(name, allocatable.String(), "host="+name))
			for i := 0; i < 5 && free[0] > 0; i++ {
				pod := borrowingPod{nodeIndex, min(r.IntN(3), 1), cpuAndGPUs{1 + r.IntN(min(free[0], 3)), r.IntN(min(free[1], 2) + 1)}, r.IntN(5) == 0}
				for resource, amount := range pod.request {
					free[resource] -= amount
					excess[pod.victimGroupIndex][resource] += amount
				}
				pods = append(pods, pod)
				objects = append(objects, newPriorityPod(fmt.Sprint(name, "-", i), name, r.Int32N(3), pod.request.String(),
					inNamespace(fmt.Sprint("victim-group", pod.victimGroupIndex)), placetest.WithLabels(fmt.Sprint("conflict=", pod.violatesPreemptorAntiAffinity))))
			}
			shortfalls[nodeIndex] = cpuAndGPUs{request[0] - free[0], request[1] - free[1]}
		}
		for victimGroup := range excess {
			var minimum cpuAndGPUs
			for resource := range minimum {
				minimum[resource] = max((nodeCount*allocatable[resource]-request[resource])/2-r.IntN(2), 0) // no min is scaled
				excess[victimGroup][resource] -= minimum[resource]
			}
			objects = append(objects, newTestQuota(fmt.Sprint("victim-group", victimGroup), minimum.String(), "cpu=99,x.io/gpu=99"))
		}
		expectsPlacement := false
		for nodeIndex, shortfall := range shortfalls {
			expectsPlacement = expectsPlacement || canReclaim(pods, nodeIndex, shortfall, excess)
		}
		result := placeObjects(t, placement.Options{Preempt: true}, objects...)[0]
		require.Equal(t, expectsPlacement, result.Node != "", "seed %d: %v", seed, result.Refusal)
		countsByResult[expectsPlacement]++
	}
	require.Greater(t, min(countsByResult[true], countsByResult[false]), 20)
}

// canReclaimOnNodes reports whether evictions can free cpuShortfallPerNode CPUs on each of requiredNodeCount nodes.
// podCountsByNodeAndVictimGroup has the number of one-CPU pods of two victim groups, which may lose excessByVictimGroup pods.
func canReclaimOnNodes(podCountsByNodeAndVictimGroup [][2]int, cpuShortfallPerNode, requiredNodeCount int, excessByVictimGroup [2]int) bool {
	if requiredNodeCount == 0 || len(podCountsByNodeAndVictimGroup) < requiredNodeCount {
		return requiredNodeCount == 0
	}
	for firstVictimGroupVictimCount := range min(podCountsByNodeAndVictimGroup[0][0], excessByVictimGroup[0], cpuShortfallPerNode) + 1 {
		secondVictimGroupVictimCount := cpuShortfallPerNode - firstVictimGroupVictimCount
		if secondVictimGroupVictimCount <= min(podCountsByNodeAndVictimGroup[0][1], excessByVictimGroup[1]) && canReclaimOnNodes(podCountsByNodeAndVictimGroup[1:], cpuShortfallPerNode, requiredNodeCount-1, [2]int{excessByVictimGroup[0] - firstVictimGroupVictimCount, excessByVictimGroup[1] - secondVictimGroupVictimCount}) {
			return true
		}
	}
	return canReclaimOnNodes(podCountsByNodeAndVictimGroup[1:], cpuShortfallPerNode, requiredNodeCount, excessByVictimGroup)
}

// Each node fits one member, and there are more units than the search over all subsets takes.
func TestGangWithinQuotaMinIsPlacedIfVictimGroupsAllowIt(t *testing.T) {
	const (
		nodeCount  = 8
		nodeCPUs   = 5
		memberCPUs = 3
	)
	countsByResult := map[bool]int{}
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 4949))
		memberCount := 3 + r.IntN(5)
		objects := []runtime.Object{newTestQuota("ns", fmt.Sprint("cpu=", memberCount*memberCPUs), "cpu=99")}
		podCountsByNodeAndVictimGroup := make([][2]int, nodeCount)
		var usage [2]int
		for nodeIndex := range podCountsByNodeAndVictimGroup {
			name, firstVictimGroupPodCount := fmt.Sprint("n", nodeIndex), r.IntN(nodeCPUs+1)
			podCountsByNodeAndVictimGroup[nodeIndex] = [2]int{firstVictimGroupPodCount, nodeCPUs - firstVictimGroupPodCount}
			objects = append(objects, placetest.NewNode(name, fmt.Sprint("cpu=", nodeCPUs)))
			for victimGroup, podCount := range podCountsByNodeAndVictimGroup[nodeIndex] {
				usage[victimGroup] += podCount
				for i := range podCount {
					objects = append(objects, newPriorityPod(fmt.Sprint(name, "-", victimGroup, "-", i), name, r.Int32N(3), "cpu=1", inNamespace(fmt.Sprint("victim-group", victimGroup))))
				}
			}
		}
		requestedCPUs := memberCount * memberCPUs
		firstExcess := min(max(r.IntN(requestedCPUs+1), requestedCPUs-usage[1]), usage[0])
		excess := [2]int{firstExcess, requestedCPUs - firstExcess}
		for victimGroup := range excess {
			objects = append(objects, newTestQuota(fmt.Sprint("victim-group", victimGroup), fmt.Sprint("cpu=", usage[victimGroup]-excess[victimGroup]), "cpu=99"))
		}
		for i := range memberCount {
			objects = append(objects, newPriorityPod(fmt.Sprint("m", i), "", -1, fmt.Sprint("cpu=", memberCPUs), asGangMember("job", memberCount)))
		}
		expectsPlacement := canReclaimOnNodes(podCountsByNodeAndVictimGroup, memberCPUs, memberCount, excess)
		result := placeObjects(t, placement.Options{Preempt: true}, objects...)[0]
		require.Equal(t, expectsPlacement, result.Node != "", "seed %d: %v", seed, result.Refusal)
		countsByResult[expectsPlacement]++
	}
	require.Greater(t, countsByResult[true], 100)
}

// Each member needs a pod of the victim group "scarce", which may lose one pod too few.
func TestGangResultIsUnknownAtTheBacktrackingLimit(t *testing.T) {
	for memberCount, isUnknown := range map[int]bool{3: false, 30: true} {
		nodeCount := memberCount + 2
		objects := []runtime.Object{
			newTestQuota("ns", fmt.Sprint("cpu=", 3*memberCount), "cpu=999"),
			newTestQuota("scarce", fmt.Sprint("cpu=", 3*nodeCount-memberCount+1), "cpu=999"),
		}
		for nodeIndex := range nodeCount {
			name := fmt.Sprint("n", nodeIndex)
			objects = append(objects, placetest.NewNode(name, "cpu=5"), newTestQuota(name, "cpu=0", "cpu=999"))
			for i, victimGroup := range []string{"scarce", "scarce", "scarce", name, name} {
				objects = append(objects, newPriorityPod(fmt.Sprint(name, "-", i), name, 0, "cpu=1", inNamespace(victimGroup)))
			}
		}
		for i := range 2 * memberCount { // the second gang reuses the result of the first
			objects = append(objects, newPriorityPod(fmt.Sprint("m", i), "", -1, "cpu=3", asGangMember(fmt.Sprint("job", i/memberCount), memberCount)))
		}
		for _, result := range placeObjects(t, placement.Options{Preempt: true}, objects...) {
			require.Empty(t, result.Node)
			require.Equal(t, isUnknown, result.Refusal.IsUnknown(), "%d members: %v", memberCount, result.Refusal)
		}
	}
}
