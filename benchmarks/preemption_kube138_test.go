//go:build !kube137

package benchmarks

import (
	"fmt"
	goruntime "runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/quota"
)

const reclaimGPUsPerNode = 8

// A reclaimVariant is a form of KAI's BenchmarkReclaimLargeJobs: nodes full of one-GPU pods,
// of which a gang of whole-node pods reclaims half.
type reclaimVariant struct {
	name                                 string
	usesClaims, hasSpread, hasPDBPerNode bool
	// nodesPerVictimGang is 0 if the running pods are in no gang, and -1 if all are in one.
	nodesPerVictimGang int
}

func setGangAnnotations(pod *corev1.Pod, name string, minAvailable int) {
	pod.Annotations = map[string]string{gang.AnnotationName: name, gang.AnnotationMinAvailable: fmt.Sprint(minAvailable)}
}

func (v reclaimVariant) buildObjects(nodeCount int) (objects []runtime.Object) {
	resourceName, formatGPUResource := "nvidia.com/gpu", func(count int) string { return fmt.Sprint(",nvidia.com/gpu=", count) }
	if v.usesClaims {
		resourceName, formatGPUResource = "deviceclass/"+placetest.GPUDriver, func(int) string { return "" }
		objects = append(objects, placetest.NewGPUClass(), placetest.NewGPUClaimTemplate("lender", reclaimGPUsPerNode))
	}
	totalGPUCount := nodeCount * reclaimGPUsPerNode
	for _, team := range []string{"ns", "lender"} {
		objects = append(objects, &quota.ElasticQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: team},
			Spec: quota.ElasticQuotaSpec{
				Min: placetest.ParseResources(fmt.Sprint(resourceName, "=", totalGPUCount/2)), Max: placetest.ParseResources(fmt.Sprint(resourceName, "=", totalGPUCount)),
			},
		})
	}
	for i := range nodeCount {
		node := fmt.Sprintf("n%05d", i)
		objects = append(objects, placetest.NewNode(node, "cpu=64"+formatGPUResource(reclaimGPUsPerNode), fmt.Sprint("zone=", i*4/nodeCount)))
		if v.usesClaims {
			objects = append(objects, placetest.NewGPUSlice(node, reclaimGPUsPerNode))
		}
		if v.hasPDBPerNode {
			objects = append(objects, placetest.DecodeObject[policyv1.PodDisruptionBudget](fmt.Sprintf(
				"metadata: {namespace: ns, name: %[1]s}, spec: {selector: {matchLabels: {host: %[1]s}}}, status: {disruptionsAllowed: %d}", node, reclaimGPUsPerNode-i%2)))
		}
		for gpu := range reclaimGPUsPerNode {
			pod := placetest.NewPod(fmt.Sprint(node, "-", gpu), "cpu=1"+formatGPUResource(1), placetest.WithNodeName(node), placetest.WithLabels("host="+node))
			if v.nodesPerVictimGang > 0 {
				setGangAnnotations(pod, fmt.Sprint("running-", i/v.nodesPerVictimGang), v.nodesPerVictimGang*reclaimGPUsPerNode)
			} else if v.nodesPerVictimGang < 0 {
				setGangAnnotations(pod, "running", totalGPUCount)
			}
			objects = append(objects, pod)
			if v.usesClaims {
				objects = append(objects, placetest.NewAllocatedClaimAndAddToPods(fmt.Sprint("gpu-", gpu), pod))
			}
		}
	}
	for i := range nodeCount / 2 {
		objects = append(objects, v.buildPreemptorPod(fmt.Sprint("member-", i), "cpu=8"+formatGPUResource(reclaimGPUsPerNode), nodeCount/2))
	}
	return objects
}

func (v reclaimVariant) buildPreemptorPod(name, requests string, minAvailable int) *corev1.Pod {
	pod := placetest.NewPod(name, requests, placetest.WithLabels("app=job"))
	pod.Namespace = "lender"
	setGangAnnotations(pod, "job", minAvailable)
	if v.usesClaims {
		placetest.WithGPUClaimTemplate()(pod)
	}
	if v.hasSpread {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: "zone", WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: pod.Labels},
		}}
	}
	return pod
}

