package dra

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/benchmarks/workload"
)

// stubPodGroup is a native pod group with one pod.
type stubPodGroup struct {
	fwk.PodGroupInfo
	pod *corev1.Pod
}

func (g stubPodGroup) GetUnscheduledPods() []*corev1.Pod { return []*corev1.Pod{g.pod} }
func (stubPodGroup) GetType() fwk.EntityKeyType          { return fwk.PodGroupKeyType }

func TestDeallocationDoesNotBlockCycle(t *testing.T) {
	t.Run("pod", func(t *testing.T) { checkDeallocationDoesNotBlockCycle(t, false) })
	t.Run("native pod group", func(t *testing.T) {
		featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.GenericWorkload, true)
		checkDeallocationDoesNotBlockCycle(t, true)
	})
}

// checkDeallocationDoesNotBlockCycle uses a client that blocks the write until the test receives it, after
// the cycle has ended.
func checkDeallocationDoesNotBlockCycle(t *testing.T, isInPodGroup bool) {
	hardware := workload.NewCluster(2, workload.Plain(1))
	claim := workload.Claim("claim", workload.Request("gpu", workload.PlainClass, 1))
	handle := newStubHandle(newAutoscalerSnapshot(hardware.Classes, hardware.Slices, claim), hardware.Nodes...)
	client, writes := new(fake.Clientset), make(chan *resourceapi.ResourceClaim)
	client.AddReactor("update", "resourceclaims", func(action clienttesting.Action) (bool, runtime.Object, error) {
		written := action.(clienttesting.UpdateAction).GetObject()
		writes <- written.(*resourceapi.ResourceClaim)
		return true, written, nil
	})
	handle.client, handle.activations = client, make(chan struct{})
	p, pod := newTestPlugin(t, handle), newPodWithClaims("pod", claim)
	require.NoError(t, schedulePodOnNode(t.Context(), p, pod, hardware.Nodes[0]).AsError())

	cycleCtx, endCycle := context.WithCancel(t.Context())
	defer endCycle()
	state, groupState := framework.NewCycleState(), framework.NewCycleState()
	if isInPodGroup {
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("group")}
		state.SetPodGroupSchedulingCycle(groupState)
	}
	_, status := p.PreFilter(cycleCtx, state, pod, nil)
	require.NoError(t, status.AsError())
	require.True(t, p.Filter(cycleCtx, state, pod, newNodeInfo(hardware.Nodes[1])).IsRejected())
	if isInPodGroup {
		_, status = p.PodGroupPostFilter(cycleCtx, groupState, stubPodGroup{pod: pod}, nil)
	} else {
		_, status = p.PostFilter(cycleCtx, state, pod, framework.NewDefaultNodeToStatus())
	}
	require.Equal(t, fwk.Unschedulable, status.Code())
	endCycle()

	assert.Equal(t, deallocatingMessage, schedulePodOnNode(t.Context(), p, pod, hardware.Nodes[0]).Message())
	assert.Nil(t, (<-writes).Status.Allocation)
	<-handle.activations
	assert.NoError(t, schedulePodOnNode(t.Context(), p, pod, hardware.Nodes[0]).AsError())
}

// The claim is reserved for the pod, as after a crash between PreBind and the binding.
func TestUnreserveDoesNotBlockCycle(t *testing.T) {
	hardware := workload.NewCluster(1, workload.Plain(1))
	claim := workload.Claim("claim", workload.Request("gpu", workload.PlainClass, 1))
	pod := newPodWithClaims("pod", claim)
	claim.Status.Allocation = new(resourceapi.AllocationResult)
	claim.Status.ReservedFor = []resourceapi.ResourceClaimConsumerReference{{Resource: "pods", Name: pod.Name, UID: pod.UID}}
	handle := newStubHandle(unreserveStubSnapshot{newAutoscalerSnapshot(hardware.Classes, hardware.Slices, claim)}, hardware.Nodes...)
	client, patches := new(fake.Clientset), make(chan []byte)
	client.AddReactor("patch", "resourceclaims", func(action clienttesting.Action) (bool, runtime.Object, error) {
		patches <- action.(clienttesting.PatchAction).GetPatch()
		return true, claim, nil
	})
	handle.client, handle.activations = client, make(chan struct{})
	p, state := newTestPlugin(t, handle), framework.NewCycleState()
	_, status := p.PreFilter(t.Context(), state, pod, nil)
	require.NoError(t, status.AsError())
	p.Unreserve(t.Context(), state, pod, hardware.Nodes[0].Name)

	assert.Equal(t, deallocatingMessage, schedulePodOnNode(t.Context(), p, pod, hardware.Nodes[0]).Message())
	assert.Contains(t, string(<-patches), "reservedFor")
	<-handle.activations
	assert.NoError(t, schedulePodOnNode(t.Context(), p, pod, hardware.Nodes[0]).AsError())
}

// An unreserveStubSnapshot is an autoscalerSnapshot that supports Unreserve.
type unreserveStubSnapshot struct{ *autoscalerSnapshot }

func (s unreserveStubSnapshot) ResourceClaims() fwk.ResourceClaimTracker { return s }

func (unreserveStubSnapshot) MaybeRemoveClaimPendingAllocation(types.UID, bool) bool { return false }
