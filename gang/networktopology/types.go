// Package networktopology has Koordinator's API for topology-aware gangs. The placement
// rule Coscheduling enforces it.
//
// +groupName=scheduling.koordinator.sh
// +versionName=v1alpha1
package networktopology

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// Koordinator's annotations for topology-aware placement.
const (
	// AnnotationSpec, on a PodGroup or on its pods, lists the layers of the
	// ClusterNetworkTopology in which the whole gang group must gather.
	AnnotationSpec = "gang.scheduling.koordinator.sh/network-topology-spec"
	// AnnotationPodRank is the rank of a pod.
	AnnotationPodRank = "gang.scheduling.koordinator.sh/network-topology-index"
	// AnnotationDomainAffinityKey makes a gang prefer the domains of the pods with the
	// same value.
	AnnotationDomainAffinityKey = "scheduling.koordinator.sh/network-topology-selector"
)

// SchemeGroupVersion is the API version of ClusterNetworkTopology.
var SchemeGroupVersion = schema.GroupVersion{Group: "scheduling.koordinator.sh", Version: "v1alpha1"}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status

// ClusterNetworkTopology is Koordinator's hierarchy of network layers. Only the one named
// "default" applies.
type ClusterNetworkTopology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec ClusterNetworkTopologySpec `json:"spec,omitempty"`
	// Status is not read.
	Status runtime.RawExtension `json:"status,omitzero"`
}

// +k8s:deepcopy-gen=true

// ClusterNetworkTopologySpec lists the layers, in any order.
type ClusterNetworkTopologySpec struct {
	NetworkTopologySpec []Layer `json:"networkTopologySpec"`
}

// +k8s:deepcopy-gen=true

// Layer is one layer. The parents form a chain that ends at NodeTopologyLayer.
type Layer struct {
	TopologyLayer       string `json:"topologyLayer"`
	ParentTopologyLayer string `json:"parentTopologyLayer,omitempty"`
	// LabelKey lists node labels. The first that is not empty names a node's domain.
	LabelKey []string `json:"labelKey,omitempty"`
}
