package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/numa"
)

// newNUMATopology returns one socket for each zone. It numbers the second threads
// of the cores after all first threads, as Linux does on x86.
func newNUMATopology(b *testing.B, zoneCount, coresPerZone int) *numa.Topology {
	var m numa.Machine
	coreCount := zoneCount * coresPerZone
	for id := range 2 * coreCount {
		zone := id % coreCount / coresPerZone
		m.CPUs = append(m.CPUs, numa.CPU{ID: id, Core: id % coresPerZone, Socket: zone, Zone: zone})
	}
	for id := range zoneCount {
		m.Zones = append(m.Zones, numa.Zone{ID: id, Allocatable: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("128Gi")}})
	}
	topology, err := numa.NewTopology(m)
	require.NoError(b, err)
	return topology
}

func newNUMAPod(uid string, cpuCount int) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid), Labels: map[string]string{"koordinator.sh/qosClass": "LSR"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewQuantity(int64(cpuCount), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(cpuCount)<<31, resource.BinarySI),
		}}}}},
	}
}

// newNUMACluster returns nodes with 16 cores in each zone, and up to two pods for each zone.
func newNUMACluster(b *testing.B, nodeCount, zoneCount int, policy numa.Policy) (*numa.Ledger, []string) {
	ledger, err := numa.NewLedger(config.NodeNUMAResourceArgs{})
	require.NoError(b, err)
	rng := rand.New(rand.NewPCG(1, 1))
	topology := newNUMATopology(b, zoneCount, 16)
	names := make([]string, nodeCount)
	for i := range names {
		names[i] = fmt.Sprint("node-", i)
		require.NoError(b, ledger.SetNode(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: names[i], Labels: map[string]string{"node.koordinator.sh/numa-topology-policy": string(policy)}},
			Status:     corev1.NodeStatus{Allocatable: newNUMAPod("", 32*zoneCount).Spec.Containers[0].Resources.Requests},
		}))
		ledger.SetTopology(names[i], topology)
		for j := range rng.IntN(2*zoneCount + 1) {
			_, reason := ledger.Reserve(prepareNUMAPod(b, ledger, newNUMAPod(fmt.Sprint(i, "-", j), 2+2*rng.IntN(6))), names[i], nil)
			require.Equal(b, numa.Fits, reason.Code)
		}
	}
	return ledger, names
}

func prepareNUMAPod(b *testing.B, ledger *numa.Ledger, pod *corev1.Pod) *numa.Prepared {
	prepared, err := ledger.Prepare(pod)
	require.NoError(b, err)
	return prepared
}

// BenchmarkNUMAPickCPUs picks from an empty machine of two sockets.
func BenchmarkNUMAPickCPUs(b *testing.B) {
	for _, size := range []struct{ coreCount, cpuCount int }{{32, 2}, {32, 8}, {32, 32}, {32, 47}, {320, 32}} {
		for _, bind := range []config.CPUBindPolicy{config.CPUBindPolicyFullPCPUs, config.CPUBindPolicySpreadByPCPUs} {
			b.Run(fmt.Sprintf("cores=%d/cpus=%d/bind=%s/impl=kallot", size.coreCount, size.cpuCount, bind), func(b *testing.B) {
				topology, request := newNUMATopology(b, 2, size.coreCount/2), numa.CPURequest{Count: size.cpuCount, Bind: bind}
				var cpus numa.CPUSet
				b.ReportAllocs()
				for b.Loop() {
					cpus, _, _ = topology.PickCPUs(request, numa.HeldCPUs{})
				}
				require.Equal(b, size.cpuCount, cpus.Len())
			})
		}
	}
}

// BenchmarkNUMAPerNode times one prepared pod of 4 bound CPUs on one node.
func BenchmarkNUMAPerNode(b *testing.B) {
	for _, c := range []struct {
		nodeCount, zoneCount int
		policy               numa.Policy
	}{{500, 2, "None"}, {500, 2, numa.SingleNUMANode}, {500, 2, numa.BestEffort}, {500, 8, numa.Restricted}, {5000, 2, numa.SingleNUMANode}} {
		b.Run(fmt.Sprintf("nodes=%d/zones=%d/policy=%s", c.nodeCount, c.zoneCount, c.policy), func(b *testing.B) {
			if c.policy == "None" {
				c.policy = ""
			}
			ledger, names := newNUMACluster(b, c.nodeCount, c.zoneCount, c.policy)
			pod := prepareNUMAPod(b, ledger, newNUMAPod("pending", 4))
			runOperation := func(op string, succeeds func(node string) bool) {
				b.Run("op="+op+"/impl=kallot", func(b *testing.B) {
					allSucceeded := true
					b.ReportAllocs()
					for i := 0; b.Loop(); i++ {
						allSucceeded = succeeds(names[i%len(names)]) && allSucceeded
					}
					require.True(b, allSucceeded)
				})
			}
			runOperation("filter", func(node string) bool { return ledger.Filter(pod, node, nil).Code == numa.Fits })
			runOperation("score", func(node string) bool { return ledger.Score(pod, node, nil) > 0 })
			runOperation("reserve+release", func(node string) bool {
				allocation, _ := ledger.Reserve(pod, node, nil)
				ledger.Release(pod)
				return allocation.CPUs.Len() == 4
			})
		})
	}
}

