package resources

import (
	corev1 "k8s.io/api/core/v1"
	helpers "k8s.io/component-helpers/resource"
)

// KoordinatorPriorityClass is Koordinator's priority class of a pod.
type KoordinatorPriorityClass string

// The priority classes, in descending order.
const (
	PriorityClassProd  KoordinatorPriorityClass = "koord-prod"
	PriorityClassMid   KoordinatorPriorityClass = "koord-mid"
	PriorityClassBatch KoordinatorPriorityClass = "koord-batch"
	PriorityClassFree  KoordinatorPriorityClass = "koord-free"
)

// The pod labels that GetKoordinatorPriorityClass reads.
const (
	labelPriorityClass       = "koordinator.sh/priority-class"
	LabelKoordinatorQOSClass = "koordinator.sh/qosClass"
)

// GetKoordinatorPriorityClass returns the class from the label or spec.priority of pod, or else
// from its quality of service. A pod with no Koordinator settings is Prod, unless
// it is BestEffort.
func GetKoordinatorPriorityClass(pod *corev1.Pod) KoordinatorPriorityClass {
	if class := getClassFromLabelOrPriority(pod); class != "" {
		return class
	}
	switch pod.Labels[LabelKoordinatorQOSClass] {
	case "SYSTEM", "LSE", "LSR", "LS":
		return PriorityClassProd
	case "BE":
		return PriorityClassBatch
	}
	if GetPodQOS(pod) == corev1.PodQOSBestEffort {
		return PriorityClassBatch
	}
	return PriorityClassProd
}

func getClassFromLabelOrPriority(pod *corev1.Pod) KoordinatorPriorityClass {
	if label, ok := pod.Labels[labelPriorityClass]; ok {
		switch class := KoordinatorPriorityClass(label); class {
		case PriorityClassProd, PriorityClassMid, PriorityClassBatch, PriorityClassFree:
			return class
		}
		return ""
	}
	if pod.Spec.Priority != nil {
		switch *pod.Spec.Priority / 1000 {
		case 9:
			return PriorityClassProd
		case 7:
			return PriorityClassMid
		case 5:
			return PriorityClassBatch
		case 3:
			return PriorityClassFree
		}
	}
	return ""
}

// GetPodQOS returns status.qosClass of pod, or if that is empty, the class that the
// API server would assign.
func GetPodQOS(pod *corev1.Pod) corev1.PodQOSClass {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass
	}
	hasResources, guaranteed := false, true
	accumulateRequirements := func(r *corev1.ResourceRequirements) {
		for _, name := range standardNames[:Memory+1] {
			request, limit := ToSaturatedAmount(name, r.Requests[name]), ToSaturatedAmount(name, r.Limits[name])
			hasResources = hasResources || request > 0 || limit > 0
			guaranteed = guaranteed && limit > 0 && request == limit
		}
	}
	if helpers.IsPodLevelResourcesSet(pod) {
		accumulateRequirements(pod.Spec.Resources)
	} else {
		for _, containers := range [...][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
			for i := range containers {
				accumulateRequirements(&containers[i].Resources)
			}
		}
	}
	switch {
	case !hasResources:
		return corev1.PodQOSBestEffort
	case guaranteed:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}
