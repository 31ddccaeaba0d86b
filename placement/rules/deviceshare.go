package rules

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/internal/requirements"
	"github.com/kallot/kallot/reservation"
)

// deviceShareRule adapts package deviceshare.
type deviceShareRule struct {
	ledger        *deviceshare.Ledger
	hasSeenDevice bool
}

var _ placement.LazyRule = (*deviceShareRule)(nil)

func newDeviceShareRule(setup placement.Setup) (placement.Rule, error) {
	var args config.DeviceShareArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	ledger, err := deviceshare.NewLedger(args)
	return &deviceShareRule{ledger: ledger}, err
}

func (r *deviceShareRule) Fork() placement.Rule {
	return &deviceShareRule{r.ledger.Fork(), r.hasSeenDevice}
}

// IsActive stays true after the last Device is removed, so that GPUs are not allocated
// without an annotation while the only Device is being replaced.
func (r *deviceShareRule) IsActive() bool { return r.hasSeenDevice }

func (r *deviceShareRule) Set(_ *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *deviceshare.Device:
		r.hasSeenDevice = true
		return ignoreRecordedNodeError(r.ledger, obj.Name, r.ledger.SetDevice(obj))
	case *corev1.Node:
		return ignoreRecordedNodeError(r.ledger, obj.Name, r.ledger.SetNode(obj))
	case *corev1.Pod:
		return ignoreRecordedNodeError(r.ledger, obj.Spec.NodeName, r.ledger.SetPod(obj))
	}
	return nil
}

func (r *deviceShareRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *deviceshare.Device:
		r.ledger.RemoveDevice(obj.Name)
	case *corev1.Node:
		r.ledger.RemoveNode(obj.Name)
	case *corev1.Pod:
		r.ledger.RemovePod(obj.UID)
	}
}

func (r *deviceShareRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if !r.IsActive() && requirements.MetadataRequiresRule(deviceShareName, a.Pod.Object.Labels, a.Pod.Object.Annotations) {
		a.Flag("device allocation policy")
	}
	if !r.IsActive() || !mayRequestDeviceShareResources(a.Pod) {
		return placement.Steps{}, nil
	}
	p, err := r.ledger.Prepare(a.Pod.Object)
	if err != nil || p.Empty() {
		return placement.Steps{}, err
	}
	alignment, reservedDevices := placement.Shared[zoneAlignment](a), placement.Shared[reservedDeviceExclusion](a)
	getLedgerWithNomineeAllocations := func(node string) *deviceshare.Ledger {
		return getLedgerWithPlannedAllocations(r.ledger, alignment.nomineeExclusion.listNominees(node))
	}
	alignment.openDeviceProvider = func(node string) closableDeviceProvider {
		return reservedDevices.getLedgerWithReservedDevices(getLedgerWithNomineeAllocations(node), node).Provider(p, node)
	}
	steps := placement.Steps{
		Costly: true,
		Filter: func(n *placement.Node) placement.Reason {
			zones, rejection := alignment.getCachedZones(n)
			if rejection.Refused() {
				return rejection
			}
			ledgerWithNomineeAllocations := getLedgerWithNomineeAllocations(n.Name())
			ledger := reservedDevices.getLedgerWithReservedDevices(ledgerWithNomineeAllocations, n.Name())
			reason := ledger.Filter(p, n.Name(), zones)
			if reason.Refused() && ledger != ledgerWithNomineeAllocations && !ledgerWithNomineeAllocations.Filter(p, n.Name(), zones).Refused() {
				return newRejection(reservation.Reserved.String(), "too few devices outside reservations")
			}
			return r.convertReason(reason, n)
		},
		Slots: func(n *placement.Node, limit int) int {
			return countDeviceSlots(reservedDevices.getLedgerWithReservedDevices(getLedgerWithNomineeAllocations(n.Name()), n.Name()), a.Pod.Object, n.Name(), limit)
		},
		Score: func(n *placement.Node) int64 {
			zones, _ := alignment.getCachedZones(n)
			return r.ledger.Score(p, n.Name(), zones)
		},
		Scale: placement.HighestIsBest,
		// NodeNUMAResource reserves first, so getZones returns the zones that it
		// reserved.
		Reserve: func(n *placement.Node) (map[string]string, placement.Reason) {
			zones, rejection := alignment.getZones(n.Name())
			if rejection.Refused() {
				return nil, rejection
			}
			defer addPlannedAllocations(r.ledger, alignment.nomineeExclusion.listNominees(n.Name()))()
			defer reservedDevices.allocateTemporarily(r.ledger, n.Name())()
			allocation, reason := r.ledger.Reserve(p, n.Name(), zones)
			return allocation.Annotations(), r.convertReason(reason, n)
		},
		Release:               func() { r.ledger.Release(p) },
		ExcludePlannedObjects: alignment.nomineeExclusion.excludePlanned,
	}
	if alignment.ledger == nil {
		steps.Key, steps.Pruning = buildDeviceStepsKeyAndPruning(a, p.Key())
	} else {
		steps.Key, steps.Pruning = alignment.stepsCacheKey, alignment.pruning
		steps.NodeEquivalenceKey = alignment.getNodeEquivalenceKey
	}
	return steps, nil
}

// buildCacheKey encodes every input of the pod's device allocation except the NUMA
// zones and the reservations.
func (r *deviceShareRule) buildCacheKey(a *placement.Attempt) string {
	p, err := r.ledger.Prepare(a.Pod.Object)
	if err != nil {
		return "" // Prepare reports the error
	}
	return p.Key()
}

func (r *deviceShareRule) convertReason(reason deviceshare.Reason, n *placement.Node) placement.Reason {
	if reason.Code == deviceshare.InvalidNode {
		if nodeErr := r.ledger.Fault(n.Name()); nodeErr != nil {
			return newUnresolvableRejection(reason.Code.String(), placement.Text(nodeErr.Error()))
		}
	}
	return convertReason(reason, reason.Code)
}

// mayRequestDeviceShareResources reports whether pod requests a resource that a Device can
// list. Only Ledger.Prepare knows whether one does.
func mayRequestDeviceShareResources(pod *placement.Pod) bool {
	for name, amount := range pod.Requests() {
		if amount > 0 && (deviceshare.IsResource(name) || resources.IsExtended(name)) {
			return true
		}
	}
	return false
}
