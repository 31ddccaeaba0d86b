package rules_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// Manifests of the hierarchy block, rack, node.
const (
	kueueTopologyYAML = `
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: Topology, metadata: {name: default},
 spec: {levels: [{nodeLabel: block}, {nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}}`
	networkTopologyYAML = `
---
{apiVersion: scheduling.koordinator.sh/v1alpha1, kind: ClusterNetworkTopology, metadata: {name: default}, spec: {networkTopologySpec: [
 {topologyLayer: NodeTopologyLayer, parentTopologyLayer: Rack}, {topologyLayer: Block, labelKey: [spine, block]},
 {topologyLayer: Rack, parentTopologyLayer: Block, labelKey: [rack]}]}}`
	gpuClassYAML = "\n---\n{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}}"
)

// formatRackNodes returns a node for each field of namesAndCPUCounts. "x1a:4" is the node x1a with 4 CPUs
// in block x and rack 1, and the count defaults to 1.
func formatRackNodes(namesAndCPUCounts string) (yaml string) {
	for entry := range strings.FieldsSeq(namesAndCPUCounts) {
		name, cpus, _ := strings.Cut(entry, ":")
		yaml += formatNode(name, fmt.Sprintf("block: %q, rack: %q", name[:1], name[1:2]), "pods: 110, cpu: "+cmp.Or(cpus, "1"))
	}
	return yaml
}

func formatNode(name, labels, allocatable string) string {
	return fmt.Sprintf("\n---\n{apiVersion: v1, kind: Node, metadata: {name: %q, labels: {kubernetes.io/hostname: %[1]q, %s}}, status: {allocatable: {%s}}}", name, labels, allocatable)
}

// A podTemplate has YAML fields without their braces. cpu defaults to 1.
type podTemplate struct{ gang, nativeGroup, cpu, labels, annotations, spec string }

// formatPods returns count pods, named namePrefix plus the index. "$i" in a field is the index.
func (p podTemplate) formatPods(namePrefix string, count int) (yaml string) {
	labels, spec := p.labels, p.spec
	if p.gang != "" {
		labels = "scheduling.x-k8s.io/pod-group: " + p.gang + ", " + labels
	}
	if p.nativeGroup != "" {
		spec = "schedulingGroup: {podGroupName: " + p.nativeGroup + "}, " + spec
	}
	for i := range count {
		pod := fmt.Sprintf("\n---\n{apiVersion: v1, kind: Pod, metadata: {name: %s%d, labels: {%s}, annotations: {%s}}, "+
			"spec: {containers: [{name: c, resources: {requests: {cpu: %s}}}], %s}}", namePrefix, i, labels, p.annotations, cmp.Or(p.cpu, "1"), spec)
		yaml += strings.ReplaceAll(pod, "$i", fmt.Sprint(i))
	}
	return yaml
}

func (p podTemplate) withSpec(spec string) podTemplate {
	p.spec = spec + ", " + p.spec
	return p
}

func formatPodGroup(name string, minCount int, annotations string) string {
	return fmt.Sprintf("\n---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: %s, annotations: {%s}}, spec: {minMember: %d}}", name, annotations, minCount)
}

func formatNetworkTopologyAnnotation(layerConstraints string) string {
	return `gang.scheduling.koordinator.sh/network-topology-spec: '{"gatherStrategy": [` + layerConstraints + `]}'`
}

// formatKueueAnnotations prefixes the keys of "key: value, ...".
func formatKueueAnnotations(unprefixedAnnotations string) string {
	return "kueue.x-k8s.io/podset-" + strings.ReplaceAll(unprefixedAnnotations, ", ", ", kueue.x-k8s.io/podset-")
}

// A nativeGroupTemplate has the basic policy if minCount is 0.
type nativeGroupTemplate struct {
	isComposite               bool
	minCount                  int
	topologyKey, parent, spec string
}

