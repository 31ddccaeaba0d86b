package main

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// captureReportOutput runs a command that returns report, and returns its output and exit code.
func captureReportOutput(t *testing.T, report commandReport, format string) (string, int) {
	var output strings.Builder
	root := newRootCommand()
	root.AddCommand(configureManifestCommand(&cobra.Command{Use: "print"}, func(context.Context, commandInput) (commandReport, error) { return report, nil }))
	root.SetArgs([]string{"print", "-f", "../../examples/place/cluster.yaml", "-o", format})
	root.SetOut(&output)
	root.SetErr(io.Discard)
	exitCode := executeCommand(t.Context(), root)
	return output.String(), exitCode
}

func requireReportedAsUnknown(t *testing.T, report commandReport) {
	table, exitCode := captureReportOutput(t, report, "table")
	require.Equal(t, exitUnknown, exitCode)
	require.Contains(t, table, "unknown")
	require.NotContains(t, table, "does not fit")
	document, _ := captureReportOutput(t, report, "json")
	require.Contains(t, document, `"unknown": true`)
}

func TestExplainReportsSearchLimitAsUnknown(t *testing.T) {
	inventory := allocator.NewInventory(featuregate.Default(), allocator.WithSearchSteps(0))
	require.NoError(t, inventory.SetClass(placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}")))
	require.NoError(t, inventory.SetSlice(placetest.DecodeObject[resourceapi.ResourceSlice](
		"metadata: {name: a}, spec: {driver: example.com, nodeName: a, pool: {name: a, resourceSliceCount: 1}, devices: [{name: gpu0}]}")))
	claim := placetest.DecodeObject[resourceapi.ResourceClaim](
		"metadata: {namespace: ns, name: c}, spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}}")
	results := explainClaimsInParallel(t.Context(), inventory, []*corev1.Node{placetest.NewNode("a", "")}, []*resourceapi.ResourceClaim{claim})
	requireReportedAsUnknown(t, buildExplainReport(results))

	_, exitCode := captureReportOutput(t, buildExplainReport(append(results, claimResult{Name: "rejected"})), "table")
	require.Equal(t, exitNoFit, exitCode)
}

func TestPlaceReportsSearchLimitAsUnknown(t *testing.T) {
	newResult := func(code string) placement.Result {
		return placement.Result{Pod: placetest.NewPod(code, ""), Refusal: &placement.Refusal{Nodes: 1, Counts: []placement.Count{{Code: code, Nodes: 1}}}}
	}
	outcome := placement.Outcome{Results: []placement.Result{newResult(placement.CodeSearchLimit)}}
	requireReportedAsUnknown(t, buildPlaceReport(outcome, new(placement.Cluster), commandInput{}))

	outcome.Results = append(outcome.Results, newResult(placement.CodeRefused))
	_, exitCode := captureReportOutput(t, buildPlaceReport(outcome, new(placement.Cluster), commandInput{}), "table")
	require.Equal(t, exitNoFit, exitCode)
}
