package solver

import (
	"math/bits"

	"github.com/kallot/kallot/internal/bitset"
)

// canMatchDevices reports whether the demands whose option passes include can have
// disjoint sets of exclusive devices. It is a relaxation: a disjunction requires
// its smallest count out of the union of its candidates, and a shareable
// candidate is available to every demand.
func (s *Solver) canMatchDevices(demands []Demand, disjunctions []Disjunction, include func(*RequestOption) bool) bool {
	matcher := &s.matcher
	matcher.reset(s.model.problem.DeviceSetWordCount)
	for i := range demands {
		if d := &demands[i]; include(s.model.getOption(d)) {
			matcher.addLeftVertex(d.DeviceCount).neighbors.Or(d.Candidates)
		}
	}
	for _, disjunction := range disjunctions {
		alternatives := s.getAlternatives(disjunction)
		vertex := matcher.addLeftVertex(alternatives[0].DeviceCount)
		for _, d := range alternatives {
			vertex.requiredCount = min(vertex.requiredCount, d.DeviceCount)
			vertex.neighbors.Or(d.Candidates)
		}
	}
	for i := range matcher.leftVertices {
		vertex := &matcher.leftVertices[i]
		for wordIndex, shareable := range s.model.problem.ShareableDevices {
			vertex.requiredCount -= bits.OnesCount64(vertex.neighbors[wordIndex] & shareable)
			vertex.neighbors[wordIndex] &^= shareable
		}
	}
	return matcher.canSaturateLeft()
}

// canMatchAdminDemands checks each claim that has admin access on its own, because
// admin access competes for devices only within its claim.
func (s *Solver) canMatchAdminDemands() bool {
	checkedClaim := -1
	for i := range s.query.Demands {
		if option := s.model.getOption(&s.query.Demands[i]); option.HasAdminAccess && option.ClaimIndex != checkedClaim {
			checkedClaim = option.ClaimIndex
			if !s.canMatchDevices(s.query.Demands, nil, func(other *RequestOption) bool { return other.ClaimIndex == checkedClaim }) {
				return false
			}
		}
	}
	return true
}

// canMatchDistinctValues reports whether, for each distinct constraint, every
// remaining device can have a value that no other has, as any solution does.
func (s *Solver) canMatchDistinctValues(demands []Demand) bool {
	m := &s.model
	for i := range m.constraintStates {
		if !m.constraintStates[i].IsDistinct || m.constraintStates[i].IsDisabled {
			continue
		}
		s.matcher.reset(bitset.CountWords(m.values.valueIDUpperBound))
		for j := range demands {
			d := &demands[j]
			if attributeIndex, applies := m.findAttribute(d, i); applies {
				m.values.collectValues(s.matcher.addLeftVertex(d.DeviceCount).neighbors, attributeIndex, d.Candidates)
			}
		}
		if !s.matcher.canSaturateLeft() {
			return false
		}
	}
	return true
}
