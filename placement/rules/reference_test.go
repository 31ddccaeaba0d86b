package rules

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// referenceScheduler is an unoptimized implementation of the standard rules on API
// objects, for the single-container pods of placetest.RandomObjectGenerator.
type referenceScheduler struct {
	nodes     []*corev1.Node // sorted by name
	boundPods []*corev1.Pod
}

func getPodMilliRequest(pod *corev1.Pod, name corev1.ResourceName, useNonZeroDefaults bool) int64 {
	q, ok := pod.Spec.Containers[0].Resources.Requests[name]
	if !ok && useNonZeroDefaults {
		return map[corev1.ResourceName]int64{"cpu": 100, "memory": 200 << 20 * 1000}[name]
	}
	return q.MilliValue()
}

func (w *referenceScheduler) listPodsOnNode(node *corev1.Node) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(w.boundPods), func(p *corev1.Pod) bool { return p.Spec.NodeName != node.Name })
}

func (w *referenceScheduler) getUsedAndAllocatable(node *corev1.Node, name corev1.ResourceName, useNonZeroDefaults bool) (used, allocatable int64) {
	for _, p := range w.listPodsOnNode(node) {
		used += getPodMilliRequest(p, name, useNonZeroDefaults)
	}
	q := node.Status.Allocatable[name]
	return used, q.MilliValue()
}

func countUntoleratedTaints(pod *corev1.Pod, taints []corev1.Taint, isPreferNoSchedule bool) (n int64) {
	for _, taint := range taints {
		if (taint.Effect == corev1.TaintEffectPreferNoSchedule) == isPreferNoSchedule &&
			!slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, false) }) {
			n++
		}
	}
	return n
}

func matchesNodeAffinity(pod *corev1.Pod, node *corev1.Node) bool {
	ok, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return ok
}

func matchesSelector(selector *metav1.LabelSelector, objectLabels map[string]string) bool {
	s, _ := metav1.LabelSelectorAsSelector(selector)
	return s.Matches(labels.Set(objectLabels))
}

func matchesTerm(term corev1.PodAffinityTerm, termPod, other *corev1.Pod) bool {
	inNamespaces := slices.Contains(term.Namespaces, other.Namespace) ||
		matchesSelector(term.NamespaceSelector, map[string]string{corev1.LabelMetadataName: other.Namespace}) ||
		term.Namespaces == nil && term.NamespaceSelector == nil && termPod.Namespace == other.Namespace
	return inNamespaces && matchesSelector(term.LabelSelector, other.Labels)
}

// listPodsInDomain returns the pods in the node's domain.
func (w *referenceScheduler) listPodsInDomain(node *corev1.Node, key string) (pods []*corev1.Pod) {
	value, has := node.Labels[key]
	for _, other := range w.nodes {
		if v, ok := other.Labels[key]; has && ok && v == value {
			pods = append(pods, w.listPodsOnNode(other)...)
		}
	}
	return pods
}

// findRejectingRule returns the first rule that rejects node, or "".
func (w *referenceScheduler) findRejectingRule(pod *corev1.Pod, node *corev1.Node) string {
	switch {
	case node.Spec.Unschedulable && countUntoleratedTaints(pod, []corev1.Taint{{Key: corev1.TaintNodeUnschedulable, Effect: "NoSchedule"}}, false) > 0:
		return "NodeUnschedulable"
	case countUntoleratedTaints(pod, node.Spec.Taints, false) > 0:
		return "TaintToleration"
	case !matchesNodeAffinity(pod, node):
		return "NodeAffinity"
	case slices.ContainsFunc(w.listPodsOnNode(node), func(other *corev1.Pod) bool { return haveConflictingPorts(pod, other) }):
		return "NodePorts"
	case !w.fitsResources(pod, node):
		return "NodeResourcesFit"
	case !w.satisfiesSpread(pod, node):
		return "PodTopologySpread"
	case !w.satisfiesAffinity(pod, node) || w.violatesAntiAffinity(pod, node):
		return "InterPodAffinity"
	}
	return ""
}

func haveConflictingPorts(a, b *corev1.Pod) bool {
	p, q := a.Spec.Containers[0].Ports, b.Spec.Containers[0].Ports
	return len(p) > 0 && len(q) > 0 && p[0].Protocol == q[0].Protocol && (p[0].HostIP == q[0].HostIP || p[0].HostIP == "" || q[0].HostIP == "")
}

func (w *referenceScheduler) fitsResources(pod *corev1.Pod, node *corev1.Node) bool {
	for name, q := range pod.Spec.Containers[0].Resources.Requests {
		if used, allocatable := w.getUsedAndAllocatable(node, name, false); !q.IsZero() && used+q.MilliValue() > allocatable {
			return false
		}
	}
	return int64(len(w.listPodsOnNode(node))) < node.Status.Allocatable.Pods().Value()
}

