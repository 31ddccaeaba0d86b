package dra

import (
	"sync"

	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

const (
	metricNamespace = "kallot"
	metricSubsystem = "dra"
)

// The values of the label "result".
const (
	resultLabelReserved      = "reserved"
	resultLabelUnschedulable = "unschedulable"
	resultLabelError         = "error"
)

// The values of the label "reason".
const (
	delegationReasonInTreeProfile            = "in_tree_profile"
	delegationReasonNodeAllocatableResources = "node_allocatable_resources"
)

var (
	searchDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Namespace: metricNamespace, Subsystem: metricSubsystem, Name: "search_duration_seconds",
		Help:           "Device search time of one scheduling attempt, summed over nodes, by the attempt's result.",
		Buckets:        metrics.ExponentialBuckets(0.00001, 4, 11),
		StabilityLevel: metrics.ALPHA,
	}, []string{"result"})
	searchLimitCounter = metrics.NewCounter(&metrics.CounterOpts{
		Namespace: metricNamespace, Subsystem: metricSubsystem, Name: "search_limits_total",
		Help:           "Scheduling attempts in which the device search on some node reached the step limit.",
		StabilityLevel: metrics.ALPHA,
	})
	searchTimeoutCounter = metrics.NewCounter(&metrics.CounterOpts{
		Namespace: metricNamespace, Subsystem: metricSubsystem, Name: "search_timeouts_total",
		Help:           "Scheduling attempts in which the device search exceeded searchTimeout.",
		StabilityLevel: metrics.ALPHA,
	})
	delegatedPodCounter = metrics.NewCounterVec(&metrics.CounterOpts{
		Namespace: metricNamespace, Subsystem: metricSubsystem, Name: "delegated_pods_total",
		Help:           "Scheduling attempts whose devices the in-tree DynamicResources plugin allocates, by reason.",
		StabilityLevel: metrics.ALPHA,
	}, []string{"reason"})
)

// registerMetrics adds the metrics to the registry that kube-scheduler serves.
var registerMetrics = sync.OnceFunc(func() {
	legacyregistry.MustRegister(searchDuration, searchLimitCounter, searchTimeoutCounter, delegatedPodCounter)
	// A series must exist with the value 0 for rate() to show its first increment.
	delegatedPodCounter.WithLabelValues(delegationReasonInTreeProfile)
	delegatedPodCounter.WithLabelValues(delegationReasonNodeAllocatableResources)
})
