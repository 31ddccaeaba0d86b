package rules

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// An interPodCase is a small random cluster whose preemptors have inter-pod constraints or differ
// in shape, with a model that shares no code with the search. Sets of running pods are bit masks.
type interPodCase struct {
	running, preemptors     []modelPod
	runningGangMemberMask   uint // a running gang at its minimum
	affinityTopologyKey     string
	antiAffinityTopologyKey string
	spreadTopologyKey       string
}

type modelPod struct {
	nodeIndex, cpuCount, priority int
	app                           string
	// allowedNodeMask is a bit mask, for a member.
	allowedNodeMask uint
}

const (
	modelNodeCount = 3
	modelNodeCPUs  = 7
)

func getModelDomainIndex(nodeIndex int, topologyKey string) int {
	if topologyKey == "zone" {
		return nodeIndex / 2
	}
	return nodeIndex
}

func newInterPodCase(r *rand.Rand, memberCount int, hasSeveralShapes bool) *interPodCase {
	pickString := func(keys ...string) string { return keys[r.IntN(len(keys))] }
	c := &interPodCase{affinityTopologyKey: pickString("", "host", "zone"), antiAffinityTopologyKey: pickString("", "", "", "host", "zone"), spreadTopologyKey: pickString("", "", "host", "zone")}
	for nodeIndex := range modelNodeCount {
		for freeCPUs, count := modelNodeCPUs, 0; freeCPUs > 0 && count < 3; count++ {
			pod := modelPod{nodeIndex: nodeIndex, cpuCount: 1 + r.IntN(min(freeCPUs, 3)), priority: r.IntN(7) / 2, app: pickString("db", "db", "job", "job", "noisy", "other")}
			freeCPUs -= pod.cpuCount
			if r.IntN(4) == 0 {
				c.runningGangMemberMask |= 1 << len(c.running)
			}
			c.running = append(c.running, pod)
		}
	}
	member := modelPod{cpuCount: 2 + r.IntN(4), app: "job", allowedNodeMask: 1<<modelNodeCount - 1}
	for range memberCount {
		if hasSeveralShapes {
			member.cpuCount, member.allowedNodeMask = 1+r.IntN(4), 1+r.UintN(1<<modelNodeCount-1)
		}
		c.preemptors = append(c.preemptors, member)
	}
	return c
}

func formatRequiredPodAffinity(field, topologyKey, app string) string {
	return fmt.Sprintf("%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: %s, labelSelector: {matchLabels: {app: %s}}}]}, ", field, topologyKey, app)
}

func (c *interPodCase) listObjects() (objects []runtime.Object) {
	for nodeIndex := range modelNodeCount {
		objects = append(objects, placetest.NewNode(fmt.Sprint("n", nodeIndex), fmt.Sprint("cpu=", modelNodeCPUs), fmt.Sprintf("host=n%d,zone=z%d", nodeIndex, getModelDomainIndex(nodeIndex, "zone"))))
	}
	for i, pod := range c.running {
		obj := newPriorityPod(fmt.Sprint(i), fmt.Sprint("n", pod.nodeIndex), int32(pod.priority), fmt.Sprint("cpu=", pod.cpuCount), placetest.WithLabels("app="+pod.app))
		if c.runningGangMemberMask&(1<<i) != 0 {
			setGangMembership(obj, "running", bits.OnesCount(c.runningGangMemberMask))
		}
		objects = append(objects, obj)
	}
	for i, member := range c.preemptors {
		var affinity, spread, hosts string
		for nodeIndex := range modelNodeCount {
			if member.allowedNodeMask&(1<<nodeIndex) != 0 {
				hosts += fmt.Sprintf("n%d,", nodeIndex)
			}
		}
		if c.affinityTopologyKey != "" {
			affinity += formatRequiredPodAffinity("podAffinity", c.affinityTopologyKey, "db")
		}
		if c.antiAffinityTopologyKey != "" {
			affinity += formatRequiredPodAffinity("podAntiAffinity", c.antiAffinityTopologyKey, "noisy")
		}
		if c.spreadTopologyKey != "" {
			spread = "{maxSkew: 1, topologyKey: " + c.spreadTopologyKey + ", whenUnsatisfiable: DoNotSchedule, nodeAffinityPolicy: Ignore, labelSelector: {matchLabels: {app: job}}}"
		}
		obj := newPriorityPod(fmt.Sprint("m", i), "", preemptorPriority, fmt.Sprint("cpu=", member.cpuCount), placetest.WithLabels("app=job"), placetest.WithSpec(
			"topologySpreadConstraints: ["+spread+"], affinity: {"+affinity+
				"nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: host, operator: In, values: ["+hosts+"]}]}]}}}"))
		if len(c.preemptors) > 1 {
			setGangMembership(obj, "pending", len(c.preemptors))
		}
		objects = append(objects, obj)
	}
	return objects
}

