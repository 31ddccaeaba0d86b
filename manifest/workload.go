package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/resources"
)

// The limits of one call of ExpandWorkloads. maxGeneratedPods is the most that Kubernetes
// supports in a cluster. It also limits the Jobs of JobSets and the groups of
// LeaderWorkerSets.
const (
	maxGeneratedPods                    = 150_000
	maxTotalLabelsAnnotationsAndVolumes = 10_000_000
)

// ExpandWorkloads returns objects with, after each Deployment, ReplicaSet, StatefulSet, Job,
// JobSet and LeaderWorkerSet, the pods that its controller would still create. The pods have
// the controller's labels, indexes and owner reference. A workload whose pods are among
// objects adds none. One with spec.scheduling also adds its PodGroup.
//
// objects must come from a [Loader], which sets their defaults. The pods share memory with
// their template and with each other, so copy one before changing it. onWarning, which may be
// nil, is called for each workload that is suspended, has another controller, waits for
// another workload, or bypasses the scheduler.
//
// More than 150,000 generated pods are an [ErrLimit].
func ExpandWorkloads(objects []runtime.Object, onWarning func(error)) ([]runtime.Object, error) {
	e := newWorkloadExpander(objects, onWarning)
	generatedByObjectIndex := map[int][]runtime.Object{}
	// Pods with fixed names are generated first, so that the other names can avoid them.
	for _, expand := range []func(runtime.Object) error{e.expandWorkloadWithFixedPodNames, e.expandWorkloadWithGeneratedPodNames} {
		for i, obj := range objects {
			meta, ok := obj.(apiObject)
			if !ok || meta.GetDeletionTimestamp() != nil {
				continue
			}
			if err := expand(obj); err != nil {
				return nil, fmt.Errorf("%s: %w", getWorkloadKey(meta), err)
			}
			if slices.ContainsFunc(e.objectsGeneratedForWorkload, isBoundPod) {
				e.reportWarning(meta, "its pod template has spec.nodeName, so the generated pods count as running, whether or not they fit")
			}
			if len(e.objectsGeneratedForWorkload) > 0 {
				generatedByObjectIndex[i] = e.objectsGeneratedForWorkload
				e.objectsGeneratedForWorkload = nil
			}
		}
	}
	expanded := make([]runtime.Object, 0, len(objects)+e.generatedPodCount)
	for i, obj := range objects {
		expanded = append(append(expanded, obj), generatedByObjectIndex[i]...)
	}
	return expanded, nil
}

// A workloadKey identifies an object by name, since handwritten objects have no UID.
type workloadKey struct{ kind, namespace, name string }

func (k workloadKey) String() string { return fmt.Sprintf("%s %q", k.kind, k.namespace+"/"+k.name) }

func getWorkloadKey(obj apiObject) workloadKey {
	return workloadKey{obj.GetObjectKind().GroupVersionKind().Kind, obj.GetNamespace(), obj.GetName()}
}

// getControllerKey returns the zero key if obj has no controller.
func getControllerKey(obj metav1.Object) workloadKey {
	if owner := metav1.GetControllerOfNoCopy(obj); owner != nil {
		return workloadKey{owner.Kind, obj.GetNamespace(), owner.Name}
	}
	return workloadKey{}
}

// A workloadExpander is the state of one call of ExpandWorkloads.
type workloadExpander struct {
	onWarning func(error)

	workloads                   map[workloadKey]apiObject
	podsByName                  map[types.NamespacedName]*corev1.Pod // including the generated pods
	podsByController            map[workloadKey][]*corev1.Pod
	orphansByNamespace          map[string][]*corev1.Pod // the pods without a controller
	orphansByJob                map[workloadKey][]*corev1.Pod
	activeLeaderCountByWorkload map[workloadKey]int // by LeaderWorkerSet
	podGroupNameByController    map[workloadKey]string

	objectsGeneratedForWorkload                                                         []runtime.Object
	generatedPodCount, labelAnnotationVolumeCount, jobSetAndLeaderWorkerSetReplicaCount int
}

func newWorkloadExpander(objects []runtime.Object, onWarning func(error)) *workloadExpander {
	e := &workloadExpander{
		onWarning: onWarning, workloads: map[workloadKey]apiObject{}, podsByName: map[types.NamespacedName]*corev1.Pod{},
		podsByController: map[workloadKey][]*corev1.Pod{}, orphansByNamespace: map[string][]*corev1.Pod{},
		orphansByJob: map[workloadKey][]*corev1.Pod{}, activeLeaderCountByWorkload: map[workloadKey]int{}, podGroupNameByController: map[workloadKey]string{},
	}
	for _, obj := range objects {
		switch obj := obj.(type) {
		case *appsv1.Deployment, *appsv1.ReplicaSet, *appsv1.StatefulSet, *batchv1.Job, *JobSet, *LeaderWorkerSet:
			e.workloads[getWorkloadKey(obj.(apiObject))] = obj.(apiObject)
		case *schedulingv1beta1.PodGroup:
			e.podGroupNameByController[getControllerKey(obj)] = obj.Name
		}
	}
	if len(e.workloads) > 0 {
		for _, pod := range Of[*corev1.Pod](objects) {
			e.indexPod(pod)
		}
	}
	return e
}

