package hints

import (
	"bytes"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// maxSignaturesPerController bounds the cost of a controller whose pods all differ.
	maxSignaturesPerController = 10
	daemonSetAnnotation        = "cluster-autoscaler.kubernetes.io/daemonset-pod"
)

// SimilarPods records unschedulable pods. Pods are similar if they have the same
// controller and labels, and the same spec except for hostname, environment
// variables, and projected volumes with their mounts. Annotations are not
// compared: a caller whose rules read them must compare them itself.
//
// An entry is valid only while no capacity is freed, so use a new SimilarPods for
// each pass over pending pods. It must not be copied after first use.
type SimilarPods struct {
	mu                        sync.RWMutex
	unschedulableByController map[types.UID]*unschedulableSet
	overflowedControllerCount int
}

type unschedulableSet struct {
	signatures []podSignature
	overflowed bool
}

// podSignature is the fields of a pod that are compared for similarity.
type podSignature struct {
	labels      map[string]string
	spec        *corev1.PodSpec
	encodedSpec []byte // of spec
}

// IsSimilarUnschedulable reports whether SetUnschedulable has recorded a pod similar to pod.
func (s *SimilarPods) IsSimilarUnschedulable(pod *corev1.Pod) bool {
	controller, ok := getNonDaemonSetControllerKey(pod)
	if !ok {
		return false
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	unschedulable := s.unschedulableByController[controller]
	return unschedulable != nil && unschedulable.containsSimilar(pod)
}

// SetUnschedulable records a copy of the compared fields of an unschedulable pod.
// It skips pods without a controller, DaemonSet pods, and pods with required pod
// affinity or hard topology spread, which a later placement may make schedulable.
// It stores at most ten pods for each controller.
func (s *SimilarPods) SetUnschedulable(pod *corev1.Pod) {
	controller, ok := getNonDaemonSetControllerKey(pod)
	if !ok || hasRequiredPodAffinityOrSpread(&pod.Spec) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unschedulableByController == nil {
		s.unschedulableByController = map[types.UID]*unschedulableSet{}
	}
	unschedulable := s.unschedulableByController[controller]
	if unschedulable == nil {
		unschedulable = new(unschedulableSet)
		s.unschedulableByController[controller] = unschedulable
	}
	switch {
	case unschedulable.overflowed || unschedulable.containsSimilar(pod):
	case len(unschedulable.signatures) == maxSignaturesPerController:
		unschedulable.overflowed = true
		s.overflowedControllerCount++
	default:
		spec := getSpecWithoutPerReplicaFields(pod).DeepCopy()
		unschedulable.signatures = append(unschedulable.signatures, podSignature{maps.Clone(pod.Labels), spec, encodeSpec(spec)})
	}
}

// OverflowingControllerCount returns the number of controllers that had more than
// ten dissimilar unschedulable pods.
func (s *SimilarPods) OverflowingControllerCount() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.overflowedControllerCount
}

func (f *unschedulableSet) containsSimilar(pod *corev1.Pod) bool {
	var spec *corev1.PodSpec
	var encoded []byte
	for _, signature := range f.signatures {
		if !maps.Equal(signature.labels, pod.Labels) {
			continue
		}
		if spec == nil {
			spec = getSpecWithoutPerReplicaFields(pod)
			encoded = encodeSpec(spec)
		}
		// Replicas nearly always have equal encodings, which are much faster to compare.
		// Equal quantities may not, such as 1Ki and 1024.
		if encoded != nil && bytes.Equal(encoded, signature.encodedSpec) || equality.Semantic.DeepEqual(spec, signature.spec) {
			return true
		}
	}
	return false
}

// encodeSpec returns the protobuf encoding of spec, or nil if encoding fails.
func encodeSpec(spec *corev1.PodSpec) []byte {
	encoded, _ := spec.Marshal()
	return encoded
}

func getNonDaemonSetControllerKey(pod *corev1.Pod) (types.UID, bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "DaemonSet" || pod.Annotations[daemonSetAnnotation] == "true" {
		return "", false
	}
	// An owner reference in a manifest may have no UID, and must not match across namespaces.
	if owner.UID == "" {
		return types.UID(pod.Namespace + "/" + owner.Kind + "/" + owner.Name), true
	}
	return owner.UID, true
}

func hasRequiredPodAffinityOrSpread(spec *corev1.PodSpec) bool {
	if a := spec.Affinity; a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0 {
		return true
	}
	return slices.ContainsFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable != corev1.ScheduleAnyway
	})
}

// getSpecWithoutPerReplicaFields returns pod.Spec without the fields that differ between
// replicas. It shares the other fields with pod.
func getSpecWithoutPerReplicaFields(pod *corev1.Pod) *corev1.PodSpec {
	spec := pod.Spec
	spec.Hostname, spec.Volumes = "", nil
	var projectedVolumeNames []string
	for _, volume := range pod.Spec.Volumes {
		if volume.Projected != nil {
			projectedVolumeNames = append(projectedVolumeNames, volume.Name)
		} else {
			spec.Volumes = append(spec.Volumes, volume)
		}
	}
	spec.Containers = getContainersWithoutPerReplicaFields(spec.Containers, projectedVolumeNames)
	spec.InitContainers = getContainersWithoutPerReplicaFields(spec.InitContainers, projectedVolumeNames)
	return &spec
}

func getContainersWithoutPerReplicaFields(containers []corev1.Container, projectedVolumeNames []string) []corev1.Container {
	containers = slices.Clone(containers)
	for i := range containers {
		c := &containers[i]
		c.Env = nil
		c.VolumeMounts = slices.DeleteFunc(slices.Clone(c.VolumeMounts), func(m corev1.VolumeMount) bool {
			return slices.Contains(projectedVolumeNames, m.Name)
		})
	}
	return containers
}
