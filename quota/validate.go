package quota

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/int128"
	"github.com/kallot/kallot/internal/resources"
)

// MaxDepth is the most groups that may lie between a pod and the root.
const MaxDepth = 32

// ErrConflict marks a quota that is well-formed but conflicts with the tree.
var ErrConflict = errors.New("does not fit the tree")

func newConflictError(name string, cause *field.Error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("ElasticQuota %q %w: %w", name, ErrConflict, cause)
}

// findConflict returns the first conflict between spec and the active groups, or
// nil.
func (s *ledgerState) findConflict(spec *quotaSpec) *field.Error {
	ownSlot := s.findActiveGroupSlot(spec.name)
	if ownSlot == rootSlot {
		return nil
	}
	for _, namespace := range spec.namespaces {
		if other, ok := s.groupSlotByListedNamespace.Get(namespace); ok && other != ownSlot {
			return field.Invalid(apis.NewAnnotationPath(AnnotationNamespaces), namespace,
				fmt.Sprintf("already listed by %q", s.getGroup(other).spec.name))
		}
	}
	if err := s.findParentConflict(spec, ownSlot); err != nil || ownSlot == noSlot {
		return err
	}
	return s.findChildConflict(spec, s.getGroup(ownSlot))
}

func (s *ledgerState) findParentConflict(spec *quotaSpec, ownSlot int32) *field.Error {
	if spec.parentName == "" || spec.parentName == RootGroup {
		return nil
	}
	newParentError := func(detail string) *field.Error {
		return field.Invalid(apis.NewLabelPath(LabelParent), spec.parentName, detail)
	}
	parentSlot := s.findActiveGroupSlot(spec.parentName)
	switch depth, hasCycle := s.computeDepth(spec); {
	case hasCycle:
		return newParentError("the parents form a cycle")
	case parentSlot == noSlot:
		if _, deferred := s.deferredSpecsByName.Get(spec.parentName); deferred {
			return newParentError("the parent is itself in conflict")
		}
		return newParentError("no such quota")
	case !s.getGroup(parentSlot).spec.isParent:
		return newParentError(fmt.Sprintf("that quota lacks the label %s=true", LabelIsParent))
	case depth+s.computeHeight(ownSlot) > MaxDepth:
		return newParentError(fmt.Sprintf("the tree would be more than %d groups deep", MaxDepth))
	}
	parent := s.getGroup(parentSlot)
	if err := checkTreeIDAndResourcesMatchParent(spec, parent.spec); err != nil || spec.isExemptFromMinSumCheck {
		return err
	}
	for i, b := range spec.settingsByResource {
		childMinSum := parent.accounts[i].nonExemptChildMinSum.Plus(int128.FromInt64(b.min))
		if ownSlot != noSlot && s.getGroup(ownSlot).parentSlot == parentSlot && !s.getGroup(ownSlot).spec.isExemptFromMinSumCheck {
			childMinSum.Add(-s.getGroup(ownSlot).accounts[i].min)
		}
		if err := checkChildMinSumWithinParentMin(parent.spec, i, childMinSum); err != nil {
			return err
		}
	}
	return nil
}

func (s *ledgerState) findChildConflict(spec *quotaSpec, g *quotaGroup) *field.Error {
	if len(g.childSlots) == 0 {
		return nil
	}
	if !spec.isParent {
		return field.Required(apis.NewLabelPath(LabelIsParent), "the group has children")
	}
	for _, child := range g.childSlots {
		if err := checkTreeIDAndResourcesMatchParent(s.getGroup(child).spec, spec); err != nil {
			return err
		}
	}
	for i := range spec.settingsByResource {
		if err := checkChildMinSumWithinParentMin(spec, i, g.accounts[i].nonExemptChildMinSum); err != nil {
			return err
		}
	}
	return nil
}

// computeDepth counts spec and its ancestors below the root, up to MaxDepth+1. It
// also follows deferred specs, since a cycle may consist only of those.
func (s *ledgerState) computeDepth(spec *quotaSpec) (depth int, hasCycle bool) {
	name := spec.name
	for depth = 1; depth <= MaxDepth && spec.parentName != RootGroup; depth++ {
		if spec.parentName == name {
			return depth, true
		}
		deferred, _ := s.deferredSpecsByName.Get(spec.parentName)
		if spec = cmp.Or(s.getActiveSpec(spec.parentName), deferred.spec); spec == nil {
			break
		}
	}
	return depth, false
}

// computeHeight counts the levels below the group in slot, which may be noSlot.
func (s *ledgerState) computeHeight(slot int32) (height int) {
	if slot != noSlot {
		for _, child := range s.getGroup(slot).childSlots {
			height = max(height, 1+s.computeHeight(child))
		}
	}
	return height
}

