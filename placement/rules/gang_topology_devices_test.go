package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
)

const (
	podSpecWithTemplateClaim = "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]"
	podSpecWithSharedClaim   = "resourceClaims: [{name: gpu, resourceClaimName: shared}]"
)

var sharedClaimYAML = gpuClassYAML + "\n---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: shared}, spec: {devices: {" + formatGPURequest(1) + "}}}"

func TestDeviceSlots(t *testing.T) {
	twoMemberGangWithClaims := gpuClassYAML + nativeGroupTemplate{minCount: 2, topologyKey: "rack"}.formatGroup("job") + podTemplate{nativeGroup: "job", spec: podSpecWithTemplateClaim}.formatPods("p", 2)
	alignedTemplate := formatClaimTemplate("gpu", formatGPURequest(2)+", constraints: [{matchAttribute: resource.kubernetes.io/pcieRoot}]")
	twoOrOneGPUTemplate := formatClaimTemplate("gpu", "requests: [{name: gpu, firstAvailable: [{name: whole, deviceClassName: gpu, count: 2}, {name: half, deviceClassName: gpu}]}]")
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"slots respect the constraints of a claim": {
			formatRackNodes("x1a:9 x2a:9") + formatNodeDevices("x1a", "abcd") + formatNodeDevices("x2a", "aabbcc") + alignedTemplate + twoMemberGangWithClaims, "x2a x2a", "",
		},
		"the rejection names the request": {
			formatRackNodes("x1a:9") + formatNodeDevices("x1a", "aabc") + alignedTemplate + twoMemberGangWithClaims, "- -", "has 1; its slots are limited by: node(s) could not allocate the claims",
		},
		"a multi-node pool is counted once": {
			formatRackNodes("x1a x1b y2a y2b") + formatBlockDevices("x", "a") + formatBlockDevices("y", "aa") + formatClaimTemplate("gpu", formatGPURequest(1)) + twoMemberGangWithClaims, "y2a y2b", "",
		},
		"kubernetes#138765: both members get halves": {formatRackNodes("x1a:9") + formatNodeDevices("x1a", "aa") + twoOrOneGPUTemplate + twoMemberGangWithClaims, "x1a x1a", ""},
		"halves without a topology constraint": {
			formatRackNodes("x1a:9") + formatNodeDevices("x1a", "aa") + twoOrOneGPUTemplate + gpuClassYAML + formatPodGroup("job", 2, "") +
				podTemplate{gang: "job", spec: podSpecWithTemplateClaim}.formatPods("p", 2), "x1a x1a", "",
		},
	})
}

func TestColocatedMembers(t *testing.T) {
	gangWithSharedClaim := sharedClaimYAML + formatPodGroup("job", 3, "") + podTemplate{gang: "job", spec: podSpecWithSharedClaim}.formatPods("p", 3)
	formatPodsWithBlockAffinity := func(prefix string, count int, labels, matchLabels string) string {
		return podTemplate{gang: "job", labels: labels, spec: formatPodAffinity("podAffinity", "block", matchLabels)}.formatPods(prefix, count)
	}
	leader := podTemplate{gang: "job", labels: "role: leader"}.formatPods("leader", 1)
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"kubernetes#137617, #140087: a node-local claim": {
			formatRackNodes("x1a:2 x1b:3 x1c:9") + formatNodeDevices("x1a", "a") + formatNodeDevices("x1b", "a") + gangWithSharedClaim, "x1b x1b x1b", "",
		},
		"a multi-node claim":                         {formatRackNodes("x1a:2 y1a y2a y3a") + formatBlockDevices("x", "a") + formatBlockDevices("y", "a") + gangWithSharedClaim, "y1a y2a y3a", ""},
		"a claim that no node with enough slots has": {formatRackNodes("x1a:2 x1b:9") + formatNodeDevices("x1a", "a") + gangWithSharedClaim, "- - -", "needs 3 slots in one node"},
		"affinity among replicas":                    {formatRackNodes("x1a:2 y1a y2a y3a") + formatPodGroup("job", 3, "") + formatPodsWithBlockAffinity("p", 3, "app: job", "app: job"), "y1a y2a y3a", ""},
		"workers before their leader":                {formatRackNodes("x1a:2 y1a:3") + formatPodGroup("job", 3, "") + formatPodsWithBlockAffinity("worker", 2, "", "role: leader") + leader, "y1a y1a y1a", ""},
		"a chain in one domain": {
			formatRackNodes("x1a:3") + formatPodGroup("job", 3, "") + formatPodsWithBlockAffinity("a", 1, "", "role: b") + formatPodsWithBlockAffinity("b", 1, "role: b", "role: leader") + leader, "x1a x1a x1a", "",
		},
		"two independent sets": {
			formatRackNodes("x1a:2 y1a:3") + formatPodGroup("job", 5, "") + formatPodsWithBlockAffinity("a", 3, "set: a", "set: a") + formatPodsWithBlockAffinity("b", 2, "set: b", "set: b"),
			"y1a y1a y1a x1a x1a", "",
		},
		"a running pod also satisfies the affinity": {
			formatRackNodes("x1a:2 y1a:2") + formatPodGroup("job", 3, "") + formatPodsWithBlockAffinity("worker", 2, "", "role: leader") + leader +
				podTemplate{labels: "role: leader", spec: "nodeName: x1a"}.formatPods("other", 1), "x1a y1a y1a", "",
		},
	})
}

