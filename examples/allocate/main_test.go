package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func Example() {
	if err := allocateFromFiles(context.Background(), os.Stdout, "", nil); err != nil {
		fmt.Println(err)
	}
	// Output:
	// default/gpu-and-nic fits on node node-1
	//   gpu: gpu-2 (gpu.example.com)
	//   nic: nic-0 (net.example.com)
}

func TestAllocatesEachPendingClaim(t *testing.T) {
	claimsPath := filepath.Join(t.TempDir(), "more.yaml")
	require.NoError(t, os.WriteFile(claimsPath, []byte(`
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: running}
spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}
status:
  allocation:
    devices:
      results:
      - {request: gpu, driver: gpu.example.com, pool: node-1, device: gpu-0}
      - {request: gpu, driver: gpu.example.com, pool: node-1, device: gpu-2}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: no-class}
spec: {devices: {requests: [{name: tpu, exactly: {deviceClassName: tpu}}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: first}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.example.com}}]}}}
---
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaimTemplate
metadata: {name: "second\e"}
spec: {spec: {devices: {requests: [{name: gpu, deviceClassName: gpu}]}}}
`), 0o600))

	var out strings.Builder
	err := allocateFromFiles(t.Context(), &out, "", []string{"cluster.yaml", "classes.yaml", claimsPath})
	require.ErrorContains(t, err, "default/no-class: ")
	require.Equal(t, `default/gpu-and-nic fits on no node (1 tried)
default/first fits on node node-1
  gpu: gpu-1 (gpu.example.com)
default/second� fits on node node-1
  gpu: gpu-1 (gpu.example.com)
`, out.String())

	require.ErrorContains(t, allocateFromFiles(t.Context(), &out, "", []string{"classes.yaml"}), "no unallocated claim")
}

func TestTaintRuleAppliesIfFeatureIsEnabled(t *testing.T) {
	rulePath := filepath.Join(t.TempDir(), "rule.yaml")
	require.NoError(t, os.WriteFile(rulePath, []byte(`
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: repair}
spec: {deviceSelector: {device: nic-0}, taint: {key: repair, effect: NoSchedule}}
`), 0o600))

	for gates, expected := range map[string]string{"": "fits on no node", "DRADeviceTaints=false": "nic: nic-0"} {
		var out strings.Builder
		require.NoError(t, allocateFromFiles(t.Context(), &out, gates, []string{"cluster.yaml", rulePath}))
		require.Contains(t, out.String(), expected)
	}
}
