package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/scratch"
)

// A setPacker decides whether a group has enough candidates with pairwise
// disjoint sets of elements. An element is a value under one of the group's
// distinct constraints.
//
// If no set has more than two elements, the sets are the edges of a graph, and a
// maximum matching decides. Otherwise the problem is NP-hard, and branch and bound
// decides within the budget.
type setPacker struct {
	budget *stepBudget

	// elements[setStarts[i]:setStarts[i+1]] is the set of candidate i.
	elements  []int32
	setStarts []int32
	// constraintByElement has, for each element, the index of its constraint in the group.
	constraintByElement         []int32
	elementByConstraintAndValue []int32 // by constraint index in the group and value; -1 if none

	matcher graphMatcher

	// remainingSetStack has the remaining sets of each level of the branch and bound.
	remainingSetStack []int32
	// setCountByElement has the number of remaining sets with each element. pushDisjointSets
	// reuses it as a buffer.
	setCountByElement []int32
	// minValueCountByElement has, for each element, the fewest elements of its constraint in a
	// remaining set with that element.
	minValueCountByElement            []int32
	valueCountBySetAndConstraint      []int32 // for each set and constraint, the number of elements
	packingSizeUpperBoundByConstraint []float64
}

// elementOrArcVisitsPerStep converts visits of elements and arcs to steps.
const elementOrArcVisitsPerStep = 16

func (p *setPacker) canPack(m *problemModel, budget *stepBudget, group *demandGroup) bool {
	p.budget = budget
	maxSetSize := p.buildSets(m, group)
	setCount := len(p.setStarts) - 1
	if maxSetSize > 2 {
		p.remainingSetStack = p.remainingSetStack[:0]
		for set := range setCount {
			p.remainingSetStack = append(p.remainingSetStack, int32(set))
		}
		return p.searchPacking(0, group.deviceCount)
	}
	p.matcher.reset(len(p.constraintByElement))
	for set := range setCount {
		if elements := p.getElements(int32(set)); len(elements) == 2 {
			p.matcher.addEdgeAndMatchGreedily(elements[0], elements[1])
		} else {
			p.matcher.addEdgeAndMatchGreedily(elements[0], p.matcher.addVertex())
		}
	}
	feasible := p.matcher.tryAugmentToSize(group.deviceCount)
	return budget.forceConsumeSteps(1+(len(p.elements)+p.matcher.visitedArcCount)/elementOrArcVisitsPerStep) && feasible
}

// buildSets returns the length of the longest set.
func (p *setPacker) buildSets(m *problemModel, group *demandGroup) (maxSetSize int) {
	valueIDUpperBound := m.values.valueIDUpperBound
	p.elementByConstraintAndValue = scratch.ResizeFilled(p.elementByConstraintAndValue, len(group.distinctConstraints)*valueIDUpperBound, -1)
	p.packingSizeUpperBoundByConstraint = scratch.Resize(p.packingSizeUpperBoundByConstraint, len(group.distinctConstraints))
	p.elements, p.setStarts = p.elements[:0], append(p.setStarts[:0], 0)
	p.constraintByElement, p.valueCountBySetAndConstraint = p.constraintByElement[:0], p.valueCountBySetAndConstraint[:0]
	for deviceNumber := range group.candidates.All() {
		start := len(p.elements)
		for i, ref := range group.distinctConstraints {
			values := m.values.getValues(ref.AttributeIndex, deviceNumber)
			p.valueCountBySetAndConstraint = append(p.valueCountBySetAndConstraint, int32(len(values)))
			for _, value := range values {
				element := &p.elementByConstraintAndValue[i*valueIDUpperBound+int(value)]
				if *element < 0 {
					*element = int32(len(p.constraintByElement))
					p.constraintByElement = append(p.constraintByElement, int32(i))
				}
				p.elements = append(p.elements, *element)
			}
		}
		p.setStarts = append(p.setStarts, int32(len(p.elements)))
		maxSetSize = max(maxSetSize, len(p.elements)-start)
	}
	return maxSetSize
}

