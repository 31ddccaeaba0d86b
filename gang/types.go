package gang

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

var (
	// SchemeGroupVersion is where Koordinator and early scheduler-plugins keep PodGroups.
	SchemeGroupVersion = schema.GroupVersion{Group: "scheduling.sigs.k8s.io", Version: "v1alpha1"}
	// SchedulerPluginsGroupVersion is where scheduler-plugins keeps them today.
	SchedulerPluginsGroupVersion = schema.GroupVersion{Group: "scheduling.x-k8s.io", Version: "v1alpha1"}
)

// AddToScheme registers PodGroup and PodGroupList in both API groups.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &PodGroup{}, &PodGroupList{}, SchemeGroupVersion, SchedulerPluginsGroupVersion)
	return nil
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName={pg,pgs}
// +kubebuilder:metadata:annotations="api-approved.kubernetes.io=unapproved, experimental-only"

// PodGroup declares the gang of the same namespace and name.
type PodGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   PodGroupSpec   `json:"spec,omitempty"`
	Status PodGroupStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// PodGroupList is a list of PodGroups.
type PodGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []PodGroup `json:"items"`
}

// +k8s:deepcopy-gen=true

// PodGroupSpec specifies what a gang needs to start.
type PodGroupSpec struct {
	// MinMember is how many pods must start together.
	MinMember int32 `json:"minMember,omitempty"`
	// MinResources must be free in the whole cluster before the first pod is placed.
	MinResources corev1.ResourceList `json:"minResources,omitempty"`
	// ScheduleTimeoutSeconds is the longest that a pod waits at Permit for the other members.
	ScheduleTimeoutSeconds *int32 `json:"scheduleTimeoutSeconds,omitempty"`
}

// +k8s:deepcopy-gen=true

// PodGroupStatus reports a gang's progress.
type PodGroupStatus struct {
	// Phase is derived from the counts below.
	Phase Phase `json:"phase,omitempty"`
	// OccupiedBy names the owners of the gang's pods, as namespace/name joined by semicolons.
	OccupiedBy string `json:"occupiedBy,omitempty"`
	// Scheduled counts the pods that were given a node, finished ones included.
	Scheduled int32 `json:"scheduled,omitempty"`
	// Running counts the pods in phase Running.
	Running int32 `json:"running,omitempty"`
	// Succeeded counts the pods in phase Succeeded.
	Succeeded int32 `json:"succeeded,omitempty"`
	// Failed counts the pods in phase Failed.
	Failed int32 `json:"failed,omitempty"`
	// ScheduleStartTime is when the gang entered phase Scheduling.
	// +nullable
	ScheduleStartTime metav1.Time `json:"scheduleStartTime,omitempty,omitzero"`
}

// Phase is a stage in the life of a PodGroup.
type Phase string

// The phases, in their usual order. Failed and Finished are final.
const (
	PhasePending       Phase = "Pending"
	PhasePreScheduling Phase = "PreScheduling"
	PhaseScheduling    Phase = "Scheduling"
	PhaseScheduled     Phase = "Scheduled"
	PhaseRunning       Phase = "Running"
	PhaseFailed        Phase = "Failed"
	PhaseFinished      Phase = "Finished"
)
