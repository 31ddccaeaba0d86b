package plugins

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
)

// newRackGang returns pods with one CPU that must share a rack, of which minCount must start.
func newRackGang(name string, count, minCount int) (pods []*corev1.Pod) {
	for i := range count {
		pod := placetest.NewPod(fmt.Sprint(name, "-", i), "cpu=1")
		pod.Annotations = map[string]string{
			gang.AnnotationName: name, gang.AnnotationMinAvailable: fmt.Sprint(minCount),
			networktopology.AnnotationSpec: `{"gatherStrategy": [{"layer": "RackLayer", "strategy": "MustGather"}]}`,
		}
		pods = append(pods, pod)
	}
	return pods
}

// startWithRacks starts Coscheduling with pods, rack a of two nodes with one CPU, and
// racks b and c of one node with three and four.
func startWithRacks(t *testing.T, pods ...*corev1.Pod) *testFixture {
	objects := []runtime.Object{
		placetest.NewNode("a1", "cpu=1", "rack=a"), placetest.NewNode("a2", "cpu=1", "rack=a"),
		placetest.NewNode("b1", "cpu=3", "rack=b"), placetest.NewNode("c1", "cpu=4", "rack=c"),
	}
	for _, pod := range pods {
		objects = append(objects, pod)
	}
	fixture := newFixture(t, objects...)
	fixture.UpsertCustomObject("ClusterNetworkTopology", `metadata: {name: default}, spec: {networkTopologySpec: [
		{topologyLayer: RackLayer, labelKey: [rack]}, {topologyLayer: NodeTopologyLayer, parentTopologyLayer: RackLayer}]}`)
	return fixture.startPlugins(Coscheduling)
}

// startPlannedCycle runs PreFilter and Filter, and returns the only feasible node.
func (fixture *testFixture) startPlannedCycle(pod *corev1.Pod) (*plugintest.Cycle, string) {
	fixture.t.Helper()
	cycle := fixture.NewCycle(pod)
	require.Nil(fixture.t, cycle.PreFilter())
	nodes := cycle.FindFeasibleNodes(1)
	require.Len(fixture.t, nodes, 1)
	return cycle, nodes[0].Node().Name
}

func (fixture *testFixture) reserveAndPermitOnPlannedNode(pod *corev1.Pod) string {
	fixture.t.Helper()
	cycle, node := fixture.startPlannedCycle(pod)
	require.Nil(fixture.t, cycle.Reserve(node))
	cycle.Permit()
	return node
}

// addRequiredRackAffinity makes pod require the rack of target.
func addRequiredRackAffinity(pod, target *corev1.Pod) {
	target.Labels = map[string]string{"name": target.Name}
	pod.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey: "rack", LabelSelector: &metav1.LabelSelector{MatchLabels: target.Labels},
	}}}}
}

func (fixture *testFixture) assertWaitsForPrecedingMembers(pod *corev1.Pod) {
	fixture.t.Helper()
	cycle := fixture.NewCycle(pod)
	status := cycle.PreFilter()
	require.Equal(fixture.t, fwk.UnschedulableAndUnresolvable, status.Code())
	assert.Contains(fixture.t, status.Message(), "precede it")
	c, _ := fixture.set.getCycleState(cycle)
	assert.False(fixture.t, c.isGroupRejectedOrPodPlanned())
}

func TestGangPlanOrder(t *testing.T) {
	runWithFakeClock(t, "each member of a chain is activated by the reservation of its target", func(t *testing.T) {
		pods := newRackGang("train", 3, 3)
		addRequiredRackAffinity(pods[0], pods[1])
		addRequiredRackAffinity(pods[1], pods[2])
		fixture := startWithRacks(t, pods...)
		fixture.assertWaitsForPrecedingMembers(pods[0])
		plan := fixture.set.unschedulablePods.getGangPlan(pods[0].UID)
		fixture.assertWaitsForPrecedingMembers(pods[1])
		assert.Equal(t, "b1", fixture.reserveAndPermitOnPlannedNode(pods[2]))
		fixture.assertWaitsForPrecedingMembers(pods[0])
		fixture.TakeActivatedPodNames()
		assert.Equal(t, "b1", fixture.reserveAndPermitOnPlannedNode(pods[1]))
		assert.Equal(t, []string{pods[0].Name}, fixture.TakeActivatedPodNames())
		assert.Equal(t, "b1", fixture.reserveAndPermitOnPlannedNode(pods[0]))
		assert.Equal(t, "allowed", fixture.GetPermitDecision(pods[2]))
		assert.Same(t, plan, fixture.set.unschedulablePods.getGangPlan(pods[0].UID))
	})
	runWithFakeClock(t, "a deferred member is retried if its target has no cycle", func(t *testing.T) {
		pods := newRackGang("train", 2, 2)
		addRequiredRackAffinity(pods[0], pods[1])
		fixture := startWithRacks(t, pods...)
		fixture.assertWaitsForPrecedingMembers(pods[0])
		assert.Equal(t, []string{pods[1].Name}, fixture.TakeActivatedPodNames())
		assert.Contains(t, fixture.advanceClockAndTakeActivated(), pods[0].Name)
	})
	runWithFakeClock(t, "members with a spread constraint follow the order of the plan", func(t *testing.T) {
		pods := newRackGang("train", 2, 2)
		for _, pod := range pods {
			pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 2, TopologyKey: "rack", WhenUnsatisfiable: corev1.DoNotSchedule}}
		}
		fixture := startWithRacks(t, pods...)
		fixture.assertWaitsForPrecedingMembers(pods[1])
		fixture.reserveAndPermitOnPlannedNode(pods[0])
		fixture.reserveAndPermitOnPlannedNode(pods[1])
	})
	runWithFakeClock(t, "Permit rejects a member if a simulated one has no node", func(t *testing.T) {
		pods := newRackGang("train", 2, 1)
		addRequiredRackAffinity(pods[0], pods[1])
		fixture := startWithRacks(t, pods...)
		cycle, node := fixture.startPlannedCycle(pods[1])
		require.Nil(t, cycle.Reserve(node))
		fixture.set.unschedulablePods.getGangPlan(pods[1].UID).reservationOrder.hasSimulatedMembers = true // as in a pod group cycle
		assert.Contains(t, cycle.Permit().Message(), "got no node")
	})
	runWithFakeClock(t, "replicas with affinity to each other have no order", func(t *testing.T) {
		pods := newRackGang("train", 2, 2)
		addRequiredRackAffinity(pods[0], pods[0])
		pods[1].Labels, pods[1].Spec.Affinity = pods[0].Labels, pods[0].Spec.Affinity
		fixture := startWithRacks(t, pods...)
		fixture.reserveAndPermitOnPlannedNode(pods[1])
		assert.Nil(t, fixture.set.unschedulablePods.getGangPlan(pods[0].UID).reservationOrder)
	})
}

