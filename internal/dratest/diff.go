package dratest

import (
	"reflect"
	"slices"

	"github.com/google/go-cmp/cmp"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

// DiffAllocations returns how two lists of allocations differ, or "" if they are equal. It
// compares share IDs only by presence, and quantities by their string form.
func DiffAllocations(expected, actual []resourceapi.AllocationResult) string {
	if areAllocationsEqual(expected, actual) {
		return ""
	}
	return cmp.Diff(expected, actual, allocationCompareOptions)
}

var allocationCompareOptions = cmp.Options{
	cmp.Comparer(func(a, b *types.UID) bool { return (a == nil) == (b == nil) }),
	cmp.Transformer("String", func(q resource.Quantity) string { return q.String() }),
}

// areAllocationsEqual tries reflect.DeepEqual first, which is much faster than cmp.
func areAllocationsEqual(a, b []resourceapi.AllocationResult) bool {
	return reflect.DeepEqual(normalizeShareIDs(a), normalizeShareIDs(b)) || cmp.Equal(a, b, allocationCompareOptions)
}

// normalizeShareIDs returns a copy of allocations in which all share IDs are empty.
func normalizeShareIDs(allocations []resourceapi.AllocationResult) []resourceapi.AllocationResult {
	normalized := slices.Clone(allocations)
	for i := range normalized {
		results := slices.Clone(normalized[i].Devices.Results)
		for j := range results {
			if results[j].ShareID != nil {
				results[j].ShareID = new(types.UID)
			}
		}
		normalized[i].Devices.Results = results
	}
	return normalized
}
