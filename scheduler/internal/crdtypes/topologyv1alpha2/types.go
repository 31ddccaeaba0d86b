// +groupName=topology.node.k8s.io
// +versionName=v1alpha2

// Package topologyv1alpha2 adds v1alpha2 to the generated CRD of NodeResourceTopology.
// controller-gen takes one version from each package, and package numa declares v1alpha1.
package topologyv1alpha2

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/numa"
)

// +kubebuilder:object:root=true
// +kubebuilder:storageversion

// NodeResourceTopology reports the zones of the node after which it is named. Its fields
// are those of v1alpha1.
type NodeResourceTopology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	TopologyPolicies []string            `json:"topologyPolicies,omitempty"`
	Attributes       []numa.Attribute    `json:"attributes,omitempty"`
	Zones            []numa.TopologyZone `json:"zones,omitempty"`
}
