//go:build !kube137

package benchmarks

import (
	"testing"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dracompat"
)

// BenchmarkUnit measures U, as ns/node: the time that upstream v0.38.0 takes to
// evaluate a one-GPU claim on one node.
func BenchmarkUnit(b *testing.B) {
	w := workload.Ordinary()[0]
	s := w.Build(w.Nodes, allocatorSeed)
	timePodOnAllNodes(b, allocatorUpstream.loadState(b, s.Cluster), s)
}

func setConvertedSlice(inventory *allocator.Inventory, slice *dracompat.Slice) error {
	return inventory.SetConvertedSlice(slice)
}
