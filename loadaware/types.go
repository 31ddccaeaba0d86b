package loadaware

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// SchemeGroupVersion is the API group and version of NodeMetric.
var SchemeGroupVersion = schema.GroupVersion{Group: "slo.koordinator.sh", Version: "v1alpha1"}

// AddToScheme registers NodeMetric and its list.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &NodeMetric{}, &NodeMetricList{}, SchemeGroupVersion)
	return nil
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status

// NodeMetric reports the usage of the node with the same name.
type NodeMetric struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   NodeMetricSpec   `json:"spec,omitempty"`
	Status NodeMetricStatus `json:"status,omitempty"`
}

// +k8s:deepcopy-gen=true
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true

// NodeMetricList is a list of NodeMetric.
type NodeMetricList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []NodeMetric `json:"items"`
}

// +k8s:deepcopy-gen=true

// NodeMetricSpec configures the node agent's measurements.
type NodeMetricSpec struct {
	CollectPolicy *NodeMetricCollectPolicy `json:"metricCollectPolicy,omitempty"`
}

// +k8s:deepcopy-gen=true

// NodeMetricCollectPolicy holds the settings of the node agent.
type NodeMetricCollectPolicy struct {
	// ReportIntervalSeconds is the time between reports, 60 if absent. A pod
	// scheduled less than this before a report may not be fully included in it.
	ReportIntervalSeconds *int64 `json:"reportIntervalSeconds,omitempty"`
	// AggregateDurationSeconds is not read.
	AggregateDurationSeconds *int64 `json:"aggregateDurationSeconds,omitempty"`
	// NodeAggregatePolicy is not read.
	NodeAggregatePolicy *runtime.RawExtension `json:"nodeAggregatePolicy,omitempty"`
	// NodeMemoryCollectPolicy is not read.
	NodeMemoryCollectPolicy *string `json:"nodeMemoryCollectPolicy,omitempty"`
}

// +k8s:deepcopy-gen=true

// NodeMetricStatus is one report.
type NodeMetricStatus struct {
	// UpdateTime is the time of the report. A report without one is expired.
	UpdateTime *metav1.Time `json:"updateTime,omitempty"`
	// NodeMetric is the usage of the node.
	NodeMetric *NodeMetricInfo `json:"nodeMetric,omitempty"`
	// PodsMetric is the usage of its pods.
	PodsMetric []PodMetricInfo `json:"podsMetric,omitempty"`
	// HostApplicationMetric is not read.
	HostApplicationMetric []runtime.RawExtension `json:"hostApplicationMetric,omitempty"`
	// ProdReclaimableMetric is not read.
	ProdReclaimableMetric *runtime.RawExtension `json:"prodReclaimableMetric,omitempty"`
}

// +k8s:deepcopy-gen=true

// NodeMetricInfo is the usage of a node.
type NodeMetricInfo struct {
	// NodeUsage is the current usage of everything on the node.
	NodeUsage ResourceMap `json:"nodeUsage,omitempty"`
	// AggregatedNodeUsages are statistics of it over windows of time.
	AggregatedNodeUsages []AggregatedUsage `json:"aggregatedNodeUsages,omitempty"`
	// SystemUsage is the part of NodeUsage that belongs to no pod.
	SystemUsage ResourceMap `json:"systemUsage,omitempty"`
	// AggregatedSystemUsages is not read.
	AggregatedSystemUsages []AggregatedUsage `json:"aggregatedSystemUsages,omitempty"`
}

// +k8s:deepcopy-gen=true

// AggregatedUsage holds statistics over the window that ends with the report.
type AggregatedUsage struct {
	// Duration is the length of the window.
	Duration metav1.Duration `json:"duration,omitempty"`
	// Usage has the statistics. One without resources counts as absent.
	Usage map[config.AggregationType]ResourceMap `json:"usage,omitempty"`
}

// +k8s:deepcopy-gen=true

// PodMetricInfo is the usage of a pod. Without resources it counts as absent.
type PodMetricInfo struct {
	Namespace string      `json:"namespace,omitempty"`
	Name      string      `json:"name,omitempty"`
	PodUsage  ResourceMap `json:"podUsage,omitempty"`
	// Priority is the pod's priority class, such as koord-prod.
	Priority string `json:"priority,omitempty"`
	// QoS is not read.
	QoS string `json:"qos,omitempty"`
	// Extensions is not read.
	Extensions *runtime.RawExtension `json:"extensions,omitempty"`
}

// +k8s:deepcopy-gen=true

// ResourceMap is a measurement.
type ResourceMap struct {
	// Resources are the amounts in use.
	Resources corev1.ResourceList `json:"resources,omitempty"`
	// Devices is not read.
	Devices []runtime.RawExtension `json:"devices,omitempty"`
}
