package quota

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// The groups that exist without an object.
const (
	// RootGroup is the parent of every top-level group. It distributes the nodes'
	// capacity.
	RootGroup = "koordinator-root-quota"
	// SystemGroup is limited by its max alone, and is never revoked from.
	SystemGroup = "koordinator-system-quota"
	// DefaultGroup contains the pods of no other group. It is limited by its max
	// alone.
	DefaultGroup = "koordinator-default-quota"
)

const labelAndAnnotationPrefix = "quota.scheduling.koordinator.sh/"

// Labels of a pod.
const (
	// LabelName names the pod's group.
	LabelName = labelAndAnnotationPrefix + "name"
	// LabelPreemptible is "false" on a protected pod, which is never a victim
	// and must fit in its group's min.
	LabelPreemptible = labelAndAnnotationPrefix + "preemptible"
)

// Labels and annotations of an ElasticQuota.
const (
	// LabelParent names the parent group. Without it the group is top-level.
	LabelParent = labelAndAnnotationPrefix + "parent"
	// LabelIsParent is "true" on a group that contains groups instead of pods.
	LabelIsParent = labelAndAnnotationPrefix + "is-parent"
	// LabelAllowLent is "false" on a group that does not lend its unused min.
	LabelAllowLent = labelAndAnnotationPrefix + "allow-lent-resource"
	// LabelAllowForceUpdate is "true" on a group that is exempt from the rule
	// that children's mins fit in their parent's.
	LabelAllowForceUpdate = labelAndAnnotationPrefix + "allow-force-update"
	// LabelTreeID names the separate tree that the group is part of.
	LabelTreeID = labelAndAnnotationPrefix + "tree-id"
	// LabelIsRoot is "true" on the root of a separate tree.
	LabelIsRoot = labelAndAnnotationPrefix + "is-root"

	// AnnotationTotalResource is the JSON resource list that the root of a separate
	// tree distributes.
	AnnotationTotalResource = labelAndAnnotationPrefix + "total-resource"
	// AnnotationSharedWeight is a JSON resource list: the group's weight when unused
	// capacity is distributed. It defaults to max.
	AnnotationSharedWeight = labelAndAnnotationPrefix + "shared-weight"
	// AnnotationNamespaces is a JSON array of the namespaces whose unlabelled
	// pods belong to the group.
	AnnotationNamespaces = labelAndAnnotationPrefix + "namespaces"
	// AnnotationStrictKeys is a JSON array of the resources whose max may not
	// be set below status.used.
	AnnotationStrictKeys = labelAndAnnotationPrefix + "max-strict-check-resource-keys"
	// AnnotationLendingLimit is a JSON resource list: the most of its min that
	// the group lends. For the resources listed it overrides LabelAllowLent.
	AnnotationLendingLimit = labelAndAnnotationPrefix + "lending-limit"
)

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName={eq,eqs}
// +kubebuilder:metadata:annotations="api-approved.kubernetes.io=unapproved, experimental-only"

// ElasticQuota declares one group. In scheduling.sigs.k8s.io its name is unique
// across namespaces. In scheduling.x-k8s.io it covers its own namespace.
type ElasticQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ElasticQuotaSpec   `json:"spec,omitempty"`
	Status ElasticQuotaStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true

// ElasticQuotaSpec specifies a group's bounds.
type ElasticQuotaSpec struct {
	// Min is guaranteed to the group, up to its demand.
	Min corev1.ResourceList `json:"min,omitempty"`
	// Max is the group's ceiling. A resource that it does not list is neither
	// limited nor counted.
	Max corev1.ResourceList `json:"max,omitempty"`
}

// +k8s:deepcopy-gen=true

// ElasticQuotaStatus is what a scheduler reports about a group.
type ElasticQuotaStatus struct {
	// Used is the sum of the requests of the placed pods in and below the group.
	Used corev1.ResourceList `json:"used,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// ElasticQuotaList is a list of ElasticQuota objects.
type ElasticQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ElasticQuota `json:"items"`
}

// ElasticQuota is served under two API groups, with one schema.
var (
	// SchemeGroupVersion is the one that Koordinator installs.
	SchemeGroupVersion = schema.GroupVersion{Group: "scheduling.sigs.k8s.io", Version: "v1alpha1"}
	// SchedulerPluginsGroupVersion is the one that scheduler-plugins installs.
	SchedulerPluginsGroupVersion = schema.GroupVersion{Group: "scheduling.x-k8s.io", Version: "v1alpha1"}
)

// AddToScheme registers ElasticQuota and its list under both API groups.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &ElasticQuota{}, &ElasticQuotaList{}, SchemeGroupVersion, SchedulerPluginsGroupVersion)
	return nil
}
