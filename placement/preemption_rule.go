package placement

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/preemption"
)

// A CapacityCondition is a necessary condition for a pod on a node: Free, plus the usage of the
// node's victims, must be at least Request for each copy of the pod. Preemption uses it to
// bound the cost of a node without a dry run.
type CapacityCondition struct {
	// Request must be positive. Free may be negative.
	Request, Free int64
	// GetUsage returns an upper bound of what the eviction of a pod on the node frees. If it
	// is nil, that is the pod's request for Resource.
	GetUsage func(*Pod) int64
	Resource corev1.ResourceName
}

func (c *CapacityCondition) getShortfall() int64 { return checked.SaturatingAdd(c.Request, -c.Free) }

func (c *CapacityCondition) getUsage(pod *Pod) int64 {
	if c.GetUsage != nil {
		return c.GetUsage(pod)
	}
	return pod.Request(c.Resource)
}

// A VictimUnit is a set of pods that is evicted atomically: one pod, or a whole gang.
type VictimUnit = preemption.EvictionUnit

// A VictimPolicy replaces the condition that victims have a lower priority than the
// preemptor. It also replaces its rule's Refusal during the search.
type VictimPolicy interface {
	// GetTier reports whether unit may be evicted next. A lower tier, from 0 to 2, is
	// preferred regardless of priority. Evicting other units must never lower the tier or
	// make the unit eligible.
	GetTier(unit *VictimUnit) (tier int, isEligible bool)
	// EstimateTier returns a lower bound of the tier of every unit that contains pod, and
	// false if none is eligible.
	EstimateTier(pod *corev1.Pod, priority int32) (tier int, mayBeEligible bool)
	// AppendTierKey appends to key the values of a bound pod that EstimateTier depends on. They must
	// depend on neither the policy nor the cluster. Pods with equal keys and priorities share a result.
	AppendTierKey(key []byte, pod *Pod) []byte
	// Evict records the eviction of unit, and Restore reverts it.
	Evict(unit *VictimUnit)
	Restore(unit *VictimUnit)
	// AdmitsPreemptor reports whether the rule admits the preemptors after those evictions.
	AdmitsPreemptor() bool
	// ListAdmissionBlockers returns the pods whose eviction may make AdmitsPreemptor true.
	ListAdmissionBlockers() []*corev1.Pod
	// GetPolicyForPlacement returns the policy for the resources that the preemptors have reserved in
	// placed. It returns the receiver if that is exact, and nil if it allows no victims.
	GetPolicyForPlacement(placed *Cluster) VictimPolicy
}

// A VictimGrouper assigns running pods to gangs. A gang loses the members above its
// minimum individually, and then all others together, with the rest of its gang group.
type VictimGrouper interface {
	// GetVictimGang returns the ID of the pod's gang, or "".
	GetVictimGang(pod *Pod) string
	// ListVictimGang returns the assumed and bound members of that gang, and its minimum.
	ListVictimGang(pod *Pod) (members []types.UID, minimum int)
	// ListVictimGangGroup returns the assumed and bound members of all gangs that start together
	// with that gang, including its own. It returns nil if the gang starts alone.
	ListVictimGangGroup(pod *Pod) []types.UID
	// RecordEviction is called after a running pod has been evicted and removed.
	RecordEviction(pod *Pod)
}

// A ClaimReleaser is a rule whose allocations outlast their pods, until a controller clears them.
type ClaimReleaser interface {
	// ReleaseOrphanedClaims clears in the fork c the allocations of pods that no longer exist,
	// and reports whether there were any.
	ReleaseOrphanedClaims(c *Cluster) bool
}
