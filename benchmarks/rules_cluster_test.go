package benchmarks

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

var rulesClusterTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// A ruleScenario is a cluster in which one rule, or two cooperating rules, applies.
type ruleScenario struct {
	name string
	// buildObjectsAndUpdateNodes returns the scenario's objects. It may change the nodes.
	buildObjectsAndUpdateNodes func(tb testing.TB, nodes []*corev1.Node) []runtime.Object
	// configurePod sets the requests, affinity, labels or annotations that make the scenario's rule
	// apply to a pod of the workload workloadIndex.
	configurePod func(pod *corev1.Pod, workloadIndex int)
	// addWholeNodeRequest adds a request that only an empty node satisfies.
	addWholeNodeRequest func(pod *corev1.Pod, workloadIndex int)
}

var ruleScenarios = []ruleScenario{
	{name: "standard", configurePod: requestPreferredNodeAffinity},
	{name: "topology", configurePod: requestAntiAffinityAndSpread},
	{name: "claims", buildObjectsAndUpdateNodes: newGPUSlices, configurePod: requestClaim("gpus", 3), addWholeNodeRequest: requestClaim("all", 1)},
	{name: "numa", buildObjectsAndUpdateNodes: buildTopologiesAndLabelNodes, configurePod: requestExclusiveCPUs},
	{name: "deviceshare", buildObjectsAndUpdateNodes: buildGPUDevicesAndSetAllocatable, configurePod: requestGPUShare, addWholeNodeRequest: requestAllGPUs},
	{name: "numa+deviceshare", buildObjectsAndUpdateNodes: combineObjectGenerators(buildTopologiesAndLabelNodes, buildGPUDevicesAndSetAllocatable), configurePod: combinePodConfigurators(requestExclusiveCPUs, requestGPUShare), addWholeNodeRequest: requestAllGPUs},
	{name: "loadaware", buildObjectsAndUpdateNodes: newNodeMetrics},
	{name: "overcommit", buildObjectsAndUpdateNodes: buildOvercommitObjectsAndLabelNodes, addWholeNodeRequest: func(pod *corev1.Pod, _ int) { setPodRequests(pod, "cpu=128") }},
	{name: "quota", buildObjectsAndUpdateNodes: newQuotas, configurePod: setTeamQuotaLabel, addWholeNodeRequest: combinePodConfigurators(setTeamQuotaLabel, requestAllCPUs)},
	{name: "gang", configurePod: setWorkloadGangAnnotations},
	{name: "reservation", buildObjectsAndUpdateNodes: newReservations},
}

func combineObjectGenerators(all ...func(testing.TB, []*corev1.Node) []runtime.Object) func(testing.TB, []*corev1.Node) []runtime.Object {
	return func(tb testing.TB, nodes []*corev1.Node) (objects []runtime.Object) {
		for _, newObjects := range all {
			objects = append(objects, newObjects(tb, nodes)...)
		}
		return objects
	}
}

func combinePodConfigurators(all ...func(*corev1.Pod, int)) func(*corev1.Pod, int) {
	return func(pod *corev1.Pod, workloadIndex int) {
		for _, request := range all {
			request(pod, workloadIndex)
		}
	}
}

// newPods returns podCount unbound pods in workloads of replicasPerWorkload pods. All
// workloads have different requests.
func (f ruleScenario) newPods(prefix string, podCount, replicasPerWorkload int, configurePod func(*corev1.Pod, int)) (pods []*corev1.Pod) {
	var template *corev1.Pod
	for i := range podCount {
		if workloadIndex := i / replicasPerWorkload; i%replicasPerWorkload == 0 {
			app := fmt.Sprint(prefix, "-", workloadIndex)
			template = placetest.NewPod("", fmt.Sprintf("cpu=%dm,memory=%dMi", 300+workloadIndex%1700, 700+workloadIndex%9000),
				placetest.WithLabels(fmt.Sprintf("app=%s,team=t%d", app, workloadIndex%50)), placetest.WithControllerOwner("ReplicaSet", app))
			template.Annotations = map[string]string{"replicas": fmt.Sprint(min(replicasPerWorkload, podCount-i))}
			if configurePod != nil {
				configurePod(template, workloadIndex)
			}
		}
		pods = append(pods, newPodReplica(template, fmt.Sprint(prefix, "-", i)))
	}
	return pods
}

