package placement_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestCausesDescribeTheClusterAtTheRejection(t *testing.T) {
	var objects []runtime.Object
	for i := range 200 {
		node := placetest.NewNode(fmt.Sprintf("n%03d", i), fmt.Sprint("cpu=", 1+i%7))
		if i >= 50 {
			node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: "infra", Effect: corev1.TaintEffectNoSchedule}}
		}
		objects = append(objects, node)
	}
	s := newTestSimulator(t, objects...)
	rejection := s.Place(t.Context(), []*corev1.Pod{placetest.NewPod("p", "cpu=8")}, placement.Options{}).Results[0].Refusal
	s.Cluster().Remove(objects[6])
	require.Equal(t, "0/200 nodes fit: 150 node(s) had the untolerated taint dedicated=infra:NoSchedule, 50 Insufficient cpu", rejection.String())
	require.Equal(t, "[50 nodes, such as n006: Insufficient cpu (cpu: 8 requested, 7 free)"+
		" 150 nodes, such as n055: had the untolerated taint dedicated=infra:NoSchedule]", fmt.Sprint(rejection.ListCauses()))
}

func TestFirstFitNodesMatchesEquivalentOrderFunction(t *testing.T) {
	for seed := range uint64(10) {
		random := placetest.NewRandomObjectGenerator(seed)
		var objects []runtime.Object
		var pods []*corev1.Pod
		for i := range 60 {
			objects = append(objects, random.NewNode(fmt.Sprint("n", i)))
			pods = append(pods, random.NewPod(fmt.Sprint("p", i)), random.NewPod(fmt.Sprint("q", i)))
		}
		nodeIndexOptions := placement.Options{FirstFit: true}
		for index := 60; index >= 0; index-- { // No node has index 60.
			nodeIndexOptions.FirstFitNodeIndexes = append(nodeIndexOptions.FirstFitNodeIndexes, index)
		}
		orderFuncOptions := placement.Options{FirstFit: true, Order: func(a, b *placement.Node) int { return b.Index() - a.Index() }}
		expected := newTestSimulator(t, objects...).Place(t.Context(), pods, orderFuncOptions)
		require.Equal(t, formatPodPlacements(expected), formatPodPlacements(newTestSimulator(t, objects...).Place(t.Context(), pods, nodeIndexOptions)), "seed %d", seed)
	}
}
