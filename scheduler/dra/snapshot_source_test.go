package dra

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

// generateRandomPodAndAddClaims returns a pod with random claims, which it adds to snapshots, and with random
// extended resources.
func generateRandomPodAndAddClaims(random *rand.Rand, name string, snapshots ...*autoscalerSnapshot) *corev1.Pod {
	adminAccessRequest := workload.Request("admin", workload.PlainClass, 2)
	adminAccessRequest.Exactly.AdminAccess = new(true)
	requests := []resourceapi.DeviceRequest{
		workload.Request("plain", workload.PlainClass, 1+random.IntN(3)),
		workload.Partitions("partition", workload.MIG1g, 1+random.IntN(2)),
		workload.Partitions("whole", workload.MIG7g, 1),
		workload.Bandwidth("share", 40),
		adminAccessRequest,
	}
	claims := []*resourceapi.ResourceClaim{workload.Claim(name+"-claim", requests[random.IntN(len(requests))])}
	if random.IntN(4) == 0 {
		claims = append(claims, workload.Claim("shared", workload.Request("plain", workload.PlainClass, 1)))
	}
	for _, snapshot := range snapshots {
		for _, claim := range claims {
			if snapshot.claims[claim.Name] == nil {
				snapshot.addClaim(claim)
			}
		}
	}
	pod := newPodWithClaims(name, claims...)
	for i := range random.IntN(6) - 3 {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("container-", i), Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceName(resourceapi.ResourceDeviceClassPrefix + workload.PlainClass): resource.MustParse("1")},
		}})
	}
	return pod
}

// TestAutoscalerSnapshotMatchesInTreePlugin applies the same random operations of an
// autoscaler to two snapshots, and compares each result with the in-tree plugin's.
func TestAutoscalerSnapshotMatchesInTreePlugin(t *testing.T) {
	hardware := workload.NewCluster(3, workload.Plain(4), workload.MIG(1), workload.SharedNICs(1))
	expected, actual := newAutoscalerSnapshot(hardware.Classes, nil), newAutoscalerSnapshot(hardware.Classes, nil)
	plugin := newTestPlugin(t, newStubHandle(actual, hardware.Nodes...))
	inTree, err := dynamicresources.New(t.Context(), &config.DynamicResourcesArgs{}, newStubHandle(expected), plugin.features)
	require.NoError(t, err)

	random := rand.New(rand.NewPCG(1, 0))
	countsByMessage := map[string]int{}
	for step := range 600 {
		node := hardware.Nodes[random.IntN(len(hardware.Nodes))]
		isOnNode := func(slice *resourceapi.ResourceSlice) bool { return *slice.Spec.NodeName == node.Name }
		switch operation := random.IntN(20); {
		case operation < 3: // Add a template node, or revert its addition.
			for _, snapshot := range []*autoscalerSnapshot{expected, actual} {
				snapshot.slices = slices.DeleteFunc(slices.Clone(snapshot.slices), isOnNode)
				maps.DeleteFunc(snapshot.claims, func(_ string, claim *resourceapi.ResourceClaim) bool {
					return claim.Status.Allocation != nil && claim.Status.Allocation.NodeSelector.NodeSelectorTerms[0].MatchFields[0].Values[0] == node.Name
				})
				for _, slice := range hardware.Slices {
					if operation > 0 && isOnNode(slice) {
						snapshot.slices = append(snapshot.slices, slice.DeepCopy())
					}
				}
			}
		case operation < 6 && len(expected.claims) > 0: // Deallocate a claim in place.
			name := slices.Sorted(maps.Keys(expected.claims))[random.IntN(len(expected.claims))]
			expected.claims[name].Status.Allocation = nil
			actual.claims[name].Status.Allocation = nil
		default:
			pod := generateRandomPodAndAddClaims(random, fmt.Sprint("pod-", step), expected, actual)
			expectedStatus := schedulePodOnNode(t.Context(), inTree.(autoscalerExtensionPoints), pod, node)
			actualStatus := schedulePodOnNode(t.Context(), plugin, pod, node)
			require.Equal(t, expectedStatus.Code(), actualStatus.Code(), "step %d: %v, %v", step, expectedStatus, actualStatus)
			require.Equal(t, expectedStatus.Message(), actualStatus.Message(), "step %d", step)
			countsByMessage[actualStatus.Message()]++
			requireSameClaims(t, expected, actual)
		}
	}
	for _, message := range []string{"", noFitMessage, "resourceclaim not available on the node"} {
		assert.Greater(t, countsByMessage[message], 5, "results with the message %q", message)
	}
}

