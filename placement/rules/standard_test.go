package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// newTestCluster returns a cluster with every rule or, if onlyRuleYAML is not empty, with that
// rule, weight 1 and the YAML arguments that follow its name.
func newTestCluster(t *testing.T, onlyRuleYAML string, objects ...runtime.Object) *placement.Cluster {
	t.Helper()
	c, err := NewCluster()
	require.NoError(t, err)
	for name, args := range *placetest.DecodeObject[map[string]any](onlyRuleYAML) {
		r, s := NewRegistry(featuregate.Default()), placement.Selection{Predicates: []string{name}, Args: map[string][]byte{}}
		if r.IsPriorityFunctionRegistered(name) {
			s.Priorities = map[string]int64{name: 1}
		}
		text, err := yaml.Marshal(args)
		require.NoError(t, err)
		s.Args[name], err = yaml.YAMLToJSON(text)
		require.NoError(t, err)
		profile, err := r.Compile(s)
		require.NoError(t, err)
		c, err = placement.NewCluster(profile)
		require.NoError(t, err)
	}
	for _, obj := range objects {
		require.NoError(t, c.Set(obj))
	}
	return c
}

// evaluateNode returns the filter result and score of node "n".
func evaluateNode(t *testing.T, c *placement.Cluster, pod *corev1.Pod) (placement.Reason, int64) {
	t.Helper()
	a, err := c.Prepare(t.Context(), pod)
	require.NoError(t, err)
	_, rejection := a.Admit()
	if !rejection.Refused() {
		_, rejection = a.Filter(c.Node("n"))
	}
	scores, err := a.Score([]*placement.Node{c.Node("n")})
	require.NoError(t, err)
	return rejection, scores[0]
}

func getRejectionCode(t *testing.T, c *placement.Cluster, requests string, options ...placetest.PodOption) string {
	t.Helper()
	rejection, _ := evaluateNode(t, c, placetest.NewPod("p", requests, options...))
	return rejection.Code
}

func TestResourceScores(t *testing.T) {
	const mostAllocatedRuleYAML, balancedAllocationRuleYAML = "NodeResourcesFit: {scoringStrategy: {type: MostAllocated}}", "NodeResourcesBalancedAllocation: {}"
	for _, c := range []struct {
		rule, allocatable, podRequests string
		expected                       int64
	}{
		{"NodeResourcesFit: {}", "cpu=4,memory=8Gi", "cpu=1,memory=1Gi", 31},
		{mostAllocatedRuleYAML, "cpu=4,memory=8Gi", "cpu=1,memory=1Gi", 68},
		{`NodeResourcesFit: {scoringStrategy: {type: RequestedToCapacityRatio,
			requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}}}`, "cpu=4,memory=8Gi", "cpu=1,memory=1Gi", 69},
		{balancedAllocationRuleYAML, "cpu=4,memory=8Gi", "cpu=1,memory=1Gi", 78},
		{balancedAllocationRuleYAML, "cpu=4,memory=8Gi", "", 0}, // kubernetes#129138
		{mostAllocatedRuleYAML, "cpu=1,memory=6Gi", "", 100},    // kubernetes#102925
		{"NodeResourcesFit: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu}, {name: a.b/gpu, weight: 3}]}}", "cpu=4,a.b/gpu=1", "cpu=1,a.b/gpu=1", 87},
		{"NodeResourcesFit: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu}, {name: a.b/gpu, weight: 3}]}}", "cpu=4,a.b/gpu=1", "cpu=1", 50},
	} {
		cluster := newTestCluster(t, c.rule, placetest.NewNode("n", c.allocatable), placetest.NewPod("old", "cpu=1,memory=6Gi", placetest.WithNodeName("n")))
		_, score := evaluateNode(t, cluster, placetest.NewPod("p", c.podRequests))
		assert.Equal(t, c.expected, score, c)
	}
}

func TestFitFilter(t *testing.T) {
	const sidecar, regularInitContainer = "{restartPolicy: Always, resources: {requests: {cpu: 500m}}}", "{resources: {requests: {cpu: 2}}}"
	for _, c := range []struct{ initContainers, sufficientCPU, insufficientCPU string }{{sidecar + "," + regularInitContainer, "2600m", "2599m"}, {regularInitContainer + "," + sidecar, "2100m", "2099m"}} {
		spec := placetest.WithSpec("overhead: {cpu: 100m}, initContainers: [" + c.initContainers + "]")
		assert.Empty(t, getRejectionCode(t, newTestCluster(t, "", placetest.NewNode("n", "cpu="+c.sufficientCPU)), "cpu=1", spec))
		assert.Equal(t, CodeInsufficient, getRejectionCode(t, newTestCluster(t, "", placetest.NewNode("n", "cpu="+c.insufficientCPU)), "cpu=1", spec))
	}

	c := newTestCluster(t, "NodeResourcesFit: {ignoredResources: [a.b/x, memory], ignoredResourceGroups: [c.d]}",
		placetest.NewNode("n", "cpu=2,memory=1Gi,pods=1"), placetest.NewPod("old", "cpu=3,memory=1Gi", placetest.WithNodeName("n")))
	rejection, _ := evaluateNode(t, c, placetest.NewPod("p", "cpu=0,memory=1Gi,a.b/x=1,c.d/y=1"))
	assert.Equal(t, "Too many pods, Insufficient memory", rejection.String())
	assert.False(t, rejection.Unresolvable)
	rejection, _ = evaluateNode(t, c, placetest.NewPod("p", "cpu=1,a.b/z=1"))
	assert.Equal(t, "Too many pods, Insufficient cpu, Insufficient a.b/z", rejection.String())
	assert.True(t, rejection.Unresolvable)
}

