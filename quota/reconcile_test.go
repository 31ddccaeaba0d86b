package quota_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/quota"
)

func TestBuiltInGroupsMaySwapNamespaces(t *testing.T) {
	newNamespaceListQuota := func(name, namespace string) *quota.ElasticQuota {
		return newQuota(name, "", 9, withAnnotation(quota.AnnotationNamespaces, fmt.Sprintf("[%q]", namespace)))
	}
	c := newTestLedger(t, ledgerArgs{}, 9, newNamespaceListQuota(quota.SystemGroup, "x"), newNamespaceListQuota(quota.DefaultGroup, "y"))
	p := newPod("p", "", 1, setBound)
	p.Namespace = "x"
	require.NoError(t, c.SetPod(p))
	require.ErrorIs(t, c.SetQuota(newNamespaceListQuota(quota.SystemGroup, "y")), quota.ErrConflict)
	require.Equal(t, 1, countGPUs(c.getStatus(quota.SystemGroup).Used))

	require.NoError(t, c.setQuotas(newNamespaceListQuota(quota.DefaultGroup, "x")).Conflicts())
	require.Zero(t, countGPUs(c.getStatus(quota.SystemGroup).Used))
	require.Equal(t, 1, countGPUs(c.getStatus(quota.DefaultGroup).Used))
}

// With so few names, most edits conflict and many are valid only together.
func TestValidTreeIsActiveAfterAnyConflicts(t *testing.T) {
	rng, resolvedConflictCount := rand.New(rand.NewPCG(5, 6)), 0
	for round := range 300 {
		groupNames := [][]string{{"a", "b"}, {"a", "b", "c"}, {"a", quota.SystemGroup, quota.DefaultGroup}}[round%3]
		c := newEmptyLedger(t, ledgerArgs{})
		latest := map[string]*quota.ElasticQuota{}
		hadConflicts := false
		for range 25 {
			options := []quotaOption{asParent, withParent(groupNames[rng.IntN(len(groupNames))]), withAnnotation(quota.AnnotationNamespaces, fmt.Sprintf(`["n%d"]`, rng.IntN(3)))}
			rng.Shuffle(len(options), func(i, j int) { options[i], options[j] = options[j], options[i] })
			q := newQuota(groupNames[rng.IntN(len(groupNames))], rng.IntN(3), []string{"gpu=9", "gpu=9 cpu=9"}[rng.IntN(2)], options[:rng.IntN(4)]...)
			latest[q.Name], _ = q, c.SetQuota(q)

			rebuilt := newEmptyLedger(t, ledgerArgs{})
			for _, q := range latest {
				_ = rebuilt.SetQuota(q)
			}
			valid := rebuilt.Conflicts() == nil
			require.Equal(t, valid, c.Conflicts() == nil, "round %d: %v", round, c.Conflicts())
			if valid && hadConflicts {
				resolvedConflictCount++
			}
			hadConflicts = !valid
		}
	}
	require.Greater(t, resolvedConflictCount, 300)
}
