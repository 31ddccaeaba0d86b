package benchmarks

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/manifest"
)

// BenchmarkExplainDistinctClaims does the work of "kallot explain" after loading, on one
// processor, for claims that each have another selector.
func BenchmarkExplainDistinctClaims(b *testing.B) {
	const nodeCount, claimCount = 2000, 50
	claimsScenario := ruleScenarios[slices.IndexFunc(ruleScenarios, func(f ruleScenario) bool { return f.name == "claims" })]
	objects := claimsScenario.newClusterObjects(b, nodeCount)
	nodes := manifest.Nodes(objects)
	for _, isRejected := range []bool{false, true} {
		b.Run(fmt.Sprintf("fit=%t/impl=kallot", !isRejected), func(b *testing.B) {
			claims := manifest.PendingClaims(commandCase{pendingObjectCount: claimCount, replicasPerWorkload: 1, areAllPendingRejected: isRejected}.newPendingObjects(claimsScenario))
			var seconds float64
			for b.Loop() {
				inventory, err := manifest.Inventory(featuregate.Default(), objects)
				require.NoError(b, err)
				seconds += measureCPUSeconds(b, func() {
					for _, claim := range claims {
						prepared, err := inventory.Prepare([]*resourceapi.ResourceClaim{claim})
						require.NoError(b, err)
						summary, err := inventory.ExplainNodes(b.Context(), nodes, prepared)
						require.NoError(b, err)
						require.Equal(b, isRejected, len(summary.Fits) == 0)
					}
				})
			}
			b.ReportMetric(1e9*seconds/float64(b.N*nodeCount*claimCount), "cpu-ns/node")
		})
	}
}
