package dratest

import (
	"context"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/nodedeclaredfeatures/features/draoptionalnodeoperations"
	"k8s.io/dynamic-resource-allocation/cel"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dracompat"
)

// A Case is the input of one call to Allocate.
type Case struct {
	Features featuregate.Features
	// Node may be replaced by another of [NewNodes]. On the first, the claims are close to the
	// boundary of feasibility.
	Node    *corev1.Node
	Classes workload.Classes
	Slices  []*resourceapi.ResourceSlice
	// AllocatedClaims make up the allocated state.
	AllocatedClaims, ClaimsToAllocate []*resourceapi.ResourceClaim

	// MayHaveStaleAllocations is set if AllocatedClaims may overcommit a pool, or be
	// inconsistent with Slices.
	MayHaveStaleAllocations bool
}

// NewNodes returns the nodes that generated slices refer to. The first two share a rack.
func NewNodes() []*corev1.Node {
	nodes := make([]*corev1.Node, 3)
	for i := range nodes {
		nodes[i] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{
			Name:   fmt.Sprintf("node-%d", i),
			Labels: map[string]string{"rack": fmt.Sprintf("rack-%d", i/2), "zone": "west"},
		}}
		if i != 1 {
			nodes[i].Status.DeclaredFeatures = []string{draoptionalnodeoperations.DRAOptionalNodeOperationsFeatureGate}
		}
	}
	return nodes
}

// NewCaseFromScenario returns a scenario's claims on its first node, under the
// features of [workload.Cluster.GetFeatures].
func NewCaseFromScenario(s workload.Scenario) *Case {
	return &Case{Features: s.GetFeatures(), Node: s.Nodes[0], Classes: s.Classes, Slices: s.Slices, AllocatedClaims: s.AllocatedClaims, ClaimsToAllocate: s.Claims}
}

// BuildAllocatedState returns the allocated state of c.AllocatedClaims.
func (c *Case) BuildAllocatedState() capacity.AllocatedState {
	return capacity.StateOf(c.Features, c.AllocatedClaims)
}

// ConvertSlices returns c.Slices in the form that NewAllocator takes. Each call
// converts them again, so that it reflects changes to the case.
func (c *Case) ConvertSlices() []*dracompat.Slice { return workload.ConvertSlices(c.Slices) }

// getCELCaches returns a cache for each set of CEL features. Generated expressions come
// from a set that is smaller than the cache, so each is compiled once per process.
var getCELCaches = sync.OnceValue(func() map[cel.Features]*cel.Cache {
	caches := map[cel.Features]*cel.Cache{}
	for i := range 4 {
		features := cel.Features{EnableConsumableCapacity: i&1 != 0, EnableListTypeAttributes: i&2 != 0}
		caches[features] = cel.NewCache(2048, features)
	}
	return caches
})

// GetCELCache returns a cache for the case's features, shared by all such cases.
func (c *Case) GetCELCache() *cel.Cache {
	return getCELCaches()[cel.Features{EnableConsumableCapacity: c.Features.ConsumableCapacity, EnableListTypeAttributes: c.Features.ListTypeAttributes}]
}

// VerifyAllocation runs the verifier on an allocation for the case.
func (c *Case) VerifyAllocation(ctx context.Context, results []resourceapi.AllocationResult) error {
	return allocator.Verify(ctx, allocator.VerifyInput{
		Features: c.Features, State: c.BuildAllocatedState(), Classes: c.Classes, Slices: c.Slices,
		CELCache: c.GetCELCache(), Node: c.Node, Claims: c.ClaimsToAllocate,
	}, results)
}

// Clone returns a deep copy.
func (c *Case) Clone() *Case {
	clone := *c
	clone.Node = c.Node.DeepCopy()
	clone.Classes = cloneAll(c.Classes)
	clone.Slices = cloneAll(c.Slices)
	clone.AllocatedClaims, clone.ClaimsToAllocate = cloneAll(c.AllocatedClaims), cloneAll(c.ClaimsToAllocate)
	return &clone
}

func cloneAll[T interface{ DeepCopy() T }](objects []T) []T {
	var clones []T
	for _, object := range objects {
		clones = append(clones, object.DeepCopy())
	}
	return clones
}

// String returns the case as YAML, without the parts that allocation ignores.
func (c *Case) String() string {
	var out strings.Builder
	writeSection := func(title string, value any) {
		text, err := yaml.Marshal(map[string]any{title: value})
		if err != nil {
			text = fmt.Appendf(nil, "# %s: %v\n", title, err)
		}
		out.Write(text)
	}
	writeSection("features", sets.List(c.Features.Set()))
	writeSection("node "+c.Node.Name, map[string]any{"labels": c.Node.Labels, "declaredFeatures": c.Node.Status.DeclaredFeatures})
	for _, class := range c.Classes {
		writeSection("class "+class.Name, class.Spec)
	}
	for _, slice := range c.Slices {
		writeSection("slice "+slice.Name, slice.Spec)
	}
	for _, claim := range c.AllocatedClaims {
		writeSection("allocated "+claim.Name, claim.Status.Allocation.Devices.Results)
	}
	for _, claim := range c.ClaimsToAllocate {
		writeSection("claim "+claim.Name, claim.Spec.Devices)
	}
	return out.String()
}
