package rules

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

func TestRemovingLastQuotaRestoresPreemptionByPriority(t *testing.T) {
	objects := newTwoNodesAndTeamQuotas(newQuotaPod("b1", "n0", 1), newQuotaPod("b2", "n0", 2), newQuotaPod("b3", "n1", 3), newQuotaPod("b4", "n1", 4), newQuotaPod("a1", "", 9))
	c, pending := loadDefaultCluster(t, objects)
	for _, obj := range objects {
		if _, ok := obj.(*quota.ElasticQuota); ok {
			c.Remove(obj)
		}
	}
	attempt, err := c.Prepare(t.Context(), pending[0])
	require.NoError(t, err)
	require.Nil(t, attempt.StepsOf("ElasticQuota").Protects)
	result := placement.NewSimulator(c).Place(t.Context(), pending, placement.Options{Preempt: true}).Results[0]
	require.Len(t, result.Victims, 1)
	require.Equal(t, "b1", result.Victims[0].Name)

	for _, obj := range newTwoNodesAndTeamQuotas() {
		require.NoError(t, c.Set(obj))
	}
	require.EqualValues(t, 1, getQuotaCPUUsage(c, "a"), "reactivation replays the pods")
	require.EqualValues(t, 3, getQuotaCPUUsage(c, "b"), "the evicted pod is not counted")
}
