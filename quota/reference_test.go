package quota_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/big"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

// A referenceModel contains the latest objects. Its methods recompute everything
// from them, for one resource in whole units.
type referenceModel struct {
	scalesMin, guaranteesUsage bool

	quotas   map[string]*quota.ElasticQuota
	nodes    map[string]*corev1.Node
	pods     map[types.UID]*corev1.Pod
	reserved map[types.UID]bool
}

func newReferenceModel(scalesMin, guaranteesUsage bool) *referenceModel {
	return &referenceModel{
		scalesMin, guaranteesUsage, map[string]*quota.ElasticQuota{}, map[string]*corev1.Node{},
		map[types.UID]*corev1.Pod{}, map[types.UID]bool{},
	}
}

// A referenceGroupAccount is one resource of one group.
type referenceGroupAccount struct {
	name                                              string
	children                                          []*referenceGroupAccount
	min, max, weight                                  int64
	unclampedDemand, demand, used, nonPreemptibleUsed int64
	guaranteed, scaledMin, runtimeQuota               int64
}

func getAmount(l corev1.ResourceList, name corev1.ResourceName) int64 {
	q := l[name]
	return q.Value()
}

func decodeAnnotation[T any](q *quota.ElasticQuota, key string) (value T) {
	if text := q.Annotations[key]; text != "" {
		if err := json.Unmarshal([]byte(text), &value); err != nil {
			panic(err)
		}
	}
	return value
}

func (w *referenceModel) resolveGroup(p *corev1.Pod) string {
	q := w.quotas[p.Labels[quota.LabelName]]
	if p.Labels[quota.LabelName] == "" {
		for _, candidate := range w.quotas {
			if slices.Contains(decodeAnnotation[[]string](candidate, quota.AnnotationNamespaces), p.Namespace) {
				q = candidate
			}
		}
		if sameNameQuota := w.quotas[p.Namespace]; sameNameQuota != nil && sameNameQuota.Namespace == p.Namespace {
			q = sameNameQuota
		}
	}
	if q == nil || q.Labels[quota.LabelIsParent] == "true" {
		return quota.DefaultGroup
	}
	return q.Name
}

func (w *referenceModel) isBoundOrReserved(p *corev1.Pod) bool {
	return p.Spec.NodeName != "" || w.reserved[p.UID]
}

// computeAccountsByGroup returns the root and the groups that limit the resource. The default
// group must limit it too.
func (w *referenceModel) computeAccountsByGroup(resource corev1.ResourceName) map[string]*referenceGroupAccount {
	accountsByGroup := map[string]*referenceGroupAccount{quota.DefaultGroup: {}}
	for name := range w.quotas {
		accountsByGroup[name] = &referenceGroupAccount{name: name}
	}
	for _, p := range w.pods {
		g, amount := accountsByGroup[w.resolveGroup(p)], getAmount(p.Spec.Containers[0].Resources.Requests, resource)
		if len(p.Spec.SchedulingGates) == 0 || w.isBoundOrReserved(p) {
			g.unclampedDemand += amount
		}
		if w.isBoundOrReserved(p) {
			g.used += amount
			if p.Labels[quota.LabelPreemptible] == "false" {
				g.nonPreemptibleUsed += amount
			}
		}
	}
	root := &referenceGroupAccount{runtimeQuota: -accountsByGroup[quota.DefaultGroup].used}
	for _, n := range w.nodes {
		total := getAmount(n.Status.Allocatable, resource)
		if n.Spec.Unschedulable {
			total = min(total, w.sumNodeUsage(n.Name, resource))
		}
		root.runtimeQuota += total
	}
	root.runtimeQuota = max(root.runtimeQuota, 0)
	delete(accountsByGroup, quota.DefaultGroup)
	accountsByGroup[quota.RootGroup] = root
	for _, name := range slices.Sorted(maps.Keys(w.quotas)) {
		if _, limited := w.quotas[name].Spec.Max[resource]; limited {
			parent := accountsByGroup[cmp.Or(w.quotas[name].Labels[quota.LabelParent], quota.RootGroup)]
			parent.children = append(parent.children, accountsByGroup[name])
		} else {
			delete(accountsByGroup, name)
		}
	}
	for _, g := range root.children {
		w.computeBoundsUsageAndDemand(g, resource)
	}
	w.computeRuntimeQuotas(root)
	return accountsByGroup
}