// newClusterObjects returns nodes of 64 CPUs in seven zones, some tainted, with the
// scenario's objects and one or two running pods each.
func (f ruleScenario) newClusterObjects(tb testing.TB, nodeCount int) (objects []runtime.Object) {
	rng, nodes := rand.New(rand.NewPCG(uint64(nodeCount), 77)), make([]*corev1.Node, nodeCount)
	for i := range nodes {
		nodes[i] = placetest.NewNode(fmt.Sprintf("node-%05d", i), "cpu=64,memory=256Gi", fmt.Sprint("zone=z", rng.IntN(7)), fmt.Sprint("pool=p", rng.IntN(12)))
		if rng.IntN(8) == 0 {
			nodes[i].Spec.Taints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectPreferNoSchedule}}
		}
		objects = append(objects, nodes[i])
	}
	if f.buildObjectsAndUpdateNodes != nil {
		objects = append(objects, f.buildObjectsAndUpdateNodes(tb, nodes)...)
	}
	// The running pods' allocations are recorded in annotations and claims, as by a
	// scheduler.
	running := f.newPods("running", nodeCount*3/2, 25, f.configurePod)
	outcome := placement.NewSimulator(loadRulesCluster(tb, objects)).Place(tb.Context(), running, placement.Options{FirstFit: true, NoHints: true})
	for _, r := range outcome.Results {
		require.NotEmpty(tb, r.Node, "%v %v", r.Refusal, r.Err)
		r.Pod.Spec.NodeName = r.Node
		if r.Annotations != nil {
			r.Pod.Annotations = r.Annotations
		}
		objects = append(append(objects, r.Pod), r.Written...)
	}
	return objects
}

func loadRulesCluster(tb testing.TB, objects []runtime.Object) *placement.Cluster {
	cluster, err := rules.NewCluster()
	require.NoError(tb, err)
	_, err = cluster.Load(objects, rulesClusterTime)
	require.NoError(tb, err)
	return cluster
}

func decodeFormattedObject(tb testing.TB, format string, args ...any) runtime.Object {
	objects, err := manifest.Decode("benchmark", strings.NewReader("{"+fmt.Sprintf(format, args...)+"}"))
	require.NoError(tb, err)
	return objects[0]
}

// copyForEachNode gives each node a copy, under its name, of one of the templates.
func copyForEachNode(nodes []*corev1.Node, templates ...runtime.Object) (objects []runtime.Object) {
	for i, node := range nodes {
		obj := templates[i%len(templates)].DeepCopyObject()
		obj.(metav1.Object).SetName(node.Name)
		objects = append(objects, obj)
	}
	return objects
}

func setPodRequests(pod *corev1.Pod, requests string) {
	for name, amount := range placetest.ParseResources(requests) {
		pod.Spec.Containers[0].Resources.Requests[name] = amount
	}
}

func requestAllCPUs(pod *corev1.Pod, _ int) { setPodRequests(pod, "cpu=64") }

func requestPreferredNodeAffinity(pod *corev1.Pod, workloadIndex int) {
	pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: int32(1 + workloadIndex%100), Preference: corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "pool", Operator: "In", Values: []string{fmt.Sprint("p", workloadIndex%12)}}},
		}}},
	}}
}

func requestAntiAffinityAndSpread(pod *corev1.Pod, _ int) {
	appSelector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Labels["app"]}}
	pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: appSelector}},
	}}
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{TopologyKey: "zone", MaxSkew: 25, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: appSelector}}
}

func newGPUSlices(_ testing.TB, nodes []*corev1.Node) (objects []runtime.Object) {
	hardware := workload.NewCluster(len(nodes), workload.GPUs(8))
	for _, class := range hardware.Classes {
		objects = append(objects, class)
	}
	for _, slice := range hardware.Slices {
		objects = append(objects, slice)
	}
	for i, count := range []int{1, 2, 3, 8} {
		template := &resourceapi.ResourceClaimTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: []string{"gpus-0", "gpus-1", "gpus-2", "all-0"}[i]}}
		template.Spec.Spec = workload.Claim("", workload.Request("gpu", workload.GPUClass, count)).Spec
		objects = append(objects, template)
	}
	return objects
}

func requestClaim(templateNamePrefix string, templateCount int) func(*corev1.Pod, int) {
	return func(pod *corev1.Pod, workloadIndex int) {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new(fmt.Sprint(templateNamePrefix, "-", workloadIndex%templateCount))}}
	}
}

func buildTopologiesAndLabelNodes(tb testing.TB, nodes []*corev1.Node) []runtime.Object {
	var cpus []map[string]int
	for id := range 64 {
		cpus = append(cpus, map[string]int{"id": id, "core": id % 32, "socket": id % 32 / 16, "node": id % 32 / 16})
	}
	detail, err := json.Marshal(map[string]any{"detail": cpus})
	require.NoError(tb, err)
	for _, node := range nodes {
		node.Labels["node.koordinator.sh/numa-topology-policy"] = "Restricted"
	}
	const zone = "type: Node, resources: [{name: cpu, allocatable: 32}, {name: memory, allocatable: 128Gi}]"
	return copyForEachNode(nodes, decodeFormattedObject(tb, `apiVersion: topology.node.k8s.io/v1alpha1, kind: NodeResourceTopology,
		metadata: {name: t, annotations: {node.koordinator.sh/cpu-topology: '%s'}}, zones: [{name: node-0, %s}, {name: node-1, %[2]s}]`, detail, zone))
}

func requestExclusiveCPUs(pod *corev1.Pod, workloadIndex int) {
	pod.Labels["koordinator.sh/qosClass"] = "LSR"
	setPodRequests(pod, fmt.Sprint("cpu=", 2+2*(workloadIndex%5)))
}

