package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1alpha3 "k8s.io/api/scheduling/v1alpha3"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

const nativeTopologyGates = "--feature-gates=GenericWorkload=true,TopologyAwareWorkloadScheduling=true,CompositePodGroup=true"

func newNativeTopologyCluster(t testing.TB) *testcluster.Cluster {
	return testcluster.NewWithDedicatedControlPlane(t, nativeTopologyGates, "--runtime-config=scheduling.k8s.io/v1beta1=true,scheduling.k8s.io/v1alpha3=true")
}

// newSingleRackPodGroupAndSetMembers returns a PodGroup that requires one rack for all of pods, and makes them its members.
func newSingleRackPodGroupAndSetMembers(name string, pods []*corev1.Pod) *schedulingv1beta1.PodGroup {
	for _, pod := range pods {
		pod.Labels = nil
		pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name}
	}
	return &schedulingv1beta1.PodGroup{Name: name, Spec: schedulingv1beta1.PodGroupSpec{
		SchedulingPolicy:      schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: int32(len(pods))}},
		SchedulingConstraints: &schedulingv1beta1.PodGroupSchedulingConstraints{Topology: []schedulingv1beta1.TopologyConstraint{{Key: rackLabel}}},
	}}
}

func TestTopologyNativeGroups(t *testing.T) {
	cluster := newNativeTopologyCluster(t)
	scheduler := cluster.NewScheduler()
	scheduler.Start(nativeTopologyGates)
	runTopologyScenarios(t, cluster, map[string]func(*testing.T, topologyCluster){
		"composite": testChildGroupsArePackedIntoRacks,
		"order": func(t *testing.T, c topologyCluster) {
			testGangStartsIfMembersPrecedeAffinityTargets(t, c, func(pods []*corev1.Pod) {
				c.Create(newSingleRackPodGroupAndSetMembers("chain", pods))
				addRackAffinityChain(pods)
				for _, pod := range pods {
					c.Create(pod)
				}
			})
		},
		"preemption": func(t *testing.T, c topologyCluster) {
			testGangPreemptsInOneRack(t, c, func(pods []*corev1.Pod) {
				group := newSingleRackPodGroupAndSetMembers("urgent", pods)
				group.Spec.PriorityClassName = pods[0].Spec.PriorityClassName
				c.Create(group)
				testcluster.CreateAll(c.Cluster, pods)
			})
		},
		"spread": testSpreadFollowsThePlannedOrder,
		"restart": func(t *testing.T, c topologyCluster) {
			c.createNodes(1, "x-a-1", "x-b-1", "x-b-2")
			pods := c.newMembers("train", 3)
			c.Create(newSingleRackPodGroupAndSetMembers("train", pods))
			testcluster.CreateAll(c.Cluster, pods)
			assert.Contains(t, c.WaitUntilUnschedulable(pods[0], "restart-x-b"), rackLabel)
			c.createNodes(2, "x-b-3")
			assert.Equal(t, "x-b-1 x-b-3 x-b-3", c.waitForBoundNodeNames(pods...))

			scheduler.Kill()
			c.Delete(pods[2])
			recreated := c.newMembers("train", 3)[2:]
			newSingleRackPodGroupAndSetMembers("train", recreated)
			c.Create(recreated[0])
			scheduler.Start(nativeTopologyGates)
			assert.Equal(t, "x-b-3", c.waitForBoundNodeNames(recreated...))
		},
	})
}

// The plan follows the ranks, so it reserves the member with the constraint first. After the
// others, which are created before it, that member would exceed maxSkew on every node with capacity.
func testSpreadFollowsThePlannedOrder(t *testing.T, c topologyCluster) {
	c.createNodes(3, "x-a-1")
	c.createNodes(0, "x-a-2")
	c.waitForNodesInCache()
	pods := c.newMembers("train", 3)
	c.Create(newSingleRackPodGroupAndSetMembers("spread", pods))
	selector := map[string]string{"job": "spread"}
	pods[0].Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: &metav1.LabelSelector{MatchLabels: selector},
	}}
	for _, pod := range slices.Backward(pods) {
		pod.Labels = selector
		c.Create(pod)
	}
	assert.Equal(t, "x-a-1 x-a-1 x-a-1", c.waitForBoundNodeNames(pods...))
}

