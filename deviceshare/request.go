package deviceshare

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/resources"
)

// A deviceRequest is a pod's request for one type of device.
type deviceRequest struct {
	deviceCount     int          // zero if the type is not requested
	amountPerDevice deviceAmount // has GPU memory only in the unit that the pod requested
	// isSharedGPU is set if GPU memory is requested in bytes or as less than 100 percent of each
	// GPU, or if GPUs are requested only by vendor resources.
	isSharedGPU bool
	// hasOnlyVendorResources is set if the pod requests only vendor resources of this type. The
	// node's devices then determine the count, and amountPerDevice is zero.
	hasOnlyVendorResources bool
	// requestsAllMatchingDevices replaces deviceCount with the number of devices that match selector.
	requestsAllMatchingDevices bool
	// selector and vfSelector are nil if they were not given.
	selector, vfSelector   labels.Selector
	requiresIdlePCIeSwitch bool
	// requiredTopologyLevel is the widest scope that may contain the GPUs.
	requiredTopologyLevel topologyLevel
	// requiresSingleDevice rejects a count other than 1.
	requiresSingleDevice bool
}

var requestsPath = field.NewPath("spec", "containers[*]", "resources", "requests")

// gpuResourceNames lists the GPU resource names, in the order of the constants below.
var gpuResourceNames = [...]corev1.ResourceName{
	"nvidia.com/gpu", "amd.com/gpu", "dcu.com/gpu",
	ResourceGPU, ResourceGPUShared, ResourceGPUCore, ResourceGPUMemoryRatio, ResourceGPUMemory,
}

const (
	resourceIndexNVIDIAGPU = iota
	resourceIndexAMDGPU
	resourceIndexDCUGPU
	resourceIndexKoordinatorGPU
	resourceIndexGPUShared
	resourceIndexGPUCore
	resourceIndexGPUMemoryRatio
	resourceIndexGPUMemory
)

// IsResource reports whether name is a standard name by which pods request
// devices. See also [Ledger.IsVendorResource].
func IsResource(name corev1.ResourceName) bool { return standardResourceNames[name] }

var standardResourceNames = func() map[corev1.ResourceName]bool {
	names := map[corev1.ResourceName]bool{}
	for _, name := range gpuResourceNames {
		names[name] = true
	}
	for name, old := range deprecatedResourceNames {
		names[name], names[old] = true, true
	}
	return names
}()

// A gpuResourceRequests has the requested amount of each of gpuResourceNames.
type gpuResourceRequests [len(gpuResourceNames)]int64

// parseStandardRequest decodes the request for type k from the standard names in podRequests.
func parseStandardRequest(k deviceKind, podRequests resources.List, hint *allocationHint) (deviceRequest, error) {
	if k == gpu {
		return parseGPURequest(podRequests)
	}
	percentOrCount, err := lookUpAmount(podRequests, resourceNamesByKindAndDimension[k][coreOrDevicePercentIndex], requestsPath)
	if err != nil {
		return deviceRequest{}, err
	}
	return parseNonGPURequest(k, percentOrCount, hint)
}

func parseGPURequest(podRequests resources.List) (r deviceRequest, err error) {
	var amounts gpuResourceRequests
	var requestedNames []corev1.ResourceName
	for i, name := range gpuResourceNames {
		amounts[i], err = lookUpAmount(podRequests, name, requestsPath)
		if err != nil {
			return r, err
		}
		if amounts[i] > 0 {
			requestedNames = append(requestedNames, name)
		}
	}
	wholeGPUCount := amounts[resourceIndexNVIDIAGPU] + amounts[resourceIndexAMDGPU] + amounts[resourceIndexDCUGPU]
	switch {
	case len(requestedNames) == 0:
		return r, nil
	case len(requestedNames) > 1 && wholeGPUCount+amounts[resourceIndexKoordinatorGPU] > 0:
		return r, field.Invalid(requestsPath, requestedNames, string(requestedNames[0])+" may not be combined with other GPU resources")
	case wholeGPUCount > 0:
		return deviceRequest{deviceCount: clampDeviceCount(wholeGPUCount), amountPerDevice: deviceAmount{coreOrDevicePercentIndex: wholeDevicePercent, memoryRatioIndex: wholeDevicePercent}}, nil
	case amounts[resourceIndexKoordinatorGPU] > 0:
		amounts[resourceIndexGPUCore], amounts[resourceIndexGPUMemoryRatio] = amounts[resourceIndexKoordinatorGPU], amounts[resourceIndexKoordinatorGPU]
	case (amounts[resourceIndexGPUMemoryRatio] > 0) == (amounts[resourceIndexGPUMemory] > 0):
		return r, field.Invalid(requestsPath, requestedNames, "must include exactly one of gpu-memory and gpu-memory-ratio")
	}
	return amounts.splitAcrossDevices()
}

