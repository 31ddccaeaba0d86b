package benchmarks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/quota"
)

// newDisruptionBudgets returns disruption budgets, ten in each namespace. The first ten
// are in that of the pods.
func newDisruptionBudgets(count int) (d quota.Disruptions) {
	for i := range count {
		budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "work"}}
		if i >= 10 {
			budget.Namespace = fmt.Sprint("team-", i/10)
		}
		budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": fmt.Sprint(i)}}
		d.Budgets = append(d.Budgets, budget)
	}
	return d
}

// One node is full of a borrower's pods of one core, and the lender needs four.
func BenchmarkQuotaReclaim(b *testing.B) {
	for _, c := range []struct{ podCount, budgetCount int }{{10, 0}, {110, 0}, {110, 1000}, {1100, 0}} {
		b.Run(fmt.Sprintf("pods=%d/budgets=%d/impl=kallot", c.podCount, c.budgetCount), func(b *testing.B) {
			coreCount, d := c.podCount, newDisruptionBudgets(c.budgetCount)
			ledger, err := quota.NewLedger(config.ElasticQuotaArgs{})
			require.NoError(b, err)
			require.NoError(b, ledger.SetNode(newQuotaNode(newQuotaResources(coreCount, 0))))
			for name, minCores := range map[string]int{"lender": coreCount, "borrower": 0} {
				spec := quota.ElasticQuotaSpec{Min: newQuotaResources(minCores, 0), Max: newQuotaResources(coreCount, 0)}
				require.NoError(b, ledger.SetQuota(&quota.ElasticQuota{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}))
			}
			freeCores := 0
			node := quota.NodeTrial{Remove: func(*corev1.Pod) { freeCores++ }, Restore: func(*corev1.Pod) { freeCores-- }, Fits: func() bool { return freeCores >= 4 }}
			for i := range coreCount {
				pod := newQuotaPod(fmt.Sprint("pod-", i), "borrower", newQuotaResources(1, 0))
				pod.Spec.NodeName, node.Pods = "cluster", append(node.Pods, pod.UID)
				require.NoError(b, ledger.SetPod(pod))
			}
			pod := prepareQuotaPods(b, ledger, []*corev1.Pod{newQuotaPod("new", "lender", newQuotaResources(4, 0))})[0]
			ledger.SetPrepared(pod)
			var victims quota.Victims
			b.ReportAllocs()
			for b.Loop() {
				victims, _ = ledger.Reclaim(pod, node, d)
			}
			require.Len(b, victims.Pods, 4)
		})
	}
}

// One tick of revocation in which most groups are over their runtime and overdue.
func BenchmarkQuotaRevoke(b *testing.B) {
	for _, c := range []struct{ groupCount, budgetCount int }{{300, 0}, {300, 30}, {10_000, 0}, {10_000, 1000}} {
		b.Run(fmt.Sprintf("groups=%d/budgets=%d/impl=kallot", c.groupCount, c.budgetCount), func(b *testing.B) {
			d := newDisruptionBudgets(c.budgetCount)
			ledger, _, prepared := newQuotaLedger(b, config.ElasticQuotaArgs{MonitorAllQuotas: new(true)}, c.groupCount, 5)
			for _, pod := range prepared {
				ledger.Reserve(pod)
			}
			var now time.Time
			revocations := ledger.Revoke(now, d)
			b.ReportAllocs()
			for b.Loop() {
				now = now.Add(time.Hour)
				revocations = ledger.Revoke(now, d)
			}
			require.NotEmpty(b, revocations)
		})
	}
}
