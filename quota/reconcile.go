package quota

import (
	"slices"

	"github.com/kallot/kallot/internal/cow"
)

// This file keeps the tree valid while objects arrive in any order. A spec that
// conflicts with the tree is deferred, and retried when the conflict may be
// resolved.

// A deferredSpec is the latest spec of a quota, which is not active.
type deferredSpec struct {
	spec             *quotaSpec
	awaitedGroupName string // the parent's name if the parent is missing; otherwise anyChangeDependency
}

const anyChangeDependency = ""

// setSpec makes spec the latest spec of its quota.
func (s *ledgerState) setSpec(spec *quotaSpec) {
	if spec.hasSameEffectAs(s.getLatestSpec(spec.name)) {
		return
	}
	old := s.getActiveSpec(spec.name)
	// A new group only adds constraints. Only an edit, of this group or of one whose
	// move under it was deferred, can resolve the conflicts of others.
	if deferredUpdateCountBefore := s.namesWithDeferredUpdate.Len(); s.activateOrDeferSpec(spec) && (old != nil || s.namesWithDeferredUpdate.Len() < deferredUpdateCountBefore) {
		s.retrySpecsDeferredOnAnyChange()
	}
	s.retryDeferredSpecsAsBatch()
}

// removeSpec removes the quota name, and defers its descendants.
func (s *ledgerState) removeSpec(name string) {
	s.removeDeferredSpec(name)
	if slot := s.findActiveGroupSlot(name); slot != noSlot {
		for _, descendant := range s.removeSubtree(slot, nil)[1:] {
			s.activateOrDeferSpec(descendant)
		}
		s.retrySpecsDeferredOnAnyChange()
	}
	s.retryDeferredSpecsAsBatch()
	if s.groups.Len() == int(builtinGroupCount) && s.groups.GetSlotUpperBound() > 64 {
		s.compactGroups()
	}
}

func (s *ledgerState) getActiveSpec(name string) *quotaSpec {
	if g := s.groups.Get(name); g != nil {
		return g.spec
	}
	return nil
}

// activateOrDeferSpec activates spec and then its deferred children, or defers spec if it
// conflicts with the tree. It reports whether spec was activated.
func (s *ledgerState) activateOrDeferSpec(spec *quotaSpec) bool {
	s.removeDeferredSpec(spec.name)
	if s.findConflict(spec) != nil {
		s.deferSpec(spec)
		return false
	}
	bucketSlots := s.listCandidateBucketSlots(spec)
	if old := s.getActiveSpec(spec.name); old != nil {
		bucketSlots = append(bucketSlots, s.listCandidateBucketSlots(old)...)
	}
	s.reassignBuckets(bucketSlots, func() { s.insertOrReplaceGroup(spec) })
	s.retrySpecsDeferredOn(spec.name)
	return true
}

// retrySpecsDeferredOn retries the specs that are deferred on dependency, and reports
// whether any was activated.
func (s *ledgerState) retrySpecsDeferredOn(dependency string) (isAnyActivated bool) {
	names, ok := s.deferredNamesByDependency.Get(dependency)
	if !ok {
		return false
	}
	for _, name := range listSortedKeys(&names) {
		if deferred, ok := s.deferredSpecsByName.Get(name); ok && s.activateOrDeferSpec(deferred.spec) {
			isAnyActivated = true
		}
	}
	return isAnyActivated
}

func (s *ledgerState) retrySpecsDeferredOnAnyChange() {
	for hasProgress := true; hasProgress; {
		hasProgress = s.retrySpecsDeferredOn(anyChangeDependency)
	}
}

// retryDeferredSpecsAsBatch applies edits that are only valid as a set, such as a
// parent and its child that both gain a resource. In a fork it reinserts the
// groups in namesWithDeferredUpdate and their subtrees from the latest specs, and it
// keeps the fork if all of those become active.
func (s *ledgerState) retryDeferredSpecsAsBatch() {
	if s.namesWithDeferredUpdate.Len() == 0 || s.deferredSpecsByName.Len() < 2 || s.hasAnyParentMismatch() {
		return
	}
	fork := s.forkState()
	var specs []*quotaSpec
	for _, name := range listSortedKeys(&s.namesWithDeferredUpdate) {
		if slot := fork.findActiveGroupSlot(name); slot >= builtinGroupCount {
			specs = fork.removeSubtree(slot, specs)
		}
	}
	// A built-in group cannot be removed, so only its namespaces are released.
	for slot := systemSlot; slot < builtinGroupCount; slot++ {
		if deferred, ok := fork.deferredSpecsByName.Get(fork.getGroup(slot).spec.name); ok {
			withoutNamespaces := *deferred.spec
			withoutNamespaces.namespaces = nil
			fork.activateOrDeferSpec(&withoutNamespaces)
			specs = append(specs, deferred.spec)
		}
	}
	for _, spec := range specs {
		fork.activateOrDeferSpec(spec)
	}
	fork.retrySpecsDeferredOnAnyChange()
	if !slices.ContainsFunc(specs, func(spec *quotaSpec) bool { return fork.getActiveSpec(spec.name) != spec }) {
		s.mutableState = fork.mutableState
	}
}

