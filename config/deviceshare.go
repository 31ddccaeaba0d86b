package config

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// DeviceShareArgs are the options of package deviceshare.
type DeviceShareArgs struct {
	metav1.TypeMeta `json:",inline"`

	// Allocator is accepted and has no effect.
	Allocator string `json:"allocator,omitempty"`
	// ScoringStrategy ranks nodes, and the devices of a node. Its type is
	// LeastAllocated (the default) or MostAllocated. When it is nil, the
	// resources are gpu-memory-ratio, gpu-memory, rdma and fpga under
	// koordinator.sh/, each of weight 1.
	ScoringStrategy *ScoringStrategy `json:"scoringStrategy,omitempty"`
	// DisableDeviceNUMATopologyAlignment makes devices ignore NUMA zones.
	DisableDeviceNUMATopologyAlignment bool `json:"disableDeviceNUMATopologyAlignment,omitempty"`
	// GPUShareUnsupportedModels are the GPUs that cannot be shared.
	GPUShareUnsupportedModels []GPUModel `json:"gpuShareUnsupportedModels,omitempty"`
}

// GPUModel identifies a GPU model by the values of a node's labels.
type GPUModel struct {
	// Vendor is the manufacturer.
	Vendor string `json:"vendor"`
	// Model is the product.
	Model string `json:"model"`
}

// Default fills the unset fields.
func (a *DeviceShareArgs) Default() {
	setDefault(&a.ScoringStrategy, newLeastAllocatedStrategy(
		"koordinator.sh/gpu-memory-ratio", "koordinator.sh/gpu-memory", "koordinator.sh/rdma", "koordinator.sh/fpga"))
	a.ScoringStrategy.Type = cmp.Or(a.ScoringStrategy.Type, LeastAllocated)
}

// Validate reports every invalid field.
func (a *DeviceShareArgs) Validate() error {
	var errs validationErrors
	if s := a.ScoringStrategy; s != nil {
		path := field.NewPath("scoringStrategy")
		validateOneOf(&errs, path.Child("type"), cmp.Or(s.Type, LeastAllocated), LeastAllocated, MostAllocated)
		errs.validateResourceSpecs(path.Child("resources"), s.Resources)
	}
	return errs.toError("DeviceShareArgs")
}