func (e *workloadExpander) indexPod(pod *corev1.Pod) {
	e.podsByName[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = pod
	if pod.Labels[workerIndexLabel] == "0" && isPodActive(pod) {
		e.activeLeaderCountByWorkload[workloadKey{"LeaderWorkerSet", pod.Namespace, pod.Labels[leaderWorkerSetNameLabel]}]++
	}
	controller := getControllerKey(pod)
	if controller == (workloadKey{}) {
		job := workloadKey{"Job", pod.Namespace, cmp.Or(pod.Labels[batchv1.JobNameLabel], pod.Labels["job-name"])}
		e.orphansByJob[job] = append(e.orphansByJob[job], pod)
		e.orphansByNamespace[pod.Namespace] = append(e.orphansByNamespace[pod.Namespace], pod)
		return
	}
	e.podsByController[controller] = append(e.podsByController[controller], pod)
	if controller.kind == "ReplicaSet" {
		deployment := e.findDeployment(controller)
		e.podsByController[deployment] = append(e.podsByController[deployment], pod)
	}
}

func (e *workloadExpander) expandWorkloadWithFixedPodNames(obj runtime.Object) error {
	switch obj := obj.(type) {
	case *appsv1.StatefulSet:
		return e.expandStatefulSet(obj)
	case *LeaderWorkerSet:
		return e.expandLeaderWorkerSet(obj)
	}
	return nil
}

func (e *workloadExpander) expandWorkloadWithGeneratedPodNames(obj runtime.Object) error {
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		return e.expandDeployment(obj)
	case *appsv1.ReplicaSet:
		return e.expandReplicaSet(obj)
	case *batchv1.Job:
		return e.expandJob(obj)
	case *JobSet:
		return e.expandJobSet(obj)
	}
	return nil
}

func (e *workloadExpander) reportWarning(workload apiObject, message string) {
	if e.onWarning != nil {
		e.onWarning(fmt.Errorf("%s: %s", getWorkloadKey(workload), message))
	}
}

func (e *workloadExpander) getPod(namespace, name string) *corev1.Pod {
	return e.podsByName[types.NamespacedName{Namespace: namespace, Name: name}]
}

// takeNextUnusedPodName returns the first name prefix-N that no pod has, with N at least
// *nextSuffix, and advances *nextSuffix past N.
func (e *workloadExpander) takeNextUnusedPodName(namespace, prefix string, nextSuffix *int) string {
	for {
		name := prefix + "-" + strconv.Itoa(*nextSuffix)
		*nextSuffix++
		if e.getPod(namespace, name) == nil {
			return name
		}
	}
}

// checkGeneratedPodLimit returns ErrLimit if count more pods would exceed maxGeneratedPods.
func (e *workloadExpander) checkGeneratedPodLimit(count int) error {
	if count > maxGeneratedPods-e.generatedPodCount {
		return fmt.Errorf("the number of generated pods is %w of %d", ErrLimit, maxGeneratedPods)
	}
	return nil
}

// addJobSetOrLeaderWorkerSetReplicaCount counts the Jobs of a JobSet or the groups of a LeaderWorkerSet.
func (e *workloadExpander) addJobSetOrLeaderWorkerSetReplicaCount(count int32) error {
	e.jobSetAndLeaderWorkerSetReplicaCount += int(count)
	if e.jobSetAndLeaderWorkerSetReplicaCount > maxGeneratedPods {
		return fmt.Errorf("the number of replicas is %w of %d", ErrLimit, maxGeneratedPods)
	}
	return nil
}

// addPod generates a pod from template, and returns it. The pod has its own label and
// annotation maps.
func (e *workloadExpander) addPod(namespace, name string, owner metav1.OwnerReference, template *corev1.PodTemplateSpec) (*corev1.Pod, error) {
	if err := e.checkGeneratedPodLimit(1); err != nil {
		return nil, err
	}
	e.generatedPodCount++
	if err := e.addLabelAnnotationVolumeCount(len(template.Labels) + len(template.Annotations) + len(template.Spec.Volumes)); err != nil {
		return nil, err
	}
	pod := &corev1.Pod{
		APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name,
		UID:    types.UID(fmt.Sprintf("%s/%s/%s/%s", owner.Kind, namespace, owner.Name, name)),
		Labels: mergeMaps(template.Labels), Annotations: mergeMaps(template.Annotations),
		OwnerReferences: []metav1.OwnerReference{owner}, Spec: template.Spec,
	}
	e.podsByName[types.NamespacedName{Namespace: namespace, Name: name}] = pod
	e.objectsGeneratedForWorkload = append(e.objectsGeneratedForWorkload, pod)
	return pod, nil
}

