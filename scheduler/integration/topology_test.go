package integration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

const (
	blockLabel = "example.com/block"
	rackLabel  = "example.com/rack"

	topologyManifests = `
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: ClusterNetworkTopology
metadata: {name: default}
spec:
  networkTopologySpec:
  - {topologyLayer: BlockLayer, labelKey: [example.com/block]}
  - {topologyLayer: RackLayer, parentTopologyLayer: BlockLayer, labelKey: [example.com/rack]}
  - {topologyLayer: NodeTopologyLayer, parentTopologyLayer: RackLayer}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata: {name: default}
spec:
  levels: [{nodeLabel: example.com/block}, {nodeLabel: example.com/rack}, {nodeLabel: kubernetes.io/hostname}]
`
)

// A topologyCluster gives each subtest nodes and pods of its own on one scheduler.
type topologyCluster struct {
	*testcluster.Cluster
	// nodePoolName is the prefix of all names, and the label that restricts pods to the nodes.
	nodePoolName string
}

// createNodes creates a node with cpusPerNode CPUs for each name of the form BLOCK-RACK-NODE.
func (c topologyCluster) createNodes(cpusPerNode int, names ...string) {
	for _, name := range names {
		node, parts := testcluster.NewNode(c.nodePoolName+"-"+name, fmt.Sprint("cpu=", cpusPerNode)), strings.Split(name, "-")
		node.Labels["pool"] = c.nodePoolName
		node.Labels[blockLabel] = c.nodePoolName + "-" + parts[0]
		node.Labels[rackLabel] = c.nodePoolName + "-" + parts[0] + "-" + parts[1]
		c.Create(node)
	}
}

// newMembers returns pods with one CPU and a rank, in the gang POOL-NAME.
func (c topologyCluster) newMembers(name string, count int) []*corev1.Pod {
	pods := newGangMembers(c.nodePoolName+"-"+name, count, "cpu=1")
	for rank, pod := range pods {
		pod.Spec.NodeSelector = map[string]string{"pool": c.nodePoolName}
		pod.Annotations[networktopology.AnnotationPodRank] = fmt.Sprint(rank)
	}
	return pods
}

// createGang creates pods, and then their PodGroup. Unless requiredLevelName is empty, the gang must gather in it.
func (c topologyCluster) createGang(name, requiredLevelName string, pods []*corev1.Pod) {
	group := newPodGroup(c.nodePoolName+"-"+name, int32(len(pods)))
	if requiredLevelName != "" {
		group.Annotations = map[string]string{networktopology.AnnotationSpec: `{"gatherStrategy": [{"layer": "` + requiredLevelName + `", "strategy": "MustGather"}]}`}
	}
	testcluster.CreateAll(c.Cluster, pods)
	c.Create(group)
}

// waitForBoundNodeNames returns the nodes of pods without the pool's prefix, separated by spaces.
func (c topologyCluster) waitForBoundNodeNames(pods ...*corev1.Pod) string {
	var nodes []string
	for _, pod := range pods {
		nodes = append(nodes, strings.TrimPrefix(c.WaitUntilBound(pod), c.nodePoolName+"-"))
	}
	return strings.Join(nodes, " ")
}

// waitForNodesInCache returns once the scheduler has every node that was created before.
func (c topologyCluster) waitForNodesInCache() {
	node, pod := testcluster.NewNode(c.nodePoolName+"-marker"), testcluster.NewPod(c.nodePoolName+"-marker")
	pod.Spec.NodeSelector = node.Labels
	c.Create(node, pod)
	c.WaitUntilBound(pod)
}

// runTopologyScenarios runs each scenario with a pool that has its name.
func runTopologyScenarios(t *testing.T, cluster *testcluster.Cluster, scenarios map[string]func(*testing.T, topologyCluster)) {
	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		t.Run(name, func(t *testing.T) { scenarios[name](t, topologyCluster{cluster.ForSubtest(t), name}) })
	}
}

