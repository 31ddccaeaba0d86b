package autoscale_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"

	"github.com/kallot/kallot/autoscale"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement/rules"
	"github.com/kallot/kallot/quota"
)

var withGangMembership = placetest.WithSpec("schedulingGroup: {podGroupName: job}")

// newPodGroup returns the group of withGangMembership.
func newPodGroup(spec string) *schedulingv1beta1.PodGroup {
	return placetest.DecodeObject[schedulingv1beta1.PodGroup]("metadata: {namespace: ns, name: job}, spec: {" + spec + "}")
}

func TestScaleUpCopiesDaemonSetPods(t *testing.T) {
	daemonSetPod := placetest.NewPod("agent", "cpu=1", placetest.WithNodeName("a"), placetest.WithControllerOwner("DaemonSet", "agent"))
	objects := newNodeObjects("a", cpuMemoryGPUs{4, 8, 8})
	objects[len(objects)-1].(*corev1.Node).Spec.Unschedulable = true
	cluster := loadCluster(t, append(objects, daemonSetPod, newReplicaSetPod("running", cpuMemoryGPUs{1, 1, 0}, placetest.WithNodeName("a")))...)
	template, err := cluster.NewNodeTemplate("a")
	require.NoError(t, err)
	plan := planAndReplayScaleUp(t, cluster, newReplicas("p", 12, cpuMemoryGPUs{1, 1, 1}), autoscale.Template{NodeTemplate: template, Price: 1})
	require.Equal(t, [][]string{{"a-new-1", "a-new-2", "a-new-3", "a-new-4"}}, plan.NodeNamesByTemplate)
	require.Equal(t, 1, cluster.Len(), "the input is unchanged")
}

func TestScaleUpExplainsUnplacedPods(t *testing.T) {
	tainted, limited := newTemplate("tainted", 1, cpuMemoryGPUs{8, 8, 8}), newTemplate("limited", 1, cpuMemoryGPUs{8, 8, 1})
	tainted.Node.Spec.Taints = []corev1.Taint{{Key: "dedicated", Value: "infra", Effect: corev1.TaintEffectNoSchedule}}
	limited.MaxCount = new(1)
	pods := []*corev1.Pod{
		newReplicaSetPod("low", cpuMemoryGPUs{1, 1, 1}), newReplicaSetPod("high", cpuMemoryGPUs{1, 1, 1}, placetest.WithPriority(5)), newReplicaSetPod("large", cpuMemoryGPUs{1, 1, 2}),
	}
	plan := planAndReplayScaleUp(t, loadCluster(t), pods, tainted, limited)
	require.Equal(t, "limited-new-1", plan.Results[1].Node)
	require.Contains(t, plan.TemplateRejections[0][0].Message, "dedicated=infra:NoSchedule")
	require.Equal(t, autoscale.CodeMaxCount, plan.TemplateRejections[0][1].Code)
	require.Equal(t, rules.CodeClaimUnallocatable, plan.TemplateRejections[2][1].Code)
}

func TestScaleUpAddsNoNodeBeyondAQuota(t *testing.T) {
	limit := &quota.ElasticQuota{Namespace: "ns", Name: "ns", Spec: quota.ElasticQuotaSpec{Max: placetest.ParseResources("cpu=10")}}
	plan := planAndReplayScaleUp(t, loadCluster(t, limit), newReplicas("p", 30, cpuMemoryGPUs{1, 1, 0}),
		newTemplate("large", 3, cpuMemoryGPUs{16, 64, 0}), newTemplate("small", 1.2, cpuMemoryGPUs{5, 64, 0}))
	require.Equal(t, 10, countPlacedPods(plan.Results))
	require.Equal(t, []int{0, 2}, countNodesByTemplate(plan))
}

func TestScaleUpAddsNoNodeForAPartialGang(t *testing.T) {
	template := newTemplate("gpu", 1, cpuMemoryGPUs{8, 8, 2})
	template.MaxCount = new(2)
	cluster, pods := loadCluster(t, newPodGroup("schedulingPolicy: {gang: {minCount: 3}}")), newReplicas("p", 3, cpuMemoryGPUs{1, 1, 2}, withGangMembership)
	require.Equal(t, []int{0}, countNodesByTemplate(planAndReplayScaleUp(t, cluster, pods, template)))
	template.MaxCount = new(3)
	require.Equal(t, []int{3}, countNodesByTemplate(planAndReplayScaleUp(t, cluster, pods, template)))
}