func TestGangPlanNodeSelection(t *testing.T) {
	runWithFakeClock(t, "a plan counts the members of another that have no cycle yet", func(t *testing.T) {
		first, second := newRackGang("first", 2, 2), newRackGang("second", 2, 2)
		fixture := startWithRacks(t, append(first, second...)...)
		var nodes []string
		for _, pod := range []*corev1.Pod{first[0], second[0], second[1], first[1]} {
			nodes = append(nodes, fixture.reserveAndPermitOnPlannedNode(pod))
		}
		assert.Equal(t, []string{"b1", "c1", "c1", "b1"}, nodes)
	})
	runWithFakeClock(t, "a surplus member is rejected, and its gang keeps waiting", func(t *testing.T) {
		pods := newRackGang("train", 5, 2)
		fixture := startWithRacks(t, pods...)
		assert.Equal(t, "c1", fixture.reserveAndPermitOnPlannedNode(pods[0]))
		assert.Contains(t, fixture.NewCycle(pods[4]).PreFilter().Message(), "no capacity left")
		assert.Equal(t, "c1", fixture.reserveAndPermitOnPlannedNode(pods[1]))
		assert.Equal(t, "allowed", fixture.GetPermitDecision(pods[0]))
	})
	runWithFakeClock(t, "a node that keeps failing is avoided", func(t *testing.T) {
		pods := newRackGang("train", 3, 3)
		fixture := startWithRacks(t, pods...)
		var nodes []string
		for range 4 {
			_, node := fixture.startPlannedCycle(pods[0]) // An extender rejects the node.
			nodes = append(nodes, node)
		}
		assert.Equal(t, []string{"b1", "b1", "c1", "b1"}, nodes)
	})
	runWithFakeClock(t, "a rejected gang is retried, and no dry run finds a node", func(t *testing.T) {
		pods := newRackGang("train", 5, 5)
		fixture := startWithRacks(t, pods...)
		cycle := fixture.NewCycle(pods[0])
		assert.Equal(t, fwk.Unschedulable, cycle.PreFilter().Code())
		assert.Empty(t, cycle.FindFeasibleNodes(1))
		assert.Contains(t, fixture.advanceClockAndTakeActivated(), pods[0].Name)
	})
	runWithFakeClock(t, "a gang without constraints may use any node, and is not simulated", func(t *testing.T) {
		pods := newRackGang("train", 2, 2)
		for _, pod := range pods {
			delete(pod.Annotations, networktopology.AnnotationSpec)
		}
		fixture := startWithRacks(t, pods...)
		cycle := fixture.NewCycle(pods[0])
		require.Nil(t, cycle.PreFilter())
		assert.Len(t, cycle.FindFeasibleNodes(1), 4)
		assert.Nil(t, fixture.set.gangPlanner.simulator)
	})
	runWithFakeClock(t, "binding releases the plan of a member", func(t *testing.T) {
		pods := newRackGang("train", 2, 2)
		fixture := startWithRacks(t, pods...)
		node := fixture.reserveAndPermitOnPlannedNode(pods[0])
		require.NotNil(t, fixture.set.unschedulablePods.getGangPlan(pods[1].UID))
		bound := pods[1].DeepCopy()
		bound.Spec.NodeName = node
		fixture.UpsertPod(bound)
		fixture.advanceClockAndTakeActivated()
		assert.Nil(t, fixture.set.unschedulablePods.getGangPlan(pods[1].UID))
	})
}
