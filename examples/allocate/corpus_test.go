package main

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/dratest"
	"github.com/kallot/kallot/manifest"
)

// These tests run on manifests and selectors that DRA drivers have published,
// which are not part of the repository. KALLOT_CORPUS names their directory.

// expectedErrorsByFile maps each file that is invalid as published to part of its error.
var expectedErrorsByFile = map[string]string{
	"website/misindented-resourceclaim.yaml": `ResourceClaim "example-resource-claim": unknown field "spec.devices.requests[0].exactly.selectors[0].expression"`,
	"keps/5963-claims.yaml":                  `ResourceClaim "default/pod-a-gpu": unknown field "spec.devices.requests[0].deviceClassName"`,
}

// clusterFileGlobs match the sets of files that describe the devices of one node.
var clusterFileGlobs = []string{
	"dranet/aws-*", "dranet/oci-gb200-*", "cpu/slice-grouped.yaml", "cpu/slice-individual.yaml",
	"intel/slice-gpu.yaml", "keps/4815-*", "keps/5963-slices-*",
}

func globCorpus(t *testing.T, pattern string) []string {
	t.Helper()
	directory := os.Getenv("KALLOT_CORPUS")
	if directory == "" {
		t.Skip("KALLOT_CORPUS is not set")
	}
	files, err := filepath.Glob(filepath.Join(directory, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, files, pattern)
	return files
}

func readCorpusFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(globCorpus(t, name)[0])
	require.NoError(t, err)
	return string(text)
}

// getCorpusRelativePath returns the path of a file within the corpus.
func getCorpusRelativePath(file string) string {
	return filepath.Base(filepath.Dir(file)) + "/" + filepath.Base(file)
}

// loadValidFiles returns the objects of each matching file that is not in expectedErrorsByFile.
func loadValidFiles(t *testing.T, pattern string) (objects []runtime.Object) {
	t.Helper()
	for _, file := range globCorpus(t, pattern) {
		if expectedErrorsByFile[getCorpusRelativePath(file)] == "" {
			fileObjects, err := manifest.Load(file)
			require.NoError(t, err)
			objects = append(objects, fileObjects...)
		}
	}
	return objects
}

func TestCorpusAlignsGPUAndNIC(t *testing.T) {
	var out strings.Builder
	require.NoError(t, allocateFromFiles(t.Context(), &out, "", append(globCorpus(t, "dranet/aws-*.yaml"), "classes.yaml")))
	const allocation = " fits on node ip-192-168-153-160.ec2.internal\n  gpu: gpu-0 (gpu.nvidia.com)\n  efa: pci-0000-10-1b-0 (dra.net)\n"
	require.Equal(t, "default/gpu-efa-unaligned"+allocation+"default/gpu-efa-aligned"+allocation, out.String())
}

func TestCorpusReportsRemovedAttribute(t *testing.T) {
	for _, file := range []string{"nvidia/v1beta1-gpu-test6.yaml", "dranet/gke-gpu-nic-aligned.yaml"} {
		files := slices.Concat(globCorpus(t, file), globCorpus(t, "dranet/aws-resourceslice-*"), []string{"classes.yaml"})
		require.ErrorContains(t, allocateFromFiles(t.Context(), &strings.Builder{}, "", files), "no such key: index", file)
	}
}

// TestCorpusObjectCountsMatchSourcesFile checks each file against its row in SOURCES.md.
func TestCorpusObjectCountsMatchSourcesFile(t *testing.T) {
	sourcesMarkdown := readCorpusFile(t, "SOURCES.md")
	for _, file := range globCorpus(t, "*/*.yaml") {
		name := getCorpusRelativePath(file)
		objects, err := manifest.Load(file)
		if expected, isInvalid := expectedErrorsByFile[name]; isInvalid {
			require.ErrorContains(t, err, file)
			require.ErrorContains(t, err, expected)
			continue
		}
		require.NoError(t, err)

		expected, actual := map[string]int{}, map[string]int{}
		row := regexp.MustCompile(`\| ` + regexp.QuoteMeta(name) + ` \|.*`).FindString(sourcesMarkdown)
		for _, match := range regexp.MustCompile(`(\d+) (\w+) v1`).FindAllStringSubmatch(row, -1) {
			expected[match[2]], _ = strconv.Atoi(match[1])
		}
		for _, obj := range objects {
			if gvk := obj.GetObjectKind().GroupVersionKind(); gvk.GroupVersion() == resourceapi.SchemeGroupVersion {
				actual[gvk.Kind]++
			}
		}
		require.NotEmpty(t, actual, name)
		require.Equal(t, expected, actual, name)
	}
}

