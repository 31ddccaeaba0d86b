package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/quota"
)

func asNamespaceQuota(namespace string) quotaOption {
	return func(q *quota.ElasticQuota) {
		q.APIVersion = quota.SchedulerPluginsGroupVersion.String()
		q.Namespace = namespace
	}
}

func TestNamespaceQuotaCoversItsNamespace(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 99, newQuota("other", 0, 99))
	labelled := c.addPod("labelled", "other", 1, setBound)
	c.addPod("unlabelled", "", 2, setBound)
	c.addPod("elsewhere", "", 8, setBound, func(p *corev1.Pod) { p.Namespace = "lab" })
	namespaceQuota := newQuota("limit", 0, 4, asNamespaceQuota("work"))
	c.setQuotas(namespaceQuota, namespaceQuota, newQuota("limit", 0, 9, asNamespaceQuota("lab")))
	require.Equal(t, "work/limit", quota.GetGroupName(namespaceQuota))
	require.Equal(t, 3, countGPUs(c.getStatus("work/limit").Used))
	require.Equal(t, 8, countGPUs(c.getStatus("lab/limit").Used))
	for _, label := range []string{"", "other", "limit", quota.DefaultGroup} {
		require.Equal(t, quota.OverLimit, c.Admit(c.addPod("p", label, 2)).Code, label)
	}

	c.RemoveQuota("work", "limit")
	require.Equal(t, "other", c.GroupOf(labelled))
	require.Equal(t, 1, countGPUs(c.getStatus("other").Used))
	require.Equal(t, 8, countGPUs(c.getStatus("lab/limit").Used))
}

func TestNamespaceQuotaWithoutMaxHasNoLimit(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, "cpu=9 gpu=9", newQuota("a", "cpu=1 gpu=2", "gpu=3", asNamespaceQuota("work")))
	require.Zero(t, c.Admit(c.addPod("p", "", "cpu=9 gpu=3")))
	require.Equal(t, quota.OverLimit, c.Admit(c.addPod("p", "", "gpu=4")).Code)
}

func TestSecondQuotaInANamespaceIsDeferred(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9, newQuota("first", 0, 1, asNamespaceQuota("work")))
	require.ErrorIs(t, c.SetQuota(newQuota("second", 0, 2, asNamespaceQuota("work"))), quota.ErrConflict)
	pod := c.addPod("p", "x", 1)
	c.RemoveQuota("work", "first")
	require.Equal(t, "work/second", c.GroupOf(pod))
}

func TestParentLabelGivesNamespaceQuotaAnUnqualifiedGroupName(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 9)
	pod := c.addPod("p", "a", 1, setBound)
	scoped, global := newQuota("a", 0, 9, asNamespaceQuota("work")), newQuota("a", 0, 9, asNamespaceQuota("work"), withParent(quota.RootGroup))
	for _, step := range []struct {
		object          *quota.ElasticQuota
		active, removed string
	}{{scoped, "work/a", "a"}, {global, "a", "work/a"}, {scoped, "work/a", "a"}} {
		require.Equal(t, step.active, c.setQuotas(step.object).GroupOf(pod))
		require.Equal(t, 1, countGPUs(c.getStatus(step.active).Used))
		_, found := c.Status(step.removed)
		require.False(t, found)
	}
}
