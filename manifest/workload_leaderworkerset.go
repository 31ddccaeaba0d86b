package manifest

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	leaderWorkerSetPrefix    = "leaderworkerset.sigs.k8s.io/"
	leaderWorkerSetNameLabel = leaderWorkerSetPrefix + "name"
	workerIndexLabel         = leaderWorkerSetPrefix + "worker-index"
)

// A LeaderWorkerSet is an object of leaderworkerset.x-k8s.io/v1, for [ExpandWorkloads]. Fields
// that do not affect its pods' placement are kept as JSON.
type LeaderWorkerSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              leaderWorkerSetSpec `json:"spec"`
	Status            json.RawMessage     `json:"status,omitempty"`
}

type leaderWorkerSetSpec struct {
	Replicas             *int32               `json:"replicas,omitempty"`
	LeaderWorkerTemplate leaderWorkerTemplate `json:"leaderWorkerTemplate"`
	GroupIdentity        string               `json:"groupIdentity,omitempty"`

	NetworkConfig   json.RawMessage `json:"networkConfig,omitempty"`
	RolloutStrategy json.RawMessage `json:"rolloutStrategy,omitempty"`
	StartupPolicy   json.RawMessage `json:"startupPolicy,omitempty"`
}

type leaderWorkerTemplate struct {
	LeaderTemplate       *corev1.PodTemplateSpec        `json:"leaderTemplate,omitempty"`
	WorkerTemplate       corev1.PodTemplateSpec         `json:"workerTemplate"`
	Size                 *int32                         `json:"size,omitempty"`
	SubGroupPolicy       *subGroupPolicy                `json:"subGroupPolicy,omitempty"`
	VolumeClaimTemplates []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates,omitempty"`

	PersistentVolumeClaimRetentionPolicy json.RawMessage `json:"persistentVolumeClaimRetentionPolicy,omitempty"`
	RestartPolicy                        json.RawMessage `json:"restartPolicy,omitempty"`
}

type subGroupPolicy struct {
	Type      string              `json:"subGroupPolicyType,omitempty"`
	Size      *int32              `json:"subGroupSize,omitempty"`
	Placement []subGroupPlacement `json:"subGroupPlacement,omitempty"`
}

type subGroupPlacement struct {
	WorkerIndexes []int             `json:"workerIndexes"`
	MatchLabels   map[string]string `json:"matchLabels"`
}

// DeepCopyObject implements runtime.Object.
func (s *LeaderWorkerSet) DeepCopyObject() runtime.Object { return copyThroughJSON(s) }

func defaultAndValidateLeaderWorkerSet(set *LeaderWorkerSet) field.ErrorList {
	groupTemplate, path := &set.Spec.LeaderWorkerTemplate, field.NewPath("spec", "leaderWorkerTemplate")
	errs := slices.Concat(
		defaultToOneAndValidateCount(&set.Spec.Replicas, 0, field.NewPath("spec", "replicas")),
		defaultToOneAndValidateCount(&groupTemplate.Size, 1, path.Child("size")),
		defaultAndValidatePodTemplate(&groupTemplate.WorkerTemplate, path.Child("workerTemplate")),
	)
	if groupTemplate.LeaderTemplate != nil {
		errs = append(errs, defaultAndValidatePodTemplate(groupTemplate.LeaderTemplate, path.Child("leaderTemplate"))...)
	}
	if policy := groupTemplate.SubGroupPolicy; policy != nil && policy.Size != nil {
		errs = append(errs, defaultToOneAndValidateCount(&policy.Size, 1, path.Child("subGroupPolicy", "subGroupSize"))...)
	}
	return errs
}

