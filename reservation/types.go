package reservation

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// SchemeGroupVersion is the API group and version of Reservation.
var SchemeGroupVersion = schema.GroupVersion{Group: "scheduling.koordinator.sh", Version: "v1alpha1"}

// AddToScheme registers Reservation and ReservationList.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &Reservation{}, &ReservationList{}, SchemeGroupVersion)
	return nil
}

const labelAndAnnotationPrefix = "scheduling.koordinator.sh/"

// Labels and annotations of a Reservation.
const (
	// LabelOrder is an integer. Owners prefer the smallest that is not 0.
	LabelOrder = labelAndAnnotationPrefix + "reservation-order"
	// LabelPriority is the priority of a reservation whose template has none.
	LabelPriority = "koordinator.sh/priority"
	// AnnotationRestrictedOptions limits Restricted to some resources, as in
	// {"resources":["cpu"]}.
	AnnotationRestrictedOptions = labelAndAnnotationPrefix + "reservation-restricted-options"
	// AnnotationSetAside is the non-allocatable part of the size, as in
	// {"resources":{"cpu":"1"}} or {"reservedCPUs":"0-1"}.
	AnnotationSetAside = "node.koordinator.sh/reservation"
)

// Labels and annotations of a pod.
const (
	// LabelIgnored is "true" on a pod that may use reserved capacity, and owns no
	// reservation.
	LabelIgnored = labelAndAnnotationPrefix + "reservation-ignored"
	// LabelDisablePreemptible is "true" on a pod or reservation that is never a victim.
	LabelDisablePreemptible = labelAndAnnotationPrefix + "disable-preemptible"
	// AnnotationAffinity makes a reservation required, and selects it in JSON.
	AnnotationAffinity = labelAndAnnotationPrefix + "reservation-affinity"
	// AnnotationExactMatch names the resources in which a reservation's size must
	// equal the pod's request, as in {"resourceNames":["cpu"]}.
	AnnotationExactMatch = labelAndAnnotationPrefix + "exact-match-reservation"
	// AnnotationAllocated is the durable record of the reservation that a pod
	// uses: {"name":"...","uid":"..."}. See [Choice.Annotations].
	AnnotationAllocated = labelAndAnnotationPrefix + "reservation-allocated"
)

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status

// Reservation reserves capacity on one node for its owners.
type Reservation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ReservationSpec   `json:"spec,omitempty"`
	Status ReservationStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// ReservationList is a list of Reservations.
type ReservationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Reservation `json:"items"`
}

// +k8s:deepcopy-gen=true

// ReservationSpec specifies the size, the owners and the lifetime.
type ReservationSpec struct {
	// Template gives the size and the placement rules. Its spec.nodeName pins the node.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +kubebuilder:validation:Schemaless
	Template *corev1.PodTemplateSpec `json:"template"`
	// Owners selects the pods that may use the capacity. A pod must match one entry.
	// +kubebuilder:validation:MinItems=1
	Owners []Owner `json:"owners"`
	// TTL is the lifetime from creation, 24h by default. 0 means for ever, even with Expires.
	// +kubebuilder:default="24h"
	TTL *metav1.Duration `json:"ttl,omitempty"`
	// Expires is the end of the lifetime, unless a TTL other than the default ends it sooner.
	Expires *metav1.Time `json:"expires,omitempty"`
	// AllocateOnce ends the reservation when its first owner is bound. The default is true.
	// +kubebuilder:default=true
	AllocateOnce *bool `json:"allocateOnce,omitempty"`
	// AllocatePolicy is whether owners may exceed the size. The default is Aligned.
	// +kubebuilder:validation:Enum=Aligned;Restricted
	AllocatePolicy Policy `json:"allocatePolicy,omitempty"`
	// Unschedulable rejects new owners, and keeps the capacity reserved.
	Unschedulable bool `json:"unschedulable,omitempty"`
	// Taints must be tolerated by the reservation affinity of an owner.
	Taints []corev1.Taint `json:"taints,omitempty"`
	// PreAllocation is accepted and has no effect.
	PreAllocation bool `json:"preAllocation,omitempty"`
	// PreAllocationPolicy is accepted and has no effect.
	PreAllocationPolicy *runtime.RawExtension `json:"preAllocationPolicy,omitempty"`
}

// Policy determines whether owners may exceed the size of a reservation.
type Policy string

// The policies. The empty one is Aligned.
const (
	// Aligned lets an owner also use the node's free capacity.
	Aligned Policy = "Aligned"
	// Restricted keeps the owners inside the reservation.
	Restricted Policy = "Restricted"
)

// +k8s:deepcopy-gen=true

// Owner matches the pods that match all its fields. An unset field matches any
// pod.
type Owner struct {
	// Object compares the pod's uid, name, namespace and apiVersion.
	Object *corev1.ObjectReference `json:"object,omitempty"`
	// Controller compares one of the pod's owner references.
	Controller *ControllerReference `json:"controller,omitempty"`
	// LabelSelector compares the pod's labels, in any namespace.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
}

// +k8s:deepcopy-gen=true

// ControllerReference is a pattern for an owner reference.
type ControllerReference struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Name       string `json:"name,omitempty"`
	UID        string `json:"uid,omitempty"`
	Controller *bool  `json:"controller,omitempty"`
	// BlockOwnerDeletion is not compared.
	BlockOwnerDeletion *bool `json:"blockOwnerDeletion,omitempty"`
	// Namespace is that of the pod.
	Namespace string `json:"namespace,omitempty"`
}

// +k8s:deepcopy-gen=true

// ReservationStatus reports a reservation's node and current owners.
type ReservationStatus struct {
	Phase      Phase       `json:"phase,omitempty"`
	Conditions []Condition `json:"conditions,omitempty"`
	// CurrentOwners lists the bound pods that use the reservation.
	CurrentOwners []corev1.ObjectReference `json:"currentOwners,omitempty"`
	NodeName      string                   `json:"nodeName,omitempty"`
	// Allocatable is the size, frozen when the reservation was placed.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// Allocated is the sum of the current owners' requests.
	Allocated corev1.ResourceList `json:"allocated,omitempty"`
}

// Phase is a stage in the life of a reservation.
type Phase string

// The phases. Succeeded and Failed are final, and reserve nothing.
const (
	PhasePending   Phase = "Pending"
	PhaseAvailable Phase = "Available"
	// PhaseWaiting reserves capacity and accepts no owners. This package sets it only
	// with [ReasonDevicesUnavailable], and such a reservation does accept owners.
	PhaseWaiting   Phase = "Waiting"
	PhaseSucceeded Phase = "Succeeded"
	PhaseFailed    Phase = "Failed"
)

// +k8s:deepcopy-gen=true

// Condition is one aspect of a reservation's state.
type Condition struct {
	// Type is Scheduled or Ready.
	Type   string                 `json:"type,omitempty"`
	Status corev1.ConditionStatus `json:"status,omitempty"`
	// Reason is Scheduled, Unschedulable, Available, DevicesUnavailable, Succeeded or Expired.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// +nullable
	LastProbeTime metav1.Time `json:"lastProbeTime,omitempty,omitzero"`
	// +nullable
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitempty,omitzero"`
}

// The types of a Condition.
const (
	ConditionScheduled = "Scheduled"
	ConditionReady     = "Ready"
)

// ReasonDevicesUnavailable is the reason of the condition Ready while a placed reservation
// lacks some of its DRA devices.
const ReasonDevicesUnavailable = "DevicesUnavailable"
