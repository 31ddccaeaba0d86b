//go:build kube137

package allocator_test

import (
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
)

const isKube138 = false

// sliceSetters has each way to set a slice in an inventory.
var sliceSetters = []func(*allocator.Inventory, *resourceapi.ResourceSlice) error{(*allocator.Inventory).SetSlice}

// listHardwareWithRequestDependentCounters returns nil, because 1.37 has no valueFrom.
func listHardwareWithRequestDependentCounters() []workload.Hardware { return nil }
