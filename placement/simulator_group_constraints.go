package placement

import (
	"context"

	corev1 "k8s.io/api/core/v1"
)

// A GroupConstrainer is a Grouper whose groups may have topology constraints. They are
// enforced by [Simulator.Place] and [Simulator.PlanGroup], not by an [Attempt].
type GroupConstrainer interface {
	Grouper
	// ConstrainGroup returns the constraints of the group with these pending pods. An
	// error means that the group is invalid, and names the object and the field.
	ConstrainGroup(c *Cluster, pending []*Pod) (*GroupConstraints, error)
}

// GroupConstraints describe how the members of one group must be placed.
type GroupConstraints struct {
	// Rejection, if set, rejects the group before any node is evaluated.
	Rejection Reason
	// Levels is the hierarchy above the nodes, coarsest first.
	Levels []*Level
	// Pending lists all pending members in rank order.
	Pending []*Pod
	// Root contains all members.
	Root *Subgroup
	// RequiresPlan is false if the members may also be placed one at a time, since the
	// rule's Permit step enforces everything that Root states.
	RequiresPlan bool
	// BalancesAcrossDomains maximizes the smallest member count of the selected domains.
	BalancesAcrossDomains bool
	// PreferredAffinityPods are assigned pods. Among equally compact domains, the one with more of
	// them is selected.
	PreferredAffinityPods []*Pod
}

// A Level divides the nodes into domains. Levels are compared by address.
type Level struct {
	// Name identifies the level in results and messages.
	Name string
	// LabelKeys lists node labels. The first that is not empty names a node's domain.
	LabelKeys []string
	// GetDomain replaces LabelKeys if it is set. It returns "" for a node in no domain.
	GetDomain func(*Node) string
	// DefaultsToSingleNodeDomain makes a node without a domain a domain of its own.
	DefaultsToSingleNodeDomain bool
}

// NodeLevel returns the level below all others, whose domains are single nodes. The
// caller must not modify it.
func NodeLevel() *Level { return &nodeLevel }

var nodeLevel = Level{Name: "node", DefaultsToSingleNodeDomain: true}

// getDomain returns the name of the domain of node, or "".
func (l *Level) getDomain(node *Node) string {
	if l.GetDomain != nil {
		return l.GetDomain(node)
	}
	for _, key := range l.LabelKeys {
		if value := node.Object.Labels[key]; value != "" {
			return value
		}
	}
	if l.DefaultsToSingleNodeDomain {
		return "node/" + node.name // no label value contains a slash
	}
	return ""
}

// A Subgroup is a set of members, or of other subgroups, that starts as a whole.
type Subgroup struct {
	// Name identifies the subgroup in results and messages, such as "gang ns/job". An
	// unnamed subgroup is not reported.
	Name string
	// Pending lists the subgroup's own pending members in rank order, and Assigned those
	// that are assumed or bound.
	Pending, Assigned []*Pod
	// Children are placed inside the subgroup's domain.
	Children []*Subgroup
	// MinCount is how many pending members, its own or those of descendants, must be
	// placed. MinChildCount is how many children must reach their own minimums.
	MinCount, MinChildCount int

	// Required is the level of which all members share one domain, and Preferred the level
	// down to which they use the fewest domains. Nil is the whole cluster.
	Required, Preferred *Level
	// MemberCountMultipleByLevel gives, by level, the number that divides the member count of each domain.
	MemberCountMultipleByLevel map[*Level]int
	// LevelsRequiringDomain lists the levels at which the node of a member must have a domain,
	// in addition to Required.
	LevelsRequiringDomain []*Level
	// FillsSmallestNodes ignores locality, and fills the nodes with the fewest slots first.
	FillsSmallestNodes bool
}

// A Colocator is a rule under which the node of one group member restricts the nodes of
// others, as required pod affinity does.
type Colocator interface {
	// ListColocations returns such restrictions among the pending pods of one group.
	ListColocations(ctx context.Context, c *Cluster, pending []*Pod) []Colocation
}

// A Colocation states that a rule's requirement is met if Members share one domain of
// Level. It guides the search for nodes; the rule's own steps still verify the result.
type Colocation struct {
	Members []*Pod
	Level   *Level
	// RemoveRequirement removes the requirement from a shallow copy of a member, whose slots are then
	// independent of the other members. It must not modify anything that pod points to.
	RemoveRequirement func(pod *corev1.Pod)
}

// A JointAllocator is a rule that can fit more pods on a node if it allocates for all of
// them at once.
type JointAllocator interface {
	// AllocateJointly returns nil if pods have no joint allocation on node.
	// Otherwise calling apply on the attempt of each pod makes Reserve use that
	// allocation. It must avoid planned, as in [Steps.ExcludePlannedObjects], and modifies only caches.
	AllocateJointly(ctx context.Context, pods []*Pod, node *Node, planned PlannedObjects) (apply func(*Attempt))
}
