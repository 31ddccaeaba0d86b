package integration

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

func TestPluginGauges(t *testing.T) {
	c := testcluster.New(t)
	team, other := newQuota("team", "cpu=5", "cpu=8"), newQuota("other", "cpu=0", "cpu=8")
	c.Create(testcluster.NewNode("node", "cpu=16"), team, other, newPodInQuota("team", "running", "cpu=3"))
	c.Create(newReservation("placed", "cpu=1"), newReservation("too-large", "cpu=100"))
	c.Create(newPodGroup("incomplete", 2), newGangMembers("incomplete", 1)[0], newPodGroup("too-large", 1), newGangMembers("too-large", 1, "cpu=100")[0])
	c.Create(newPodGroup("started", 1), newGangMembers("started", 1)[0], newPodGroup("unused", 1))
	scheduler := c.StartScheduler()
	c.WaitForMinBoundPodCount(2)
	c.Create(newPodInQuota("team", "pending", "cpu=6"))
	for series, expected := range map[string]int{
		`kallot_quota_used{quota="team",resource="cpu"}`:    3,
		`kallot_quota_runtime{quota="team",resource="cpu"}`: 8,
		`kallot_reservations{phase="Available"}`:            1,
		`kallot_reservations{phase="Pending"}`:              1,
		`kallot_waiting_gangs{state="incomplete"}`:          1,
		`kallot_waiting_gangs{state="unschedulable"}`:       1,
		`kallot_waiting_gangs{state="permit"}`:              0,
	} {
		waitForMetric(c, scheduler, series, expected)
	}

	c.Delete(team)
	c.WaitUntil(func() error {
		if strings.Contains(string(scheduler.FetchResponseBody("/metrics")), `quota="team"`) {
			return errors.New("the deleted quota still has a series")
		}
		return nil
	})
}

// The scheduler reuses a node ranking only if every plugin signs the pods. It still runs
// Filter and Reserve, so the allocations stay exclusive.
func TestPodsWithSignaturesAreBatched(t *testing.T) {
	const nodeCount = 5
	c := testcluster.New(t)
	createNodesWithInflatedCapacity(t, c, nodeCount)
	c.Create(newTeamQuotaForPodCount(nodeCount * workerPodsPerNode))
	pods := newExclusiveCPUAndGPUPods("worker", nodeCount*workerPodsPerNode)
	scheduler := c.StartScheduler(testcluster.WithPluginArgs("PodTopologySpread", "defaultingType: List"))
	waitForMetric(c, scheduler, "kallot_quota_omitted_series", 0) // No pod is signed before the plugins are ready.
	testcluster.CreateAll(c, pods)
	requireExclusiveCPUsAndGPUs(t, c.WaitForMinBoundPodCount(len(pods)))
	assert.Regexp(t, `scheduler_batch_attempts_total\{profile="kallot",result="hint_used"\} [1-9]`, string(scheduler.FetchResponseBody("/metrics")))
}