func TestHostPorts(t *testing.T) {
	c := newTestCluster(t, "", placetest.NewNode("n", ""), placetest.NewPod("old", "", placetest.WithNodeName("n"), placetest.WithSpec(`
		containers: [{ports: [{hostIP: 10.0.0.1, hostPort: 80, protocol: TCP}]}],
		initContainers: [{restartPolicy: Always, ports: [{hostPort: 8081}]}, {ports: [{hostPort: 8082}]}]`)))
	for port, expected := range map[string]string{
		"hostPort: 80": CodeHostPort, "hostPort: 80, hostIP: 10.0.0.2": "", "hostPort: 80, protocol: UDP": "", "hostPort: 80, hostIP: '::'": "",
		"hostPort: 8081": CodeHostPort, "hostPort: 8082": "", "containerPort: 80": "", // kubernetes#132037
	} {
		assert.Equal(t, expected, getRejectionCode(t, c, "", placetest.WithSpec("initContainers: [{restartPolicy: Always, ports: [{"+port+"}]}]")), port)
	}
}

func TestAddedAffinitySchedulingGatesAndNodeName(t *testing.T) {
	c := newTestCluster(t, `NodeAffinity: {addedAffinity: {
		requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]},
		preferredDuringSchedulingIgnoredDuringExecution: [{weight: 5, preference: {matchExpressions: [{key: ssd, operator: Exists}]}}]}}`, placetest.NewNode("n", "", "ssd=1"))
	rejection, score := evaluateNode(t, c, placetest.NewPod("p", ""))
	assert.Equal(t, CodeEnforcedNodeAffinity, rejection.Code)
	assert.Equal(t, int64(100), score)

	c = newTestCluster(t, "", placetest.NewNode("n", ""))
	assert.Equal(t, CodeGated, getRejectionCode(t, c, "", placetest.WithSpec("schedulingGates: [{name: later}]")))
	assert.Equal(t, CodeNodeName, getRejectionCode(t, c, "", placetest.WithNodeName("other")))
}

func TestLabelKeysNamespacesAndTerminatingPods(t *testing.T) {
	runningPodV1 := placetest.NewPod("old", "", placetest.WithNodeName("n"), placetest.WithLabels("app=a,version=1"))
	c := newTestCluster(t, "", placetest.NewNode("n", ""), placetest.NewNode("m", ""), runningPodV1, placetest.DecodeObject[corev1.Namespace]("metadata: {name: ns, labels: {team: x}}"))
	withAntiAffinity := func(extraTermFields string) placetest.PodOption {
		return placetest.WithSpec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: a}}, ` + extraTermFields + `}]}}`)
	}
	spread := placetest.WithSpec(`topologySpreadConstraints: [{topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: DoNotSchedule,
		labelSelector: {matchLabels: {app: a}}, matchLabelKeys: [version]}]`)
	sameVersion, newerVersion := placetest.WithLabels("app=a,version=1"), placetest.WithLabels("app=a,version=2")
	assert.Equal(t, CodePodAntiAffinity, getRejectionCode(t, c, "", sameVersion, withAntiAffinity("matchLabelKeys: [version]")))
	assert.Empty(t, getRejectionCode(t, c, "", newerVersion, withAntiAffinity("matchLabelKeys: [version]")))
	assert.Empty(t, getRejectionCode(t, c, "", sameVersion, withAntiAffinity("mismatchLabelKeys: [version]")))
	assert.Equal(t, CodePodAntiAffinity, getRejectionCode(t, c, "", withAntiAffinity("namespaceSelector: {matchLabels: {team: x}}")))
	assert.Empty(t, getRejectionCode(t, c, "", withAntiAffinity("namespaceSelector: {matchLabels: {team: z}}")))
	assert.Equal(t, CodeSpreadSkew, getRejectionCode(t, c, "", sameVersion, spread))
	assert.Empty(t, getRejectionCode(t, c, "", newerVersion, spread))

	terminating := runningPodV1.DeepCopy()
	terminating.DeletionTimestamp = &terminating.CreationTimestamp
	require.NoError(t, c.Set(terminating))
	assert.Empty(t, getRejectionCode(t, c, "", sameVersion, spread))
}

func TestInvalidPodErrorsNameTheField(t *testing.T) {
	const invalidAntiAffinity = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: z, labelSelector: {matchExpressions: [{key: a, operator: Is}]}}]}}"
	c := newTestCluster(t, "", placetest.NewNode("n", ""))
	for spec, expected := range map[string]string{
		invalidAntiAffinity: "podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].labelSelector",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In}]}]}}}": "nodeSelectorTerms[0].matchExpressions[0]",
		"topologySpreadConstraints: [{topologyKey: z, whenUnsatisfiable: DoNotSchedule}]":                                                                 "topologySpreadConstraints[0].maxSkew",
		"resourceClaims: [{name: gpu}]": "spec.resourceClaims[0]",
	} {
		_, err := c.Prepare(t.Context(), placetest.NewPod("p", "", placetest.WithSpec(spec)))
		assert.ErrorContains(t, err, "pod ns/p")
		assert.ErrorContains(t, err, expected)
	}
	assert.ErrorContains(t, c.Set(placetest.NewPod("old", "cpu=1", placetest.WithNodeName("n"), placetest.WithSpec(invalidAntiAffinity))), "labelSelector")
	assert.Equal(t, int64(1000), c.Node("n").CPU().Requested, "it still occupies its node")
}
