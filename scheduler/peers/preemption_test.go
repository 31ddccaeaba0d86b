package peers

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

// recordPodWritesWithoutApplying makes server record the patches and deletions of pods without applying
// them, as if every victim had a long grace period.
func recordPodWritesWithoutApplying(server *plugintest.Server) *plugintest.Server {
	for _, verb := range []string{"patch", "delete"} {
		server.Client.PrependReactor(verb, "pods", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
	}
	return server
}

// runPreemptionCycle runs a cycle in which pod fits no node, and nominates it as the
// scheduler would. It returns the status of PostFilter.
func runPreemptionCycle(t testing.TB, u *kubeScheduler, pod *corev1.Pod) *fwk.Status {
	state, info := framework.NewCycleState(), newQueuedPodInfo(t, pod)
	_, err := u.SchedulePod(t.Context(), u.framework, state, info)
	var fitError *framework.FitError
	require.ErrorAs(t, err, &fitError)
	result, status := u.framework.RunPostFilterPlugins(t.Context(), state, pod, fitError.Diagnosis.NodeToStatus)
	if status.IsSuccess() {
		u.SchedulingQueue.AddNominatedPod(discardLogger, info.PodInfo, result.NominatingInfo)
	}
	return status
}

// victimCountPattern matches the message of both plugins.
var victimCountPattern = regexp.MustCompile(`preempting (\d+) victims`)

func getVictimCount(t testing.TB, status *fwk.Status) int {
	if !status.IsSuccess() {
		require.Equal(t, fwk.Unschedulable, status.Code(), status.Message())
		return 0
	}
	match := victimCountPattern.FindStringSubmatch(status.Message())
	require.NotNil(t, match, status.Message())
	count, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return count
}

// preemptAndListVictims returns the names of the pods that the named profile deletes for preemptor.
// extraConfig is appended to the configuration.
func preemptAndListVictims(t *testing.T, impl, extraConfig string, preemptor *corev1.Pod, objects []runtime.Object) (names []string) {
	server := recordPodWritesWithoutApplying(plugintest.NewServer(t, append(slices.Clip(objects), preemptor)...))
	count := getVictimCount(t, runPreemptionCycle(t, startSchedulerWithExtraConfig(t, impl, extraConfig, server), preemptor))
	require.Eventually(t, func() bool {
		names = nil
		for _, action := range server.Client.Actions() {
			if deletion, ok := action.(clienttesting.DeleteActionImpl); ok {
				names = append(names, deletion.Name)
			}
		}
		return len(names) == count
	}, time.Minute, time.Millisecond)
	return names
}

// A randomPreemptionCase is a full cluster with one budget for the pods labelled guarded, and a
// preemptor.
type randomPreemptionCase struct {
	objects            []runtime.Object
	podsByName         map[string]*corev1.Pod
	allowedDisruptions int
	preemptor          *corev1.Pod
}

func newRandomPreemptionCase(r placetest.RandomObjectGenerator) randomPreemptionCase {
	c := randomPreemptionCase{podsByName: map[string]*corev1.Pod{}, allowedDisruptions: r.IntN(2)}
	budget := placetest.DecodeObject[policyv1.PodDisruptionBudget](`metadata: {name: guarded, namespace: ns}, spec: {selector: {matchLabels: {guarded: "true"}}}`)
	budget.Status.DisruptionsAllowed = int32(c.allowedDisruptions)
	c.objects = append(c.objects, budget)
	for i := range 2 + r.IntN(4) {
		node := placetest.NewNode(fmt.Sprint("node-", i), "cpu=8,memory=16Gi")
		c.objects = append(c.objects, node)
		for freeCPUs := 8; freeCPUs > 0; {
			cpuCount := min(freeCPUs, 1+r.IntN(3))
			pod := placetest.NewPod(fmt.Sprint("running-", len(c.podsByName)), fmt.Sprintf("cpu=%d,memory=%dGi", cpuCount, r.IntN(2*cpuCount+1)),
				placetest.WithNodeName(node.Name), placetest.WithPriority(int32(r.IntN(4))), placetest.WithLabels(fmt.Sprint("guarded=", r.IntN(3) == 0)))
			pod.Status.StartTime = new(metav1.Unix(r.Int64N(1000), 0))
			c.objects, c.podsByName[pod.Name] = append(c.objects, pod), pod
			freeCPUs -= cpuCount
		}
	}
	c.preemptor = placetest.NewPod("preemptor", fmt.Sprintf("cpu=%d,memory=%dGi", 1+r.IntN(6), r.IntN(14)), placetest.WithPriority(int32(2+r.IntN(3))))
	return c
}

// computeLexicographicCost returns the budget violations, the highest priority and the number of victims.
func (c randomPreemptionCase) computeLexicographicCost(victims []string) []int {
	pdbCoveredVictimCount, highestPriority := 0, 0
	for _, name := range victims {
		pod := c.podsByName[name]
		highestPriority = max(highestPriority, int(*pod.Spec.Priority))
		if pod.Labels["guarded"] == "true" {
			pdbCoveredVictimCount++
		}
	}
	return []int{max(0, pdbCoveredVictimCount-c.allowedDisruptions), highestPriority, len(victims)}
}

func TestPreemptionCostIsNotHigherThanInTree(t *testing.T) {
	const seedCount = 30
	preemptionCount := 0
	for seed := range uint64(seedCount) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			c := newRandomPreemptionCase(placetest.NewRandomObjectGenerator(seed))
			expected, actual := preemptAndListVictims(t, "upstream", "", c.preemptor, c.objects), preemptAndListVictims(t, "kallot", "", c.preemptor, c.objects)
			require.Equal(t, len(expected) > 0, len(actual) > 0, "in-tree victims %v, kallot's %v", expected, actual)
			assert.LessOrEqual(t, slices.Compare(c.computeLexicographicCost(actual), c.computeLexicographicCost(expected)), 0, "in-tree victims %v, kallot's %v", expected, actual)
			preemptionCount += min(1, len(expected))
		})
	}
	assert.Greater(t, preemptionCount, seedCount/2)
}

// The standard rules count every resource, so they would evict too many pods or none.
func TestPreemptionAppliesInTreePluginArgs(t *testing.T) {
	const ignoreLicenses = "  - {name: NodeResourcesFit, args: {ignoredResources: [example.com/license]}}\n"
	preemptor := placetest.NewPod("preemptor", "cpu=4,example.com/license=1", placetest.WithPriority(10))
	for name, c := range map[string]struct{ allocatable, smallRequests string }{
		"the resource is exhausted":      {"cpu=5,example.com/license=1", "cpu=1,example.com/license=1"},
		"the resource is not advertised": {"cpu=5", "cpu=1"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, []string{"large"}, preemptAndListVictims(t, "kallot", ignoreLicenses, preemptor, []runtime.Object{
				placetest.NewNode("node", c.allocatable),
				placetest.NewPod("large", "cpu=4", placetest.WithNodeName("node")),
				placetest.NewPod("small", c.smallRequests, placetest.WithNodeName("node")),
			}))
		})
	}
}
