package quota

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/preemption"
)

// A NodeTrial is the caller's dry-run copy of one node. Its functions are called
// without the ledger's lock, and every removed pod is restored before the call
// returns.
type NodeTrial struct {
	// Pods are those on the node.
	Pods            []types.UID
	Remove, Restore func(*corev1.Pod)
	// Fits reports whether the preemptor currently fits the node. It must be
	// monotonic: removing more pods never turns true into false.
	Fits func() bool
}

// Disruptions constrains victim selection. The zero value has no constraints.
type Disruptions struct {
	// Budgets make the pods beyond status.disruptionsAllowed the last to be
	// selected.
	Budgets []*policyv1.PodDisruptionBudget
	// GangOf returns the gang of a placed pod, if it has one. It may be nil, and
	// must not call the ledger.
	GangOf func(*corev1.Pod) (Gang, bool)
	// Protects excludes a pod from eviction, and with it a gang that could only be
	// evicted whole. It may be nil, and must not call the ledger.
	Protects func(*corev1.Pod) bool
}

// A Gang is a set of pods that cannot run with fewer than Min members. Its
// members above Min are evicted first, individually. After that it is evicted
// whole, and only if every member is eligible.
type Gang struct {
	ID      string
	Min     int
	Members []types.UID // those that are placed
	// GangGroupMembers, unless nil, are the placed members of all gangs that start together with
	// this one, including its own. They are all evicted if one of the gangs is evicted whole.
	GangGroupMembers []types.UID
}

// Victims are the pods to evict.
type Victims struct {
	// Pods are the victims, the most important first. A whole gang includes its
	// members on other nodes.
	Pods []*corev1.Pod
	// Violations counts the victims that a disruption budget does not allow.
	Violations int
}

// Compare is negative if v costs less than other: fewer violations, a lower
// highest priority, fewer victims, and a later start of the most important.
func (v Victims) Compare(other Victims) int { return v.computeCost().Compare(other.computeCost()) }

func (v Victims) computeCost() preemption.Cost {
	cost := preemption.Cost{BudgetViolationCount: v.Violations}
	for _, pod := range v.Pods {
		if pod.DeletionTimestamp == nil {
			cost = cost.Plus(preemption.NewPodCost(getPriority(pod), preemption.GetAgeRank(pod)))
		}
	}
	return cost
}

// Preempt returns the cheapest set of lower-priority pods in the group of pod whose
// eviction lets pod fit both node and its quota. It returns false if there is no
// such set.
func (l *Ledger) Preempt(pod *Prepared, node NodeTrial, d Disruptions) (Victims, bool) {
	return l.selectVictims(pod, node, d, modePreemptInSameGroup)
}

// Reclaim returns pods of other groups, of any priority, whose eviction lets pod
// fit node. The pod must fit its own group's runtime. A group loses pods while it
// exceeds its runtime in a resource that both they and pod request. If that is not
// enough and pod stays within its min, a group also loses pods while it is above its
// own min in a resource that they use. Neither can reclaim them in turn.
func (l *Ledger) Reclaim(pod *Prepared, node NodeTrial, d Disruptions) (Victims, bool) {
	return l.selectVictims(pod, node, d, modeReclaimBorrowed)
}

// Displace preempts borrowed capacity for a preemptor that is charged to no
// group, such as a reservation. It returns pods of lower priority whose eviction
// lets preemptor fit node, such that no group falls below its min in any
// resource. Pods of the system group are never victims, nor those of the default
// group with DisableDefaultQuotaPreemption.
func (l *Ledger) Displace(preemptor *Prepared, node NodeTrial, d Disruptions) (Victims, bool) {
	return l.selectVictims(preemptor, node, d, modePreemptInGroupsKeepingMin)
}

