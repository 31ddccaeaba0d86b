package peers

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// A nodeResults is a scheduler's result for one pod, by node name: the first rule that
// rejects the node, or else its total score.
type nodeResults struct {
	RejectingRulesByNode map[string]string
	ScoresByNode         map[string]int64
}

func (u *kubeScheduler) evaluatePod(t *testing.T, pod *corev1.Pod) nodeResults {
	require.NoError(t, u.Cache.UpdateSnapshot(discardLogger, u.snapshot))
	nodes, err := u.snapshot.NodeInfos().List()
	require.NoError(t, err)
	results, state := nodeResults{map[string]string{}, map[string]int64{}}, framework.NewCycleState()
	_, status, _ := u.framework.RunPreFilterPlugins(t.Context(), state, pod)
	require.NoError(t, status.AsError())
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node fwk.NodeInfo) bool {
		status := u.framework.RunFilterPlugins(t.Context(), state, pod, node)
		if status.IsRejected() {
			results.RejectingRulesByNode[node.Node().Name] = status.Plugin()
			return true
		}
		require.NoError(t, status.AsError())
		return false
	})
	if len(nodes) == 0 {
		return results
	}
	require.NoError(t, u.framework.RunPreScorePlugins(t.Context(), state, pod, nodes).AsError())
	scores, status := u.framework.RunScorePlugins(t.Context(), state, pod, nodes)
	require.NoError(t, status.AsError())
	for _, score := range scores {
		results.ScoresByNode[score.Name] = score.TotalScore
	}
	return results
}

func evaluateWithKallot(t *testing.T, cluster *placement.Cluster, pod *corev1.Pod) nodeResults {
	attempt, err := cluster.Prepare(t.Context(), pod)
	require.NoError(t, err)
	results := nodeResults{map[string]string{}, map[string]int64{}}
	nodes := slices.DeleteFunc(slices.Collect(cluster.Nodes()), func(node *placement.Node) bool {
		rule, reason := attempt.Filter(node)
		if reason.Refused() {
			results.RejectingRulesByNode[node.Name()] = rule
		}
		return reason.Refused()
	})
	scores, err := attempt.Score(nodes)
	require.NoError(t, err)
	for i, node := range nodes {
		results.ScoresByNode[node.Name()] = scores[i]
	}
	return results
}

// maybeAddRandomRequestVariant adds the forms of resource requests that the generator omits.
func maybeAddRandomRequestVariant(r placetest.RandomObjectGenerator, pod *corev1.Pod) *corev1.Pod {
	specVariants := []string{
		`initContainers: [{name: init, resources: {requests: {cpu: 1500m}}}]`,
		`initContainers: [{name: side, restartPolicy: Always, resources: {requests: {memory: 700Mi}}, ports: [{hostPort: 80}]}, {name: init, resources: {requests: {memory: 2Gi}}}]`,
		`initContainers: [{name: side, restartPolicy: Always}]`,
		`overhead: {cpu: 130m, memory: 77Mi}`,
		`resources: {requests: {cpu: 2100m}}`,
		`resources: {requests: {cpu: 2, memory: 3Gi}}`,
	}
	if i := r.IntN(3 * len(specVariants)); i < len(specVariants) {
		placetest.WithSpec(specVariants[i])(pod)
	}
	return pod
}

// TestPlacementMatchesInTreePlugins fills random clusters, and compares the results of
// both implementations for every pod on every node.
func TestPlacementMatchesInTreePlugins(t *testing.T) {
	const allResources = "[{name: cpu, weight: 3}, {name: memory, weight: 1}, {name: example.com/gpu, weight: 5}]"
	rejectionCountsByRule, distinctScores := map[string]int{}, map[int64]bool{}
	for name, pluginConfig := range map[string]string{
		"default": "",
		"most":    "  - {name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated, resources: " + allResources + "}}}",
		"ratio": "  - {name: NodeResourcesFit, args: {scoringStrategy: {type: RequestedToCapacityRatio, resources: " + allResources +
			", requestedToCapacityRatio: {shape: [{utilization: 10, score: 0}, {utilization: 70, score: 10}, {utilization: 100, score: 3}]}}}}",
		"balance": "  - {name: NodeResourcesBalancedAllocation, args: {resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}, {name: example.com/gpu, weight: 1}]}}",
		"ignored": "  - {name: NodeResourcesFit, args: {ignoredResourceGroups: [example.com]}}",
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(40) {
				for _, results := range compareOnRandomCluster(t, commonPluginsConfigPrefix+pluginConfig, seed) {
					for _, rule := range results.RejectingRulesByNode {
						rejectionCountsByRule[rule]++
					}
					for _, score := range results.ScoresByNode {
						distinctScores[score] = true
					}
				}
			}
		})
	}
	// The comparison is only meaningful if every rule rejected some nodes.
	for _, rule := range []string{"NodeUnschedulable", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "PodTopologySpread", "InterPodAffinity"} {
		assert.Greater(t, rejectionCountsByRule[rule], 100, rule)
	}
	assert.Greater(t, len(distinctScores), 300)
}

func compareOnRandomCluster(t *testing.T, configuration string, seed uint64) (results []nodeResults) {
	r := placetest.NewRandomObjectGenerator(seed)
	kallot := newKallotCluster(t, configuration)
	upstream := newKubeScheduler(t, configuration)
	setObject := func(object runtime.Object) {
		require.NoError(t, kallot.Set(object))
		require.NoError(t, upstream.AddObject(object))
	}
	for _, name := range []string{"ns", "other"} {
		setObject(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}}})
	}
	nodeCount := 2 + r.IntN(20)
	for i := range nodeCount {
		setObject(r.NewNode(fmt.Sprint("n", i)))
	}
	for i := range 3 * nodeCount {
		pod := maybeAddRandomRequestVariant(r, r.NewPod(fmt.Sprint("p", i)))
		expected := upstream.evaluatePod(t, pod)
		if !assert.Equal(t, expected, evaluateWithKallot(t, kallot, pod)) {
			text, _ := yaml.Marshal(pod)
			t.Fatalf("seed %d, pod:\n%s", seed, text)
		}
		results = append(results, expected)
		// Other schedulers and kubelets can bind pods to nodes where they do not fit.
		if node := r.PickName("n", nodeCount); expected.RejectingRulesByNode[node] == "" || r.IntN(4) == 0 {
			setObject(copyWithNodeName(pod, node))
		}
	}
	return results
}
