package loadaware

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/enum"
)

// Reason describes why a pod does not fit a node. The zero value means that it fits.
type Reason struct {
	Code Code
	// Resource is the first resource, in name order, that exceeds its threshold.
	Resource corev1.ResourceName
}

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the node is not rejected.
	Fits Code = iota
	// MetricExpired means that the node's report has expired or has no updateTime.
	MetricExpired
	// UsageExceeded means that current usage, or that of prod pods, would exceed
	// its threshold.
	UsageExceeded
	// AggregatedUsageExceeded means that an aggregated usage statistic would exceed
	// its threshold.
	AggregatedUsageExceeded
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:                    "Fits",
	MetricExpired:           "MetricExpired",
	UsageExceeded:           "UsageExceeded",
	AggregatedUsageExceeded: "AggregatedUsageExceeded",
}

// Refused reports whether the node is rejected.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports whether preemption cannot help, because it does not renew
// an expired report.
func (r Reason) Unresolvable() bool { return r.Code == MetricExpired }

// String returns a human-readable message. The wording may change.
func (r Reason) String() string {
	switch r.Code {
	case Fits:
		return "fits"
	case MetricExpired:
		return "node(s) nodeMetric expired"
	case AggregatedUsageExceeded:
		return "node(s) " + string(r.Resource) + " aggregated usage exceed threshold"
	}
	return "node(s) " + string(r.Resource) + " usage exceed threshold"
}