func buildGPUDevicesAndSetAllocatable(tb testing.TB, nodes []*corev1.Node) []runtime.Object {
	var devices []string
	for i := range 8 {
		devices = append(devices, fmt.Sprintf(`{type: gpu, minor: %d, health: true, topology: {nodeID: %d, pcieID: p%d},
			resources: {koordinator.sh/gpu-core: 100, koordinator.sh/gpu-memory-ratio: 100, koordinator.sh/gpu-memory: 80Gi}}`, i, i/4, i/2))
	}
	all := placetest.ParseResources("koordinator.sh/gpu=800")
	for _, node := range nodes {
		node.Status.Allocatable["koordinator.sh/gpu"] = all["koordinator.sh/gpu"]
	}
	return copyForEachNode(nodes, decodeFormattedObject(tb, "apiVersion: scheduling.koordinator.sh/v1alpha1, kind: Device, metadata: {name: d}, spec: {devices: [%s]}", strings.Join(devices, ",")))
}

func requestGPUShare(pod *corev1.Pod, workloadIndex int) {
	setPodRequests(pod, fmt.Sprint("koordinator.sh/gpu=", []int{10 + workloadIndex%80, 100, 200}[workloadIndex%3]))
}

func requestAllGPUs(pod *corev1.Pod, _ int) { setPodRequests(pod, "koordinator.sh/gpu=800") }

func newNodeMetrics(tb testing.TB, nodes []*corev1.Node) []runtime.Object {
	var reports []runtime.Object
	for i := range 23 {
		reports = append(reports, decodeFormattedObject(tb, `apiVersion: slo.koordinator.sh/v1alpha1, kind: NodeMetric, metadata: {name: m},
			status: {updateTime: "%s", nodeMetric: {nodeUsage: {resources: {cpu: %d, memory: %dGi}}}}`, rulesClusterTime.Format(time.RFC3339), 1+i*7%23, 10+5*i))
	}
	return copyForEachNode(nodes, reports...)
}

func buildOvercommitObjectsAndLabelNodes(tb testing.TB, nodes []*corev1.Node) (objects []runtime.Object) {
	for _, node := range nodes {
		node.Labels["katalyst.kubewharf.io/overcommit_node_pool"] = node.Labels["pool"]
	}
	for pool := range 12 {
		objects = append(objects, decodeFormattedObject(tb, `apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1, kind: NodeOvercommitConfig,
			metadata: {name: p%d}, spec: {nodeOvercommitSelectorVal: p%[1]d, resourceOvercommitRatio: {cpu: "2"}}`, pool))
	}
	return append(objects, copyForEachNode(nodes, decodeFormattedObject(tb, `apiVersion: node.katalyst.kubewharf.io/v1alpha1, kind: CustomNodeResource,
		metadata: {name: c, annotations: {katalyst.kubewharf.io/overcommit_cpu_manager: static}}`))...)
}

// newQuotas gives each of 50 teams an equal min, and the whole cluster as max.
func newQuotas(tb testing.TB, nodes []*corev1.Node) (objects []runtime.Object) {
	for team := range 50 {
		objects = append(objects, decodeFormattedObject(tb, `apiVersion: scheduling.sigs.k8s.io/v1alpha1, kind: ElasticQuota, metadata: {namespace: t%d, name: t%[1]d},
			spec: {min: {cpu: %d, memory: %dGi}, max: {cpu: %d, memory: %dGi}}`, team, len(nodes), 4*len(nodes), 64*len(nodes), 256*len(nodes)))
	}
	return objects
}

func setTeamQuotaLabel(pod *corev1.Pod, _ int) {
	pod.Labels["quota.scheduling.koordinator.sh/name"] = pod.Labels["team"]
}

func setWorkloadGangAnnotations(pod *corev1.Pod, _ int) {
	pod.Annotations["gang.scheduling.koordinator.sh/name"] = pod.Labels["app"]
	pod.Annotations["gang.scheduling.koordinator.sh/min-available"] = pod.Annotations["replicas"]
}

// newReservations reserves 16 CPUs on every fifth node, each for one of the
// even-numbered pending workloads below 50.
func newReservations(tb testing.TB, nodes []*corev1.Node) (objects []runtime.Object) {
	for i := 0; i < len(nodes); i += 5 {
		objects = append(objects, decodeFormattedObject(tb, `apiVersion: scheduling.koordinator.sh/v1alpha1, kind: Reservation,
			metadata: {name: r%d, uid: r%[1]d, creationTimestamp: "%s"},
			spec: {allocateOnce: false, owners: [{labelSelector: {matchLabels: {app: pending-%d}}}], template: {spec: {containers: [{name: c, resources: {requests: {cpu: 16}}}]}}},
			status: {phase: Available, nodeName: %s, allocatable: {cpu: 16}}`, i, rulesClusterTime.Format(time.RFC3339), i/5%25*2, nodes[i].Name))
	}
	return objects
}
