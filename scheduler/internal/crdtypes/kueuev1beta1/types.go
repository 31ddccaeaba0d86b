// +groupName=kueue.x-k8s.io
// +versionName=v1beta1

// Package kueuev1beta1 adds v1beta1 to the generated CRD of Kueue's Topology.
package kueuev1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/scheduler/internal/crdtypes/kueuev1beta2"
)

// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster

// Topology is a hierarchy of node labels. Its fields are those of v1beta2.
type Topology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec kueuev1beta2.TopologySpec `json:"spec,omitempty"`
}