func BenchmarkNUMAPrepare(b *testing.B) {
	b.Run("impl=kallot", func(b *testing.B) {
		ledger, names := newNUMACluster(b, 1, 2, "")
		pod := newNUMAPod("pending", 4)
		pod.Annotations = map[string]string{numa.AnnotationResourceSpec: `{"requiredCPUBindPolicy":"FullPCPUs"}`}
		var prepared *numa.Prepared
		b.ReportAllocs()
		for b.Loop() {
			prepared, _ = ledger.Prepare(pod)
		}
		require.Equal(b, numa.Fits, ledger.Filter(prepared, names[0], nil).Code)
	})
}

// newNUMAProblem returns a machine whose zones each have a random amount of every
// resource free, and a pod that needs at most demandPercentOfFree percent of the total free amount.
func newNUMAProblem(rng *rand.Rand, zoneCount, resourceCount int, demandPercentOfFree int64) numa.Problem {
	p := numa.Problem{Zones: zoneCount, Policy: numa.Restricted, Scoring: config.LeastAllocated}
	for _, capacity := range []int64{32_000, 128 << 30, 8 << 30, 8}[:resourceCount] {
		d := numa.Demand{Weight: 1}
		for range zoneCount {
			free := 1 + rng.Int64N(capacity)
			d.Free = append(d.Free, free)
			d.Capacity = append(d.Capacity, capacity)
			d.Need += free
		}
		d.Need = 1 + d.Need*demandPercentOfFree*(80+rng.Int64N(21))/10_000
		p.Demands = append(p.Demands, d)
	}
	return p
}

func solveAndRequireDemandsMet(b *testing.B, p *numa.Problem) {
	solution, err := numa.Solve(p)
	require.NoError(b, err)
	if p.Kubelet && solution.Reason.Code == numa.KubeletWouldRefuse {
		return
	}
	for _, d := range p.Demands {
		var free int64
		for z := range solution.Zones.All() {
			free += d.Free[z]
		}
		require.GreaterOrEqual(b, free, d.Need)
	}
}

// BenchmarkNUMASolve times the choice of zones, over 64 random machines.
func BenchmarkNUMASolve(b *testing.B) {
	for _, c := range []struct {
		zoneCount, resourceCount int
		rule                     string
	}{{2, 2, "scored"}, {8, 4, "scored"}, {16, 4, "scored"}, {34, 4, "scored"}, {64, 4, "scored"}, {8, 2, "kubelet"}, {64, 2, "kubelet"}} {
		for _, percent := range []int64{10, 50} {
			b.Run(fmt.Sprintf("zones=%d/resources=%d/rule=%s/percent=%d/impl=kallot", c.zoneCount, c.resourceCount, c.rule, percent), func(b *testing.B) {
				rng, problems := rand.New(rand.NewPCG(2, 2)), make([]numa.Problem, 64)
				for i := range problems {
					problems[i] = newNUMAProblem(rng, c.zoneCount, c.resourceCount, percent)
					problems[i].Kubelet = c.rule == "kubelet"
					solveAndRequireDemandsMet(b, &problems[i])
				}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					_, _ = numa.Solve(&problems[i%len(problems)])
				}
			})
		}
	}
}

// BenchmarkNUMASolveWorstCase reaches the step limit. Zones have even amounts of two
// resources with a constant sum, and the pod needs odd amounts.
func BenchmarkNUMASolveWorstCase(b *testing.B) {
	b.Run("zones=64/impl=kallot", func(b *testing.B) {
		const size = 1_000_000
		rng := rand.New(rand.NewPCG(3, 3))
		x, y := numa.Demand{Need: 16*size + 1}, numa.Demand{Need: 16*size - 1}
		for range numa.MaxZones {
			free := 2 + 2*rng.Int64N(size/2-1)
			x.Free = append(x.Free, free)
			y.Free = append(y.Free, size-free)
			x.Capacity = append(x.Capacity, size)
		}
		y.Capacity = x.Capacity
		p := &numa.Problem{Zones: numa.MaxZones, Policy: numa.Restricted, Demands: []numa.Demand{x, y}}
		var solution numa.Solution
		b.ReportAllocs()
		for b.Loop() {
			solution, _ = numa.Solve(p)
		}
		require.True(b, solution.Truncated)
		solveAndRequireDemandsMet(b, p)
	})
}
