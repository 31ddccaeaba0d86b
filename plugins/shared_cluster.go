package plugins

import (
	"context"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// A sharedCluster is the live placement cluster of a Set.
//
// A scheduling cycle's view is attached to it from PreFilter to Reserve, so that the cycle needs
// neither a fork nor a second Prepare. Informer events are deferred meanwhile. Any other user
// calls lockCluster, which moves the attached view to a fork, so nothing waits for a cycle.
// Since the clock does that too, no event is deferred for longer than clusterTimeUpdatePeriod.
type sharedCluster struct {
	// mu is read-locked while attachedView evaluates a step.
	mu             sync.RWMutex
	cluster        *placement.Cluster
	attachedView   *cycleClusterView
	deferredEvents []func(*placement.Cluster)
	// hasNoRuleInUse is true if isRuleInUse is false for every enabled rule.
	hasNoRuleInUse atomic.Bool
}

// lockCluster locks the cluster, applies the deferred events and returns the cluster. The
// caller must call unlockCluster.
func (s *Set) lockCluster() *placement.Cluster {
	s.lockClusterKeepingViewAttached(nil)
	return s.cluster
}

// lockClusterKeepingViewAttached is lockCluster, except that it does not detach view. It reports
// whether view is attached, in which case the cluster is unchanged since its Prepare.
func (s *Set) lockClusterKeepingViewAttached(view *cycleClusterView) (isViewAttached bool) {
	s.mu.Lock()
	if s.attachedView == nil {
		return false
	}
	if s.attachedView == view {
		return true
	}
	s.attachedView.fork = s.cluster.Fork()
	s.detachViewAndApplyDeferredEvents()
	return false
}

// detachViewAndApplyDeferredEvents detaches attachedView and applies the deferred events. The caller must have
// locked the cluster.
func (s *Set) detachViewAndApplyDeferredEvents() {
	s.attachedView.isDetached.Store(true)
	s.attachedView = nil
	for _, apply := range s.deferredEvents {
		apply(s.cluster)
	}
	s.deferredEvents = nil
}

func (s *Set) unlockCluster() { s.mu.Unlock() }

// applyOrDeferEvent calls apply with the cluster locked: now, or when attachedView is detached.
func (s *Set) applyOrDeferEvent(apply func(*placement.Cluster)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attachedView == nil {
		apply(s.cluster)
	} else {
		s.deferredEvents = append(s.deferredEvents, apply)
	}
}

// forkCluster returns a copy-on-write snapshot that later events do not modify.
func (s *Set) forkCluster() *placement.Cluster {
	defer s.unlockCluster()
	return s.lockCluster().Fork()
}

// A cycleClusterView gives one scheduling cycle a constant state of the cluster: the live cluster
// while the view is attached, and afterwards a fork with the same state.
type cycleClusterView struct {
	set *Set
	pod *corev1.Pod
	// livePreparedPod is prepared on the live cluster. Its cluster and step functions may be used
	// only under set.mu, while isDetached is false.
	livePreparedPod *preparedPod
	isDetached      atomic.Bool

	fork              *placement.Cluster // guarded by set.mu
	prepareOnForkOnce sync.Once
	forkPreparedPod   *preparedPod
}

// withPreparedPod calls evaluate, which must not lock the cluster. It is safe for
// concurrent use.
func (v *cycleClusterView) withPreparedPod(ctx context.Context, evaluate func(*preparedPod)) {
	if v.isDetached.Load() || !v.tryEvaluateLive(evaluate) {
		evaluate(v.detachAndPrepareOnFork(ctx))
	}
}

func (v *cycleClusterView) tryEvaluateLive(evaluate func(*preparedPod)) bool {
	v.set.mu.RLock()
	defer v.set.mu.RUnlock()
	if v.isDetached.Load() {
		return false
	}
	evaluate(v.livePreparedPod)
	return true
}

// detachAndPrepareOnFork detaches v, and returns the pod prepared on a fork.
func (v *cycleClusterView) detachAndPrepareOnFork(ctx context.Context) *preparedPod {
	v.prepareOnForkOnce.Do(func() {
		live := v.set.lockCluster()
		fork := v.fork
		if fork == nil { // Reserve has detached v, or v was never attached.
			fork = live.Fork()
		}
		v.set.unlockCluster()
		v.forkPreparedPod = v.set.preparePod(ctx, fork, v.pod)
	})
	return v.forkPreparedPod
}
