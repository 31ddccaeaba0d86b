package plugins

import (
	"iter"
	"maps"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-base/metrics"

	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

// maxQuotaSeries limits the pairs of quota and resource that are exported, since users
// choose both names.
const maxQuotaSeries = 2000

var (
	quotaUsedDesc = newGaugeDesc("kallot_quota_used",
		"Requests of the placed pods in and below a quota, in cores, bytes or units.", "quota", "resource")
	quotaRuntimeDesc = newGaugeDesc("kallot_quota_runtime",
		"Current limit of a quota, between its min and its max, in cores, bytes or units.", "quota", "resource")
	quotaOmittedSeriesDesc = newGaugeDesc("kallot_quota_omitted_series",
		"Pairs of quota and resource that are not exported because of the limit on series.")
	waitingGangsDesc = newGaugeDesc("kallot_waiting_gangs",
		"Gangs that have pods and have not started, by state.", "state")
	reservationsDesc = newGaugeDesc("kallot_reservations",
		"Reservations by status.phase.", "phase")
)

func newGaugeDesc(name, help string, labels ...string) *metrics.Desc {
	return metrics.NewDesc(name, help, labels, nil, metrics.ALPHA, "")
}

// A stateMetricsCollector computes gauges at each scrape, so they cost nothing in a scheduling
// cycle, and the series of a deleted quota disappear.
type stateMetricsCollector struct {
	metrics.BaseStableCollector
	activeSet atomic.Pointer[Set] // the Set that became ready last; nil on a standby
}

type gaugeEmitter func(desc *metrics.Desc, value float64, labels ...string)

func (*stateMetricsCollector) DescribeWithStability(descriptions chan<- *metrics.Desc) {
	for _, desc := range []*metrics.Desc{quotaUsedDesc, quotaRuntimeDesc, quotaOmittedSeriesDesc, waitingGangsDesc, reservationsDesc} {
		descriptions <- desc
	}
}

func (c *stateMetricsCollector) CollectWithStability(samples chan<- metrics.Metric) {
	s := c.activeSet.Load()
	if s == nil {
		return
	}
	emitGauge := func(desc *metrics.Desc, value float64, labels ...string) {
		samples <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, value, labels...)
	}
	if s.quotaLedger != nil {
		s.collectQuotas(emitGauge)
	}
	if s.reservationLedger != nil {
		s.collectReservations(emitGauge)
	}
	for state, count := range s.countWaitingGangsByState() {
		emitGauge(waitingGangsDesc, float64(count), state)
	}
}

func (s *Set) collectQuotas(emit gaugeEmitter) {
	names := sets.New[string]()
	for obj := range listCachedObjects[*quota.ElasticQuota](s.findRule(ElasticQuota).firstWatchCache) {
		names.Insert(quota.GetGroupName(obj))
	}
	seriesCount := 0
	for _, name := range sets.List(names) {
		status, _ := s.quotaLedger.Status(name) // empty for a quota that conflicts with the tree
		for _, resourceName := range slices.Sorted(maps.Keys(status.Runtime)) {
			seriesCount++
			if seriesCount <= maxQuotaSeries {
				used, runtime := status.Used[resourceName], status.Runtime[resourceName]
				emit(quotaUsedDesc, used.AsApproximateFloat64(), name, string(resourceName))
				emit(quotaRuntimeDesc, runtime.AsApproximateFloat64(), name, string(resourceName))
			}
		}
	}
	emit(quotaOmittedSeriesDesc, float64(max(0, seriesCount-maxQuotaSeries)))
}

// collectReservations counts a reservation with an empty or unknown phase as Pending.
func (s *Set) collectReservations(emit gaugeEmitter) {
	counts := map[reservation.Phase]int{reservation.PhasePending: 0, reservation.PhaseAvailable: 0, reservation.PhaseWaiting: 0, reservation.PhaseSucceeded: 0, reservation.PhaseFailed: 0}
	for obj := range listCachedObjects[*reservation.Reservation](s.findRule(Reservation).firstWatchCache) {
		phase := obj.Status.Phase
		if _, known := counts[phase]; !known {
			phase = reservation.PhasePending
		}
		counts[phase]++
	}
	for phase, count := range counts {
		emit(reservationsDesc, float64(count), string(phase))
	}
}

// countWaitingGangsByState returns the values of kallot_waiting_gangs by state, or nil without
// Coscheduling.
func (s *Set) countWaitingGangsByState() map[string]int {
	const (
		incomplete    = "incomplete"
		unschedulable = "unschedulable"
		atPermit      = "permit"
		partlyBound   = "partly_bound"
	)
	if s.permitCoordinator.rule == nil {
		return nil
	}
	s.lockCluster()
	ledger, partlyBoundGangs := s.permitCoordinator.rule.GangLedger().Fork(), s.permitCoordinator.listPartlyBoundGangs()
	s.unlockCluster()
	counts := map[string]int{incomplete: 0, unschedulable: 0, atPermit: 0, partlyBound: 0}
	for _, id := range ledger.ListGangs() {
		switch info, _ := ledger.Info(id); {
		case partlyBoundGangs.Has(id):
			counts[partlyBound]++
		case info.Pending+info.Waiting == 0 || info.Satisfied && info.Missing == 0:
		case info.Waiting > 0:
			counts[atPermit]++
		case info.Settings == nil || info.Pending < info.Missing:
			counts[incomplete]++
		default:
			counts[unschedulable]++
		}
	}
	return counts
}

// listCachedObjects yields the objects of c, except those that are malformed.
func listCachedObjects[T apiObject](c *customResourceCache) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, informer := range c.informers {
			for _, item := range informer.GetStore().List() {
				if obj, ok := item.(T); ok && !yield(obj) {
					return
				}
			}
		}
	}
}