func (w *referenceScheduler) satisfiesSpread(pod *corev1.Pod, node *corev1.Node) bool {
	hardConstraints := slices.DeleteFunc(slices.Clone(pod.Spec.TopologySpreadConstraints), func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.ScheduleAnyway
	})
	hasTopologyLabels := func(n *corev1.Node) bool {
		return !slices.ContainsFunc(hardConstraints, func(c corev1.TopologySpreadConstraint) bool { return !labels.Set(n.Labels).Has(c.TopologyKey) })
	}
	for _, c := range hardConstraints {
		podCountsByDomain, minPodCount := map[string]int32{}, int32(math.MaxInt32)
		for _, n := range w.nodes {
			if !hasTopologyLabels(n) || *cmp.Or(c.NodeAffinityPolicy, new(corev1.NodeInclusionPolicyHonor)) == "Honor" && !matchesNodeAffinity(pod, n) ||
				*cmp.Or(c.NodeTaintsPolicy, new(corev1.NodeInclusionPolicyIgnore)) == "Honor" && countUntoleratedTaints(pod, n.Spec.Taints, false) > 0 {
				continue
			}
			podCountsByDomain[n.Labels[c.TopologyKey]] += int32(len(slices.DeleteFunc(w.listPodsOnNode(n), func(p *corev1.Pod) bool {
				return p.Namespace != pod.Namespace || !matchesSelector(c.LabelSelector, p.Labels) || c.LabelSelector.Size() == 0
			})))
		}
		for _, count := range podCountsByDomain {
			minPodCount = min(minPodCount, count)
		}
		if len(podCountsByDomain) < int(*cmp.Or(c.MinDomains, new(int32(1)))) {
			minPodCount = 0
		}
		podCountAfterPlacement := podCountsByDomain[node.Labels[c.TopologyKey]]
		if matchesSelector(c.LabelSelector, pod.Labels) {
			podCountAfterPlacement++
		}
		if !hasTopologyLabels(node) || podCountAfterPlacement-minPodCount > c.MaxSkew {
			return false
		}
	}
	return true
}

func (w *referenceScheduler) satisfiesAffinity(pod *corev1.Pod, node *corev1.Node) bool {
	terms, _ := getRequiredPodAffinityTerms(pod)
	isAffinityTarget := func(other *corev1.Pod) bool {
		return !slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return !matchesTerm(t, pod, other) })
	}
	matchesInDomain, matchesInCluster := true, false
	for _, t := range terms {
		if !labels.Set(node.Labels).Has(t.TopologyKey) {
			return false
		}
		matchesInDomain = matchesInDomain && slices.ContainsFunc(w.listPodsInDomain(node, t.TopologyKey), isAffinityTarget)
		for _, n := range w.nodes {
			matchesInCluster = matchesInCluster || labels.Set(n.Labels).Has(t.TopologyKey) && slices.ContainsFunc(w.listPodsOnNode(n), isAffinityTarget)
		}
	}
	return matchesInDomain || !matchesInCluster && isAffinityTarget(pod)
}

func (w *referenceScheduler) violatesAntiAffinity(pod *corev1.Pod, node *corev1.Node) bool {
	for _, key := range []string{"zone", corev1.LabelHostname} {
		hasAntiAffinity := func(a, b *corev1.Pod) bool {
			_, terms := getRequiredPodAffinityTerms(a)
			return slices.ContainsFunc(terms, func(t corev1.PodAffinityTerm) bool { return t.TopologyKey == key && matchesTerm(t, a, b) })
		}
		if slices.ContainsFunc(w.listPodsInDomain(node, key), func(other *corev1.Pod) bool { return hasAntiAffinity(pod, other) || hasAntiAffinity(other, pod) }) {
			return true
		}
	}
	return false
}

func (w *referenceScheduler) scoreResources(pod *corev1.Pod, node *corev1.Node) int64 {
	var leastAllocatedScoreSum, resourceCount, requested int64
	var utilizationsWithoutPod, utilizationsWithPod []float64
	for _, name := range []corev1.ResourceName{"cpu", "memory"} {
		requested += getPodMilliRequest(pod, name, false)
		if nonZeroUsed, allocatable := w.getUsedAndAllocatable(node, name, true); allocatable > 0 {
			leastAllocatedScoreSum, resourceCount = leastAllocatedScoreSum+max(allocatable-nonZeroUsed-getPodMilliRequest(pod, name, true), 0)*100/allocatable, resourceCount+1
			used, _ := w.getUsedAndAllocatable(node, name, false)
			utilizationsWithoutPod, utilizationsWithPod = append(utilizationsWithoutPod, min(float64(used)/float64(allocatable), 1)), append(utilizationsWithPod, min(float64(used+getPodMilliRequest(pod, name, false))/float64(allocatable), 1))
		}
	}
	computeBalance := func(utilizations []float64) int64 {
		return int64((1 - math.Abs((utilizations[0]-utilizations[len(utilizations)-1])/2)) * 100)
	}
	if requested == 0 {
		return leastAllocatedScoreSum / resourceCount
	}
	return leastAllocatedScoreSum/resourceCount + 50 + (50+computeBalance(utilizationsWithPod)-computeBalance(utilizationsWithoutPod))/2
}