func (w *referenceModel) sumNodeUsage(node string, resource corev1.ResourceName) (used int64) {
	for _, p := range w.pods {
		if p.Spec.NodeName == node {
			used += getAmount(p.Spec.Containers[0].Resources.Requests, resource)
		}
	}
	return used
}

func (w *referenceModel) computeBoundsUsageAndDemand(g *referenceGroupAccount, resource corev1.ResourceName) {
	q := w.quotas[g.name]
	g.min, g.max = getAmount(q.Spec.Min, resource), getAmount(q.Spec.Max, resource)
	g.weight = g.max
	weights := decodeAnnotation[corev1.ResourceList](q, quota.AnnotationSharedWeight)
	for name := range q.Spec.Max {
		if _, given := weights[resource]; given && getAmount(weights, name) > 0 {
			g.weight = getAmount(weights, resource)
		}
	}
	allocated := g.used
	for _, child := range g.children {
		w.computeBoundsUsageAndDemand(child, resource)
		g.unclampedDemand = g.unclampedDemand + child.demand
		g.used = g.used + child.used
		g.nonPreemptibleUsed = g.nonPreemptibleUsed + child.nonPreemptibleUsed
		allocated += child.guaranteed
	}
	lendingLimit := g.min
	if limit, given := decodeAnnotation[corev1.ResourceList](q, quota.AnnotationLendingLimit)[resource]; given && !w.guaranteesUsage {
		lendingLimit = limit.Value()
	} else if w.guaranteesUsage || q.Labels[quota.LabelAllowLent] == "false" {
		lendingLimit = 0
	}
	g.demand, g.guaranteed = min(max(g.unclampedDemand, g.min-lendingLimit), g.max), max(g.min, allocated)
}

func (w *referenceModel) computeRuntimeQuotas(parent *referenceGroupAccount) {
	var minSum int64
	for _, g := range parent.children {
		minSum += g.min
	}
	undistributed := parent.runtimeQuota
	var unsatisfied []*referenceGroupAccount
	for _, g := range parent.children {
		g.scaledMin = g.min
		if w.guaranteesUsage {
			g.scaledMin = g.guaranteed
		} else if w.scalesMin && parent.runtimeQuota < minSum {
			g.scaledMin = parent.runtimeQuota * g.min / minSum
		}
		g.runtimeQuota = g.scaledMin
		if g.demand > g.scaledMin {
			unsatisfied = append(unsatisfied, g)
		} else if !w.guaranteesUsage {
			g.runtimeQuota = g.demand
		}
		undistributed -= g.runtimeQuota
	}
	for undistributed > 0 {
		undistributed, unsatisfied = distributeRound(undistributed, unsatisfied)
	}
	for _, g := range parent.children {
		w.computeRuntimeQuotas(g)
	}
}

func distributeRound(undistributed int64, unsatisfiedAccounts []*referenceGroupAccount) (surplus int64, stillUnsatisfied []*referenceGroupAccount) {
	weightSum := new(big.Int)
	for _, g := range unsatisfiedAccounts {
		weightSum.Add(weightSum, big.NewInt(g.weight))
	}
	if weightSum.Sign() == 0 {
		return 0, nil
	}
	remainders, leftoverUnitCount := map[*referenceGroupAccount]*big.Int{}, undistributed
	for _, g := range unsatisfiedAccounts {
		share := new(big.Int).Mul(big.NewInt(g.weight), big.NewInt(undistributed))
		_, remainders[g] = share.QuoRem(share, weightSum, new(big.Int))
		g.runtimeQuota, leftoverUnitCount = g.runtimeQuota+share.Int64(), leftoverUnitCount-share.Int64()
	}
	slices.SortFunc(unsatisfiedAccounts, func(a, b *referenceGroupAccount) int {
		return cmp.Or(remainders[b].Cmp(remainders[a]), cmp.Compare(a.name, b.name))
	})
	for i, g := range unsatisfiedAccounts {
		if int64(i) < leftoverUnitCount {
			g.runtimeQuota++
		}
		if g.runtimeQuota < g.demand {
			stillUnsatisfied = append(stillUnsatisfied, g)
		} else {
			surplus, g.runtimeQuota = surplus+g.runtimeQuota-g.demand, g.demand
		}
	}
	return surplus, stillUnsatisfied
}
