package placement

import (
	"cmp"
	"slices"
	"sync/atomic"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/keys"
)

// A nodePodsByEvictionCost has the values that a costEstimator reads from one version of a node's pods, in
// contiguous memory. It is immutable, and retains no pod.
type nodePodsByEvictionCost struct {
	nodeGeneration uint64
	// victimPolicyRuleName is the name of the rule whose VictimPolicy has computed the tier keys, or "".
	victimPolicyRuleName       string
	hasPodsWithSchedulingGroup bool
	// sortedPods has the terminating pods first, and then the others by ascending priority and age.
	sortedPods []rankedPod
}

// A podRankingCache has the latest ranking of each node of a nodePage. Forks share it, and may
// fill it concurrently.
type podRankingCache [nodesPerPage]atomic.Pointer[nodePodsByEvictionCost]

type rankedPod struct {
	cpuRequest, memoryRequest int64
	ageRank                   int64
	// Pods with an equal nonzero evictionTierKey have equal results of VictimPolicy.EstimateTier. It is
	// zero if the pod shares its result with no other.
	evictionTierKey   unique.Handle[string]
	indexInNode       int32
	effectivePriority int32
	isTerminating     bool
}

func (p *rankedPod) hasEvictionTierKey() bool { return p.evictionTierKey != unique.Handle[string]{} }

// getUsage is CapacityCondition.getUsage for the pod, which is on node.
func (p *rankedPod) getUsage(capacity *CapacityCondition, node *Node) int64 {
	if capacity.GetUsage == nil {
		switch capacity.Resource {
		case corev1.ResourceCPU:
			return p.cpuRequest
		case corev1.ResourceMemory:
			return p.memoryRequest
		}
	}
	return capacity.getUsage(node.pods[p.indexInNode])
}

// getOrBuildRankedPods returns nodePodsByEvictionCost.sortedPods for a node of s.currentPreemptorAttempt.Cluster. The result is read-only.
func (s *victimSearch) getOrBuildRankedPods(node *Node) []rankedPod {
	c := s.currentPreemptorAttempt.Cluster
	cached := &c.pages[node.index/nodesPerPage].podEvictionRankings[node.index%nodesPerPage]
	ranking := cached.Load()
	if ranking == nil || !s.isRankingCurrent(ranking, node) {
		ranking = s.rankPods(node)
		cached.Store(ranking)
	}
	return ranking.sortedPods
}

func (s *victimSearch) isRankingCurrent(ranking *nodePodsByEvictionCost, node *Node) bool {
	if ranking.nodeGeneration != s.currentPreemptorAttempt.Cluster.getNodeGeneration(node.index) || s.policy != nil && ranking.victimPolicyRuleName != s.victimPolicyRuleNames[0] {
		return false
	}
	// A change of a PodGroup's priority does not change the generation of its pods' nodes.
	return !ranking.hasPodsWithSchedulingGroup || !slices.ContainsFunc(ranking.sortedPods, func(ranked rankedPod) bool {
		return ranked.effectivePriority != s.cluster.getEffectivePriority(node.pods[ranked.indexInNode])
	})
}

func (s *victimSearch) rankPods(node *Node) *nodePodsByEvictionCost {
	ranking := &nodePodsByEvictionCost{nodeGeneration: s.currentPreemptorAttempt.Cluster.getNodeGeneration(node.index), sortedPods: make([]rankedPod, len(node.pods))}
	var tierKeyBuffer keys.Key
	if s.policy != nil {
		ranking.victimPolicyRuleName = s.victimPolicyRuleNames[0]
	}
	for i, pod := range node.pods {
		ranked := &ranking.sortedPods[i]
		*ranked = rankedPod{
			cpuRequest: pod.Request(corev1.ResourceCPU), memoryRequest: pod.Request(corev1.ResourceMemory), ageRank: pod.ageRank,
			indexInNode: int32(i), effectivePriority: s.cluster.getEffectivePriority(pod), isTerminating: pod.isTerminating,
		}
		ranking.hasPodsWithSchedulingGroup = ranking.hasPodsWithSchedulingGroup || pod.hasSchedulingGroup
		if s.policy != nil && pod.reservingAttempt == nil && !pod.StandIn() { // The rule has observed the pod as bound.
			tierKeyBuffer = s.policy.AppendTierKey(tierKeyBuffer[:0].AppendInts(int64(ranked.effectivePriority)), pod)
			ranked.evictionTierKey = unique.Make(string(tierKeyBuffer))
		}
	}
	slices.SortFunc(ranking.sortedPods, compareRankedPods)
	return ranking
}

func compareRankedPods(a, b rankedPod) int {
	switch {
	case a.isTerminating == b.isTerminating:
		return cmp.Or(cmp.Compare(a.effectivePriority, b.effectivePriority), cmp.Compare(a.ageRank, b.ageRank))
	case a.isTerminating:
		return -1
	}
	return 1
}
