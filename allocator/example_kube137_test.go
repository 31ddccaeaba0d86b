//go:build kube137

package allocator_test

import (
	"context"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
)

func ExampleNewAllocator() {
	ctx := context.Background()
	cluster := workload.NewCluster(1, workload.GPUs(4), workload.NICs(4))
	cluster.AllocateDevice(cluster.Slices[0], "gpu-0", nil)
	claim := workload.Claim("pod", workload.Request("gpus", workload.GPUClass, 2))
	workload.Match(claim, "resource.kubernetes.io/pcieRoot")

	celCache := cel.NewCache(10, cel.Features{EnableConsumableCapacity: true}) // Keep it from pod to pod.
	a, err := allocator.NewAllocator(ctx, featuregate.Default(), cluster.State(), cluster.Classes, cluster.Slices, celCache)
	exitOnError(err)
	results, err := a.Allocate(ctx, cluster.Nodes[0], []*resourceapi.ResourceClaim{claim})
	exitOnError(err)
	for _, r := range results[0].Devices.Results {
		fmt.Println(r.Request, r.Device)
	}
	// Output:
	// gpus gpu-2
	// gpus gpu-3
}
