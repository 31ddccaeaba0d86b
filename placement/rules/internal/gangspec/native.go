package gangspec

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// A nativeGroupKey identifies a PodGroup or a CompositePodGroup of scheduling.k8s.io.
type nativeGroupKey struct {
	id          gang.ID
	isComposite bool
}

func (k nativeGroupKey) String() string {
	if k.isComposite {
		return "CompositePodGroup " + k.id.String()
	}
	return "PodGroup " + k.id.String()
}

// A nativeGroup is the immutable topology input of one such object.
type nativeGroup struct {
	nativeGroupKey
	parentName    string
	topologyKey   string
	minGroupCount int // of a composite; 1 under the basic policy
}

var (
	parentNamePath = field.NewPath("spec", "parentCompositePodGroupName")
	topologyPath   = field.NewPath("spec", "schedulingConstraints", "topology")
)

func parseNativePodGroup(pg *schedulingv1beta1.PodGroup) (*nativeGroup, error) {
	var topologyKeys []string
	if constraints := pg.Spec.SchedulingConstraints; constraints != nil {
		for _, constraint := range constraints.Topology {
			topologyKeys = append(topologyKeys, constraint.Key)
		}
	}
	return newNativeGroup(nativeGroupKey{id: apis.GetNamespacedName(pg)}, pg.Spec.ParentCompositePodGroupName, topologyKeys, nil)
}

func parseCompositePodGroup(composite *gang.CompositePodGroup) (*nativeGroup, error) {
	var topologyKeys []string
	if constraints := composite.Spec.SchedulingConstraints; constraints != nil {
		for _, constraint := range constraints.Topology {
			topologyKeys = append(topologyKeys, constraint.Key)
		}
	}
	var errs field.ErrorList
	policy, path := composite.Spec.SchedulingPolicy, field.NewPath("spec", "schedulingPolicy")
	minGroupCount := 1
	if (policy.Gang == nil) == (policy.Basic == nil) {
		errs = append(errs, field.Required(path, "exactly one of basic and gang"))
	} else if policy.Gang != nil {
		minGroupCount = int(policy.Gang.MinGroupCount)
	}
	if minGroupCount < 1 {
		errs = append(errs, field.Invalid(path.Child("gang", "minGroupCount"), minGroupCount, "must be at least 1"))
	}
	key := nativeGroupKey{id: apis.GetNamespacedName(composite), isComposite: true}
	group, err := newNativeGroup(key, composite.Spec.ParentCompositePodGroupName, topologyKeys, errs)
	if err == nil {
		group.minGroupCount = minGroupCount
	}
	return group, err
}

// newNativeGroup validates the fields that both kinds have, and reports their errors with accumulatedErrs.
func newNativeGroup(key nativeGroupKey, parentName *string, topologyKeys []string, accumulatedErrs field.ErrorList) (*nativeGroup, error) {
	group := &nativeGroup{nativeGroupKey: key}
	if parentName != nil {
		group.parentName = *parentName
		if *parentName == "" {
			accumulatedErrs = append(accumulatedErrs, field.Required(parentNamePath, "must not be empty if it is set"))
		}
	}
	if len(topologyKeys) > 1 {
		accumulatedErrs = append(accumulatedErrs, field.TooMany(topologyPath, len(topologyKeys), 1))
	} else if len(topologyKeys) == 1 {
		group.topologyKey = topologyKeys[0]
		accumulatedErrs = append(accumulatedErrs, validateLabelKey(topologyPath.Index(0).Child("key"), group.topologyKey)...)
	}
	if len(accumulatedErrs) > 0 {
		return nil, fmt.Errorf("%s: %w", key, accumulatedErrs.ToAggregate())
	}
	return group, nil
}

func validateLabelKey(path *field.Path, key string) field.ErrorList {
	if len(content.IsLabelKey(key)) > 0 {
		return field.ErrorList{field.Invalid(path, key, "must be a label key")}
	}
	return nil
}

func (g *nativeGroup) getParentKey() nativeGroupKey {
	return nativeGroupKey{id: gang.ID{Namespace: g.id.Namespace, Name: g.parentName}, isComposite: true}
}

func (c *Catalog) setNativeGroupIfConstrained(group *nativeGroup) {
	c.removeNativeGroup(group.nativeGroupKey)
	if !group.isComposite && group.parentName == "" && group.topologyKey == "" {
		return
	}
	owner := c.owner.GetOrCreate()
	c.nativeGroups.Set(owner, group.nativeGroupKey, group)
	if group.parentName != "" {
		c.childrenByCompositeGroup.EditOrAdd(owner, group.getParentKey().id).Set(owner, group.nativeGroupKey, struct{}{})
	}
}

func (c *Catalog) removeNativeGroup(key nativeGroupKey) {
	group, ok := c.nativeGroups.Get(key)
	if !ok {
		return
	}
	c.nativeGroups.Delete(c.owner.GetOrCreate(), key)
	if group.parentName != "" {
		removeFromSet(c.owner.GetOrCreate(), &c.childrenByCompositeGroup, group.getParentKey().id, key)
	}
}

