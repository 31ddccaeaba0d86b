package deviceshare

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/resources"
)

// MaxQuantity is the largest amount that a device may list or a pod may request:
// 1Pi. It keeps percentages of amounts, and their sums over a node, within an
// int64.
const MaxQuantity = 1 << 50

// A deviceAmount is the capacity of, or a request for, one device.
type deviceAmount [amountDimensionCount]int64

// The indexes of a deviceAmount. Types other than GPU use only coreOrDevicePercentIndex.
const (
	coreOrDevicePercentIndex = iota // percent of a NIC or FPGA, or of a GPU's cores
	memoryRatioIndex                // percent of a GPU's memory
	memoryBytesIndex                // bytes of a GPU's memory
	amountDimensionCount
)

// wholeDevicePercent is all of a device, in percent.
const wholeDevicePercent = 100

var resourceNamesByKindAndDimension = [kindCount][]corev1.ResourceName{
	gpu:  {coreOrDevicePercentIndex: ResourceGPUCore, memoryRatioIndex: ResourceGPUMemoryRatio, memoryBytesIndex: ResourceGPUMemory},
	rdma: {coreOrDevicePercentIndex: ResourceRDMA},
	fpga: {coreOrDevicePercentIndex: ResourceFPGA},
}

var deprecatedResourceNames = map[corev1.ResourceName]corev1.ResourceName{
	ResourceGPU:            "kubernetes.io/gpu",
	ResourceGPUCore:        "kubernetes.io/gpu-core",
	ResourceGPUMemoryRatio: "kubernetes.io/gpu-memory-ratio",
	ResourceGPUMemory:      "kubernetes.io/gpu-memory",
	ResourceRDMA:           "kubernetes.io/rdma",
	ResourceFPGA:           "kubernetes.io/fpga",
}

// parseAmount splits quantities into the standard resources of type k and the
// vendor resources.
func parseAmount(k deviceKind, quantities corev1.ResourceList, path *field.Path) (amount deviceAmount, vendorAmounts resources.List, err error) {
	list, err := resources.NewList(quantities)
	if err != nil {
		return amount, nil, apis.NewMalformedError(path, err)
	}
	for dimension, name := range resourceNamesByKindAndDimension[k] {
		amount[dimension], err = lookUpAmount(list, name, path)
		if err != nil {
			return amount, nil, err
		}
	}
	return amount, filterPositiveAmounts(list, isVendorResource), nil
}

// lookUpAmount returns the amount that list has under name or its deprecated name.
func lookUpAmount(list resources.List, name corev1.ResourceName, path *field.Path) (int64, error) {
	value := list.Get(name)
	if deprecatedName, ok := deprecatedResourceNames[name]; ok {
		deprecatedAmount := list.Get(deprecatedName)
		if deprecatedAmount > 0 && value > 0 {
			return 0, field.Forbidden(path.Key(string(deprecatedName)), "may not be specified together with "+string(name))
		}
		value += deprecatedAmount
	}
	if value > MaxQuantity {
		return 0, field.Invalid(path.Key(string(name)), value, "must be at most 1Pi")
	}
	return value, nil
}

// deriveMemoryBytesOrRatio computes whichever of a[memoryBytesIndex] and a[memoryRatioIndex] is
// zero from the other, for a GPU of the given capacity.
func (a deviceAmount) deriveMemoryBytesOrRatio(capacity *deviceAmount) deviceAmount {
	switch {
	case a[memoryBytesIndex] == 0:
		a[memoryBytesIndex] = min(a[memoryRatioIndex], memoryRatioClampPercent) * capacity[memoryBytesIndex] / wholeDevicePercent
	case a[memoryRatioIndex] == 0 && capacity[memoryBytesIndex] > 0:
		a[memoryRatioIndex] = a[memoryBytesIndex] * wholeDevicePercent / capacity[memoryBytesIndex]
	}
	return a
}

// memoryRatioClampPercent exceeds any real ratio, and memoryRatioClampPercent*MaxQuantity fits in an int64.
const memoryRatioClampPercent = 1 << 12

func (a *deviceAmount) addAmount(b *deviceAmount) {
	a[coreOrDevicePercentIndex] += b[coreOrDevicePercentIndex]
	a[memoryRatioIndex] += b[memoryRatioIndex]
	a[memoryBytesIndex] += b[memoryBytesIndex]
}

// subtractAmount subtracts b from a, and clamps each dimension at zero.
func (a *deviceAmount) subtractAmount(b deviceAmount) {
	for dimension := range a {
		a[dimension] = max(0, a[dimension]-b[dimension])
	}
}

// toResourceList converts a to the form of Grant.Resources.
func (a deviceAmount) toResourceList(k deviceKind) corev1.ResourceList {
	list := corev1.ResourceList{}
	for dimension, name := range resourceNamesByKindAndDimension[k] {
		switch {
		case dimension == memoryBytesIndex:
			list[name] = *resource.NewQuantity(a[dimension], resource.BinarySI)
		case dimension == memoryRatioIndex || a[dimension] > 0:
			list[name] = *resource.NewQuantity(a[dimension], resource.DecimalSI)
		}
	}
	return list
}
