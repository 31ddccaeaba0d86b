package deviceshare_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
)

func TestPreparedKey(t *testing.T) {
	ledger := newLedger(t, config.DeviceShareArgs{}, nil)
	getKey := func(requests string, annotations ...string) string {
		return preparePod(t, ledger, newPod(requests, requests, annotations...)).Key()
	}
	require.Equal(t, getKey("cpu=1 nvidia.com/gpu=2"), getKey("cpu=2 gpu=200"), "neither the name nor the form counts")

	podWithIsolationProvider := newPod("p", "gpu=50")
	podWithIsolationProvider.Labels = map[string]string{deviceshare.LabelIsolationProvider: "HAMi-core"}
	distinctKeys := []string{
		getKey(""), getKey("gpu=50"), getKey("gpu=100"), getKey("gpu=200"), getKey("gpu-memory-ratio=50"), getKey("gpu-memory=50"),
		getKey("gpu=50 huawei.com/npu-core=1"), getKey("gpu=50 huawei.com/npu-core=2"),
		getKey("rdma=50"), getKey("fpga=50"), getKey("gpu=100 rdma=50"), preparePod(t, ledger, podWithIsolationProvider).Key(),
		getKey("rdma=50", hintAnnotationKey, `{"rdma":{"vfSelector":{}}}`), getKey("gpu=200", partitionSpecAnnotationKey, "{}"),
		getKey("gpu=100 rdma=50", jointAllocationAnnotationKey, `{"deviceTypes":["gpu","rdma"]}`),
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(distinctKeys))), len(distinctKeys))
}

// The nodes of one seed differ in their usage or in one field of baseDevice, so that a key which
// omits an input is detected.
func TestEqualNodeKeysGetEqualResults(t *testing.T) {
	repeatedKeyCount := 0
	for seed := range 25 {
		random := newRandomSource(seed)
		reference, baseDevice := newRandomMachine(random)
		var pods []*corev1.Pod
		for i := range 12 {
			pods = append(pods, reference.generatePodAndSetRequests(random, fmt.Sprint("pending-", i)))
		}
		resultsByKey := map[string]string{}
		for i := range 20 {
			device := baseDevice.DeepCopy()
			switch info := &device.Spec.Devices[random.IntN(len(device.Spec.Devices))]; random.IntN(6) {
			case 0:
				info.Health = !info.Health
			case 1:
				info.Labels = nil
			case 2:
				info.Topology = newSwitchTopology(random.Int32N(4))
			default:
				info.ID = fmt.Sprint("id-", i)
			}
			ledger := newLedger(t, reference.getArgs(), device)
			if random.hasChanceOneIn(2) {
				ledger.Reserve(preparePod(t, ledger, newPod("running", fmt.Sprint("gpu=", 50<<random.IntN(3)))), testNodeName, anyZones)
			}
			results := ""
			for j, pod := range pods {
				prepared, zones := preparePod(t, ledger, pod), numa.Zones{Set: numa.ZoneSet(j % 8), IDs: randomMachineZoneIDs}
				results += fmt.Sprint(ledger.Filter(prepared, testNodeName, zones), ledger.Score(prepared, testNodeName, zones), ";")
			}
			if expected, found := resultsByKey[ledger.NodeEquivalenceKey(testNodeName)]; found {
				require.Equal(t, expected, results, "seed %d, node %d", seed, i)
				repeatedKeyCount++
			}
			resultsByKey[ledger.NodeEquivalenceKey(testNodeName)] = results
		}
	}
	require.Greater(t, repeatedKeyCount, 100)
}