func requireSameClaims(t *testing.T, expected, actual *autoscalerSnapshot) {
	t.Helper()
	require.Len(t, actual.claims, len(expected.claims))
	for name, expectedClaim := range expected.claims {
		actualClaim := actual.claims[name]
		require.Equal(t, expectedClaim.Status.Allocation == nil, actualClaim.Status.Allocation == nil, "claim %s", name)
		if expectedClaim.Status.Allocation != nil {
			require.Equal(t, expectedClaim.Spec, actualClaim.Spec, "claim %s", name)
			require.Empty(t, dratest.DiffAllocations([]resourceapi.AllocationResult{*expectedClaim.Status.Allocation}, []resourceapi.AllocationResult{*actualClaim.Status.Allocation}), "claim %s", name)
		}
	}
}

func TestTemplateSlicesWithEqualNames(t *testing.T) {
	for _, sliceName := range []string{"", "template"} {
		hardware := workload.NewCluster(3, workload.Plain(1))
		for _, slice := range hardware.Slices {
			slice.Name = sliceName
		}
		snapshot := newAutoscalerSnapshot(hardware.Classes, hardware.Slices)
		handle := newStubHandle(snapshot, hardware.Nodes...)
		handle.factory = nil
		plugin := newTestPlugin(t, handle)
		for _, node := range hardware.Nodes {
			claim := workload.Claim(node.Name, workload.Request("gpu", workload.PlainClass, 1))
			snapshot.addClaim(claim)
			assert.NoError(t, schedulePodOnNode(t.Context(), plugin, newPodWithClaims(node.Name, claim), node).AsError(), "slice name %q", sliceName)
		}
	}
}

// A pendingAllocationSnapshot keeps signaled allocations pending, as a scheduler's manager does.
type pendingAllocationSnapshot struct {
	*autoscalerSnapshot
	pending map[types.UID]*resourceapi.AllocationResult
}

func (s pendingAllocationSnapshot) ResourceClaims() fwk.ResourceClaimTracker { return s }

func (s pendingAllocationSnapshot) GetPendingAllocation(uid types.UID) *resourceapi.AllocationResult {
	return s.pending[uid]
}

func (s pendingAllocationSnapshot) SignalClaimPendingAllocation(uid types.UID, claim *resourceapi.ResourceClaim) error {
	s.pending[uid] = claim.Status.Allocation
	return nil
}

func TestSnapshotSourceCountsPendingAllocations(t *testing.T) {
	hardware := workload.NewCluster(1, workload.Plain(1))
	request := workload.Request("gpu", workload.PlainClass, 1)
	first, second := workload.Claim("first", request), workload.Claim("second", request)
	snapshot := pendingAllocationSnapshot{newAutoscalerSnapshot(hardware.Classes, hardware.Slices, first, second), map[types.UID]*resourceapi.AllocationResult{}}
	plugin := newTestPlugin(t, newStubHandle(snapshot, hardware.Nodes...))
	schedulePod := func(claim *resourceapi.ResourceClaim) string {
		return schedulePodOnNode(t.Context(), plugin, newPodWithClaims(claim.Name, claim), hardware.Nodes[0]).Message()
	}
	require.Empty(t, schedulePod(first))
	assert.Equal(t, noFitMessage, schedulePod(second))
	clear(snapshot.pending)
	assert.Empty(t, schedulePod(second))
}
