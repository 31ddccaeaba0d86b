package benchmarks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/capacity"
	"github.com/kallot/kallot/featuregate"
)

// BenchmarkCapacityShare times computing a share of a NIC and whether it fits.
func BenchmarkCapacityShare(b *testing.B) {
	c := workload.NewCluster(1, workload.SharedNICs(1)).Fill(1, 2)
	device, request := &c.Slices[0].Spec.Devices[0], workload.Bandwidth("r", 40).Exactly.Capacity
	consumed := c.State().AggregatedCapacity[capacity.MakeDeviceID(workload.SharedNICClass, c.Nodes[0].Name, device.Name)]
	b.ReportAllocs()
	for b.Loop() {
		if share, allowed, err := capacity.NewShare(request, device, false); !allowed || share.Fits(device, consumed) {
			b.Fatalf("expected an allowed share that does not fit a full NIC: %v", err)
		}
	}
}

// BenchmarkCapacityState times gathering the allocated state of claims, half of which are shares.
func BenchmarkCapacityState(b *testing.B) {
	for _, nodeCount := range []int{500, 5000} {
		b.Run(fmt.Sprintf("claims=%d/impl=kallot", 16*nodeCount), func(b *testing.B) {
			claims := workload.NewCluster(nodeCount, workload.Plain(8), workload.SharedNICs(2)).Fill(1, 2).AllocatedClaims
			var state capacity.AllocatedState
			b.ReportAllocs()
			for b.Loop() {
				state = capacity.StateOf(featuregate.Default(), claims)
			}
			require.Len(b, state.AllocatedDevices, 8*nodeCount)
			require.Len(b, state.AggregatedCapacity, 2*nodeCount)
		})
	}
}
