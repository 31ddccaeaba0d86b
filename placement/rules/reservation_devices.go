package rules

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// reservedDeviceExclusion excludes reserved GPUs from the allocation of other pods. Comparing
// amounts is not enough: one GPU has several resource names, and shares spread over all
// GPUs leave no whole one. So before a pod's devices are selected, each reservation
// that the pod does not use is allocated devices as a placeholder pod.
//
// The Reservation rule writes this value, and DeviceShare reads it.
type reservedDeviceExclusion struct {
	listReservedAmountsFunc func(ledger *deviceshare.Ledger, node string) []reservation.Hold // nil without reservations
	reservationCacheKey     string                                                           // the Reservation rule's Steps.Key
}

// getLedgerWithReservedDevices returns ledger, or a fork of it with the reserved devices of node
// allocated.
func (h *reservedDeviceExclusion) getLedgerWithReservedDevices(ledger *deviceshare.Ledger, node string) *deviceshare.Ledger {
	if reservedAmounts := h.listReservedAmounts(ledger, node); len(reservedAmounts) > 0 {
		ledger = ledger.Fork()
		allocateReservedDevices(ledger, node, reservedAmounts)
	}
	return ledger
}

// allocateTemporarily allocates the reserved devices of node in ledger itself, until
// release is called.
func (h *reservedDeviceExclusion) allocateTemporarily(ledger *deviceshare.Ledger, node string) (release func()) {
	placeholders := allocateReservedDevices(ledger, node, h.listReservedAmounts(ledger, node))
	return func() {
		for _, placeholder := range placeholders {
			ledger.Release(placeholder)
		}
	}
}

func (h *reservedDeviceExclusion) listReservedAmounts(ledger *deviceshare.Ledger, node string) []reservation.Hold {
	if h.listReservedAmountsFunc == nil {
		return nil
	}
	return h.listReservedAmountsFunc(ledger, node)
}

// buildDeviceStepsKeyAndPruning returns Steps.Key and Steps.Pruning for steps that select the pod's shared
// devices. keyWithoutReservations must encode all their inputs except the reservations that the pod owns.
func buildDeviceStepsKeyAndPruning(a *placement.Attempt, keyWithoutReservations string) (string, *placement.Pruning) {
	reserved := placement.Shared[reservedDeviceExclusion](a)
	if reserved.listReservedAmountsFunc == nil {
		return keyWithoutReservations, nil
	}
	reservationNodes := placement.Shared[ownedReservationNodes](a)
	return joinCacheKeys(keyWithoutReservations, reserved.reservationCacheKey), reservationNodes.buildPruning(joinCacheKeys(keyWithoutReservations, reservationNodes.reservationCacheKeyOnOtherNodes))
}

// allocateReservedDevices skips an element of reservedAmounts that no longer fits the devices. The Reservation
// rule still enforces its amounts.
func allocateReservedDevices(ledger *deviceshare.Ledger, node string, reservedAmounts []reservation.Hold) (placeholders []*deviceshare.Prepared) {
	allocatePlaceholderIfValid := func(name string, requests corev1.ResourceList) bool {
		placeholder, err := ledger.Prepare(&corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID("reserved by " + name)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}}},
		})
		if err == nil {
			ledger.Reserve(placeholder, node, numa.Zones{})
			placeholders = append(placeholders, placeholder)
		}
		return err == nil
	}
	for _, reservedAmount := range reservedAmounts {
		if !allocatePlaceholderIfValid(reservedAmount.Name, reservedAmount.Amounts) {
			whole, share := splitIntoWholeAndPartialGPUs(reservedAmount.Amounts)
			allocatePlaceholderIfValid(reservedAmount.Name, whole)
			allocatePlaceholderIfValid(reservedAmount.Name+"/share", share)
		}
	}
	return placeholders
}

// splitIntoWholeAndPartialGPUs splits a remaining amount such as 150, which is not a valid request,
// into whole GPUs and a share.
func splitIntoWholeAndPartialGPUs(amounts corev1.ResourceList) (wholeGPUs, share corev1.ResourceList) {
	wholeGPUs, share = corev1.ResourceList{}, corev1.ResourceList{}
	for name, quantity := range amounts {
		percent := quantity.Value()
		wholeGPUs[name] = *resource.NewQuantity(percent-percent%100, resource.DecimalSI)
		share[name] = *resource.NewQuantity(percent%100, resource.DecimalSI)
	}
	return wholeGPUs, share
}
