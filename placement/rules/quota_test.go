package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

func newCPUResourceList(cpuCount int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cpuCount, resource.DecimalSI)}
}

// newTwoNodesAndTeamQuotas returns two nodes of 2 cores, and teams a and b with a min of 2 each.
func newTwoNodesAndTeamQuotas(extraObjects ...runtime.Object) (objects []runtime.Object) {
	for i, team := range []string{"a", "b"} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}, Status: corev1.NodeStatus{Allocatable: newCPUResourceList(2)}}
		node.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("9")
		objects = append(objects, node, &quota.ElasticQuota{
			ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: team},
			Spec:       quota.ElasticQuotaSpec{Min: newCPUResourceList(2), Max: newCPUResourceList(4)},
		})
	}
	return append(objects, extraObjects...)
}

// newQuotaPod returns a pod that requests one core, in the namespace that its name
// starts with.
func newQuotaPod(name, node string, priority int32) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: name[:1], Name: name, UID: types.UID(name), Labels: map[string]string{"name": name}},
		Spec: corev1.PodSpec{
			NodeName: node, Priority: &priority,
			Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: newCPUResourceList(1)}}},
		},
	}
}

func loadDefaultCluster(t *testing.T, objects []runtime.Object) (*placement.Cluster, []*corev1.Pod) {
	c, err := NewCluster()
	require.NoError(t, err)
	pending, err := c.Load(objects, time.Time{})
	require.NoError(t, err)
	return c, pending
}

// placeWithPreemptionAndFormatByPod returns the victims, or the rejection's reason code, of each pending pod.
func placeWithPreemptionAndFormatByPod(t *testing.T, objects []runtime.Object) map[string]string {
	c, pending := loadDefaultCluster(t, objects)
	resultByPodName := map[string]string{}
	for _, result := range placement.NewSimulator(c).Place(t.Context(), pending, placement.Options{Preempt: true}).Results {
		require.NoError(t, result.Err)
		text := "placed"
		if result.Refusal != nil {
			text = "rejected " + result.Refusal.Reason.Code
		}
		for _, victim := range result.Victims {
			text += " -" + victim.Name
		}
		resultByPodName[result.Pod.Name] = text
	}
	return resultByPodName
}

func getQuotaCPUUsage(c *placement.Cluster, group string) int64 {
	rule, _ := placement.RuleOf[*quotaRule](c)
	status, _ := rule.QuotaLedger().Status(group)
	return status.Used.Cpu().Value()
}

func TestQuotaSelectsVictims(t *testing.T) {
	newBorrowingObjects := func(extraObjects ...runtime.Object) []runtime.Object {
		return newTwoNodesAndTeamQuotas(append(extraObjects, newQuotaPod("b1", "n0", 51), newQuotaPod("b2", "n0", 52), newQuotaPod("b3", "n1", 53), newQuotaPod("b4", "n1", 54))...)
	}
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: "b", Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"name": "b1"}}},
	}
	for name, tc := range map[string]struct {
		objects  []runtime.Object
		expected map[string]string
	}{
		"a lender reclaims exactly its min, regardless of priority": {
			newBorrowingObjects(newQuotaPod("a1", "", 0), newQuotaPod("a2", "", 0), newQuotaPod("a3", "", 0), newQuotaPod("b5", "", 0)),
			map[string]string{"a1": "placed -b1", "a2": "placed -b2", "a3": "rejected OverLimit", "b5": "rejected OverLimit"},
		},
		"around a disruption budget": {
			newBorrowingObjects(budget, newQuotaPod("a1", "", 0)), map[string]string{"a1": "placed -b2"},
		},
		"priority counts within a group": {
			newTwoNodesAndTeamQuotas(newQuotaPod("a1", "n0", 5), newQuotaPod("a2", "n1", 4), newQuotaPod("b1", "n0", 0), newQuotaPod("b2", "n1", 0), newQuotaPod("a3", "", 9)),
			map[string]string{"a3": "placed -a2"},
		},
		"and not against another group's min": {
			newTwoNodesAndTeamQuotas(newQuotaPod("a1", "n0", 0), newQuotaPod("a2", "n1", 0), newQuotaPod("b1", "n0", 0), newQuotaPod("b2", "n1", 0), newQuotaPod("x1", "", 9)),
			map[string]string{"x1": "rejected "},
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.expected, placeWithPreemptionAndFormatByPod(t, tc.objects))
		})
	}
}

func TestQuotaReceivesReplayedEvents(t *testing.T) {
	removed := newQuotaPod("a2", "n0", 0)
	objects := newTwoNodesAndTeamQuotas(newQuotaPod("a1", "n0", 0), removed)
	slices.Reverse(objects)
	c, _ := loadDefaultCluster(t, objects[:2])
	c.Remove(removed)
	_, err := c.Load(objects[2:], time.Time{})
	require.NoError(t, err)
	require.EqualValues(t, 1, getQuotaCPUUsage(c, "a"))
}

func TestQuotaUsageIsZeroAfterReleaseOrRevert(t *testing.T) {
	c, pending := loadDefaultCluster(t, newTwoNodesAndTeamQuotas(newQuotaPod("a1", "", 0)))
	require.NoError(t, c.Set(pending[0]))
	attempt, err := c.Prepare(t.Context(), pending[0])
	require.NoError(t, err)
	_, rejection := attempt.Reserve(c.Node("n0"))
	require.False(t, rejection.Refused())
	require.EqualValues(t, 1, getQuotaCPUUsage(c, "a"))
	attempt.Release()
	require.Zero(t, getQuotaCPUUsage(c, "a"))

	simulator := placement.NewSimulator(c)
	simulator.Fork()
	require.True(t, simulator.Place(t.Context(), pending, placement.Options{}).AllPlaced())
	require.EqualValues(t, 1, getQuotaCPUUsage(c, "a"))
	require.NoError(t, simulator.Revert())
	require.Zero(t, getQuotaCPUUsage(c, "a"))
}

func TestQuotaGuaranteeUsageArgumentPreventsLending(t *testing.T) {
	for _, guaranteeUsage := range []bool{false, true} {
		selection := placement.Selection{
			Predicates: []string{"ElasticQuota"},
			Args:       map[string][]byte{"ElasticQuota": fmt.Appendf(nil, `{"guaranteeUsage":%t}`, guaranteeUsage)},
		}
		objects := newTwoNodesAndTeamQuotas(newQuotaPod("a1", "n0", 0), newQuotaPod("a2", "n0", 0), newQuotaPod("a3", "", 0))
		require.Equal(t, guaranteeUsage, placeWithSelection(t, selection, placement.Options{}, objects...)[0].Refusal != nil, "the pod must be rejected if and only if guaranteeUsage is true")
	}
}
