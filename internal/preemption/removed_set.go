package preemption

import "slices"

// A DryRunRemovalSet tracks what a dry run has removed, so that the next dry run removes and
// restores only the difference.
type DryRunRemovalSet[T comparable] struct {
	OnRemove, OnRestore func(T)

	removedItems []T
	isRemoved    map[T]bool
}

// RemoveFromDryRun removes item, unless it is removed already.
func (s *DryRunRemovalSet[T]) RemoveFromDryRun(item T) {
	if s.isRemoved == nil {
		s.isRemoved = map[T]bool{}
	}
	if !s.isRemoved[item] {
		s.isRemoved[item] = true
		s.removedItems = append(s.removedItems, item)
		s.OnRemove(item)
	}
}

// RestoreFunc restores the removed items for which shouldRestore returns true.
func (s *DryRunRemovalSet[T]) RestoreFunc(shouldRestore func(T) bool) {
	s.removedItems = slices.DeleteFunc(s.removedItems, func(item T) bool {
		if !shouldRestore(item) {
			return false
		}
		delete(s.isRemoved, item)
		s.OnRestore(item)
		return true
	})
}

// SetRemovedItems makes items, which may have duplicates, the removed ones.
func (s *DryRunRemovalSet[T]) SetRemovedItems(items []T) {
	if len(s.removedItems) > 0 {
		staysRemoved := make(map[T]bool, len(items))
		for _, item := range items {
			staysRemoved[item] = true
		}
		s.RestoreFunc(func(item T) bool { return !staysRemoved[item] })
	}
	for _, item := range items {
		s.RemoveFromDryRun(item)
	}
}

// ListRemovedItems returns the removed items.
func (s *DryRunRemovalSet[T]) ListRemovedItems() []T { return slices.Clone(s.removedItems) }
