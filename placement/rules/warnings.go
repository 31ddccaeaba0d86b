package rules

import (
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/internal/schedulingkeys"
	"github.com/kallot/kallot/reservation"
)

// ListUnsupportedFieldWarnings describes the fields, labels and annotations of objects that affect the
// result of kube-scheduler, Koordinator, Volcano or KAI, and that no rule of this package
// applies. There is one warning for each kind and field, in input order, with the first
// object that has the field and the number of such objects.
//
// See [placement.Result.Unchecked] for the requirements of a single pod.
func ListUnsupportedFieldWarnings(objects []runtime.Object) []string {
	type warningKey struct{ kind, message string }
	var warnings []string
	var objectCounts []int
	warningIndexByKey := map[warningKey]int{}
	for _, obj := range objects {
		meta, ok := obj.(metav1.Object)
		value := reflect.ValueOf(obj)
		if !ok || value.Kind() != reflect.Pointer || value.IsNil() {
			continue
		}
		for _, message := range listObjectWarnings(meta) {
			key := warningKey{value.Elem().Type().Name(), message}
			index, seen := warningIndexByKey[key]
			if !seen {
				index = len(warnings)
				warningIndexByKey[key] = index
				warnings = append(warnings, fmt.Sprintf("%s %q: %s", key.kind, formatObjectName(meta), message))
				objectCounts = append(objectCounts, 0)
			}
			objectCounts[index]++
		}
	}
	for i, count := range objectCounts {
		if count > 1 {
			warnings[i] += fmt.Sprintf(" (%d objects)", count)
		}
	}
	return warnings
}

func formatObjectName(obj metav1.Object) string {
	if obj.GetNamespace() == "" {
		return obj.GetName()
	}
	return types.NamespacedName{Namespace: obj.GetNamespace(), Name: obj.GetName()}.String()
}

func listObjectWarnings(obj metav1.Object) (messages []string) {
	switch obj := obj.(type) {
	case *corev1.Pod:
		if resources.IsPodTerminal(obj) {
			return nil
		}
		messages = listPodWarnings(obj)
	case *corev1.Node:
		if len(obj.Status.Images) > 0 {
			messages = append(messages, "status.images is not scored")
		}
		if obj.Spec.PodPreemptionPolicy != nil {
			messages = append(messages, "spec.podPreemptionPolicy has no effect: preemption for a resize is not simulated")
		}
	case *resourceapi.ResourceSlice:
		if slices.ContainsFunc(obj.Spec.Devices, func(d resourceapi.Device) bool { return len(d.NodeAllocatableResources) > 0 }) {
			messages = append(messages, "spec.devices[].nodeAllocatableResources is not applied: a device uses node resources only if a pod's status records them")
		}
	}
	for _, path := range schedulingkeys.AppendUnsupportedKeyPaths(nil, obj.GetLabels(), obj.GetAnnotations()) {
		messages = append(messages, path+" is not supported, and has no effect")
	}
	return messages
}

func listPodWarnings(pod *corev1.Pod) (messages []string) {
	for _, field := range ignoredPodFields {
		if (field.affectsOtherPods || pod.Spec.NodeName == "") && field.isSet(pod) {
			messages = append(messages, field.message)
		}
	}
	return messages
}

// ignoredPodFields lists the pod fields that ListUnsupportedFieldWarnings reports.
var ignoredPodFields = []struct {
	message string
	// affectsOtherPods is true if the field is also reported for a bound pod.
	affectsOtherPods bool
	isSet            func(*corev1.Pod) bool
}{
	{"preferred terms of spec.affinity.podAffinity and podAntiAffinity are not scored", true, func(pod *corev1.Pod) bool {
		a := pod.Spec.Affinity
		return a != nil && (a.PodAffinity != nil && len(a.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 ||
			a.PodAntiAffinity != nil && len(a.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0)
	}},
	{"spec.topologySpreadConstraints with ScheduleAnyway are not scored", false, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.WhenUnsatisfiable == corev1.ScheduleAnyway
		})
	}},
	{"the default topology spread of the controller in metadata.ownerReferences is not scored", false, func(pod *corev1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return owner != nil && len(pod.Spec.TopologySpreadConstraints) == 0 &&
			(owner.Kind == "ReplicaSet" || owner.Kind == "StatefulSet" || owner.Kind == "ReplicationController")
	}},
	{"spec.tolerations with the operator Gt or Lt tolerate no taint", false, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Operator == corev1.TolerationOpGt || t.Operator == corev1.TolerationOpLt
		})
	}},
	{"metadata.labels[" + reservation.LabelPriority + "] does not order the queue", false, func(pod *corev1.Pod) bool {
		return pod.Labels[reservation.LabelPriority] != ""
	}},
}
