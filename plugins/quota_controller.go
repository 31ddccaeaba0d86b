package plugins

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// quotaRule is the interface of the ElasticQuota rule that a live scheduler uses.
type quotaRule interface {
	QuotaLedger() *quota.Ledger
	QuotaDisruptions(*placement.Cluster) quota.Disruptions
}

// A quotaController revokes pods and updates the status of ElasticQuotas. The ledger has
// its own mutex.
type quotaController struct {
	set                *Set
	rule               quotaRule
	ledger             *quota.Ledger
	lastLoggedConflict string // the last logged error of Ledger.Conflicts
}

func startQuotaController(ctx context.Context, s *Set, r *enabledRule) {
	liveRule, ok := placement.RuleOf[quotaRule](s.lockCluster())
	s.unlockCluster()
	if !ok {
		return
	}
	q := &quotaController{set: s, rule: liveRule, ledger: liveRule.QuotaLedger()}
	go wait.UntilWithContext(ctx, q.logConflicts, statusSyncPeriod)
	go startStatusWriter(ctx, r.firstWatchCache, r.getControllerWorkerCount(), q.computeUpdate).runOutdatedObjectScanLoop(ctx)
	if interval := q.ledger.RevokeInterval(); interval > 0 {
		go wait.UntilWithContext(ctx, q.evictPodsOverQuota, interval)
	}
}

// evictPodsOverQuota evicts pods of the groups that have exceeded their share for delayEvictTime.
// A pod that a PodDisruptionBudget protects is selected again after the next delay.
func (q *quotaController) evictPodsOverQuota(ctx context.Context) {
	live := q.set.lockCluster()
	syncClaims(live)
	revocations := q.ledger.Revoke(live.Now(), q.rule.QuotaDisruptions(live))
	q.set.unlockCluster()
	for _, revocation := range revocations {
		for _, pod := range revocation.Pods {
			logWriteError(ctx, q.set.evictPod(ctx, pod, newQuotaRevocationCause(revocation.Group)), "Cannot revoke a pod", pod)
		}
	}
}

func (q *quotaController) logConflicts(ctx context.Context) {
	if err := q.ledger.Conflicts(); err == nil {
		q.lastLoggedConflict = ""
	} else if err.Error() != q.lastLoggedConflict {
		q.lastLoggedConflict = err.Error()
		klog.FromContext(ctx).Error(err, "Some quotas conflict with the quota tree and are not enforced")
	}
}

func (q *quotaController) computeUpdate(obj *quota.ElasticQuota) objectUpdate[quota.ElasticQuotaStatus] {
	status, ok := q.ledger.Status(quota.GetGroupName(obj))
	if !ok {
		return objectUpdate[quota.ElasticQuotaStatus]{}
	}
	update := newStatusUpdate(obj.Status, quota.ElasticQuotaStatus{Used: status.Used})
	update.Annotations = status.Annotations()
	maps.DeleteFunc(update.Annotations, func(key, value string) bool { return obj.Annotations[key] == value })
	return update
}
