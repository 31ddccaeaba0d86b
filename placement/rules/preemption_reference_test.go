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

// A preemptionCase is a small random cluster, with a model of it that shares no code with
// the search. Sets of running pods are bit masks.
type preemptionCase struct {
	objects []runtime.Object
	running []runningPod
	// consumerMaskByNodeAndGPU has, by node, the consumers of each GPU.
	consumerMaskByNodeAndGPU                                  [caseNodeCount][caseGPUsPerNode]uint
	runningGangMemberMask                                     uint
	runningGangMinimum                                        int
	budgetMemberMask                                          uint
	allowedDisruptions                                        int
	preemptorCount                                            int
	cpusPerPreemptor, gpusPerPreemptor                        int
	usesQuotas                                                bool
	victimGroupCPUsAboveRuntimeQuota, victimGroupCPUsAboveMin int // its cpu usage minus each limit
}

type runningPod struct {
	*corev1.Pod
	nodeIndex, cpuCount int
}

const (
	caseNodeCount     = 3
	caseCPUsPerNode   = 6
	caseGPUsPerNode   = 3
	preemptorPriority = 3
)

func newPreemptionCase(seed uint64) *preemptionCase {
	r := rand.New(rand.NewPCG(seed, 18))
	c := &preemptionCase{preemptorCount: 1 + r.IntN(3), cpusPerPreemptor: 2 + r.IntN(3), gpusPerPreemptor: r.IntN(3), usesQuotas: r.IntN(3) == 0, allowedDisruptions: r.IntN(2)}
	c.objects = []runtime.Object{placetest.NewGPUClass(), placetest.NewGPUClaimTemplate("lender", max(c.gpusPerPreemptor, 1)), newTestDisruptionBudget("ns", "budget=true", c.allowedDisruptions)}
	usedCPUs := 0
	for nodeIndex := range caseNodeCount {
		name, firstPodIndex := fmt.Sprint("n", nodeIndex), len(c.running)
		c.objects = append(c.objects, placetest.NewNode(name, fmt.Sprint("cpu=", caseCPUsPerNode)), placetest.NewGPUSlice(name, caseGPUsPerNode))
		for free := caseCPUsPerNode; free > 0 && len(c.running) < firstPodIndex+3; {
			cpuCount := 1 + r.IntN(min(free, 4))
			free -= cpuCount
			usedCPUs += cpuCount
			c.addRunningPod(r, nodeIndex, cpuCount)
		}
		for gpu := range caseGPUsPerNode {
			var consumers []*corev1.Pod
			for range r.IntN(3) {
				if i := firstPodIndex + r.IntN(len(c.running)-firstPodIndex); c.consumerMaskByNodeAndGPU[nodeIndex][gpu]&(1<<i) == 0 {
					c.consumerMaskByNodeAndGPU[nodeIndex][gpu] |= 1 << i
					consumers = append(consumers, c.running[i].Pod)
				}
			}
			if len(consumers) > 0 {
				c.objects = append(c.objects, placetest.NewAllocatedClaimAndAddToPods(fmt.Sprint("gpu-", gpu), consumers...))
			}
		}
	}
	c.runningGangMinimum = 1 + r.IntN(3)
	for i, pod := range c.running {
		if c.runningGangMemberMask&(1<<i) != 0 {
			setGangMembership(pod.Pod, "running", c.runningGangMinimum)
		}
	}
	c.addPreemptors()
	if c.usesQuotas {
		total, requested := caseNodeCount*caseCPUsPerNode, c.preemptorCount*c.cpusPerPreemptor
		victimGroupMin := r.IntN(total - requested + 1)
		c.victimGroupCPUsAboveRuntimeQuota, c.victimGroupCPUsAboveMin = usedCPUs-(total-requested), usedCPUs-victimGroupMin
		c.objects = append(c.objects, newTestQuota("ns", fmt.Sprint("cpu=", victimGroupMin), "cpu=99"), newTestQuota("lender", fmt.Sprint("cpu=", total-victimGroupMin), "cpu=99"))
	}
	return c
}