func TestScaleUpKeepsAGangInOneDomain(t *testing.T) {
	group := newPodGroup("schedulingPolicy: {gang: {minCount: 4}}, schedulingConstraints: {topology: [{key: rack}]}")
	cheap := newTemplate("cheap", 1, cpuMemoryGPUs{8, 8, 2}, "rack=b")
	cheap.MaxCount = new(3)
	cluster := loadCluster(t, append(newNodeObjects("existing", cpuMemoryGPUs{8, 8, 2}, "rack=a"), group)...)
	plan := planAndReplayScaleUp(t, cluster, newReplicas("p", 4, cpuMemoryGPUs{1, 1, 2}, withGangMembership),
		cheap, newTemplate("same-rack", 2, cpuMemoryGPUs{8, 8, 2}, "rack=a"), newTemplate("other-rack", 1.9, cpuMemoryGPUs{8, 8, 2}, "rack=c"))
	require.True(t, plan.AllPlaced())
	require.Equal(t, []int{0, 3, 0}, countNodesByTemplate(plan))
}

func TestScaleUpHonoursAntiAffinityAndSpread(t *testing.T) {
	withWebLabel, size := placetest.WithLabels("app=web"), cpuMemoryGPUs{1, 1, 0}
	withHostAntiAffinity := placetest.WithSpec(`affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
		{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}]}}`)
	plan := planAndReplayScaleUp(t, loadCluster(t), slices.Concat(newReplicas("web", 5, size, withWebLabel, withHostAntiAffinity), newReplicas("other", 5, size)),
		newTemplate("large", 3, cpuMemoryGPUs{16, 16, 0}), newTemplate("small", 1, cpuMemoryGPUs{2, 2, 0}))
	require.Equal(t, []int{0, 5}, countNodesByTemplate(plan))

	withZoneSpread := placetest.WithSpec(`topologySpreadConstraints: [
		{topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}]`)
	cluster := loadCluster(t, slices.Concat(newNodeObjects("a", cpuMemoryGPUs{}, "zone=a"), newNodeObjects("b", cpuMemoryGPUs{}, "zone=b"))...)
	templates := []autoscale.Template{newTemplate("in-a", 1, cpuMemoryGPUs{10, 10, 0}, "zone=a"), newTemplate("in-b", 2, cpuMemoryGPUs{10, 10, 0}, "zone=b")}
	for podCount, expectedCounts := range map[int][]int{6: {1, 1}, 100: {5, 5}} {
		plan, err := autoscale.PlanScaleUp(t.Context(), cluster, newReplicas("web", podCount, size, withWebLabel, withZoneSpread), templates)
		require.NoError(t, err)
		require.True(t, plan.AllPlaced())
		require.Equal(t, expectedCounts, countNodesByTemplate(plan))
	}
}

func TestScaleUpRejectsInvalidInput(t *testing.T) {
	valid := newTemplate("a", 1, cpuMemoryGPUs{1, 1, 0})
	for expected, templates := range map[string][]autoscale.Template{
		"a Node with metadata.name": {{}},
		"given twice":               {valid, valid},
		"the price must be":         {newTemplate("a", math.NaN(), cpuMemoryGPUs{})},
		"the maximum count":         {{NodeTemplate: valid.NodeTemplate, MaxCount: new(-1)}},
	} {
		_, err := autoscale.PlanScaleUp(t.Context(), loadCluster(t), nil, templates)
		require.ErrorContains(t, err, expected)
	}
	pods := []*corev1.Pod{nil, placetest.NewPod("negative", "cpu=-1"), newReplicaSetPod("valid", cpuMemoryGPUs{1, 1, 0})}
	plan := planAndReplayScaleUp(t, loadCluster(t), pods, valid)
	require.Error(t, plan.Results[0].Err)
	require.Error(t, plan.Results[1].Err)
	require.Equal(t, "a-new-1", plan.Results[2].Node)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := autoscale.PlanScaleUp(ctx, loadCluster(t), pods, []autoscale.Template{valid})
	require.ErrorIs(t, err, context.Canceled)
}
