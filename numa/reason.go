package numa

import "github.com/kallot/kallot/internal/enum"

// Reason describes why a pod does not fit on a node. The zero value means that it fits.
type Reason struct{ Code Code }

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports that preempting pods cannot help.
func (r Reason) Unresolvable() bool { return r.Code >= FractionalCPU }

// String returns a human-readable message. The wording may change.
func (r Reason) String() string { return enum.FormatValue(r.Code, codeTexts) }

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the pod is not rejected.
	Fits Code = iota

	// Preemption may resolve these.

	InsufficientCPUs
	InsufficientAmplifiedCPU
	InsufficientZoneResources
	InsufficientDevices
	NoSingleZone
	NoAlignedZones
	// KubeletWouldRefuse is a predicted rejection by the kubelet's admission.
	KubeletWouldRefuse
	// SearchLimit means that the result is unknown: the pod may fit. See [Solve].
	SearchLimit

	// Only a change to the pod or the node resolves these.

	FractionalCPU
	NoCPUTopology
	NoZones
	BindPolicyConflict
	TopologyPolicyConflict
	PartialCore
	// InvalidNode means that the node's labels or topology, or the allocation of one
	// of its pods, is malformed. [Ledger.Fault] returns the error.
	InvalidNode
	// BoundElsewhere means that the pod is already bound to another node.
	BoundElsewhere
	// InvalidInput accompanies a non-nil error from [Solve] or [Topology.PickCPUs].
	InvalidInput
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:                      "Fits",
	InsufficientCPUs:          "InsufficientCPUs",
	InsufficientAmplifiedCPU:  "InsufficientAmplifiedCPU",
	InsufficientZoneResources: "InsufficientZoneResources",
	InsufficientDevices:       "InsufficientDevices",
	NoSingleZone:              "NoSingleZone",
	NoAlignedZones:            "NoAlignedZones",
	KubeletWouldRefuse:        "KubeletWouldRefuse",
	SearchLimit:               "SearchLimit",
	FractionalCPU:             "FractionalCPU",
	NoCPUTopology:             "NoCPUTopology",
	NoZones:                   "NoZones",
	BindPolicyConflict:        "BindPolicyConflict",
	TopologyPolicyConflict:    "TopologyPolicyConflict",
	PartialCore:               "PartialCore",
	InvalidNode:               "InvalidNode",
	BoundElsewhere:            "BoundElsewhere",
	InvalidInput:              "InvalidInput",
}

var codeTexts = []string{
	Fits:                      "fits",
	InsufficientCPUs:          "too few free CPUs for the bind policy",
	InsufficientAmplifiedCPU:  "Insufficient amplified cpu",
	InsufficientZoneResources: "the NUMA zones together have insufficient free resources",
	InsufficientDevices:       "the NUMA zones together have too few free devices",
	NoSingleZone:              "the pod does not fit in a single NUMA zone",
	NoAlignedZones:            "no set of NUMA zones satisfies every resource",
	KubeletWouldRefuse:        "the kubelet's topology manager would reject the pod",
	SearchLimit:               "the search for NUMA zones reached its limit",
	FractionalCPU:             "binding CPUs needs a request for whole CPUs",
	NoCPUTopology:             "the node reports no CPU topology",
	NoZones:                   "the node reports no NUMA zones",
	BindPolicyConflict:        "the pod and the node require different CPU bind policies",
	TopologyPolicyConflict:    "the pod and the node name different NUMA topology policies",
	PartialCore:               "FullPCPUs needs a request for whole cores",
	InvalidNode:               "the node's NUMA data is malformed",
	BoundElsewhere:            "the pod already runs on another node",
	InvalidInput:              "the input is malformed",
}
