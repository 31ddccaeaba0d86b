// Package hints caches results for a loop that repeatedly simulates nearly the
// same placements.
//
// [Hints] records the node of each pod. Trying that node first costs one filter
// call instead of a scan, and keeps results stable. A hint reserves nothing and
// must always be verified.
//
// [SimilarPods] records unschedulable pods, so that equivalent pods of the same
// controller need no search.
//
// The zero value of both is ready to use and safe for concurrent use. Neither
// modifies a pod. Hints operations take constant time, and SimilarPods makes at
// most ten comparisons for a pod.
package hints
