package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestPodIsVictimIfOnlyItsGroupHasLowerPriority(t *testing.T) {
	member := placetest.NewPod("member", "cpu=1", placetest.WithNodeName("a"), placetest.WithPriority(5), placetest.WithSpec("schedulingGroup: {podGroupName: group}"))
	c := newTestCluster(t, "", placetest.NewNode("a", "cpu=1"), member)
	for groupPriority, expectedNode := range map[int]string{4: "a", 5: ""} {
		require.NoError(t, c.Set(placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf(
			"metadata: {namespace: ns, name: group}, spec: {schedulingPolicy: {basic: {}}, priority: %d}", groupPriority))))
		nodeName, _ := previewPreemption(t, c, placetest.NewPod("preemptor", "cpu=1", placetest.WithPriority(5)))
		assert.Equal(t, expectedNode, nodeName)
	}
}

func TestPreemptionConsidersNodesThatCandidatesExcludeForAResolvableReason(t *testing.T) {
	newEmptyNodeRule := newStatelessRuleConstructor(func(*placement.Attempt) placement.Steps {
		return placement.Steps{
			Pruning: &placement.Pruning{Candidates: func(int) ([]int, bool) { return nil, true }}, // Both nodes have a pod.
			Filter: func(node *placement.Node) (rejection placement.Reason) {
				if len(node.Pods()) > 0 {
					rejection.Code = "NotEmpty"
				}
				return rejection
			},
		}
	})
	registry := NewRegistry(featuregate.Default())
	require.NoError(t, registry.RegisterRule(placement.Definition{Name: "EmptyNode", New: newEmptyNodeRule}))
	profile, err := registry.Compile(placement.Selection{Predicates: []string{"EmptyNode"}})
	require.NoError(t, err)
	c, err := placement.NewCluster(profile)
	require.NoError(t, err)
	for nodeName, priority := range map[string]int32{"a": 9, "b": 1} {
		require.NoError(t, c.Set(placetest.NewNode(nodeName, "")))
		require.NoError(t, c.Set(placetest.NewPod(nodeName, "", placetest.WithNodeName(nodeName), placetest.WithPriority(priority))))
	}
	nodeName, _ := previewPreemption(t, c, placetest.NewPod("preemptor", "", placetest.WithPriority(5)))
	assert.Equal(t, "b", nodeName)
}
