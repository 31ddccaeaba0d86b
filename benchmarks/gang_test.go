package benchmarks

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const gpuResourceName corev1.ResourceName = "nvidia.com/gpu"

func newResourceList(coreCount, gibibytes, gpuCount int64) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(coreCount, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(gibibytes<<30, resource.BinarySI),
		gpuResourceName:       *resource.NewQuantity(gpuCount, resource.DecimalSI),
	}
}

// newGangMembers returns a whole gang of pods with four GPUs each.
func newGangMembers(size int, mode gang.Mode) (pods []*corev1.Pod) {
	annotations := map[string]string{gang.AnnotationName: "train", gang.AnnotationMinAvailable: fmt.Sprint(size), gang.AnnotationMode: string(mode)}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newResourceList(8, 32, 4)}}}}
	for i := range size {
		name := fmt.Sprint("train-", i)
		pods = append(pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ml", Name: name, UID: types.UID(name), Annotations: annotations}, Spec: spec})
	}
	return pods
}

func newGangLedger(b *testing.B, pods []*corev1.Pod) (ledger *gang.Ledger, prepared []*gang.Prepared) {
	ledger, err := gang.NewLedger(config.CoschedulingArgs{})
	require.NoError(b, err)
	for _, pod := range pods {
		p, err := ledger.Prepare(pod)
		require.NoError(b, err)
		ledger.SetPrepared(p)
		prepared = append(prepared, p)
	}
	return ledger, prepared
}

func BenchmarkGangPrepare(b *testing.B) {
	b.Run("impl=kallot", func(b *testing.B) {
		pod := newGangMembers(1, gang.Strict)[0]
		ledger, _ := newGangLedger(b, nil)
		b.ReportAllocs()
		var err error
		for b.Loop() {
			_, err = ledger.Prepare(pod)
		}
		require.NoError(b, err)
	})
}

// Half of the gang waits at Permit, and the events cycle over the other half. One
// operation is an update, or an event together with the one that undoes it.
func BenchmarkGangEvent(b *testing.B) {
	now := time.Unix(1e9, 0)
	for _, event := range []string{"update", "delete-create", "permit-release"} {
		for _, size := range []int{10, 1000, 10000} {
			b.Run(fmt.Sprintf("event=%s/members=%d/impl=kallot", event, size), func(b *testing.B) {
				pods := newGangMembers(size+1, gang.NonStrict) // One surplus member, so that a deletion leaves the gang at its minimum.
				pods[0].Annotations[gang.AnnotationMinAvailable] = fmt.Sprint(size)
				ledger, prepared := newGangLedger(b, pods)
				for _, pod := range pods[size/2:] {
					ledger.Permit(pod.UID, now)
				}
				b.ReportAllocs()
				for n := 0; b.Loop(); n++ {
					switch i := n % (size / 2); event {
					case "delete-create":
						ledger.RemovePod(pods[i].UID)
						fallthrough
					case "update":
						ledger.SetPrepared(prepared[i])
					default:
						ledger.Try(pods[i].UID, now)
						ledger.Permit(pods[i].UID, now)
						ledger.Release(pods[i].UID, "bind failed", now)
					}
				}
				info, _ := ledger.Info(gang.ID{Namespace: "ml", Name: "train"})
				require.Equal(b, []int{size / 2, size/2 + 1}, []int{info.Pending, info.Waiting})
			})
		}
	}
}

// generateFreeGPUsForAllButOneMember leaves more than enough GPUs in sum, and one slot too few.
func generateFreeGPUsForAllButOneMember(nodeCount, memberCount int) []int64 {
	rng, free := rand.New(rand.NewPCG(1, 2)), make([]int64, nodeCount)
	for i, nodeIndex := range rng.Perm(nodeCount) {
		free[nodeIndex] = rng.Int64N(4)
		if i < memberCount-1 {
			free[nodeIndex] += 4
		}
	}
	return free
}

var gangSizes = []struct{ memberCount, nodeCount int }{{10, 50}, {1000, 5000}, {10000, 50000}}

