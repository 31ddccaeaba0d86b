package rules

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// quotaRule adapts package quota.
type quotaRule struct {
	ledger                     *quota.Ledger
	hasDefaultOrSystemGroupMax bool // the arguments limit the default or the system group
	quotaNames                 objectNameSet
	gangRule                   placement.Dependency[gangLedgerSource]
	claimsRule                 placement.Dependency[*claimsRule]
	deviceSyncState            deviceQuotaSyncState
	owner                      *cow.Owner
	disruptionBudgets          cow.Map[types.NamespacedName, *policyv1.PodDisruptionBudget]
}

var _ interface {
	placement.LazyRule
	placement.Validator
	placement.Sorter
	placement.GroupAdmitter
} = (*quotaRule)(nil)

func newQuotaRule(setup placement.Setup) (placement.Rule, error) {
	var args config.ElasticQuotaArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	ledger, err := quota.NewLedger(args)
	if err != nil {
		return nil, err
	}
	hasDefaultOrSystemGroupMax := len(args.DefaultQuotaGroupMax)+len(args.SystemQuotaGroupMax) > 0
	gangs, err := placement.NewDependency[gangLedgerSource](setup, coschedulingName)
	claims, claimsErr := placement.NewDependency[*claimsRule](setup, dynamicResourcesName)
	return &quotaRule{
		ledger: ledger, hasDefaultOrSystemGroupMax: hasDefaultOrSystemGroupMax, gangRule: gangs, claimsRule: claims,
		deviceSyncState: deviceQuotaSyncState{meter: newQuotaMeter(ledger.Fork())}, owner: cow.NewOwner(),
	}, errors.Join(err, claimsErr)
}

// QuotaLedger returns the ledger, with which a live scheduler revokes pods and reports
// status.
func (r *quotaRule) QuotaLedger() *quota.Ledger { return r.ledger }

func (r *quotaRule) Fork() placement.Rule { return r.forkRule() }

func (r *quotaRule) forkRule() *quotaRule {
	fork := *r
	r.owner = cow.NewOwner()
	fork.owner = cow.NewOwner()
	fork.ledger = r.ledger.Fork()
	fork.quotaNames = r.quotaNames.fork()
	return &fork
}

func (r *quotaRule) IsActive() bool { return r.hasDefaultOrSystemGroupMax || !r.quotaNames.isEmpty() }

func (r *quotaRule) Set(c *placement.Cluster, obj runtime.Object) error {
	r.markDeviceChargesStale(c, obj)
	switch obj := obj.(type) {
	case *corev1.Pod:
		return r.ledger.SetPod(obj)
	case *corev1.Node:
		if r.IsActive() {
			return r.ledger.SetNode(obj)
		}
	case *policyv1.PodDisruptionBudget:
		r.disruptionBudgets.Set(r.owner, apis.GetNamespacedName(obj), obj)
	case *quota.ElasticQuota:
		// Later events may resolve a conflict. Validate reports those that remain.
		if err := r.ledger.SetQuota(obj); err != nil && !errors.Is(err, quota.ErrConflict) {
			return err
		}
		r.quotaNames.add(apis.GetNamespacedName(obj))
	}
	return nil
}

func (r *quotaRule) Remove(c *placement.Cluster, obj runtime.Object) {
	r.markDeviceChargesStale(c, obj)
	switch obj := obj.(type) {
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	case *corev1.Node:
		r.ledger.RemoveNode(obj.Name)
	case *policyv1.PodDisruptionBudget:
		r.disruptionBudgets.Delete(r.owner, apis.GetNamespacedName(obj))
	case *quota.ElasticQuota:
		r.ledger.RemoveQuota(obj.Namespace, obj.Name)
		r.quotaNames.remove(apis.GetNamespacedName(obj))
		r.deviceSyncState.canSyncIncrementally = r.deviceSyncState.canSyncIncrementally && r.IsActive()
	}
}

func (r *quotaRule) Validate() error { return r.ledger.Conflicts() }

func (r *quotaRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if !r.IsActive() {
		if a.Pod.Object.Labels[quota.LabelName] != "" {
			a.Flag("quota")
		}
		return placement.Steps{}, nil
	}
	pod, err := r.ledger.Prepare(a.Pod.Object)
	if err != nil {
		return placement.Steps{}, err
	}
	deviceSyncer := r.syncDeviceCharges(a.Cluster, nil)
	newPolicy := func(preemptors []*placement.Pod, priority int32) placement.VictimPolicy {
		return r.newVictimPolicy(a.Cluster, preemptors, priority)
	}
	if a.Pod.StandIn() {
		return placement.Steps{VictimPolicy: newPolicy}, nil
	}
	var reason quota.Reason
	if deviceSyncer != nil && mayUseClaims(a.Pod) {
		reason, err = r.admitWithClaims(deviceSyncer, a, pod)
	} else {
		reason = r.ledger.Admit(pod)
	}
	return placement.Steps{
		Refusal: convertQuotaReason(reason),
		Reserve: func(*placement.Node) (map[string]string, placement.Reason) {
			if deviceSyncer != nil {
				q := placement.Shared[claimQuota](a)
				q.areHeadroomsCurrent = q.eventCountAtAdmission == deviceSyncer.eventCount
			}
			r.ledger.Reserve(pod)
			r.markDeviceChargesStale(a.Cluster, a.Pod.Object)
			return nil, placement.Reason{}
		},
		Release: func() {
			r.ledger.Release(pod)
			r.markDeviceChargesStale(a.Cluster, a.Pod.Object)
		},
		VictimPolicy: newPolicy,
	}, err
}

func convertQuotaReason(reason quota.Reason) placement.Reason {
	return convertReason(reason, reason.Code)
}

func (r *quotaRule) Sort(c *placement.Cluster, pods []*placement.Pod) {
	r.syncDeviceCharges(c, nil)
	if prepared, ok := r.preparePods(pods); ok {
		unsorted := slices.Clone(pods)
		for position, i := range r.ledger.Order(prepared) {
			pods[position] = unsorted[i]
		}
	}
}

func (r *quotaRule) AdmitGroup(c *placement.Cluster, pods []*placement.Pod, mayPreempt bool) placement.Reason {
	if !r.IsActive() {
		return placement.Reason{}
	}
	r.syncDeviceCharges(c, nil)
	prepared, _ := r.preparePods(listRequiredMembers(r.getGangLedger(c), pods))
	if rejection := convertQuotaReason(r.ledger.AdmitGang(prepared)); !mayPreempt || rejection.Unresolvable {
		return rejection
	}
	return placement.Reason{}
}

// preparePods returns false if the rule is inactive or a pod is invalid. That pod's own
// attempt reports the error.
func (r *quotaRule) preparePods(pods []*placement.Pod) ([]*quota.Prepared, bool) {
	if !r.IsActive() {
		return nil, false
	}
	prepared := make([]*quota.Prepared, len(pods))
	for i, pod := range pods {
		var err error
		prepared[i], err = r.ledger.Prepare(pod.Object)
		if err != nil {
			return nil, false
		}
	}
	return prepared, true
}
