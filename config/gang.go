package config

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// CoschedulingArgs are the options of package gang.
type CoschedulingArgs struct {
	metav1.TypeMeta `json:",inline"`

	// DefaultTimeout is how long members wait at Permit, in a gang that sets
	// no timeout. The default is 600s.
	DefaultTimeout *metav1.Duration `json:"defaultTimeout,omitempty"`
	// ControllerWorkers is the number of goroutines that write PodGroup status.
	// The default is 1.
	ControllerWorkers *int64 `json:"controllerWorkers,omitempty"`
	// SkipCheckScheduleCycle lets a member be retried before the other members
	// have been attempted.
	SkipCheckScheduleCycle bool `json:"skipCheckScheduleCycle,omitempty"`
	// DefaultMatchPolicy selects the members that count towards the minimum, in a gang
	// that sets no policy: once-satisfied (the default), waiting-and-running or
	// only-waiting.
	DefaultMatchPolicy *string `json:"defaultMatchPolicy,omitempty"`
	// ResetWhenEmpty is accepted and has no effect: a group with no member left
	// always starts as a new one.
	ResetWhenEmpty bool `json:"resetWhenEmpty,omitempty"`
	// EnablePreemption is Koordinator's switch for preemption by whole gangs.
	// The default is false.
	EnablePreemption *bool `json:"enablePreemption,omitempty"`
	// AwareNetworkTopology is accepted and has no effect: topology constraints
	// always apply. The default is false.
	AwareNetworkTopology *bool `json:"awareNetworkTopology,omitempty"`
	// BalanceTopologyDomains distributes the members of a gang evenly over the
	// domains that were selected for it, instead of filling one after another.
	BalanceTopologyDomains bool `json:"balanceTopologyDomains,omitempty"`
}

// Default fills the unset fields.
func (a *CoschedulingArgs) Default() {
	setDefault(&a.DefaultTimeout, metav1.Duration{Duration: 10 * time.Minute})
	setDefault(&a.ControllerWorkers, 1)
	setDefault(&a.DefaultMatchPolicy, "once-satisfied")
	setDefault(&a.EnablePreemption, false)
	setDefault(&a.AwareNetworkTopology, false)
}

// Validate reports every invalid field.
func (a *CoschedulingArgs) Validate() error {
	var errs validationErrors
	errs.validateNonNegativeDuration(field.NewPath("defaultTimeout"), a.DefaultTimeout)
	validateMinimum(&errs, field.NewPath("controllerWorkers"), a.ControllerWorkers, 1)
	if policy := a.DefaultMatchPolicy; policy != nil {
		validateOneOf(&errs, field.NewPath("defaultMatchPolicy"), *policy, "once-satisfied", "waiting-and-running", "only-waiting")
	}
	return errs.toError("CoschedulingArgs")
}
