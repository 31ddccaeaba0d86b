package deviceshare

import "github.com/kallot/kallot/internal/enum"

// Reason describes why a pod does not fit on a node. The zero value means that it fits.
type Reason struct{ Code Code }

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports that preempting pods cannot help.
func (r Reason) Unresolvable() bool { return r.Code >= NoGPU }

// String returns a human-readable message. The wording may change.
func (r Reason) String() string { return enum.FormatValue(r.Code, codeMessages) }

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the pod is not rejected.
	Fits Code = iota

	// Preemption may resolve these.

	InsufficientGPU
	InsufficientRDMA
	InsufficientFPGA
	// InsufficientInZones means that enough devices fit, but not in the pod's NUMA zones.
	InsufficientInZones
	NoFreePartition
	NoFreeScope
	NoCommonSwitch

	// Only a change to the pod or the node resolves these.

	NoGPU
	NoRDMA
	NoFPGA
	NoPartitionOfSize
	// ScopeUnusable means that the pod requires a topology scope, but a GPU has no
	// topology, the request shares several GPUs, or the scope is Device and the
	// request is for several.
	ScopeUnusable
	SharingUnsupported
	IsolationMismatch
	// DeviceMissing means that the node's Device object was removed, or has not
	// arrived although pods have devices allocated there.
	DeviceMissing
	// InvalidNode means that the node's Device or GPU labels, or the allocation of one
	// of its pods, is malformed. [Ledger.Fault] returns the error.
	InvalidNode
	// BoundElsewhere means that the pod is already bound to another node.
	BoundElsewhere
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:                "Fits",
	InsufficientGPU:     "InsufficientGPU",
	InsufficientRDMA:    "InsufficientRDMA",
	InsufficientFPGA:    "InsufficientFPGA",
	InsufficientInZones: "InsufficientInZones",
	NoFreePartition:     "NoFreePartition",
	NoFreeScope:         "NoFreeScope",
	NoCommonSwitch:      "NoCommonSwitch",
	NoGPU:               "NoGPU",
	NoRDMA:              "NoRDMA",
	NoFPGA:              "NoFPGA",
	NoPartitionOfSize:   "NoPartitionOfSize",
	ScopeUnusable:       "ScopeUnusable",
	SharingUnsupported:  "SharingUnsupported",
	IsolationMismatch:   "IsolationMismatch",
	DeviceMissing:       "DeviceMissing",
	InvalidNode:         "InvalidNode",
	BoundElsewhere:      "BoundElsewhere",
}

var codeMessages = []string{
	Fits:                "fits",
	InsufficientGPU:     "too few GPUs have enough free capacity",
	InsufficientRDMA:    "too few RDMA NICs have enough free capacity",
	InsufficientFPGA:    "too few FPGAs have enough free capacity",
	InsufficientInZones: "too few devices in the selected NUMA zones have enough free capacity",
	NoFreePartition:     "no suitable GPU partition is free",
	NoFreeScope:         "too few GPUs within the required topology scope have enough free capacity",
	NoCommonSwitch:      "no suitable devices share their PCIe switches",
	NoGPU:               "the node has no GPU",
	NoRDMA:              "the node has no RDMA NIC",
	NoFPGA:              "the node has no FPGA",
	NoPartitionOfSize:   "the node has no partition of that many GPUs",
	ScopeUnusable:       "the required topology scope cannot apply to this request and node",
	SharingUnsupported:  "the node's GPU model cannot be shared",
	IsolationMismatch:   "the node lacks the pod's GPU isolation provider",
	DeviceMissing:       "the node's Device object is missing",
	InvalidNode:         "the node's device data is malformed",
	BoundElsewhere:      "the pod already has devices allocated on another node",
}