func TestCorpusClaimsMatchUpstream(t *testing.T) {
	compareWithUpstream(t, manifest.PendingClaims(loadValidFiles(t, "*/*.yaml")))
}

func TestCorpusSelectorsMatchUpstream(t *testing.T) {
	var claims []*resourceapi.ResourceClaim
	for line := range strings.Lines(readCorpusFile(t, "selectors.txt")) {
		selector := strings.TrimSpace(line)
		// The last two requests evaluate the selector beyond its first match.
		for _, request := range []resourceapi.DeviceRequest{
			workload.Request("one", "test-class", 1, selector),
			workload.Request("three", "test-class", 3, selector),
			workload.All("all", "test-class", selector),
		} {
			claims = append(claims, workload.Claim(request.Name+" of "+selector, request))
		}
	}
	compareWithUpstream(t, claims)
}

func TestCorpusSlicesAllBelongToACluster(t *testing.T) {
	var clusterFiles []string
	for _, pattern := range clusterFileGlobs {
		clusterFiles = append(clusterFiles, globCorpus(t, pattern)...)
	}
	for _, file := range globCorpus(t, "*/*.yaml") {
		if len(manifest.Of[*resourceapi.ResourceSlice](loadValidFiles(t, getCorpusRelativePath(file)))) > 0 {
			require.Contains(t, clusterFiles, file)
		}
	}
}

// compareWithUpstream allocates every claim on every cluster, with the default
// features and with all of them, through NewAllocator and an Inventory.
func compareWithUpstream(t *testing.T, claims []*resourceapi.ResourceClaim) {
	exampleClasses, err := manifest.Load("classes.yaml")
	require.NoError(t, err)
	classes, err := manifest.Classes(append(exampleClasses, loadValidFiles(t, "*/*.yaml")...)).List()
	require.NoError(t, err)

	outcomeKindCounts, comparisonCounts := map[dratest.OutcomeKind]int{}, map[dratest.UpstreamComparison]int{}
	for _, features := range []featuregate.Features{featuregate.Default(), featuregate.FeaturesAll} {
		for _, pattern := range clusterFileGlobs {
			node, objects := loadCluster(t, pattern)
			c := &dratest.Case{
				Features: features, Node: node, Classes: classes,
				Slices:          manifest.Of[*resourceapi.ResourceSlice](objects),
				AllocatedClaims: manifest.Of[*resourceapi.ResourceClaim](objects),
			}
			snapshotAllocator, err := allocator.NewAllocator(t.Context(), features, c.BuildAllocatedState(), c.Classes, c.ConvertSlices(), c.GetCELCache())
			require.NoError(t, err)
			inventory, err := manifest.Inventory(features, objects)
			require.NoError(t, err)
			for _, class := range classes {
				require.NoError(t, inventory.SetClass(class))
			}
			for _, claim := range claims {
				c.ClaimsToAllocate = []*resourceapi.ResourceClaim{claim}
				outcome := allocateCase(t, snapshotAllocator, c)
				comparison, err := dratest.CheckOutcome(t.Context(), c, outcome)
				require.NoError(t, err, "%s on %s", claim.Name, pattern)
				inventoryOutcome := allocateCase(t, inventory, c)
				require.True(t, outcome.IsEquivalent(inventoryOutcome), "%s on %s:\nNewAllocator: %v\nInventory: %v", claim.Name, pattern, outcome, inventoryOutcome)
				outcomeKindCounts[outcome.Kind]++
				comparisonCounts[comparison]++
			}
		}
	}
	t.Log(outcomeKindCounts, comparisonCounts)
	require.Subset(t, slices.Collect(maps.Keys(outcomeKindCounts)), []dratest.OutcomeKind{dratest.Allocated, dratest.NoFit, dratest.Fatal})
	require.NotContains(t, comparisonCounts, dratest.UpstreamStepLimitReached)
}

func allocateCase(t *testing.T, a allocator.Allocator, c *dratest.Case) dratest.Outcome {
	results, err := a.Allocate(t.Context(), c.Node, c.ClaimsToAllocate)
	return dratest.ClassifyOutcome(results, err, allocator.ErrFailedAllocationOnNode)
}

func loadCluster(t *testing.T, pattern string) (*corev1.Node, []runtime.Object) {
	objects := loadValidFiles(t, pattern)
	nodes := manifest.Nodes(objects)
	require.Len(t, nodes, 1, pattern)
	for _, slice := range manifest.Of[*resourceapi.ResourceSlice](objects) {
		slice.Spec.NodeName = &nodes[0].Name // the counter slices in KEPs name no node
	}
	return nodes[0], objects
}
