// +groupName=node.katalyst.kubewharf.io
// +versionName=v1alpha1

// Package katalystnode is the source of the generated CRD of CustomNodeResource. The type in
// package overcommit/agent has an opaque status, which cannot declare Katalyst's default.
package katalystnode

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=kcnr
// +kubebuilder:subresource:status

// CustomNodeResource describes the node with the same name. Only its annotations are read.
type CustomNodeResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec *runtime.RawExtension `json:"spec,omitempty"`
	// +kubebuilder:pruning:PreserveUnknownFields
	Status CustomNodeResourceStatus `json:"status,omitempty"`
}

// CustomNodeResourceStatus is written by Katalyst's node agent.
type CustomNodeResourceStatus struct {
	// +kubebuilder:default=none
	TopologyPolicy string `json:"topologyPolicy,omitempty"`
}
