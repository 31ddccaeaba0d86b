package allocator_test

import (
	"context"
	"errors"
	"fmt"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
)

func ExampleVerify() {
	cluster := workload.NewCluster(1, workload.Plain(2))
	input := allocator.VerifyInput{
		Features: featuregate.Default(), Classes: cluster.Classes, Slices: cluster.Slices, Node: cluster.Nodes[0],
		Claims: []*resourceapi.ResourceClaim{workload.Claim("training", workload.Request("gpus", workload.PlainClass, 2))},
	}
	gpu := resourceapi.DeviceRequestAllocationResult{Request: "gpus", Driver: "gpu.example.com", Pool: "node-00000", Device: "gpu-7"}
	allocation := resourceapi.AllocationResult{}
	allocation.Devices.Results = append(allocation.Devices.Results, gpu)

	err := allocator.Verify(context.Background(), input, []resourceapi.AllocationResult{allocation})
	if violation, ok := errors.AsType[*allocator.Violation](err); ok {
		fmt.Println(violation.Rule, violation.Claim, violation.Device)
	}
	// Output: Device default/training gpu.example.com/node-00000/gpu-7
}
