package preemption

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kallot/kallot/internal/cow"
)

// The reference tests every pod against every budget.
func TestBudgetViolationsMatchReference(t *testing.T) {
	r, violationCount := rand.New(rand.NewPCG(1, 1)), 0
	generateRandomValue := func() string { return strconv.Itoa(r.IntN(2)) }
	generateRandomLabels := func() map[string]string {
		return []map[string]string{nil, {"app": generateRandomValue()}, {"app": generateRandomValue(), "tier": generateRandomValue()}}[r.IntN(3)]
	}
	for range 300 {
		budgets := new(Budgets)
		owner := cow.NewOwner()
		latestPDBByName := map[string]*policyv1.PodDisruptionBudget{}
		for range r.IntN(10) {
			pdb := &policyv1.PodDisruptionBudget{
				ObjectMeta: metav1.ObjectMeta{Namespace: generateRandomValue(), Name: generateRandomValue() + generateRandomValue()},
				Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: generateRandomLabels()}},
				Status:     policyv1.PodDisruptionBudgetStatus{DisruptionsAllowed: r.Int32N(3), DisruptedPods: map[string]metav1.Time{generateRandomValue(): {}}},
			}
			require.NoError(t, budgets.Set(owner, pdb))
			latestPDBByName[pdb.Namespace+pdb.Name] = pdb
		}
		var units []*EvictionUnit
		for i := range 20 {
			pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: generateRandomValue(), Name: strconv.Itoa(i), Labels: generateRandomLabels()}}
			units = append(units, newRunningUnit([]Victim{{Pod: pod}}, nil, budgets))
		}
		expected := 0
		for _, pdb := range latestPDBByName {
			remaining, matchLabels := int(pdb.Status.DisruptionsAllowed), pdb.Spec.Selector.MatchLabels
			for _, pod := range ListPods(units) {
				_, isDisrupted := pdb.Status.DisruptedPods[pod.Name]
				if !isDisrupted && pod.Namespace == pdb.Namespace && len(matchLabels) > 0 && labels.SelectorFromSet(matchLabels).Matches(labels.Set(pod.Labels)) {
					remaining--
				}
			}
			expected += max(-remaining, 0)
		}
		cost, _ := NewSelection(PriorityPolicy(1)).EvaluateEviction(units)
		require.Equal(t, expected, cost.BudgetViolationCount)
		violationCount += expected
	}
	require.Greater(t, violationCount, 100)
}
