package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// dumpCluster writes one file for each kind that the scenarios use, and returns the directory.
func dumpCluster(t *testing.T, c *testcluster.Cluster) string {
	directory := t.TempDir()
	for _, name := range []string{
		"nodes.v1.", "pods.v1.", "poddisruptionbudgets.v1.policy", "priorityclasses.v1.scheduling.k8s.io",
		"deviceclasses.v1.resource.k8s.io", "resourceslices.v1.resource.k8s.io", "resourceclaims.v1.resource.k8s.io",
		"elasticquotas.v1alpha1.scheduling.sigs.k8s.io", "podgroups.v1alpha1.scheduling.sigs.k8s.io",
	} {
		resource, _ := schema.ParseResourceArg(name)
		list, err := c.Dynamic.Resource(*resource).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		encoded, err := list.MarshalJSON()
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(directory, resource.Resource+".json"), encoded, 0o600))
	}
	return directory
}

// predictVictims returns the sorted names of the pods that `kallot place --preempt` evicts.
func predictVictims(t *testing.T, program, dumpDirectory string) (names []string) {
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, "place", "--preempt", "-o", "json", "--config", testcluster.GetModuleFilePath("config.yaml"), "-f", dumpDirectory)
	command.Stderr = &stderr
	output, err := command.Output()
	require.NoError(t, err, "%s%s", output, &stderr)
	var report struct{ Pods []struct{ Victims []string } }
	require.NoError(t, json.Unmarshal(output, &report))
	for _, pod := range report.Pods {
		for _, victim := range pod.Victims {
			names = append(names, path.Base(victim))
		}
	}
	slices.Sort(names)
	return names
}

func TestSimulatorPredictsVictims(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a control plane")
	}
	program := filepath.Join(t.TempDir(), "kallot")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-tags", "kube137", "-o", program, "github.com/kallot/kallot/cmd/kallot").CombinedOutput()
	require.NoError(t, err, "%s", output)

	// Each scenario starts its running pods on three nodes with four GPUs each, and returns the
	// preemptors.
	for name, startScenario := range map[string]func(draCluster) []*corev1.Pod{
		"a pod among a budget and a gang": func(c draCluster) []*corev1.Pod {
			c.CreateFromYAML(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: guarded}}}}`)
			c.Create(newPodGroup("running", 3))
			members := newGangMembers("running", 3, "cpu=20")
			createAndScheduleOnNode(c.Cluster, firstNodeName, withLabels(testcluster.NewPod("guarded", "cpu=60"), "app", "guarded"))
			createAndScheduleOnNode(c.Cluster, secondNodeName, members...)
			createAndScheduleOnNode(c.Cluster, "node-00002", testcluster.NewPod("large", "cpu=30"), testcluster.NewPod("medium", "cpu=20"), testcluster.NewPod("small", "cpu=10"))
			return []*corev1.Pod{createAndSetPriorityClass(c.Cluster, testcluster.NewPod("preemptor", "cpu=40"), 10)}
		},
		"a pod with affinity, whose quota victim violates a budget": func(c draCluster) []*corev1.Pod {
			c.Create(newQuota("team", "cpu=100", "cpu=100"))
			c.CreateFromYAML(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guarded}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: guarded}}}}`)
			budgetProtectedPod := withLabels(newPodInQuota("team", "guarded", "cpu=30"), "app", "guarded")
			createAndScheduleOnNode(c.Cluster, firstNodeName, budgetProtectedPod, withLabels(newPodInQuota("team", "db", "cpu=30"), "app", "db"))
			c.Update(budgetProtectedPod, func() { // The Eviction API ignores the budget of a pending pod.
				budgetProtectedPod.Status.Phase = corev1.PodRunning
				budgetProtectedPod.Status.Conditions = append(budgetProtectedPod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
			}, "status")
			preemptor := createAndSetPriorityClass(c.Cluster, newPodInQuota("team", "preemptor", "cpu=30"), 10)
			preemptor.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}}},
			}}}
			return []*corev1.Pod{preemptor}
		},
		"a gang with claims": func(c draCluster) []*corev1.Pod {
			c.Create(newPodGroup("job", 2))
			for i, deviceCounts := range [][]int{{1, 1, 1, 1}, {3, 1}, {2, 1}} {
				for j, count := range deviceCounts {
					createAndScheduleOnNode(c.Cluster, c.initialObjects.Nodes[i].Name, c.newGPUPodAndCreateDependencies(fmt.Sprint("running-", i, "-", j), count, j%2))
				}
			}
			members := newGangMembers("job", 2)
			for _, member := range members {
				createAndSetPriorityClass(c.Cluster, c.createAndAttachGPUClaim(member, 3), 10)
			}
			return members
		},
		"a quota that reclaims devices": func(c draCluster) []*corev1.Pod {
			const resourceName = "deviceclass/" + workload.PlainClass
			c.Create(newQuota("within-min", resourceName+"=4", resourceName+"=12"), newQuota("borrower", resourceName+"=2", resourceName+"=12"), newQuota("lender", resourceName+"=6", resourceName+"=12"))
			createAndScheduleOnNode(c.Cluster, firstNodeName, withLabels(c.newGPUPodAndCreateDependencies("within-min", 4, 0), quota.LabelName, "within-min"))
			for i := range 4 {
				createAndScheduleOnNode(c.Cluster, c.initialObjects.Nodes[1+i/2].Name, withLabels(c.newGPUPodAndCreateDependencies(fmt.Sprint("borrowed-", i), 2, 20-i), quota.LabelName, "borrower"))
			}
			return []*corev1.Pod{withLabels(c.newGPUPodAndCreateDependencies("preemptor", 3, 0), quota.LabelName, "lender")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newDRACluster(t, workload.NewCluster(3, workload.Plain(4)))
			scheduler := c.StartScheduler()
			preemptors := startScenario(c)
			scheduler.Kill()
			testcluster.CreateAll(c.Cluster, preemptors)
			expected := predictVictims(t, program, dumpCluster(t, c.Cluster))
			require.NotEmpty(t, expected)

			scheduler.Start()
			waitForTerminatingPods(c.Cluster, expected...)
			for _, name := range expected {
				c.Delete(testcluster.NewPod(name))
			}
			for _, pod := range preemptors {
				c.WaitUntilBound(pod)
			}
			require.Empty(t, listTerminatingPods(c.Cluster))
		})
	}
}
