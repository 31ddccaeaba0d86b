package rules

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

const stressNodeCount = 12

// stressOptions select a run.
type stressOptions struct {
	seed                                   uint64
	enablesLoadAwareAndOvercommit, noCache bool
}

// A stressRun applies seeded random operations to a cluster with quotas, gangs, topology, claims,
// NUMA zones, shared GPUs and reservations.
type stressRun struct {
	stressOptions
	t         *testing.T
	random    placetest.RandomObjectGenerator
	simulator *placement.Simulator
	checker   stressChecker
	// claimsByPodSnapshots has checker.claimsByPod for each open fork.
	claimsByPodSnapshots []map[types.UID][]*resourceapi.ResourceClaim
	log                  []string
	eventCounts          map[string]int
}

func (r *stressRun) newObjects() []runtime.Object {
	objects := []runtime.Object{
		placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}"),
		placetest.DecodeObject[kueue.Topology]("metadata: {name: racks}, spec: {levels: [{nodeLabel: rack}, {nodeLabel: kubernetes.io/hostname}]}"),
	}
	if r.enablesLoadAwareAndOvercommit {
		objects = append(objects, placetest.DecodeObject[overcommit.NodeOvercommitConfig](
			`metadata: {name: overcommitted}, spec: {nodeOvercommitSelectorVal: overcommitted, resourceOvercommitRatio: {cpu: "1.5"}}`))
	}
	for _, team := range []string{"a", "b"} {
		r.checker.maxCPUsByTeam[team] = 60 + r.random.Int64N(100)
		template := newClaimTemplate(oneGPUSpec).(*resourceapi.ResourceClaimTemplate)
		template.Namespace = team
		objects = append(objects, template, &quota.ElasticQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: team},
			Spec:       quota.ElasticQuotaSpec{Min: newCPUResourceList(50), Max: newCPUResourceList(r.checker.maxCPUsByTeam[team])},
		})
	}
	for i := range stressNodeCount {
		node, gpus := newDeviceNode(fmt.Sprint("n", i))
		node.Labels = map[string]string{corev1.LabelHostname: node.Name, "rack": r.random.PickName("rack", 3)}
		objects = append(objects, node, gpus)
		if r.enablesLoadAwareAndOvercommit {
			objects = append(objects, r.configureNodeAndBuildLoadOrCPUPolicyReport(node))
		}
		if r.random.IntN(3) > 0 {
			objects = append(objects, newTopologyReport(r.t, node.Name))
		}
		if r.random.IntN(2) == 0 {
			objects = append(objects, newSingleGPUSlice(node.Name, "nodeName: "+node.Name, "new"))
		}
		if r.random.IntN(4) == 0 {
			r.checker.reservedCPUsByNode[node.Name] = 2 + r.random.Int64N(6)
			nodeReservation := newTestReservation(node.Name, r.checker.reservedCPUsByNode[node.Name], node.Name)
			nodeReservation.Spec.AllocateOnce = new(false)
			objects = append(objects, nodeReservation)
		}
	}
	return objects
}

// configureNodeAndBuildLoadOrCPUPolicyReport gives node memory, and makes it either report its load or
// overcommit its CPUs under the static CPU policy.
func (r *stressRun) configureNodeAndBuildLoadOrCPUPolicyReport(node *corev1.Node) runtime.Object {
	node.Status.Allocatable[corev1.ResourceMemory] = resource.MustParse("1Ti")
	if r.random.IntN(2) == 0 {
		return r.newNodeMetric(node.Name)
	}
	node.Labels[overcommit.LabelPool] = "overcommitted"
	r.checker.maxPinnedCPUsByNode[node.Name] = node.Status.Allocatable.Cpu().Value()
	return placetest.DecodeObject[agent.CustomNodeResource](fmt.Sprintf("metadata: {name: %s, annotations: {%s: static}}", node.Name, agent.AnnotationCPUManager))
}

