package cow

// Owner is a token that permits in-place writes to tree nodes. A nil *Owner owns
// no node, so every write under it copies.
type Owner struct {
	_ byte // Pointers to empty structs may all be equal.
}

// NewOwner returns an owner that owns nothing yet.
func NewOwner() *Owner { return new(Owner) }

// Owns reports whether o may modify memory that was allocated under creator.
func (o *Owner) Owns(creator *Owner) bool { return o != nil && o == creator }

// A LazyOwner creates its Owner at the first write, so a fork that writes nothing allocates
// nothing. The zero value is ready for use.
type LazyOwner struct{ owner *Owner }

// GetOrCreate returns the owner for a write.
func (l *LazyOwner) GetOrCreate() *Owner {
	if l.owner == nil {
		l.owner = NewOwner()
	}
	return l.owner
}

// Release gives up the ownership of all tree nodes. Call it before copying l and its containers.
func (l *LazyOwner) Release() { l.owner = nil }
