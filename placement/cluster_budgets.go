package placement

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/kallot/kallot/internal/preemption"
)

// evictPod removes pod and charges its disruption budgets.
func (c *Cluster) evictPod(pod *Pod) {
	c.disruptionBudgets.RecordDisruption(c.owner, pod.Object)
	c.Remove(pod.Object)
	if grouper, ok := RuleOf[VictimGrouper](c); ok && !pod.isTerminating {
		grouper.RecordEviction(pod)
	}
}

// Evict removes pod and charges its PodDisruptionBudgets, as a simulated preemption does.
func (c *Cluster) Evict(pod *Pod) { c.evictPod(pod) }

// FindBudgetViolation returns the first of pods whose eviction, after those before it, the
// Eviction API would reject, and the exhausted budget. It returns nil if there is none.
func (c *Cluster) FindBudgetViolation(pods []*corev1.Pod) (*corev1.Pod, *policyv1.PodDisruptionBudget) {
	evictionCounts := map[*preemption.Budget]int{}
	for _, pod := range pods {
		for _, budget := range c.disruptionBudgets.ListMatching(pod) {
			evictionCounts[budget]++
			if evictionCounts[budget] > budget.RemainingDisruptions {
				return pod, budget.Object
			}
		}
	}
	return nil, nil
}
