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
	"github.com/kallot/kallot/quota"
)

func newQuotaResources(coreCount, gibibytes int) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(int64(coreCount), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(gibibytes)<<30, resource.BinarySI),
	}
}

func newQuotaPod(name, group string, request corev1.ResourceList) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "work", Name: name, UID: types.UID(name), Labels: map[string]string{quota.LabelName: group}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: request}}}},
	}
}

func newQuotaNode(allocatable corev1.ResourceList) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "cluster"}, Status: corev1.NodeStatus{Allocatable: allocatable}}
}

// generateQuotaTree returns the quotas of a tree of the given depth, parents first, and its leaves.
// Each level is wider than the one above by the same factor, except the last, which has the
// remaining groups.
func generateQuotaTree(groupCount, depth int) (allQuotas, leaves []*quota.ElasticQuota) {
	random := rand.New(rand.NewPCG(1, 1))
	fanout := 1
	for size := 0; size < groupCount; {
		fanout, size = fanout+1, 0
		for range depth {
			size = (size + 1) * fanout
		}
	}
	var parentLevelGroups []*quota.ElasticQuota
	for level, width := 1, fanout; level <= depth; level, width = level+1, width*fanout {
		leaves = nil
		if level == depth {
			width = groupCount - len(allQuotas)
		}
		maxLeavesPerGroup := 1 // a bound on the leaves under a group of this level
		for range depth - level {
			maxLeavesPerGroup *= fanout
		}
		for i := range width {
			q := &quota.ElasticQuota{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("group-%d-%d", level, i), Labels: map[string]string{}}}
			q.Spec.Min = newQuotaResources(random.IntN(11), random.IntN(41))
			q.Spec.Max = newQuotaResources(maxLeavesPerGroup*(20+random.IntN(200)), maxLeavesPerGroup*(80+random.IntN(800)))
			if level < depth {
				q.Labels[quota.LabelIsParent], q.Spec.Min = "true", newQuotaResources(10*maxLeavesPerGroup, 40*maxLeavesPerGroup)
			}
			if level > 1 {
				q.Labels[quota.LabelParent] = parentLevelGroups[i%len(parentLevelGroups)].Name
			}
			leaves = append(leaves, q)
		}
		allQuotas, parentLevelGroups = append(allQuotas, leaves...), leaves
	}
	return allQuotas, leaves
}

// newQuotaLedger gives each leaf one pending pod, and the cluster capacity for about
// half of them, so that every parent's runtime is distributed in several rounds.
func newQuotaLedger(b *testing.B, args config.ElasticQuotaArgs, groupCount, depth int) (*quota.Ledger, []*corev1.Pod, []*quota.Prepared) {
	ledger, err := quota.NewLedger(args)
	require.NoError(b, err)
	all, leaves := generateQuotaTree(groupCount, depth)
	for _, q := range all {
		require.NoError(b, ledger.SetQuota(q))
	}
	require.NoError(b, ledger.SetNode(newQuotaNode(newQuotaResources(25*len(leaves), 100*len(leaves)))))
	random := rand.New(rand.NewPCG(2, 2))
	pods := make([]*corev1.Pod, len(leaves))
	for i, leaf := range random.Perm(len(leaves)) {
		pods[i] = newQuotaPod(fmt.Sprint("pod-", i), leaves[leaf].Name, newQuotaResources(1+random.IntN(100), 1+random.IntN(400)))
	}
	prepared := prepareQuotaPods(b, ledger, pods)
	for _, pod := range prepared {
		ledger.SetPrepared(pod)
	}
	return ledger, pods, prepared
}

func prepareQuotaPods(b *testing.B, ledger *quota.Ledger, pods []*corev1.Pod) []*quota.Prepared {
	prepared := make([]*quota.Prepared, len(pods))
	for i, pod := range pods {
		var err error
		prepared[i], err = ledger.Prepare(pod)
		require.NoError(b, err)
	}
	return prepared
}

// Each iteration changes the demand for both resources and then queries a
// runtime, which distributes both among all siblings.
func BenchmarkQuotaShare(b *testing.B) {
	for _, siblings := range []int{20, 2000, 20000} {
		b.Run(fmt.Sprintf("siblings=%d/impl=kallot", siblings), func(b *testing.B) {
			ledger, pods, prepared := newQuotaLedger(b, config.ElasticQuotaArgs{}, siblings, 1)
			group := pods[0].Labels[quota.LabelName]
			versions := prepareQuotaPods(b, ledger, []*corev1.Pod{newQuotaPod("pod-0", group, newQuotaResources(11, 41)), newQuotaPod("pod-0", group, newQuotaResources(12, 42))})
			ledger.Admit(prepared[1])
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				ledger.SetPrepared(versions[i&1])
				ledger.Admit(prepared[1])
			}
			var totalRuntimeQuotaMilliCPU int64
			for _, pod := range pods {
				status, _ := ledger.Status(pod.Labels[quota.LabelName])
				totalRuntimeQuotaMilliCPU += status.Runtime.Cpu().MilliValue()
			}
			require.EqualValues(b, 25_000*siblings, totalRuntimeQuotaMilliCPU)
		})
	}
}

