// Package kallot is a library of allocation algorithms for Kubernetes schedulers
// and autoscalers. This package is only its index.
//
// The algorithms are pure: they need no cluster, take time as an argument, and
// never change their inputs. Each keeps its state in a ledger that takes events
// in any order and forks cheaply. It prepares a pod once, and then returns for each
// node a fit, a typed rejection, or an error that names the invalid field.
//
// # Devices through DRA
//
//   - [github.com/kallot/kallot/allocator] allocates devices to ResourceClaims,
//     with the results of Kubernetes' own allocator, and explains rejections.
//   - [github.com/kallot/kallot/capacity] computes shares of a device.
//   - [github.com/kallot/kallot/featuregate] selects the DRA features.
//
// # Other algorithms
//
//   - [github.com/kallot/kallot/numa] chooses NUMA zones and exclusive CPUs.
//   - [github.com/kallot/kallot/deviceshare] shares GPUs, RDMA NICs and FPGAs.
//   - [github.com/kallot/kallot/loadaware] filters and scores by measured load.
//   - [github.com/kallot/kallot/overcommit] scales allocatable resources.
//   - [github.com/kallot/kallot/quota] is a tree of quotas that lend and borrow.
//   - [github.com/kallot/kallot/gang] admits groups of pods all or none.
//   - [github.com/kallot/kallot/reservation] reserves capacity for owners.
//   - [github.com/kallot/kallot/scoring], [github.com/kallot/kallot/hints] and
//     [github.com/kallot/kallot/config] have their formulas, hints and options.
//
// # Composition
//
//   - [github.com/kallot/kallot/placement] combines rules and places pods with no
//     cluster; [github.com/kallot/kallot/placement/rules] has a rule for each
//     algorithm and for kube-scheduler's standard checks.
//   - [github.com/kallot/kallot/plugins] runs those rules in kube-scheduler.
//   - [github.com/kallot/kallot/manifest] reads objects from YAML and JSON.
package kallot
