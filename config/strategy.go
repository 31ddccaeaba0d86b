package config

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/scoring"
)

// ScoringStrategyType selects the formula that scores nodes, zones or devices.
type ScoringStrategyType = scoring.Strategy

// The scoring strategies.
const (
	// LeastAllocated prefers the lowest utilization.
	LeastAllocated = scoring.LeastAllocated
	// MostAllocated prefers the highest utilization.
	MostAllocated = scoring.MostAllocated
	// BalancedAllocation prefers equal utilization of all resources.
	BalancedAllocation = scoring.BalancedAllocation
)

// ScoringStrategy is a formula and the resources that it scores.
type ScoringStrategy struct {
	// Type is the formula.
	Type ScoringStrategyType `json:"type,omitempty"`
	// Resources are the scored resources. With none, every score is 0.
	Resources []ResourceSpec `json:"resources,omitempty"`
}

// ResourceSpec is a resource with its weight in a score.
type ResourceSpec struct {
	// Name is the name of the resource.
	Name corev1.ResourceName `json:"name"`
	// Weight is from 1 to 100.
	Weight int64 `json:"weight,omitempty"`
}

func newLeastAllocatedStrategy(names ...corev1.ResourceName) ScoringStrategy {
	s := ScoringStrategy{Type: LeastAllocated}
	for _, name := range names {
		s.Resources = append(s.Resources, ResourceSpec{Name: name, Weight: 1})
	}
	return s
}

func (errs *validationErrors) validateResourceSpecs(path *field.Path, resources []ResourceSpec) {
	seen := map[corev1.ResourceName]bool{}
	for i, r := range resources {
		if r.Name == "" {
			errs.addError(field.Required(path.Index(i).Child("name"), ""))
		} else if seen[r.Name] {
			errs.addError(field.Duplicate(path.Index(i).Child("name"), string(r.Name)))
		}
		seen[r.Name] = true
		validateRange(errs, path.Index(i).Child("weight"), &r.Weight, 1, 100)
	}
}
