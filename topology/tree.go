package topology

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// NodeLevel names the level of the nodes, which every Tree has below its last level.
	NodeLevel = "(node)"
	// MaxLevels is the largest number of levels above the nodes.
	MaxLevels = 16
	// maxNodeSlots caps the slots of one node, so that sums cannot overflow.
	maxNodeSlots = 1 << 30
)

// domainID indexes Tree.domains and every slot table. A node is a domain without children.
type domainID int32

const (
	rootID   domainID = 0
	noDomain domainID = -1
)

type treeDomain struct {
	name     string
	parent   domainID
	depth    int        // 0 for the root, Tree.getNodeDepth() for a node.
	children []domainID // Sorted by name.
}

// slotTable has the slots of one shape in each domain: the sum over the domain's nodes.
type slotTable []int64

// A Tree is a hierarchy of domains whose leaves are nodes, with the slots of each
// shape in each domain. Any number of searches may read it concurrently, but none
// may overlap with a change, and a change invalidates every [Search].
type Tree struct {
	levels       []string
	domains      []treeDomain
	unusedIDs    []domainID
	nodesByName  map[string]domainID
	slotsByShape map[string]slotTable
}

// A Domain is a set of nodes. The zero Domain is the whole tree.
type Domain struct {
	// Level is the name of the domain's level, or [NodeLevel].
	Level string
	// Path has the names of the domain's ancestors, coarsest first, and then its own.
	Path []string
}

// String joins the path with slashes.
func (d Domain) String() string {
	if len(d.Path) == 0 {
		return "the cluster"
	}
	return strings.Join(d.Path, "/")
}

// NewTree returns an empty tree with the given levels above the nodes, coarsest first.
func NewTree(levels ...string) (*Tree, error) {
	if len(levels) > MaxLevels {
		return nil, fmt.Errorf("levels: %d levels exceed the maximum of %d", len(levels), MaxLevels)
	}
	for i, level := range levels {
		if level == "" || level == NodeLevel {
			return nil, fmt.Errorf("levels[%d]: the name %q is reserved", i, level)
		}
		if slices.Contains(levels[:i], level) {
			return nil, fmt.Errorf("levels[%d]: duplicate level %q", i, level)
		}
	}
	return &Tree{
		levels:       slices.Clone(levels),
		domains:      []treeDomain{{parent: noDomain}},
		nodesByName:  map[string]domainID{},
		slotsByShape: map[string]slotTable{},
	}, nil
}

// SetNode adds a node with no slots, or moves it with its slots. path names the node's
// domain at each level, so equal names under different parents are different domains.
// An empty name means that the node is in no domain of that level: a group that requires
// the level does not use the node.
func (t *Tree) SetNode(node string, path []string) error {
	if node == "" {
		return fmt.Errorf("node with path %q: the name is empty", path)
	}
	if len(path) != len(t.levels) {
		return fmt.Errorf("node %q: path has %d names, but the tree has %d levels", node, len(path), len(t.levels))
	}
	var movedSlots map[string]int
	if id, exists := t.nodesByName[node]; exists {
		if t.findDomain(path) == t.domains[id].parent {
			return nil
		}
		movedSlots = make(map[string]int, len(t.slotsByShape))
		for shape, table := range t.slotsByShape {
			movedSlots[shape] = int(table[id])
		}
		t.RemoveNode(node)
	}
	parent := rootID
	for _, name := range path {
		parent = t.ensureChild(parent, name)
	}
	t.nodesByName[node] = t.ensureChild(parent, node)
	for shape, slots := range movedSlots {
		t.SetSlots(shape, node, slots)
	}
	return nil
}

// RemoveNode removes a node, its slots, and the domains that become empty.
func (t *Tree) RemoveNode(node string) {
	id, exists := t.nodesByName[node]
	if !exists {
		return
	}
	delete(t.nodesByName, node)
	for _, table := range t.slotsByShape {
		t.setNodeSlotsAndUpdateAncestors(table, id, 0)
	}
	for id != rootID && len(t.domains[id].children) == 0 {
		parent := t.domains[id].parent
		index, _ := t.findChildIndex(parent, t.domains[id].name)
		t.domains[parent].children = slices.Delete(t.domains[parent].children, index, index+1)
		t.domains[id] = treeDomain{}
		t.unusedIDs = append(t.unusedIDs, id)
		id = parent
	}
}

// SetSlots sets how many more members of shape fit on node, and updates the node's
// ancestors only. It ignores a node that is not in the tree. A negative count is zero.
func (t *Tree) SetSlots(shape, node string, slots int) {
	id, exists := t.nodesByName[node]
	if !exists {
		return
	}
	table := t.slotsByShape[shape]
	if table == nil {
		table = make(slotTable, len(t.domains))
		t.slotsByShape[shape] = table
	}
	t.setNodeSlotsAndUpdateAncestors(table, id, slots)
}

