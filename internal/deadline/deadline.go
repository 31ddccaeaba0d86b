// Package deadline is a forkable set of timers whose caller supplies the time.
package deadline

import (
	"time"

	"github.com/kallot/kallot/internal/cow"
)

// Queue contains at most one deadline per key. Equal deadlines expire in the order
// in which they were set. It forks as the containers of package cow do, and the
// zero value is empty.
//
// Deleting leaves a stale entry in the heap, which is removed once such entries
// are the majority. The common case, a timer that is set later than all others
// and then cancelled, therefore takes amortized constant time.
type Queue[K ~string] struct {
	serialByKey cow.SlotHashTable[uint64]
	heap        cow.Vector[heapEntry[K]] // Its top is never stale.
	heapSize    int
	lastSerial  uint64
}

type heapEntry[K ~string] struct {
	deadline time.Time
	serial   uint64
	key      K
	keySlot  int32 // in Queue.serialByKey
}

func (e *heapEntry[K]) isBefore(other *heapEntry[K]) bool {
	if c := e.deadline.Compare(other.deadline); c != 0 {
		return c < 0
	}
	return e.serial < other.serial
}

// Len returns the number of keys.
func (q *Queue[K]) Len() int { return q.serialByKey.Len() }

// PeekEarliest returns the earliest deadline and its key, if there is one.
func (q *Queue[K]) PeekEarliest() (key K, deadline time.Time, ok bool) {
	if q.heapSize == 0 {
		return key, deadline, false
	}
	top := q.heap.At(0)
	return top.key, top.deadline, true
}

// Set sets or replaces the deadline of key, which must not be empty.
func (q *Queue[K]) Set(o *cow.Owner, key K, deadline time.Time) {
	q.lastSerial++
	hashedKey := cow.NewHashedKey(string(key))
	slot, _ := q.serialByKey.Find(hashedKey)
	if slot == 0 {
		slot, _ = q.serialByKey.Add(o, hashedKey)
	}
	*q.serialByKey.EditAt(o, slot) = q.lastSerial
	q.pushEntry(o, heapEntry[K]{deadline, q.lastSerial, key, slot})
	q.removeStaleEntries(o)
}

// Delete cancels the deadline of key, if it has one.
func (q *Queue[K]) Delete(o *cow.Owner, key K) {
	if q.heapSize == 0 {
		return
	}
	if slot, _ := q.serialByKey.Find(cow.NewHashedKey(string(key))); slot != 0 {
		q.serialByKey.RemoveAt(o, slot)
		q.removeStaleEntries(o)
	}
}

func (q *Queue[K]) isStale(e *heapEntry[K]) bool { return *q.serialByKey.At(e.keySlot) != e.serial }

func (q *Queue[K]) removeStaleEntries(o *cow.Owner) {
	const toleratedStaleEntryCount = 16 // avoids frequent rebuilds of a small queue
	switch liveEntryCount := q.serialByKey.Len(); {
	case liveEntryCount == 0:
		*q = Queue[K]{}
	case q.heapSize > 2*liveEntryCount+toleratedStaleEntryCount:
		oldHeap, oldHeapSize := q.heap, q.heapSize
		q.heap, q.heapSize = cow.Vector[heapEntry[K]]{}, 0
		for i := range oldHeapSize {
			if e := oldHeap.At(i); !q.isStale(e) {
				q.pushEntry(o, *e)
			}
		}
	default:
		for q.isStale(q.heap.At(0)) {
			q.popEntry(o)
		}
	}
}

func (q *Queue[K]) pushEntry(o *cow.Owner, e heapEntry[K]) {
	i := q.heapSize
	q.heapSize++
	for ; i > 0 && e.isBefore(q.heap.At((i-1)/2)); i = (i - 1) / 2 {
		q.heap.Set(o, i, q.heap.GetOrZero((i-1)/2))
	}
	q.heap.Set(o, i, e)
}

// popEntry removes the top of a heap of at least two entries.
func (q *Queue[K]) popEntry(o *cow.Owner) {
	q.heapSize--
	e, i := q.heap.GetOrZero(q.heapSize), 0
	q.heap.Set(o, q.heapSize, heapEntry[K]{})
	for child := 1; child < q.heapSize; child = 2*i + 1 {
		if child+1 < q.heapSize && q.heap.At(child+1).isBefore(q.heap.At(child)) {
			child++
		}
		if !q.heap.At(child).isBefore(&e) {
			break
		}
		q.heap.Set(o, i, q.heap.GetOrZero(child))
		i = child
	}
	q.heap.Set(o, i, e)
}
