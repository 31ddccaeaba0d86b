// Package kueue has the part of Kueue's API that declares topology constraints. The
// placement rule Coscheduling enforces it.
package kueue

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// Kueue's pod annotations for topology-aware placement. A level is a node label that a
// [Topology] lists.
const (
	// AnnotationRequiredTopology is the level of which a pod set uses one domain.
	AnnotationRequiredTopology = "kueue.x-k8s.io/podset-required-topology"
	// AnnotationPreferredTopology is the level down to which a pod set uses the fewest
	// domains.
	AnnotationPreferredTopology = "kueue.x-k8s.io/podset-preferred-topology"
	// AnnotationUnconstrainedTopology, if "true", fills the nodes with the fewest slots first.
	AnnotationUnconstrainedTopology = "kueue.x-k8s.io/podset-unconstrained-topology"
	// AnnotationSliceRequiredTopology is the level whose domains each get a multiple of
	// AnnotationSliceSize pods.
	AnnotationSliceRequiredTopology = "kueue.x-k8s.io/podset-slice-required-topology"
	// AnnotationSliceSize is the pod count of a slice.
	AnnotationSliceSize = "kueue.x-k8s.io/podset-slice-size"
	// AnnotationSliceConstraints replaces the previous two with a JSON array of nested slices.
	AnnotationSliceConstraints = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
	// AnnotationPodSetGroup names the pod sets that share one domain.
	AnnotationPodSetGroup = "kueue.x-k8s.io/podset-group-name"
)

var (
	// SchemeGroupVersion is the current API version of Topology.
	SchemeGroupVersion = schema.GroupVersion{Group: "kueue.x-k8s.io", Version: "v1beta2"}
	// V1Beta1GroupVersion is its previous version, which has the same fields.
	V1Beta1GroupVersion = schema.GroupVersion{Group: "kueue.x-k8s.io", Version: "v1beta1"}
)

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Topology is Kueue's hierarchy of node labels.
type Topology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TopologySpec `json:"spec"`
}

// +k8s:deepcopy-gen=true

// TopologySpec lists 1 to 16 levels, coarsest first.
type TopologySpec struct {
	Levels []TopologyLevel `json:"levels,omitempty"`
}

// TopologyLevel is one level of a Topology.
type TopologyLevel struct {
	NodeLabel string `json:"nodeLabel,omitempty"`
}
