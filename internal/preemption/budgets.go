// Package preemption selects preemption victims: victim units, their order and cost,
// disruption budgets, and the search for the cheapest set. It evaluates feasibility
// only through callbacks, so every package that evicts pods shares it.
package preemption

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// A Budget is a PodDisruptionBudget with its compiled selector. It is immutable.
type Budget struct {
	Object *policyv1.PodDisruptionBudget
	// RemainingDisruptions is status.disruptionsAllowed minus the evictions since Object was set.
	// It is negative after a violation.
	RemainingDisruptions int

	selector labels.Selector
}

// Budgets tracks the remaining disruptions of PodDisruptionBudgets. It is a
// copy-on-write value (see package cow), and the zero value is empty.
type Budgets struct {
	indexKeysByName cow.Map[types.NamespacedName, budgetIndexKey]
	// budgetsByRequiredLabel indexes each budget by one label that its selector requires, so that a
	// lookup does not depend on the number of budgets.
	budgetsByRequiredLabel cow.Map[budgetIndexKey, cow.Map[string, *Budget]]
}

// A budgetIndexKey has an empty label if the selector has no matchLabels.
type budgetIndexKey struct{ namespace, label, value string }

// Len returns the number of budgets.
func (b *Budgets) Len() int { return b.indexKeysByName.Len() }

// Set adds or replaces pdb, and resets its remaining disruptions.
func (b *Budgets) Set(owner *cow.Owner, pdb *policyv1.PodDisruptionBudget) error {
	selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
	if err != nil {
		return fmt.Errorf("PodDisruptionBudget %s/%s: spec.selector: %w", pdb.Namespace, pdb.Name, err)
	}
	b.Remove(owner, pdb)
	key := budgetIndexKey{namespace: pdb.Namespace}
	if s := pdb.Spec.Selector; s != nil {
		key = b.chooseLeastUsedIndexKey(key, s.MatchLabels)
	}
	b.indexKeysByName.Set(owner, getBudgetName(pdb), key)
	b.budgetsByRequiredLabel.EditOrAdd(owner, key).Set(owner, pdb.Name, &Budget{pdb, int(pdb.Status.DisruptionsAllowed), selector})
	return nil
}

// chooseLeastUsedIndexKey returns the key of the label under which the fewest budgets are indexed.
func (b *Budgets) chooseLeastUsedIndexKey(best budgetIndexKey, matchLabels map[string]string) budgetIndexKey {
	bestCount := -1
	for _, label := range slices.Sorted(maps.Keys(matchLabels)) {
		key := budgetIndexKey{best.namespace, label, matchLabels[label]}
		if indexed, _ := b.budgetsByRequiredLabel.Get(key); bestCount < 0 || indexed.Len() < bestCount {
			best, bestCount = key, indexed.Len()
		}
	}
	return best
}

// Remove deletes the budget with the namespace and name of pdb.
func (b *Budgets) Remove(owner *cow.Owner, pdb *policyv1.PodDisruptionBudget) {
	key, ok := b.indexKeysByName.Get(getBudgetName(pdb))
	if !ok {
		return
	}
	b.indexKeysByName.Delete(owner, getBudgetName(pdb))
	indexed := b.budgetsByRequiredLabel.EditOrAdd(owner, key)
	indexed.Delete(owner, pdb.Name)
	if indexed.Len() == 0 {
		b.budgetsByRequiredLabel.Delete(owner, key)
	}
}

func getBudgetName(pdb *policyv1.PodDisruptionBudget) types.NamespacedName {
	return types.NamespacedName{Namespace: pdb.Namespace, Name: pdb.Name}
}

// ListMatching returns the budgets against which the eviction API counts pod, sorted by
// name. It omits a budget that lists pod in status.disruptedPods, since
// status.disruptionsAllowed already accounts for it.
func (b *Budgets) ListMatching(pod *corev1.Pod) (matching []*Budget) {
	if b.Len() == 0 {
		return nil
	}
	appendIndexed := func(label, value string) {
		indexed, _ := b.budgetsByRequiredLabel.Get(budgetIndexKey{pod.Namespace, label, value})
		for _, budget := range indexed.All() {
			if _, isDisrupted := budget.Object.Status.DisruptedPods[pod.Name]; !isDisrupted && budget.selector.Matches(labels.Set(pod.Labels)) {
				matching = append(matching, budget)
			}
		}
	}
	appendIndexed("", "")
	for label, value := range pod.Labels {
		if label != "" {
			appendIndexed(label, value)
		}
	}
	slices.SortFunc(matching, func(x, y *Budget) int { return cmp.Compare(x.Object.Name, y.Object.Name) })
	return matching
}

// ListMatchingForPreemption is ListMatching as kube-scheduler's preemption applies it: a pod
// without labels has no budget, and an empty selector matches no pod.
func (b *Budgets) ListMatchingForPreemption(pod *corev1.Pod) []*Budget {
	if len(pod.Labels) == 0 {
		return nil
	}
	return slices.DeleteFunc(b.ListMatching(pod), func(budget *Budget) bool { return budget.selector.Empty() })
}

// RecordDisruption decrements the remaining disruptions of the budgets that match pod. A
// terminating pod is not charged, since it no longer counts as healthy.
func (b *Budgets) RecordDisruption(owner *cow.Owner, pod *corev1.Pod) {
	if pod.DeletionTimestamp != nil {
		return
	}
	for _, budget := range b.ListMatching(pod) {
		key, _ := b.indexKeysByName.Get(getBudgetName(budget.Object))
		b.budgetsByRequiredLabel.EditOrAdd(owner, key).Set(owner, budget.Object.Name, &Budget{budget.Object, budget.RemainingDisruptions - 1, budget.selector})
	}
}
