package config

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// CPUBindPolicy selects how a pod's exclusive CPUs are distributed over physical cores.
type CPUBindPolicy string

// The bind policies.
const (
	// CPUBindPolicyDefault, on a pod, selects the configured default.
	CPUBindPolicyDefault CPUBindPolicy = "Default"
	// CPUBindPolicyFullPCPUs packs the CPUs onto whole cores.
	CPUBindPolicyFullPCPUs CPUBindPolicy = "FullPCPUs"
	// CPUBindPolicySpreadByPCPUs takes one CPU of each core.
	CPUBindPolicySpreadByPCPUs CPUBindPolicy = "SpreadByPCPUs"
	// CPUBindPolicyConstrainedBurst is accepted on a pod and binds nothing.
	CPUBindPolicyConstrainedBurst CPUBindPolicy = "ConstrainedBurst"
)

// CPUExclusivePolicy selects what a pod prefers not to share with pods of the
// same policy.
type CPUExclusivePolicy string

// The exclusive policies.
const (
	// CPUExclusivePolicyNone avoids nothing.
	CPUExclusivePolicyNone CPUExclusivePolicy = "None"
	// CPUExclusivePolicyPCPULevel avoids their physical cores.
	CPUExclusivePolicyPCPULevel CPUExclusivePolicy = "PCPULevel"
	// CPUExclusivePolicyNUMANodeLevel avoids their NUMA zones.
	CPUExclusivePolicyNUMANodeLevel CPUExclusivePolicy = "NUMANodeLevel"
)

// NUMAAllocateStrategy selects the order in which CPUs are allocated from zones.
type NUMAAllocateStrategy string

// The allocate strategies.
const (
	// NUMAMostAllocated starts with the most allocated zone.
	NUMAMostAllocated NUMAAllocateStrategy = "MostAllocated"
	// NUMALeastAllocated starts with the least allocated zone.
	NUMALeastAllocated NUMAAllocateStrategy = "LeastAllocated"
	// NUMADistributeEvenly uses as many zones as the topology policy allows.
	NUMADistributeEvenly NUMAAllocateStrategy = "DistributeEvenly"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// NodeNUMAResourceArgs are the options of package numa.
type NodeNUMAResourceArgs struct {
	metav1.TypeMeta `json:",inline"`

	// DefaultCPUBindPolicy applies to pods that set no policy: FullPCPUs (the
	// default), SpreadByPCPUs, or "" to leave them unbound.
	DefaultCPUBindPolicy *CPUBindPolicy `json:"defaultCPUBindPolicy,omitempty"`
	// ScoringStrategy ranks nodes. When nil it is LeastAllocated on cpu and memory.
	ScoringStrategy *ScoringStrategy `json:"scoringStrategy,omitempty"`
	// NUMAScoringStrategy ranks the zones of a node, with the same default.
	NUMAScoringStrategy *ScoringStrategy `json:"numaScoringStrategy,omitempty"`
	// AbstainWithoutAlignment scores 0 where there is neither a topology policy
	// nor CPU binding, so that other scores decide.
	AbstainWithoutAlignment bool `json:"abstainWithoutAlignment,omitempty"`
}

// Default fills the unset fields.
func (a *NodeNUMAResourceArgs) Default() {
	setDefault(&a.DefaultCPUBindPolicy, CPUBindPolicyFullPCPUs)
	setDefault(&a.ScoringStrategy, newLeastAllocatedStrategy(corev1.ResourceCPU, corev1.ResourceMemory))
	setDefault(&a.NUMAScoringStrategy, newLeastAllocatedStrategy(corev1.ResourceCPU, corev1.ResourceMemory))
}

// Validate reports every invalid field.
func (a *NodeNUMAResourceArgs) Validate() error {
	var errs validationErrors
	if policy := a.DefaultCPUBindPolicy; policy != nil {
		validateOneOf(&errs, field.NewPath("defaultCPUBindPolicy"), *policy, CPUBindPolicyFullPCPUs, CPUBindPolicySpreadByPCPUs, "")
	}
	errs.validateStrategy(field.NewPath("scoringStrategy"), a.ScoringStrategy)
	errs.validateStrategy(field.NewPath("numaScoringStrategy"), a.NUMAScoringStrategy)
	return errs.toError("NodeNUMAResourceArgs")
}

func (errs *validationErrors) validateStrategy(path *field.Path, s *ScoringStrategy) {
	if s != nil {
		validateOneOf(errs, path.Child("type"), s.Type, LeastAllocated, MostAllocated, BalancedAllocation)
		errs.validateResourceSpecs(path.Child("resources"), s.Resources)
	}
}
