// This program is written for Kubernetes' own allocator. hack/adopt runs it,
// changes the import of structured, and expects the same output.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

const driver = "gpu.example.com"

// singleClassLister lists one class, which excludes the first GPU.
type singleClassLister struct{}

func (c singleClassLister) List() ([]*resourceapi.DeviceClass, error) {
	class, err := c.Get("gpu")
	return []*resourceapi.DeviceClass{class}, err
}

func (singleClassLister) Get(name string) (*resourceapi.DeviceClass, error) {
	selector := resourceapi.DeviceSelector{CEL: &resourceapi.CELDeviceSelector{Expression: `device.attributes["gpu.example.com"].index > 0`}}
	return &resourceapi.DeviceClass{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       resourceapi.DeviceClassSpec{Selectors: []resourceapi.DeviceSelector{selector}},
	}, nil
}

func newFourGPUSlice(node string) *resourceapi.ResourceSlice {
	spec := resourceapi.ResourceSliceSpec{Driver: driver, NodeName: &node, Pool: resourceapi.ResourcePool{Name: node, ResourceSliceCount: 1}}
	for i := range int64(4) {
		spec.Devices = append(spec.Devices, resourceapi.Device{
			Name:       fmt.Sprint("gpu-", i),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"index": {IntValue: &i}},
		})
	}
	return &resourceapi.ResourceSlice{Spec: spec}
}

func newClaim(count int64) *resourceapi.ResourceClaim {
	exactly := &resourceapi.ExactDeviceRequest{DeviceClassName: "gpu", AllocationMode: resourceapi.DeviceAllocationModeExactCount, Count: count}
	claim := &resourceapi.ResourceClaim{}
	claim.Spec.Devices.Requests = []resourceapi.DeviceRequest{{Name: "gpus", Exactly: exactly}}
	return claim
}

func main() {
	ctx := context.Background()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}
	state := structured.AllocatedState{
		AllocatedDevices:   sets.New(structured.MakeDeviceID(driver, node.Name, "gpu-2")),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	var classes structured.DeviceClassLister = singleClassLister{}
	slices, err := convertSlice(newFourGPUSlice(node.Name))
	if err != nil {
		log.Fatal(err)
	}
	allocator, err := structured.NewAllocator(ctx, structured.Features{PrioritizedList: true}, state, classes, slices, cel.NewCache(10, cel.Features{}))
	if err != nil {
		log.Fatal(err)
	}
	for count := int64(1); count <= 3; count++ {
		results, err := allocator.Allocate(ctx, node, []*resourceapi.ResourceClaim{newClaim(count)})
		if err != nil && !errors.Is(err, structured.ErrFailedAllocationOnNode) {
			log.Fatal(err)
		}
		var devices []string
		for _, result := range results {
			for _, r := range result.Devices.Results {
				devices = append(devices, r.Device)
			}
		}
		fmt.Println(count, devices)
	}
}
