package rules

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// The cluster under test keeps the lower bounds of its nodes across events, and shares the tier of
// a pod with similar pods. In the reference a Preempt step disables all bounds.
func TestCachedLowerBoundsDoNotChangeVictims(t *testing.T) {
	const nodeCount, podsPerNode = 8, 3
	teams := []string{"a", "b", "c"}
	evictionCount := 0
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 7))
		cluster, err := NewCluster()
		require.NoError(t, err)
		reference := newClusterWithoutLowerBounds(t)
		setObject := func(obj runtime.Object) {
			require.NoError(t, cluster.Set(obj))
			require.NoError(t, reference.Set(obj))
		}
		setRunningPod := func(index int) {
			requests := []string{"cpu=2", "cpu=2,memory=1", "cpu=2,example.com/gpu=1", "example.com/gpu=1"}[r.IntN(4)]
			pod := placetest.NewPod(fmt.Sprint("p", index), requests, inNamespace(teams[index%3]), placetest.WithNodeName(fmt.Sprint("n", index/podsPerNode)), placetest.WithPriority(r.Int32N(3)))
			pod.Status.StartTime = &metav1.Time{Time: time.Unix(r.Int64N(5), 0)}
			switch r.IntN(12) {
			case 0:
				pod.DeletionTimestamp = pod.Status.StartTime
			case 1, 2:
				pod.Labels = map[string]string{quota.LabelName: teams[r.IntN(3)]}
			case 3, 4:
				pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("group")}
			}
			setObject(pod)
		}
		for i := range nodeCount {
			setObject(placetest.NewNode(fmt.Sprint("n", i), "cpu=6,memory=9,example.com/gpu=3"))
		}
		for i := range nodeCount * podsPerNode {
			setRunningPod(i)
		}
		for step := range 40 {
			switch team := teams[r.IntN(3)]; {
			case step >= 10 && r.IntN(3) == 0: // The first searches have no VictimPolicy.
				minResourcesPrefix := []string{"cpu=", "memory=", "cpu=9,example.com/gpu="}[r.IntN(3)]
				setObject(newTestQuota(team, fmt.Sprint(minResourcesPrefix, r.IntN(20)), "cpu=99,memory=99,example.com/gpu=99"))
			case r.IntN(2) == 0:
				setObject(placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf(
					"metadata: {namespace: %s, name: group}, spec: {schedulingPolicy: {basic: {}}, priority: %d}", team, r.IntN(5)-1)))
			default:
				setRunningPod(r.IntN(nodeCount * podsPerNode))
			}
			preemptor := placetest.NewPod("preemptor", fmt.Sprintf("cpu=%d,example.com/gpu=%d", 4+r.IntN(3), r.IntN(3)), inNamespace(teams[r.IntN(3)]), placetest.WithPriority(1+r.Int32N(3)))
			expectedNode, expectedVictims := previewPreemption(t, reference, preemptor)
			node, victims := previewPreemption(t, cluster, preemptor)
			require.Equal(t, expectedNode, node, "seed %d, step %d", seed, step)
			require.Equal(t, expectedVictims, victims, "seed %d, step %d", seed, step)
			evictionCount += len(victims)
		}
	}
	require.Greater(t, evictionCount, 100)
}

// newClusterWithoutLowerBounds adds a rule that proposes no victims, so that all nodes are searched.
func newClusterWithoutLowerBounds(t *testing.T) *placement.Cluster {
	registry := NewRegistry(featuregate.Default())
	require.NoError(t, registry.RegisterRule(placement.Definition{Name: "NoProposal", New: newStatelessRuleConstructor(func(*placement.Attempt) placement.Steps {
		return placement.Steps{Preempt: func(*placement.Trial) []*placement.Pod { return nil }}
	})}))
	registry.InsertPredicateKeyToAlgorithmProviderMap("NoProposal")
	profile, err := registry.CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)
	cluster, err := placement.NewCluster(profile)
	require.NoError(t, err)
	return cluster
}

// previewPreemption places pod on a fork of cluster, and returns its node and its victims' names.
func previewPreemption(t *testing.T, cluster *placement.Cluster, pod *corev1.Pod) (nodeName string, victimNames []string) {
	result := placement.NewSimulator(cluster.Fork()).Place(t.Context(), []*corev1.Pod{pod}, placement.Options{Preempt: true}).Results[0]
	require.NoError(t, result.Err)
	for _, victim := range result.Victims {
		victimNames = append(victimNames, victim.Name)
	}
	return result.Node, victimNames
}
