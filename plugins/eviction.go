package plugins

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/kallot/kallot/placement"
)

// evictionRequestTimeout limits one eviction request. Without it, client-go retries a response
// with Retry-After for up to 100 s.
const evictionRequestTimeout = 5 * time.Second

// evictionWorkerCount is the number of concurrent requests of one preemption.
const evictionWorkerCount = 16

// An evictionCause describes why pods are evicted.
type evictionCause struct {
	metricLabel string // the value of the metric label "cause"
	// These fields describe the Event of each evicted pod.
	eventType, eventReason, eventAction, message string
	// deletesWithoutEvictionAPI is true if the pod is deleted, and false if the Eviction API is used.
	deletesWithoutEvictionAPI bool
}

func newReservationPreemptionCause(reservationName string) evictionCause {
	return evictionCause{metricLabel: evictionCauseReservationPreemption, eventType: corev1.EventTypeNormal, eventReason: "Preempted", eventAction: "Preempting", message: "Preempted by reservation " + reservationName}
}

func newQuotaRevocationCause(quotaName string) evictionCause {
	return evictionCause{metricLabel: evictionCauseQuotaRevocation, eventType: corev1.EventTypeWarning, eventReason: "Revoked", eventAction: "Evicting", message: "Evicted because quota " + quotaName + " uses more than its share"}
}

func newGangTimeoutCause(message string) evictionCause {
	return evictionCause{metricLabel: evictionCauseGangTimeout, eventType: corev1.EventTypeWarning, eventReason: eventReasonGangTimeout, eventAction: "Evicting", message: message}
}

// A podEviction is a pod to evict.
type podEviction struct {
	pod   *corev1.Pod
	cause evictionCause
}

// An evictionError is the failure to evict pod.
type evictionError struct {
	pod *corev1.Pod
	err error
}

func (e *evictionError) Error() string {
	return fmt.Sprintf("evicting pod %s/%s: %v", e.pod.Namespace, e.pod.Name, e.err)
}

func (e *evictionError) Unwrap() error { return e.err }

// evictPodsIfBudgetsAllow evicts no pod if a PodDisruptionBudget would block one of evictions: a dry run of
// each must succeed, and the budgets in clusterWithBudgets must cover all of them together.
// After that a failure does not stop the others, which may belong to the same gang. Like
// evictPod, it must not be called in a scheduling cycle or with the live cluster locked.
func (s *Set) evictPodsIfBudgetsAllow(ctx context.Context, evictions []podEviction, clusterWithBudgets *placement.Cluster) error {
	evictionsSubjectToBudgets := slices.DeleteFunc(slices.Clone(evictions), func(e podEviction) bool { return e.cause.deletesWithoutEvictionAPI })
	err := runEvictionsInParallel(ctx, evictionsSubjectToBudgets, func(e podEviction) error {
		if err := s.requestEviction(ctx, e.pod, []string{metav1.DryRunAll}); err != nil && !apierrors.IsNotFound(err) {
			return &evictionError{e.pod, err}
		}
		return nil
	})
	if err == nil {
		err = checkDisruptionBudgets(evictionsSubjectToBudgets, clusterWithBudgets)
	}
	if err != nil {
		evictionCount.WithLabelValues(evictions[0].cause.metricLabel, evictionResultFailed).Inc()
		return err
	}
	return runEvictionsInParallel(ctx, evictions, func(e podEviction) error { return s.evictPod(ctx, e.pod, e.cause) })
}

// runEvictionsInParallel calls sendRequest for each of evictions, and returns the first error in their order.
func runEvictionsInParallel(ctx context.Context, evictions []podEviction, sendRequest func(podEviction) error) error {
	errs := make([]error, len(evictions))
	workqueue.ParallelizeUntil(ctx, evictionWorkerCount, len(evictions), func(i int) { errs[i] = sendRequest(evictions[i]) })
	return cmp.Or(errs...)
}

// checkDisruptionBudgets returns an error if evictions exceed a budget of c. The Eviction API charges
// only the pods that are ready.
func checkDisruptionBudgets(evictions []podEviction, c *placement.Cluster) error {
	var readyPods []*corev1.Pod
	for _, e := range evictions {
		if slices.ContainsFunc(e.pod.Status.Conditions, func(condition corev1.PodCondition) bool {
			return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
		}) {
			readyPods = append(readyPods, e.pod)
		}
	}
	if pod, budget := c.FindBudgetViolation(readyPods); pod != nil {
		return &evictionError{pod, fmt.Errorf("PodDisruptionBudget %s does not allow the evictions of all victims", budget.Name)}
	}
	return nil
}

// evictPod evicts pod and records an Event. It returns nil if pod no longer exists.
func (s *Set) evictPod(ctx context.Context, pod *corev1.Pod, cause evictionCause) (err error) {
	if cause.deletesWithoutEvictionAPI {
		err = s.deletePreemptedPod(ctx, pod, cause.message)
	} else {
		err = s.requestEviction(ctx, pod, nil)
	}
	switch {
	case err == nil:
		s.recordEviction(pod, cause, evictionResultEvicted)
	case !apierrors.IsNotFound(err):
		evictionCount.WithLabelValues(cause.metricLabel, evictionResultFailed).Inc()
		return &evictionError{pod, err}
	}
	return nil
}

func (s *Set) recordEviction(pod *corev1.Pod, cause evictionCause, resultLabel string) {
	evictionCount.WithLabelValues(cause.metricLabel, resultLabel).Inc()
	s.handle.EventRecorder().Eventf(pod, nil, cause.eventType, cause.eventReason, cause.eventAction, "%s", truncateEventMessage(cause.message))
}

// requestEviction uses the Eviction API, which enforces PodDisruptionBudgets. The UID
// precondition protects a recreated pod with the same name.
func (s *Set) requestEviction(ctx context.Context, pod *corev1.Pod, dryRun []string) error {
	ctx, cancel := context.WithTimeout(ctx, evictionRequestTimeout)
	defer cancel()
	return s.handle.ClientSet().CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID)), DryRun: dryRun},
	})
}

// deletePreemptedPod deletes pod regardless of PodDisruptionBudgets. It first adds the
// condition by which the pod failure policy of a Job recognizes a preemption.
func (s *Set) deletePreemptedPod(ctx context.Context, pod *corev1.Pod, message string) error {
	ctx, cancel := context.WithTimeout(ctx, evictionRequestTimeout)
	defer cancel()
	condition := corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: corev1.PodReasonPreemptionByScheduler,
		Message: message, ObservedGeneration: pod.Generation, LastTransitionTime: metav1.Now(),
	}
	patch := map[string]any{"metadata": map[string]any{"uid": pod.UID}, "status": map[string]any{"conditions": []corev1.PodCondition{condition}}}
	pods := s.handle.ClientSet().CoreV1().Pods(pod.Namespace)
	if _, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, encodePatch(patch), metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
}

// truncateEventMessage shortens message to the 1,024 bytes that the API server accepts in
// an Event's note.
func truncateEventMessage(message string) string {
	const maxLength, ellipsis = 1024, "..."
	if len(message) <= maxLength {
		return message
	}
	return strings.ToValidUTF8(message[:maxLength-len(ellipsis)], "") + ellipsis
}