func (c *preemptionCase) addRunningPod(r *rand.Rand, nodeIndex, cpuCount int) {
	bit := uint(1) << len(c.running)
	pod := placetest.NewPod(fmt.Sprint("p", len(c.running)), fmt.Sprint("cpu=", cpuCount), placetest.WithNodeName(fmt.Sprint("n", nodeIndex)), placetest.WithPriority(r.Int32N(preemptorPriority+1)))
	if r.IntN(4) == 0 {
		pod.Labels = map[string]string{"budget": "true"}
		c.budgetMemberMask |= bit
	}
	if r.IntN(3) == 0 {
		c.runningGangMemberMask |= bit
	}
	c.running = append(c.running, runningPod{pod, nodeIndex, cpuCount})
	c.objects = append(c.objects, pod)
}

func (c *preemptionCase) addPreemptors() {
	for i := range c.preemptorCount {
		pod := placetest.NewPod(fmt.Sprint("member", i), fmt.Sprint("cpu=", c.cpusPerPreemptor), inNamespace("lender"), placetest.WithPriority(preemptorPriority))
		if c.usesQuotas {
			pod.Spec.Priority = new(int32(-1)) // so that it can only reclaim
		}
		if c.gpusPerPreemptor > 0 {
			placetest.WithGPUClaimTemplate()(pod)
		}
		if c.preemptorCount > 1 {
			setGangMembership(pod, "pending", c.preemptorCount)
		}
		c.objects = append(c.objects, pod)
	}
}

func (c *preemptionCase) fitsWithout(victimMask uint) bool {
	slots := 0
	for nodeIndex := range caseNodeCount {
		freeCPUs, freeGPUs := caseCPUsPerNode, 0
		for _, pod := range c.listPods(^victimMask) {
			if pod.nodeIndex == nodeIndex {
				freeCPUs -= pod.cpuCount
			}
		}
		for _, consumerMask := range c.consumerMaskByNodeAndGPU[nodeIndex] {
			if consumerMask&^victimMask == 0 {
				freeGPUs++
			}
		}
		if c.gpusPerPreemptor > 0 {
			freeCPUs = min(freeCPUs, freeGPUs/c.gpusPerPreemptor*c.cpusPerPreemptor)
		}
		slots += freeCPUs / c.cpusPerPreemptor
	}
	return slots >= c.preemptorCount
}

func (c *preemptionCase) listPods(mask uint) (pods []runningPod) {
	for i, pod := range c.running {
		if mask&(1<<i) != 0 {
			pods = append(pods, pod)
		}
	}
	return pods
}

// computeCost returns violations, tier, highest priority, pods and whole gangs, or nil if
// the set may not be evicted.
func (c *preemptionCase) computeCost(victimMask uint) []int {
	pods, evictedMembers := c.listPods(victimMask), c.listPods(victimMask&c.runningGangMemberMask)
	wholeGangCount := 0
	quotaTier := 0
	highestPriority := -1
	freedCPUs := 0
	largestVictimUnitCPUs := 0
	if len(evictedMembers) > 0 && len(c.listPods(c.runningGangMemberMask&^victimMask)) < c.runningGangMinimum {
		if c.runningGangMemberMask&^victimMask != 0 {
			return nil
		}
		wholeGangCount = 1
		for _, pod := range evictedMembers {
			largestVictimUnitCPUs += pod.cpuCount
		}
	}
	for _, pod := range pods {
		highestPriority = max(highestPriority, int(*pod.Spec.Priority))
		freedCPUs += pod.cpuCount
		largestVictimUnitCPUs = max(largestVictimUnitCPUs, pod.cpuCount)
	}
	switch freedCPUsBeforeLastVictimUnit := freedCPUs - largestVictimUnitCPUs; {
	case len(pods) == 0:
	case !c.usesQuotas && highestPriority >= preemptorPriority, c.usesQuotas && freedCPUsBeforeLastVictimUnit >= c.victimGroupCPUsAboveMin:
		return nil
	case c.usesQuotas && freedCPUsBeforeLastVictimUnit >= c.victimGroupCPUsAboveRuntimeQuota:
		quotaTier = 1
	}
	return []int{max(len(c.listPods(victimMask&c.budgetMemberMask))-c.allowedDisruptions, 0), quotaTier, highestPriority, len(pods), wholeGangCount}
}

