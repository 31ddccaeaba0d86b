package dra

import (
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	resourceinformers "k8s.io/client-go/informers/resource/v1"
	"k8s.io/client-go/kubernetes"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
)

// stubClaimTracker accepts the calls of the binding phase.
type stubClaimTracker struct{ fwk.ResourceClaimTracker }

func (stubClaimTracker) MaybeRemoveClaimPendingAllocation(types.UID, bool) bool   { return true }
func (stubClaimTracker) AssumeClaimAfterAPICall(*resourceapi.ResourceClaim) error { return nil }

// newTestInformerSource returns a source whose informer stores contain the classes and
// slices of hardware. No event handler runs.
func newTestInformerSource(t *testing.T, hardware *workload.Cluster) (*informerInventorySource, resourceinformers.Interface) {
	t.Helper()
	factory := informers.NewSharedInformerFactory(kubernetes.New(nil), 0)
	source, err := newInformerSource(logr.Discard(), allocator.NewInventory(featuregate.Default()), factory)
	require.NoError(t, err)
	for _, class := range hardware.Classes {
		require.NoError(t, factory.Resource().V1().DeviceClasses().Informer().GetStore().Add(class))
	}
	for _, slice := range hardware.Slices {
		require.NoError(t, factory.Resource().V1().ResourceSlices().Informer().GetStore().Add(slice))
	}
	source.applyChanges()
	return source, factory.Resource().V1()
}

// findAllocationOnFirstNode returns an allocation for claim on the first node, or nil.
func findAllocationOnFirstNode(t *testing.T, source *informerInventorySource, hardware *workload.Cluster, claim *resourceapi.ResourceClaim) *resourceapi.AllocationResult {
	t.Helper()
	source.applyChanges()
	results, err := source.inventory.Allocate(t.Context(), hardware.Nodes[0], []*resourceapi.ResourceClaim{claim})
	require.NoError(t, err)
	if results == nil {
		return nil
	}
	return &results[0]
}

// TestInformerSourceAcceptsAnyEventOrder checks the only device of a node for each order of
// the scheduler's writes and the informer's events. After a step with the suffix "+", the
// device must be allocated.
func TestInformerSourceAcceptsAnyEventOrder(t *testing.T) {
	for name, steps := range map[string][]string{
		"informer last":                     {"reserve+", "store+", "done+", "old event+", "event+", "release"},
		"informer first":                    {"reserve+", "old event+", "event+", "store+", "done+", "delete"},
		"never stored":                      {"reserve+", "old event+", "done"},
		"allocation never seen":             {"reserve+", "store+", "done+", "release"},
		"released before the write returns": {"reserve+", "event+", "release", "store", "done"},
		"deleted before the write returns":  {"reserve+", "delete", "store", "done"},
		"shared by a pod group":             {"reserve+", "reserve+", "store+", "done+", "reserve+", "release"},
	} {
		t.Run(name, func(t *testing.T) {
			hardware := workload.NewCluster(1, workload.Plain(1))
			claim := workload.Claim("claim", workload.Request("r", workload.PlainClass, 1))
			source, _ := newTestInformerSource(t, hardware)
			tracker := observingClaimTracker{stubClaimTracker{}, source}
			chosenAllocation := findAllocationOnFirstNode(t, source, hardware, claim)
			newClaimVersion := func(resourceVersion int, allocation *resourceapi.AllocationResult) *resourceapi.ResourceClaim {
				next := claim.DeepCopy()
				next.ResourceVersion, next.Status.Allocation = strconv.Itoa(resourceVersion), allocation
				return next
			}
			require.NoError(t, source.claimStore.Add(newClaimVersion(1, nil)))
			actions := map[string]func() error{
				"reserve":   func() error { return source.assumeClaim(newClaimVersion(1, chosenAllocation), nil) },
				"store":     func() error { return tracker.AssumeClaimAfterAPICall(newClaimVersion(10, chosenAllocation)) },
				"done":      func() error { tracker.MaybeRemoveClaimPendingAllocation(claim.UID, true); return nil },
				"old event": func() error { return source.claimStore.Update(newClaimVersion(9, nil)) },
				"event":     func() error { return source.claimStore.Update(newClaimVersion(10, chosenAllocation)) },
				"release":   func() error { return source.claimStore.Update(newClaimVersion(11, nil)) },
				"delete":    func() error { return source.claimStore.Delete(claim) },
			}
			for _, step := range steps {
				action, isAllocated := strings.CutSuffix(step, "+")
				require.NoError(t, actions[action]())
				require.Equal(t, isAllocated, findAllocationOnFirstNode(t, source, hardware, claim) == nil, "after %q", step)
			}
			assert.Empty(t, source.assumedClaims)
		})
	}
}

// The device has capacity for two shares, so one must remain while the informer has the
// created claim and PreBind has not ended.
func TestExtendedResourceClaimIsCountedOnce(t *testing.T) {
	hardware := workload.NewCluster(1, workload.SharedNICs(1))
	source, _ := newTestInformerSource(t, hardware)
	bandwidthClaim := workload.Claim("share", workload.Bandwidth("nic", 40))
	pending := bandwidthClaim.DeepCopy()
	pending.UID = "temporary"
	pending.Annotations = map[string]string{resourceapi.ExtendedResourceClaimAnnotation: "true"}
	pending.OwnerReferences = []metav1.OwnerReference{{UID: "pod", Controller: new(true)}}
	pending.Status.Allocation = findAllocationOnFirstNode(t, source, hardware, bandwidthClaim)
	require.NoError(t, source.assumeClaim(pending, nil))

	created := pending.DeepCopy()
	created.UID, created.ResourceVersion = "created", "1"
	require.NoError(t, source.claimStore.Add(created))
	assert.NotNil(t, findAllocationOnFirstNode(t, source, hardware, bandwidthClaim))
	assert.Nil(t, findAllocationOnFirstNode(t, source, hardware, workload.Claim("large", workload.Bandwidth("nic", 80))))
}
