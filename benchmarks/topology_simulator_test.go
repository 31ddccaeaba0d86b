//go:build !kube137

package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// newSimulatorWithTopology returns nodes of 8 DRA GPUs in blocks of 100 nodes and racks of 10.
// Running pods use a quarter of the CPUs, unevenly.
func newSimulatorWithTopology(b *testing.B, nodeCount int) (*placement.Simulator, []*corev1.Node) {
	random, nodes := rand.New(rand.NewPCG(19, 5)), make([]*corev1.Node, nodeCount)
	objects := []runtime.Object{placetest.DecodeObject[kueue.Topology]("metadata: {name: default}, spec: {levels: [{nodeLabel: block}, {nodeLabel: rack}]}")}
	for i := range nodes {
		nodes[i] = placetest.NewNode(fmt.Sprintf("node-%05d", i), "cpu=64,memory=256Gi", fmt.Sprint("block=b", i/100), fmt.Sprint("rack=r", i/10))
		objects = append(objects, nodes[i])
		if random.IntN(2) == 0 {
			objects = append(objects, placetest.NewPod(fmt.Sprint("running-", i), fmt.Sprint("cpu=", 8*(1+random.IntN(7))), placetest.WithNodeName(nodes[i].Name)))
		}
	}
	return placement.NewSimulator(loadRulesCluster(b, append(objects, newGPUSlices(b, nodes)...))), nodes
}

// addGangMembers adds pods that claim one GPU each. A block has 800 GPUs, so a larger gang
// prefers racks and may span blocks, and a smaller one also requires a block.
func addGangMembers(b *testing.B, cluster *placement.Cluster, memberCount int) (pods []*corev1.Pod) {
	for i := range memberCount {
		pod := placetest.NewPod(fmt.Sprint("member-", memberCount, "-", i), "cpu=8")
		pod.Annotations = map[string]string{
			gang.AnnotationName: fmt.Sprint("gang-", memberCount), gang.AnnotationMinAvailable: fmt.Sprint(memberCount),
			"batch.kubernetes.io/job-completion-index": fmt.Sprint(i), kueue.AnnotationPreferredTopology: "rack",
		}
		if memberCount <= 800 {
			pod.Annotations[kueue.AnnotationRequiredTopology] = "block"
		}
		requestClaim("gpus", 1)(pod, 0)
		require.NoError(b, cluster.Set(pod))
		pods = append(pods, pod)
	}
	return pods
}

// BenchmarkPlanGroup reports, in multiples of U, the CPU time to plan a gang after one node has
// changed, from its pods to a node for each. step=select chooses the domains from cached
// slots, and step=verify also reserves every member's devices in a fork.
func BenchmarkPlanGroup(b *testing.B) {
	upstreamCPUTimePerNode := measureUpstreamCPUTimePerNode(b)
	for _, nodeCount := range []int{500, 5000} {
		b.Run(fmt.Sprint("nodes=", nodeCount), func(b *testing.B) {
			simulator, nodes := newSimulatorWithTopology(b, nodeCount)
			for _, memberCount := range []int{4, 1000} {
				pods := addGangMembers(b, simulator.Cluster(), memberCount)
				for _, step := range []string{"select", "verify"} {
					b.Run(fmt.Sprintf("members=%d/step=%s", memberCount, step), func(b *testing.B) {
						planGang := func() {
							plan, err := simulator.PlanGroup(b.Context(), pods, placement.GroupOptions{SkipVerification: step == "select"})
							if err != nil || len(plan.Nodes) != memberCount {
								b.Fatal(plan, err)
							}
						}
						planGang()
						b.ReportAllocs()
						start := getProcessCPUTime(b)
						for i := 0; b.Loop(); i++ {
							if err := simulator.Cluster().Set(nodes[i%nodeCount]); err != nil {
								b.Fatal(err)
							}
							planGang()
						}
						b.ReportMetric(float64(getProcessCPUTime(b)-start)/float64(b.N)/upstreamCPUTimePerNode, "U/op")
					})
				}
			}
		})
	}
}
