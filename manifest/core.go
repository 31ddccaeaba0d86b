package manifest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	resourcehelper "k8s.io/component-helpers/resource"
)

var coreKinds = []kindDecoder{
	newKindDecoder(corev1.SchemeGroupVersion, clusterScoped, defaultAndValidateNode),
	newKindDecoder(corev1.SchemeGroupVersion, clusterScoped, setNamespaceDefaults),
	newKindDecoder(corev1.SchemeGroupVersion, namespaced, defaultAndValidatePod),
	newKindDecoder[corev1.Service](corev1.SchemeGroupVersion, namespaced, nil),
	newKindDecoder[corev1.PersistentVolume](corev1.SchemeGroupVersion, clusterScoped, nil),
	newKindDecoder[corev1.PersistentVolumeClaim](corev1.SchemeGroupVersion, namespaced, nil),
	newKindDecoder[corev1.ResourceQuota](corev1.SchemeGroupVersion, namespaced, nil),
	newKindDecoder(schedulingv1.SchemeGroupVersion, clusterScoped, setPriorityClassDefaults),
	newKindDecoder[policyv1.PodDisruptionBudget](policyv1.SchemeGroupVersion, namespaced, nil),
}

// setDefaultUID sets a UID on the kinds that schedulers key by UID.
func setDefaultUID(obj apiObject) {
	switch obj.(type) {
	case *corev1.Pod, *resourceapi.ResourceClaim:
		if obj.GetUID() == "" {
			kind := obj.GetObjectKind().GroupVersionKind().Kind
			obj.SetUID(types.UID(kind + "/" + obj.GetNamespace() + "/" + obj.GetName()))
		}
	}
}

func defaultAndValidateNode(node *corev1.Node) field.ErrorList {
	status, path := &node.Status, field.NewPath("status")
	errs := roundAndValidateAmounts(&status.Capacity, path.Child("capacity"))
	if status.Allocatable == nil {
		status.Allocatable = status.Capacity.DeepCopy()
	}
	errs = append(errs, roundAndValidateAmounts(&status.Allocatable, path.Child("allocatable"))...)
	for i, taint := range node.Spec.Taints {
		errs = append(errs, validateOneOf(taint.Effect, field.NewPath("spec", "taints").Index(i).Child("effect"),
			corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)...)
	}
	return errs
}

func setNamespaceDefaults(namespace *corev1.Namespace) field.ErrorList {
	namespace.Labels = maps.Clone(namespace.Labels) // Other objects may share the map.
	metav1.SetMetaDataLabel(&namespace.ObjectMeta, corev1.LabelMetadataName, namespace.Name)
	return nil
}

func setPriorityClassDefaults(class *schedulingv1.PriorityClass) field.ErrorList {
	if class.PreemptionPolicy == nil {
		class.PreemptionPolicy = new(corev1.PreemptLowerPriority)
	}
	return nil
}

func defaultAndValidatePod(pod *corev1.Pod) field.ErrorList {
	spec, path := &pod.Spec, field.NewPath("spec")
	spec.SchedulerName = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName)
	spec.RestartPolicy = cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	errs := roundAndValidateAmounts(&spec.Overhead, path.Child("overhead"))
	errs = append(errs, defaultAndValidateContainers(spec.InitContainers, spec.HostNetwork, path.Child("initContainers"))...)
	errs = append(errs, defaultAndValidateContainers(spec.Containers, spec.HostNetwork, path.Child("containers"))...)
	if spec.Resources != nil {
		errs = append(errs, roundAndValidateRequirements(spec.Resources, path.Child("resources"))...)
		defaultPodLevelResources(pod)
	}
	return errs
}

func defaultAndValidateContainers(containers []corev1.Container, hostNetwork bool, path *field.Path) (errs field.ErrorList) {
	for i := range containers {
		c := &containers[i]
		errs = append(errs, roundAndValidateRequirements(&c.Resources, path.Index(i).Child("resources"))...)
		copyMissingAmounts(&c.Resources.Requests, c.Resources.Limits, isRequestableResource)
		for j := range c.Ports {
			port := &c.Ports[j]
			port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			if hostNetwork {
				port.HostPort = cmp.Or(port.HostPort, port.ContainerPort)
			}
		}
	}
	return errs
}

