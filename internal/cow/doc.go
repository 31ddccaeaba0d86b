// Package cow contains the copy-on-write containers behind every Fork.
//
// A Map, Vector, SlotMap or SlotHashTable is a small value that points into a tree. Copying
// it shares the tree. Each write takes an Owner: tree nodes created under that
// owner are changed in place, and all others are copied first. A ledger keeps
// one owner for all its containers, nested ones included, and forks like this:
//
//	child := parent.state // struct copy
//	parent.state.owner, child.owner = cow.NewOwner(), cow.NewOwner()
//
// After that neither side owns a shared node, so writes to one do not affect the other,
// and a write costs one path through the tree. A stored value that points at
// mutable memory can follow the same rule, by storing the owner that created it.
//
// Zero containers are empty and ready for use. They do no locking: guard each
// side of a fork with its own lock, and note that forking writes to the parent.
package cow

// Trees branch 32 ways, which keeps a million entries within four levels.
const (
	levelBits = 5
	fanout    = 1 << levelBits
	levelMask = fanout - 1
)
