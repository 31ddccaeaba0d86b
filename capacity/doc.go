// Package capacity does the accounting for devices that several claims share.
//
// A shareable device publishes capacities, such as bandwidth, each with an
// optional request policy. [Consumed] returns what a request consumes of one
// capacity once the policy has supplied a default or rounded it up, and
// [ResolveShare] does so for a whole device. [Share.Fits] and [Remaining] compare
// that with what other claims have allocated, which [StateOf] computes. The
// results are those of kube-scheduler.
//
// The ID and state types are aliases of the ones in
// k8s.io/dynamic-resource-allocation/structured/schedulerapi, so a scheduler's
// state passes in without conversion.
//
// Sums and differences are exact from 1n to 8Ei and beyond. Rounding to a step
// is done in 64 bits, as kube-scheduler does it; where that does not suffice
// the result is [ErrNotRepresentable], never a wrapped value.
//
// The functions change none of their arguments, share no memory with them and
// are safe for concurrent use. The map types are not: treat them as any Go map.
// Every call takes time linear in the size of its arguments.
package capacity
