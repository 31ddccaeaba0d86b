package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules/internal/gangspec"
)

// gangRule adapts package gang.
type gangRule struct {
	ledger                  *gang.Ledger
	topologyCatalog         gangspec.Catalog
	balancesTopologyDomains bool
	fitRule                 placement.Dependency[*fitRule]
	isPreemptionEnabled     bool
	actionsCallback         func(gang.Actions)
	// sharedFreeCapacityCache is shared with forks, and holds nil while one of them uses the cache.
	sharedFreeCapacityCache *atomic.Pointer[freeCapacityCache]
}

var _ interface {
	placement.Observer
	placement.Clock
	placement.Grouper
	placement.GroupAdmitter
} = (*gangRule)(nil)

func newGangRule(setup placement.Setup) (placement.Rule, error) {
	var args config.CoschedulingArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	args.Default()
	ledger, err := gang.NewLedger(args)
	fit, dependencyErr := placement.NewDependency[*fitRule](setup, nodeResourcesFitName)
	return &gangRule{
		ledger: ledger, fitRule: fit, balancesTopologyDomains: args.BalanceTopologyDomains, isPreemptionEnabled: *args.EnablePreemption,
		sharedFreeCapacityCache: new(atomic.Pointer[freeCapacityCache]),
	}, errors.Join(err, dependencyErr)
}

// GangLedger returns the ledger. Other rules read gangs from it, and a live scheduler
// uses it to fail fast and to report status.
func (r *gangRule) GangLedger() *gang.Ledger { return r.ledger }

// OnGangActions registers actionsCallback to receive every action of the ledger, since an event
// can allow or reject pods between two scheduling cycles. Forks do not call it.
func (r *gangRule) OnGangActions(actionsCallback func(gang.Actions)) {
	r.actionsCallback = actionsCallback
}

func (r *gangRule) Fork() placement.Rule {
	fork := *r
	fork.ledger, fork.topologyCatalog = r.ledger.Fork(), r.topologyCatalog.Fork()
	fork.actionsCallback = nil
	return &fork
}

func (r *gangRule) publishActions(actions gang.Actions) gang.Actions {
	if r.actionsCallback != nil && len(actions.Allow)+len(actions.Reject)+len(actions.Wake) > 0 {
		r.actionsCallback(actions)
	}
	return actions
}

func (r *gangRule) Set(_ *placement.Cluster, obj runtime.Object) (err error) {
	if err := r.topologyCatalog.Set(obj); err != nil {
		return err
	}
	var actions gang.Actions
	switch obj := obj.(type) {
	case *corev1.Pod:
		actions, err = r.ledger.SetPod(obj)
	case *gang.PodGroup:
		actions, err = r.ledger.SetPodGroup(obj)
	case *schedulingv1beta1.PodGroup:
		actions, err = r.ledger.SetNativePodGroup(obj)
	}
	r.publishActions(actions)
	return err
}

func (r *gangRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	r.topologyCatalog.Remove(obj)
	switch obj := obj.(type) {
	case *corev1.Pod:
		r.publishActions(r.ledger.RemovePod(obj.UID))
	case *gang.PodGroup:
		r.publishActions(r.ledger.RemovePodGroup(obj.GroupVersionKind().Group, gang.ID{Namespace: obj.Namespace, Name: obj.Name}))
	case *schedulingv1beta1.PodGroup:
		r.publishActions(r.ledger.RemovePodGroup(schedulingv1beta1.GroupName, gang.ID{Namespace: obj.Namespace, Name: obj.Name}))
	}
}

func (r *gangRule) Advance(_ *placement.Cluster, now time.Time) {
	r.publishActions(r.ledger.Expire(now))
}

