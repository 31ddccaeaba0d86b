package quota

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/resources"
)

// Status is one group's usage and limits, for the resources in its max.
type Status struct {
	// Used is the sum over the placed pods and allocated claims in and below the group.
	Used corev1.ResourceList
	// ChildRequest is the sum over its pods, pending ones included, or for a parent
	// the demand of its children, each capped at its max.
	ChildRequest corev1.ResourceList
	// Request is ChildRequest, raised to the part of min that is not lent.
	Request corev1.ResourceList
	// Runtime is the group's limit now.
	Runtime corev1.ResourceList
	// ScaledMin is min, reduced if the parent cannot cover all its children's.
	ScaledMin corev1.ResourceList
	// ProtectedRequest and ProtectedUsed sum the protected pods alone.
	ProtectedRequest, ProtectedUsed corev1.ResourceList
	// Guaranteed and Allocated are nil without GuaranteeUsage.
	Guaranteed, Allocated corev1.ResourceList
}

// Status returns the status of the group name, and whether that group is active.
// The root's Runtime is the total that the top-level groups share.
func (l *Ledger) Status(name string) (status Status, found bool) {
	l.runQueryWithPodsAsDemand(nil, func(mayRefreshRuntimeQuotas bool) bool {
		slot := l.findActiveGroupSlot(name)
		if slot == noSlot {
			return true
		}
		var buffer groupPathBuffer
		path, ok := l.computeRuntimeQuotas(slot, mayRefreshRuntimeQuotas, &buffer)
		if ok {
			status, found = l.buildStatus(path), true
		}
		return ok
	})
	return status, found
}

func (s *ledgerState) buildStatus(path groupPath) Status {
	accounts := path.groups[0].accounts
	newResourceList := func(getAmount func(i int, account *resourceAccount) int64) corev1.ResourceList {
		list := make(resources.List, len(accounts))
		for i := range accounts {
			list[i] = resources.Entry{Name: path.groups[0].spec.getDeclaredKey(accounts[i].name), Amount: getAmount(i, &accounts[i])}
		}
		return list.ToResourceList()
	}
	status := Status{
		Used:         newResourceList(func(_ int, account *resourceAccount) int64 { return account.used.ClampToNonNegativeInt64() }),
		ChildRequest: newResourceList(func(_ int, account *resourceAccount) int64 { return account.requested.ClampToNonNegativeInt64() }),
		Request: newResourceList(func(_ int, account *resourceAccount) int64 {
			return max(account.requested.ClampToNonNegativeInt64(), account.nonLendableMin)
		}),
		Runtime: newResourceList(func(i int, _ *resourceAccount) int64 { return path.getRuntimeQuota(0, i) }),
		ScaledMin: newResourceList(func(i int, _ *resourceAccount) int64 {
			scaled, _ := s.getScaledMinAndParentTotal(path, 0, i)
			return scaled
		}),
		ProtectedRequest: newResourceList(func(_ int, account *resourceAccount) int64 {
			return account.nonPreemptibleRequested.ClampToNonNegativeInt64()
		}),
		ProtectedUsed: newResourceList(func(_ int, account *resourceAccount) int64 {
			return account.nonPreemptibleUsed.ClampToNonNegativeInt64()
		}),
	}
	if s.isUsageGuaranteed {
		status.Guaranteed = newResourceList(func(_ int, account *resourceAccount) int64 { return account.getGuaranteed() })
		status.Allocated = newResourceList(func(_ int, account *resourceAccount) int64 {
			return account.usedOrChildGuaranteeSum.ClampToNonNegativeInt64()
		})
	}
	return status
}

// Annotations returns what a scheduler writes on the group's ElasticQuota: JSON
// resource lists under the keys that Koordinator uses.
func (s Status) Annotations() map[string]string {
	annotations := map[string]string{}
	for key, list := range map[string]corev1.ResourceList{
		"runtime":                 s.Runtime,
		"request":                 s.Request,
		"child-request":           s.ChildRequest,
		"guaranteed":              s.Guaranteed,
		"allocated":               s.Allocated,
		"non-preemptible-request": s.ProtectedRequest,
		"non-preemptible-used":    s.ProtectedUsed,
	} {
		if list != nil {
			text, _ := json.Marshal(list) // A resource list always encodes.
			annotations[labelAndAnnotationPrefix+key] = string(text)
		}
	}
	return annotations
}

// Builtins returns the objects of the root, system and default groups, for a
// scheduler to create in QuotaGroupNamespace if they are absent.
func (l *Ledger) Builtins() []*ElasticQuota {
	quotas := make([]*ElasticQuota, len(l.builtinQuotasBySlot))
	for i, quota := range l.builtinQuotasBySlot {
		quotas[i] = quota.DeepCopy()
	}
	return quotas
}

func newBuiltinQuota(namespace, name string, limit corev1.ResourceList) *ElasticQuota {
	quota := &ElasticQuota{
		TypeMeta:   metav1.TypeMeta{APIVersion: SchemeGroupVersion.String(), Kind: "ElasticQuota"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       ElasticQuotaSpec{Max: limit.DeepCopy()},
	}
	if name == RootGroup {
		quota.Labels = map[string]string{LabelIsParent: "true"}
	}
	return quota
}
