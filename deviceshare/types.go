package deviceshare

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// SchemeGroupVersion is the API group and version of Device.
var SchemeGroupVersion = schema.GroupVersion{Group: "scheduling.koordinator.sh", Version: "v1alpha1"}

// AddToScheme registers Device and DeviceList.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &Device{}, &DeviceList{}, SchemeGroupVersion)
	return nil
}

// DeviceType is a kind of hardware.
type DeviceType string

// The types that this package allocates. A Device may list others.
const (
	GPU  DeviceType = "gpu"
	RDMA DeviceType = "rdma"
	FPGA DeviceType = "fpga"
)

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster

// Device lists the devices of the node that has the same name.
type Device struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DeviceSpec `json:"spec,omitempty"`
	// Status is not read: what is in use follows from the pods.
	Status *runtime.RawExtension `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// DeviceList is a list of Device objects.
type DeviceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Device `json:"items"`
}

// +k8s:deepcopy-gen=true

// DeviceSpec is what a node agent reports.
type DeviceSpec struct {
	Devices []DeviceInfo `json:"devices,omitempty"`
}

// +k8s:deepcopy-gen=true

// DeviceInfo describes one device.
type DeviceInfo struct {
	Type DeviceType `json:"type,omitempty"`
	// ID is the vendor's name for the device. It is copied into allocations.
	ID string `json:"id,omitempty"`
	// Minor identifies the device among those of its type, and must be set.
	Minor *int32 `json:"minor,omitempty"`
	// Health must be true for the device to have any capacity.
	// +kubebuilder:default=false
	Health bool `json:"health,omitempty"`
	// Labels are matched by the selector of a pod's hint.
	Labels map[string]string `json:"labels,omitempty"`
	// Resources is the device's capacity.
	Resources corev1.ResourceList `json:"resources,omitempty"`
	// Topology is nil if the device's NUMA zone and PCIe switch are unknown.
	Topology *DeviceTopology `json:"topology,omitempty"`
	VFGroups []VFGroup       `json:"vfGroups,omitempty"`

	// ModuleID and Conditions are reported by some agents, and are not read.
	ModuleID   *int32             `json:"moduleID,omitempty"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// +k8s:deepcopy-gen=true

// DeviceTopology is the NUMA zone and PCIe switch of a device.
type DeviceTopology struct {
	// +optional
	SocketID int32 `json:"socketID"`
	// NodeID is the NUMA zone, or -1 for a device that is equally near to all.
	// +optional
	NodeID int32 `json:"nodeID"`
	// PCIeID names the PCIe switch, uniquely within the machine.
	PCIeID string `json:"pcieID,omitempty"`
	BusID  string `json:"busID,omitempty"`
}

// +k8s:deepcopy-gen=true

// VFGroup is a set of virtual functions that serve the same purpose.
type VFGroup struct {
	// Labels are matched by the vfSelector of a pod's hint.
	Labels map[string]string `json:"labels,omitempty"`
	VFs    []VirtualFunction `json:"vfs,omitempty"`
}

// VirtualFunction is an SR-IOV function of a device. BusID identifies it.
type VirtualFunction struct {
	// +optional
	Minor int32  `json:"minor"`
	BusID string `json:"busID,omitempty"`
}
