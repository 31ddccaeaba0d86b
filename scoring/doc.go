// Package scoring contains the formulas that rank nodes, NUMA zones and devices by
// utilization. They give kube-scheduler's scores, from 0 to [MaxScore].
//
// [Least], [Most] and [Shape.Score] rate one resource, and [Balanced] rates how
// evenly several are used. A [Tally] combines weighted resources under a
// [Strategy]. [Normalize] rescales raw scores across nodes.
//
// Amounts are int64 in any unit, and results are exact over the whole range: a
// node with exabytes does not overflow. The parameter used includes the pod being
// placed.
//
// Every function is pure and takes constant time for each resource. Only NewShape
// allocates, and a BalancedAllocation Tally of more than eight resources. A Shape
// is safe for concurrent use; a Tally is not.
package scoring
