package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/hints"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// newPlanningPods returns count pods of shapeCount sizes, each with a claim for 1, 2 or 4 GPUs.
func newPlanningPods(count, shapeCount int) []*corev1.Pod {
	random := rand.New(rand.NewPCG(1, 2))
	shapes := make([]*corev1.Pod, shapeCount)
	for i := range shapes {
		gpuCount := []int{1, 1, 2, 4}[i%4]
		requests := fmt.Sprintf("cpu=%dm,memory=%dGi", gpuCount*(2000+random.IntN(14000)), gpuCount*(8+random.IntN(100)))
		shapes[i] = placetest.NewPod("", requests, placetest.WithControllerOwner("ReplicaSet", fmt.Sprint("owner-", i)))
		shapes[i].Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: new(fmt.Sprint("gpus-", gpuCount))}}
	}
	pods := make([]*corev1.Pod, count)
	for i := range pods {
		pods[i] = shapes[i%shapeCount].DeepCopy()
		pods[i].Name = fmt.Sprint("pod-", i)
		pods[i].UID = types.UID(pods[i].Name)
	}
	return pods
}

func loadPlanningCluster(b *testing.B) *placement.Cluster {
	cluster := loadDeviceQuotaCluster(b, workload.NewCluster(0, workload.GPUs(8)), false)
	for _, count := range []int{1, 2, 4} {
		spec := resourceapi.ResourceClaimTemplateSpec{Spec: workload.Claim("", workload.Request("gpu", workload.GPUClass, count)).Spec}
		require.NoError(b, cluster.Set(&resourceapi.ResourceClaimTemplate{Namespace: "ns", Name: fmt.Sprint("gpus-", count), Spec: spec}))
	}
	return cluster
}

func newGPUTemplate(name string, gpuCount, cpusPerGPU int) placement.NodeTemplate {
	template := placement.NodeTemplate{Node: placetest.NewNode(name, fmt.Sprintf("cpu=%d,memory=%dGi", gpuCount*cpusPerGPU, gpuCount*cpusPerGPU*8))}
	for _, slice := range workload.GPUs(gpuCount)(name, 0) {
		template.Objects = append(template.Objects, slice)
	}
	return template
}

// timePlanningAndReportGrowth times the plans that newPlanFunc returns for a tenth of size and for size. It
// reports the larger one as a multiple of U, and the growth in CPU time from the smaller one.
func timePlanningAndReportGrowth(b *testing.B, size int, newPlanFunc func(size int) (plan func())) {
	planSmall, planLarge := newPlanFunc(size/10), newPlanFunc(size)
	largeSeconds := measureCPUSeconds(b, func() {
		for b.Loop() {
			planLarge()
		}
	})
	smallSeconds := measureCPUSeconds(b, func() {
		for range 10 * b.N {
			planSmall()
		}
	})
	b.ReportMetric(10*largeSeconds/smallSeconds, "growth")
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/measureUpstreamWallTimePerNode(b), "U")
}

// BenchmarkScaleUp plans 5,000 pods with claims over 10 templates. The goal is 20,000 U, and a
// growth of 15 from 500 pods. gap-% is the distance of the cost from its lower bound.
func BenchmarkScaleUp(b *testing.B) {
	var templates []autoscale.Template
	for i, gpuCount := range []int{1, 2, 4, 8, 16, 1, 2, 4, 8, 16} {
		cpusPerGPU := 8 + 8*(i/5)
		price := float64(gpuCount) * (2 + 0.08*float64(cpusPerGPU)) * (1.1 - 0.02*float64(i%5))
		templates = append(templates, autoscale.Template{NodeTemplate: newGPUTemplate(fmt.Sprint("type-", i), gpuCount, cpusPerGPU), Price: price})
	}
	for _, shapeCount := range []int{20, 500} {
		b.Run(fmt.Sprint("shapes=", shapeCount), func(b *testing.B) {
			const podCount = 5000
			var relativeCostGap float64
			timePlanningAndReportGrowth(b, podCount, func(size int) func() {
				cluster, pods := loadPlanningCluster(b), newPlanningPods(size, shapeCount)
				return func() {
					plan, err := autoscale.PlanScaleUp(b.Context(), cluster, pods, templates)
					require.NoError(b, err)
					require.True(b, plan.AllPlaced())
					if size == podCount {
						relativeCostGap = plan.Cost/plan.CostLowerBound - 1
					}
				}
			})
			b.ReportMetric(100*relativeCostGap, "gap-%")
		})
	}
}

// BenchmarkConsolidation plans the consolidation of 2,000 nodes, on each of which four pods
// claim four of eight GPUs. The goal is 50,000 U, and a growth of 15 from 200 nodes.
func BenchmarkConsolidation(b *testing.B) {
	timePlanningAndReportGrowth(b, 2000, func(nodeCount int) func() {
		cluster, template := loadPlanningCluster(b), newGPUTemplate("node", 8, 16)
		pods := newPlanningPods(4*nodeCount, 20)
		simulator := placement.NewSimulator(cluster)
		for i, pod := range pods {
			name := fmt.Sprintf("node-%05d", i/4)
			if i%4 == 0 {
				require.NoError(b, cluster.AddNodeFromTemplate(b.Context(), template, name))
			}
			pod.Spec.Containers[0].Resources.Requests = placetest.ParseResources(fmt.Sprintf("cpu=%d,memory=64Gi", 4+i%13))
			pod.Spec.ResourceClaims[0].ResourceClaimTemplateName = new("gpus-1")
			simulator.Hints().Set(hints.HintKeyFromPod(pod), name)
		}
		require.True(b, simulator.Place(b.Context(), pods, placement.Options{}).AllPlaced())
		return func() {
			plan, err := autoscale.PlanConsolidation(b.Context(), cluster, autoscale.DrainOptions{})
			require.NoError(b, err)
			require.Len(b, plan.Removed, nodeCount/2)
		}
	})
}