// The reference works like a scheduler without CheckRoom: it searches the
// nodes for each member in turn, with the cheapest possible filter.
func BenchmarkGangInfeasible(b *testing.B) {
	for _, size := range gangSizes {
		free := map[corev1.ResourceName][]int64{gpuResourceName: generateFreeGPUsForAllButOneMember(size.nodeCount, size.memberCount)}
		for name, amount := range map[corev1.ResourceName]int64{"cpu": 64000, "memory": 256 << 30, "pods": 110} {
			for range size.nodeCount {
				free[name] = append(free[name], amount)
			}
		}
		name := fmt.Sprintf("members=%d/nodes=%d", size.memberCount, size.nodeCount)
		b.Run(name+"/impl=kallot", func(b *testing.B) {
			ledger, _ := newGangLedger(b, newGangMembers(size.memberCount, gang.Strict))
			b.ReportAllocs()
			var reason gang.Reason
			for b.Loop() {
				reason, _ = ledger.CheckRoom("train-0", func(name corev1.ResourceName) []int64 { return free[name] }, time.Time{})
			}
			require.Equal(b, size.memberCount-1, reason.Have)
		})
		b.Run(name+"/impl=reference", func(b *testing.B) {
			gpus, placed := make([]int64, size.nodeCount), 0
			b.ReportAllocs()
			for b.Loop() {
				copy(gpus, free[gpuResourceName])
				for placed = 0; tryPlaceMemberFirstFit(gpus); {
					placed++
				}
			}
			require.Equal(b, size.memberCount-1, placed)
		})
	}
}

func tryPlaceMemberFirstFit(freeGPUsByNode []int64) bool {
	for i := range freeGPUsByNode {
		if freeGPUsByNode[i] >= 4 {
			freeGPUsByNode[i] -= 4
			return true
		}
	}
	return false
}

func newGangCluster(b *testing.B, freeGPUs []int64) *placement.Cluster {
	cluster, err := rules.NewCluster()
	require.NoError(b, err)
	for i, gpuCount := range freeGPUs {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)}, Status: corev1.NodeStatus{Allocatable: newResourceList(64, 256, gpuCount)}}
		node.Status.Allocatable[corev1.ResourcePods] = *resource.NewQuantity(110, resource.DecimalSI)
		require.NoError(b, cluster.Set(node))
	}
	return cluster
}

// The same rejection through the placement rule, which must first read the nodes.
func BenchmarkGangInfeasibleRule(b *testing.B) {
	for _, size := range gangSizes[:2] {
		b.Run(fmt.Sprintf("members=%d/nodes=%d/impl=kallot", size.memberCount, size.nodeCount), func(b *testing.B) {
			cluster := newGangCluster(b, generateFreeGPUsForAllButOneMember(size.nodeCount, size.memberCount))
			var pods []*placement.Pod
			for _, pod := range newGangMembers(size.memberCount, gang.Strict) {
				require.NoError(b, cluster.Set(pod))
				pods = append(pods, cluster.Pod(pod.UID))
			}
			rule, _ := placement.RuleOf[interface {
				placement.GroupAdmitter
				placement.Grouper
			}](cluster)
			b.ReportAllocs()
			var reason placement.Reason
			for b.Loop() {
				reason = rule.AdmitGroup(cluster, pods, false)
			}
			require.True(b, strings.Contains(reason.String(), fmt.Sprint("at most ", size.memberCount-1)), reason)
		})
	}
}

// A gang that fits, through the simulator with every rule on.
func BenchmarkGangPlace(b *testing.B) {
	for _, size := range gangSizes[:2] {
		b.Run(fmt.Sprintf("members=%d/nodes=%d/impl=kallot", size.memberCount, size.nodeCount), func(b *testing.B) {
			cluster, pods := newGangCluster(b, generateFreeGPUsForAllButOneMember(size.nodeCount, size.memberCount+1)), newGangMembers(size.memberCount, gang.Strict)
			b.ReportAllocs()
			var outcome placement.Outcome
			for b.Loop() {
				outcome = placement.NewSimulator(cluster.Fork()).Place(b.Context(), pods, placement.Options{})
			}
			require.True(b, outcome.AllPlaced())
		})
	}
}