func (r *gangRule) Group(pod *placement.Pod) string {
	topologyGroupName := r.topologyCatalog.GetTopologyGroupName(pod.Object)
	id, ok := gang.IDOf(pod.Object)
	if !ok {
		return topologyGroupName
	}
	info, _ := r.ledger.Info(id)
	switch s := info.Settings; {
	case s == nil:
		return ""
	case len(s.Group) > 1:
		return fmt.Sprint(s.Group)
	case topologyGroupName == "" && info.Missing > 0:
		return id.String()
	}
	return topologyGroupName
}

func (r *gangRule) Needs(pod *placement.Pod) bool {
	id, _ := gang.IDOf(pod.Object)
	info, _ := r.ledger.Info(id)
	return info.Missing > 0
}

func (r *gangRule) AdmitGroup(c *placement.Cluster, pods []*placement.Pod, mayPreempt bool) placement.Reason {
	uid := pods[0].Object.UID
	r.ledger.CapacityChanged() // Discard the failures that earlier attempts cached.
	reason := r.ledger.Try(uid, c.Now())
	if !reason.Refused() {
		reason = r.checkCapacity(c, pods, mayPreempt)
	}
	if reason.Code == gang.TooFewSlots && r.topologyCatalog.GetTopologyGroupName(pods[0].Object) != "" {
		return placement.Reason{} // The plan fails too, and its rejection names the best domain.
	}
	return convertGangReason(reason)
}

func convertGangReason(reason gang.Reason) placement.Reason {
	return convertReason(reason, reason.Code)
}

func (r *gangRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	pod := a.Pod.Object
	for _, input := range r.topologyCatalog.ListIgnoredInputs(pod) {
		a.Flag(input)
	}
	id, ok := gang.IDOf(pod)
	if !ok {
		return placement.Steps{}, nil
	}
	if a.Pod.StandIn() {
		a.Flag("gang " + id.String())
		return placement.Steps{}, nil
	}
	if _, err := r.ledger.SettingsOf(pod); err != nil {
		return placement.Steps{}, err
	}
	info, _ := r.ledger.Info(id)
	if info.Settings != nil && info.Settings.Native {
		for _, warning := range info.Settings.Warnings {
			a.Flag("PodGroup " + warning)
		}
	}
	m := &gangMemberAttempt{rule: r, pod: pod, now: a.Cluster.Now}
	steps := placement.Steps{Refusal: convertGangReason(r.ledger.Gate(pod.UID)), Permit: m.permitPod, Release: m.releasePod, Fail: m.recordFailure}
	if info.Settings != nil {
		steps.Protects = r.newVictimProtectionFunc(info.Settings.Group)
	}
	return steps, nil
}

// A gangMemberAttempt is the state of one attempt for one member pod.
type gangMemberAttempt struct {
	rule            *gangRule
	pod             *corev1.Pod
	now             func() time.Time
	isGangAbandoned bool
}

func (m *gangMemberAttempt) permitPod() placement.Verdict {
	waitTimeout, actions := m.rule.ledger.Permit(m.pod.UID, m.now())
	m.rule.publishActions(actions)
	switch {
	case slices.Contains(actions.Allow, m.pod.UID):
		return placement.Verdict{}
	case slices.Contains(actions.Reject, m.pod.UID):
		return m.newVerdict(placement.Abandon, 0)
	}
	return m.newVerdict(placement.Wait, waitTimeout)
}

func (m *gangMemberAttempt) releasePod() {
	m.isGangAbandoned = m.rule.publishActions(m.rule.ledger.Release(m.pod.UID, "its reservation on the node was released", m.now())).GaveUp
}

func (m *gangMemberAttempt) recordFailure(reason placement.Reason) placement.Verdict {
	if m.isGangAbandoned || m.rule.publishActions(m.rule.ledger.Fail(m.pod.UID, reason.String(), m.now())).GaveUp {
		return m.newVerdict(placement.Abandon, 0)
	}
	return placement.Verdict{}
}

func (m *gangMemberAttempt) newVerdict(action placement.Action, timeout time.Duration) placement.Verdict {
	return placement.Verdict{Action: action, Reason: convertGangReason(m.rule.ledger.Why(m.pod.UID)), Timeout: timeout}
}
