package plugins

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// bindCheckTimeout is the timeout of the API request in isBoundInAPIServer.
const bindCheckTimeout = 5 * time.Second

// An assumedPlacement is the resources that all rules have reserved for a pod in the live
// cluster. The first plugin called at each extension point acts for all of them.
type assumedPlacement struct {
	attempt *placement.Attempt
	// unwrittenAnnotations are the changes that PreBind has not written yet. A nil value removes
	// the key.
	unwrittenAnnotations map[string]*string
	// isInBindingCycle is true once the scheduling cycle has ended. The framework calls
	// PreBindPreFlight or PreBind before it binds the pod.
	isInBindingCycle bool
	// wasReservedBeforeGangStart is true if the pod's group had not started when the pod was reserved.
	wasReservedBeforeGangStart bool
}

// Reserve assumes every pod, even if no rule applies to it, because its requests reduce the
// capacity that is available to a reservation that is created before the pod is bound.
func (p *rulePlugin) Reserve(ctx context.Context, state fwk.CycleState, _ *corev1.Pod, nodeName string) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c == nil || c.assumedPlacement != nil || isDeferredResize(c.pod) {
		return status
	}
	s := p.set
	c.resultCacheView = cycleResultCacheView{} // The cached results describe the cluster before Reserve.
	isViewAttached := s.lockClusterKeepingViewAttached(c.clusterView)
	defer s.unlockCluster()
	if len(c.competingNomineeClaims) > 0 {
		s.excludeDevicesOfPlannedClaims(c.competingNomineeClaims)
		defer s.excludeDevicesOfPlannedClaims(nil)
	}
	prepared := c.preparedPod
	switch {
	case isViewAttached:
		defer s.detachViewAndApplyDeferredEvents()
	case !s.ensurePodInCluster(s.cluster, c.pod):
		return toFrameworkStatus(newErrorReason(errPodDeleted))
	default: // The cluster may have changed since PreFilter.
		prepared = s.preparePod(ctx, s.cluster, c.pod)
		c.excludeNomineeAllocations(prepared)
	}
	if rejection := p.reserveNode(prepared, nodeName); rejection.Refused() {
		s.unschedulablePods.resetEntry(c.pod, *p.profile).recordPodLevelRejection()
		return toFrameworkStatus(rejection)
	}
	if c.podOutcome != nil {
		c.podOutcome.clearRejections()
	}
	c.assumedPlacement = &assumedPlacement{attempt: prepared.attempt, unwrittenAnnotations: s.computeAnnotationChanges(c.pod, prepared.attempt.Annotations())}
	return nil
}

func (p *rulePlugin) reserveNode(prepared *preparedPod, nodeName string) placement.Reason {
	node := prepared.cluster.Node(nodeName)
	if node == nil {
		return newUnknownNodeReason()
	}
	rejection := p.profile.findPodLevelRejection(prepared)
	if !rejection.Refused() {
		rejection = p.profile.filterNode(prepared, node)
	}
	if !rejection.Refused() {
		_, rejection = prepared.attempt.Reserve(node)
	}
	return rejection
}

// computeAnnotationChanges returns annotations as a patch for pod that also removes stale
// allocation annotations. One that remains from a failed binding, or was copied from
// another pod, would take effect once pod is bound.
func (s *Set) computeAnnotationChanges(pod *corev1.Pod, annotations map[string]string) map[string]*string {
	changes := map[string]*string{}
	for _, r := range s.rules {
		if _, stale := pod.Annotations[r.allocationAnnotationKey]; stale {
			changes[r.allocationAnnotationKey] = nil
		}
	}
	for key, value := range annotations {
		if value != "" { // a rule clears a stale annotation with "", which Koordinator cannot parse
			changes[key] = &value
		}
	}
	return changes
}

func (p *rulePlugin) PreBindPreFlight(_ context.Context, state fwk.CycleState, _ *corev1.Pod, _ string) (*fwk.PreBindPreFlightResult, *fwk.Status) {
	c, status := p.set.getCycleState(state)
	if c != nil && !c.enterBindingCycle() {
		return nil, skipStatus
	}
	return nil, status
}

// enterBindingCycle sets isInBindingCycle, and reports whether there are annotations to
// write.
func (c *cycleState) enterBindingCycle() (hasUnwrittenAnnotations bool) {
	if c.assumedPlacement == nil {
		return false
	}
	c.assumedPlacement.isInBindingCycle = true
	return len(c.assumedPlacement.unwrittenAnnotations) > 0
}

// PreBind writes the annotations of all rules in one request. They are the only record of
// CPU and device allocations that survives a restart.
func (p *rulePlugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	c, status := p.set.getCycleState(state)
	if c == nil || !c.enterBindingCycle() {
		return status
	}
	patch := newAnnotationPatch(pod, c.assumedPlacement.unwrittenAnnotations)
	// Clearing spec.nodeName is a no-op for a pending pod. The API server rejects it for a
	// bound pod, so the allocation of a running pod is never overwritten.
	patch["spec"] = map[string]any{"nodeName": nil}
	pods := p.handle.ClientSet().CoreV1().Pods(pod.Namespace)
	if _, err := pods.Patch(ctx, pod.Name, types.MergePatchType, encodePatch(patch), metav1.PatchOptions{}); err != nil {
		return fwk.AsStatus(fmt.Errorf("writing annotations: %w", err))
	}
	c.assumedPlacement.unwrittenAnnotations = nil
	return nil
}

func (p *rulePlugin) Unreserve(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	c, _ := p.set.getCycleState(state)
	if c == nil || c.assumedPlacement == nil {
		return
	}
	assumed := c.assumedPlacement
	c.assumedPlacement = nil
	// In the scheduling cycle the pod cannot be bound, and the request would block other pods.
	if assumed.isInBindingCycle && p.isBoundInAPIServer(ctx, pod) {
		return // the pod's next event replaces the assumed state
	}
	p.set.lockCluster()
	defer p.set.unlockCluster()
	p.set.permitCoordinator.recordUnreserve(pod, assumed.wasReservedBeforeGangStart)
	p.set.copyStoredClaimsToCluster(assumed.attempt)
	assumed.attempt.Release()
}

// isBoundInAPIServer reports whether pod is bound although its binding returned an error. Releasing
// such a pod would make its devices and quota available to other pods until the informer
// delivers the binding.
func (p *rulePlugin) isBoundInAPIServer(ctx context.Context, pod *corev1.Pod) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bindCheckTimeout)
	defer cancel()
	stored, err := p.handle.ClientSet().CoreV1().Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	return err == nil && stored.UID == pod.UID && stored.Spec.NodeName != ""
}
