package workload_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/dratest"
)

func Example() {
	cluster := workload.NewCluster(2, workload.GPUs(8), workload.NICs(8)).Fill(0.5, 1)
	claim := workload.Claim("pod", workload.Request("gpu", workload.GPUClass, 1), workload.Request("nic", workload.NICClass, 1))
	workload.Match(claim, workload.PCIeRoot)

	for _, slice := range cluster.Slices {
		fmt.Println(*slice.Spec.NodeName, slice.Spec.Driver, len(slice.Spec.Devices))
	}
	// Output:
	// node-00000 gpu.nvidia.com 8
	// node-00000 dra.net 8
	// node-00001 gpu.nvidia.com 8
	// node-00001 dra.net 8
}

func TestHardwareIsWithinAPILimits(t *testing.T) {
	for _, test := range []struct {
		hardware    workload.Hardware
		deviceCount int
	}{
		{workload.GPUs(8), 8}, {workload.MIG(8), 144}, {workload.FullMIG(8), 208}, {workload.MIG(16), 288}, {workload.CPUs(16, 16), 256},
	} {
		deviceCount := 0
		for _, slice := range test.hardware("node", 0) {
			deviceCount += len(slice.Spec.Devices)
			assert.LessOrEqual(t, len(slice.Spec.Devices), resourceapi.ResourceSliceMaxDevices)
			assert.LessOrEqual(t, len(slice.Spec.SharedCounters), resourceapi.ResourceSliceMaxCounterSets)
		}
		assert.Equal(t, test.deviceCount, deviceCount)
	}
}

func TestScenariosAreDeterministicPerSeed(t *testing.T) {
	for _, w := range append(workload.Ordinary(), workload.Shared()...) {
		assert.Equal(t, w.Build(2, 1), w.Build(2, 1), w.Name)
		assert.NotEqual(t, w.Build(2, 1).AllocatedClaims, w.Build(2, 2).AllocatedClaims, w.Name)
	}
	for _, kind := range workload.Tight() {
		a, _ := kind.Build(1)
		b, _ := kind.Build(1)
		assert.Equal(t, a, b, kind.Name)
	}
}

// Upstream finishes on a small member of each family, which confirms Family.Fits.
func TestFamilyFitsAgreesWithUpstream(t *testing.T) {
	for _, family := range workload.Hard() {
		assert.Contains(t, family.Sizes, family.Size, family.Name)
		expected := dratest.NoFit
		if family.Fits {
			expected = dratest.Allocated
		}
		actual := dratest.RunUpstreamAllocator(t.Context(), dratest.NewCaseFromScenario(family.Build(min(2, family.Sizes[0]))))
		require.Equal(t, expected, actual.Kind, family.Name)
	}
}
