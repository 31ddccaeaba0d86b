package manifest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	jobSetLabelPrefix                 = "jobset.sigs.k8s.io/"
	jobSetAlphaPrefix                 = "alpha.jobset.sigs.k8s.io/"
	jobSetJobKeyLabel                 = jobSetLabelPrefix + "job-key"
	jobSetControllerName              = jobSetLabelPrefix + "jobset-controller"
	jobSetExclusiveTopologyAnnotation = jobSetAlphaPrefix + "exclusive-topology"
	jobSetNodeSelectorAnnotation      = jobSetAlphaPrefix + "node-selector"
)

// A JobSet is an object of jobset.x-k8s.io/v1alpha2, for [ExpandWorkloads]. Fields that do
// not affect its pods' placement are kept as JSON.
type JobSet struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              jobSetSpec   `json:"spec"`
	Status            jobSetStatus `json:"status,omitzero"`
}

type jobSetSpec struct {
	ReplicatedJobs []replicatedJob `json:"replicatedJobs,omitempty"`
	Suspend        bool            `json:"suspend,omitempty"`
	ManagedBy      string          `json:"managedBy,omitempty"`

	ActiveDeadlineSeconds   json.RawMessage `json:"activeDeadlineSeconds,omitempty"`
	Coordinator             json.RawMessage `json:"coordinator,omitempty"`
	FailurePolicy           json.RawMessage `json:"failurePolicy,omitempty"`
	Network                 json.RawMessage `json:"network,omitempty"`
	StartupPolicy           json.RawMessage `json:"startupPolicy,omitempty"`
	SuccessPolicy           json.RawMessage `json:"successPolicy,omitempty"`
	TTLSecondsAfterFinished json.RawMessage `json:"ttlSecondsAfterFinished,omitempty"`
	VolumeClaimPolicies     json.RawMessage `json:"volumeClaimPolicies,omitempty"`
}

type replicatedJob struct {
	Name      string                  `json:"name"`
	GroupName string                  `json:"groupName,omitempty"`
	Template  batchv1.JobTemplateSpec `json:"template"`
	Replicas  *int32                  `json:"replicas,omitempty"`
	DependsOn []struct {
		Name   string `json:"name"`
		Status string `json:"status"`
	} `json:"dependsOn,omitempty"`
}

