//go:build kube137

package dratest

import (
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/featuregate"
)

// Kubernetes 1.37 has neither valueFrom nor consumptionPolicy. It miscounts a
// negative consumption, so its outcome for one is no reference.

func setSharedConsumableCapacityFeature(*featuregate.Features, bool) {}

func (g *caseGenerator) addRequestDependentCounterAndPolicies(map[string]resourceapi.Counter) {}

func (g *caseGenerator) mutateCounterRequirements(map[string]resourceapi.Counter) {}

func (g *caseGenerator) qualifySomeSourceCapacityNames(*resourceapi.Device, string) {}