// checkTreeIDAndResourcesMatchParent checks the tree ID and resources that child must have in
// common with parent.
func checkTreeIDAndResourcesMatchParent(child, parent *quotaSpec) *field.Error {
	if child.treeID != parent.treeID {
		return field.Invalid(apis.NewLabelPath(LabelTreeID), child.treeID,
			fmt.Sprintf("%q must have the tree of its parent %q, which is %q", child.name, parent.name, parent.treeID))
	}
	for _, b := range child.settingsByResource {
		if b.hasMin && !slices.ContainsFunc(parent.settingsByResource, func(p resourceSettings) bool { return p.name == b.name && p.hasMin }) {
			return field.Forbidden(minPath.Key(b.name.String()),
				fmt.Sprintf("in the min of %q but not of its parent %q", child.name, parent.name))
		}
	}
	if !slices.EqualFunc(child.settingsByResource, parent.settingsByResource, func(a, b resourceSettings) bool { return a.name == b.name }) {
		return field.Invalid(maxPath, child.listResourceNames(),
			fmt.Sprintf("%q must list the same resources as its parent %q, which has %q", child.name, parent.name, parent.listResourceNames()))
	}
	return nil
}

func checkChildMinSumWithinParentMin(parent *quotaSpec, resourceIndex int, childMinSum int128Sum) *field.Error {
	b := parent.settingsByResource[resourceIndex]
	if parent.isExemptFromMinSumCheck || parent.isSeparateTreeRoot || !childMinSum.Exceeds(b.min) {
		return nil
	}
	return field.Forbidden(minPath.Key(b.name.String()), fmt.Sprintf("the mins of the children of %q would sum to %s, above its own %s",
		parent.name, b.name.formatAmount(childMinSum.ClampToNonNegativeInt64()), b.name.formatAmount(b.min)))
}

// Conflicts returns an error for each deferred quota and each duplicate name, or nil if all quotas
// are active. Call it once everything is loaded.
func (l *Ledger) Conflicts() error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	var errs []error
	for _, name := range listSortedKeys(&l.deferredSpecsByName) {
		errs = append(errs, l.getDeferredError(name))
	}
	for _, name := range listSortedKeys(&l.duplicateSpecsByName) {
		duplicates, _ := l.duplicateSpecsByName.Get(name)
		errs = append(errs, newConflictError(name, l.checkNameConflict(duplicates[0].namespace, name)))
	}
	return errors.Join(errs...)
}

func (s *ledgerState) getDeferredError(name string) error {
	if deferred, ok := s.deferredSpecsByName.Get(name); ok {
		return newConflictError(name, s.findConflict(deferred.spec))
	}
	return nil
}

// Validate checks the creation or update of quota, for an admission webhook. It
// does not change the ledger. To the checks of SetQuota it adds those of the
// transition: the root and system groups cannot be edited, a group cannot change
// trees, one with pods cannot become a parent, and max cannot fall below
// status.used for the keys in AnnotationStrictKeys.
func (l *Ledger) Validate(quota *ElasticQuota) error {
	spec, err := parseSpec(quota, l.isUsageGuaranteed)
	if err != nil {
		return err
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	return newConflictError(spec.name, cmp.Or(l.checkNameConflict(spec.namespace, spec.name), l.checkUpdateAllowed(spec), checkMaxAtLeastUsed(quota, spec), l.findConflict(spec)))
}

func (s *ledgerState) checkUpdateAllowed(spec *quotaSpec) *field.Error {
	old := s.getActiveSpec(spec.name)
	switch {
	case old == nil:
	case spec.name == RootGroup && len(spec.settingsByResource) > 0, spec.name == SystemGroup && !slices.Equal(spec.settingsByResource, old.settingsByResource):
		return field.Forbidden(field.NewPath("spec"), "this built-in group cannot be edited")
	case old.treeID != spec.treeID:
		return field.Forbidden(apis.NewLabelPath(LabelTreeID), fmt.Sprintf("cannot be changed from %q to %q", old.treeID, spec.treeID))
	case spec.isParent && !old.isParent && s.hasPods(old):
		return field.Forbidden(apis.NewLabelPath(LabelIsParent), "the group has pods")
	}
	return nil
}

func (s *ledgerState) hasPods(spec *quotaSpec) bool {
	slot := s.findActiveGroupSlot(spec.name)
	return slices.ContainsFunc(s.listCandidateBucketSlots(spec), func(bucketSlot int32) bool { return s.podBucketsByLabelOrNamespace.At(bucketSlot).groupSlot == slot })
}

func checkMaxAtLeastUsed(quota *ElasticQuota, spec *quotaSpec) *field.Error {
	for _, name := range spec.keysRequiringMaxAtLeastUsed {
		used := quota.Status.Used[name]
		if limit, ok := quota.Spec.Max[name]; ok && resources.ToSaturatedAmount(name, limit) < resources.ToSaturatedAmount(name, used) {
			return field.Invalid(maxPath.Key(string(name)), limit.String(), "below status.used, which is "+used.String())
		}
	}
	return nil
}

// ValidateRemoval checks the deletion of a quota, for an admission webhook. It
// fails if the quota is built in, has children, or is named by a pod's label.
func (l *Ledger) ValidateRemoval(namespace, name string) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	g := l.groups.Get(name)
	_, labelBucket := l.podBucketsByLabelOrNamespace.Find(cow.NewHashedKey(labelBucketKeyPrefix + name))
	var cause string
	switch {
	case g == nil || l.checkNameConflict(namespace, name) != nil:
		return nil
	case g.spec.isBuiltin():
		cause = "it is built in"
	case len(g.childSlots) > 0:
		cause = "it has children"
	case labelBucket != nil:
		cause = "pods name it in their label " + LabelName
	default:
		return nil
	}
	return fmt.Errorf("ElasticQuota %q cannot be deleted: %s", name, cause)
}
