package allocator

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// Allocate implements [Allocator]. Results may share memory with the classes and
// slices that the inventory keeps, so copy one before changing it in place.
func (inv *Inventory) Allocate(ctx context.Context, node *v1.Node, claims []*resourceapi.ResourceClaim) ([]resourceapi.AllocationResult, error) {
	return inv.AllocatePrepared(ctx, node, &Prepared{claims: claims})
}

// AllocatePrepared is Allocate for prepared claims, which may have limits.
func (inv *Inventory) AllocatePrepared(ctx context.Context, node *v1.Node, claims *Prepared) ([]resourceapi.AllocationResult, error) {
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, poolsOfDriversAcceptedByClaims)
	if err != nil {
		return nil, err
	}
	defer inv.engine.releaseSearch(s)
	return s.allocateClaims()
}

// Prepared is the claims of one pod, validated and decoded once for queries on many
// nodes. It is immutable, and may be used from many goroutines and with any
// Inventory. Later changes to the claims do not affect it; changes to device
// classes do.
type Prepared struct {
	claims []*resourceapi.ResourceClaim
	// plan is valid for planClasses, and so for the inventory and its forks until a class changes.
	plan        *claimPlan
	planClasses *classSet
	costLimits  *costLimitSet // or nil
}

// Prepare validates the claims of a pod. It returns the errors of Allocate that do
// not depend on a node.
func (inv *Inventory) Prepare(claims []*resourceapi.ResourceClaim) (*Prepared, error) {
	inv.mutex.RLock()
	p := &Prepared{claims: slices.Clone(claims), plan: new(claimPlan), planClasses: inv.state.classes}
	inv.mutex.RUnlock()
	for i, claim := range claims {
		if claim != nil {
			p.claims[i] = &resourceapi.ResourceClaim{Namespace: claim.Namespace, Name: claim.Name, Spec: *claim.Spec.DeepCopy()}
		}
	}
	planner := claimPlanner{memo: inv.engine.config.sharedCache.memo}
	if err := planner.buildPlan(p.plan, inv.engine.config.features, p.claims, p.planClasses); err != nil {
		return nil, err
	}
	return p, nil
}

var errNilPrepared = errors.New("the prepared claims are nil")

// A poolSelection is which of a node's pools a search gathers.
type poolSelection bool

const (
	// poolsOfDriversAcceptedByClaims omits the pools whose driver the claims are known to reject.
	poolsOfDriversAcceptedByClaims poolSelection = false
	allPools                       poolSelection = true
)

// acquireSearchWithPlanAndPools returns a search for claims on node, with its plan and pools. The caller
// must pass it to releaseSearch.
func (inv *Inventory) acquireSearchWithPlanAndPools(ctx context.Context, node *v1.Node, claims *Prepared, selection poolSelection) (*nodeSearch, error) {
	if claims == nil {
		return nil, errNilPrepared
	}
	s, err := inv.engine.acquireSearch(ctx, node)
	if err != nil {
		return nil, err
	}
	s.costLimits = claims.costLimits
	var planErr error
	inv.mutex.RLock()
	if classes := inv.state.classes; classes == claims.planClasses {
		s.plan = claims.plan
	} else {
		planErr = s.buildPlan(claims.claims, classes)
	}
	err = inv.state.gatherPools(s, selection)
	inv.mutex.RUnlock()
	if err == nil && planErr != nil {
		err = s.addPoolErrorToPlanError(planErr)
	}
	if err != nil {
		inv.engine.releaseSearch(s)
		return nil, err
	}
	return s, nil
}

// Fits reports whether Allocate would find devices. It builds no result, and
// allocates memory only to fill caches, on the first such query of a node.
func (inv *Inventory) Fits(ctx context.Context, node *v1.Node, claims *Prepared) (bool, error) {
	s, err := inv.acquireSearchWithPlanAndPools(ctx, node, claims, poolsOfDriversAcceptedByClaims)
	if err != nil {
		return false, err
	}
	defer inv.engine.releaseSearch(s)
	return s.checkFit()
}

// checkFit reports whether allocateClaims would return results.
func (s *nodeSearch) checkFit() (bool, error) {
	fits, err := s.searchAgainIfOverLimits(s.findSolutionUsingCache())
	if fits && slices.ContainsFunc(s.assignment.picks, s.devices.hasMultiTermNodeSelector) {
		_, err = buildResults(s) // Allocate may fail to build the node selector.
	}
	return fits && err == nil, err
}

// hasMultiTermNodeSelector reports whether the device of pick has a node selector with
// more than one term, which the API server rejects.
func (n *nodeDevices) hasMultiTermNodeSelector(pick devicePick) bool {
	if !n.words[pick.deviceNumber>>6].view.isMultiNode {
		return false
	}
	isMultiTerm := func(selector *v1.NodeSelector) bool { return selector != nil && len(selector.NodeSelectorTerms) > 1 }
	device := n.getDevice(pick.deviceNumber)
	return isMultiTerm(device.slice.Spec.NodeSelector) || isMultiTerm(device.api.NodeSelector)
}

// AllocateGang allocates the claims of several pods together on one node, so
// that no pod's devices make a later pod infeasible. It returns the results of each
// pod's claims, or nil if they do not all fit. A claim that several pods
// have, by name or else by address, is allocated once and appears for each.
func (inv *Inventory) AllocateGang(ctx context.Context, node *v1.Node, claimsByPod [][]*resourceapi.ResourceClaim) ([][]resourceapi.AllocationResult, error) {
	type claimIdentity struct {
		namespace, name string
		unnamedClaim    *resourceapi.ResourceClaim
	}
	var claims []*resourceapi.ResourceClaim
	var claimIndexes []int
	claimIndexByIdentity := map[claimIdentity]int{}
	for i, podClaims := range claimsByPod {
		for j, claim := range podClaims {
			if claim == nil {
				return nil, fmt.Errorf("claimsByPod[%d][%d] is nil", i, j)
			}
			id := claimIdentity{namespace: claim.Namespace, name: claim.Name}
			if id.name == "" {
				id.unnamedClaim = claim
			}
			if _, ok := claimIndexByIdentity[id]; !ok {
				claimIndexByIdentity[id] = len(claims)
				claims = append(claims, claim)
			}
			claimIndexes = append(claimIndexes, claimIndexByIdentity[id])
		}
	}
	resultsByClaim, err := inv.Allocate(ctx, node, claims)
	if resultsByClaim == nil {
		return nil, err
	}
	results := make([][]resourceapi.AllocationResult, len(claimsByPod))
	for i, podClaims := range claimsByPod {
		for range podClaims {
			results[i] = append(results[i], resultsByClaim[claimIndexes[0]])
			claimIndexes = claimIndexes[1:]
		}
	}
	return results, nil
}