// hasAnyParentMismatch reports whether the latest specs of some group and its
// parent do not match. Without this test, an edit that reaches a parent and its
// children one event at a time would reinsert the subtree for each event.
func (s *ledgerState) hasAnyParentMismatch() bool {
	if s.hasParentMismatch(s.lastGroupWithParentMismatch) {
		return true
	}
	for name := range s.namesWithDeferredUpdate.All() {
		s.lastGroupWithParentMismatch = name
		if s.hasParentMismatch(name) {
			return true
		}
		// Events usually arrive in the order of children, so the last child mismatches
		// longest.
		for _, child := range slices.Backward(s.getGroup(s.findActiveGroupSlot(name)).childSlots) {
			s.lastGroupWithParentMismatch = s.getGroup(child).spec.name
			if s.hasParentMismatch(s.lastGroupWithParentMismatch) {
				return true
			}
		}
	}
	return false
}

// hasParentMismatch reports whether the group name is active and its latest spec
// does not match that of its parent.
func (s *ledgerState) hasParentMismatch(name string) bool {
	spec := s.getLatestSpec(name)
	if s.findActiveGroupSlot(name) == noSlot || spec.parentName == "" || spec.parentName == RootGroup {
		return false
	}
	parent := s.getLatestSpec(spec.parentName)
	return parent == nil || !parent.isParent || checkTreeIDAndResourcesMatchParent(spec, parent) != nil
}

// getLatestSpec returns the last spec that was set for name, or nil.
func (s *ledgerState) getLatestSpec(name string) *quotaSpec {
	if deferred, ok := s.deferredSpecsByName.Get(name); ok {
		return deferred.spec
	}
	return s.getActiveSpec(name)
}

// removeSubtree removes the group in slot and its descendants, and appends their
// latest specs to removedSpecs, parents first.
func (s *ledgerState) removeSubtree(slot int32, removedSpecs []*quotaSpec) []*quotaSpec {
	spec := s.getGroup(slot).spec
	removedSpecs = append(removedSpecs, s.getLatestSpec(spec.name))
	s.removeDeferredSpec(spec.name)
	for children := s.getGroup(slot).childSlots; len(children) > 0; children = s.getGroup(slot).childSlots {
		removedSpecs = s.removeSubtree(children[len(children)-1], removedSpecs)
	}
	s.reassignBuckets(s.listCandidateBucketSlots(spec), func() {
		s.detachGroup(slot)
		s.groups.Delete(s.owner, spec.name)
	})
	return removedSpecs
}

// compactGroups frees the unused slots of a tree that contains only the built-in
// groups.
func (s *ledgerState) compactGroups() {
	old := s.groups
	s.groups = cow.SlotMap[string, quotaGroup]{}
	for slot := range int(builtinGroupCount) {
		_, g := s.groups.EditOrAdd(s.owner, old.At(slot).spec.name)
		*g = *old.At(slot)
	}
	s.getGroupWithWritableChildren(rootSlot).childSlots = nil
}

func (s *ledgerState) deferSpec(spec *quotaSpec) {
	deferred := deferredSpec{spec, anyChangeDependency}
	if s.findActiveGroupSlot(spec.parentName) == noSlot {
		deferred.awaitedGroupName = spec.parentName
	}
	s.deferredSpecsByName.Set(s.owner, spec.name, deferred)
	s.deferredNamesByDependency.EditOrAdd(s.owner, deferred.awaitedGroupName).Set(s.owner, spec.name, struct{}{})
	if s.findActiveGroupSlot(spec.name) != noSlot {
		s.namesWithDeferredUpdate.Set(s.owner, spec.name, struct{}{})
	}
}

func (s *ledgerState) removeDeferredSpec(name string) {
	deferred, ok := s.deferredSpecsByName.Get(name)
	if !ok {
		return
	}
	s.deferredSpecsByName.Delete(s.owner, name)
	names := s.deferredNamesByDependency.EditOrAdd(s.owner, deferred.awaitedGroupName)
	names.Delete(s.owner, name)
	if names.Len() == 0 {
		s.deferredNamesByDependency.Delete(s.owner, deferred.awaitedGroupName)
	}
	s.namesWithDeferredUpdate.Delete(s.owner, name)
}

func listSortedKeys[V any](m *cow.Map[string, V]) []string {
	keys := make([]string, 0, m.Len())
	for key := range m.All() {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}
