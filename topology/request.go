package topology

// A Member is one pod of a [Group].
type Member struct {
	// Name identifies the member in a [Placement].
	Name string
	// Shape is the key of the member's slots in the [Tree]. A bound member needs none.
	Shape string
	// Rank orders the members of a shape along a depth-first traversal of the tree.
	// Members without one go last, by name, and are the first to be left out.
	Rank *int
	// Node is the node of a bound member, and empty for a pending one. Bound members
	// count toward MinCount and MemberMultiplesByLevel, and fix the required domain. One whose node
	// is not in the tree counts toward MinCount only.
	Node string
}

// A Group is a gang, or a part of one. It has Members or Children, not both.
// A level is a name given to [NewTree], or [NodeLevel]; the empty string is no level.
type Group struct {
	// Name identifies the group in errors and placements.
	Name string

	// Members are the pending and the bound pods.
	Members []Member
	// MinCount is the least number of members, bound ones included. Zero means all.
	MinCount int

	// Children are placed inside this group's required domain.
	Children []Group
	// MinChildCount is the least number of children that reach their own minimum.
	// Zero means all.
	MinChildCount int

	// RequiredLevel is the level at which all members must share one domain.
	RequiredLevel string
	// PreferredLevel is the finest level whose domain count matters more than best fit.
	PreferredLevel string

	// The remaining fields, except PeerPodCountsByNode, are invalid in a group with Children.

	// MemberMultiplesByLevel has, by level, a number that must divide the count of Members in each
	// domain of that level. It must also divide the minimum.
	MemberMultiplesByLevel map[string]int
	// Unconstrained fills the nodes with the fewest slots first, without regard to
	// locality. It excludes PreferredLevel and Balance.
	Unconstrained bool
	// Balance maximizes the smallest member count over the chosen domains of the
	// preferred level, or of the coarsest level below it that has several.
	Balance bool
	// PeerPodCountsByNode has, by node name, a count of pods that this group should be near.
	// It ranks the domains of the preferred or required level, and of coarser ones.
	PeerPodCountsByNode map[string]int
}

// A ShapeCount is a number of members of one shape.
type ShapeCount struct {
	Shape string
	Count int
}

// DefaultMaxBacktracks is the default of [Request].MaxBacktracks.
const DefaultMaxBacktracks = 10_000

// A Request is the input of a [Search].
type Request struct {
	// Group is the gang.
	Group Group
	// CountRemainingSlots returns how many members of shape fit on node once others, which
	// have other shapes, are added to it. It must not retain others. It is called only
	// for gangs with several shapes, and at most once for each set of arguments. If it
	// is nil, a member of a shape with n slots uses 1/n of the node.
	CountRemainingSlots func(node, shape string, others []ShapeCount) int
	// MaxBacktracks limits each call of [Search.Next] for a gang with several shapes or
	// with children, beyond one backtrack per node. Zero means [DefaultMaxBacktracks].
	MaxBacktracks int
}

// A Placement assigns a pending member to a node.
type Placement struct {
	Group  string
	Member string
	Node   string
}

// An Assignment is the result of a search.
type Assignment struct {
	// Placements has the pending members that were placed: group by group in the order
	// of the request, and in rank order within a group.
	Placements []Placement
	// RequiredDomain is the gang's domain at the required level of the outermost group.
	RequiredDomain Domain
	// EnclosingDomain is the smallest domain that contains all placed and bound members.
	EnclosingDomain Domain
	// DomainCountsByLevel has the number of domains that contain a placed or bound member, for
	// each level of the tree and then for the nodes.
	DomainCountsByLevel []int
}
