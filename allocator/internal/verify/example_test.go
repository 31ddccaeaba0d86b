package verify_test

import (
	"context"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator/internal/verify"
	"github.com/kallot/kallot/benchmarks/workload"
)

func ExampleCheckAllocation() {
	cluster := workload.NewCluster(1, workload.Plain(2))
	input := verify.Input{
		Classes: cluster.Classes, Slices: cluster.Slices, Node: cluster.Nodes[0],
		Claims: []*resourceapi.ResourceClaim{workload.Claim("training", workload.Request("gpus", workload.PlainClass, 2))},
	}
	fmt.Println(verify.CheckAllocation(context.Background(), input, []resourceapi.AllocationResult{{}}))
	// Output: allocation violates rule Count, claim "default/training", request "gpus": 0 devices are allocated, but count is 2
}
