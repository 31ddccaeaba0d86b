package config

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/resources"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ReservationArgs are the options of package reservation.
type ReservationArgs struct {
	metav1.TypeMeta `json:",inline"`

	// EnablePreemption lets a reservation or a pod evict pods of lower priority.
	// The default is false.
	EnablePreemption *bool `json:"enablePreemption,omitempty"`
	// MinCandidateNodesPercentage is the minimum percentage of nodes that preemption
	// evaluates, from 0 to 100. The default is 10.
	MinCandidateNodesPercentage *int32 `json:"minCandidateNodesPercentage,omitempty"`
	// MinCandidateNodesAbsolute is the minimum number of such nodes. The default is 100.
	MinCandidateNodesAbsolute *int32 `json:"minCandidateNodesAbsolute,omitempty"`
	// ControllerWorkers is the number of goroutines that write Reservation
	// status. The default is 1.
	ControllerWorkers *int32 `json:"controllerWorkers,omitempty"`
	// GCDurationSeconds is how long an ended reservation is kept. 0 means 86400.
	GCDurationSeconds int64 `json:"gcDurationSeconds,omitempty"`
	// GCIntervalSeconds is the period of that check. 0 means 60.
	GCIntervalSeconds int64 `json:"gcIntervalSeconds,omitempty"`
	// ResyncIntervalSeconds is the period of status updates. 0 means 60.
	ResyncIntervalSeconds int64 `json:"resyncIntervalSeconds,omitempty"`
	// DisableGarbageCollection keeps ended reservations indefinitely.
	DisableGarbageCollection bool `json:"disableGarbageCollection,omitempty"`
	// IgnoredResources are extended resources that fit checks skip.
	IgnoredResources []string `json:"ignoredResources,omitempty"`
	// IgnoredResourceGroups are the same by the part of the name before "/".
	IgnoredResourceGroups []string `json:"ignoredResourceGroups,omitempty"`
	// PreAllocationConfig is accepted and has no effect.
	PreAllocationConfig *runtime.RawExtension `json:"preAllocationConfig,omitempty"`
	// ReservationSelectorIndex is accepted and has no effect.
	ReservationSelectorIndex *runtime.RawExtension `json:"reservationSelectorIndex,omitempty"`
}

// Default fills the unset fields.
func (a *ReservationArgs) Default() {
	setDefault(&a.EnablePreemption, false)
	setDefault(&a.MinCandidateNodesPercentage, 10)
	setDefault(&a.MinCandidateNodesAbsolute, 100)
	setDefault(&a.ControllerWorkers, 1)
	a.GCDurationSeconds = cmp.Or(a.GCDurationSeconds, 86400)
	a.GCIntervalSeconds = cmp.Or(a.GCIntervalSeconds, 60)
	a.ResyncIntervalSeconds = cmp.Or(a.ResyncIntervalSeconds, 60)
}

// Validate reports every invalid field.
func (a *ReservationArgs) Validate() error {
	var errs validationErrors
	validateRange(&errs, field.NewPath("minCandidateNodesPercentage"), a.MinCandidateNodesPercentage, 0, 100)
	validateMinimum(&errs, field.NewPath("minCandidateNodesAbsolute"), a.MinCandidateNodesAbsolute, 0)
	validateMinimum(&errs, field.NewPath("controllerWorkers"), a.ControllerWorkers, 1)
	validateRange(&errs, field.NewPath("gcDurationSeconds"), &a.GCDurationSeconds, 0, maxDurationSeconds)
	validateRange(&errs, field.NewPath("gcIntervalSeconds"), &a.GCIntervalSeconds, 0, maxDurationSeconds)
	validateRange(&errs, field.NewPath("resyncIntervalSeconds"), &a.ResyncIntervalSeconds, 0, maxDurationSeconds)
	for i, name := range a.IgnoredResources {
		if !resources.IsExtended(corev1.ResourceName(name)) {
			errs.addError(field.Invalid(field.NewPath("ignoredResources").Index(i), name, "must be an extended resource"))
		}
	}
	for i, group := range a.IgnoredResourceGroups {
		if group == "" || strings.Contains(group, "/") {
			errs.addError(field.Invalid(field.NewPath("ignoredResourceGroups").Index(i), group, `must be the part of a resource name before "/"`))
		}
	}
	return errs.toError("ReservationArgs")
}
