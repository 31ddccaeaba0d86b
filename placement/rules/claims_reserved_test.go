package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

var withReservationOwnerLabels = placetest.WithLabels("app=vip")

// newClaimReservation returns a reusable reservation for the pods with withReservationOwnerLabels, and its
// claim template. It is Available if node is not empty.
func newClaimReservation(name, node, claimSpec string) (*reservation.Reservation, runtime.Object) {
	template := newClaimTemplate(claimSpec).(*resourceapi.ResourceClaimTemplate)
	template.Name = name
	pod := placetest.NewPod("", "", placetest.WithSpec("resourceClaims: [{name: gpu, resourceClaimTemplateName: "+name+"}]"))
	r := &reservation.Reservation{Name: name, Spec: reservation.ReservationSpec{
		Template: &corev1.PodTemplateSpec{Namespace: "ns", Spec: pod.Spec}, AllocateOnce: new(false),
		Owners: []reservation.Owner{{LabelSelector: &metav1.LabelSelector{MatchLabels: placetest.ParseKeyValuePairs("app=vip")}}},
	}}
	if node != "" {
		r.Status = reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: node}
	}
	return r, template
}

// placePodsAndRemovePending places a pod for each of names, and removes those that stay pending.
func placePodsAndRemovePending(t *testing.T, s *placement.Simulator, names []string, requests string, options ...placetest.PodOption) (placedCount int) {
	for _, name := range names {
		pod := placetest.NewPod(name, requests, options...)
		result := s.Place(t.Context(), []*corev1.Pod{pod}, placement.Options{}).Results[0]
		require.NoError(t, result.Err)
		if result.Node == "" {
			s.Cluster().Remove(pod)
		} else {
			placedCount++
		}
	}
	return placedCount
}

var ownerNames, nonOwnerNames = []string{"o1", "o2", "o3", "o4"}, []string{"p1", "p2", "p3", "p4"}

func TestReservationReservesClaimDevices(t *testing.T) {
	for _, node := range []string{"", "a"} { // It is Available after a restart.
		r, template := newClaimReservation("r", node, formatExactRequestClaimSpec("h100", 3))
		s := newDeviceSimulator(t, "", r, template, newGPUModelSlice("a", "h100 h100 h100 h100"),
			newClaimTemplate(formatExactRequestClaimSpec("h100", 1)), newDeviceQuota("ns", "", "deviceclass/h100=4"))
		assert.Equal(t, 1, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate))
		assert.EqualValues(t, 1, getUsedQuotaAmount(t, s, "deviceclass/h100"), "a reservation is not charged")
		assert.Equal(t, 2, placePodsAndRemovePending(t, s, ownerNames[:2], "", withClaimTemplate, withReservationOwnerLabels))
		assert.EqualValues(t, 3, getUsedQuotaAmount(t, s, "deviceclass/h100"))

		s.Cluster().Remove(placetest.NewPod("o1", ""))
		assert.Zero(t, placePodsAndRemovePending(t, s, nonOwnerNames[1:], "", withClaimTemplate), "the device returns to the reservation")
		s.Cluster().Remove(r)
		assert.Equal(t, 2, placePodsAndRemovePending(t, s, nonOwnerNames[1:], "", withClaimTemplate))
	}
}

func TestAllocateOnceReservationFreesUnusedExtendedResourceDevices(t *testing.T) {
	r, _ := newClaimReservation("r", "", "")
	r.Spec.Template.Spec = placetest.NewPod("", "example.com/gpu=2").Spec
	r.Spec.AllocateOnce = nil
	s := newDeviceSimulator(t, "", r, newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
	assert.Zero(t, placePodsAndRemovePending(t, s, nonOwnerNames, "example.com/gpu=1"))
	assert.Zero(t, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate))
	assert.Equal(t, 1, placePodsAndRemovePending(t, s, ownerNames[:1], "example.com/gpu=1", withReservationOwnerLabels))
	assert.Equal(t, 1, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate))
}

