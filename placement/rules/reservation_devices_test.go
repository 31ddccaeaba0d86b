package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// newGPUReservation returns a reservation for gpuPercent percent of one GPU of a newDeviceNode, so
// 300 is three GPUs.
func newGPUReservation(name string, gpuPercent int64, node string) *reservation.Reservation {
	r := newTestReservation(name, 0, node)
	r.Spec.Template.Spec = newDevicePod("", 1, gpuPercent).Spec
	return r
}

func newGPUReservationOwnerPod(name string, gpuPercent int64) *corev1.Pod {
	pod := newDevicePod(name, 1, gpuPercent)
	pod.Labels["owner"] = "yes"
	return pod
}

func TestReservationReservesGPUsUnderAnyResourceName(t *testing.T) {
	const wholeGPUResource = "nvidia.com/gpu"
	node, device := newDeviceNode("a")
	node.Status.Allocatable[wholeGPUResource] = resource.MustParse("4")
	objects := []runtime.Object{node, device, newGPUReservation("r", 300, "a")}
	for i := range 2 {
		nonOwner := newNUMAPod(fmt.Sprint("non-owner", i), 1)
		nonOwner.Spec.Containers[0].Resources.Requests[wholeGPUResource] = resource.MustParse("1")
		objects = append(objects, nonOwner)
	}
	results := placeObjects(t, placement.Options{}, append(objects, newGPUReservationOwnerPod("owner", 300))...)
	require.Equal(t, "a-a", formatResultNodeNames(results))
	require.Contains(t, results[1].Refusal.String(), "too few devices outside reservations")

	second := newTestReservation("second", 1, "")
	second.Spec.Template.Spec.Containers[0].Resources.Requests[wholeGPUResource] = resource.MustParse("2")
	require.Equal(t, "-", formatResultNodeNames(placeObjects(t, placement.Options{}, node, device, newGPUReservation("r", 300, "a"), second)))
}

func TestReservedGPUsAreNotShared(t *testing.T) {
	for _, hasNUMATopology := range []bool{false, true} {
		node, device := newDeviceNode("a")
		objects := []runtime.Object{node, device, newGPUReservation("r", 200, "a")}
		if hasNUMATopology {
			objects = append(objects, newTopologyReport(t, "a"))
		}
		for i := range 4 {
			objects = append(objects, newDevicePod(fmt.Sprint("share", i), 2, 30))
		}
		require.Equal(t, "aaaaa", formatResultNodeNames(placeObjects(t, placement.Options{}, append(objects, newGPUReservationOwnerPod("owner", 200))...)), hasNUMATopology)
	}
}

func TestReservationKeepsUnallocatedGPUShare(t *testing.T) {
	node, device := newDeviceNode("a")
	reusable := newGPUReservation("r", 300, "a")
	reusable.Spec.AllocateOnce = new(false)
	objects := []runtime.Object{node, device, reusable, newGPUReservationOwnerPod("first", 50)}
	for i := range 2 {
		objects = append(objects, newDevicePod(fmt.Sprint("share", i), 1, 30))
	}
	require.Equal(t, "aaaa", formatResultNodeNames(placeObjects(t, placement.Options{}, append(objects, newGPUReservationOwnerPod("second", 200))...)))
}
