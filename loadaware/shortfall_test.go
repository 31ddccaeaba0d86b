package loadaware_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/loadaware"
)

// The removal of a pod must reduce each shortfall by at most GetLoadFreedByRemoval, and by exactly that on
// a node that is within its thresholds.
func TestShortfallsPredictTheRemovalOfPods(t *testing.T) {
	positiveLoadCount := 0
	for seed := range uint64(300) {
		g := loadreference.NewGenerator(seed, true)
		ledger, err := loadaware.NewLedger(newRandomArgs(g))
		require.NoError(t, err)
		node := g.Node("node", 6)
		require.NoError(t, ledger.SetNode(node.Node))
		if node.Metric != nil {
			require.NoError(t, ledger.SetNodeMetric(node.Metric))
		}
		for _, pod := range node.Pods {
			require.NoError(t, ledger.SetPod(pod, loadreference.Now()))
		}
		preemptor, err := ledger.Prepare(g.Pod("preemptor", ""), loadreference.Now())
		require.NoError(t, err)
		for _, pod := range node.Pods {
			var expected, actual []int64
			isExact := true
			for _, shortfall := range ledger.AppendShortfalls(nil, preemptor, "node") {
				require.True(t, ledger.Filter(preemptor, "node").Refused(), "seed %d", seed)
				isExact = isExact && shortfall.Request > 1 && shortfall.Free >= 0
				load := shortfall.GetLoadFreedByRemoval(pod.UID)
				positiveLoadCount += int(min(load, 1))
				if missing := shortfall.Request - shortfall.Free - load; missing > 0 {
					expected = append(expected, missing)
				}
			}
			ledger.RemovePod(pod.UID)
			for _, shortfall := range ledger.AppendShortfalls(nil, preemptor, "node") {
				actual = append(actual, shortfall.Request-shortfall.Free)
			}
			require.GreaterOrEqual(t, len(actual), len(expected), "seed %d", seed)
			if isExact {
				require.Equal(t, expected, actual, "seed %d", seed)
			}
		}
	}
	require.Greater(t, positiveLoadCount, 20)
}