// isRequestableResource is false for the resources that have only a limit, for which the
// API server does not default a request.
func isRequestableResource(name corev1.ResourceName) bool { return name != "swap" && name != "pids" }

// defaultPodLevelResources defaults spec.resources of pod, in this order: huge page
// limits from the containers' limits, cpu and memory requests from the containers'
// requests, the remaining requests from the pod-level limits, and the remaining
// limits from the containers' limits.
func defaultPodLevelResources(pod *corev1.Pod) {
	podLevel := pod.Spec.Resources
	if len(podLevel.Requests) == 0 && len(podLevel.Limits) == 0 {
		return
	}
	isHugePageResource := func(name corev1.ResourceName) bool {
		return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
	}
	var options resourcehelper.PodResourcesOptions
	containerLimits := resourcehelper.AggregateContainerLimits(pod, options)
	copyMissingAmounts(&podLevel.Limits, containerLimits, func(name corev1.ResourceName) bool {
		_, requested := podLevel.Requests[name]
		return isHugePageResource(name) && !requested
	})
	copyMissingAmounts(&podLevel.Requests, resourcehelper.AggregateContainerRequests(pod, options), func(name corev1.ResourceName) bool {
		return resourcehelper.IsSupportedPodLevelResource(name) && !isHugePageResource(name)
	})
	copyMissingAmounts(&podLevel.Requests, podLevel.Limits, resourcehelper.IsSupportedPodLevelResource)
	for name, request := range podLevel.Requests {
		if limit, ok := containerLimits[name]; ok && request.Cmp(limit) > 0 {
			containerLimits[name] = request // a limit must not be below its request
		}
	}
	copyMissingAmounts(&podLevel.Limits, containerLimits, func(name corev1.ResourceName) bool {
		_, requested := podLevel.Requests[name]
		return requested && resourcehelper.IsSupportedPodLevelResource(name) && allContainersHaveLimit(&pod.Spec, name)
	})
}

func allContainersHaveLimit(spec *corev1.PodSpec, name corev1.ResourceName) bool {
	lacksLimit := func(container corev1.Container) bool {
		_, ok := container.Resources.Limits[name]
		return !ok
	}
	return !slices.ContainsFunc(spec.InitContainers, lacksLimit) && !slices.ContainsFunc(spec.Containers, lacksLimit)
}

// copyMissingAmounts copies to list the amounts in from that it lacks and that
// shouldCopy accepts.
func copyMissingAmounts(list *corev1.ResourceList, from corev1.ResourceList, shouldCopy func(corev1.ResourceName) bool) {
	editor := copyOnWriteResourceList{list: list}
	for name, amount := range from {
		if _, has := (*list)[name]; !has && shouldCopy(name) {
			editor.setAmount(name, amount.DeepCopy())
		}
	}
}

// A copyOnWriteResourceList replaces *list with a copy before its first write, because other
// objects may share the map.
type copyOnWriteResourceList struct {
	list     *corev1.ResourceList
	isCopied bool
}

func (e *copyOnWriteResourceList) setAmount(name corev1.ResourceName, amount resource.Quantity) {
	if !e.isCopied {
		*e.list = maps.Collect(maps.All(*e.list))
		e.isCopied = true
	}
	(*e.list)[name] = amount
}

func roundAndValidateRequirements(r *corev1.ResourceRequirements, path *field.Path) field.ErrorList {
	return append(roundAndValidateAmounts(&r.Limits, path.Child("limits")), roundAndValidateAmounts(&r.Requests, path.Child("requests"))...)
}

// roundAndValidateAmounts rounds up to thousandths and rejects negative amounts.
func roundAndValidateAmounts(list *corev1.ResourceList, path *field.Path) (errs field.ErrorList) {
	editor := copyOnWriteResourceList{list: list}
	for name, amount := range *list {
		if amount.Sign() < 0 {
			errs = append(errs, field.Invalid(path.Key(string(name)), amount.String(), "must not be negative"))
		}
		if exact := amount.RoundUp(resource.Milli); !exact {
			editor.setAmount(name, amount)
		}
	}
	return sortByField(errs)
}
