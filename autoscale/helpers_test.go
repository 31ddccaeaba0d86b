package autoscale_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/manifest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// A cpuMemoryGPUs is the requests of a pod or the capacity of a node, as cpu, memory and GPUs.
type cpuMemoryGPUs [3]int

var gpuClass = workload.Class(workload.GPUClass)

func (s cpuMemoryGPUs) formatCPUAndMemory() string {
	return fmt.Sprintf("cpu=%d,memory=%dGi", s[0], s[1])
}

func newNodeTemplate(name string, size cpuMemoryGPUs, labels ...string) placement.NodeTemplate {
	template := placement.NodeTemplate{Node: placetest.NewNode(name, size.formatCPUAndMemory(), labels...)}
	if size[2] > 0 {
		for _, slice := range workload.GPUs(size[2])(name, 0) {
			template.Objects = append(template.Objects, slice)
		}
	}
	return template
}

func newNodeObjects(name string, size cpuMemoryGPUs, labels ...string) []runtime.Object {
	template := newNodeTemplate(name, size, labels...)
	return append(template.Objects, template.Node)
}

func newTemplate(name string, price float64, size cpuMemoryGPUs, labels ...string) autoscale.Template {
	return autoscale.Template{NodeTemplate: newNodeTemplate(name, size, labels...), Price: price}
}

// newReplicaSetPod returns a pod with a controller, which claims its GPUs.
func newReplicaSetPod(name string, size cpuMemoryGPUs, options ...placetest.PodOption) *corev1.Pod {
	pod := placetest.NewPod(name, size.formatCPUAndMemory(), append(options, placetest.WithControllerOwner("ReplicaSet", name))...)
	if size[2] > 0 {
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new(fmt.Sprint("gpus-", size[2]))}}
	}
	return pod
}

func newReplicas(prefix string, count int, size cpuMemoryGPUs, options ...placetest.PodOption) (pods []*corev1.Pod) {
	for i := range count {
		pods = append(pods, newReplicaSetPod(fmt.Sprint(prefix, i), size, options...))
	}
	return pods
}

// loadCluster returns a cluster with objects, the GPU class, and the claim templates of newReplicaSetPod.
func loadCluster(t *testing.T, objects ...runtime.Object) *placement.Cluster {
	t.Helper()
	objects = append(slices.Clip(objects), gpuClass)
	for count := 1; count <= 8; count++ {
		claim := workload.Claim("", workload.Request("gpu", workload.GPUClass, count))
		objects = append(objects, &resourceapi.ResourceClaimTemplate{Namespace: "ns", Name: fmt.Sprint("gpus-", count), Spec: resourceapi.ResourceClaimTemplateSpec{Spec: claim.Spec}})
	}
	cluster, err := rules.NewCluster()
	require.NoError(t, err)
	_, err = cluster.Load(objects, time.Time{})
	require.NoError(t, err)
	return cluster
}

// replayAndVerifyResults places each pod of results on its node in cluster, with every rule, and passes its
// claims to the allocator's verifier. It rejects a device that two pods get.
func replayAndVerifyResults(t *testing.T, cluster *placement.Cluster, results []placement.Result) {
	t.Helper()
	var pods []*corev1.Pod
	for _, result := range results {
		if result.Node != "" {
			pod := *result.Pod
			pod.Spec.NodeName = result.Node
			pods = append(pods, &pod)
		}
	}
	outcome := placement.NewSimulator(cluster).Place(t.Context(), pods, placement.Options{})
	for _, result := range outcome.Results {
		require.NotEmpty(t, result.Node, "pod %s: %v %v", result.Pod.Name, result.Refusal, result.Err)
	}
	verifyClaims(t, cluster, results)
}

func verifyClaims(t *testing.T, cluster *placement.Cluster, results []placement.Result) {
	t.Helper()
	inputs, allocations := map[string]*allocator.VerifyInput{}, map[string][]resourceapi.AllocationResult{}
	for _, result := range results {
		for _, claim := range manifest.Of[*resourceapi.ResourceClaim](result.Written) {
			if inputs[result.Node] == nil {
				inputs[result.Node] = &allocator.VerifyInput{
					Features: featuregate.Default(), Node: cluster.Node(result.Node).Object, Classes: manifest.ClassLister{gpuClass.Name: gpuClass},
					Slices: manifest.Of[*resourceapi.ResourceSlice](cluster.ListNodeObjects(result.Node)),
				}
			}
			inputs[result.Node].Claims = append(inputs[result.Node].Claims, &resourceapi.ResourceClaim{ObjectMeta: claim.ObjectMeta, Spec: claim.Spec})
			allocations[result.Node] = append(allocations[result.Node], *claim.Status.Allocation)
		}
	}
	for node, input := range inputs {
		require.NoError(t, allocator.Verify(t.Context(), *input, allocations[node]))
	}
}

// planAndReplayScaleUp returns a plan that has been replayed on a fork of cluster.
func planAndReplayScaleUp(t *testing.T, cluster *placement.Cluster, pods []*corev1.Pod, templates ...autoscale.Template) *autoscale.ScaleUpPlan {
	t.Helper()
	plan, err := autoscale.PlanScaleUp(t.Context(), cluster, pods, templates)
	require.NoError(t, err)
	replay, cost := cluster.Fork(), 0.0
	for i, names := range plan.NodeNamesByTemplate {
		for _, name := range names {
			require.NoError(t, replay.AddNodeFromTemplate(t.Context(), templates[i].NodeTemplate, name))
			cost += templates[i].Price
		}
	}
	require.InDelta(t, cost, plan.Cost, 1e-6)
	require.LessOrEqual(t, plan.CostLowerBound, plan.Cost)
	replayAndVerifyResults(t, replay, plan.Results)
	return plan
}

func countNodesByTemplate(plan *autoscale.ScaleUpPlan) (counts []int) {
	for _, names := range plan.NodeNamesByTemplate {
		counts = append(counts, len(names))
	}
	return counts
}

func countPlacedPods(results []placement.Result) (count int) {
	for _, result := range results {
		if result.Node != "" {
			count++
		}
	}
	return count
}