// runForEachQuotaGroupCount runs a benchmark on trees of each size.
func runForEachQuotaGroupCount(b *testing.B, prefix string, run func(b *testing.B, groupCount int)) {
	for _, groupCount := range []int{300, 10_000, 100_000} {
		b.Run(fmt.Sprintf("%sgroups=%d/impl=kallot", prefix, groupCount), func(b *testing.B) {
			b.ReportAllocs()
			run(b, groupCount)
		})
	}
}

// Admissions visit all leaves in random order.
func BenchmarkQuotaAdmit(b *testing.B) {
	for _, checksParentQuota := range []bool{false, true} {
		runForEachQuotaGroupCount(b, fmt.Sprintf("parents=%t/", checksParentQuota), func(b *testing.B, groupCount int) {
			ledger, _, prepared := newQuotaLedger(b, config.ElasticQuotaArgs{EnableCheckParentQuota: &checksParentQuota}, groupCount, 5)
			admitted := 0
			for _, pod := range prepared {
				if !ledger.Admit(pod).Refused() {
					admitted++
				}
			}
			require.True(b, 0 < admitted && admitted < len(prepared), "both results are timed")
			for i := 0; b.Loop(); i++ {
				ledger.Admit(prepared[i%len(prepared)])
			}
		})
	}
}

// An iteration is one event. A second pod for every leaf, in random order, is
// added; then all are reserved, then released, then removed.
func BenchmarkQuotaPodEvent(b *testing.B) {
	runForEachQuotaGroupCount(b, "", func(b *testing.B, groupCount int) {
		ledger, pods, _ := newQuotaLedger(b, config.ElasticQuotaArgs{}, groupCount, 5)
		before, _ := ledger.Status(quota.RootGroup)
		for i, pod := range pods {
			pods[i] = newQuotaPod("second-"+pod.Name, pod.Labels[quota.LabelName], newQuotaResources(1, 4))
		}
		prepared, uids := prepareQuotaPods(b, ledger, pods), make([]types.UID, len(pods))
		for i, pod := range pods {
			uids[i] = pod.UID
		}
		phase, i := 0, 0
		applyPodEvent := func() {
			switch phase % 4 {
			case 0:
				ledger.SetPrepared(prepared[i])
			case 1:
				ledger.Reserve(prepared[i])
			case 2:
				ledger.Release(prepared[i])
			case 3:
				ledger.RemovePod(uids[i])
			}
			i++
			if i == len(pods) {
				phase, i = phase+1, 0
			}
		}
		for phase < 4 { // Grow the ledger to its size.
			applyPodEvent()
		}
		for b.Loop() {
			applyPodEvent()
		}
		for phase%4 != 0 || i != 0 {
			applyPodEvent()
		}
		after, _ := ledger.Status(quota.RootGroup)
		require.Equal(b, before, after)
	})
}

func BenchmarkQuotaLoad(b *testing.B) {
	runForEachQuotaGroupCount(b, "", func(b *testing.B, groupCount int) {
		all, _ := generateQuotaTree(groupCount, 5)
		var ledger *quota.Ledger
		for b.Loop() {
			ledger, _ = quota.NewLedger(config.ElasticQuotaArgs{})
			for _, q := range all {
				if err := ledger.SetQuota(q); err != nil {
					b.Fatal(err)
				}
			}
		}
		_, found := ledger.Status(all[groupCount-1].Name)
		require.True(b, found)
	})
}

func BenchmarkQuotaPrepare(b *testing.B) {
	b.Run("impl=kallot", func(b *testing.B) {
		ledger, pods, prepared := newQuotaLedger(b, config.ElasticQuotaArgs{}, 20, 1)
		b.ReportAllocs()
		for b.Loop() {
			prepared[0], _ = ledger.Prepare(pods[0])
		}
		require.Equal(b, pods[0].Labels[quota.LabelName], ledger.GroupOf(prepared[0]))
	})
}

func BenchmarkQuotaOrder(b *testing.B) {
	for _, groupCount := range []int{300, 10_000} {
		b.Run(fmt.Sprintf("groups=%d/impl=kallot", groupCount), func(b *testing.B) {
			ledger, _, prepared := newQuotaLedger(b, config.ElasticQuotaArgs{}, groupCount, 5)
			order := ledger.Order(prepared)
			b.ReportAllocs()
			for b.Loop() {
				order = ledger.Order(prepared)
			}
			require.Len(b, order, len(prepared))
		})
	}
}

