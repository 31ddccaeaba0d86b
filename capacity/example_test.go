package capacity_test

import (
	"fmt"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
)

// Shares of a GPU are allocated until its memory is exhausted.
func Example() {
	gpu := &resourceapi.Device{Name: "gpu-0", Capacity: map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{
		"memory": {Value: resource.MustParse("80Gi")},
	}}
	request := &resourceapi.CapacityRequirements{Requests: capacity.Share{"memory": resource.MustParse("30Gi")}}
	share, allowed, err := capacity.ResolveShare("gpu.example.com", request, gpu, false)
	if err != nil || !allowed {
		fmt.Println("rejected:", err)
		return
	}

	id := capacity.MakeDeviceID("gpu.example.com", "node-0", gpu.Name)
	consumed := capacity.NewConsumedCapacityCollection()
	for share.Fits(gpu, consumed[id]) {
		consumed.Insert(capacity.NewDeviceConsumedCapacity(id, share))
		left := capacity.Remaining(gpu, consumed[id])["memory"]
		fmt.Println(left.String(), "left")
	}
	// Output:
	// 50Gi left
	// 20Gi left
}

func ExampleConsumed() {
	bandwidth := resourceapi.DeviceCapacity{Value: resource.MustParse("100G"), RequestPolicy: &resourceapi.CapacityRequestPolicy{
		Default: new(resource.MustParse("1G")),
		ValidRange: &resourceapi.CapacityRequestPolicyRange{
			Min: new(resource.MustParse("1G")), Step: new(resource.MustParse("1G")), Max: new(resource.MustParse("50G")),
		},
	}}
	for _, request := range []*resource.Quantity{nil, new(resource.MustParse("2500M")), new(resource.MustParse("60G"))} {
		amount, allowed, err := capacity.Consumed(request, bandwidth, false)
		fmt.Println(amount.String(), allowed, err)
	}
	// Output:
	// 1G true <nil>
	// 3G true <nil>
	// 60G false <nil>
}

func ExampleConsumedCapacity() {
	total := capacity.NewConsumedCapacity()
	share := capacity.NewDeviceConsumedCapacity(capacity.DeviceID{}, capacity.Share{"cores": resource.MustParse("1500m")}).ConsumedCapacity
	total.Add(share)
	total.Add(share)
	before := total.Clone()
	total.Sub(before)
	for name := range share {
		fmt.Println(before[name], total[name], total.Empty())
	}
	// Output: 3 0 true
}

func ExampleConsumedCapacityCollection() {
	id := capacity.MakeDeviceID("net.example.com", "node-0", "nic-0")
	share := capacity.NewDeviceConsumedCapacity(id, capacity.Share{"bandwidth": resource.MustParse("10G")})
	consumed := capacity.NewConsumedCapacityCollection()
	consumed.Insert(share)
	consumed.Insert(share)
	for _, bandwidth := range consumed[id] {
		fmt.Println(id, bandwidth)
	}
	consumed.Remove(share)
	consumed.Remove(share)
	fmt.Println(len(consumed), "devices")
	// Output:
	// net.example.com/node-0/nic-0 20G
	// 0 devices
}

func ExampleStateOf() {
	claim := &resourceapi.ResourceClaim{}
	claim.Status.Allocation = &resourceapi.AllocationResult{}
	claim.Status.Allocation.Devices.Results = []resourceapi.DeviceRequestAllocationResult{
		{Driver: "gpu.example.com", Pool: "node-0", Device: "gpu-0"},
		{Driver: "gpu.example.com", Pool: "node-0", Device: "gpu-1", AdminAccess: new(true)},
	}
	state := capacity.StateOf(featuregate.Default(), []*resourceapi.ResourceClaim{claim})
	fmt.Println(state.AllocatedDevices.UnsortedList())
	// Output: [gpu.example.com/node-0/gpu-0]
}
