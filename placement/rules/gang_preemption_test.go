package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

var gangPreemptionSelection = placement.Selection{
	Predicates: []string{"NodeResourcesFit", "Coscheduling"},
	Args:       map[string][]byte{"Coscheduling": []byte(`{"enablePreemption":true}`)},
}

func TestGangPreemptsForAllOrNone(t *testing.T) {
	for disablePreemptibleValue, expected := range map[string]string{"false": "aa", "true": "--"} {
		objects := append(newGangPods("x", 2, 2, 8), newNUMANode("a"))
		for i := range 2 {
			lowPriorityPod := newNUMAPod(fmt.Sprint("low", i), 8)
			lowPriorityPod.Spec.NodeName, lowPriorityPod.Spec.Priority = "a", new(int32(-1))
			objects = append(objects, lowPriorityPod)
		}
		objects[len(objects)-1].(*corev1.Pod).Labels[reservation.LabelDisablePreemptible] = disablePreemptibleValue
		results := placeWithSelection(t, gangPreemptionSelection, placement.Options{Preempt: true}, objects...)
		require.Equal(t, expected, formatResultNodeNames(results))
		require.Len(t, slices.Concat(results[0].Victims, results[1].Victims), strings.Count(expected, "a"))
	}
}

func TestGangDoesNotEvictItsOwnGroup(t *testing.T) {
	gangGroupAnnotation := []string{gang.AnnotationGroups, `["ns/x","ns/y"]`}
	objects := slices.Concat(setPriorityAndNode(9, "", newGangPods("x", 2, 1, 8, gangGroupAnnotation...)), newGangPods("y", 1, 1, 8, gangGroupAnnotation...))
	require.Equal(t, "a-a", formatResultNodeNames(placeObjects(t, placement.Options{Preempt: true}, append(objects, newNUMANode("a"))...)))
}

func TestGangDoesNotPreemptAgainWhileItsVictimsTerminate(t *testing.T) {
	for _, nominatedNodeName := range []string{"a", ""} {
		terminating, running := newNUMAPod("terminating", 16), newNUMAPod("running", 16)
		terminating.Spec.NodeName = "a"
		terminating.DeletionTimestamp = new(metav1.Unix(1e9, 0))
		running.Spec.NodeName = "b"
		member := setGangMembership(newNUMAPod("member", 16), "x", 1)
		member.Spec.Priority, member.Status.NominatedNodeName = new(int32(9)), nominatedNodeName
		results := placeWithSelection(t, gangPreemptionSelection, placement.Options{Preempt: true}, newNUMANode("a"), newNUMANode("b"), terminating, running, member)
		require.Len(t, results[0].Victims, 1)
		require.Equal(t, "terminating", results[0].Victims[0].Name)
	}
}

func TestGangWithDisruptionModeAllIsPreemptedTogether(t *testing.T) {
	for remoteMemberPriority, expected := range map[int32][]string{0: {"local", "remote"}, 9: {"ungrouped"}} {
		group := &schedulingv1beta1.PodGroup{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "x"}}
		group.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: 1}
		group.Spec.DisruptionMode = &schedulingv1beta1.DisruptionMode{All: &schedulingv1beta1.AllDisruptionMode{}}
		localMember := newNUMAPod("local", 8)
		remoteMember := newNUMAPod("remote", 1)
		ungrouped := newNUMAPod("ungrouped", 8)
		preemptor := newNUMAPod("urgent", 8)
		localMember.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("x")}
		remoteMember.Spec.SchedulingGroup = localMember.Spec.SchedulingGroup
		objects := slices.Concat([]runtime.Object{newNUMANode("a"), group},
			setPriorityAndNode(0, "a", []runtime.Object{localMember}), setPriorityAndNode(remoteMemberPriority, "elsewhere", []runtime.Object{remoteMember}),
			setPriorityAndNode(1, "a", []runtime.Object{ungrouped}), setPriorityAndNode(9, "", []runtime.Object{preemptor}))
		var actual []string
		for _, victim := range placeObjects(t, placement.Options{Preempt: true}, objects...)[0].Victims {
			actual = append(actual, victim.Name)
		}
		require.Equal(t, expected, actual)
	}
}