func BenchmarkQuotaAdmitGang(b *testing.B) {
	for _, memberCount := range []int{10, 1000, 10_000} {
		b.Run(fmt.Sprintf("members=%d/impl=kallot", memberCount), func(b *testing.B) {
			ledger, leafPods, _ := newQuotaLedger(b, config.ElasticQuotaArgs{EnableCheckParentQuota: new(true)}, 300, 5)
			pods := make([]*corev1.Pod, memberCount)
			for i := range pods {
				pods[i] = newQuotaPod(fmt.Sprint("member-", i), leafPods[0].Labels[quota.LabelName], newQuotaResources(30, 1))
			}
			gang := prepareQuotaPods(b, ledger, pods)
			for _, pod := range gang {
				ledger.SetPrepared(pod)
			}
			var reason quota.Reason
			b.ReportAllocs()
			for b.Loop() {
				reason = ledger.AdmitGang(gang)
			}
			require.Equal(b, memberCount, reason.Pods)
		})
	}
}

// One operation gives every group a further resource and takes it away again, by
// one event for each group in random order. No edit is valid without the others.
func BenchmarkQuotaAddAndRemoveResource(b *testing.B) {
	for _, groupCount := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprintf("groups=%d/impl=kallot", groupCount), func(b *testing.B) {
			ledger, _, _ := newQuotaLedger(b, config.ElasticQuotaArgs{}, groupCount, 3)
			treeWithoutGPUs, _ := generateQuotaTree(groupCount, 3)
			treeWithGPUs, _ := generateQuotaTree(groupCount, 3)
			for _, q := range treeWithGPUs {
				q.Spec.Max[gpuResourceName] = resource.MustParse("8")
			}
			order := rand.New(rand.NewPCG(3, 3)).Perm(groupCount)
			applyTree := func(tree []*quota.ElasticQuota) {
				for _, i := range order {
					_ = ledger.SetQuota(tree[i]) // deferred until its parent and children have changed too
				}
			}
			b.ReportAllocs()
			for b.Loop() {
				applyTree(treeWithGPUs)
				applyTree(treeWithoutGPUs)
			}
			applyTree(treeWithGPUs)
			require.NoError(b, ledger.Conflicts())
		})
	}
}

// One operation edits one group, while two others stay deferred.
func BenchmarkQuotaUpdateWithDeferredConflicts(b *testing.B) {
	for _, groupCount := range []int{300, 10_000} {
		b.Run(fmt.Sprintf("groups=%d/impl=kallot", groupCount), func(b *testing.B) {
			ledger, _, _ := newQuotaLedger(b, config.ElasticQuotaArgs{}, groupCount, 5)
			_, leaves := generateQuotaTree(groupCount, 5)
			for _, q := range leaves[:2] {
				q.Spec.Min, q.Spec.Max = newQuotaResources(1e6, 1e6), newQuotaResources(1e6, 1e6)
				require.ErrorIs(b, ledger.SetQuota(q), quota.ErrConflict)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				leaves[2].Spec.Max = newQuotaResources(100+i&1, 100)
				if err := ledger.SetQuota(leaves[2]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// One operation takes a pending claim through admission, headroom and reservation,
// and releases it again, beside the given number of allocated claims.
func BenchmarkQuotaClaimCycle(b *testing.B) {
	for _, claimCount := range []int{100, 40_000} {
		b.Run(fmt.Sprintf("claims=%d/impl=kallot", claimCount), func(b *testing.B) {
			key := quota.GetDeviceCountKey("gpu")
			ledger, err := quota.NewLedger(config.ElasticQuotaArgs{})
			require.NoError(b, err)
			limit := corev1.ResourceList{key: resource.MustParse("1M")}
			require.NoError(b, ledger.SetQuota(&quota.ElasticQuota{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Spec: quota.ElasticQuotaSpec{Max: limit}}))
			require.NoError(b, ledger.SetCapacity(quota.Capacity{Name: "pool", Amounts: quota.Amounts{key: 1e6}}))
			charge := quota.Charge{Amounts: quota.Amounts{key: 1}}
			for i := range claimCount {
				require.NoError(b, ledger.SetClaim(quota.Claim{ID: quota.ClaimID{Name: fmt.Sprint(i)}, Group: "team", Allocated: true, Charge: charge}))
			}
			claim := quota.Claim{ID: quota.ClaimID{Name: "pending"}, Charge: charge, MinAmounts: charge.Amounts}
			require.NoError(b, ledger.SetClaim(claim))
			pod, err := ledger.PrepareWorkload(quota.Workload{UID: "pod", Group: "team", Claims: []quota.ClaimID{claim.ID}})
			require.NoError(b, err)
			ledger.SetPrepared(pod)
			b.ReportAllocs()
			for b.Loop() {
				admission, headroom := ledger.Admit(pod), ledger.GetHeadroom(pod)
				reason, err := ledger.TryReserve(pod, claim)
				if err != nil || admission.Refused() || reason.Refused() || headroom[0].Remaining[key] != 1 {
					b.Fatal(admission, headroom, reason, err)
				}
				ledger.Release(pod)
			}
		})
	}
}
