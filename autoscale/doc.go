// Package autoscale plans changes to the nodes of a cluster: which to add for pending pods
// ([PlanScaleUp]), and which can be removed together ([PlanConsolidation], [PlanDrain]).
//
// Every plan is a result of [placement.Simulator], so it honours each rule of the cluster's
// profile, including claims, gangs, topology and quota. The functions work on a fork, and give
// the same plan for the same input. Like any use of a cluster, a call must not run concurrently
// with another on the same [placement.Cluster].
//
// Both problems are NP-hard. Scale-up is exact for small inputs, and otherwise reports a lower
// bound with its plan. Consolidation is greedy. docs/planning.md describes the methods.
package autoscale