// Equal costs imply that no victim is redundant, and that the preemptors are placed whenever
// some eligible set of victims allows it.
func TestPreemptionCostMatchesExhaustiveSearch(t *testing.T) {
	countsByKind := map[string]int{}
	for seed := range uint64(400) {
		c := newPreemptionCase(seed)
		var expectedCost []int
		for victimMask := range uint(1) << len(c.running) {
			if cost := c.computeCost(victimMask); cost != nil && (expectedCost == nil || slices.Compare(cost, expectedCost) < 0) && c.fitsWithout(victimMask) {
				expectedCost = cost
			}
		}
		var victimMask uint
		for _, result := range placeObjects(t, placement.Options{Preempt: true}, c.objects...) {
			require.NoError(t, result.Err)
			require.Equal(t, expectedCost != nil, result.Node != "", "seed %d: %v", seed, result.Refusal)
			for _, victim := range result.Victims {
				victimMask |= 1 << slices.IndexFunc(c.running, func(pod runningPod) bool { return pod.UID == victim.UID })
			}
		}
		if expectedCost == nil {
			require.Zero(t, victimMask, "seed %d", seed)
			countsByKind["infeasible"]++
			continue
		}
		require.True(t, c.fitsWithout(victimMask), "seed %d", seed)
		require.Equal(t, expectedCost, c.computeCost(victimMask), "seed %d", seed)
		for index, kind := range map[int]string{0: "violation", 1: "above min", 4: "whole gang"} {
			countsByKind[kind] += min(expectedCost[index], 1)
		}
	}
	for _, kind := range []string{"infeasible", "violation", "above min", "whole gang"} {
		require.Greater(t, countsByKind[kind], 5, kind)
	}
}

// Victims are recreated as pending pods after each round, as their controllers would do.
func TestRepeatedPreemptionReachesFixedPoint(t *testing.T) {
	const maxRounds = 12
	evictionCount := 0
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 4949))
		objects := []runtime.Object{placetest.NewNode("n0", "cpu=6,example.com/gpu=4"), placetest.NewNode("n1", "cpu=6,example.com/gpu=4")}
		teams := []string{"a", "b", "c"}
		for _, team := range teams {
			objects = append(objects, newTestQuota(team, fmt.Sprintf("cpu=%d,example.com/gpu=%d", r.IntN(6), r.IntN(4)), "cpu=12,example.com/gpu=8"))
		}
		cluster, _ := loadDefaultCluster(t, objects)
		simulator := placement.NewSimulator(cluster)
		var pending []*corev1.Pod
		for wave := range 3 {
			for i := range 5 {
				requests := fmt.Sprintf("cpu=%d,example.com/gpu=%d", 1+r.IntN(3), r.IntN(3))
				pending = append(pending, placetest.NewPod(fmt.Sprint("p", wave, i), requests, inNamespace(teams[r.IntN(wave+1)]), placetest.WithPriority(r.Int32N(3))))
			}
			for round, isStable := 0, false; !isStable; round++ {
				require.Less(t, round, maxRounds, "seed %d", seed)
				var victims []*corev1.Pod
				pending, victims = runPreemptionRound(t, simulator, pending)
				evictionCount += len(victims)
				isStable = len(victims) == 0
			}
		}
	}
	require.Greater(t, evictionCount, 100)
}

func runPreemptionRound(t *testing.T, simulator *placement.Simulator, pending []*corev1.Pod) (stillPending, victims []*corev1.Pod) {
	for _, result := range simulator.Place(t.Context(), pending, placement.Options{Preempt: true}).Results {
		victims = append(victims, result.Victims...)
		if result.Node == "" && result.Refusal.Reason.Code != placement.CodeEvicted {
			stillPending = append(stillPending, result.Pod)
		}
	}
	for _, victim := range victims {
		recreated := victim.DeepCopy()
		recreated.Spec.NodeName = ""
		stillPending = append(stillPending, recreated)
	}
	return stillPending, victims
}
