// Package workload generates clusters and claims for benchmarks and tests of
// device allocation.
//
// A [Cluster] is built from [Hardware], which follows what real drivers publish:
// NVIDIA GPUs and their MIG partitions, DRANET NICs, shareable NICs and
// individual CPUs. [Claim] and [Request] build the claims of pods. [Ordinary],
// [Shared], [Hard] and [Tight] list the scenarios that kallot is timed on.
//
// The same arguments and seed always give the same objects. Every call builds
// them again, in time linear in their size, and the caller owns them. Each
// device has maps and attribute strings of its own, as it has when it comes from
// an API server. A Cluster is safe for concurrent reads.
package workload
