package manifest

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kallot/kallot/internal/resources"
)

// computeNameHash returns the label value by which JobSet and LeaderWorkerSet identify a
// group of pods.
func computeNameHash(prefix, name string) string {
	return fmt.Sprintf("%x", sha1.Sum([]byte(prefix+"/"+name)))
}

func computeShortHash(text string) string { return computeNameHash("", text)[:10] }

// findDeployment returns the Deployment of a ReplicaSet, or the zero key. If the ReplicaSet is
// not in the input, its name is assumed to be that of the Deployment and an optional hash.
func (e *workloadExpander) findDeployment(replicaSet workloadKey) workloadKey {
	if obj := e.workloads[replicaSet]; obj != nil {
		return getControllerKey(obj)
	}
	key := workloadKey{"Deployment", replicaSet.namespace, replicaSet.name}
	if e.workloads[key] == nil {
		key.name, _, _ = strings.CutLast(key.name, "-")
	}
	return key
}

// listActivePods returns the active pods of workload, including the orphans that selector matches.
func (e *workloadExpander) listActivePods(workload apiObject, selector *metav1.LabelSelector) []*corev1.Pod {
	pods := slices.Clone(e.podsByController[getWorkloadKey(workload)])
	if compiled, err := metav1.LabelSelectorAsSelector(selector); err == nil && selector != nil && !compiled.Empty() {
		for _, pod := range e.orphansByNamespace[workload.GetNamespace()] {
			if compiled.Matches(labels.Set(pod.Labels)) {
				pods = append(pods, pod)
			}
		}
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !isPodActive(pod) })
}

func (e *workloadExpander) expandDeployment(deployment *appsv1.Deployment) error {
	active := e.listActivePods(deployment, deployment.Spec.Selector)
	missingCount := int(*deployment.Spec.Replicas) - len(active)
	if missingCount <= 0 {
		return nil
	}
	hash := computeShortHash(getWorkloadKey(deployment).String())
	if len(active) > 0 { // matchLabelKeys must count old and new pods together
		newest := slices.MaxFunc(active, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		hash = cmp.Or(newest.Labels[appsv1.DefaultDeploymentUniqueLabelKey], hash)
	}
	template := deployment.Spec.Template
	template.Labels = mergeMaps(template.Labels, map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: hash})
	if err := e.ensurePodGroupMembership(deployment, &deployment.Spec, &template, *deployment.Spec.Replicas); err != nil {
		return err
	}
	owner := newOwnerReference(deployment.APIVersion, workloadKey{"ReplicaSet", deployment.Namespace, deployment.Name + "-" + hash}, "")
	return e.addReplicas(deployment, owner, &template, missingCount)
}

func (e *workloadExpander) expandReplicaSet(replicaSet *appsv1.ReplicaSet) error {
	if e.workloads[getControllerKey(replicaSet)] != nil {
		return nil // Its Deployment has the replica count.
	}
	missingCount := int(*replicaSet.Spec.Replicas) - len(e.listActivePods(replicaSet, replicaSet.Spec.Selector))
	owner := newOwnerReference(replicaSet.APIVersion, getWorkloadKey(replicaSet), replicaSet.UID)
	return e.addReplicas(replicaSet, owner, &replicaSet.Spec.Template, missingCount)
}

// addReplicas generates count pods that differ only in their names.
func (e *workloadExpander) addReplicas(workload apiObject, owner metav1.OwnerReference, template *corev1.PodTemplateSpec, count int) error {
	err := e.checkGeneratedPodLimit(count)
	for nextSuffix := 0; count > 0 && err == nil; count-- {
		name := e.takeNextUnusedPodName(workload.GetNamespace(), workload.GetName(), &nextSuffix)
		_, err = e.addPod(workload.GetNamespace(), name, owner, template)
	}
	return err
}

func (e *workloadExpander) expandStatefulSet(set *appsv1.StatefulSet) error {
	if e.workloads[workloadKey{"LeaderWorkerSet", set.Namespace, set.Labels[leaderWorkerSetNameLabel]}] != nil {
		return nil // Its LeaderWorkerSet generates the pods.
	}
	if err := e.checkGeneratedPodLimit(int(*set.Spec.Replicas) - len(e.podsByName)); err != nil {
		return err
	}
	start := int(cmp.Or(set.Spec.Ordinals, &appsv1.StatefulSetOrdinals{}).Start)
	for ordinal := start; ordinal < start+int(*set.Spec.Replicas); ordinal++ {
		if _, err := e.addStatefulSetPodIfMissing(set, ordinal); err != nil {
			return err
		}
	}
	return nil
}

// addStatefulSetPodIfMissing generates the pod of set with the given ordinal. It returns nil if
// that pod exists and is not in a terminal phase.
func (e *workloadExpander) addStatefulSetPodIfMissing(set *appsv1.StatefulSet, ordinal int) (*corev1.Pod, error) {
	key := workloadKey{"StatefulSet", set.Namespace, set.Name}
	name := set.Name + "-" + strconv.Itoa(ordinal)
	if existing := e.getPod(set.Namespace, name); existing != nil && !resources.IsPodTerminal(existing) {
		return nil, nil
	}
	pod, err := e.addPod(set.Namespace, name, newOwnerReference(appsv1.SchemeGroupVersion.String(), key, set.UID), &set.Spec.Template)
	if err != nil {
		return nil, err
	}
	pod.Labels[appsv1.StatefulSetPodNameLabel] = name
	pod.Labels[appsv1.PodIndexLabel] = strconv.Itoa(ordinal)
	pod.Labels[appsv1.StatefulSetRevisionLabel] = cmp.Or(set.Status.UpdateRevision, set.Name+"-"+computeShortHash(key.String()))
	pod.Spec.Hostname, pod.Spec.Subdomain = name, set.Spec.ServiceName
	if len(set.Spec.VolumeClaimTemplates) > 0 {
		pod.Spec.Volumes = buildVolumesWithClaims(pod, set.Spec.VolumeClaimTemplates)
	}
	return pod, e.addLabelAnnotationVolumeCount(len(set.Spec.VolumeClaimTemplates))
}

// buildVolumesWithClaims returns the volumes of pod with one for each of claimTemplates, which
// replaces a volume of the same name.
func buildVolumesWithClaims(pod *corev1.Pod, claimTemplates []corev1.PersistentVolumeClaim) (volumes []corev1.Volume) {
	isReplaced := map[string]bool{}
	for i := range claimTemplates {
		name := claimTemplates[i].Name
		isReplaced[name] = true
		volumes = append(volumes, corev1.Volume{Name: name, PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name + "-" + pod.Name}})
	}
	for _, volume := range pod.Spec.Volumes {
		if !isReplaced[volume.Name] {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}
