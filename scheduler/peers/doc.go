// Package peers contains only tests and benchmarks. They compare kallot, in one process,
// with the Kubernetes components whose results it predicts: the scheduler's in-tree
// plugins, and the kubelet's topology, CPU and memory managers.
package peers
