//go:build kube137

package workload

import (
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/featuregate"
)

// Kubernetes 1.37 has no valueFrom counters.

func enableSharedConsumableCapacityIfUsed(*featuregate.Features, []*resourceapi.ResourceSlice) {}

func listFamiliesWithRequestDependentCounters() []Family { return nil }

func listTightKindsWithRequestDependentCounters() []TightKind { return nil }
