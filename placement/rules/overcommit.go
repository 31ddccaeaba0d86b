package rules

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/placement"
)

// overcommitRule scales nodes by their NodeOvercommitConfigs, and prevents the
// overcommitment of pinned CPUs. Without any config, nodes are unchanged.
type overcommitRule struct {
	ledger                   *overcommit.Ledger
	hasRatioScheduleByConfig cow.Map[string, bool] // by name, whether spec.timeBounds is set
	nodesWithAgentReport     objectNameSet
}

var (
	_ placement.LazyRule   = (*overcommitRule)(nil)
	_ placement.Tracker    = (*overcommitRule)(nil)
	_ placement.NodeEditor = (*overcommitRule)(nil)
	_ placement.Clock      = (*overcommitRule)(nil)
)

func newOvercommitRule(setup placement.Setup) (placement.Rule, error) {
	var args overcommit.Args
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	ledger, err := overcommit.NewLedger(args)
	return &overcommitRule{ledger: ledger}, err
}

func (r *overcommitRule) Fork() placement.Rule {
	return &overcommitRule{r.ledger.Fork(), r.hasRatioScheduleByConfig, r.nodesWithAgentReport.fork()}
}

// IsActive is false without agent reports, since no node is then known to pin CPUs.
func (r *overcommitRule) IsActive() bool { return !r.nodesWithAgentReport.isEmpty() }

// OvercommitLedger returns the ledger, which reports the config that applies to each node.
func (r *overcommitRule) OvercommitLedger() *overcommit.Ledger { return r.ledger }

func (r *overcommitRule) Set(c *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Node:
		return r.ledger.SetNode(obj)
	case *overcommit.NodeOvercommitConfig:
		r.markMatchedNodesForRescaling(c, obj.Name)
		if err := r.ledger.SetConfig(obj); err != nil {
			return err
		}
		if r.hasRatioScheduleByConfig.Len() == 0 {
			c.Refresh()
		}
		r.hasRatioScheduleByConfig.Set(nil, obj.Name, len(obj.Spec.TimeBounds) > 0)
		r.markMatchedNodesForRescaling(c, obj.Name)
	case *agent.CustomNodeResource:
		c.Refresh(obj.Name)
		if err := r.ledger.SetReport(obj); err != nil {
			return err
		}
		r.nodesWithAgentReport.add(types.NamespacedName{Name: obj.Name})
	case *corev1.Pod:
		if obj.Spec.NodeName != "" {
			return r.ledger.SetPod(obj)
		}
	}
	return nil
}

func (r *overcommitRule) Remove(c *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		r.ledger.RemoveNode(obj.Name)
	case *overcommit.NodeOvercommitConfig:
		r.markMatchedNodesForRescaling(c, obj.Name)
		r.ledger.RemoveConfig(obj.Name)
		if r.hasRatioScheduleByConfig.Delete(nil, obj.Name) && r.hasRatioScheduleByConfig.Len() == 0 {
			c.Refresh()
		}
	case *agent.CustomNodeResource:
		c.Refresh(obj.Name)
		r.ledger.RemoveReport(obj.Name)
		r.nodesWithAgentReport.remove(types.NamespacedName{Name: obj.Name})
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	}
}

func (r *overcommitRule) Added(pod *placement.Pod, _ *placement.Node) {
	if isAssumed(pod) {
		_ = r.ledger.SetPod(toBoundPod(pod)) // an invalid pod is reported when it is bound
	}
}

func (r *overcommitRule) Removed(pod *placement.Pod, _ *placement.Node) {
	if isAssumed(pod) {
		r.ledger.RemovePod(pod.Object.UID)
	}
}

func (r *overcommitRule) Advance(c *placement.Cluster, _ time.Time) {
	for name, hasRatioSchedule := range r.hasRatioScheduleByConfig.All() {
		if hasRatioSchedule {
			r.markMatchedNodesForRescaling(c, name)
		}
	}
}

// markMatchedNodesForRescaling marks for rescaling the nodes that the config named configName matches.
func (r *overcommitRule) markMatchedNodesForRescaling(c *placement.Cluster, configName string) {
	if match, _ := r.ledger.Match(configName); len(match.MatchedNodeList) > 0 {
		c.Refresh(match.MatchedNodeList...)
	}
}

func (r *overcommitRule) EditNode(c *placement.Cluster, node *corev1.Node) *corev1.Node {
	// Scale fails only for an unparsable quantity, which Set has reported.
	if r.hasRatioScheduleByConfig.Len() > 0 {
		if scaled, err := r.ledger.Scale(node, c.Now()); err == nil {
			node = scaled
		}
	}
	_ = r.ledger.SetNode(node) // Filter uses the effective ratios
	return node
}

func (r *overcommitRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if !r.IsActive() {
		return placement.Steps{}, nil
	}
	ledger := r.ledger
	p, err := ledger.Prepare(a.Pod.Object)
	if err != nil {
		return placement.Steps{}, err
	}
	return placement.Steps{
		Key:                p.Key(),
		NodeEquivalenceKey: func(n *placement.Node) string { return ledger.NodeEquivalenceKey(n.Name()) },
		Costly:             true,
		Filter:             func(n *placement.Node) placement.Reason { return convertOvercommitReason(ledger.Filter(p, n.Name())) },
	}, nil
}

func convertOvercommitReason(reason overcommit.Reason) placement.Reason {
	return convertReason(reason, reason.Code)
}
