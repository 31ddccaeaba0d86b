package plugins

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// A dryRunState is the cluster with victims removed and nominated pods added. It is not
// safe for concurrent use.
//
// Preemption creates one for each node, and most filter results can be taken from
// the cycle's snapshot. Changes are therefore only recorded, and applied to a fork when a
// rule's result may depend on them.
type dryRunState struct {
	isVictimByUID         map[types.UID]bool // false if the victim was reprieved
	nominatedPods         []nominatedPod
	hasReachedSearchLimit bool // a filter's result is unknown

	cluster                  *placement.Cluster
	removedPods              map[types.UID]*placement.Pod // the victims that have been removed from cluster
	appliedNominatedPodCount int                          // length of the prefix of nominatedPods that is in cluster
	cachedPreparedPod        *preparedPod                 // nil after a change
}

type nominatedPod struct {
	pod      *corev1.Pod
	nodeName string
}

func (d *dryRunState) clone() *dryRunState {
	if d == nil {
		return nil
	}
	return &dryRunState{isVictimByUID: maps.Clone(d.isVictimByUID), nominatedPods: slices.Clone(d.nominatedPods)}
}

func (c *cycleState) getOrCreateDryRun() *dryRunState {
	if c.dryRun == nil {
		c.dryRun = &dryRunState{isVictimByUID: map[types.UID]bool{}}
	}
	return c.dryRun
}

func (p *rulePlugin) PreFilterExtensions() fwk.PreFilterExtensions { return p }

// AddPod reprieves a victim, or adds a pod that is nominated for node. It is idempotent,
// because the framework calls it on every plugin.
func (p *rulePlugin) AddPod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, podInfoToAdd fwk.PodInfo, node fwk.NodeInfo) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c == nil {
		return status
	}
	dryRun, pod := c.getOrCreateDryRun(), podInfoToAdd.GetPod()
	if _, wasVictim := dryRun.isVictimByUID[pod.UID]; wasVictim {
		dryRun.isVictimByUID[pod.UID] = false
	} else if !slices.ContainsFunc(dryRun.nominatedPods, func(n nominatedPod) bool { return n.pod.UID == pod.UID }) {
		dryRun.nominatedPods = append(dryRun.nominatedPods, nominatedPod{pod, node.Node().Name})
	}
	dryRun.cachedPreparedPod = nil
	return nil
}

// RemovePod records a victim. It returns an error after a search limit, which ends the dry
// run: DefaultPreemption would otherwise evict a pod whose reprieve may have been possible.
func (p *rulePlugin) RemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, podInfoToRemove fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c == nil {
		return status
	}
	dryRun := c.getOrCreateDryRun()
	if dryRun.hasReachedSearchLimit {
		return fwk.AsStatus(errPreemptionSkippedAtSearchLimit)
	}
	dryRun.isVictimByUID[podInfoToRemove.GetPod().UID] = true
	dryRun.cachedPreparedPod = nil
	return nil
}

func (d *dryRunState) hasVictims() bool {
	for _, isVictim := range d.isVictimByUID {
		if isVictim {
			return true
		}
	}
	return false
}

// filterDryRun evaluates the rule for nodeName in c.dryRun. It rejects a dry run of
// DefaultPreemption that removes a pod that the rule protects; PostFilter then searches
// for other victims.
func (p *rulePlugin) filterDryRun(ctx context.Context, c *cycleState, nodeName string) placement.Reason {
	forkPreparedPod := c.clusterView.detachAndPrepareOnFork(ctx)
	dryRun, steps := c.dryRun, &forkPreparedPod.stepsByRule[p.index]
	if c.preparedPod.hasReachedSearchLimit.Load() && dryRun.hasVictims() {
		return newErrorReason(errPreemptionSkippedAtSearchLimit)
	}
	if steps.Protects != nil || steps.VictimPolicy != nil {
		for uid, isVictim := range dryRun.isVictimByUID {
			if victim := forkPreparedPod.cluster.Pod(uid); isVictim && victim != nil && (steps.VictimPolicy != nil || steps.Protects(victim)) {
				return newErrorReason(fmt.Errorf("node(s) had pods that only %s may evict", p.name))
			}
		}
	}
	if len(dryRun.nominatedPods) == 0 {
		rejection := p.filterNode(forkPreparedPod, nodeName)
		if !dryRun.hasVictims() || !rejection.Refused() && (steps.Filter == nil || p.staysFeasibleAfterEviction) {
			return rejection
		}
	}
	if dryRun.cachedPreparedPod == nil {
		dryRun.cachedPreparedPod = p.set.preparePod(ctx, dryRun.applyChanges(ctx, p.set), c.pod)
	}
	return p.filterNode(dryRun.cachedPreparedPod, nodeName)
}

// applyChanges applies the recorded changes to d.cluster and returns it. It forks the live
// cluster instead of the cycle's snapshot, which other goroutines are reading.
func (d *dryRunState) applyChanges(ctx context.Context, s *Set) *placement.Cluster {
	if d.cluster == nil {
		d.cluster, d.removedPods = s.forkCluster(), map[types.UID]*placement.Pod{}
	}
	for uid, isVictim := range d.isVictimByUID {
		if removedPod := d.removedPods[uid]; removedPod != nil && !isVictim {
			delete(d.removedPods, uid)
			s.addPodToNode(ctx, d.cluster, removedPod.Object, removedPod.NodeName())
		} else if pod := d.cluster.Pod(uid); pod != nil && isVictim {
			d.removedPods[uid] = pod
			d.cluster.Remove(pod.Object)
		}
	}
	// Add nominated pods last, since they may need the victims' resources.
	for ; d.appliedNominatedPodCount < len(d.nominatedPods); d.appliedNominatedPodCount++ {
		s.addPodToNode(ctx, d.cluster, stripSchedulingGroup(d.nominatedPods[d.appliedNominatedPodCount].pod), d.nominatedPods[d.appliedNominatedPodCount].nodeName)
	}
	return d.cluster
}

// addPodToNode adds pod to nodeName in c. If pod is not bound, it has no allocation
// annotations, so its CPUs and devices are reserved.
func (s *Set) addPodToNode(ctx context.Context, c *placement.Cluster, pod *corev1.Pod, nodeName string) {
	if clusterPod := c.Pod(pod.UID); clusterPod != nil && clusterPod.NodeName() != "" {
		return
	}
	_ = c.Set(pod) // the event handler has already logged any error
	if pod.Spec.NodeName != "" {
		return
	}
	if prepared, node := s.preparePod(ctx, c, pod), c.Node(nodeName); prepared.err == nil && node != nil {
		if _, rejection := prepared.attempt.Reserve(node); !rejection.Refused() {
			return
		}
	}
	bound := *pod
	bound.Spec.NodeName = nodeName
	_ = c.Set(&bound) // count the requests even though Reserve failed
}
