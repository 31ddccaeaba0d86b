// Package benchmarks times kallot and its peers. It contains only benchmarks:
//
//	go test -run '^$' -bench . ./benchmarks
//
// Names end in impl=kallot, impl=upstream and so on, so that one run gives
// ratios. Machines differ, so goals are stated in U: the ns/node of
// BenchmarkUnit in the same run, which is the time that upstream v0.38.0 takes to
// evaluate a one-GPU claim on one node. The build tag kube137 compares with
// v0.37.4 instead, and has no BenchmarkUnit.
//
// Inputs are seeded. Slices are converted and results are checked outside the
// timed loops. Package workload generates the clusters and claims.
package benchmarks
