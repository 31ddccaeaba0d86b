package manifest

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// An APIResource is a kind, in one API group, that a [Loader] reads.
type APIResource struct {
	schema.GroupKind
	// Name is the argument of kubectl get, such as "resourceslices". It includes
	// the group unless BuiltIn is true.
	Name string
	// Versions lists the API versions that are read.
	Versions []string
	// BuiltIn reports whether a Kubernetes API server serves the kind by default.
	// kubectl get fails for any other kind unless the cluster has it installed.
	BuiltIn bool
}

// APIResources returns every kind that a [Loader] reads. A dump of a cluster needs
// all of them that the cluster serves, because each can change a result.
func APIResources() []APIResource {
	var resources []APIResource
	for _, decoder := range supportedKinds {
		groupKind := decoder.gvk.GroupKind()
		index := slices.IndexFunc(resources, func(r APIResource) bool { return r.GroupKind == groupKind })
		if index < 0 {
			index = len(resources)
			resources = append(resources, newAPIResource(decoder.gvk))
		}
		resources[index].Versions = append(resources[index].Versions, decoder.gvk.Version)
	}
	return resources
}

// newAPIResource returns the resource of gvk, which is its first version in supportedKinds.
func newAPIResource(gvk schema.GroupVersionKind) APIResource {
	isMetrics := gvk.Group == metricsapi.GroupName
	resource := APIResource{GroupKind: gvk.GroupKind(), BuiltIn: gvk.Version == "v1" && !isMetrics && !strings.HasSuffix(gvk.Group, ".x-k8s.io")}
	if isMetrics {
		gvk.Kind = strings.TrimSuffix(gvk.Kind, "Metrics") // NodeMetrics is served as "nodes"
	}
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	resource.Name = plural.GroupResource().String()
	if resource.BuiltIn {
		resource.Name = plural.Resource
	}
	return resource
}
