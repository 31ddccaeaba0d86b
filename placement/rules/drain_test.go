package rules_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const (
	twoNodesYAML = `
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {zone: one}}, status: {allocatable: {cpu: 4, pods: 9, koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100}}}
---
{apiVersion: v1, kind: Node, metadata: {name: b, labels: {zone: two}}, status: {allocatable: {cpu: 4, pods: 9, koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100}}}
`
	ownedByReplicaSet = "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: rs, uid: rs, controller: true}]"
)

// formatRunningPod returns a document for a pod on node a, whose UID is its name.
func formatRunningPod(name, metadata, spec, status string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + ", uid: " + name + ", " + metadata + "}, spec: {nodeName: a, " + spec + "}, status: {" + status + "}}\n"
}

func loadDrainSimulator(t *testing.T, text string) *placement.Simulator {
	t.Helper()
	objects, err := manifest.Decode("test.yaml", strings.NewReader(text))
	require.NoError(t, err)
	cluster, err := rules.NewCluster()
	require.NoError(t, err)
	_, err = cluster.Load(objects, time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC))
	require.NoError(t, err)
	return placement.NewSimulator(cluster)
}

func TestDrainNamesItsBlocker(t *testing.T) {
	formatAnnotatedPod := func(annotation, status string) string {
		return formatRunningPod("p", ownedByReplicaSet+", annotations: {"+annotation+"}", "", status)
	}
	formatBudget := func(name, spec, disruptionsAllowed string) string {
		return "---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: " + name + "}, spec: {selector: {}, " + spec + "}, status: {disruptionsAllowed: " + disruptionsAllowed + "}}\n"
	}
	formatGang := func(minCount, extraSpecFields string) string {
		formatMember := func(name string) string {
			return formatRunningPod(name, ownedByReplicaSet, "schedulingGroup: {podGroupName: g}", "")
		}
		return "---\n{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: g}, spec: {schedulingPolicy: {gang: {minCount: " + minCount + "}}, " + extraSpecFields + "}}\n" +
			formatMember("p") + strings.Replace(formatMember("q"), "nodeName: a", "nodeName: b", 1)
	}
	formatPodWithZonalVolume := func(zone string) string {
		return formatRunningPod("p", ownedByReplicaSet, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]", "") + `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {volumeName: disk}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [` + zone + `]}]}]}}}}
`
	}
	const safeToEvict, startedAnHourAgo = "cluster-autoscaler.kubernetes.io/safe-to-evict: ", `startTime: "2027-01-01T11:00:00Z"`
	twoPods := formatAnnotatedPod("", "") + formatRunningPod("q", ownedByReplicaSet, "", "")
	for name, test := range map[string]struct{ input, expectedCode, expectedText string }{
		"no controller":         {formatRunningPod("p", "", "", ""), placement.CodeNoController, "default/p"},
		"safe without one":      {input: formatRunningPod("p", "annotations: {"+safeToEvict+`"true"}`, "", "")},
		"not safe":              {formatAnnotatedPod(safeToEvict+`"false"`, ""), placement.CodeDoNotDisrupt, "safe-to-evict"},
		"do-not-disrupt":        {formatAnnotatedPod(`karpenter.sh/do-not-disrupt: "true"`, ""), placement.CodeDoNotDisrupt, "do-not-disrupt"},
		"duration running":      {formatAnnotatedPod("karpenter.sh/do-not-disrupt: 2h", startedAnHourAgo), placement.CodeDoNotDisrupt, "2h"},
		"duration passed":       {input: formatAnnotatedPod("karpenter.sh/do-not-disrupt: 30m", startedAnHourAgo)},
		"budget sufficient":     {input: twoPods + formatBudget("pdb", "", "2")},
		"budget too small":      {twoPods + formatBudget("pdb", "", "1"), placement.CodeDisruptionBudget, "default/q would be disruption 2 under PodDisruptionBudget pdb"},
		"two budgets":           {twoPods + formatBudget("first", "", "9") + formatBudget("second", "", "9"), placement.CodeDisruptionBudget, "first and second"},
		"unready pod":           {input: formatAnnotatedPod("", `conditions: [{type: Ready, status: "False"}]`) + formatBudget("pdb", "unhealthyPodEvictionPolicy: AlwaysAllow", "0")},
		"gang at its minimum":   {formatGang("2", ""), placement.CodeGroupDisrupted, "gang default/g"},
		"surplus gang member":   {input: formatGang("1", "")},
		"gang evicted together": {formatGang("1", "disruptionMode: {all: {}}"), placement.CodeGroupDisrupted, "as a whole"},
		"volume in one zone":    {formatPodWithZonalVolume("one"), placement.CodeNoNode, "PersistentVolume disk"},
		"volume in either zone": {input: formatPodWithZonalVolume("one, two")},
		"only one order fits": {
			input: formatRunningPod("large", ownedByReplicaSet, "containers: [{name: c, resources: {requests: {cpu: 3}}}]", "") +
				formatRunningPod("selective", ownedByReplicaSet, "nodeSelector: {zone: two}, containers: [{name: c, resources: {requests: {cpu: 2}}}]", "") +
				"---\n{apiVersion: v1, kind: Node, metadata: {name: c}, status: {allocatable: {cpu: 3, pods: 9}}}\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := loadDrainSimulator(t, twoNodesYAML+test.input)
			outcome, err := s.Drain(t.Context(), "a", placement.Options{})
			require.NoError(t, err)
			require.Equal(t, test.expectedCode, outcome.DrainBlocker.Code, outcome.DrainBlocker)
			require.Contains(t, outcome.DrainBlocker.String(), test.expectedText)
			require.Equal(t, test.expectedCode == "", outcome.AllPlaced())
			require.Equal(t, test.expectedCode == "", s.Cluster().Node("a") == nil)
		})
	}

	s := loadDrainSimulator(t, strings.Replace(twoNodesYAML, "name: a,", `name: a, annotations: {karpenter.sh/do-not-disrupt: "true"},`, 1))
	outcome, err := s.CanDrain(t.Context(), "a", placement.Options{})
	require.NoError(t, err)
	require.False(t, outcome.AllPlaced(), "an empty node can be protected")
}

// formatClaimCluster returns two nodes with one device each, and a pod p to whose claim p-gpu
// that of node a is allocated. claimSource is the rest of its entry in spec.resourceClaims.
func formatClaimCluster(podMetadata, claimSource, reservedFor string) string {
	var claimAnnotations string
	if strings.HasPrefix(claimSource, "resourceClaimTemplateName") {
		claimAnnotations = "resource.kubernetes.io/pod-claim-name: gpu"
	}
	text := twoNodesYAML + formatRunningPod("p", podMetadata, "resourceClaims: [{name: gpu, "+claimSource+"}]",
		"resourceClaimStatuses: [{name: gpu, resourceClaimName: p-gpu}]") + `---
{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: p-gpu, annotations: {` + claimAnnotations + `}}
spec: {devices: {requests: [{name: r, exactly: {deviceClassName: gpu}}]}}
status:
  reservedFor: [` + reservedFor + `]
  allocation:
    devices: {results: [{request: r, driver: example.com, pool: a, device: gpu}]}
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}
`
	for _, node := range []string{"a", "b"} {
		text += strings.ReplaceAll(`---
{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: NODE}, spec: {driver: example.com, nodeName: NODE, pool: {name: NODE, generation: 1, resourceSliceCount: 1}, devices: [{name: gpu}]}}
`, "NODE", node)
	}
	return text
}

const podConsumerReferenceYAML = "{resource: pods, name: p, uid: p}"

func TestDrainReallocatesClaims(t *testing.T) {
	for name, test := range map[string]struct{ claimSource, reservedFor string }{
		"missing template":             {"resourceClaimTemplateName: gone", podConsumerReferenceYAML},
		"named claim":                  {"resourceClaimName: p-gpu", podConsumerReferenceYAML},
		"named claim with no consumer": {"resourceClaimName: p-gpu", ""},
		"named claim with another UID": {"resourceClaimName: p-gpu", "{resource: pods, name: p, uid: other}"},
	} {
		t.Run(name, func(t *testing.T) {
			s := loadDrainSimulator(t, formatClaimCluster(ownedByReplicaSet, test.claimSource, test.reservedFor))
			outcome, err := s.Drain(t.Context(), "a", placement.Options{})
			require.NoError(t, err)
			require.True(t, outcome.AllPlaced(), outcome.DrainBlocker)
			require.Equal(t, "b", outcome.Results[0].Written[0].(*resourceapi.ResourceClaim).Status.Allocation.Devices.Results[0].Pool)
			inventory, _ := rules.ForkInventory(s.Cluster())
			require.Equal(t, []allocator.PoolName{{Driver: "example.com", Pool: "b"}}, inventory.ListPools())
		})
	}
}

func TestDrainKeepsAClaimWithAnotherConsumerAllocated(t *testing.T) {
	s := loadDrainSimulator(t, formatClaimCluster(ownedByReplicaSet, "resourceClaimName: p-gpu", "{resource: pods, name: other, uid: other}"))
	outcome, err := s.Drain(t.Context(), "a", placement.Options{})
	require.NoError(t, err)
	require.Equal(t, placement.CodeNoNode, outcome.DrainBlocker.Code)
	require.Contains(t, outcome.DrainBlocker.String(), "1 node(s) were excluded as drained or cordoned")
}

func TestAddNodeFromTemplateAllocatesDaemonSetClaimWithoutClaimTemplate(t *testing.T) {
	ownedByDaemonSet := strings.Replace(ownedByReplicaSet, "ReplicaSet", "DaemonSet", 1)
	cluster := loadDrainSimulator(t, formatClaimCluster(ownedByDaemonSet, "resourceClaimTemplateName: gone", podConsumerReferenceYAML)).Cluster()
	template, err := cluster.NewNodeTemplate("a")
	require.NoError(t, err)
	require.NoError(t, cluster.AddNodeFromTemplate(t.Context(), template, "copy"))
	var pools []string
	for _, claim := range rules.ListAllocatedClaims(cluster) {
		pools = append(pools, claim.Status.Allocation.Devices.Results[0].Pool)
	}
	require.ElementsMatch(t, []string{"a", "copy"}, pools)
}

func TestDrainAndAddNodeFromTemplateDropOldAllocations(t *testing.T) {
	const deviceAllocatedKey, resourceStatusKey = "scheduling.koordinator.sh/device-allocated", "scheduling.koordinator.sh/resource-status"
	text := twoNodesYAML + formatRunningPod("p",
		ownedByReplicaSet+`, annotations: {`+deviceAllocatedKey+`: '{"gpu":[{"minor":3,"resources":{"koordinator.sh/gpu-core":"100","koordinator.sh/gpu-memory-ratio":"100"}}]}', `+resourceStatusKey+`: '{"cpuset":"0-1"}'}`,
		"containers: [{name: c, resources: {limits: {koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100}}}]", "") + `---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Device
metadata: {name: a}
spec:
  devices: [{type: gpu, minor: 3, health: true, resources: {koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100, koordinator.sh/gpu-memory: 16Gi}}]
`
	s := loadDrainSimulator(t, text)
	template, err := s.Cluster().NewNodeTemplate("a")
	require.NoError(t, err)
	require.NoError(t, s.Cluster().AddNodeFromTemplate(t.Context(), template, "copy"))
	require.ErrorContains(t, s.Cluster().AddNodeFromTemplate(t.Context(), template, "copy"), "exists")
	outcome, err := s.Drain(t.Context(), "a", placement.Options{Accept: func(node *placement.Node) bool { return node.Name() == "copy" }})
	require.NoError(t, err)
	require.True(t, outcome.AllPlaced(), outcome.DrainBlocker)
	require.Empty(t, outcome.Results[0].Pod.Annotations)
	require.Contains(t, s.Cluster().Pod("p").Object.Annotations[deviceAllocatedKey], `"minor":3`)
	require.NotContains(t, s.Cluster().Pod("p").Object.Annotations, resourceStatusKey)
	require.Empty(t, s.Cluster().ListNodeObjects("a"))
}
