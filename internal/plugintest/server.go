package plugintest

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kallot/kallot/internal/placetest"
)

// resourceNamesByCustomKind maps each custom kind of a Server to its resource. NodeMetric is the
// report of a node agent, and NodeMetrics that of metrics-server.
var resourceNamesByCustomKind = map[string]string{
	"ElasticQuota":           "elasticquotas.v1alpha1.scheduling.sigs.k8s.io",
	"PodGroup":               "podgroups.v1alpha1.scheduling.x-k8s.io",
	"Device":                 "devices.v1alpha1.scheduling.koordinator.sh",
	"Reservation":            "reservations.v1alpha1.scheduling.koordinator.sh",
	"NodeResourceTopology":   "noderesourcetopologies.v1alpha2.topology.node.k8s.io",
	"CustomNodeResource":     "customnoderesources.v1alpha1.node.katalyst.kubewharf.io",
	"NodeOvercommitConfig":   "nodeovercommitconfigs.v1alpha1.overcommit.katalyst.kubewharf.io",
	"ClusterNetworkTopology": "clusternetworktopologies.v1alpha1.scheduling.koordinator.sh",
	"NodeMetric":             "nodemetrics.v1alpha1.slo.koordinator.sh",
	"NodeMetrics":            "nodes.v1beta1.metrics.k8s.io",
}

var unservedResources = []string{
	"elasticquotas.v1alpha1.scheduling.x-k8s.io", "podgroups.v1alpha1.scheduling.sigs.k8s.io", "pods.v1beta1.metrics.k8s.io",
	"topologies.v1beta2.kueue.x-k8s.io", "topologies.v1beta1.kueue.x-k8s.io",
}

func parseResourceName(name string) schema.GroupVersionResource {
	resource, _ := schema.ParseResourceArg(name)
	return *resource
}

// A Server is the fake clients of one cluster.
type Server struct {
	Client        *fake.Clientset
	DynamicClient *dynamicfake.FakeDynamicClient

	t testing.TB
}

// NewServer returns a server with objects, which must be of built-in kinds. It records
// evictions without deleting the pod.
func NewServer(t testing.TB, objects ...runtime.Object) *Server {
	listKindsByResource := map[schema.GroupVersionResource]string{}
	for kind, name := range resourceNamesByCustomKind {
		listKindsByResource[parseResourceName(name)] = kind + "List"
	}
	for _, name := range unservedResources {
		listKindsByResource[parseResourceName(name)] = "UnservedList"
	}
	s := &Server{fake.NewSimpleClientset(objects...), dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKindsByResource), t}
	s.Client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetSubresource() == "eviction", nil, nil
	})
	// The fake client ignores Limit, and would copy every object for a probe.
	s.DynamicClient.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.(clienttesting.ListActionImpl).ListOptions.Limit == 1, new(unstructured.UnstructuredList), nil
	})
	for _, name := range unservedResources {
		s.disableAPIResource(name)
	}
	return s
}

// RemoveCRD makes List return NotFound for kind, until install is called.
func (s *Server) RemoveCRD(kind string) (install func()) {
	return s.disableAPIResource(resourceNamesByCustomKind[kind])
}

func (s *Server) disableAPIResource(name string) (install func()) {
	resource := parseResourceName(name)
	var isInstalled atomic.Bool
	s.DynamicClient.PrependReactor("list", resource.Resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetResource() == resource && !isInstalled.Load(), nil, apierrors.NewNotFound(resource.GroupResource(), "")
	})
	return func() { isInstalled.Store(true) }
}

// GetCustomResourceClient returns the client of a custom kind.
func (s *Server) GetCustomResourceClient(kind, namespace string) dynamic.ResourceInterface {
	return s.DynamicClient.Resource(parseResourceName(resourceNamesByCustomKind[kind])).Namespace(namespace)
}

// UpsertCustomObject creates or replaces a custom object, given in YAML without the outer braces.
func (s *Server) UpsertCustomObject(kind, yamlFields string) {
	s.storeCustomObject(newCustomObject(kind, yamlFields))
}

func newCustomObject(kind, yamlFields string) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{Object: *placetest.DecodeObject[map[string]any](yamlFields)}
	obj.SetGroupVersionKind(parseResourceName(resourceNamesByCustomKind[kind]).GroupVersion().WithKind(kind))
	obj.SetResourceVersion("1")
	return obj
}

func (s *Server) storeCustomObject(obj *unstructured.Unstructured) {
	s.upsertObject(s.DynamicClient.Tracker(), parseResourceName(resourceNamesByCustomKind[obj.GetKind()]), obj, obj.GetNamespace())
}

func (s *Server) upsertObject(tracker clienttesting.ObjectTracker, resource schema.GroupVersionResource, obj runtime.Object, namespace string) {
	err := tracker.Create(resource, obj, namespace)
	if apierrors.IsAlreadyExists(err) {
		err = tracker.Update(resource, obj, namespace)
	}
	require.NoError(s.t, err)
}

// GetCustomObjectStatus returns the status of a custom object.
func (s *Server) GetCustomObjectStatus(kind, namespace, name string) map[string]any {
	obj, err := s.GetCustomResourceClient(kind, namespace).Get(s.t.Context(), name, metav1.GetOptions{})
	require.NoError(s.t, err)
	status, _ := obj.Object["status"].(map[string]any)
	return status
}

// UpsertPod creates or replaces a pod.
func (s *Server) UpsertPod(pod *corev1.Pod) {
	s.upsertObject(s.Client.Tracker(), corev1.SchemeGroupVersion.WithResource("pods"), pod, pod.Namespace)
}

// DeletePod deletes a pod.
func (s *Server) DeletePod(pod *corev1.Pod) {
	require.NoError(s.t, s.Client.CoreV1().Pods(pod.Namespace).Delete(s.t.Context(), pod.Name, metav1.DeleteOptions{}))
}

// ListEvictedOrPreemptedPods returns the names of the evicted and preempted pods, excluding dry runs.
func (s *Server) ListEvictedOrPreemptedPods() (names []string) {
	for _, action := range s.Client.Actions() {
		if deletion, ok := action.(clienttesting.DeleteActionImpl); ok && deletion.DeleteOptions.Preconditions != nil {
			names = append(names, deletion.Name)
		}
		if action.GetSubresource() != "eviction" {
			continue
		}
		if eviction := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction); eviction.DeleteOptions.DryRun == nil {
			names = append(names, eviction.Name)
		}
	}
	return names
}
