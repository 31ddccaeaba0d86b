package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// The objects of scheduler-plugins, in a cluster that serves Koordinator's too.
func TestSchedulerPluginsAPIGroup(t *testing.T) {
	c := testcluster.New(t)
	for _, plural := range []string{"elasticquotas", "podgroups"} {
		crd, err := os.ReadFile(testcluster.GetModuleFilePath("crds/scheduling.sigs.k8s.io_" + plural + ".yaml"))
		require.NoError(t, err)
		c.CreateFromYAML(strings.ReplaceAll(string(crd), "scheduling.sigs.k8s.io", "scheduling.x-k8s.io"))
	}
	team, group := newQuota("team", "cpu=0", "cpu=4"), newPodGroup("job", 2)
	team.APIVersion, group.APIVersion = quota.SchedulerPluginsGroupVersion.String(), gang.SchedulerPluginsGroupVersion.String()
	first := withLabels(testcluster.NewPod("first", "cpu=2"), gang.LabelPluginsPodGroup, "job")
	second := withLabels(testcluster.NewPod("second", "cpu=2"), gang.LabelPluginsPodGroup, "job")
	other := newQuota("other", "cpu=0", "cpu=1")
	c.Create(testcluster.NewNode("node"), team, other, group, first)
	c.StartScheduler()
	c.WaitUntilUnschedulable(first, "1 of 2")

	c.Create(second)
	c.WaitForMinBoundPodCount(2)
	waitForValue(c, group, gang.PhaseScheduled, func() gang.Phase { return group.Status.Phase })
	waitForQuotaCPUUsage(c, team, 4)

	podOverTeamQuota := testcluster.NewPod("over-team", "cpu=2")
	c.Create(podOverTeamQuota)
	c.WaitUntilUnschedulable(podOverTeamQuota, "default/team")
	c.Delete(team)
	c.WaitUntilBound(podOverTeamQuota)

	podOverOtherQuota := newPodInQuota("other", "over-other", "cpu=2")
	c.Create(podOverOtherQuota)
	c.WaitUntilUnschedulable(podOverOtherQuota, "other")
}
