package plugins

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// podSignFragmentKey is the key of the fragment that all built-in rules share.
const podSignFragmentKey = "kallot.v1.Pod.RuleInputs()"

// podRuleInputs has the fields of a pending pod that the built-in rules read, except its
// identity.
type podRuleInputs struct {
	Namespace                  string
	Labels, Annotations        map[string]string
	Owners                     []metav1.OwnerReference
	Priority                   *int32
	Overhead                   corev1.ResourceList
	Resources                  *corev1.ResourceRequirements
	Containers, InitContainers []containerRuleInputs
}

type containerRuleInputs struct {
	Resources     *corev1.ResourceRequirements
	Ports         []corev1.ContainerPort
	RestartPolicy *corev1.ContainerRestartPolicy
}

// SignPod lets the scheduler reuse the node ranking of a pod for the next pod with the same
// signature. The scheduler still runs PreFilter, and Filter on the node that it takes from
// the ranking.
//
// The scheduling queue calls it with its own lock held, so it must not lock the cluster.
func (p *rulePlugin) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	if !isBuiltInRule(p.name) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "a custom rule may read any field of the pod")
	}
	if p.name == Reservation && p.set.mayOwnReservation(pod) {
		return nil, fwk.NewStatus(fwk.Unschedulable, "a reservation may select its owner by name")
	}
	return []fwk.SignFragment{{Key: podSignFragmentKey, Value: &podRuleInputs{
		Namespace:      pod.Namespace,
		Labels:         pod.Labels,
		Annotations:    pod.Annotations,
		Owners:         pod.OwnerReferences,
		Priority:       pod.Spec.Priority,
		Overhead:       pod.Spec.Overhead,
		Resources:      pod.Spec.Resources,
		Containers:     listContainerRuleInputs(pod.Spec.Containers),
		InitContainers: listContainerRuleInputs(pod.Spec.InitContainers),
	}}}, nil
}

func listContainerRuleInputs(containers []corev1.Container) []containerRuleInputs {
	inputs := make([]containerRuleInputs, len(containers))
	for i := range containers {
		inputs[i] = containerRuleInputs{&containers[i].Resources, containers[i].Ports, containers[i].RestartPolicy}
	}
	return inputs
}

// mayOwnReservation reports whether pod may own a reservation. That is unknown until the
// informers have synced.
func (s *Set) mayOwnReservation(pod *corev1.Pod) bool {
	if !s.isReady() {
		return true
	}
	if s.reservationLedger == nil || s.reservationLedger.Len() == 0 {
		return false
	}
	prepared, err := s.reservationLedger.Prepare(pod)
	return err != nil || prepared.Owns()
}