// findHighestExistingAncestor returns the highest existing ancestor of group. Its parentName is set if
// that parent does not exist.
func (c *Catalog) findHighestExistingAncestor(group *nativeGroup) (*nativeGroup, error) {
	for chain := []*nativeGroup{group}; ; {
		last := chain[len(chain)-1]
		parent, ok := c.nativeGroups.Get(last.getParentKey())
		if last.parentName == "" || !ok {
			return last, nil
		}
		if cycleStartIndex := slices.Index(chain, parent); cycleStartIndex >= 0 {
			first := slices.MinFunc(chain[cycleStartIndex:], func(a, b *nativeGroup) int { return strings.Compare(a.id.Name, b.id.Name) })
			return nil, fmt.Errorf("%s: %w", first, field.Invalid(parentNamePath, first.parentName, "leads to a cycle"))
		}
		if len(chain) == schedulingv1beta1.WorkloadMaxTreeDepth {
			detail := fmt.Sprintf("the hierarchy is deeper than %d groups, or has a cycle", len(chain))
			return nil, fmt.Errorf("%s: %w", group, field.Invalid(parentNamePath, group.parentName, detail))
		}
		chain = append(chain, parent)
	}
}

// A nativeCompiler builds the subgroups of one hierarchy.
type nativeCompiler struct {
	*compiler
	levels []*placement.Level
	// ancestorLevelsByLevel lists, by level, the levels of the ancestors of the groups that use it.
	ancestorLevelsByLevel map[*placement.Level][]*placement.Level
}

func (c *compiler) compileNative(group *nativeGroup) error {
	root, err := c.findHighestExistingAncestor(group)
	if err != nil {
		return err
	}
	if root.parentName != "" {
		c.setRejection(gang.Undefined, fmt.Sprintf("%s: its parent, %s, does not exist", root, root.getParentKey()))
		return nil
	}
	n := nativeCompiler{compiler: c, ancestorLevelsByLevel: map[*placement.Level][]*placement.Level{}}
	c.constraints.Root, err = n.buildSubgroup(root, nil)
	c.constraints.Levels = n.sortLevels()
	return err
}

func (n *nativeCompiler) buildSubgroup(group *nativeGroup, ancestorLevels []*placement.Level) (subgroup *placement.Subgroup, err error) {
	if group.isComposite {
		subgroup = &placement.Subgroup{Name: group.String(), MinChildCount: group.minGroupCount}
	} else {
		subgroup = n.newGangSubgroup(group.id)
		if len(subgroup.Assigned) == 0 {
			subgroup.MinCount = max(subgroup.MinCount, 1) // under the basic policy too, a child starts with its first pod
		}
	}
	if group.topologyKey != "" {
		level := n.getOrAddLevel(group.topologyKey)
		subgroup.Required = level
		n.ancestorLevelsByLevel[level] = append(n.ancestorLevelsByLevel[level], ancestorLevels...)
		ancestorLevels = append(slices.Clip(ancestorLevels), level)
	}
	if !group.isComposite {
		return subgroup, nil
	}
	for _, child := range n.listChildren(group) {
		if _, err := n.findHighestExistingAncestor(child); err != nil {
			return nil, err
		}
		childSubgroup, err := n.buildSubgroup(child, ancestorLevels)
		if err != nil {
			return nil, err
		}
		subgroup.Children = append(subgroup.Children, childSubgroup)
	}
	return subgroup, nil
}

func (c *Catalog) listChildren(composite *nativeGroup) (children []*nativeGroup) {
	set, _ := c.childrenByCompositeGroup.Get(composite.id)
	for key := range set.All() {
		child, _ := c.nativeGroups.Get(key)
		children = append(children, child)
	}
	slices.SortFunc(children, func(a, b *nativeGroup) int { return strings.Compare(a.String(), b.String()) })
	return children
}

func (n *nativeCompiler) getOrAddLevel(key string) *placement.Level {
	index := slices.IndexFunc(n.levels, func(level *placement.Level) bool { return level.Name == key })
	if index < 0 {
		index = len(n.levels)
		n.levels = append(n.levels, newLabelLevel(key))
	}
	return n.levels[index]
}

func newLabelLevel(key string) *placement.Level {
	return &placement.Level{Name: key, LabelKeys: []string{key}}
}

// sortLevels orders the levels so that that of a group precedes those of its descendants.
// No object orders the levels of siblings, so the one with fewer domains is first.
func (n *nativeCompiler) sortLevels() (sorted []*placement.Level) {
	countDomains := func(level *placement.Level) int { return n.cluster.PartitionByLabels(level.Name).Len() }
	remaining := n.levels
	slices.SortFunc(remaining, func(a, b *placement.Level) int {
		return cmp.Or(countDomains(a)-countDomains(b), strings.Compare(a.Name, b.Name))
	})
	for len(remaining) > 0 {
		next := max(0, slices.IndexFunc(remaining, func(level *placement.Level) bool {
			return !slices.ContainsFunc(n.ancestorLevelsByLevel[level], func(other *placement.Level) bool {
				return other != level && slices.Contains(remaining, other)
			})
		}))
		sorted = append(sorted, remaining[next])
		remaining = slices.Delete(remaining, next, next+1)
	}
	return sorted
}
