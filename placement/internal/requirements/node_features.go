package requirements

import (
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"
)

// ListRequiredNodeFeatures returns the names that a node must have in status.declaredFeatures to
// run pod. It allocates nothing if there are none, unlike upstream's Framework, which
// also omits features past their MaxVersion; no feature has one.
func ListRequiredNodeFeatures(pod *featuretypes.PodInfo) (names []string) {
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(pod) {
			names = append(names, feature.Name())
		}
	}
	return names
}
