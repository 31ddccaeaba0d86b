//go:build !kube137

package conformance

import (
	"testing"

	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
	"k8s.io/ktesting"
)

// The counts for the table of v0.38.0, which repeats each case over subsets of
// the features.
const (
	expectedAllocateCallCount      = 2010
	expectedReclassifiedErrorCount = 0
)

// TestMain resets the log verbosity, which importing the table raises to 7. The
// arguments -args -v=7 still enable upstream's log.
func TestMain(m *testing.M) {
	ktesting.SetDefaultVerbosity(0)
	m.Run()
}

// inputSlice is the type of slice that NewAllocator takes.
type inputSlice = draapi.ResourceSlice

func convertToV1(resourceSlices []*inputSlice) ([]*resourceapi.ResourceSlice, error) {
	converted := make([]*resourceapi.ResourceSlice, len(resourceSlices))
	for i, slice := range resourceSlices {
		converted[i] = &resourceapi.ResourceSlice{}
		if err := draapi.Convert_api_ResourceSlice_To_v1_ResourceSlice(slice, converted[i], nil); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// isReclassifiedAsNodeError returns false, because kallot reclassifies no error of v0.38.0.
func isReclassifiedAsNodeError(error) bool { return false }