// splitAcrossDevices divides the amounts equally among the requested number of GPUs.
func (amounts *gpuResourceRequests) splitAcrossDevices() (deviceRequest, error) {
	deviceCount, validateAmounts := amounts[resourceIndexGPUShared], amounts.validateDivisibleBySharedGPUCount
	if deviceCount == 0 {
		deviceCount, validateAmounts = max(1, amounts[resourceIndexGPUMemoryRatio]/wholeDevicePercent), amounts.validatePercentages
	}
	if err := validateAmounts(); err != nil {
		return deviceRequest{}, err
	}
	perDevice := deviceAmount{coreOrDevicePercentIndex: amounts[resourceIndexGPUCore] / deviceCount, memoryRatioIndex: amounts[resourceIndexGPUMemoryRatio] / deviceCount, memoryBytesIndex: amounts[resourceIndexGPUMemory] / deviceCount}
	switch {
	case perDevice[coreOrDevicePercentIndex] > wholeDevicePercent:
		return deviceRequest{}, amounts.newInvalidError(resourceIndexGPUCore, "must be at most 100 for each GPU")
	case perDevice[memoryRatioIndex] > wholeDevicePercent:
		return deviceRequest{}, amounts.newInvalidError(resourceIndexGPUMemoryRatio, "must be at most 100 for each GPU")
	case perDevice[memoryRatioIndex] == 0 && perDevice[memoryBytesIndex] == 0:
		return deviceRequest{}, amounts.newInvalidError(resourceIndexGPUMemory, "must be at least one byte for each GPU")
	}
	return deviceRequest{deviceCount: clampDeviceCount(deviceCount), amountPerDevice: perDevice, isSharedGPU: perDevice[memoryRatioIndex] < wholeDevicePercent}, nil
}

func (amounts *gpuResourceRequests) validateDivisibleBySharedGPUCount() error {
	for _, i := range []int{resourceIndexGPUCore, resourceIndexGPUMemoryRatio} {
		if amounts[i]%amounts[resourceIndexGPUShared] != 0 {
			return amounts.newInvalidError(i, "must be a multiple of "+string(ResourceGPUShared))
		}
	}
	return nil
}

func (amounts *gpuResourceRequests) validatePercentages() error {
	for _, i := range []int{resourceIndexKoordinatorGPU, resourceIndexGPUCore, resourceIndexGPUMemoryRatio} {
		if err := validatePercentage(gpuResourceNames[i], amounts[i]); err != nil {
			return err
		}
	}
	return nil
}

func (amounts *gpuResourceRequests) newInvalidError(resourceIndex int, detail string) error {
	return field.Invalid(requestsPath.Key(string(gpuResourceNames[resourceIndex])), amounts[resourceIndex], detail)
}

func validatePercentage(name corev1.ResourceName, percent int64) error {
	if percent > wholeDevicePercent && percent%wholeDevicePercent != 0 {
		return field.Invalid(requestsPath.Key(string(name)), percent, "must be at most 100, or a multiple of 100")
	}
	return nil
}

// clampDeviceCount converts a device count to an int. All counts above MaxDevices are equivalent.
func clampDeviceCount(deviceCount int64) int { return int(min(deviceCount, MaxDevices+1)) }

// parseNonGPURequest reads the request for a NIC or an FPGA.
func parseNonGPURequest(k deviceKind, percentOrCount int64, hint *allocationHint) (deviceRequest, error) {
	r := deviceRequest{deviceCount: 1, amountPerDevice: deviceAmount{coreOrDevicePercentIndex: percentOrCount}}
	switch {
	case percentOrCount == 0:
		r.deviceCount = 0
	case percentOrCount > wholeDevicePercent:
		r.deviceCount, r.amountPerDevice[coreOrDevicePercentIndex] = clampDeviceCount(percentOrCount/wholeDevicePercent), wholeDevicePercent
	case hint.AllocateStrategy == strategyAllMatchingDevices:
		r.requestsAllMatchingDevices = true
	case hint.AllocateStrategy == strategyQuantityAsDeviceCount && hint.ExclusivePolicy == exclusivePolicyDeviceLevel:
		r.deviceCount, r.amountPerDevice[coreOrDevicePercentIndex] = clampDeviceCount(percentOrCount), wholeDevicePercent
	case hint.AllocateStrategy == strategyQuantityAsDeviceCount:
		r.deviceCount, r.amountPerDevice[coreOrDevicePercentIndex] = clampDeviceCount(percentOrCount), 1
	}
	return r, validatePercentage(resourceNamesByKindAndDimension[k][coreOrDevicePercentIndex], percentOrCount)
}
