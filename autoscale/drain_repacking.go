package autoscale

import (
	"context"
	"slices"

	"github.com/kallot/kallot/placement"
)

// This file finds the moves that first fit misses, as when an earlier pod takes the only node
// that a later one fits.

// drainOrRepackSet is drainNodeSet. If a pod gets no node, it packs the pods of all nodes that have
// no other blocker together, and drains the set again with those moves.
func (p *drainPlanner) drainOrRepackSet(ctx context.Context, isNodeToDrain map[string]bool) (*DrainPlan, error) {
	plan, err := p.drainNodeSet(ctx, isNodeToDrain, nil)
	if err != nil {
		return nil, err
	}
	var repackableNodeNames []string
	for _, node := range slices.Concat(plan.Removed, plan.Kept) {
		if !node.Blocker.Refused() || node.Blocker.Code == placement.CodeNoNode {
			repackableNodeNames = append(repackableNodeNames, node.Name)
		}
	}
	if len(repackableNodeNames) == len(plan.Removed) {
		return plan, nil
	}
	moves, err := p.packMovedPods(ctx, repackableNodeNames, isNodeToDrain)
	if err != nil {
		return nil, err
	}
	if moves == nil {
		return plan, nil
	}
	repacked, err := p.drainNodeSet(ctx, isNodeToDrain, moves)
	if err != nil || len(repacked.Removed) > len(plan.Removed) {
		return repacked, err
	}
	return plan, nil
}

// packMovedPods returns a placement of the pods of the named nodes on the nodes that are not
// excluded, or nil if it finds none for all pods.
func (p *drainPlanner) packMovedPods(ctx context.Context, drainedNodeNames []string, isExcludedDestination map[string]bool) ([]placement.Result, error) {
	cluster := p.cluster.Fork()
	pods, err := placement.NewSimulator(cluster).EvictNodePods(drainedNodeNames)
	if err != nil {
		return nil, err
	}
	for _, node := range p.nodesInFirstFitOrder {
		if isExcludedDestination[node.name] {
			cordoned := *cluster.Node(node.name).Object
			cordoned.Spec.Unschedulable = true
			_ = cluster.Set(&cordoned) // The field cannot cause a new error.
		}
	}
	plan, err := PlanScaleUp(ctx, cluster, pods, nil)
	if err != nil || !plan.AllPlaced() {
		return nil, err
	}
	return plan.Results, nil
}

// selectRemovableNodeByRepacking replaces the empty plan of selection if a cluster that is small enough
// for the exhaustive search has a node that drainOrRepackSet can remove.
func (p *drainPlanner) selectRemovableNodeByRepacking(ctx context.Context, selection *removableNodeSelection) error {
	if len(p.nodesInFirstFitOrder)-1 > maxExactExistingNodes {
		return nil
	}
	for _, node := range slices.Backward(p.nodesInFirstFitOrder) {
		if selection.blockersByNodeName[node.name].Code != placement.CodeNoNode {
			continue
		}
		plan, err := p.drainOrRepackSet(ctx, map[string]bool{node.name: true})
		if err != nil {
			return err
		}
		if len(plan.Removed) > 0 {
			selection.plan = plan
			break
		}
	}
	return nil
}
