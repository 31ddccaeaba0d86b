package dra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
)

// An autoscalerSnapshot behaves like the cluster autoscaler's DRA manager. It has no
// informers and no resourceVersions, stores an allocation when it is signaled, and panics
// in the methods of the binding phase.
type autoscalerSnapshot struct {
	fwk.ResourceClaimTracker
	classes workload.Classes
	slices  []*resourceapi.ResourceSlice
	claims  map[string]*resourceapi.ResourceClaim
}

func newAutoscalerSnapshot(classes workload.Classes, resourceSlices []*resourceapi.ResourceSlice, claims ...*resourceapi.ResourceClaim) *autoscalerSnapshot {
	s := &autoscalerSnapshot{classes: classes, slices: slices.Clone(resourceSlices), claims: map[string]*resourceapi.ResourceClaim{}}
	for _, claim := range claims {
		s.addClaim(claim)
	}
	return s
}

func (s *autoscalerSnapshot) addClaim(claim *resourceapi.ResourceClaim) {
	claim = claim.DeepCopy()
	claim.UID = types.UID(claim.Name)
	s.claims[claim.Name] = claim
}

func (s *autoscalerSnapshot) DeviceClasses() fwk.DeviceClassLister         { return s.classes }
func (s *autoscalerSnapshot) DeviceClassResolver() fwk.DeviceClassResolver { return s }
func (s *autoscalerSnapshot) ResourceSlices() fwk.ResourceSliceLister      { return s }
func (s *autoscalerSnapshot) ResourceClaims() fwk.ResourceClaimTracker     { return s }

// GetDeviceClass resolves the implicit extended resource names.
func (s *autoscalerSnapshot) GetDeviceClass(name corev1.ResourceName) *resourceapi.DeviceClass {
	for _, class := range s.classes {
		if string(name) == resourceapi.ResourceDeviceClassPrefix+class.Name {
			return class
		}
	}
	return nil
}

func (s *autoscalerSnapshot) ListWithDeviceTaintRules() ([]*resourceapi.ResourceSlice, error) {
	return s.slices, nil
}

func (s *autoscalerSnapshot) List() ([]*resourceapi.ResourceClaim, error) {
	return slices.Collect(maps.Values(s.claims)), nil
}

func (s *autoscalerSnapshot) Get(namespace, name string) (*resourceapi.ResourceClaim, error) {
	if claim := s.claims[name]; claim != nil {
		return claim, nil
	}
	return nil, fmt.Errorf("claim %s/%s does not exist", namespace, name)
}

func (s *autoscalerSnapshot) GatherAllocatedState() (*capacity.AllocatedState, error) {
	claims, err := s.List()
	return new(capacity.StateOf(featuregate.Default(), claims)), err
}

func (s *autoscalerSnapshot) ListAllAllocatedDevices() (sets.Set[capacity.DeviceID], error) {
	state, err := s.GatherAllocatedState()
	return state.AllocatedDevices, err
}

func (*autoscalerSnapshot) GetPendingAllocation(types.UID) *resourceapi.AllocationResult { return nil }

// SignalClaimPendingAllocation stores a claim for extended resources under its pod's name.
func (s *autoscalerSnapshot) SignalClaimPendingAllocation(_ types.UID, claim *resourceapi.ResourceClaim) error {
	if getExtendedResourceClaimPodUID(claim) != "" {
		claim = claim.DeepCopy()
		claim.Name = claim.OwnerReferences[0].Name
	}
	s.claims[claim.Name] = claim
	return nil
}

// stubHandle has informers that are never started, and by default no client.
type stubHandle struct {
	inTreeHandle
	nodes  *cache.Snapshot
	client kubernetes.Interface
	// activations receives a value for each call of Activate.
	activations chan struct{}
}

func newStubHandle(manager fwk.SharedDRAManager, nodes ...*corev1.Node) stubHandle {
	factory := informers.NewSharedInformerFactory(kubernetes.New(nil), 0)
	return stubHandle{inTreeHandle: inTreeHandle{manager: manager, factory: factory}, nodes: cache.NewSnapshot(nil, nodes)}
}

func (stubHandle) ProfileName() string                            { return "test" }
func (h stubHandle) ClientSet() kubernetes.Interface              { return h.client }
func (h stubHandle) Activate(klog.Logger, map[string]*corev1.Pod) { h.activations <- struct{}{} }
func (h stubHandle) SnapshotSharedLister() fwk.SharedLister       { return h.nodes }

func newTestPlugin(t *testing.T, handle fwk.Handle) *draPlugin {
	t.Helper()
	plugin, err := NewFactory()(t.Context(), nil, handle)
	require.NoError(t, err)
	p := plugin.(*draPlugin)
	p.args.SearchTimeout.Duration = time.Hour
	return p
}

// newPodWithClaims returns a pod in the namespace of claims.
func newPodWithClaims(name string, claims ...*resourceapi.ResourceClaim) *corev1.Pod {
	pod := &corev1.Pod{Namespace: "default", Name: name, UID: types.UID(name)}
	for _, claim := range claims {
		pod.Namespace = claim.Namespace
		pod.Spec.ResourceClaims = append(pod.Spec.ResourceClaims, corev1.PodResourceClaim{Name: claim.Name, ResourceClaimName: new(claim.Name)})
	}
	return pod
}

func newNodeInfo(node *corev1.Node) fwk.NodeInfo {
	info := framework.NewNodeInfo()
	info.SetNode(node)
	return info
}

// An autoscalerExtensionPoints has the extension points that the cluster autoscaler calls.
type autoscalerExtensionPoints interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.ReservePlugin
}

// schedulePodOnNode runs PreFilter, Filter and Reserve, and returns the first status other
// than Success.
func schedulePodOnNode(ctx context.Context, plugin autoscalerExtensionPoints, pod *corev1.Pod, node *corev1.Node) *fwk.Status {
	state := framework.NewCycleState()
	if _, status := plugin.PreFilter(ctx, state, pod, nil); !status.IsSuccess() {
		return status
	}
	cloned := state.Clone()
	if status := plugin.Filter(ctx, cloned, pod, newNodeInfo(node)); !status.IsSuccess() {
		return status
	}
	return plugin.Reserve(ctx, cloned, pod, node.Name)
}