func (e *workloadExpander) addLabelAnnotationVolumeCount(count int) error {
	e.labelAnnotationVolumeCount += count
	if e.labelAnnotationVolumeCount > maxTotalLabelsAnnotationsAndVolumes {
		return fmt.Errorf("the number of labels, annotations and volumes of generated pods is %w of %d", ErrLimit, maxTotalLabelsAnnotationsAndVolumes)
	}
	return nil
}

// mergeMaps returns a new map with the entries of all sources. Later ones take precedence.
func mergeMaps(sources ...map[string]string) map[string]string {
	merged := map[string]string{}
	for _, source := range sources {
		maps.Copy(merged, source)
	}
	return merged
}

// newOwnerReference returns a controller reference. uid may be empty.
func newOwnerReference(apiVersion string, key workloadKey, uid types.UID) metav1.OwnerReference {
	uid = cmp.Or(uid, types.UID(key.kind+"."+key.namespace+"."+key.name))
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: key.kind, Name: key.name, UID: uid, Controller: new(true)}
}

func isBoundPod(obj runtime.Object) bool {
	pod, isPod := obj.(*corev1.Pod)
	return isPod && pod.Spec.NodeName != ""
}

func isPodActive(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && !resources.IsPodTerminal(pod)
}

// ensurePodGroupMembership makes template a member of the PodGroup that the controller of workload derives
// from spec.scheduling, and generates the group if neither it nor a member exists. workloadSpec
// is read as JSON, because the field has a different type, or is missing, in each Kubernetes minor.
func (e *workloadExpander) ensurePodGroupMembership(workload apiObject, workloadSpec any, template *corev1.PodTemplateSpec, defaultMinCount int32) error {
	var fields struct {
		Scheduling *schedulingv1beta1.PodGroupSpec `json:"scheduling"`
	}
	encoded, err := json.Marshal(workloadSpec)
	if err == nil {
		err = json.Unmarshal(encoded, &fields)
	}
	if err != nil || fields.Scheduling == nil || template.Spec.SchedulingGroup != nil {
		return err
	}
	key := getWorkloadKey(workload)
	pods := e.podsByController[key]
	if i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return pod.Spec.SchedulingGroup != nil }); i >= 0 {
		template.Spec.SchedulingGroup = pods[i].Spec.SchedulingGroup
		return nil
	}
	name, exists := e.podGroupNameByController[key]
	if !exists {
		name = key.name + "-" + computeShortHash(key.String())
		group := &schedulingv1beta1.PodGroup{Namespace: key.namespace, Name: name, Spec: *fields.Scheduling}
		group.SetGroupVersionKind(schedulingv1beta1.SchemeGroupVersion.WithKind("PodGroup"))
		if policy := &group.Spec.SchedulingPolicy; policy.Gang != nil {
			policy.Gang.MinCount = cmp.Or(policy.Gang.MinCount, defaultMinCount)
		} else {
			policy.Basic = &schedulingv1beta1.BasicSchedulingPolicy{}
		}
		e.objectsGeneratedForWorkload = append(e.objectsGeneratedForWorkload, group)
	}
	template.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &name}
	return nil
}

// addExclusiveTopologyAffinity confines the pods whose label labelKey has labelValue to one domain of
// topologyKey, and excludes pods with another value from it. It copies spec.Affinity.
func addExclusiveTopologyAffinity(spec *corev1.PodSpec, topologyKey, labelKey, labelValue string, namespaceSelector *metav1.LabelSelector) {
	newTerm := func(requirements ...metav1.LabelSelectorRequirement) corev1.PodAffinityTerm {
		return corev1.PodAffinityTerm{TopologyKey: topologyKey, NamespaceSelector: namespaceSelector, LabelSelector: &metav1.LabelSelector{MatchExpressions: requirements}}
	}
	affinity := *cmp.Or(spec.Affinity, &corev1.Affinity{})
	podAffinity, podAntiAffinity := *cmp.Or(affinity.PodAffinity, &corev1.PodAffinity{}), *cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	podAffinity.RequiredDuringSchedulingIgnoredDuringExecution = append(slices.Clip(podAffinity.RequiredDuringSchedulingIgnoredDuringExecution),
		newTerm(metav1.LabelSelectorRequirement{Key: labelKey, Operator: metav1.LabelSelectorOpIn, Values: []string{labelValue}}))
	podAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution = append(slices.Clip(podAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution),
		newTerm(
			metav1.LabelSelectorRequirement{Key: labelKey, Operator: metav1.LabelSelectorOpExists},
			metav1.LabelSelectorRequirement{Key: labelKey, Operator: metav1.LabelSelectorOpNotIn, Values: []string{labelValue}},
		))
	affinity.PodAffinity, affinity.PodAntiAffinity = &podAffinity, &podAntiAffinity
	spec.Affinity = &affinity
}
