package cow

import "iter"

// SlotMap is a map whose values also have dense slots, so that callers can convert
// names to integers once. A key keeps its slot until it is deleted; the slot then
// contains the zero value until a new key takes it.
type SlotMap[K comparable, V any] struct {
	slotByKey Map[K, int32]
	values    Vector[V]
	freeSlots Vector[int32] // a stack of the values.Len()-slotByKey.Len() unused slots
}

// Len returns the number of keys.
func (t *SlotMap[K, V]) Len() int { return t.slotByKey.Len() }

// GetSlotUpperBound returns a bound on the slots in use: all are below it.
func (t *SlotMap[K, V]) GetSlotUpperBound() int { return t.values.Len() }

// FindSlot returns the slot of key, and whether it has one.
func (t *SlotMap[K, V]) FindSlot(key K) (int, bool) {
	slot, ok := t.slotByKey.Get(key)
	return int(slot), ok
}

// Get returns a pointer, for reading only, to the value of key, or nil.
func (t *SlotMap[K, V]) Get(key K) *V {
	if slot, ok := t.FindSlot(key); ok {
		return t.values.At(slot)
	}
	return nil
}

// At returns a pointer, for reading only, to the value in slot.
func (t *SlotMap[K, V]) At(slot int) *V { return t.values.At(slot) }

// EditAt returns a pointer to the value in slot, valid until the next fork.
func (t *SlotMap[K, V]) EditAt(o *Owner, slot int) *V { return t.values.EditOrGrow(o, slot) }

// EditOrAdd returns the slot of key and a pointer to its value, after adding a zero
// value if there was none. The pointer is valid until the next fork.
func (t *SlotMap[K, V]) EditOrAdd(o *Owner, key K) (int, *V) {
	slot, ok := t.FindSlot(key)
	if !ok {
		slot = t.GetSlotUpperBound()
		if freeSlotCount := t.GetSlotUpperBound() - t.Len(); freeSlotCount > 0 {
			slot = int(*t.freeSlots.At(freeSlotCount - 1))
		}
		t.slotByKey.Set(o, key, int32(slot))
	}
	return slot, t.values.EditOrGrow(o, slot)
}

// Delete removes key, and reports whether it was there.
func (t *SlotMap[K, V]) Delete(o *Owner, key K) bool {
	slot, ok := t.FindSlot(key)
	switch {
	case !ok:
	case t.Len() == 1:
		*t = SlotMap[K, V]{}
	default:
		var zero V
		t.values.Set(o, slot, zero)
		t.freeSlots.Set(o, t.GetSlotUpperBound()-t.Len(), int32(slot))
		t.slotByKey.Delete(o, key)
	}
	return ok
}

// IterateKeysAndSlots yields every key with its slot, in the order of a Map.
func (t *SlotMap[K, V]) IterateKeysAndSlots() iter.Seq2[K, int] {
	return func(yield func(K, int) bool) {
		for key, slot := range t.slotByKey.All() {
			if !yield(key, int(slot)) {
				return
			}
		}
	}
}

// Chunks yields the values of all slots, used or not, as Vector.Chunks does.
func (t *SlotMap[K, V]) Chunks() iter.Seq2[int, []V] { return t.values.Chunks() }
