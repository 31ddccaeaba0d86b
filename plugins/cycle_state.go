package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

const cycleStateKey fwk.StateKey = "kallot"

var errPodDeleted = errors.New("the pod has been deleted")

// A cycleState is the state that all plugins share during one scheduling cycle. The
// scheduler clones it for dry runs that add or remove pods on a node.
type cycleState struct {
	frameworkState       fwk.CycleState // in which the original of all clones is stored
	pod                  *corev1.Pod    // without the spec.nodeName that the scheduler sets before Reserve
	firstPreFilterPlugin *rulePlugin    // whose PreFilter created it
	// clusterView and podOutcome are nil if PreFilter found that no rule applies.
	clusterView *cycleClusterView
	podOutcome  *podCycleOutcome
	// preparedPod tells which steps exist. They must be called through clusterView.
	preparedPod      *preparedPod
	resultCacheView  cycleResultCacheView
	dryRun           *dryRunState      // nil until AddPod or RemovePod
	assumedPlacement *assumedPlacement // nil until Reserve
	// hasAttemptedPreemption is true once a plugin's PostFilter has searched for victims.
	hasAttemptedPreemption bool
	// memoizedCanPlaceGroupWithPreemption memoizes canPlaceGroupWithPreemption. It is nil unless the pod is a gang member.
	memoizedCanPlaceGroupWithPreemption func() bool
	// nodeReservedResourceFilter is nil unless a node has node.koordinator.sh/reservation.
	nodeReservedResourceFilter *nodeReservedResourceFilter
	// gangPlan is nil unless the pod's group has topology constraints or a placement.Colocation.
	gangPlan *gangPlan
	// plannedNode is the node that gangPlan or the nomination of the pod's gang has selected.
	plannedNode string

	// These fields are set only while there are nominations.
	// competingNomineeClaims have the devices that the rules must not allocate.
	competingNomineeClaims []*resourceapi.ResourceClaim
	// competingNominees are bound in the cycle's view of the cluster.
	competingNominees []nominee
}

func (c *cycleState) Clone() fwk.StateData {
	clone := *c
	clone.dryRun = c.dryRun.clone()
	return &clone
}

// getCycleState avoids the map lookup in state for the current cycle, since it is called
// for each plugin and node.
func (s *Set) getCycleState(state fwk.CycleState) (*cycleState, *fwk.Status) {
	if c := s.currentCycle.Load(); c != nil && c.frameworkState == state {
		return c, nil
	}
	data, _ := state.Read(cycleStateKey)
	if c, ok := data.(*cycleState); ok {
		return c, nil
	}
	return nil, fwk.AsStatus(errors.New("PreFilter has not run: enable kallot's plugins under multiPoint"))
}

// getOrCreateCycleState returns the cycleState in state. The first plugin whose PreFilter
// runs creates it.
func (p *rulePlugin) getOrCreateCycleState(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) (*cycleState, *fwk.Status) {
	if data, err := state.Read(cycleStateKey); err == nil {
		return data.(*cycleState), nil
	}
	s := p.set
	if err := s.waitUntilReady(ctx); err != nil {
		return nil, fwk.AsStatus(fmt.Errorf("waiting for informers: %w", err))
	}
	c := &cycleState{frameworkState: state, pod: pod, firstPreFilterPlugin: p, preparedPod: s.emptyPreparedPod, nodeReservedResourceFilter: s.nodesWithReservedResources.newFilter(pod)}
	if s.nominations.hasNominations.Load() {
		s.applyNominationsToCycle(klog.FromContext(ctx), c)
	}
	if !s.hasNoRuleInUse.Load() || requiresRulesEvenWithoutCustomObjects(pod) {
		if !s.prepareCycleIfPodExists(ctx, c, *p.profile) {
			return nil, toFrameworkStatus(newErrorReason(errPodDeleted))
		}
	}
	state.Write(cycleStateKey, c)
	s.currentCycle.Store(c)
	return c, nil
}

// prepareCycleIfPodExists prepares the rules for c.pod on the live cluster, and attaches c.clusterView
// to it until Reserve. It returns false if the pod has been deleted.
func (s *Set) prepareCycleIfPodExists(ctx context.Context, c *cycleState, profile schedulerProfile) bool {
	live := s.lockCluster()
	defer s.unlockCluster()
	if !s.ensurePodInCluster(live, c.pod) {
		return false
	}
	s.removeDeletedPodsFromNode(live, getBoundOrNominatedNodeName(c.pod))
	c.podOutcome = s.unschedulablePods.resetEntry(c.pod, profile)
	if len(c.competingNominees) > 0 {
		s.prepareCycleWithNominees(ctx, c, live.Fork())
		return true
	}
	c.preparedPod = s.preparePod(ctx, live, c.pod)
	c.clusterView = &cycleClusterView{set: s, pod: c.pod, livePreparedPod: c.preparedPod}
	s.attachedView = c.clusterView
	if isDeferredResize(c.pod) { // Its steps belong to another cluster, and Reserve is not called.
		s.attachedView.fork = live.Fork()
		s.detachViewAndApplyDeferredEvents()
		return true
	}
	if slices.ContainsFunc(c.preparedPod.stepsByRule, func(steps placement.Steps) bool { return steps.Filter != nil || steps.Score != nil }) {
		live.Len() // builds the node order, which parallel filters must not do
		c.resultCacheView = s.resultCache.beginCycle(c.preparedPod)
	}
	return true
}
