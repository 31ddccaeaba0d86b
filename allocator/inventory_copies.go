package allocator

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// Copies returns how many pods with these claims fit on node, up to maxCopyCount, if
// each gets claims of its own and they are allocated one after another, as
// kube-scheduler would. More may fit jointly. maxCopyCount is needed because some
// claims, such as those for admin access, fit any number of times.
//
// The search limit applies to each copy separately. With an error, Copies returns
// the number that fitted before it.
func (inv *Inventory) Copies(ctx context.Context, node *v1.Node, claims *Prepared, maxCopyCount int) (int, error) {
	counter := claimCopyCounter{inventory: inv.Fork(), claims: claims, maxCopyCount: maxCopyCount}
	defer inv.addForkStats(counter.inventory)
	err := counter.addCopiesOnNode(ctx, node)
	return counter.copyCount, err
}

// CountCopiesAcrossNodes is [Inventory.Copies] for many nodes together, which it fills in order.
// Devices and counters that several nodes can access count once. A node with an invalid pool
// counts with what fits without that pool.
func (inv *Inventory) CountCopiesAcrossNodes(ctx context.Context, nodes []*v1.Node, claims *Prepared, maxCopyCount int) (int, error) {
	counter := claimCopyCounter{inventory: inv.Fork(), claims: claims, maxCopyCount: maxCopyCount}
	defer inv.addForkStats(counter.inventory)
	seen := make(map[string]bool, len(nodes))
	for _, node := range nodes {
		if node == nil {
			return counter.copyCount, errNilNode
		}
		if seen[node.Name] {
			continue
		}
		seen[node.Name] = true
		err := counter.addCopiesOnNode(ctx, node)
		if err != nil && (errors.Is(err, ErrSearchLimit) || !errors.Is(err, ErrFailedAllocationOnNode)) {
			return counter.copyCount, err
		}
	}
	return counter.copyCount, nil
}

// A claimCopyCounter allocates copies of claims in an inventory that it owns.
type claimCopyCounter struct {
	inventory               *Inventory
	claims                  *Prepared // with the limits that the copies so far have left
	copyCount, maxCopyCount int
}

func (c *claimCopyCounter) addCopiesOnNode(ctx context.Context, node *v1.Node) error {
	for isFirst, isDone := true, false; !isDone && c.copyCount < c.maxCopyCount; isFirst = false {
		s, err := c.inventory.acquireSearchWithPlanAndPools(ctx, node, c.claims, poolsOfDriversAcceptedByClaims)
		if err != nil {
			return err
		}
		if count, ok := s.tryCountCopiesWithoutAllocating(isFirst); ok {
			c.copyCount += min(count, c.maxCopyCount-c.copyCount)
			isDone = true
		} else {
			isDone, err = c.addCopy(s)
		}
		c.inventory.engine.releaseSearch(s)
		if err != nil {
			return err
		}
	}
	return nil
}

// addCopy allocates one copy with s, and reports whether it failed. If all further copies would
// get the same devices, it counts them too.
func (c *claimCopyCounter) addCopy(s *nodeSearch) (hasFailed bool, err error) {
	results, err := s.allocateClaims()
	if results == nil {
		return true, err
	}
	affectsLaterCopies := false
	if s.costLimits != nil {
		claimsWithRemainingLimits := *c.claims
		claimsWithRemainingLimits.costLimits = s.costLimits.getLimitsAfterSolution(s)
		c.claims = &claimsWithRemainingLimits
		affectsLaterCopies = claimsWithRemainingLimits.costLimits != s.costLimits
	}
	for i := range results {
		record, err := newClaimRecord(s.control.config.features, &resourceapi.ResourceClaim{}, &results[i])
		if err != nil {
			return true, err
		}
		c.inventory.state.addClaimDevices(record)
		affectsLaterCopies = affectsLaterCopies || slices.ContainsFunc(record.nonAdminResults, resultRecord.isExclusiveOrNonEmptyShare)
	}
	c.copyCount++
	if !affectsLaterCopies { // Then every further copy gets the same devices.
		c.copyCount = c.maxCopyCount
	}
	return false, nil
}

// tryCountCopiesWithoutAllocating returns the number of copies without allocating them, if each takes
// any o.deviceCount of some exclusive devices that affect neither each other nor another node. It
// tests that only if isFirstCopyOnNode is set.
func (s *nodeSearch) tryCountCopiesWithoutAllocating(isFirstCopyOnNode bool) (count int, ok bool) {
	if !isFirstCopyOnNode || s.costLimits != nil || len(s.plan.options) != 1 {
		return 0, false
	}
	spec := &s.plan.options[0]
	if spec.isModeAll || spec.hasAdminAccess || spec.deviceCount == 0 || len(spec.constraints) > 0 || s.initSearchState() != nil || !s.control.tryConsumeSteps(1) {
		return 0, false
	}
	o := &s.options.states[0]
	s.lookahead.filterAllDevices(o)
	for w := range s.devices.words {
		word := &s.devices.words[w]
		interdependentDevices := word.flagMasks.shareable | word.flagMasks.consumesCounters | word.usage.shared
		if o.errorProneDevices[w] != 0 || o.allocatableDevices[w]&interdependentDevices != 0 || o.allocatableDevices[w] != 0 && !word.view.pool.isNodeLocal {
			return 0, false
		}
	}
	_, err := s.checkInvalidPoolsIfNoFit(false, s.control.stopError)
	return o.allocatableDevices.Count() / o.deviceCount, err == nil
}