func (r *stressRun) newNodeMetric(nodeName string) *loadaware.NodeMetric {
	metric := placetest.DecodeObject[loadaware.NodeMetric](fmt.Sprintf("metadata: {name: %s}, status: {nodeMetric: {nodeUsage: {resources: {cpu: %d}}}}", nodeName, r.random.IntN(10)))
	metric.Status.UpdateTime = new(metav1.NewTime(loadreference.Now()))
	return metric
}

// newWorkload returns equal pods, which may be a gang.
func (r *stressRun) newWorkload(name string) (pods []*corev1.Pod) {
	random := r.random
	template := newDevicePod("", 1+random.Int64N(6), []int64{30, 100, 200}[random.IntN(3)])
	template.Namespace = []string{"a", "b"}[random.IntN(2)]
	template.Labels["app"] = name
	template.Spec.Priority = new(random.Int32N(3))
	placetest.WithControllerOwner("ReplicaSet", name)(template)
	if random.IntN(3) > 0 {
		delete(template.Spec.Containers[0].Resources.Requests, deviceshare.ResourceGPU)
	}
	if random.IntN(2) == 0 {
		delete(template.Labels, "koordinator.sh/qosClass")
	}
	if random.IntN(4) == 0 {
		template.Labels["owner"] = "yes"
	}
	if r.enablesLoadAwareAndOvercommit && random.IntN(2) == 0 { // A Guaranteed pod pins its CPUs.
		requirements := &template.Spec.Containers[0].Resources
		requirements.Requests[corev1.ResourceMemory] = resource.MustParse("1Gi")
		requirements.Limits = requirements.Requests
	}
	selector := "labelSelector: {matchLabels: {app: " + name + "}}"
	switch random.IntN(8) {
	case 0, 1:
		withClaimTemplate(template)
	case 2:
		placetest.WithSpec("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " + selector + "}]}}")(template)
	case 3:
		placetest.WithSpec("topologySpreadConstraints: [{topologyKey: rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule, " + selector + "}]")(template)
	case 4:
		template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: random.PickName("n", stressNodeCount)}
	}
	size := 1 + random.IntN(4)
	if size > 1 && random.IntN(2) == 0 {
		setGangMembership(template, name, size-random.IntN(2))
		if random.IntN(2) == 0 {
			template.Annotations[kueue.AnnotationRequiredTopology] = "rack"
		}
	}
	for i := range size {
		pod := template.DeepCopy()
		pod.Name = fmt.Sprint(name, "-", i)
		pod.UID = types.UID(pod.Name)
		pods = append(pods, pod)
	}
	return pods
}

func (r *stressRun) applyOperation(step int) {
	s, options := r.simulator, placement.Options{NoCache: r.noCache, NoHints: true}
	if r.enablesLoadAwareAndOvercommit && r.random.IntN(4) == 0 {
		require.NoError(r.t, s.Cluster().Set(r.newNodeMetric(r.random.PickName("n", stressNodeCount))))
	}
	switch operation := r.random.IntN(12); {
	case operation == 0:
		s.Fork()
		r.claimsByPodSnapshots = append(r.claimsByPodSnapshots, maps.Clone(r.checker.claimsByPod))
	case operation == 1 && len(r.claimsByPodSnapshots) > 0:
		last := len(r.claimsByPodSnapshots) - 1
		r.checker.claimsByPod, r.claimsByPodSnapshots = r.claimsByPodSnapshots[last], r.claimsByPodSnapshots[:last]
		require.NoError(r.t, s.Revert())
		r.eventCounts["revert"]++
	case operation == 2:
		r.removeWorkload(fmt.Sprint("w", r.random.IntN(step+1), "a"))
	case operation <= 4:
		if node := s.Cluster().Node(r.random.PickName("n", stressNodeCount)); node != nil && s.Cluster().Len() > 9 {
			podCount := len(node.Pods())
			outcome, err := s.Drain(r.t.Context(), node.Name(), options)
			require.NoError(r.t, err)
			r.log = append(r.log, fmt.Sprint("drain ", outcome.AllPlaced()))
			if outcome.AllPlaced() {
				r.recordOutcome(outcome)
				r.eventCounts["drained pod"] += podCount
			}
		}
	default:
		options.Preempt = r.random.IntN(2) == 0
		options.FirstFit = r.random.IntN(5) == 0
		r.recordOutcome(s.Place(r.t.Context(), slices.Concat(r.newWorkload(fmt.Sprint("w", step, "a")), r.newWorkload(fmt.Sprint("w", step, "b"))), options))
	}
}

