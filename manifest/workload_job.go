package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/resources"
)

const (
	suspendedMessage = "spec.suspend is true, so no pods are generated"
	managedByMessage = "spec.managedBy names another controller, so no pods are generated"
)

// jobProgress summarizes the existing pods and the status of a Job.
type jobProgress struct {
	activeCount, succeededCount int
	// completionIndexesNeedingNoPod are the completion indexes that need no new pod, sorted by first.
	completionIndexesNeedingNoPod []indexRange
}

type indexRange struct{ first, last int }

func (e *workloadExpander) expandJob(job *batchv1.Job) error {
	switch {
	case hasJobEnded(job):
		return nil
	case ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName:
		e.reportWarning(job, managedByMessage)
		return nil
	case ptr.Deref(job.Spec.Suspend, false):
		e.reportWarning(job, suspendedMessage)
		return nil
	}
	progress, err := e.getJobProgress(job)
	if err != nil {
		return err
	}
	targetCount := int(*job.Spec.Parallelism)
	if job.Spec.Completions != nil {
		targetCount = min(targetCount, int(*job.Spec.Completions)-progress.succeededCount)
	} else if progress.succeededCount > 0 {
		targetCount = 0 // A work queue is drained once any pod has succeeded.
	}
	missingCount := targetCount - progress.activeCount
	if missingCount <= 0 {
		return nil
	}
	owner := newOwnerReference(job.APIVersion, getWorkloadKey(job), job.UID)
	template := job.Spec.Template
	if !ptr.Deref(job.Spec.ManualSelector, false) {
		template.Labels = mergeMaps(map[string]string{
			batchv1.JobNameLabel: job.Name, "job-name": job.Name,
			batchv1.ControllerUidLabel: string(owner.UID), "controller-uid": string(owner.UID),
		}, template.Labels)
	}
	if err := e.ensurePodGroupMembership(job, &job.Spec, &template, *job.Spec.Parallelism); err != nil {
		return err
	}
	if *job.Spec.CompletionMode != batchv1.IndexedCompletion {
		return e.addReplicas(job, owner, &template, missingCount)
	}
	return e.addIndexedPods(job, owner, &template, missingCount, progress.completionIndexesNeedingNoPod)
}

func hasJobEnded(job *batchv1.Job) bool {
	endConditions := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobFailureTarget}
	return slices.ContainsFunc(job.Status.Conditions, func(condition batchv1.JobCondition) bool {
		return condition.Status == corev1.ConditionTrue && slices.Contains(endConditions, condition.Type)
	})
}

func (e *workloadExpander) getJobProgress(job *batchv1.Job) (progress jobProgress, err error) {
	completed, err := parseIndexRanges(job.Status.CompletedIndexes)
	if err != nil {
		return progress, fmt.Errorf("status.completedIndexes: %w", err)
	}
	failed, err := parseIndexRanges(ptr.Deref(job.Status.FailedIndexes, ""))
	if err != nil {
		return progress, fmt.Errorf("status.failedIndexes: %w", err)
	}
	progress.completionIndexesNeedingNoPod = append(completed, failed...)
	awaitsTermination := job.Spec.PodFailurePolicy != nil || ptr.Deref(job.Spec.PodReplacementPolicy, "") == batchv1.Failed
	for _, pod := range e.listJobPods(job) {
		switch {
		case pod.Status.Phase == corev1.PodSucceeded:
			progress.succeededCount++
		case isPodActive(pod) || awaitsTermination && !resources.IsPodTerminal(pod):
			progress.activeCount++
		default:
			continue
		}
		const indexKey = batchv1.JobCompletionIndexAnnotation
		if index, err := strconv.Atoi(cmp.Or(pod.Annotations[indexKey], pod.Labels[indexKey])); err == nil {
			progress.completionIndexesNeedingNoPod = append(progress.completionIndexesNeedingNoPod, indexRange{index, index})
		}
	}
	progress.succeededCount = max(progress.succeededCount, int(job.Status.Succeeded))
	slices.SortFunc(progress.completionIndexesNeedingNoPod, func(a, b indexRange) int { return cmp.Compare(a.first, b.first) })
	return progress, nil
}

// listJobPods returns the pods that job controls, and the orphans that have its name as a label.
func (e *workloadExpander) listJobPods(job *batchv1.Job) []*corev1.Pod {
	return slices.Concat(e.podsByController[getWorkloadKey(job)], e.orphansByJob[getWorkloadKey(job)])
}

// parseIndexRanges parses a list such as "1,3-5".
func parseIndexRanges(text string) (ranges []indexRange, err error) {
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		firstText, lastText, _ := strings.Cut(item, "-")
		first, firstErr := strconv.ParseUint(firstText, 10, 31)
		last, lastErr := strconv.ParseUint(cmp.Or(lastText, firstText), 10, 31)
		if firstErr != nil || lastErr != nil {
			return nil, fmt.Errorf("%.40q is neither an index nor a range of indexes", item)
		}
		ranges = append(ranges, indexRange{int(first), int(last)})
	}
	return ranges, nil
}

// addIndexedPods generates pods for the lowest count completion indexes that are not skipped.
func (e *workloadExpander) addIndexedPods(job *batchv1.Job, owner metav1.OwnerReference, template *corev1.PodTemplateSpec, count int, skippedIndexRanges []indexRange) error {
	if err := e.checkGeneratedPodLimit(count); err != nil {
		return err
	}
	for index := 0; count > 0; index++ {
		for len(skippedIndexRanges) > 0 && skippedIndexRanges[0].first <= index {
			index = max(index, skippedIndexRanges[0].last+1)
			skippedIndexRanges = skippedIndexRanges[1:]
		}
		if index >= int(*cmp.Or(job.Spec.Completions, job.Spec.Parallelism)) {
			break
		}
		indexText := strconv.Itoa(index)
		hostname := job.Name + "-" + indexText
		name := hostname
		if e.getPod(job.Namespace, name) != nil {
			name = e.takeNextUnusedPodName(job.Namespace, hostname, new(1))
		}
		pod, err := e.addPod(job.Namespace, name, owner, template)
		if err != nil {
			return err
		}
		pod.Labels[batchv1.JobCompletionIndexAnnotation] = indexText
		pod.Annotations[batchv1.JobCompletionIndexAnnotation] = indexText
		pod.Spec.Hostname = hostname
		count--
	}
	return nil
}