// RemoveShape releases the slots of shape. A shape that was never set has none.
func (t *Tree) RemoveShape(shape string) { delete(t.slotsByShape, shape) }

// FindNode returns node as a domain of [NodeLevel], whose path names its ancestors.
func (t *Tree) FindNode(node string) (domain Domain, exists bool) {
	id, exists := t.nodesByName[node]
	if !exists {
		return Domain{}, false
	}
	return t.describeDomain(id), true
}

// ListNodes returns the names of the nodes of domain, in path order.
func (t *Tree) ListNodes(domain Domain) []string {
	id := t.findDomain(domain.Path)
	if id == noDomain {
		return nil
	}
	var names []string
	for _, node := range t.appendDescendantsAtDepthOrSelf(nil, id, t.getNodeDepth()) {
		names = append(names, t.domains[node].name)
	}
	return names
}

func (t *Tree) getNodeDepth() int { return len(t.levels) + 1 }

// getLevelName returns the empty string for the root's depth.
func (t *Tree) getLevelName(depth int) string {
	switch depth {
	case 0:
		return ""
	case t.getNodeDepth():
		return NodeLevel
	}
	return t.levels[depth-1]
}

func (t *Tree) setNodeSlotsAndUpdateAncestors(table slotTable, node domainID, slots int) {
	delta := int64(min(max(slots, 0), maxNodeSlots)) - table[node]
	for id := node; id != noDomain && delta != 0; id = t.domains[id].parent {
		table[id] += delta
	}
}

func (t *Tree) findChildIndex(parent domainID, name string) (index int, exists bool) {
	return slices.BinarySearchFunc(t.domains[parent].children, name, func(child domainID, name string) int {
		return strings.Compare(t.domains[child].name, name)
	})
}

func (t *Tree) ensureChild(parent domainID, name string) domainID {
	index, exists := t.findChildIndex(parent, name)
	if exists {
		return t.domains[parent].children[index]
	}
	id := t.allocateID()
	t.domains[id] = treeDomain{name: name, parent: parent, depth: t.domains[parent].depth + 1}
	t.domains[parent].children = slices.Insert(t.domains[parent].children, index, id)
	return id
}

func (t *Tree) allocateID() domainID {
	if last := len(t.unusedIDs) - 1; last >= 0 {
		id := t.unusedIDs[last]
		t.unusedIDs = t.unusedIDs[:last]
		return id
	}
	t.domains = append(t.domains, treeDomain{})
	for shape, table := range t.slotsByShape {
		t.slotsByShape[shape] = append(table, 0)
	}
	return domainID(len(t.domains) - 1)
}

// findDomain returns noDomain if path does not exist.
func (t *Tree) findDomain(path []string) domainID {
	id := rootID
	for _, name := range path {
		index, exists := t.findChildIndex(id, name)
		if !exists {
			return noDomain
		}
		id = t.domains[id].children[index]
	}
	return id
}

// describeDomain returns the zero Domain for noDomain, as for the root.
func (t *Tree) describeDomain(id domainID) Domain {
	if id == rootID || id == noDomain {
		return Domain{}
	}
	depth := t.domains[id].depth
	path := make([]string, depth)
	for ; id != rootID; id = t.domains[id].parent {
		path[t.domains[id].depth-1] = t.domains[id].name
	}
	return Domain{Level: t.getLevelName(depth), Path: path}
}

// findAncestorOrSelf returns the ancestor of id at depth, or id if it is not below that depth.
func (t *Tree) findAncestorOrSelf(id domainID, depth int) domainID {
	for t.domains[id].depth > depth {
		id = t.domains[id].parent
	}
	return id
}

func (t *Tree) containsDomain(outer, inner domainID) bool {
	return t.findAncestorOrSelf(inner, t.domains[outer].depth) == outer
}

// appendDescendantsAtDepthOrSelf appends the domains at depth inside id, in path order. If id is not
// above that depth, it appends id.
func (t *Tree) appendDescendantsAtDepthOrSelf(result []domainID, id domainID, depth int) []domainID {
	domain := &t.domains[id]
	switch {
	case domain.depth >= depth:
		return append(result, id)
	case domain.depth == depth-1:
		return append(result, domain.children...)
	}
	for _, child := range domain.children {
		result = t.appendDescendantsAtDepthOrSelf(result, child, depth)
	}
	return result
}

// comparePaths orders two domains of equal depth.
func (t *Tree) comparePaths(a, b domainID) int {
	for t.domains[a].parent != t.domains[b].parent {
		a = t.domains[a].parent
		b = t.domains[b].parent
	}
	return strings.Compare(t.domains[a].name, t.domains[b].name)
}