func (r *stressRun) removeWorkload(name string) {
	c := r.simulator.Cluster()
	for i := range 4 {
		if pod := c.Pod(types.UID(fmt.Sprint(name, "-", i))); pod != nil {
			c.Remove(pod.Object)
		}
	}
}

func (r *stressRun) recordOutcome(outcome placement.Outcome) {
	for _, result := range outcome.Results {
		require.NoError(r.t, result.Err, result.Pod.Name)
		var victimNames []string
		for _, victim := range result.Victims {
			victimNames = append(victimNames, victim.Name)
		}
		r.log = append(r.log, fmt.Sprint(result.Pod.Name, " ", result.Node, result.Annotations, victimNames))
		if result.Node == "" {
			r.eventCounts["rejection"]++
			for _, count := range result.Refusal.Counts {
				r.eventCounts["rejection by "+count.Rule]++
			}
			continue
		}
		r.checker.recordClaims(result)
		r.eventCounts["victim"] += len(result.Victims)
		r.eventCounts["claim"] += len(r.checker.claimsByPod[result.Pod.UID])
		for _, annotations := range []map[string]string{result.Annotations, result.Pod.Annotations} {
			for key := range annotations {
				r.eventCounts[key]++
			}
		}
	}
}

func newStressRun(t *testing.T, options stressOptions, eventCounts map[string]int) *stressRun {
	r := &stressRun{stressOptions: options, t: t, random: placetest.NewRandomObjectGenerator(options.seed), checker: newStressChecker(), eventCounts: eventCounts}
	c, err := NewCluster()
	require.NoError(t, err)
	_, err = c.Load(r.newObjects(), loadreference.Now())
	require.NoError(t, err)
	r.simulator = placement.NewSimulator(c)
	return r
}

// runStress returns the log of one run, whose state it checks after each operation.
func runStress(t *testing.T, options stressOptions, eventCounts map[string]int) []string {
	r := newStressRun(t, options, eventCounts)
	for step := range 50 {
		r.applyOperation(step)
		require.NoError(t, r.checker.checkClusterInvariants(r.simulator.Cluster()), "step %d, noCache %t, last results %q", step, r.noCache, r.log[max(0, len(r.log)-8):])
	}
	return r.log
}

// The environment variable KALLOT_STRESS_SEEDS sets the number of seeds.
func TestAllRulesUnderRandomOperations(t *testing.T) {
	seedCount := 6
	if text := os.Getenv("KALLOT_STRESS_SEEDS"); text != "" {
		var err error
		seedCount, err = strconv.Atoi(text)
		require.NoError(t, err, "KALLOT_STRESS_SEEDS")
	}
	eventCounts := map[string]int{}
	for seed := range uint64(seedCount) {
		for _, enablesLoadAwareAndOvercommit := range []bool{false, true} {
			t.Run(fmt.Sprint("seed=", seed, "/loadAwareAndOvercommit=", enablesLoadAwareAndOvercommit), func(t *testing.T) {
				expectedLog := runStress(t, stressOptions{seed: seed, enablesLoadAwareAndOvercommit: enablesLoadAwareAndOvercommit, noCache: true}, eventCounts)
				require.Equal(t, expectedLog, runStress(t, stressOptions{seed: seed, enablesLoadAwareAndOvercommit: enablesLoadAwareAndOvercommit}, eventCounts))
			})
		}
	}
	for _, event := range []string{
		"revert", "drained pod", "rejection", "victim", "claim", "rejection by LoadAwareScheduling", "rejection by NodeOvercommitment",
		kueue.AnnotationRequiredTopology, reservation.AnnotationAllocated, deviceshare.AnnotationAllocated, numa.AnnotationResourceStatus,
	} {
		require.Positive(t, eventCounts[event], event)
	}
}
