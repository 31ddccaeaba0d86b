//go:build !kube137

package allocator_test

import (
	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

const isKube138 = true

// sliceSetters has each way to set a slice in an inventory.
var sliceSetters = []func(*allocator.Inventory, *resourceapi.ResourceSlice) error{
	(*allocator.Inventory).SetSlice,
	func(inv *allocator.Inventory, slice *resourceapi.ResourceSlice) error {
		converted := new(draapi.ResourceSlice)
		if err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(slice, converted, nil); err != nil {
			return err
		}
		return inv.SetConvertedSlice(converted)
	},
}

// listHardwareWithRequestDependentCounters returns virtual functions in a pool of their own, so that a
// node can also have [workload.SharedNICs], which has the same driver.
func listHardwareWithRequestDependentCounters() []workload.Hardware {
	return []workload.Hardware{func(node string, index int) []*resourceapi.ResourceSlice {
		pool := workload.VirtualFunctions(2, 8)(node, index)
		for _, slice := range pool {
			slice.Name += "-functions"
			slice.Spec.Pool.Name += "-functions"
		}
		return pool
	}}
}
