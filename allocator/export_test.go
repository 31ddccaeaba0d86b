package allocator

// A Strategy selects the algorithms of a search.
type Strategy string

// The strategies that ForceStrategy can select.
const (
	DefaultStrategy                  Strategy = "the default algorithms"
	Backtracking                     Strategy = "backtracking alone"
	CountingPruningFromStart         Strategy = "counting from the start"
	SolverPruningFromStart           Strategy = "solving from the start"
	SolverPruningWithoutPatternLists Strategy = "solving without pattern lists"
)

// ForceStrategy makes a, which must be from NewAllocator, use strategy, with a lower step limit.
func ForceStrategy(a Allocator, strategy Strategy) {
	config := &a.(*snapshotAllocator).engine.config
	config.maxSteps = 300_000 // A few random cases in ten thousand would take seconds.
	switch strategy {
	case DefaultStrategy:
		config.maxSteps = 2_000_000
	case Backtracking:
		config.tuning.maxPruning = pruneNothing
	case CountingPruningFromStart:
		config.tuning.minPruning = pruneByCounting
	case SolverPruningFromStart:
		config.tuning.minPruning = pruneBySolver
	case SolverPruningWithoutPatternLists:
		config.tuning.minPruning = pruneBySolver
		config.tuning.maxPatternListingSteps = 0
	}
}

// ForceSolver sets whether the searches of inv use the solver from the start.
func ForceSolver(inv *Inventory, isForced bool) {
	inv.engine.config.tuning.minPruning = pruneNothing
	if isForced {
		inv.engine.config.tuning.minPruning = pruneBySolver
	}
}