func TestReservationWithoutDevicesIsNotAvailable(t *testing.T) {
	first, firstTemplate := newClaimReservation("first", "", formatExactRequestClaimSpec("h100", 2))
	second, secondTemplate := newClaimReservation("second", "", formatExactRequestClaimSpec("h100", 2))
	s := newDeviceSimulator(t, "", first, firstTemplate, second, secondTemplate, newGPUModelSlice("a", "h100 h100 h100"))
	results := s.Place(t.Context(), nil, placement.Options{}).Results
	assert.Equal(t, "a", results[0].Node)
	assert.Empty(t, results[1].Node)
	assert.Empty(t, results[1].Written)
	assert.Empty(t, ListDeviceWarnings(s.Cluster()))

	require.NoError(t, s.Cluster().Set(newGPUModelSlice("a", "h100")))
	assert.Equal(t, []string{"reservation first: its devices are not reserved: node a has too few free devices"}, ListDeviceWarnings(s.Cluster()))
}

func TestRestartAllocatesReservationsJointly(t *testing.T) {
	flexible, flexibleTemplate := newClaimReservation("a-flexible", "a", firstAvailableClaimSpec)
	exact, exactTemplate := newClaimReservation("b-exact", "a", formatExactRequestClaimSpec("h100", 1))
	s := newDeviceSimulator(t, "", flexible, flexibleTemplate, exact, exactTemplate, newGPUModelSlice("a", "h100 a100 a100"), newClaimTemplate(formatExactRequestClaimSpec("a100", 1)))
	assert.Empty(t, ListDeviceWarnings(s.Cluster()))
	assert.Zero(t, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate))
}

func TestOwnerUsesTheReservationThatHasDevices(t *testing.T) {
	first, firstTemplate := newClaimReservation("first", "a", formatExactRequestClaimSpec("h100", 1))
	second, secondTemplate := newClaimReservation("second", "a", formatExactRequestClaimSpec("h100", 1))
	s := newDeviceSimulator(t, "", first, firstTemplate, second, secondTemplate, newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
	assert.Equal(t, 2, placePodsAndRemovePending(t, s, ownerNames, "", withClaimTemplate, withReservationOwnerLabels))
}

func TestReservationPoliciesApplyToDevices(t *testing.T) {
	for policy, expectedPlacedCount := range map[reservation.Policy]int{reservation.Aligned: 3, reservation.Restricted: 2} {
		r, template := newClaimReservation("r", "a", formatExactRequestClaimSpec("h100", 2))
		r.Spec.AllocatePolicy = policy
		s := newDeviceSimulator(t, "", r, template, newGPUModelSlice("a", "h100 h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
		s.Fork()
		assert.Equal(t, expectedPlacedCount, placePodsAndRemovePending(t, s, ownerNames, "", withClaimTemplate, withReservationOwnerLabels, func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{reservation.AnnotationAffinity: `{"name":"r"}`}
		}), policy)
		require.NoError(t, s.Revert())
		s.Fork()
		assert.Equal(t, 3, placePodsAndRemovePending(t, s, ownerNames, "", withClaimTemplate, withReservationOwnerLabels), "an owner that requires none may use free devices")
		require.NoError(t, s.Revert())
		assert.Equal(t, 3, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate, placetest.WithLabels(reservation.LabelIgnored+"=true")))
	}
}

func TestReservedRackDevicesAreUnavailableOnOtherNodes(t *testing.T) {
	r, template := newClaimReservation("r", "a", formatExactRequestClaimSpec("h100", 1))
	c := newDeviceSimulator(t, "", r, template, newSingleGPUSlice("rack", "allNodes: true", "h100"), placetest.NewNode("a", ""), placetest.NewNode("b", "")).Cluster()
	inventory, ok := ForkInventory(c)
	require.True(t, ok)
	claim := placetest.DecodeObject[resourceapi.ResourceClaim]("spec: {" + formatExactRequestClaimSpec("h100", 1) + "}")
	results, err := inventory.Allocate(t.Context(), c.Node("b").Object, []*resourceapi.ResourceClaim{claim})
	require.NoError(t, err)
	assert.Nil(t, results)
}
