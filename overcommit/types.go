package overcommit

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// SchemeGroupVersion is the API group and version of NodeOvercommitConfig.
var SchemeGroupVersion = schema.GroupVersion{Group: "overcommit.katalyst.kubewharf.io", Version: "v1alpha1"}

// AddToScheme registers NodeOvercommitConfig and its list.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &NodeOvercommitConfig{}, &NodeOvercommitConfigList{}, SchemeGroupVersion)
	return nil
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=noc
// +kubebuilder:subresource:status

// NodeOvercommitConfig assigns overcommit ratios to a pool of nodes.
type NodeOvercommitConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec keeps the fields that only Katalyst reads, such as enableDynamicOvercommit.
	// +kubebuilder:pruning:PreserveUnknownFields
	Spec   NodeOvercommitConfigSpec   `json:"spec,omitempty"`
	Status NodeOvercommitConfigStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// NodeOvercommitConfigList is a list of NodeOvercommitConfig.
type NodeOvercommitConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeOvercommitConfig `json:"items"`
}

// +k8s:deepcopy-gen=true

// NodeOvercommitConfigSpec names a pool and its ratios.
type NodeOvercommitConfigSpec struct {
	// NodeOvercommitSelectorVal matches the nodes whose label
	// katalyst.kubewharf.io/overcommit_node_pool has this value. If empty it
	// matches none.
	NodeOvercommitSelectorVal string `json:"nodeOvercommitSelectorVal,omitempty"`
	// ResourceOvercommitRatio has decimals of at least 1 for cpu and memory.
	// One that is left out is 1. Other resources are ignored.
	ResourceOvercommitRatio map[corev1.ResourceName]string `json:"resourceOvercommitRatio,omitempty"`
	// TimeBounds switch to other ratios at set times.
	TimeBounds []TimeBound `json:"timeBounds,omitempty"`
	// CronConsistency is accepted and has no effect: no switch is ever missed.
	CronConsistency bool `json:"CronConsistency,omitempty"`
	// StartingDeadlineSeconds is accepted and has no effect, for the same reason.
	StartingDeadlineSeconds *int64 `json:"StartingDeadlineSeconds,omitempty"`
}

// +k8s:deepcopy-gen=true

// TimeBound is a period in which ratios follow a schedule.
type TimeBound struct {
	// Start is the last instant before the period. If absent there is none.
	Start *metav1.Time `json:"start,omitempty"`
	// End is the first instant after the period. If absent there is none.
	End *metav1.Time `json:"end,omitempty"`
	// Bounds are the switches of the schedule.
	Bounds []Bound `json:"bounds,omitempty"`
}

// +k8s:deepcopy-gen=true

// Bound is a recurring switch to other ratios.
type Bound struct {
	// CronTab is the schedule: minute, hour, day of month, month and day of week.
	CronTab string `json:"cronTab"`
	// ResourceOvercommitRatio has the ratios. One that is left out stays as it is.
	ResourceOvercommitRatio map[corev1.ResourceName]string `json:"resourceOvercommitRatio,omitempty"`
}

// +k8s:deepcopy-gen=true

// NodeOvercommitConfigStatus lists the nodes that a config matches.
type NodeOvercommitConfigStatus struct {
	// MatchedNodeList names the nodes of the pool, sorted, even if another
	// config applies to them.
	MatchedNodeList []string `json:"matchedNodeList,omitempty"`
	// LastScheduleTime is accepted and has no effect.
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
}