func (l *Ledger) selectVictims(pod *Prepared, node NodeTrial, d Disruptions, modes evictionModes) (Victims, bool) {
	if !pod.canPreempt() {
		return Victims{}, false
	}
	policy := l.newPreemptorPolicy([]*Prepared{pod}, pod.priority, modes)
	if policy == nil {
		return Victims{}, false
	}
	victimsOnNode := policy.state.listBoundOrReservedVictims(node.Pods)
	var problem preemption.NodeProblem
	for _, unit := range policy.state.newUnitBuilder(d, victimsOnNode).ListUnits(victimsOnNode) {
		problem.Candidates = append(problem.Candidates, preemption.Candidate{EvictionUnit: unit})
	}
	isOnNode := make(map[*corev1.Pod]bool, len(victimsOnNode))
	for _, victim := range victimsOnNode {
		isOnNode[victim.Pod] = true
	}
	removed := preemption.DryRunRemovalSet[*corev1.Pod]{OnRemove: node.Remove, OnRestore: node.Restore}
	defer removed.SetRemovedItems(nil)
	if node.Fits != nil {
		problem.FitsAfterEvicting = func(units []*preemption.EvictionUnit, _ int) bool {
			removed.SetRemovedItems(slices.DeleteFunc(preemption.ListPods(units), func(pod *corev1.Pod) bool { return !isOnNode[pod] }))
			return node.Fits()
		}
	}
	result := preemption.NewSelection(policy).FindCheapestVictims(&problem, preemption.Query{PreemptorCount: 1, RequiresPolicyAdmission: true})
	return newVictims(result.Units, result.Cost), result.IsFound
}

func newVictims(units []*preemption.EvictionUnit, cost preemption.Cost) Victims {
	victims := Victims{Violations: cost.BudgetViolationCount}
	for _, victim := range preemption.ListVictimsByImportance(units) {
		victims.Pods = append(victims.Pods, victim.Pod)
	}
	return victims
}

func (s *ledgerState) listBoundOrReservedVictims(uids []types.UID) (victims []preemption.Victim) {
	for _, uid := range uids {
		if _, entry := s.podOrClaimEntries.Find(cow.NewHashedKey(string(uid))); entry != nil && entry.pod.claimDetails == nil && entry.isBoundOrReserved() {
			victims = append(victims, preemption.Victim{Pod: entry.pod.pod, Priority: entry.pod.priority})
		}
	}
	return victims
}

// newUnitBuilder returns a builder for candidates and their gangs. It compiles only the
// budgets of their namespaces, since a selector costs far more to compile than to match.
func (s *ledgerState) newUnitBuilder(d Disruptions, candidates []preemption.Victim) *preemption.UnitBuilder {
	namespaces := map[string]bool{}
	for _, candidate := range candidates {
		namespaces[candidate.Pod.Namespace] = true
	}
	if d.GangOf != nil && len(d.Budgets) > 0 {
		s.addGangGroupNamespaces(namespaces, d, candidates)
	}
	budgets, owner := new(preemption.Budgets), cow.NewOwner()
	for i, budget := range d.Budgets {
		if namespaces[budget.Namespace] {
			uniquelyNamedBudget := *budget
			uniquelyNamedBudget.Name = strconv.Itoa(i)   // The caller's budgets need no names.
			_ = budgets.Set(owner, &uniquelyNamedBudget) // As in the API server, an invalid selector matches no pod.
		}
	}
	listRunningVictims := func(uids []types.UID) []preemption.Victim {
		return slices.DeleteFunc(s.listBoundOrReservedVictims(uids), func(v preemption.Victim) bool { return v.Pod.DeletionTimestamp != nil })
	}
	return &preemption.UnitBuilder{
		Budgets:     budgets,
		IsEvictable: func(victim preemption.Victim) bool { return d.Protects == nil || !d.Protects(victim.Pod) },
		GetGangID: func(victim preemption.Victim) string {
			if d.GangOf != nil {
				if gang, ok := d.GangOf(victim.Pod); ok {
					return "gang/" + gang.ID
				}
			}
			return ""
		},
		ListGangMembers: func(victim preemption.Victim) ([]preemption.Victim, int) {
			gang, _ := d.GangOf(victim.Pod)
			return listRunningVictims(gang.Members), gang.Min
		},
		ListGangGroupMembers: func(victim preemption.Victim) []preemption.Victim {
			gang, _ := d.GangOf(victim.Pod)
			return listRunningVictims(gang.GangGroupMembers)
		},
	}
}

// addGangGroupNamespaces adds the namespaces of the gang groups of candidates, which may span several.
func (s *ledgerState) addGangGroupNamespaces(namespaces map[string]bool, d Disruptions, candidates []preemption.Victim) {
	isVisited := map[string]bool{}
	for _, candidate := range candidates {
		if gang, ok := d.GangOf(candidate.Pod); ok && !isVisited[gang.ID] {
			isVisited[gang.ID] = true
			for _, member := range s.listBoundOrReservedVictims(gang.GangGroupMembers) {
				namespaces[member.Pod.Namespace] = true
			}
		}
	}
}
