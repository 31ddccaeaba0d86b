package occupancy_test

import (
	"fmt"
	"log"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/occupancy"
)

// A GPU with two halves, a shareable NIC, and a tainted disk.
const sliceManifests = `
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: counters}
spec:
  driver: example.com
  nodeName: worker
  pool: {name: worker, generation: 1, resourceSliceCount: 2}
  sharedCounters: [{name: gpu, counters: {memory: {value: 80Gi}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: devices}
spec:
  driver: example.com
  nodeName: worker
  pool: {name: worker, generation: 1, resourceSliceCount: 2}
  devices:
  - {name: whole, consumesCounters: [{counterSet: gpu, counters: {memory: {value: 80Gi}}}]}
  - {name: left, consumesCounters: [{counterSet: gpu, counters: {memory: {value: 40Gi}}}]}
  - {name: right, consumesCounters: [{counterSet: gpu, counters: {memory: {value: 40Gi}}}]}
  - {name: nic, allowMultipleAllocations: true, capacity: {bandwidth: {value: 100}}}
  - {name: disk, taints: [{key: failed, effect: NoSchedule}]}
`

// formatClaim returns a claim of the pod with the same name. deviceNameAndResultFields starts
// with the device name.
func formatClaim(name, deviceNameAndResultFields string) string {
	return fmt.Sprintf(`---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: %[1]s}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: any}}]}}
status:
  reservedFor: [{resource: pods, name: %[1]s, uid: %[1]s}]
  allocation: {devices: {results: [{request: r, driver: example.com, pool: worker, device: %s}]}}
`, name, deviceNameAndResultFields)
}

func formatNICShareClaim(name string, bandwidth int) string {
	return formatClaim(name, fmt.Sprintf("nic, shareID: %s, consumedCapacity: {bandwidth: %d}", name, bandwidth))
}

func buildReportWithFixtureSlices(extraManifests string) (*occupancy.Report, error) {
	objects, err := manifest.Decode("cluster.yaml", strings.NewReader(sliceManifests+extraManifests))
	if err != nil {
		return nil, err
	}
	return occupancy.NewReport(featuregate.Default(), objects)
}

func Example() {
	report, err := buildReportWithFixtureSlices(formatClaim("train", "left") + formatNICShareClaim("stream", 25))
	if err != nil {
		log.Fatal(err)
	}
	set := report.Nodes[0].Drivers[0]
	fmt.Printf("%.0f%% used, largest free partition: %s\n", 100*set.Occupancy, set.LargestFreePartition)
	for _, device := range set.Devices {
		fmt.Println(device.Name, device.State, device.Users)
	}
	// Output:
	// 25% used, largest free partition: right
	// example.com/worker/whole blocked []
	// example.com/worker/left allocated [{default/train [default/train] false}]
	// example.com/worker/right free []
	// example.com/worker/nic shared [{default/stream [default/stream] false}]
	// example.com/worker/disk tainted []
}

func TestConflicts(t *testing.T) {
	for name, test := range map[string]struct{ claims, expectedDevice, expectedReason string }{
		"disjoint partitions":    {claims: formatClaim("a", "left") + formatClaim("b", "right")},
		"admin access":           {claims: formatClaim("a", "left") + formatClaim("b", "left, adminAccess: true")},
		"shares within capacity": {claims: formatNICShareClaim("a", 50) + formatNICShareClaim("b", 50)},
		"same device":            {formatClaim("a", "left") + formatClaim("b", "left"), "left", "more than once"},
		"unpublished device":     {formatClaim("a", "gone") + formatClaim("b", "gone"), "gone", "more than once"},
		"overlapping partitions": {formatClaim("a", "left") + formatClaim("b", "whole"), "whole", "overlaps"},
		"shares beyond capacity": {formatNICShareClaim("a", 50) + formatNICShareClaim("b", 51), "nic", "capacity"},
	} {
		report, err := buildReportWithFixtureSlices(test.claims)
		require.NoError(t, err, name)
		if test.expectedDevice == "" {
			require.Empty(t, report.Conflicts, name)
			continue
		}
		require.Len(t, report.Conflicts, 1, name)
		require.Equal(t, "example.com/worker/"+test.expectedDevice, report.Conflicts[0].Device, name)
		require.Equal(t, []string{"default/a", "default/b"}, report.Conflicts[0].Claims, name)
		require.Contains(t, report.Conflicts[0].Reason, test.expectedReason, name)
	}
}

func TestUsersIncludeTheBoundPodsThatReferenceAClaim(t *testing.T) {
	formatPod := func(name, fields string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, %s}\n", name, fields)
	}
	const namedClaim = "resourceClaims: [{name: gpu, resourceClaimName: train}]"
	report, err := buildReportWithFixtureSlices(formatClaim("train", "whole") +
		formatPod("train", "spec: {nodeName: worker, "+namedClaim+"}") +
		formatPod("named", "spec: {nodeName: worker, "+namedClaim+"}") +
		formatPod("generated", "spec: {nodeName: worker}, status: {resourceClaimStatuses: [{name: gpu, resourceClaimName: train}]}") +
		formatPod("pending", "spec: {"+namedClaim+"}") +
		formatPod("ended", "spec: {nodeName: worker, "+namedClaim+"}, status: {phase: Succeeded}"))
	require.NoError(t, err)
	require.Equal(t, []string{"default/train", "default/named", "default/generated"}, report.Nodes[0].Drivers[0].Devices[0].Users[0].Pods)
}
