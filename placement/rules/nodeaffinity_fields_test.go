package rules

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/placetest"
)

func TestMatchFieldsAgreeWithUpstream(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	newRequirements := func(keys ...string) (requirements []corev1.NodeSelectorRequirement) {
		for range rng.IntN(3) {
			requirements = append(requirements, corev1.NodeSelectorRequirement{
				Key: keys[rng.IntN(len(keys))], Values: []string{[]string{"a", "b"}[rng.IntN(2)]},
				Operator: []corev1.NodeSelectorOperator{corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn}[rng.IntN(2)],
			})
		}
		return requirements
	}
	node, countsByResult := placetest.NewNode("a", "", "zone=a"), map[bool]int{}
	for range 2000 {
		selector := &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, rng.IntN(4))}
		for i := range selector.NodeSelectorTerms {
			selector.NodeSelectorTerms[i] = corev1.NodeSelectorTerm{MatchExpressions: newRequirements("zone"), MatchFields: newRequirements(metav1.ObjectNameField, "unknown")}
		}
		parsed, err := parseNodeSelector(selector)
		require.NoError(t, err)
		expected := parsed.required.Match(node)
		require.Equal(t, expected, parsed.matchesNode(node), "%v", selector)
		countsByResult[expected]++
	}
	require.Greater(t, min(countsByResult[true], countsByResult[false]), 300)
}
