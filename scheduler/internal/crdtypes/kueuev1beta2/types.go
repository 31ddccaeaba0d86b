// +groupName=kueue.x-k8s.io
// +versionName=v1beta2

// Package kueuev1beta2 is the source of the storage version of the generated CRD of Kueue's
// Topology.
package kueuev1beta2

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:storageversion

// Topology is a hierarchy of node labels.
type Topology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec TopologySpec `json:"spec,omitempty"`
}

// TopologySpec lists the levels, coarsest first.
type TopologySpec struct {
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +listType=atomic
	Levels []TopologyLevel `json:"levels"`
}

// TopologyLevel is one level of a Topology.
type TopologyLevel struct {
	// +kubebuilder:validation:MinLength=1
	NodeLabel string `json:"nodeLabel"`
}
