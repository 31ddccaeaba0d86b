package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// newQuotaGang returns a gang of one team, with a member for each of nodes; "" means
// pending.
func newQuotaGang(team string, minMembers int, nodes ...string) (members []runtime.Object) {
	for i, node := range nodes {
		pod := newQuotaPod(fmt.Sprint(team, i+1), node, 0)
		pod.Annotations = map[string]string{
			"gang.scheduling.koordinator.sh/name":          "job",
			"gang.scheduling.koordinator.sh/min-available": fmt.Sprint(minMembers),
		}
		members = append(members, pod)
	}
	return members
}

func TestQuotaAdmitsAGangAsAWhole(t *testing.T) {
	// Team b uses its min, and the nodes have free capacity for three more pods.
	otherTeamPod := newQuotaPod("b1", "elsewhere", 0)
	otherTeamPod.Spec.Containers[0].Resources.Requests = newCPUResourceList(2)
	c, pending := loadDefaultCluster(t, newTwoNodesAndTeamQuotas(append(newQuotaGang("a", 3, "", "", ""), otherTeamPod)...))
	for _, result := range placement.NewSimulator(c).Place(t.Context(), pending, placement.Options{}).Results {
		require.NotNil(t, result.Refusal)
		require.Contains(t, result.Refusal.String(), `quota "a" has insufficient capacity for 3 pods of the gang: cpu used 0 + requested 3 > limit 2`)
	}
	require.Zero(t, getQuotaCPUUsage(c, "a"))

	require.Equal(t, map[string]string{"a1": "placed", "a2": "placed", "a3": "rejected OverLimit"},
		placeWithPreemptionAndFormatByPod(t, newTwoNodesAndTeamQuotas(append(newQuotaGang("a", 2, "", "", ""), otherTeamPod)...)), "a member above the minimum fails alone")

	gangWithUnequalRequests := newQuotaGang("a", 2, "", "", "")
	gangWithUnequalRequests[0].(*corev1.Pod).Spec.Containers[0].Resources.Requests = newCPUResourceList(3)
	require.Equal(t, map[string]string{"a1": "rejected OverLimit", "a2": "placed", "a3": "placed"},
		placeWithPreemptionAndFormatByPod(t, newTwoNodesAndTeamQuotas(append(gangWithUnequalRequests, otherTeamPod)...)), "the minimum need not be the first members")
}

func TestQuotaEvictsAGangsSurplusAndThenAll(t *testing.T) {
	borrower := newQuotaGang("b", 3, "n0", "n0", "n1", "n1")
	require.Equal(t, map[string]string{"a1": "placed -b1 -b2", "a2": "placed -b3 -b4"},
		placeWithPreemptionAndFormatByPod(t, newTwoNodesAndTeamQuotas(append(borrower, newQuotaGang("a", 2, "", "")...)...)))
	require.Equal(t, map[string]string{"a1": "placed -b2"}, placeWithPreemptionAndFormatByPod(t, newTwoNodesAndTeamQuotas(append(borrower, newQuotaPod("a1", "", 0))...)))
}

func TestQuotaUndoesTheReclaimOfAGangThatFails(t *testing.T) {
	reclaimingGang := newQuotaGang("a", 2, "", "")
	reclaimingGang[1].(*corev1.Pod).Spec.NodeSelector = map[string]string{"no": "node"}
	c, pending := loadDefaultCluster(t, newTwoNodesAndTeamQuotas(append(reclaimingGang, newQuotaGang("b", 1, "n0", "n0", "n1", "n1")...)...))
	for _, result := range placement.NewSimulator(c).Place(t.Context(), pending, placement.Options{Preempt: true}).Results {
		require.Empty(t, result.Node)
		require.Empty(t, result.Victims)
	}
	require.Equal(t, []int64{0, 4}, []int64{getQuotaCPUUsage(c, "a"), getQuotaCPUUsage(c, "b")})
}

func TestQuotaSkipsGangWithProtectedMember(t *testing.T) {
	borrower := newQuotaGang("b", 2, "n0", "n1")
	borrower[1].(*corev1.Pod).Labels[reservation.LabelDisablePreemptible] = "true"
	objects := append(borrower, newQuotaPod("b3", "n0", 5), newQuotaPod("b4", "n1", 6), newQuotaPod("a1", "", 9), newTestReservation("r", 0, "n1"))
	require.Equal(t, map[string]string{"a1": "placed -b3"}, placeWithPreemptionAndFormatByPod(t, newTwoNodesAndTeamQuotas(objects...)))
}