// measureMinReclaimCPUTime returns the lowest CPU time of runCount calls of Place, which include the
// evictions and the placement of the gang.
func (v reclaimVariant) measureMinReclaimCPUTime(b *testing.B, nodeCount, runCount int) (minCPUTime time.Duration) {
	cluster, err := rules.NewCluster()
	require.NoError(b, err)
	pending, err := cluster.Load(v.buildObjects(nodeCount), time.Time{})
	require.NoError(b, err)
	_, err = cluster.Prepare(b.Context(), pending[0]) // loading ends with the first use of the quota ledger
	require.NoError(b, err)
	expectedVictimCount := nodeCount * reclaimGPUsPerNode / 2
	if v.nodesPerVictimGang < 0 {
		expectedVictimCount *= 2
	}
	for run := range runCount {
		simulator := placement.NewSimulator(cluster.Fork())
		goruntime.GC()
		start := getProcessCPUTime(b)
		outcome := simulator.Place(b.Context(), pending, placement.Options{Preempt: true})
		if elapsed := getProcessCPUTime(b) - start; run == 0 || elapsed < minCPUTime {
			minCPUTime = elapsed
		}
		require.True(b, outcome.AllPlaced(), outcome.Results[0].Refusal)
		victimCount := 0
		for _, result := range outcome.Results {
			victimCount += len(result.Victims)
		}
		require.Equal(b, expectedVictimCount, victimCount)
	}
	return minCPUTime
}

// measureUpstreamCPUTimePerNode returns U as CPU time.
func measureUpstreamCPUTimePerNode(b *testing.B) float64 {
	w := workload.Ordinary()[0]
	s := w.Build(w.Nodes, allocatorSeed)
	factory := allocatorUpstream.loadState(b, s.Cluster)
	var start time.Duration
	const runCount = 5
	for run := range runCount + 1 {
		if run == 1 { // the first run compiles the selectors
			start = getProcessCPUTime(b)
		}
		_, err := countFeasibleNodes(b.Context(), factory, s)
		require.NoError(b, err)
	}
	return float64(getProcessCPUTime(b)-start) / float64(runCount*len(s.Nodes))
}

// BenchmarkGangReclaim reports the CPU time for 1,000 nodes in U, and its growth for 10,000
// nodes. Run it with -benchtime=1x. With -short it omits the growth.
func BenchmarkGangReclaim(b *testing.B) {
	for _, variant := range []reclaimVariant{
		{name: "device-plugin"},
		{name: "claims", usesClaims: true},
		{name: "spread", hasSpread: true},
		{name: "gang-per-node", nodesPerVictimGang: 1},
		{name: "gang-per-4-nodes", nodesPerVictimGang: 4},
		{name: "gang-on-all-nodes", nodesPerVictimGang: -1},
		{name: "budget-per-node", hasPDBPerNode: true},
	} {
		b.Run("variant="+variant.name, func(b *testing.B) {
			upstreamCPUTimePerNode := measureUpstreamCPUTimePerNode(b)
			var smallClusterCPUTime, largeClusterCPUTime time.Duration
			for b.Loop() {
				smallClusterCPUTime = variant.measureMinReclaimCPUTime(b, 1000, 3)
				if !testing.Short() {
					largeClusterCPUTime = variant.measureMinReclaimCPUTime(b, 10000, 1)
				}
			}
			b.ReportMetric(float64(smallClusterCPUTime), "ns/op")
			b.ReportMetric(float64(smallClusterCPUTime)/upstreamCPUTimePerNode, "U")
			if largeClusterCPUTime > 0 {
				b.ReportMetric(float64(largeClusterCPUTime)/float64(smallClusterCPUTime), "growth")
			}
		})
	}
}
