package allocator

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/celmemo"
	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/scratch"
)

// A nodeSearch is the scratch space for one plan on one node. It is reused, so
// that a query allocates nothing once the buffers have grown.
//
// It owns the stages of the search and connects them. Each stage changes only its
// own fields, and has pointers to the stages that it calls.
type nodeSearch struct {
	plan       *claimPlan
	node       *v1.Node
	costLimits *costLimitSet // or nil

	control     searchControl
	devices     nodeDevices
	options     optionTable
	evaluator   deviceEvaluator
	filter      deviceFilter
	attributes  attributeTable
	assignment  deviceAssignment
	dfs         depthFirstSearch
	lookahead   branchLookahead
	packer      devicePacker
	limiter     costLimiter
	scratchSets scratch.BitsetStack

	planner              claimPlanner
	planIDInterner       planIDInterner
	unpreparedClaimsPlan claimPlan // for claims that were not prepared

	// Buffers for gathering pools.
	snapshotBuffers snapshotBuffers
	poolIndexBuffer []int32
	taintRuleBuffer []*taintRule
	// skippedPoolUsages has the Inventory's pools that no request can select from.
	skippedPoolUsages []*poolUsage
}

func newNodeSearch(memo *celmemo.Memo) *nodeSearch {
	s := new(nodeSearch)
	s.planner.memo = memo
	s.planIDInterner.memo = memo
	s.evaluator = deviceEvaluator{control: &s.control, cel: celmemo.Evaluator{Memo: memo}}
	s.filter = deviceFilter{control: &s.control, devices: &s.devices, evaluator: &s.evaluator}
	s.attributes = attributeTable{control: &s.control, devices: &s.devices, evaluator: &s.evaluator}
	s.assignment = deviceAssignment{control: &s.control, devices: &s.devices, filter: &s.filter}
	s.assignment.constraints = constraintSet{control: &s.control, attributes: &s.attributes}
	s.dfs = depthFirstSearch{
		control: &s.control, devices: &s.devices, options: &s.options, filter: &s.filter,
		assignment: &s.assignment, lookahead: &s.lookahead, scratchSets: &s.scratchSets,
	}
	s.lookahead = branchLookahead{
		control: &s.control, devices: &s.devices, options: &s.options, filter: &s.filter,
		attributes: &s.attributes, assignment: &s.assignment, dfs: &s.dfs, scratchSets: &s.scratchSets,
	}
	s.packer = devicePacker{control: &s.control, devices: &s.devices, filter: &s.filter, attributes: &s.attributes, assignment: &s.assignment}
	return s
}

func (s *nodeSearch) bindToNode(ctx context.Context, node *v1.Node, config *engineConfig) {
	s.node = node
	s.control = searchControl{ctx: ctx, config: config, maxSteps: config.maxSteps}
	s.filter.node = node
	s.evaluator.cel.CompilationCache = config.celCache
	s.devices.poolViews = s.devices.poolViews[:0]
	s.taintRuleBuffer = s.taintRuleBuffer[:0]
	s.skippedPoolUsages = s.skippedPoolUsages[:0]
}

// clearExternalReferences drops the references that would keep the caller's CEL cache alive.
func (s *nodeSearch) clearExternalReferences() {
	s.plan = nil
	s.costLimits = nil
	s.node = nil
	s.control.ctx = nil
	s.control.config = nil
	s.filter.node = nil
	s.evaluator.cel.CompilationCache = nil
}

// buildPlan sets s.plan. After an error, s.plan has the options before the invalid one.
func (s *nodeSearch) buildPlan(claims []*resourceapi.ResourceClaim, classes classGetter) error {
	s.plan = &s.unpreparedClaimsPlan
	return s.planner.buildPlan(s.plan, s.control.config.features, claims, classes)
}

// addPoolErrorToPlanError returns the error that Kubernetes reports for claims that
// buildPlan rejected with planErr. It validates requests in order, so an earlier
// request with allocationMode All may fail on an unusable pool first.
func (s *nodeSearch) addPoolErrorToPlanError(planErr error) error {
	if dracompat.ModeAllReportsPoolErrorFirst && s.plan.hasModeAll {
		if err, ok := errors.AsType[*poolError](s.initSearchState()); ok {
			return fmt.Errorf("%w; also, %s", err, planErr.Error())
		}
	}
	return planErr
}

// allocateClaims runs the whole search over the gathered pools.
func (s *nodeSearch) allocateClaims() ([]resourceapi.AllocationResult, error) {
	if fits, err := s.searchAgainIfOverLimits(s.findSolutionUsingCache()); !fits {
		return nil, err
	}
	return buildResults(s)
}

// findSolutionUsingCache is findSolution for a caller that only reads the picks. It uses
// and fills the solutionCache of an Inventory's pools.
func (s *nodeSearch) findSolutionUsingCache() (bool, error) {
	if err := s.initSearchState(); err != nil {
		return false, err
	}
	cache := findSolutionCache(s)
	if cache != nil && cache.insertCount.Load() > 0 {
		if solution := cache.findSolution(s.planIDInterner.internPlan(s.plan), &s.devices); solution != nil && s.control.tryConsumeSteps(1) {
			solution.restoreSolution(s)
			return s.checkInvalidPoolsIfNoFit(solution.fits, nil)
		}
	}
	fits, err := s.dfs.runSearch(s.control.config.tuning.minPruning)
	if cache != nil && err == nil && s.control.stepCount >= minStepsToCacheSolution {
		cache.storeSolution(s.planIDInterner.internPlan(s.plan), s, fits)
	}
	return s.checkInvalidPoolsIfNoFit(fits, err)
}

// findSolution searches for Kubernetes' allocation, and leaves it in s.assignment.
func (s *nodeSearch) findSolution() (bool, error) {
	if err := s.initSearchState(); err != nil {
		return false, err
	}
	return s.checkInvalidPoolsIfNoFit(s.dfs.runSearch(s.control.config.tuning.minPruning))
}

// checkInvalidPoolsIfNoFit returns its arguments, or an error if the claims do not fit and a
// pool is invalid, because they might have fitted otherwise.
func (s *nodeSearch) checkInvalidPoolsIfNoFit(fits bool, err error) (bool, error) {
	if fits || err != nil {
		return fits, err
	}
	for i := range s.devices.poolViews {
		if pool := s.devices.poolViews[i].pool; pool.isInvalid() {
			return false, &poolError{report: pool.makeProblemReport()}
		}
	}
	for _, usage := range s.skippedPoolUsages {
		if usage.isPoolInvalid {
			return false, &poolError{report: usage.pool.makeProblemReport()}
		}
	}
	return false, nil
}

// initSearchState numbers the devices, clears every stage, and determines how many
// devices each option needs.
func (s *nodeSearch) initSearchState() error {
	s.devices.sortPoolsAndNumberDevices()
	s.control.stopError = nil
	s.control.ignoresDeviceErrors = false
	s.scratchSets.Reset(len(s.devices.words))
	s.filter.plan = s.plan
	s.options.resetForPlan(s.plan, len(s.devices.words))
	s.attributes.resetForPlan(s.plan)
	s.assignment.resetForPlan(s.plan)
	s.dfs.plan = s.plan
	s.dfs.packer = nil
	s.dfs.costLimiter = nil
	return s.options.resolveAndValidateDeviceCounts(&s.filter)
}

// A poolError reports that an unusable pool is why a node has no result.
type poolError struct {
	report                   PoolReport
	isCausedByModeAllRequest bool // because a request has allocationMode All
}

func (e *poolError) Error() string { return e.report.String() }

func (e *poolError) Unwrap() error { return ErrFailedAllocationOnNode }
