package autoscale

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/hints"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/reservation"
)

// Codes of [NodeDrain.Blocker], in addition to those of [placement.Outcome.DrainBlocker].
const (
	// CodeReceivesMovedPods means that the node receives pods of removed nodes.
	CodeReceivesMovedPods = "Destination"
	// CodeControlPlane means that the node has the label node-role.kubernetes.io/control-plane.
	CodeControlPlane = "ControlPlane"
	// CodeReservation means that the node has an available Reservation.
	CodeReservation = "Reservation"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// DrainOptions configure [PlanDrain] and [PlanConsolidation].
type DrainOptions struct {
	// Force is [placement.Options.ForceDrain], and also removes nodes with reservations.
	Force bool
}

// A DrainPlan is a set of nodes that can be removed together.
type DrainPlan struct {
	// Removed has the removable nodes, in the order in which to drain them. No pod moves twice.
	Removed []NodeDrain
	// Kept has the other evaluated nodes, sorted by name.
	Kept []NodeDrain
	// Cluster is a fork of the input after the removals.
	Cluster *placement.Cluster
}

// SetHints sets the planned node of each moved pod in podHints, the result of
// [placement.Simulator.Hints]. That simulator then drains the removed nodes in order with any
// scoring. Without hints it may spread the first pods, so that later ones do not fit.
func (p *DrainPlan) SetHints(podHints *hints.Hints) {
	for _, node := range p.Removed {
		setResultHints(podHints, node.Moves)
	}
}

func setResultHints(podHints *hints.Hints, results []placement.Result) {
	for _, result := range results {
		podHints.Set(hints.HintKeyFromPod(result.Pod), result.Node)
	}
}

// A NodeDrain is the result for one node.
type NodeDrain struct {
	Name string
	// Moves has the new placement of each pod of a removed node. If several nodes are drained at
	// once to move a gang, the first of them has all their pods.
	Moves []placement.Result
	// Blocker is the reason why the node is kept.
	Blocker placement.Reason
}

// PlanDrain decides whether the named nodes can be removed together. Their pods move to other
// nodes, the fullest first, and all evictions count against the same disruption budgets. If a pod
// then has no node, it searches for a packing of all moved pods, as [PlanScaleUp] does. If some
// nodes are kept, the others are still removable. The order of nodeNames has no effect.
//
// It returns an error if a node does not exist or ctx ends.
func PlanDrain(ctx context.Context, cluster *placement.Cluster, nodeNames []string, options DrainOptions) (*DrainPlan, error) {
	isNamed := map[string]bool{}
	for _, name := range nodeNames {
		if cluster.Node(name) == nil {
			return nil, fmt.Errorf("node %q not found", name)
		}
		isNamed[name] = true
	}
	return newDrainPlanner(cluster, options).drainOrRepackSet(ctx, isNamed)
}

// PlanConsolidation selects nodes to remove. It drains the nodes with the least load first, and
// keeps control plane nodes and every node that has received a pod. [PlanDrain] on the removed
// nodes gives the same moves.
//
// It returns an error if ctx ends.
func PlanConsolidation(ctx context.Context, cluster *placement.Cluster, options DrainOptions) (*DrainPlan, error) {
	p := newDrainPlanner(cluster, options)
	selection, err := p.drainRemovableNodes(ctx)
	if err != nil {
		return nil, err
	}
	if len(selection.plan.Removed) == 0 {
		if err := p.selectRemovableNodeByRepacking(ctx, selection); err != nil {
			return nil, err
		}
	}
	plan := selection.plan
	for selection.needsRedrainAsSet {
		isSelected := map[string]bool{}
		for _, node := range plan.Removed {
			isSelected[node.Name] = true
		}
		plan, err = p.drainNodeSet(ctx, isSelected, nil)
		if err != nil {
			return nil, err
		}
		for _, node := range plan.Kept {
			selection.blockersByNodeName[node.Name] = node.Blocker
		}
		selection.needsRedrainAsSet = len(plan.Kept) > 0
	}
	for node := range plan.Cluster.Nodes() {
		plan.Kept = append(plan.Kept, NodeDrain{Name: node.Name(), Blocker: selection.blockersByNodeName[node.Name()]})
	}
	return plan, ctx.Err()
}

// A drainPlanner has a cluster with a fixed order of its nodes. Pods move to the first node
// that fits, and nodes are drained from the last.
type drainPlanner struct {
	cluster              *placement.Cluster
	nodesInFirstFitOrder []rankedNode
	isForced             bool
}

type rankedNode struct {
	name  string
	index int
	// drainBlockReason is set if the node cannot be drained alone, regardless of the free capacity.
	drainBlockReason placement.Reason
	// requestedClusterFractionSum and allocatableClusterFractionSum are sums of fractions of the cluster's resources.
	requestedClusterFractionSum, allocatableClusterFractionSum float64
}

func newDrainPlanner(cluster *placement.Cluster, options DrainOptions) *drainPlanner {
	p := &drainPlanner{cluster: cluster.Fork(), isForced: options.Force}
	allocatable := map[corev1.ResourceName]float64{}
	for _, total := range p.cluster.Utilization() {
		if total.Requested > 0 && total.Allocatable > 0 {
			allocatable[total.Resource] = float64(total.Allocatable)
		}
	}
	deviceCounts, deviceTotal := countAllocatedDevicesByNode(p.cluster)
	simulator := placement.NewSimulator(p.cluster)
	for node := range p.cluster.Nodes() {
		// Devices outweigh the other resources, since their total is only that of the used ones.
		ranked := rankedNode{name: node.Name(), index: node.Index(), requestedClusterFractionSum: float64(deviceCounts[node.Name()]) / float64(max(deviceTotal, 1))}
		for name, usage := range node.Usages() {
			if total := allocatable[name]; total > 0 {
				ranked.requestedClusterFractionSum += float64(usage.Requested) / total
				ranked.allocatableClusterFractionSum += float64(usage.Allocatable) / total
			}
		}
		if node.Object.Spec.Unschedulable {
			ranked.requestedClusterFractionSum = -1 // It can receive no pods, so it is drained first.
		}
		if _, isControlPlane := node.Object.Labels[controlPlaneLabel]; isControlPlane {
			ranked.drainBlockReason = placement.Reason{Code: CodeControlPlane, Detail: placement.Text("it has the label " + controlPlaneLabel)}
		} else if !options.Force {
			ranked.drainBlockReason = p.getReservationBlockReason(node.Name())
			if !ranked.drainBlockReason.Refused() {
				ranked.drainBlockReason = simulator.FindDrainBlocker(node.Name())
			}
		}
		p.nodesInFirstFitOrder = append(p.nodesInFirstFitOrder, ranked)
	}
	slices.SortStableFunc(p.nodesInFirstFitOrder, func(a, b rankedNode) int {
		if a.drainBlockReason.Refused() != b.drainBlockReason.Refused() {
			return cmp.Compare(b.drainBlockReason.Code, a.drainBlockReason.Code) // A node that stays anyway is filled first.
		}
		return cmp.Or(cmp.Compare(b.requestedClusterFractionSum, a.requestedClusterFractionSum), cmp.Compare(b.allocatableClusterFractionSum, a.allocatableClusterFractionSum))
	})
	return p
}

// getReservationBlockReason returns a blocker if removing the named node would remove reserved capacity.
func (p *drainPlanner) getReservationBlockReason(nodeName string) placement.Reason {
	rule, isEnabled := placement.RuleOf[interface{ ReservationLedger() *reservation.Ledger }](p.cluster)
	if p.isForced || !isEnabled || !rule.ReservationLedger().HasReservationsOn(nodeName) {
		return placement.Reason{}
	}
	return placement.Reason{Code: CodeReservation, Detail: placement.Text("it has an available Reservation, which no controller would move")}
}

// countAllocatedDevicesByNode counts the allocated devices, on the node of the first consumer of each claim.
func countAllocatedDevicesByNode(cluster *placement.Cluster) (counts map[string]int, total int) {
	counts = map[string]int{}
	for _, claim := range rules.ListAllocatedClaims(cluster) {
		if len(claim.Status.ReservedFor) == 0 {
			continue
		}
		if pod := cluster.Pod(claim.Status.ReservedFor[0].UID); pod != nil {
			counts[pod.NodeName()] += len(claim.Status.Allocation.Devices.Results)
			total += len(claim.Status.Allocation.Devices.Results)
		}
	}
	return counts, total
}

// newPlacementOptions returns the options that move pods to the nodes that are not excluded.
func (p *drainPlanner) newPlacementOptions(isExcluded map[string]bool) placement.Options {
	options := placement.Options{FirstFit: true, FirstFitNodeIndexes: []int{}, NoHints: true, ForceDrain: p.isForced}
	for _, node := range p.nodesInFirstFitOrder {
		if !isExcluded[node.name] {
			options.FirstFitNodeIndexes = append(options.FirstFitNodeIndexes, node.index)
		}
	}
	isAccepted := make([]bool, slices.Max(append(slices.Clone(options.FirstFitNodeIndexes), 0))+1)
	for _, index := range options.FirstFitNodeIndexes {
		isAccepted[index] = true
	}
	options.Accept = func(node *placement.Node) bool { return node.Index() < len(isAccepted) && isAccepted[node.Index()] }
	return options
}

// A removableNodeSelection is the result of drainRemovableNodes.
type removableNodeSelection struct {
	plan               *DrainPlan // without Kept
	blockersByNodeName map[string]placement.Reason
	// needsRedrainAsSet is true if drainNodeSet may give other moves, since it excludes the selected nodes
	// as destinations. That cannot change a first fit that chose none of them, but it can change
	// the failed attempt before a retry, and the domains of a gang.
	needsRedrainAsSet bool
}

// drainRemovableNodes drains each node that it can, and that has received no pod.
func (p *drainPlanner) drainRemovableNodes(ctx context.Context) (*removableNodeSelection, error) {
	s := &removableNodeSelection{plan: &DrainPlan{Cluster: p.cluster.Fork()}, blockersByNodeName: map[string]placement.Reason{}}
	simulator, options := placement.NewSimulator(s.plan.Cluster), p.newPlacementOptions(nil)
	attemptCount := 0
	options.Progress = func(int, int) { attemptCount++ }
	for _, node := range p.nodesInFirstFitOrder {
		s.blockersByNodeName[node.name] = node.drainBlockReason
	}
	for _, node := range slices.Backward(p.nodesInFirstFitOrder) {
		if s.blockersByNodeName[node.name].Refused() {
			continue
		}
		attemptCount = 0
		outcome, err := simulator.Drain(ctx, node.name, options)
		if err != nil {
			return nil, err
		}
		if !outcome.AllPlaced() {
			s.blockersByNodeName[node.name] = convertReasonDetailToText(outcome.DrainBlocker)
			continue
		}
		s.plan.Removed = append(s.plan.Removed, NodeDrain{Name: node.name, Moves: outcome.Results})
		s.needsRedrainAsSet = s.needsRedrainAsSet || attemptCount > len(outcome.Results) || len(outcome.Groups) > 0 ||
			slices.ContainsFunc(outcome.Results, isGangMember)
		for _, move := range outcome.Results {
			if !s.blockersByNodeName[move.Node].Refused() {
				s.blockersByNodeName[move.Node] = placement.Reason{Code: CodeReceivesMovedPods, Detail: placement.Text("it receives pods of removed nodes")}
			}
		}
	}
	return s, nil
}

func isGangMember(result placement.Result) bool {
	_, isMember := gang.IDOf(result.Pod)
	return isMember
}

// convertReasonDetailToText formats reason, so that it retains no fork of the cluster.
func convertReasonDetailToText(reason placement.Reason) placement.Reason {
	return placement.Reason{Code: reason.Code, Detail: placement.Text(reason.String())}
}

// drainNodeSet drains the nodes of a set one by one, and then together those that share a gang.
// Each pod in plannedMoves, which may be nil, tries the node of its result first.
func (p *drainPlanner) drainNodeSet(ctx context.Context, isNodeToDrain map[string]bool, plannedMoves []placement.Result) (*DrainPlan, error) {
	plan := &DrainPlan{Cluster: p.cluster.Fork()}
	simulator, options := placement.NewSimulator(plan.Cluster), p.newPlacementOptions(isNodeToDrain)
	options.NoHints = plannedMoves == nil
	setResultHints(simulator.Hints(), plannedMoves)
	tryDrain := func(names []string) (blocker placement.Reason, err error) {
		if blocker := p.getReservationBlockReason(names[0]); blocker.Refused() {
			return blocker, nil
		}
		outcome, err := simulator.DrainNodes(ctx, names, options)
		if err != nil || !outcome.AllPlaced() {
			return convertReasonDetailToText(outcome.DrainBlocker), err
		}
		for _, name := range names {
			plan.Removed = append(plan.Removed, NodeDrain{Name: name, Moves: outcome.Results})
			outcome.Results = nil
		}
		return blocker, nil
	}
	var gangNodes []string
	blockers := map[string]placement.Reason{}
	for _, node := range slices.Backward(p.nodesInFirstFitOrder) {
		if !isNodeToDrain[node.name] {
			continue
		}
		blocker, err := tryDrain([]string{node.name})
		if err != nil {
			return nil, err
		}
		blockers[node.name] = blocker
		if blocker.Code == placement.CodeGroupDisrupted {
			gangNodes = append(gangNodes, node.name)
		}
	}
	if len(gangNodes) > 1 {
		blocker, err := tryDrain(gangNodes)
		if err != nil {
			return nil, err
		}
		for _, name := range gangNodes {
			blockers[name] = blocker
		}
	}
	for node := range plan.Cluster.Nodes() {
		if isNodeToDrain[node.Name()] {
			plan.Kept = append(plan.Kept, NodeDrain{Name: node.Name(), Blocker: blockers[node.Name()]})
		}
	}
	return plan, ctx.Err()
}
