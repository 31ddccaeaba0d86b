package rules

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// A quotaVictimPolicy adapts quota.VictimPolicy.
type quotaVictimPolicy struct{ *quota.VictimPolicy }

// newVictimPolicy is the Steps.VictimPolicy of the rule on c.
func (r *quotaRule) newVictimPolicy(c *placement.Cluster, preemptors []*placement.Pod, priority int32) placement.VictimPolicy {
	r.syncDeviceCharges(c, nil)
	prepared, ok := r.preparePods(preemptors)
	if !ok {
		return nil
	}
	return adaptVictimPolicy(r.ledger.NewVictimPolicy(prepared, priority, preemptors[0].StandIn()))
}

func adaptVictimPolicy(policy *quota.VictimPolicy) placement.VictimPolicy {
	if policy == nil {
		return nil
	}
	return quotaVictimPolicy{policy}
}

// AppendTierKey appends what selects the pod's group, whether it is terminating, and the names of
// the resources that it requests.
func (quotaVictimPolicy) AppendTierKey(key []byte, pod *placement.Pod) []byte {
	obj := pod.Object
	key = keys.Key(key).AppendStrings(obj.Namespace, obj.Labels[quota.LabelName]).AppendBools(obj.DeletionTimestamp != nil, pod.Request(corev1.ResourcePods) > 0)
	for name := range pod.Requests() {
		key = keys.Key(key).AppendStrings(string(name))
	}
	return key
}

func (p quotaVictimPolicy) GetPolicyForPlacement(clusterWithPreemptors *placement.Cluster) placement.VictimPolicy {
	rule, _ := placement.RuleOf[*quotaRule](clusterWithPreemptors)
	rule.syncDeviceCharges(clusterWithPreemptors, nil)
	return adaptVictimPolicy(p.WithExactCharge(rule.ledger))
}

// QuotaDisruptions returns the PodDisruptionBudgets and gangs that constrain evictions.
// A live scheduler needs them to revoke pods.
func (r *quotaRule) QuotaDisruptions(c *placement.Cluster) quota.Disruptions {
	d := quota.Disruptions{GangOf: newGangLookup(r.getGangLedger(c))}
	for _, budget := range r.disruptionBudgets.All() {
		d.Budgets = append(d.Budgets, budget)
	}
	return d
}
