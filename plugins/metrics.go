package plugins

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// The values of the label "cause".
const (
	evictionCausePreemption            = "preemption"
	evictionCauseReservationPreemption = "reservation"
	evictionCauseQuotaRevocation       = "revocation"
	evictionCauseGangTimeout           = "gang_timeout"
)

// The values of the label "result".
const (
	evictionResultEvicted  = "evicted"
	evictionResultFailed   = "failed"
	evictionResultRequeued = "requeued" // the victim of a preemption was not bound yet
)

// The values of the label "stage".
const (
	gangTimeoutStagePermit  = "permit"
	gangTimeoutStageBinding = "binding"
)

var (
	evictionCount = metrics.NewCounterVec(&metrics.CounterOpts{
		Name:           "kallot_evictions_total",
		Help:           "Pod evictions that the plugins requested, by cause and result.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"cause", "result"})
	gangTimeoutCount = metrics.NewCounterVec(&metrics.CounterOpts{
		Name:           "kallot_gang_timeouts_total",
		Help:           "Timeouts of gangs, by stage: a member waited too long at Permit, or a partly bound group did not complete.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"stage"})
)

// registerMetrics adds the metrics to the registry that kube-scheduler serves, and returns
// the collector of the gauges.
var registerMetrics = sync.OnceValue(func() *stateMetricsCollector {
	collector := new(stateMetricsCollector)
	legacyregistry.CustomMustRegister(collector)
	legacyregistry.MustRegister(evictionCount, gangTimeoutCount)
	// A series must exist with the value 0 for rate() to show its first increment.
	for _, cause := range []string{evictionCausePreemption, evictionCauseReservationPreemption, evictionCauseQuotaRevocation, evictionCauseGangTimeout} {
		evictionCount.WithLabelValues(cause, evictionResultEvicted)
		evictionCount.WithLabelValues(cause, evictionResultFailed)
	}
	evictionCount.WithLabelValues(evictionCausePreemption, evictionResultRequeued)
	gangTimeoutCount.WithLabelValues(gangTimeoutStagePermit)
	gangTimeoutCount.WithLabelValues(gangTimeoutStageBinding)
	return collector
})