func TestTopologyGangs(t *testing.T) {
	cluster := testcluster.New(t)
	cluster.CreateFromYAML(topologyManifests)
	scheduler := cluster.StartScheduler()
	runTopologyScenarios(t, cluster, map[string]func(*testing.T, topologyCluster){
		"racks":    testGangUsesFewestRacks,
		"rejected": testRejectedGangStartsWhenADomainGrows,
		"rivals":   testConcurrentGangsGetDifferentDomains,
		"kueue":    testKueuePodSetSlices,
		"affinity": testPodAffinityColocatesMembers,
		"order": func(t *testing.T, c topologyCluster) {
			testGangStartsIfMembersPrecedeAffinityTargets(t, c, func(pods []*corev1.Pod) {
				addRackAffinityChain(pods)
				c.createGang("train", "", pods)
			})
		},
		"volumes": testVolumeFilterSelectsTheDomain,
		"devices": testDevicesSelectTheDomain,
		"preemption": func(t *testing.T, c topologyCluster) {
			testGangPreemptsInOneRack(t, c, func(pods []*corev1.Pod) { c.createGang("train", "RackLayer", pods) })
		},
		"restart": func(t *testing.T, c topologyCluster) {
			c.createNodes(2, "x-a-1", "x-a-2")
			pods := c.newMembers("train", 3)
			c.createGang("train", "RackLayer", pods)
			assert.Equal(t, "x-a-1 x-a-1 x-a-2", c.waitForBoundNodeNames(pods...))

			scheduler.Kill()
			c.createNodes(1, "x-b-1") // the best fit for one pod
			c.Delete(pods[2])
			recreated := c.newMembers("train", 3)[2]
			c.Create(recreated)
			scheduler.Start()
			assert.Equal(t, "x-a-2", c.waitForBoundNodeNames(recreated))
		},
	})
}

func testGangUsesFewestRacks(t *testing.T, c topologyCluster) {
	c.createNodes(2, "x-a-1", "x-b-1", "x-c-1", "y-a-1", "y-a-2", "y-b-1", "y-b-2")
	c.waitForNodesInCache()
	pods := c.newMembers("train", 6)
	c.createGang("train", "BlockLayer", pods)
	assert.Equal(t, "y-a-1 y-a-1 y-a-2 y-a-2 y-b-1 y-b-1", c.waitForBoundNodeNames(pods...))
}

func testRejectedGangStartsWhenADomainGrows(t *testing.T, c topologyCluster) {
	c.createNodes(1, "x-a-1", "x-b-1", "x-b-2")
	pods := c.newMembers("train", 3)
	c.createGang("train", "RackLayer", pods)
	message := c.WaitUntilUnschedulable(pods[0], "rejected-x-b")
	assert.Contains(t, message, "RackLayer")
	assert.Less(t, len(message), 1024)

	c.createNodes(1, "x-b-3")
	assert.Equal(t, "x-b-1 x-b-2 x-b-3", c.waitForBoundNodeNames(pods...))
}

func testConcurrentGangsGetDifferentDomains(t *testing.T, c topologyCluster) {
	var gangs [][]*corev1.Pod
	for _, name := range []string{"first", "second", "third"} {
		gangs = append(gangs, c.newMembers(name, 4))
		c.createGang(name, "RackLayer", gangs[len(gangs)-1])
	}
	c.createNodes(2, "x-a-1", "x-b-1", "x-c-1", "x-a-2", "x-b-2", "x-c-2")
	var nodes []string
	for _, pods := range gangs {
		nodes = append(nodes, c.waitForBoundNodeNames(pods...))
	}
	assert.ElementsMatch(t, []string{"x-a-1 x-a-1 x-a-2 x-a-2", "x-b-1 x-b-1 x-b-2 x-b-2", "x-c-1 x-c-1 x-c-2 x-c-2"}, nodes)
}

