package agent

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/apis"
)

//go:generate go run k8s.io/code-generator/cmd/deepcopy-gen@v0.38.0 --output-file zz_generated.deepcopy.go --go-header-file /dev/null .

// SchemeGroupVersion is the API group and version of CustomNodeResource.
var SchemeGroupVersion = schema.GroupVersion{Group: "node.katalyst.kubewharf.io", Version: "v1alpha1"}

// AddToScheme registers CustomNodeResource and its list.
func AddToScheme(scheme *runtime.Scheme) error {
	apis.RegisterKind(scheme, &CustomNodeResource{}, &CustomNodeResourceList{}, SchemeGroupVersion)
	return nil
}

// The annotations of a CustomNodeResource that package overcommit reads.
const (
	// AnnotationCPURatio is the real-time ratio for cpu.
	AnnotationCPURatio = "katalyst.kubewharf.io/cpu_overcommit_ratio"
	// AnnotationMemoryRatio is the real-time ratio for memory.
	AnnotationMemoryRatio = "katalyst.kubewharf.io/memory_overcommit_ratio"
	// AnnotationGuaranteedCPUs is the number of pinned CPUs on the node.
	AnnotationGuaranteedCPUs = "katalyst.kubewharf.io/guaranteed_cpus"
	// AnnotationCPUManager is the kubelet's CPU policy: none or static.
	AnnotationCPUManager = "katalyst.kubewharf.io/overcommit_cpu_manager"
	// AnnotationMemoryManager is the kubelet's memory policy: None or Static.
	AnnotationMemoryManager = "katalyst.kubewharf.io/overcommit_memory_manager"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// CustomNodeResource describes the node with the same name. Only its
// annotations are read.
type CustomNodeResource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   *runtime.RawExtension `json:"spec,omitempty"`
	Status *runtime.RawExtension `json:"status,omitempty"`
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// CustomNodeResourceList is a list of CustomNodeResource.
type CustomNodeResourceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []CustomNodeResource `json:"items"`
}
