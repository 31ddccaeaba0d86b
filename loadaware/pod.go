package loadaware

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// syntheticReservationPodAnnotation marks Koordinator's synthetic pod for a Reservation.
const syntheticReservationPodAnnotation = "scheduling.koordinator.sh/reserve-pod"

// podState is the decoded form of a pod. It is immutable once stored.
type podState struct {
	uid                            types.UID
	name                           types.NamespacedName
	category                       priorityCategory
	estimatedUsage                 []int64
	estimationPeriodAfterScheduled time.Duration // how long after scheduledTime the estimate applies
	estimationEndAfterInitialized  time.Time     // replaces estimationPeriodAfterScheduled once the pod is initialized

	nodeName            string
	isBound             bool      // false if only reserved
	firstSeenOnNodeTime time.Time // on nodeName
	scheduledTime       time.Time
}

// Prepared is a pod decoded at a point in time, for evaluation on many nodes. It
// is valid for the ledger that created it and for that ledger's forks.
type Prepared struct {
	pod                       podState
	evaluationTime            time.Time
	evaluationUnixMicros      int64 // evaluationTime, in Unix microseconds
	isDaemonSetPod            bool
	isSyntheticReservationPod bool
}

// Prepare decodes a pod and estimates its usage. Report expiry is evaluated at now.
func (l *Ledger) Prepare(object *corev1.Pod, now time.Time) (*Prepared, error) {
	p, err := l.decodePod(object)
	if err != nil {
		return nil, err
	}
	isDaemonSetPod := slices.ContainsFunc(object.OwnerReferences, func(o metav1.OwnerReference) bool { return o.Kind == "DaemonSet" })
	return &Prepared{pod: p, evaluationTime: now, evaluationUnixMicros: now.UnixMicro(), isDaemonSetPod: isDaemonSetPod, isSyntheticReservationPod: isSyntheticReservationPod(object)}, nil
}

// Key is equal for pods that get the same results from Filter and Score when
// prepared at the same time. Its form may change between releases.
func (p *Prepared) Key() string {
	return keys.New().AppendBools(p.isDaemonSetPod).AppendInts(int64(p.pod.category)).AppendInts(p.pod.estimatedUsage...).String()
}

func (s *ledgerSettings) decodePod(object *corev1.Pod) (podState, error) {
	p := podState{uid: resources.GetPodUIDOrName(object), name: types.NamespacedName{Namespace: object.Namespace, Name: object.Name}}
	estimates, err := s.estimator.EstimatePod(object)
	if err != nil {
		return podState{}, err
	}
	p.estimatedUsage = s.toValuesByResourceIndex(estimates)
	if lowest := slices.Min(p.estimatedUsage); lowest < 0 {
		resourceName := s.trackedResources[slices.Index(p.estimatedUsage, lowest)]
		return podState{}, fmt.Errorf("pod %q: estimator %q gave a negative amount of %q, %d", p.name, s.args.Estimator, resourceName, lowest)
	}
	if resources.GetKoordinatorPriorityClass(object) == resources.PriorityClassProd {
		p.category = prodPod
	}
	p.estimationPeriodAfterScheduled = s.getEstimationPeriod(object, AnnotationAfterScheduled, s.args.EstimatedSecondsAfterPodScheduled)
	if period := s.getEstimationPeriod(object, AnnotationAfterInitialized, s.args.EstimatedSecondsAfterInitialized); period > 0 {
		if initialized := getConditionTrueTime(object, corev1.PodInitialized); !initialized.IsZero() {
			p.estimationEndAfterInitialized = initialized.Add(period)
		}
	}
	return p, nil
}

func (s *ledgerSettings) getEstimationPeriod(object *corev1.Pod, annotation string, defaultSeconds *int64) time.Duration {
	if text, ok := object.Annotations[annotation]; ok && s.args.AllowCustomizeEstimation {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && n >= 0 {
			return secondsToDuration(n)
		}
	}
	if defaultSeconds == nil {
		return 0
	}
	return secondsToDuration(*defaultSeconds)
}

// needsEstimate reports whether p started too recently for r to reflect its usage.
func (p *podState) needsEstimate(r *decodedNodeMetric) bool {
	switch {
	case p.scheduledTime.After(r.updateTime.Add(-r.reportInterval)):
		return true
	case !p.estimationEndAfterInitialized.IsZero():
		return p.estimationEndAfterInitialized.After(r.updateTime)
	}
	return p.scheduledTime.Add(p.estimationPeriodAfterScheduled).After(r.updateTime)
}

func isSyntheticReservationPod(object *corev1.Pod) bool {
	return object.Annotations[syntheticReservationPodAnnotation] == "true"
}

// getConditionTrueTime returns the time at which condition became true, or the zero time.
func getConditionTrueTime(object *corev1.Pod, condition corev1.PodConditionType) time.Time {
	for i := range object.Status.Conditions {
		if c := &object.Status.Conditions[i]; c.Type == condition && c.Status == corev1.ConditionTrue {
			return c.LastTransitionTime.Time
		}
	}
	return time.Time{}
}