// The pods are a Kueue pod group, and in no gang.
func testKueuePodSetSlices(t *testing.T, c topologyCluster) {
	c.createNodes(3, "x-a-1", "x-b-1", "y-a-1")
	c.waitForNodesInCache()
	pods := c.newMembers("train", 4)
	for _, pod := range pods {
		pod.Labels = map[string]string{"kueue.x-k8s.io/pod-group-name": "train"}
		pod.Annotations["kueue.x-k8s.io/pod-group-total-count"] = "4"
		pod.Annotations[kueue.AnnotationRequiredTopology] = blockLabel
		pod.Annotations[kueue.AnnotationSliceRequiredTopology] = rackLabel
		pod.Annotations[kueue.AnnotationSliceSize] = "2"
	}
	testcluster.CreateAll(c.Cluster, pods)
	assert.Equal(t, "x-a-1 x-a-1 x-b-1 x-b-1", c.waitForBoundNodeNames(pods...))
}

// Scoring would put the first member on the large node, whose rack is too small for all.
func testPodAffinityColocatesMembers(t *testing.T, c topologyCluster) {
	c.createNodes(3, "x-a-1")
	c.createNodes(2, "x-b-1", "x-b-2")
	pods := c.newMembers("train", 4)
	for _, pod := range pods {
		pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: rackLabel, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}}}
	}
	c.createGang("train", "", pods)
	assert.Equal(t, "x-b-1 x-b-1 x-b-2 x-b-2", c.waitForBoundNodeNames(pods...))
}

// addRackAffinityChain makes each of pods require the rack of the next one.
func addRackAffinityChain(pods []*corev1.Pod) {
	for i, target := range pods[1:] {
		selector := map[string]string{"name": target.Name}
		target.Labels = labels.Merge(target.Labels, selector)
		pods[i].Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
			TopologyKey: rackLabel, LabelSelector: &metav1.LabelSelector{MatchLabels: selector},
		}}}}
	}
}

// Only the reverse of the order of creation is feasible, which is one of 720.
func testGangStartsIfMembersPrecedeAffinityTargets(t *testing.T, c topologyCluster, createGroup func([]*corev1.Pod)) {
	c.createNodes(5, "x-a-1")
	c.createNodes(3, "x-b-1", "x-b-2")
	c.waitForNodesInCache()
	pods := c.newMembers("train", 6)
	createGroup(pods)
	assert.ElementsMatch(t, strings.Fields("x-b-1 x-b-1 x-b-1 x-b-2 x-b-2 x-b-2"), strings.Fields(c.waitForBoundNodeNames(pods...)))
}

// No kallot plugin checks volumes, so only kube-scheduler's filter excludes the best fit.
func testVolumeFilterSelectsTheDomain(t *testing.T, c topologyCluster) {
	c.createNodes(2, "x-a-1")
	c.createNodes(4, "x-b-1")
	c.waitForNodesInCache()
	c.CreateFromYAML(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 1Gi}
  nfs: {server: nfs.invalid, path: /data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: example.com/rack, operator: In, values: [volumes-x-b]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations: {pv.kubernetes.io/bind-completed: "yes"}
spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}, volumeName: data}
`)
	pods := c.newMembers("train", 2)
	pods[1].Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}
	c.createGang("train", "RackLayer", pods)
	assert.Equal(t, "x-b-1 x-b-1", c.waitForBoundNodeNames(pods...))
}

// Each node has three devices and so one slot, although the devices of rack a suffice in sum.
func testDevicesSelectTheDomain(t *testing.T, c topologyCluster) {
	hardware := workload.NewCluster(5, workload.Plain(3))
	var expected []string
	for i, node := range hardware.Nodes {
		rack := []string{"a", "a", "b", "b", "b"}[i]
		node.Labels = map[string]string{"pool": c.nodePoolName, blockLabel: c.nodePoolName, rackLabel: rack}
		if rack == "b" {
			expected = append(expected, node.Name)
		}
	}
	clusterWithDevices := createDRAClusterObjects(t, c.Cluster, hardware)
	pods := c.newMembers("train", 3)
	for _, pod := range pods {
		claim := workload.Claim(pod.Name, newPlainDeviceRequest(2))
		c.Create(claim)
		pod.Spec.ResourceClaims = newPodWithClaims(pod.Name, claim).Spec.ResourceClaims
	}
	c.createGang("train", "RackLayer", pods)
	assert.Equal(t, strings.Join(expected, " "), c.waitForBoundNodeNames(pods...))
	assert.Equal(t, 6, clusterWithDevices.verifyAndCountAllocatedDevices())
}