func (g nativeGroupTemplate) formatGroup(name string) string {
	kind := "PodGroup"
	minField := "minCount"
	policy := "basic: {}"
	if g.isComposite {
		kind, minField = "CompositePodGroup", "minGroupCount"
	}
	if g.minCount > 0 {
		policy = fmt.Sprintf("gang: {%s: %d}", minField, g.minCount)
	}
	spec := "schedulingPolicy: {" + policy + "}, "
	if g.topologyKey != "" {
		spec += "schedulingConstraints: {topology: [{key: " + g.topologyKey + "}]}, "
	}
	if g.parent != "" {
		spec += "parentCompositePodGroupName: " + g.parent + ", "
	}
	return fmt.Sprintf("\n---\n{apiVersion: scheduling.k8s.io/v1beta1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec+g.spec)
}

// formatGroupAndMembers returns a native PodGroup with memberCount pods of 1 CPU.
func (g nativeGroupTemplate) formatGroupAndMembers(name string, memberCount int) string {
	return g.formatGroup(name) + podTemplate{nativeGroup: name}.formatPods(name, memberCount)
}

// formatDevicePool returns a pool with one device for each character of pcieRootByDevice, which
// is its PCIe root.
func formatDevicePool(pool, nodeSelection, pcieRootByDevice string) string {
	var devices string
	for i, root := range pcieRootByDevice {
		devices += fmt.Sprintf("{name: d%d, attributes: {resource.kubernetes.io/pcieRoot: {string: r%c}}}, ", i, root)
	}
	return fmt.Sprintf("\n---\n{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: %s}, "+
		"spec: {driver: gpu.example.com, pool: {name: %[1]s, resourceSliceCount: 1}, %s, devices: [%s]}}", pool, nodeSelection, devices)
}

func formatNodeDevices(node, pcieRootByDevice string) string {
	return formatDevicePool(node, "nodeName: "+node, pcieRootByDevice)
}

func formatBlockDevices(block, pcieRootByDevice string) string {
	return formatDevicePool("block-"+block, "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: block, operator: In, values: ['"+block+"']}]}]}", pcieRootByDevice)
}

func formatClaimTemplate(name, devices string) string {
	return "\n---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: " + name + "}, spec: {spec: {devices: {" + devices + "}}}}"
}

func formatGPURequest(count int) string {
	return fmt.Sprintf("requests: [{name: gpu, exactly: {deviceClassName: gpu, count: %d}}]", count)
}

func formatPodAffinity(kind, topologyKey, matchLabels string) string {
	return fmt.Sprintf("affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: %s, labelSelector: {matchLabels: {%s}}}]}}", kind, topologyKey, matchLabels)
}

func decodeManifests(t *testing.T, yaml string) []runtime.Object {
	t.Helper()
	objects, err := manifest.Decode("test", strings.NewReader(yaml))
	require.NoError(t, err)
	return objects
}

func loadSimulator(t *testing.T, yaml string) (*placement.Simulator, []*corev1.Pod) {
	t.Helper()
	cluster, err := rules.NewCluster()
	require.NoError(t, err)
	pending, err := cluster.Load(decodeManifests(t, yaml), time.Time{})
	require.NoError(t, err)
	return placement.NewSimulator(cluster), pending
}

// formatResultNodes returns the node of each result, or "-".
func formatResultNodes(t *testing.T, results []placement.Result) string {
	t.Helper()
	var nodes []string
	for _, result := range results {
		require.NoError(t, result.Err)
		require.Empty(t, result.Unchecked)
		nodes = append(nodes, cmp.Or(result.Node, "-"))
	}
	return strings.Join(nodes, " ")
}

// A topologyCase lists the node of each pending pod, and a part of the last pod's rejection.
type topologyCase struct{ yaml, expectedNodes, expectedRejectionSubstring string }

// runTopologyCases also checks that reversing the input places as many pods.
func runTopologyCases(t *testing.T, options placement.Options, cases map[string]topologyCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			simulator, pending := loadSimulator(t, c.yaml)
			simulator.Fork()
			results := simulator.Place(t.Context(), pending, options).Results
			rejection := fmt.Sprint(results[len(results)-1].Refusal)
			require.Equal(t, c.expectedNodes, formatResultNodes(t, results), rejection)
			require.Contains(t, rejection, c.expectedRejectionSubstring)
			require.Less(t, len(rejection), 1000)

			require.NoError(t, simulator.Revert())
			slices.Reverse(pending)
			reversed := formatResultNodes(t, simulator.Place(t.Context(), pending, options).Results)
			require.Equal(t, strings.Count(c.expectedNodes, "-"), strings.Count(reversed, "-"), reversed)
		})
	}
}