func (e *workloadExpander) expandLeaderWorkerSet(set *LeaderWorkerSet) error {
	groupTemplate, groupCount := &set.Spec.LeaderWorkerTemplate, int(*set.Spec.Replicas)
	if err := cmp.Or(e.addJobSetOrLeaderWorkerSetReplicaCount(*set.Spec.Replicas), e.checkGeneratedPodLimit(groupCount*int(*groupTemplate.Size)-len(e.podsByName))); err != nil {
		return err
	}
	firstGroupIndex := 0
	if set.Spec.GroupIdentity == "Hash" { // The existing groups have random names.
		firstGroupIndex = e.activeLeaderCountByWorkload[getWorkloadKey(set)]
	}
	leaderStatefulSet := appsv1.StatefulSet{Namespace: set.Namespace, Name: set.Name}
	leaderStatefulSet.Spec = appsv1.StatefulSetSpec{ServiceName: set.Name, Template: *cmp.Or(groupTemplate.LeaderTemplate, &groupTemplate.WorkerTemplate), VolumeClaimTemplates: groupTemplate.VolumeClaimTemplates}
	workerStatefulSet := leaderStatefulSet
	workerStatefulSet.Spec.Template = groupTemplate.WorkerTemplate
	for groupIndex := firstGroupIndex; groupIndex < groupCount; groupIndex++ {
		workerStatefulSet.Name = set.Name + "-" + strconv.Itoa(groupIndex)
		for workerIndex := range int(*groupTemplate.Size) {
			owner, ordinal := &workerStatefulSet, workerIndex
			if workerIndex == 0 {
				owner, ordinal = &leaderStatefulSet, groupIndex
			}
			pod, err := e.addStatefulSetPodIfMissing(owner, ordinal)
			if err != nil {
				return err
			}
			if pod != nil {
				set.addMemberMetadataAndPlacement(pod, workerStatefulSet.Name, groupIndex, workerIndex)
			}
		}
	}
	return nil
}

// addMemberMetadataAndPlacement gives pod the labels, annotations and affinity of a member of a group.
func (s *LeaderWorkerSet) addMemberMetadataAndPlacement(pod *corev1.Pod, leaderName string, groupIndex, workerIndex int) {
	setGroupKeyAndAffinity := func(keyLabel, topologyAnnotation, key string) {
		pod.Labels[leaderWorkerSetPrefix+keyLabel] = key
		if topologyKey := s.Annotations[leaderWorkerSetPrefix+topologyAnnotation]; topologyKey != "" {
			addExclusiveTopologyAffinity(&pod.Spec, topologyKey, leaderWorkerSetPrefix+keyLabel, key, nil)
		}
	}
	groupTemplate := &s.Spec.LeaderWorkerTemplate
	pod.Labels[leaderWorkerSetNameLabel] = s.Name
	pod.Labels[leaderWorkerSetPrefix+"group-index"] = strconv.Itoa(groupIndex)
	pod.Labels[workerIndexLabel] = strconv.Itoa(workerIndex)
	pod.Labels[leaderWorkerSetPrefix+"role"] = "leader"
	pod.Annotations[leaderWorkerSetPrefix+"size"] = strconv.Itoa(int(*groupTemplate.Size))
	if workerIndex > 0 {
		pod.Labels[leaderWorkerSetPrefix+"role"] = "worker"
		pod.Annotations[leaderWorkerSetPrefix+"leader-name"] = leaderName
	}
	setGroupKeyAndAffinity("group-key", "exclusive-topology", computeNameHash(s.Namespace, leaderName))
	subGroupIndex := groupTemplate.findSubGroupIndex(workerIndex)
	if subGroupIndex < 0 {
		return
	}
	pod.Labels[leaderWorkerSetPrefix+"subgroup-index"] = strconv.Itoa(subGroupIndex)
	setGroupKeyAndAffinity("subgroup-key", "subgroup-exclusive-topology", computeNameHash(leaderName, strconv.Itoa(subGroupIndex)))
	if placement := groupTemplate.SubGroupPolicy.Placement; len(placement) > 0 {
		pod.Spec.NodeSelector = mergeMaps(pod.Spec.NodeSelector, placement[subGroupIndex].MatchLabels)
	}
}

// findSubGroupIndex returns the index of a member's subgroup, or -1 if it is in none.
func (t *leaderWorkerTemplate) findSubGroupIndex(workerIndex int) int {
	policy := t.SubGroupPolicy
	switch {
	case policy == nil || workerIndex == 0 && policy.Type == "LeaderExcluded":
		return -1
	case len(policy.Placement) > 0 || policy.Size == nil:
		return slices.IndexFunc(policy.Placement, func(p subGroupPlacement) bool { return slices.Contains(p.WorkerIndexes, workerIndex) })
	case (*t.Size-1)%*policy.Size == 0: // The leader is an extra member of the first subgroup.
		return max(workerIndex-1, 0) / int(*policy.Size)
	}
	return workerIndex / int(*policy.Size)
}
