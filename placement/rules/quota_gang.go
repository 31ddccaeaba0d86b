package rules

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// gangLedgerSource is the part of the Coscheduling rule that quotaRule reads.
type gangLedgerSource interface{ GangLedger() *gang.Ledger }

// getGangLedger returns the ledger of Coscheduling, or nil if that rule is disabled.
func (r *quotaRule) getGangLedger(c *placement.Cluster) *gang.Ledger {
	if rule, ok := r.gangRule.Get(c); ok {
		return rule.GangLedger()
	}
	return nil
}

// newGangLookup returns the function with which the quota ledger finds a victim's gang.
func newGangLookup(gangs *gang.Ledger) func(*corev1.Pod) (quota.Gang, bool) {
	if gangs == nil {
		return nil
	}
	gangsByID := map[gang.ID]quota.Gang{}
	return func(pod *corev1.Pod) (quota.Gang, bool) {
		id, ok := gang.IDOf(pod)
		if _, seen := gangsByID[id]; ok && !seen {
			g := quota.Gang{ID: id.String()}
			g.Members, g.Min = listPlacedGangMembers(gangs, id)
			g.GangGroupMembers = listPlacedGangGroupMembers(gangs, id)
			gangsByID[id] = g
		}
		return gangsByID[id], gangsByID[id].Min > 0 || gangsByID[id].GangGroupMembers != nil
	}
}

// listRequiredMembers returns the pods without which a group cannot start. Members
// above a gang's minimum are admitted individually. So are all members if there is a
// choice among members with different requests, since no single choice proves a
// rejection.
func listRequiredMembers(gangs *gang.Ledger, pods []*placement.Pod) (requiredMembers []*placement.Pod) {
	if gangs == nil {
		return nil
	}
	var ids []gang.ID
	members := map[gang.ID][]*placement.Pod{}
	for _, pod := range pods {
		id, _ := gang.IDOf(pod.Object)
		if members[id] == nil {
			ids = append(ids, id)
		}
		members[id] = append(members[id], pod)
	}
	for _, id := range ids {
		info, _ := gangs.Info(id)
		if pending, missingCount := members[id], info.Missing; missingCount >= len(pending) || haveEqualQuotaRequests(pending) {
			requiredMembers = append(requiredMembers, pending[:min(missingCount, len(pending))]...)
		}
	}
	return requiredMembers
}

func haveEqualQuotaRequests(pods []*placement.Pod) bool {
	labels, requests := pods[0].Object.Labels, maps.Collect(pods[0].Requests())
	return !slices.ContainsFunc(pods[1:], func(pod *placement.Pod) bool {
		return pod.Object.Labels[quota.LabelName] != labels[quota.LabelName] ||
			pod.Object.Labels[quota.LabelPreemptible] != labels[quota.LabelPreemptible] ||
			!equality.Semantic.DeepEqual(pod.Object.Spec.ResourceClaims, pods[0].Object.Spec.ResourceClaims) ||
			!maps.Equal(maps.Collect(pod.Requests()), requests)
	})
}