func TestPodGroupClaim(t *testing.T) {
	const memberCount = resourceapi.ResourceClaimReservedForMaxSize + 1
	yaml := formatNode("a", "", "pods: 9, cpu: 9") + formatNode("b", "", "pods: 999, cpu: 999") + formatNodeDevices("a", "a") + formatNodeDevices("b", "a") +
		gpuClassYAML + formatClaimTemplate("gpu", formatGPURequest(1)) + nativeGroupTemplate{minCount: memberCount, spec: podSpecWithTemplateClaim}.formatGroup("job")
	simulator, pending := loadSimulator(t, yaml+podTemplate{nativeGroup: "job", spec: podSpecWithTemplateClaim}.formatPods("p", memberCount)+
		podTemplate{spec: "nodeSelector: {kubernetes.io/hostname: b}, " + podSpecWithTemplateClaim}.formatPods("other", 1))
	results := simulator.Place(t.Context(), pending, placement.Options{}).Results
	require.Equal(t, strings.Repeat("b ", memberCount)+"-", formatResultNodes(t, results))
	claim := results[memberCount-1].Written[0].(*resourceapi.ResourceClaim)
	require.Equal(t, results[0].Written[0], claim)
	require.Len(t, claim.Status.ReservedFor, 1)
	require.Equal(t, "podgroups", claim.Status.ReservedFor[0].Resource)

	// The allocation ends with the PodGroup, not with its pods.
	for _, pod := range pending[:memberCount] {
		simulator.Cluster().Remove(pod)
	}
	require.False(t, simulator.Place(t.Context(), pending[memberCount:], placement.Options{}).AllPlaced())
	simulator.Cluster().Remove(manifest.Of[*schedulingv1beta1.PodGroup](decodeManifests(t, yaml))[0])
	require.True(t, simulator.Place(t.Context(), pending[memberCount:], placement.Options{}).AllPlaced())
}

// KAI-Scheduler#1217.
func TestGPUCliqueFitsGangAfterLargerGangsAreRejected(t *testing.T) {
	yaml := gpuClassYAML + formatClaimTemplate("gpu", "requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 4}}]") +
		formatClaimTemplate("channel", formatGPURequest(1))
	for i := range 18 {
		name := fmt.Sprint("n", i)
		yaml += formatNode(name, "nvidia.com/gpu.clique: c", "pods: 9, cpu: 9") + formatNodeDevices(name, "aaaac")
	}
	for _, gang := range []struct {
		name        string
		memberCount int
	}{{"large", 19}, {"larger", 20}, {"job", 16}} {
		yaml += nativeGroupTemplate{minCount: gang.memberCount, topologyKey: "nvidia.com/gpu.clique"}.formatGroup(gang.name) + podTemplate{
			nativeGroup: gang.name, spec: "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}, {name: channel, resourceClaimTemplateName: channel}]",
		}.formatPods(gang.name+"-", gang.memberCount)
	}
	simulator, pending := loadSimulator(t, yaml)
	for _, result := range simulator.Place(t.Context(), pending, placement.Options{}).Results {
		require.Equal(t, strings.HasPrefix(result.Pod.Name, "job-"), result.Node != "", result.Pod.Name)
	}
}
