package plugins

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// defaultNominationTimeout is the default of preemptionArgs.NominationTimeout.
const defaultNominationTimeout = 2 * time.Minute

// preemptionArgs are the arguments of KallotPreemption.
type preemptionArgs struct {
	metav1.TypeMeta `json:",inline"`
	// NominationTimeout is how long a nomination lasts after the longest termination grace
	// period of its victims.
	NominationTimeout metav1.Duration `json:"nominationTimeout"`
}

// A preemptionPlugin replaces DefaultPreemption. It has no rule, and no extension point that
// runs for a pod that fits.
type preemptionPlugin struct {
	set               *Set
	handle            fwk.Handle
	nominationTimeout time.Duration
}

var _ interface {
	fwk.EnqueueExtensions
	fwk.PostFilterPlugin
	fwk.PodGroupPostFilterPlugin
} = (*preemptionPlugin)(nil)

func (s *Set) newPreemptionPlugin(_ context.Context, rawArgs runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
	args := preemptionArgs{NominationTimeout: metav1.Duration{Duration: defaultNominationTimeout}}
	if rawArgs != nil {
		encoded, err := json.Marshal(rawArgs)
		if err == nil {
			err = placement.Setup{Args: encoded}.DecodeArgs(&args)
		}
		if err != nil {
			return nil, fmt.Errorf("args: %w", err)
		}
	}
	if timeout := args.NominationTimeout.Duration; timeout <= 0 {
		return nil, fmt.Errorf("args: nominationTimeout: %v is not positive", timeout)
	}
	p := &preemptionPlugin{set: s, handle: handle, nominationTimeout: args.NominationTimeout.Duration}
	s.preemptionPluginsByProfileName[handle.ProfileName()] = p
	return p, nil
}

func (*preemptionPlugin) Name() string { return KallotPreemption }

// EventsToRegister returns no event, since the plugin rejects no node. It is the first call
// after all plugins are constructed, and so validates the profile.
func (p *preemptionPlugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	if p.set.profilesByName[p.handle.ProfileName()] == nil {
		return nil, fmt.Errorf("profile %q enables %s without another kallot plugin, which must track its assumed pods", p.handle.ProfileName(), KallotPreemption)
	}
	return nil, p.set.startClusterOnce()
}

// PostFilter preempts for pod, or for its whole gang. Like DefaultPreemption, it nominates
// the node without waiting for the evictions.
func (p *preemptionPlugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	if err := p.set.waitUntilReady(ctx); err != nil {
		return nil, fwk.AsStatus(err)
	}
	p.set.queueGate.recordPostFilterReached(pod.UID)
	c, _ := p.set.getCycleState(state)
	if c != nil && c.preparedPod.hasReachedSearchLimit.Load() {
		return nil, toFrameworkStatus(newErrorReason(errPreemptionSkippedAtSearchLimit))
	}
	search := &victimSearch{set: p.set, handle: p.handle, preemptionPlugin: p, frameworkState: state, cycle: c, pod: pod, nodeStatuses: statuses}
	return search.runPostFilter(ctx)
}

// PostFilter preempts only in a profile without KallotPreemption, and only if a rule selects
// victims or protects pods, which DefaultPreemption does not support. The first such plugin
// preempts for all of them.
func (p *rulePlugin) PostFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader) (*fwk.PostFilterResult, *fwk.Status) {
	c, _ := p.set.getCycleState(state)
	if c == nil || c.clusterView == nil {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	if !c.clusterView.isDetached.Load() { // Reserve will not detach the view.
		p.set.lockCluster()
		p.set.unlockCluster()
	}
	if c.preparedPod.hasReachedSearchLimit.Load() {
		// This code makes the framework skip the remaining PostFilter plugins.
		return nil, toFrameworkStatus(newErrorReason(errPreemptionSkippedAtSearchLimit))
	}
	if p.isKallotPreemptionEnabled() || c.hasAttemptedPreemption || !p.shouldPreempt(c.preparedPod) {
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	c.hasAttemptedPreemption = true
	search := &victimSearch{set: p.set, handle: p.handle, frameworkState: state, cycle: c, pod: pod, nodeStatuses: statuses}
	result, status := search.runPostFilter(ctx)
	if !status.IsSuccess() {
		c.podOutcome.recordRulePreemptionFailure(p.enabledRule)
	}
	return result, status
}

func (p *rulePlugin) isKallotPreemptionEnabled() bool {
	return p.set.preemptionPluginsByProfileName[p.handle.ProfileName()] != nil
}

// shouldPreempt reports whether this plugin searches for victims. A rule that selects
// victims takes precedence over one that only protects pods, so that disabling its plugin
// at PostFilter disables the preemption.
func (p *rulePlugin) shouldPreempt(prepared *preparedPod) bool {
	selectsVictims := func(s placement.Steps) bool { return s.Preempt != nil || s.VictimPolicy != nil }
	ownSteps := prepared.stepsByRule[p.index]
	return selectsVictims(ownSteps) || ownSteps.Protects != nil && !slices.ContainsFunc(prepared.stepsByRule, selectsVictims)
}

// getBoundOrNominatedNodeName returns the node on which an earlier cycle of pod may have evicted
// pods, or "". The scheduler does not nominate a node for a deferred resize.
func getBoundOrNominatedNodeName(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName)
}

// hasTerminatingPods reports whether node has terminating pods, which may be the victims
// of DefaultPreemption.
func hasTerminatingPods(node *placement.Node) bool {
	return slices.ContainsFunc(node.Pods(), func(pod *placement.Pod) bool { return pod.Object.DeletionTimestamp != nil })
}

// newNominationResult returns a result that sets the nominated node, or clears it if nodeName is "".
func newNominationResult(nodeName string) *fwk.PostFilterResult {
	return &fwk.PostFilterResult{NominatingInfo: &fwk.NominatingInfo{NominatedNodeName: nodeName, NominatingMode: fwk.ModeOverride}}
}