// evaluateNodes returns the rejecting rule of each node, and the feasible nodes with
// their scores.
func (w *referenceScheduler) evaluateNodes(pod *corev1.Pod) (rejectingRules, feasibleNodeNames []string, scores []int64) {
	var untoleratedTaintCounts, nodeAffinityScores []int64
	for _, node := range w.nodes {
		rejectingRules = append(rejectingRules, w.findRejectingRule(pod, node))
		if rejectingRules[len(rejectingRules)-1] != "" {
			continue
		}
		preferred, _ := nodeaffinity.NewPreferredSchedulingTerms(cmp.Or(pod.Spec.Affinity.NodeAffinity, &corev1.NodeAffinity{}).PreferredDuringSchedulingIgnoredDuringExecution)
		feasibleNodeNames, scores = append(feasibleNodeNames, node.Name), append(scores, w.scoreResources(pod, node))
		untoleratedTaintCounts, nodeAffinityScores = append(untoleratedTaintCounts, countUntoleratedTaints(pod, node.Spec.Taints, true)), append(nodeAffinityScores, preferred.Score(node))
	}
	for i := range scores {
		scores[i] += 3*(100-100*untoleratedTaintCounts[i]/max(slices.Max(untoleratedTaintCounts), 1)) + 2*(100*nodeAffinityScores[i]/max(slices.Max(nodeAffinityScores), 1))
	}
	return rejectingRules, feasibleNodeNames, scores
}

// requireSameEvaluation compares the results for each node, and returns those of the
// reference.
func requireSameEvaluation(t *testing.T, w *referenceScheduler, c *placement.Cluster, pod *corev1.Pod) (rejectingRules, feasibleNodeNames []string, scores []int64) {
	rejectingRules, feasibleNodeNames, scores = w.evaluateNodes(pod)
	a, err := c.Prepare(t.Context(), pod)
	require.NoError(t, err)
	var passed []*placement.Node
	for i, node := range slices.Collect(c.Nodes()) {
		rule, _ := a.Filter(node)
		require.Equal(t, rejectingRules[i], rule)
		if rule == "" {
			passed = append(passed, node)
		}
	}
	actual, err := a.Score(passed)
	require.NoError(t, err)
	require.True(t, slices.Equal(scores, actual), "expected %v, actual %v", scores, actual)
	return rejectingRules, feasibleNodeNames, scores
}

// TestStandardRulesMatchReference places, removes and replaces objects at random. Every
// filter result and score must equal the reference's. So must the selected node, except
// with a hint or first fit, where it must be feasible.
func TestStandardRulesMatchReference(t *testing.T) {
	modes := []placement.Options{{NoHints: true}, {NoHints: true}, {NoHints: true, NoCache: true}, {}, {FirstFit: true}}
	nodeCountsByRejectingRule := map[string]int{}
	for seed := range uint64(25) {
		r := placetest.NewRandomObjectGenerator(seed)
		w := new(referenceScheduler)
		options := modes[seed%5]
		c := newTestCluster(t, "")
		s := placement.NewSimulator(c)
		for i := range 12 + seed%2*12 {
			w.nodes = append(w.nodes, r.NewNode(fmt.Sprintf("n%c", 'a'+i)))
		}
		for _, i := range r.Perm(len(w.nodes)) {
			require.NoError(t, c.Set(w.nodes[i]))
		}
		for range 100 {
			// Few distinct pods and names, so that cached results and hints are reused.
			pod := placetest.NewRandomObjectGenerator(seed*100 + r.Uint64N(12)).NewPod(r.PickName("p", 50))
			if storedPod := c.Pod(pod.UID); storedPod != nil && storedPod.NodeName() != "" {
				c.Remove(pod) // removing any other would empty the cache
			}
			w.boundPods = slices.DeleteFunc(w.boundPods, func(p *corev1.Pod) bool { return p.UID == pod.UID })
			if i := r.IntN(5 * len(w.nodes)); i < len(w.nodes) {
				w.nodes[i] = r.NewNode(w.nodes[i].Name)
				require.NoError(t, c.Set(w.nodes[i]))
			}
			rejectingRules, feasible, scores := requireSameEvaluation(t, w, c, pod)
			for _, rule := range rejectingRules {
				nodeCountsByRejectingRule[rule]++
			}
			result := s.Place(t.Context(), []*corev1.Pod{pod}, options).Results[0]
			require.NoError(t, result.Err)
			switch {
			case result.Node == "":
				require.True(t, len(feasible) == 0 || options.FirstFit, "seed %d: %v fit", seed, feasible)
				continue
			case options.NoHints:
				require.Equal(t, feasible[slices.Index(scores, slices.Max(scores))], result.Node, "seed %d", seed)
			}
			require.Contains(t, feasible, result.Node, "seed %d", seed)
			bound := pod.DeepCopy()
			bound.Spec.NodeName, w.boundPods = result.Node, append(w.boundPods, bound)
		}
	}
	require.Len(t, nodeCountsByRejectingRule, 8, "every rule has rejected a node: %v", nodeCountsByRejectingRule)
}
