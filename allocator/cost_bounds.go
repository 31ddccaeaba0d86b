package allocator

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
)

// CostBounds are the least and the greatest cost of some claims, for each key separately.
// An absent key is 0.
type CostBounds struct {
	// Min excludes Cost.PerDevice, which may have been charged already. Max includes it.
	Min, Max Amounts
	// RepresentativeNodes has the names of a few nodes that together attain every bound. It is empty
	// if no node has enough matching devices.
	RepresentativeNodes []string
}

// ComputeCostBounds returns bounds on the cost of any allocation of claims on one of
// nodes. They range over the alternatives and the matching devices of each request, in use
// or not. They ignore limits, taints, constraints and competition between requests, so they
// change only with nodes, classes and slices. A node on which Allocate fails before it
// searches, and a device on which a selector fails, are skipped.
func (inv *Inventory) ComputeCostBounds(ctx context.Context, nodes []*v1.Node, claims *Prepared, meter *CostMeter) (CostBounds, error) {
	if err := meter.validate(); err != nil {
		return CostBounds{}, fmt.Errorf("meter %w", err)
	}
	fork := inv.Fork()
	defer inv.addForkStats(fork)
	builder := costBoundsBuilder{meter: meter}
	for _, node := range nodes {
		s, err := fork.acquireSearchWithPlanAndPools(ctx, node, claims, poolsOfDriversAcceptedByClaims)
		if err == nil {
			err = builder.addNode(s)
			fork.engine.releaseSearch(s)
		}
		if err != nil && !errors.Is(err, ErrFailedAllocationOnNode) {
			return CostBounds{}, err
		}
	}
	return builder.bounds, ctx.Err()
}

type costBoundsBuilder struct {
	meter  *CostMeter
	bounds CostBounds
	// currentNodeRuns has the costs of the current node, and previousNodeRuns those of the previous one.
	// Most nodes have equal costs, and so cannot change the bounds.
	currentNodeRuns, previousNodeRuns []equalCostRun
}

// An equalCostRun is a run of devices with equal costs in the matchingDevices of one option.
type equalCostRun struct {
	optionIndex, deviceCount int
	cost                     *deviceCost
}

func (b *costBoundsBuilder) addNode(s *nodeSearch) error {
	if s.initSearchState() != nil {
		return s.control.stopError // It is set only by a cancellation.
	}
	b.currentNodeRuns = b.currentNodeRuns[:0]
	for i := range s.options.states {
		b.addEqualCostRuns(s, &s.options.states[i])
	}
	if s.control.stopError != nil || b.previousNodeRuns != nil && slices.Equal(b.currentNodeRuns, b.previousNodeRuns) {
		return s.control.stopError
	}
	b.previousNodeRuns = slices.Clone(b.currentNodeRuns)
	lower, upper := Amounts{}, Amounts{}
	for _, request := range s.plan.requests {
		var bounds CostBounds
		for i := request.firstOptionIndex; i < request.endOptionIndex; i++ {
			if optionLower, optionUpper, ok := b.computeOptionBounds(&s.options.states[i]); ok {
				bounds.widenTo(optionLower, optionUpper)
			}
		}
		if bounds.Min == nil {
			return nil
		}
		for key, amount := range bounds.Max {
			lower[key] = checked.SaturatingAddNonNegative(lower[key], bounds.Min[key])
			upper[key] = checked.SaturatingAddNonNegative(upper[key], amount)
		}
	}
	if b.bounds.widenTo(lower, upper) {
		b.bounds.RepresentativeNodes = append(b.bounds.RepresentativeNodes, s.node.Name)
	}
	return nil
}

func (b *costBoundsBuilder) addEqualCostRuns(s *nodeSearch, o *optionState) {
	for w := range s.devices.words {
		if untestedDeviceMask := s.devices.words[w].flagMasks.all &^ o.testedDevices[w]; untestedDeviceMask != 0 {
			s.filter.tryFilterAndRecordDevices(o, w, untestedDeviceMask)
		}
	}
	for d := range o.matchingDevices.All() {
		if hasBit(s.devices.words[d>>6].flagMasks.hasRequestDependentConsumption, d) && !s.filter.getRequestDependentConsumption(o, d).isSatisfiable() {
			continue
		}
		cost := b.meter.getCostOrStopSearch(s, o, d)
		if last := len(b.currentNodeRuns) - 1; last >= 0 && b.currentNodeRuns[last].optionIndex == o.spec.index && b.currentNodeRuns[last].cost == cost {
			b.currentNodeRuns[last].deviceCount++
		} else {
			b.currentNodeRuns = append(b.currentNodeRuns, equalCostRun{o.spec.index, 1, cost})
		}
	}
}

// computeOptionBounds returns false if the node has too few devices for o.
func (b *costBoundsBuilder) computeOptionBounds(o *optionState) (lowerBounds, upperBounds Amounts, ok bool) {
	var costs []*deviceCost
	keys := map[amountKey]bool{}
	for _, run := range b.currentNodeRuns {
		if run.optionIndex != o.spec.index {
			continue
		}
		costs = append(costs, slices.Repeat([]*deviceCost{run.cost}, run.deviceCount)...)
		for _, amount := range slices.Concat(run.cost.perResult, run.cost.perDevice) {
			keys[amount.key] = true
		}
	}
	if len(costs) < o.deviceCount || o.spec.isModeAll && o.deviceCount == 0 {
		return nil, nil, false
	}
	lowerBounds, upperBounds = Amounts{}, Amounts{}
	amounts := make([]int64, len(costs))
	for key := range keys {
		for i, cost := range costs {
			amounts[i] = findAmount(cost.perResult, key)
		}
		lowerBounds[key.Value()] = sumSmallest(amounts, o.deviceCount)
		for i, cost := range costs {
			amounts[i] = checked.SaturatingAddNonNegative(findAmount(cost.perResult, key), findAmount(cost.perDevice, key))
		}
		slices.Sort(amounts)
		upperBounds[key.Value()] = sumSmallest(amounts[len(amounts)-o.deviceCount:], o.deviceCount)
	}
	return lowerBounds, upperBounds, true
}

// widenTo makes b include the range from lowerBounds to upperBounds, and reports whether that changed b.
// b.Min is nil before the first call.
func (b *CostBounds) widenTo(lowerBounds, upperBounds Amounts) (changed bool) {
	if b.Min == nil {
		b.Min, b.Max = maps.Clone(lowerBounds), Amounts{}
		changed = true
	}
	for key, amount := range b.Min {
		changed = changed || lowerBounds[key] < amount
		b.Min[key] = min(amount, lowerBounds[key])
	}
	maps.DeleteFunc(b.Min, func(_ v1.ResourceName, amount int64) bool { return amount == 0 })
	for key, amount := range upperBounds {
		if amount > b.Max[key] {
			b.Max[key] = amount
			changed = true
		}
	}
	return changed
}
