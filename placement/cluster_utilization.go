package placement

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
)

// Utilization is the state of one resource over all nodes, in the units of Usage.
type Utilization struct {
	Resource    corev1.ResourceName `json:"resource"`
	Requested   int64               `json:"requested"`
	Allocatable int64               `json:"allocatable"`
}

// Utilization sums each resource over the nodes, sorted by name.
func (c *Cluster) Utilization() []Utilization {
	sums := map[corev1.ResourceName]Utilization{}
	for node := range c.Nodes() {
		for name, u := range node.Usages() {
			sum := sums[name]
			sums[name] = Utilization{name, checked.SaturatingAdd(sum.Requested, u.Requested), checked.SaturatingAdd(sum.Allocatable, u.Allocatable)}
		}
	}
	all := make([]Utilization, 0, len(sums))
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		all = append(all, sums[name])
	}
	return all
}