type jobSetStatus struct {
	Conditions              []metav1.Condition `json:"conditions,omitempty"`
	Restarts                int32              `json:"restarts,omitempty"`
	RestartsCountTowardsMax int32              `json:"restartsCountTowardsMax,omitempty"`
	TerminalState           string             `json:"terminalState,omitempty"`
	ReplicatedJobsStatus    []struct {
		Name      string `json:"name"`
		Ready     int32  `json:"ready"`
		Succeeded int32  `json:"succeeded"`
		Failed    int32  `json:"failed"`
		Active    int32  `json:"active"`
		Suspended int32  `json:"suspended"`
	} `json:"replicatedJobsStatus,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (s *JobSet) DeepCopyObject() runtime.Object { return copyThroughJSON(s) }

// copyThroughJSON returns a deep copy of obj, all of whose fields are serializable.
func copyThroughJSON[T any](obj *T) *T {
	encoded, err := json.Marshal(obj)
	utilruntime.Must(err)
	clone := new(T)
	utilruntime.Must(json.Unmarshal(encoded, clone))
	return clone
}

func defaultAndValidateJobSet(set *JobSet) (errs field.ErrorList) {
	seen := map[string]bool{}
	for i := range set.Spec.ReplicatedJobs {
		job, path := &set.Spec.ReplicatedJobs[i], field.NewPath("spec", "replicatedJobs").Index(i)
		if seen[job.Name] {
			errs = append(errs, field.Duplicate(path.Child("name"), job.Name))
		}
		seen[job.Name] = true
		job.GroupName = cmp.Or(job.GroupName, "default")
		errs = append(errs, slices.Concat(
			validateRequired(job.Name, path, "name"),
			defaultToOneAndValidateCount(&job.Replicas, 0, path.Child("replicas")),
			defaultAndValidateJobSpec(&job.Template.Spec, batchv1.IndexedCompletion, path.Child("template", "spec")),
		)...)
	}
	return errs
}

func (e *workloadExpander) expandJobSet(set *JobSet) error {
	hasEnded := set.Status.TerminalState != "" ||
		meta.IsStatusConditionTrue(set.Status.Conditions, "Completed") || meta.IsStatusConditionTrue(set.Status.Conditions, "Failed")
	switch {
	case hasEnded:
		return nil
	case cmp.Or(set.Spec.ManagedBy, jobSetControllerName) != jobSetControllerName:
		e.reportWarning(set, managedByMessage)
		return nil
	case set.Spec.Suspend:
		e.reportWarning(set, suspendedMessage)
		return nil
	}
	totalJobCount := 0
	jobCountByGroup := map[string]int{}
	unfinishedJobCountByName := map[string]int32{}
	for _, job := range set.Spec.ReplicatedJobs {
		if err := e.addJobSetOrLeaderWorkerSetReplicaCount(*job.Replicas); err != nil {
			return err
		}
		totalJobCount += int(*job.Replicas)
		jobCountByGroup[job.GroupName] += int(*job.Replicas)
		unfinishedJobCountByName[job.Name] = *job.Replicas
	}
	for _, status := range set.Status.ReplicatedJobsStatus {
		unfinishedJobCountByName[status.Name] -= status.Succeeded
	}
	firstGlobalJobIndex, firstJobIndexByGroup := 0, map[string]int{}
	for i := range set.Spec.ReplicatedJobs {
		job := &set.Spec.ReplicatedJobs[i]
		shouldGeneratePods := unfinishedJobCountByName[job.Name] > 0
		for _, dependency := range job.DependsOn {
			if shouldGeneratePods && dependency.Status == "Complete" && unfinishedJobCountByName[dependency.Name] > 0 {
				shouldGeneratePods = false
				e.reportWarning(set, fmt.Sprintf("no pods are generated for replicated job %q until %q is complete", job.Name, dependency.Name))
			}
		}
		for index := 0; shouldGeneratePods && index < int(*job.Replicas); index++ {
			err := e.expandChildJob(set, job, index, map[string]string{
				jobSetLabelPrefix + "global-replicas":  strconv.Itoa(totalJobCount),
				jobSetLabelPrefix + "job-global-index": strconv.Itoa(firstGlobalJobIndex + index),
				jobSetLabelPrefix + "group-replicas":   strconv.Itoa(jobCountByGroup[job.GroupName]),
				jobSetLabelPrefix + "job-group-index":  strconv.Itoa(firstJobIndexByGroup[job.GroupName] + index),
			})
			if err != nil {
				return err
			}
		}
		firstGlobalJobIndex += int(*job.Replicas)
		firstJobIndexByGroup[job.GroupName] += int(*job.Replicas)
	}
	return nil
}

// expandChildJob generates the pods of one Job of set, unless that Job is in the input.
// globalAndGroupLabels has the labels that depend on the other replicated jobs.
func (e *workloadExpander) expandChildJob(set *JobSet, replicated *replicatedJob, index int, globalAndGroupLabels map[string]string) error {
	job := &batchv1.Job{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job",
		Namespace: set.Namespace, Name: fmt.Sprintf("%s-%s-%d", set.Name, replicated.Name, index), Spec: replicated.Template.Spec,
	}
	if e.workloads[getWorkloadKey(job)] != nil {
		return nil
	}
	template := &job.Spec.Template
	if err := e.addLabelAnnotationVolumeCount(len(template.Labels) + len(template.Annotations)); err != nil {
		return err
	}
	jobKey := computeNameHash(job.Namespace, job.Name)
	jobIdentityLabels := mergeMaps(globalAndGroupLabels, map[string]string{
		jobSetJobKeyLabel:                            jobKey,
		jobSetLabelPrefix + "jobset-name":            set.Name,
		jobSetLabelPrefix + "replicatedjob-name":     replicated.Name,
		jobSetLabelPrefix + "replicatedjob-replicas": strconv.Itoa(int(*replicated.Replicas)),
		jobSetLabelPrefix + "job-index":              strconv.Itoa(index),
		jobSetLabelPrefix + "group-name":             replicated.GroupName,
		jobSetLabelPrefix + "restart-attempt":        strconv.Itoa(int(set.Status.Restarts)),
	})
	job.Spec.Suspend = nil // The JobSet's own field replaces it.
	template.Labels, template.Annotations = mergeMaps(template.Labels, jobIdentityLabels), mergeMaps(template.Annotations, jobIdentityLabels)

	placementAnnotations := replicated.Template.Annotations
	if placementAnnotations[jobSetExclusiveTopologyAnnotation] == "" {
		placementAnnotations = set.Annotations
	}
	_, usesNodeSelector := placementAnnotations[jobSetNodeSelectorAnnotation]
	switch topologyKey := placementAnnotations[jobSetExclusiveTopologyAnnotation]; {
	case topologyKey == "":
	case usesNodeSelector:
		template.Spec.NodeSelector = mergeMaps(template.Spec.NodeSelector, map[string]string{jobSetAlphaPrefix + "namespaced-job": job.Namespace + "_" + job.Name})
		template.Spec.Tolerations = append(slices.Clip(template.Spec.Tolerations),
			corev1.Toleration{Key: jobSetAlphaPrefix + "no-schedule", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	default:
		addExclusiveTopologyAffinity(&template.Spec, topologyKey, jobSetJobKeyLabel, jobKey, &metav1.LabelSelector{})
	}
	return e.expandJob(job)
}