// Best fit in the order of creation, which is kube-scheduler's, puts the first child in
// rack b, and then fails.
func testChildGroupsArePackedIntoRacks(t *testing.T, c topologyCluster) {
	c.createNodes(5, "x-a-1", "y-a-1")
	c.createNodes(4, "x-b-1")
	var pods []*corev1.Pod
	for _, size := range []int{2, 3, 4} {
		members := c.newMembers(fmt.Sprint("child-", size), size)
		child := newSingleRackPodGroupAndSetMembers(fmt.Sprint("child-", size), members)
		child.Spec.ParentCompositePodGroupName = new("parent")
		child.Spec.WorkloadRef = &schedulingv1beta1.WorkloadReference{WorkloadName: "train", TemplateName: child.Name}
		c.Create(child)
		pods = append(pods, members...)
	}
	testcluster.CreateAll(c.Cluster, pods)
	c.Create(&schedulingv1alpha3.CompositePodGroup{Name: "parent", Spec: schedulingv1alpha3.CompositePodGroupSpec{
		WorkloadRef:           &schedulingv1alpha3.WorkloadReference{WorkloadName: "train", TemplateName: "parent"},
		SchedulingPolicy:      schedulingv1alpha3.CompositePodGroupSchedulingPolicy{Gang: &schedulingv1alpha3.CompositeGangSchedulingPolicy{MinGroupCount: 3}},
		SchedulingConstraints: &schedulingv1alpha3.CompositePodGroupSchedulingConstraints{Topology: []schedulingv1alpha3.TopologyConstraint{{Key: blockLabel}}},
	}})
	assert.Equal(t, "x-a-1 x-a-1 x-a-1 x-a-1 x-a-1 x-b-1 x-b-1 x-b-1 x-b-1", c.waitForBoundNodeNames(pods...))
}

// BenchmarkTopologyCluster drains a queue of native gangs that each require one of 50 racks
// of 100 nodes, with kube-scheduler's default profile and with the shipped one. Run it with
// -benchtime 1x. It reports pods per second from the scheduler's readiness to the last
// binding, and x-upstream, the ratio of those rates.
func BenchmarkTopologyCluster(b *testing.B) {
	for _, queue := range []struct{ gangSize, gangCount int }{{4, 250}, {1000, 1}} {
		name := fmt.Sprintf("members=%d/gangs=%d", queue.gangSize, queue.gangCount)
		var upstreamRate float64
		b.Run(name+"/impl=upstream", func(b *testing.B) {
			upstreamRate = measureGangBindRate(b, queue.gangSize, queue.gangCount, testcluster.WithUpstreamDefaultProfile)
		})
		b.Run(name+"/impl=kallot", func(b *testing.B) {
			if rate := measureGangBindRate(b, queue.gangSize, queue.gangCount); upstreamRate > 0 {
				b.ReportMetric(rate/upstreamRate, "x-upstream")
			}
		})
	}
}

func measureGangBindRate(b *testing.B, gangSize, gangCount int, options ...testcluster.SchedulerOption) (podsPerSecond float64) {
	const (
		nodeCount = 5000
		rackCount = 50
		timeout   = 2 * time.Minute
	)
	for b.Loop() {
		c := newNativeTopologyCluster(b)
		var nodes []*corev1.Node
		racksByNode := map[string]string{}
		for i := range nodeCount {
			node := testcluster.NewNode(fmt.Sprint("node-", i))
			node.Labels[rackLabel] = fmt.Sprint("rack-", i%rackCount)
			racksByNode[node.Name] = node.Labels[rackLabel]
			nodes = append(nodes, node)
		}
		var groups []*schedulingv1beta1.PodGroup
		var pods []*corev1.Pod
		for i := range gangCount {
			members := newGangMembers(fmt.Sprint("gang-", i), gangSize, "cpu=4", "memory=1Gi")
			groups = append(groups, newSingleRackPodGroupAndSetMembers(fmt.Sprint("gang-", i), members))
			pods = append(pods, members...)
		}
		testcluster.CreateAll(c, nodes)
		testcluster.CreateAll(c, groups)
		testcluster.CreateAll(c, pods)
		bindTimes := watchBindings(b, c.Config, len(pods))
		scheduler := c.NewScheduler(options...)
		scheduler.Start(nativeTopologyGates)
		start := time.Now()
		for range pods {
			select {
			case <-bindTimes:
			case <-time.After(timeout):
				require.FailNow(b, "no pod was bound within the timeout")
			}
		}
		podsPerSecond = float64(len(pods)) / time.Since(start).Seconds()
		b.ReportMetric(podsPerSecond, "pods/s")
		scheduler.Kill()

		gangRackPairs := map[[2]string]bool{} // by group and rack
		for _, pod := range c.ListBoundPods() {
			gangRackPairs[[2]string{*pod.Spec.SchedulingGroup.PodGroupName, racksByNode[pod.Spec.NodeName]}] = true
		}
		require.Len(b, gangRackPairs, gangCount)
	}
	b.ReportMetric(0, "ns/op") // It includes the set-up.
	return podsPerSecond
}