func (c *interPodCase) fitsNode(member modelPod, assignedPods []modelPod) bool {
	countPods := func(app, topologyKey string, nodeIndex int) (count int) {
		for _, pod := range assignedPods {
			if pod.app == app && getModelDomainIndex(pod.nodeIndex, topologyKey) == getModelDomainIndex(nodeIndex, topologyKey) {
				count++
			}
		}
		return count
	}
	usedCPUs, minJobCount := member.cpuCount, len(assignedPods)
	for _, pod := range assignedPods {
		if pod.nodeIndex == member.nodeIndex {
			usedCPUs += pod.cpuCount
		}
	}
	for nodeIndex := range modelNodeCount {
		minJobCount = min(minJobCount, countPods("job", c.spreadTopologyKey, nodeIndex))
	}
	return usedCPUs <= modelNodeCPUs && member.allowedNodeMask&(1<<member.nodeIndex) != 0 &&
		(c.affinityTopologyKey == "" || countPods("db", c.affinityTopologyKey, member.nodeIndex) > 0) &&
		(c.antiAffinityTopologyKey == "" || countPods("noisy", c.antiAffinityTopologyKey, member.nodeIndex) == 0) &&
		(c.spreadTopologyKey == "" || countPods("job", c.spreadTopologyKey, member.nodeIndex) == minJobCount)
}

// canPlace tries members in every order and on every node.
func (c *interPodCase) canPlace(members, assignedPods []modelPod) bool {
	for i, member := range members {
		for member.nodeIndex = range modelNodeCount {
			if c.fitsNode(member, assignedPods) && c.canPlace(slices.Concat(members[:i], members[i+1:]), append(slices.Clip(assignedPods), member)) {
				return true
			}
		}
	}
	return len(members) == 0
}

// computeCost returns the highest priority, the pod count and the whole-gang count of victimMask. It returns nil
// if the victims may not be evicted, or if the members do not fit without them.
func (c *interPodCase) computeCost(victimMask uint) []int {
	highestPriority, evictedMembers := -1, victimMask&c.runningGangMemberMask
	var remaining []modelPod
	for i, pod := range c.running {
		if victimMask&(1<<i) != 0 {
			highestPriority = max(highestPriority, pod.priority)
		} else {
			remaining = append(remaining, pod)
		}
	}
	if highestPriority >= preemptorPriority || evictedMembers != 0 && evictedMembers != c.runningGangMemberMask || !c.canPlace(c.preemptors, remaining) {
		return nil
	}
	return []int{highestPriority, bits.OnesCount(victimMask), min(int(evictedMembers), 1)}
}

// One pod must get the cheapest victims. A gang must get some whenever that is possible.
func TestPreemptionWithInterPodConstraintsMatchesExhaustiveSearch(t *testing.T) {
	caseCountsByKind := map[string]int{}
	seeds := []uint64{1361} // a victim is on a node that no member may use
	for seed := range uint64(450) {
		seeds = append(seeds, seed)
	}
	for _, seed := range seeds {
		r := rand.New(rand.NewPCG(seed, 18))
		c := newInterPodCase(r, 1+min(int(seed%3), 1)*(1+r.IntN(2)), seed%3 == 2)
		var expectedCost []int
		var evictableMask uint
		for victimMask := range uint(1) << len(c.running) {
			if cost := c.computeCost(victimMask); cost != nil && (expectedCost == nil || slices.Compare(cost, expectedCost) < 0) {
				expectedCost = cost
			}
		}
		for i, pod := range c.running {
			if pod.priority < preemptorPriority {
				evictableMask |= 1 << i
			}
		}
		var victimMask uint
		for _, result := range placeObjects(t, placement.Options{Preempt: true}, c.listObjects()...) {
			require.NoError(t, result.Err)
			require.Equal(t, expectedCost != nil, result.Node != "", "seed %d: %+v: %v", seed, c, result.Refusal)
			require.False(t, result.Refusal.IsUnknown(), "seed %d", seed)
			for _, victim := range result.Victims {
				victimMask |= 1 << (victim.Name[0] - '0')
			}
		}
		if expectedCost == nil {
			require.Zero(t, victimMask, "seed %d", seed)
			caseCountsByKind["infeasible"]++
			continue
		}
		require.NotNil(t, c.computeCost(victimMask), "seed %d", seed)
		if len(c.preemptors) == 1 {
			require.Equal(t, expectedCost, c.computeCost(victimMask), "seed %d: %+v", seed, c)
		}
		if victimMask != 0 && c.computeCost(evictableMask&^c.runningGangMemberMask) == nil && c.computeCost(evictableMask) == nil {
			caseCountsByKind[[]string{"pod", "replicas", "shapes"}[seed%3]]++ // it needs an eligible pod to stay
		}
	}
	for _, kind := range []string{"infeasible", "pod", "replicas", "shapes"} {
		require.Greater(t, caseCountsByKind[kind], 5, kind)
	}
}

