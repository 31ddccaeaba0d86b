package rules

import (
	"context"
	"slices"
	"strings"

	featuretypes "k8s.io/component-helpers/nodedeclaredfeatures/types"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/internal/requirements"
)

// declaredFeaturesRule rejects nodes whose status.declaredFeatures lacks a feature that
// the pod's spec uses.
type declaredFeaturesRule struct {
	podInfoBuffer featuretypes.PodInfo // reused, because it escapes to the heap
}

func newDeclaredFeaturesRule(setup placement.Setup) (placement.Rule, error) {
	return new(declaredFeaturesRule), requireNoArgs(setup)
}

func (*declaredFeaturesRule) Fork() placement.Rule { return new(declaredFeaturesRule) }

func (r *declaredFeaturesRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	r.podInfoBuffer.Spec = &a.Pod.Object.Spec
	required := requirements.ListRequiredNodeFeatures(&r.podInfoBuffer)
	if len(required) == 0 {
		return placement.Steps{}, nil
	}
	rejections := make([]placement.Reason, len(required))
	for i, name := range required {
		rejections[i] = newUnresolvableRejection(CodeUndeclaredFeature, placement.Text("node(s) did not declare the feature "+name))
	}
	return placement.Steps{Key: strings.Join(required, ","), Filter: func(node *placement.Node) placement.Reason {
		for i, name := range required {
			if !slices.Contains(node.Object.Status.DeclaredFeatures, name) {
				return rejections[i]
			}
		}
		return placement.Reason{}
	}}, nil
}
