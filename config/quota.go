package config

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ElasticQuotaArgs are the options of package quota.
type ElasticQuotaArgs struct {
	metav1.TypeMeta `json:",inline"`

	// DelayEvictTime is how long a quota may stay over its share before its
	// pods are revoked. The default is 120s.
	DelayEvictTime *metav1.Duration `json:"delayEvictTime,omitempty"`
	// RevokePodInterval is the period of that check. The default is 1s.
	RevokePodInterval *metav1.Duration `json:"revokePodInterval,omitempty"`
	// DefaultQuotaGroupMax is the max of the default group. When empty, cpu
	// and memory are math.MaxInt64/5, which means no limit.
	DefaultQuotaGroupMax corev1.ResourceList `json:"defaultQuotaGroupMax,omitempty"`
	// SystemQuotaGroupMax is the max of the system group, with the same default.
	SystemQuotaGroupMax corev1.ResourceList `json:"systemQuotaGroupMax,omitempty"`
	// QuotaGroupNamespace is the namespace of the built-in groups. The default is koordinator-system.
	QuotaGroupNamespace string `json:"quotaGroupNamespace,omitempty"`
	// MonitorAllQuotas turns revocation on. It needs EnableRuntimeQuota, and
	// defaults to false.
	MonitorAllQuotas *bool `json:"monitorAllQuotas,omitempty"`
	// EnableCheckParentQuota makes admission test each ancestor but the root.
	// The default is false.
	EnableCheckParentQuota *bool `json:"enableCheckParentQuota,omitempty"`
	// EnableRuntimeQuota limits a quota to its share of the cluster rather than
	// to its max. The default is true.
	EnableRuntimeQuota *bool `json:"enableRuntimeQuota,omitempty"`
	// EnableMinQuotaScale scales down min values proportionally when their sum
	// exceeds the available total. The default is true.
	EnableMinQuotaScale *bool `json:"enableMinQuotaScale,omitempty"`
	// DisableDefaultQuotaPreemption keeps the pods of the default group from
	// being preempted. The default is true, but while it is unset package placement
	// protects only the pods that use a resource that the group limits.
	DisableDefaultQuotaPreemption *bool `json:"disableDefaultQuotaPreemption,omitempty"`
	// GuaranteeUsage makes each quota's share at least its min and its current
	// usage, so that nothing is lent or reclaimed. In Koordinator this is
	// the feature gate ElasticQuotaGuaranteeUsage.
	GuaranteeUsage bool `json:"guaranteeUsage,omitempty"`
	// DeviceClassMappings define quota keys that count the devices, counters or
	// capacity of several DeviceClasses.
	DeviceClassMappings []DeviceClassMapping `json:"deviceClassMappings,omitempty"`
	// EnableQueueHint is accepted and has no effect.
	EnableQueueHint bool `json:"enableQueueHint,omitempty"`
	// QuotaSnapshotUpdateInterval is accepted and has no effect. The default is 120s.
	QuotaSnapshotUpdateInterval *metav1.Duration `json:"quotaSnapshotUpdateInterval,omitempty"`
	// HookPlugins name code that is compiled into Koordinator. It must be empty.
	HookPlugins []runtime.RawExtension `json:"hookPlugins,omitempty"`
}

// Default fills the unset fields.
func (a *ElasticQuotaArgs) Default() {
	setDefault(&a.DelayEvictTime, metav1.Duration{Duration: 2 * time.Minute})
	setDefault(&a.RevokePodInterval, metav1.Duration{Duration: time.Second})
	a.DefaultQuotaGroupMax = defaultToUnlimited(a.DefaultQuotaGroupMax)
	a.SystemQuotaGroupMax = defaultToUnlimited(a.SystemQuotaGroupMax)
	a.QuotaGroupNamespace = cmp.Or(a.QuotaGroupNamespace, "koordinator-system")
	setDefault(&a.MonitorAllQuotas, false)
	setDefault(&a.EnableCheckParentQuota, false)
	setDefault(&a.EnableRuntimeQuota, true)
	setDefault(&a.EnableMinQuotaScale, true)
	setDefault(&a.DisableDefaultQuotaPreemption, true)
	setDefault(&a.QuotaSnapshotUpdateInterval, metav1.Duration{Duration: 2 * time.Minute})
}

func defaultToUnlimited(quotaMax corev1.ResourceList) corev1.ResourceList {
	if len(quotaMax) > 0 {
		return quotaMax
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewQuantity(math.MaxInt64/5, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(math.MaxInt64/5, resource.BinarySI),
	}
}

// Validate reports every invalid field.
func (a *ElasticQuotaArgs) Validate() error {
	var errs validationErrors
	errs.validateNonNegativeDuration(field.NewPath("delayEvictTime"), a.DelayEvictTime)
	if d := a.RevokePodInterval; d != nil && d.Duration <= 0 {
		errs.addError(field.Invalid(field.NewPath("revokePodInterval"), d.Duration.String(), "must be positive"))
	}
	errs.validateQuotaMax(field.NewPath("defaultQuotaGroupMax"), a.DefaultQuotaGroupMax)
	errs.validateQuotaMax(field.NewPath("systemQuotaGroupMax"), a.SystemQuotaGroupMax)
	errs.validateNonNegativeDuration(field.NewPath("quotaSnapshotUpdateInterval"), a.QuotaSnapshotUpdateInterval)
	errs.validateDeviceClassMappings(field.NewPath("deviceClassMappings"), a.DeviceClassMappings)
	if len(a.HookPlugins) > 0 {
		errs.addError(field.Forbidden(field.NewPath("hookPlugins"), "hook plugins are not supported"))
	}
	return errs.toError("ElasticQuotaArgs")
}

func (errs *validationErrors) validateQuotaMax(path *field.Path, quotaMax corev1.ResourceList) {
	for _, name := range slices.Sorted(maps.Keys(quotaMax)) {
		if q := quotaMax[name]; q.Sign() < 0 {
			errs.addError(field.Invalid(path.Key(string(name)), q.String(), "must not be negative"))
		}
	}
}
