// Package dratest compares a device allocator with upstream's on random cases.
// Only tests and benchmarks import it. The reference is v0.38.0, or v0.37.4 under
// the build tag kube137.
//
// [GenerateCase] converts a seed to a small [Case]. Each case uses a random subset of
// the API's features and of invalid inputs, so that rare combinations are frequent.
// Its claims are derived from a solution that fills the node, so that they are
// close to the boundary of feasibility. [CheckOutcome] validates an outcome, and [ShrinkCase]
// minimizes a failing case.
//
// [RunUpstreamAllocator] and CheckOutcome switch the whole process to upstream's experimental
// variant, the only one that orders devices in the same way under all features.
// Benchmarks, which time upstream's own choice of variant, must not call them.
package dratest
