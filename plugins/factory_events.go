package plugins

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/reservation"
)

func (f *ConfigFactory) signalRetry() {
	select {
	case f.retrySignal <- struct{}{}:
	default:
	}
}

func (f *ConfigFactory) setObject(obj apiObject) (err error) {
	cluster := f.lockCluster()
	defer f.unlockCluster()
	switch obj := obj.(type) {
	case *corev1.Pod:
		return f.setPod(obj)
	case *resourceapi.ResourceClaim:
		f.signalRetry()
		return cmp.Or(f.claims.setClaim(obj), f.inventory.SetClaim(obj))
	case *reservation.Reservation:
		f.informerReservationsByName[obj.Name] = obj
	case *resourceapi.ResourceSlice:
		err = f.inventory.SetSlice(obj)
	case *resourceapi.DeviceClass:
		err = f.inventory.SetClass(obj)
	case *resourceapi.DeviceTaintRule:
		err = f.inventory.SetTaintRule(obj)
	}
	f.signalRetry()
	return cmp.Or(cluster.Set(obj), err)
}

func (f *ConfigFactory) setPod(pod *corev1.Pod) error {
	old, isTerminal := f.cluster.Pod(pod.UID), resources.IsPodTerminal(pod)
	nodeChanged := old != nil && old.NodeName() != pod.Spec.NodeName
	if old == nil || nodeChanged || isTerminal || hasSpecOrMetadataChanged(old.Object, pod) ||
		len(old.Object.Status.ResourceClaimStatuses) != len(pod.Status.ResourceClaimStatuses) {
		f.signalRetry() // excludes the status condition that the caller writes to an unschedulable pod
	}
	if pod.Spec.NodeName != "" || isTerminal || pod.Spec.SchedulerName != f.options.SchedulerName {
		delete(f.unboundPods, pod.UID)
		delete(f.assumedPods, pod.UID)
	} else {
		f.unboundPods[pod.UID] = pod
	}
	if f.isAssumed(pod.UID) {
		return nil // the event predates the binding
	}
	if isTerminal || nodeChanged {
		defer f.claims.resyncClaimsOfRemovedPod(pod, isTerminal)
	}
	return f.cluster.Set(pod)
}

func (f *ConfigFactory) removeObject(obj apiObject) {
	cluster := f.lockCluster()
	defer f.unlockCluster()
	switch obj := obj.(type) {
	case *corev1.Pod:
		defer f.claims.resyncClaimsOfRemovedPod(obj, true)
		f.forgetPod(obj.UID)
		delete(f.unboundPods, obj.UID)
	case *resourceapi.ResourceClaim:
		f.claims.removeClaim(obj)
		f.inventory.RemoveClaim(obj.Namespace, obj.Name)
	case *reservation.Reservation:
		delete(f.informerReservationsByName, obj.Name)
	case *resourceapi.ResourceSlice:
		f.inventory.RemoveSlice(obj.Name)
	case *resourceapi.DeviceClass:
		f.inventory.RemoveClass(obj.Name)
	case *resourceapi.DeviceTaintRule:
		f.inventory.RemoveTaintRule(obj.Name)
	}
	cluster.Remove(obj)
	f.signalRetry()
}
