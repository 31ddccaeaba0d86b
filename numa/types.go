package numa

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

const groupName = "topology.node.k8s.io"

// The API versions of NodeResourceTopology. One Go type reads both.
var (
	// SchemeGroupVersion is the version that Koordinator's node agent writes.
	SchemeGroupVersion = schema.GroupVersion{Group: groupName, Version: "v1alpha1"}
	// V1Alpha2GroupVersion adds the field Attributes.
	V1Alpha2GroupVersion = schema.GroupVersion{Group: groupName, Version: "v1alpha2"}
)

// AddToScheme registers NodeResourceTopology and its list, in both versions.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &NodeResourceTopology{}, &NodeResourceTopologyList{}, SchemeGroupVersion, V1Alpha2GroupVersion)
	return nil
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=node-res-topo
// +kubebuilder:metadata:annotations="api-approved.kubernetes.io=https://github.com/kubernetes/enhancements/pull/1870"

// NodeResourceTopology reports the zones of the node after which it is named.
// Its annotations carry the CPU layout and the reserved CPUs.
type NodeResourceTopology struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// TopologyPolicies names the policy of the kubelet's topology manager:
	// BestEffort, Restricted or SingleNUMANode, followed by its scope as
	// PodLevel or ContainerLevel. The first two may stand alone. Other values
	// mean none.
	TopologyPolicies []string `json:"topologyPolicies,omitempty"`
	// Attributes describes the machine. topologyManagerPolicy,
	// topologyManagerScope and memoryManagerPolicy are the kubelet's settings of
	// those names. The first two override TopologyPolicies.
	Attributes []Attribute `json:"attributes,omitempty"`
	// Zones lists parts of the machine.
	Zones []TopologyZone `json:"zones,omitempty"`
}

// +k8s:deepcopy-gen=true

// TopologyZone is one part of a machine.
type TopologyZone struct {
	// Name is "node-<id>" for a NUMA node.
	Name string `json:"name"`
	// Type is "Node" for a NUMA node. Other zones are ignored.
	Type string `json:"type"`
	// Parent is not read.
	Parent string `json:"parent,omitempty"`
	// Costs is not read.
	Costs []runtime.RawExtension `json:"costs,omitempty"`
	// Attributes is not read.
	Attributes []Attribute `json:"attributes,omitempty"`
	// Resources lists what the zone has.
	Resources []ZoneResource `json:"resources,omitempty"`
}

// Attribute is a property of a machine or a zone.
type Attribute struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// +k8s:deepcopy-gen=true

// ZoneResource is a zone's amount of one resource.
type ZoneResource struct {
	// Name is the name of the resource.
	Name string `json:"name"`
	// Capacity includes what is reserved or unhealthy.
	Capacity resource.Quantity `json:"capacity,omitempty"`
	// Allocatable is what pods may use.
	Allocatable resource.Quantity `json:"allocatable"`
	// Available is the free amount, if the node reports it.
	Available resource.Quantity `json:"available,omitempty"`
}

// isAvailableFieldSet distinguishes an Available of 0 from an absent one: decoding and
// every constructor of a Quantity set its Format.
func (r *ZoneResource) isAvailableFieldSet() bool {
	return r.Available.Format != "" || !r.Available.IsZero()
}

// MarshalJSON omits an unset Available, which would otherwise be decoded as 0.
func (r ZoneResource) MarshalJSON() ([]byte, error) {
	type withoutMethods ZoneResource
	fields := struct {
		withoutMethods
		Available *resource.Quantity `json:"available,omitempty"`
	}{withoutMethods: withoutMethods(r)}
	if r.isAvailableFieldSet() {
		fields.Available = &r.Available
	}
	return json.Marshal(fields)
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// NodeResourceTopologyList is a list of NodeResourceTopology objects.
type NodeResourceTopologyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeResourceTopology `json:"items"`
}
