package allocator_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
)

// exitOnError is a placeholder for a program's error handling.
func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// newClusterInventory sets the objects of cluster, as a scheduler's event handlers would.
func newClusterInventory(cluster *workload.Cluster) *allocator.Inventory {
	inventory := allocator.NewInventory(featuregate.Default())
	for _, class := range cluster.Classes {
		exitOnError(inventory.SetClass(class))
	}
	for _, slice := range cluster.Slices {
		exitOnError(inventory.SetSlice(slice))
	}
	for _, claim := range cluster.AllocatedClaims {
		exitOnError(inventory.SetClaim(claim))
	}
	return inventory
}

func ExampleInventory() {
	ctx := context.Background()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-a"}}
	inventory := allocator.NewInventory(featuregate.Default())
	exitOnError(inventory.SetClass(&resourceapi.DeviceClass{ObjectMeta: metav1.ObjectMeta{Name: "gpu"}}))
	exitOnError(inventory.SetSlice(&resourceapi.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: "node-a-gpus"},
		Spec: resourceapi.ResourceSliceSpec{
			Driver:   "gpu.example.com",
			NodeName: &node.Name,
			Pool:     resourceapi.ResourcePool{Name: node.Name, ResourceSliceCount: 1},
			Devices:  []resourceapi.Device{{Name: "gpu-0"}, {Name: "gpu-1"}, {Name: "gpu-2"}},
		},
	}))

	claim := &resourceapi.ResourceClaim{}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "gpu", Exactly: &resourceapi.ExactDeviceRequest{
		DeviceClassName: "gpu", AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: 1,
	}}}
	podClaims := []*resourceapi.ResourceClaim{claim}
	prepared, err := inventory.Prepare(podClaims)
	exitOnError(err)

	// Allocate one pod in a fork, and count the pods that still fit.
	fork := inventory.Fork()
	results, err := fork.Allocate(ctx, node, podClaims)
	exitOnError(err)
	_, err = fork.Assume(claim, &results[0])
	exitOnError(err)
	for _, queriedInventory := range []*allocator.Inventory{fork, inventory} {
		copyCount, err := queriedInventory.Copies(ctx, node, prepared, 100)
		exitOnError(err)
		fmt.Println("copies:", copyCount)
	}
	// Output:
	// copies: 2
	// copies: 3
}

func ExampleInventory_Explain() {
	cluster := workload.NewCluster(1, workload.GPUs(4))
	cluster.AllocateDevice(cluster.Slices[0], "gpu-1", nil).Name = "training"
	inventory := newClusterInventory(cluster)
	prepared, err := inventory.Prepare([]*resourceapi.ResourceClaim{workload.Claim("pod", workload.Request("gpus", workload.GPUClass, 4))})
	exitOnError(err)

	explanation, err := inventory.Explain(context.Background(), cluster.Nodes[0], prepared)
	exitOnError(err)
	fmt.Println(explanation)
	fmt.Println(explanation.Requests[0].Holders, explanation.Conflict.EvenIfIdle)
	// Output:
	// claim default/pod, request gpus needs 4 devices and can use 3 of the node's 4: 1 in use (allocated to default/training)
	// [default/training] false
}

func ExampleInventory_Victims() {
	cluster := workload.NewCluster(1, workload.MIG(2))
	var candidates []allocator.Candidate
	for _, device := range []string{"gpu-0-mig-1g10gb-19-0", "gpu-0-mig-1g10gb-19-1", "gpu-1-mig-3g40gb-9-0"} {
		claim := cluster.AllocateDevice(cluster.Slices[0], device, nil)
		claim.Name = "on-" + device
		candidates = append(candidates, allocator.Candidate{Claim: types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}})
	}
	inventory := newClusterInventory(cluster)
	wholeGPU, err := inventory.Prepare([]*resourceapi.ResourceClaim{workload.Claim("pod", workload.Partitions("gpu", "7g.80gb", 1))})
	exitOnError(err)

	victims, ok, err := inventory.Victims(context.Background(), cluster.Nodes[0], wholeGPU, candidates)
	exitOnError(err)
	fmt.Println(ok, len(victims), victims[0].Claim)
	// Output: true 1 default/on-gpu-1-mig-3g40gb-9-0
}

// First fit would take the partition at slice 0, which the only 4g.40gb needs.
func ExampleInventory_Pack() {
	cluster := workload.NewCluster(1, workload.MIG(1))
	inventory := newClusterInventory(cluster)
	prepared, err := inventory.Prepare([]*resourceapi.ResourceClaim{workload.Claim("pod", workload.Partitions("gpu", "1g.10gb", 1))})
	exitOnError(err)

	results, _, err := inventory.Pack(context.Background(), cluster.Nodes[0], prepared)
	exitOnError(err)
	fmt.Println(results[0].Devices.Results[0].Device)
	// Output: gpu-0-mig-1g10gb-19-6
}
