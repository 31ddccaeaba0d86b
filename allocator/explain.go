package allocator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/bitset"
)

// Explain returns why the claims do not fit on node. It returns the errors of
// Allocate, except that an incomplete or invalid pool is part of the explanation.
//
// It costs a search for each request and constraint, so call it after Fits returns false.
func (inv *Inventory) Explain(ctx context.Context, node *v1.Node, claims *Prepared) (*Explanation, error) {
	fork := inv.Fork() // The search and the list of holders must read the same state.
	defer inv.addForkStats(fork)
	return fork.explainNode(ctx, node, claims, nil, &fork.state)
}

// explainNode is Explain for an inventory that no other goroutine changes. sharedSelectorResults
// may be nil. holderLookupState is inv.state, or nil to omit RequestReport.Holders.
func (inv *Inventory) explainNode(ctx context.Context, node *v1.Node, claims *Prepared, sharedSelectorResults uniformPoolSelectorCache, holderLookupState *inventoryState) (*Explanation, error) {
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, allPools)
	if err != nil {
		return nil, err
	}
	defer inv.engine.releaseSearch(s)
	s.control.selectorResultsAcrossNodes = sharedSelectorResults
	fits, err := s.findSolution()
	poolErr, isPoolErr := errors.AsType[*poolError](err)
	if err != nil && !isPoolErr {
		return nil, err
	}
	e := &Explanation{Node: node.Name, Fits: fits}
	if fits {
		return e, nil
	}
	e.Pools = inv.state.buildPoolReports(s)
	if isPoolErr && poolErr.isCausedByModeAllRequest {
		return e, nil
	}
	s.control.ignoresDeviceErrors = true
	reporter := deviceRejectionReporter{search: s, holderLookupState: holderLookupState}
	finder := conflictFinder{search: s, passingDevicesByOption: make([]bitset.Set, len(s.options.states))}
	e.Requests = make([]RequestReport, len(s.options.states))
	for i := range s.options.states {
		finder.passingDevicesByOption[i] = reporter.fillReport(&e.Requests[i], &s.options.states[i])
	}
	e.Conflict = finder.reduceToMinimalConflict(e.Requests)
	if s.control.stopError == nil {
		e.Conflict.EvenIfIdle = finder.isInfeasibleWhenIdle(e)
		e.Conflict.Rough = finder.hasReachedStepLimit
	}
	if s.control.stopError != nil {
		return nil, s.control.stopError
	}
	return e, nil
}

// addHolders sets the Holders of e, which explainNode has returned without them. It needs no
// search.
func (inv *Inventory) addHolders(ctx context.Context, e *Explanation, node *v1.Node, claims *Prepared, sharedSelectorResults uniformPoolSelectorCache) error {
	if !slices.ContainsFunc(e.Requests, func(r RequestReport) bool { return r.hasDevicesBlockedByClaims() }) {
		return nil
	}
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, allPools)
	if err != nil {
		return err
	}
	defer inv.engine.releaseSearch(s)
	s.control.selectorResultsAcrossNodes = sharedSelectorResults
	if err := s.initSearchState(); err != nil {
		return err
	}
	s.control.ignoresDeviceErrors = true
	reporter := deviceRejectionReporter{search: s, holderLookupState: &inv.state}
	for i := range e.Requests {
		reporter.fillReport(&e.Requests[i], &s.options.states[i])
	}
	return s.control.stopError
}

// ExplainNodes summarizes the explanations for many nodes, all from one state of the
// inventory. An [ErrFailedAllocationOnNode] becomes one of the summary's Failures.
func (inv *Inventory) ExplainNodes(ctx context.Context, nodes []*v1.Node, claims *Prepared) (Summary, error) {
	fork := inv.Fork()
	defer inv.addForkStats(fork)
	explanations := make([]*Explanation, len(nodes))
	var failures []Failure
	sharedSelectorResults := uniformPoolSelectorCache{}
	for i, node := range nodes {
		var err error
		explanations[i], err = fork.explainNode(ctx, node, claims, sharedSelectorResults, nil)
		if errors.Is(err, ErrFailedAllocationOnNode) {
			failures = append(failures, Failure{Node: node.Name, Error: err.Error(), SearchLimitReached: errors.Is(err, ErrSearchLimit)})
		} else if err != nil {
			return Summary{}, err
		}
	}
	summary := Summarize(explanations)
	summary.Failures = failures
	for _, group := range summary.Groups {
		node := nodes[slices.Index(explanations, group.Example)]
		if err := fork.addHolders(ctx, group.Example, node, claims, sharedSelectorResults); err != nil {
			return Summary{}, err
		}
	}
	return summary, nil
}

func (st *inventoryState) buildPoolReports(s *nodeSearch) (reports []PoolReport) {
	needsFeature := map[poolID]bool{}
	for record := range st.iterateNodePools(s.node, &s.poolIndexBuffer) {
		if gate := record.getOrBuildCatalog(s.control.config.features).getMissingGateForNode(s.node); gate != "" {
			reports = append(reports, record.id.makeReport(PoolNeedsFeature, gate))
			needsFeature[record.id] = true
		}
	}
	for i := range s.devices.poolViews {
		if pool := s.devices.poolViews[i].pool; pool.errorMessage != "" && !needsFeature[pool.id] {
			reports = append(reports, pool.makeProblemReport())
		}
	}
	slices.SortFunc(reports, func(a, b PoolReport) int { return cmp.Or(cmp.Compare(a.Driver, b.Driver), cmp.Compare(a.Pool, b.Pool)) })
	return reports
}

// getMissingGateForNode returns a feature gate that a slice for node needs but that is off, or "".
func (c *sliceCatalog) getMissingGateForNode(node *v1.Node) string {
	for i, slice := range c.slices {
		if len(c.scopesBySlice[i]) > 0 {
			continue
		}
		if inScope, _ := isNodeInScopes(getSliceScopes(slice), node); inScope {
			return getMissingGate(c.features, slice)
		}
	}
	return ""
}