// These nodes and quota groups have more candidates than the exact search takes.
func TestPreemptionKeepsTheCheapestPodIfAffinityNeedsIt(t *testing.T) {
	const otherPodCount = 19
	withAffinity := placetest.WithSpec("affinity: {" + formatRequiredPodAffinity("podAffinity", "host", "db") + "}")
	for name, tc := range map[string]struct {
		objects           []runtime.Object
		otherPodsNodeName string
	}{
		"node": {[]runtime.Object{placetest.NewNode("n1", "cpu=20", "host=n1"), newPriorityPod("p", "", 9, "cpu=4", withAffinity)}, "n1"},
		"gang": {[]runtime.Object{
			placetest.NewNode("n1", "cpu=20", "host=n1"),
			newPriorityPod("m0", "", 9, "cpu=2", withAffinity, asGangMember("pair", 2)), newPriorityPod("m1", "", 9, "cpu=2", withAffinity, asGangMember("pair", 2)),
		}, "n1"},
		"quota": {[]runtime.Object{
			placetest.NewNode("n1", "cpu=20", "host=n1"), placetest.NewNode("n2", "cpu=20", "host=n2"), newTestQuota("ns", "cpu=0", "cpu=20"),
			newPriorityPod("p", "", 9, "cpu=4", withAffinity),
		}, "n2"},
	} {
		objects := append(tc.objects, newPriorityPod("db", "n1", 0, "cpu=1", placetest.WithLabels("app=db")))
		for i := range otherPodCount {
			objects = append(objects, newPriorityPod(fmt.Sprint("x", 10+i), tc.otherPodsNodeName, 1, "cpu=1"))
		}
		require.Contains(t, simulateAndFormatPreemption(t, placement.Options{Preempt: true}, objects...), "] evict [x25 x26 x27 x28]", name)
	}
}

// Only 5+5 and 4+3+3 fit the two allowed nodes, which no order of one shape after another finds.
func TestGangOfSeveralShapesPreemptsForAnExactPacking(t *testing.T) {
	var objects []runtime.Object
	for i := range 3 {
		node := fmt.Sprint("n", i)
		objects = append(objects, placetest.NewNode(node, "cpu=11"))
		for j := range 11 {
			objects = append(objects, newPriorityPod(fmt.Sprint(node, "-", j), node, int32(j), "cpu=1"))
		}
	}
	for i, cpuCount := range []int{5, 5, 4, 3, 3} {
		objects = append(objects, newPriorityPod(fmt.Sprint("m", i), "", 10, fmt.Sprint("cpu=", cpuCount), asGangMember("job", 5)))
	}
	isAllowed := func(node *placement.Node) bool { return node.Name() != "n0" }
	victimCount := 0
	for _, result := range placeObjects(t, placement.Options{Preempt: true, Accept: isAllowed}, objects...) {
		require.Contains(t, []string{"n1", "n2"}, result.Node, result.Refusal)
		victimCount += len(result.Victims)
	}
	require.Equal(t, 20, victimCount)

	c, pending := loadDefaultCluster(t, objects)
	plan, err := c.PlanPreemption(t.Context(), pending, placement.PreemptionOptions{Accept: isAllowed})
	require.NoError(t, err)
	require.NotNil(t, plan)
	require.Len(t, plan.Victims, 20)
	require.NotContains(t, plan.Nodes, "n0")
}

// The first member alone would take both GPUs. With 100 victims, the search over their subsets
// reaches its limit.
func TestGangOfSeveralShapesPreemptsForAJointAllocation(t *testing.T) {
	for _, cpuCount := range []int{6, 100} {
		objects := []runtime.Object{
			placetest.NewNode("n1", fmt.Sprint("cpu=", cpuCount)), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 2), newTwoOrOneGPUClaimTemplate("ns"),
			placetest.NewNode("n2", "cpu=1"), newPriorityPod("unrelated", "n2", -1, "cpu=1"),
			newPriorityPod("m0", "", 9, fmt.Sprint("cpu=", cpuCount-2), placetest.WithGPUClaimTemplate(), asGangMember("pair", 2)),
			newPriorityPod("m1", "", 9, "cpu=1", placetest.WithGPUClaimTemplate(), asGangMember("pair", 2)),
		}
		for i := range cpuCount {
			objects = append(objects, newPriorityPod(fmt.Sprint("v", i), "n1", 0, "cpu=1"))
		}
		results := placeObjects(t, placement.Options{Preempt: true}, objects...)
		require.Equal(t, "n1 n1", results[0].Node+" "+results[1].Node, results[0].Refusal)
		require.Len(t, slices.Concat(results[0].Victims, results[1].Victims), cpuCount-1)
	}
}
