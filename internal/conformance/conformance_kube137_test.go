//go:build kube137

package conformance

import (
	"strings"

	resourceapi "k8s.io/api/resource/v1"
)

// The counts for the table of v0.37.4. The reclassified error is its case
// all-devices-of-the-incomplete-pool.
const (
	expectedAllocateCallCount      = 290
	expectedReclassifiedErrorCount = 1
)

// inputSlice is the type of slice that NewAllocator takes.
type inputSlice = resourceapi.ResourceSlice

func convertToV1(resourceSlices []*inputSlice) ([]*resourceapi.ResourceSlice, error) {
	return resourceSlices, nil
}

// isReclassifiedAsNodeError reports whether kallot returns a node error for upstream's fatal err.
func isReclassifiedAsNodeError(err error) bool {
	return strings.Contains(err.Error(), "asks for all devices, but resource pool")
}
