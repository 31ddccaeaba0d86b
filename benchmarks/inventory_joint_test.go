package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
)

// BenchmarkInventoryJointClaims allocates 72 claims of one MIG partition each together, in
// random order, on as few GPUs as they fit. Each operation has a new Inventory, so that no
// solution is cached, and includes compiling the pool and the selectors.
func BenchmarkInventoryJointClaims(b *testing.B) {
	const claimCount = 72
	for name, profilesPerGPU := range map[string][]string{
		"1g+2g+4g":    {workload.MIG1g, workload.MIG2g, workload.MIG4g},
		"1g+1g+2g+3g": {workload.MIG1g, workload.MIG1g, workload.MIG2g, workload.MIG3g},
	} {
		b.Run("profiles="+name+"/impl=kallot", func(b *testing.B) {
			cluster := workload.NewCluster(1, workload.MIG(claimCount/len(profilesPerGPU)))
			var claims []*resourceapi.ResourceClaim
			for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(claimCount) {
				claims = append(claims, workload.Claim(fmt.Sprint("claim-", i), workload.Partitions("gpu", profilesPerGPU[i%len(profilesPerGPU)], 1)))
			}
			var seconds float64
			for b.Loop() {
				inventory := loadInventory(b, cluster)
				seconds += measureCPUSeconds(b, func() {
					results, err := inventory.Allocate(b.Context(), cluster.Nodes[0], claims)
					require.NoError(b, err)
					require.Len(b, results, claimCount)
				})
			}
			b.ReportMetric(1e9*seconds/float64(b.N), "cpu-ns/op")
		})
	}
}