func (p *setPacker) getElements(setIndex int32) []int32 {
	return p.elements[p.setStarts[setIndex]:p.setStarts[setIndex+1]]
}

// searchPacking reports whether p.remainingSetStack[stackStartIndex:] has requiredSetCount disjoint sets, or
// whether the budget is exhausted. It may delete sets from that part of the stack, and push others.
//
// It branches on an element in the fewest sets: a packing has exactly one of
// those sets, or none.
func (p *setPacker) searchPacking(stackStartIndex, requiredSetCount int) bool {
	for requiredSetCount > 0 {
		end := len(p.remainingSetStack)
		if end-stackStartIndex < requiredSetCount {
			return false
		}
		if !p.budget.tryConsumeStep() || !p.budget.forceConsumeSteps((end-stackStartIndex)*2/elementOrArcVisitsPerStep) {
			return true
		}
		element, withinBound := p.selectBranchingElement(p.remainingSetStack[stackStartIndex:], requiredSetCount)
		if !withinBound {
			return false
		}
		hasElement := func(setIndex int32) bool { return slices.Contains(p.getElements(setIndex), element) }
		for i := stackStartIndex; i < end; i++ {
			if !hasElement(p.remainingSetStack[i]) {
				continue
			}
			p.pushDisjointSets(stackStartIndex, p.remainingSetStack[i])
			if p.searchPacking(end, requiredSetCount-1) {
				return true
			}
			p.remainingSetStack = p.remainingSetStack[:end]
		}
		p.remainingSetStack = p.remainingSetStack[:stackStartIndex+len(slices.DeleteFunc(p.remainingSetStack[stackStartIndex:], hasElement))]
	}
	return true
}

// pushDisjointSets pushes the sets of p.remainingSetStack[stackStartIndex:] that are disjoint from chosenSetIndex.
func (p *setPacker) pushDisjointSets(stackStartIndex int, chosenSetIndex int32) {
	inChosen := scratch.ResizeZeroed(p.setCountByElement, len(p.constraintByElement))
	for _, element := range p.getElements(chosenSetIndex) {
		inChosen[element] = 1
	}
	for _, setIndex := range p.remainingSetStack[stackStartIndex:] {
		var overlap int32
		for _, element := range p.getElements(setIndex) {
			overlap |= inChosen[element]
		}
		if overlap == 0 {
			p.remainingSetStack = append(p.remainingSetStack, setIndex)
		}
	}
}

// selectBranchingElement returns an element that is in the fewest of the sets at setIndexes, and
// whether requiredSetCount is within the upper bound of every constraint.
//
// With a weight of 1/minValueCountByElement for each element, the elements that a set has under
// one constraint weigh at least 1. So the total weight bounds the disjoint sets.
func (p *setPacker) selectBranchingElement(setIndexes []int32, requiredSetCount int) (selected int32, withinBound bool) {
	p.setCountByElement = scratch.ResizeZeroed(p.setCountByElement, len(p.constraintByElement))
	p.minValueCountByElement = scratch.Resize(p.minValueCountByElement, len(p.constraintByElement))
	for _, setIndex := range setIndexes {
		valueCountByConstraint := p.valueCountBySetAndConstraint[int(setIndex)*len(p.packingSizeUpperBoundByConstraint):]
		for _, element := range p.getElements(setIndex) {
			if valueCount := valueCountByConstraint[p.constraintByElement[element]]; p.setCountByElement[element] == 0 || valueCount < p.minValueCountByElement[element] {
				p.minValueCountByElement[element] = valueCount
			}
			p.setCountByElement[element]++
		}
	}
	clear(p.packingSizeUpperBoundByConstraint)
	selected = -1
	for element, degree := range p.setCountByElement {
		if degree == 0 {
			continue
		}
		p.packingSizeUpperBoundByConstraint[p.constraintByElement[element]] += 1 / float64(p.minValueCountByElement[element])
		if selected < 0 || degree < p.setCountByElement[selected] {
			selected = int32(element)
		}
	}
	return selected, slices.Min(p.packingSizeUpperBoundByConstraint)*roundingToleranceFactor >= float64(requiredSetCount)
}
