package plugins

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

// clusterTimeUpdatePeriod is the interval at which the time of the live cluster advances.
const clusterTimeUpdatePeriod = 100 * time.Millisecond

// schedulingState is the state that the scheduling cycles of a Set share.
type schedulingState struct {
	// These fields are constant once the Set is ready.
	backgroundContext context.Context     // for work that outlives a cycle
	emptyPreparedPod  *preparedPod        // has no steps
	quotaLedger       *quota.Ledger       // of the live cluster; nil without ElasticQuota
	reservationLedger *reservation.Ledger // of the live cluster; nil without Reservation

	succeededPods cache.Store // nil without Coscheduling

	currentCycle                  atomic.Pointer[cycleState]
	resultCache                   resultCache
	unschedulablePods             unschedulablePods
	permitCoordinator             gangPermitCoordinator
	nominations                   nominationTable
	podsWithSchedulingGroup       nativeGroupPodsByUID
	gangPlanner                   gangPlanner
	queueGate                     startupQueueGate
	nodesWithReservedResources    reservedResourceNodeSet
	loggedUnsupportedMetadataKeys loggedKeySet
}

// startClusterTimeUpdates sets the cluster's time, now and every clusterTimeUpdatePeriod.
func (s *Set) startClusterTimeUpdates(ctx context.Context) {
	registerMetrics()
	s.advanceClockAndSyncNominationsAndGangs(ctx)
	go wait.UntilWithContext(ctx, s.advanceClockAndSyncNominationsAndGangs, clusterTimeUpdatePeriod)
}

func (s *Set) advanceClockAndSyncNominationsAndGangs(ctx context.Context) {
	live, now := s.lockCluster(), time.Now()
	defer s.unlockCluster()
	s.advanceClusterTime(live, now)
	s.updateHasNoRuleInUse()
	s.syncNominations()
	if s.permitCoordinator.rule != nil {
		s.permitCoordinator.deliverDecisions(s.handle)
		s.syncPartlyBoundGroups(ctx, now)
	}
}

// startScheduling makes the Set ready. It must be called once, after the informers have
// synced.
func (s *Set) startScheduling(ctx context.Context) {
	s.advanceClockAndSyncNominationsAndGangs(ctx)
	live := s.lockCluster()
	s.backgroundContext = ctx
	s.emptyPreparedPod = &preparedPod{stepsByRule: make([]placement.Steps, len(s.rules))}
	if rule, ok := placement.RuleOf[quotaRule](live); ok {
		s.quotaLedger = rule.QuotaLedger()
	}
	if rule, ok := placement.RuleOf[reservationRule](live); ok {
		s.reservationLedger = rule.ReservationLedger()
	}
	podsToScheduleFirst := append(s.startGangPermitCoordinator(ctx), s.listNominatedPodsToScheduleFirst()...)
	s.unlockCluster()
	close(s.readySignal)
	registerMetrics().activeSet.Store(s)
	go s.activatePodsThenOpenQueueGate(ctx, podsToScheduleFirst)
}

func (s *Set) isReady() bool {
	select {
	case <-s.readySignal:
		return true
	default:
		return false
	}
}
