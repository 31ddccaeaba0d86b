package allocator

// DefaultSearchSteps is the number of steps after which one call on one node returns
// [ErrSearchLimit]. It takes a few seconds. Claims that need every free device take
// less than a hundredth of it.
const DefaultSearchSteps = 20_000_000

// maxSearchMemoBytes limits the solver's memo and, separately, costLimiter.infeasibleStates. A solver
// query that reaches it prunes nothing.
const maxSearchMemoBytes = 64 << 20

// Limits of one pool.
const (
	// maxCompatibilityGroupsPerCounterSet is per counter set. One more bit of a word stands for
	// "declares no group". A pool that exceeds the limit is invalid.
	maxCompatibilityGroupsPerCounterSet = 63
	// maxExactQuantity, a million times 8Ei, bounds exact arithmetic. A counter or
	// capacity may be larger if no request for a different amount also exceeds it.
	maxExactQuantity = 1e25
)
