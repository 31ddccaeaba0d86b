package plugins

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
)

// gangEvictionRetryPeriod is the interval between attempts to evict the members of a
// partlyBoundGroup, which a PodDisruptionBudget may block.
const gangEvictionRetryPeriod = 10 * time.Second

// A partlyBoundGroup is a group of gangs that was allowed at Permit, but of which a crash or a
// failed binding has left fewer members bound than its minimum. If it does not complete
// within its timeout, its bound members are evicted.
type partlyBoundGroup struct {
	gangs   []gang.ID
	timeout time.Duration
	// seenBoundPodsByGang has the members of each gang that have been seen bound, so that one which
	// finishes meanwhile still counts.
	seenBoundPodsByGang map[gang.ID]sets.Set[types.UID]
	nextEvictionTime    time.Time
	hasTimedOut         bool
	isEvicting          bool
}

// trackPartlyBoundGroup starts the timeout of the group with settings, unless it is running.
func (g *gangPermitCoordinator) trackPartlyBoundGroup(settings *gang.Settings) {
	if settings != nil && g.partlyBoundGroupsByFirstGang[settings.Group[0]] == nil {
		g.partlyBoundGroupsByFirstGang[settings.Group[0]] = &partlyBoundGroup{
			gangs:               settings.Group,
			timeout:             settings.Timeout,
			seenBoundPodsByGang: map[gang.ID]sets.Set[types.UID]{},
			nextEvictionTime:    time.Now().Add(settings.Timeout),
		}
	}
}

// trackGroupsWithInterruptedBind tracks the groups whose binding a crash has interrupted, and returns
// their pending members. The caller must have locked the cluster.
func (s *Set) trackGroupsWithInterruptedBind() (pendingMembers []*corev1.Pod) {
	ledger := s.permitCoordinator.rule.GangLedger()
	for _, id := range ledger.ListGangs() {
		info, _ := ledger.Info(id)
		if info.Settings == nil || info.Bound+info.Succeeded >= info.Settings.Min {
			continue
		}
		if members := s.listPendingMembersOfInterruptedBind(id, info); members != nil {
			s.permitCoordinator.trackPartlyBoundGroup(info.Settings)
			pendingMembers = append(pendingMembers, members...)
		}
	}
	return slices.DeleteFunc(pendingMembers, func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) > 0 })
}

// listPendingMembersOfInterruptedBind returns the pending members of the gang id, which is below its
// minimum, or nil if the gang may have reached that minimum and lost members since.
//
// The members that would complete an interrupted gang existed when its group was bound,
// unlike replacements. So did the surplus members of an elastic gang; there, only a
// nominated node shows that a member has waited at Permit.
func (s *Set) listPendingMembersOfInterruptedBind(id gang.ID, info gang.Info) []*corev1.Pod {
	var lastBindTime time.Time
	for _, pod := range s.listBoundMembers(info.Settings.Group...) {
		if bindTime := getBindTime(pod); bindTime.After(lastBindTime) {
			lastBindTime = bindTime
		}
	}
	if lastBindTime.IsZero() {
		return nil
	}
	pending := slices.DeleteFunc(s.getPodObjects(s.permitCoordinator.rule.GangLedger().ListPendingMembers(id)), func(pod *corev1.Pod) bool {
		return s.profilesByName[pod.Spec.SchedulerName] == nil || pod.CreationTimestamp.After(lastBindTime)
	})
	memberCount := info.Bound + info.Succeeded + len(pending)
	hasSurplusMembers := max(memberCount, info.Settings.Total) > info.Settings.Min
	isNominated := func(pod *corev1.Pod) bool { return pod.Status.NominatedNodeName != "" }
	if memberCount < info.Settings.Min || hasSurplusMembers && !slices.ContainsFunc(pending, isNominated) {
		return nil
	}
	return pending
}

// getBindTime returns the zero time for a pod that was created with spec.nodeName.
func getBindTime(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// listBoundMembers returns the bound members of gangs. The caller must have locked the
// cluster.
func (s *Set) listBoundMembers(gangs ...gang.ID) (bound []*corev1.Pod) {
	for _, id := range gangs {
		bound = append(bound, s.getPodObjects(s.permitCoordinator.rule.GangLedger().Placed(id))...)
	}
	return slices.DeleteFunc(bound, func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" })
}

// syncPartlyBoundGroups forgets the groups that are complete or have no node, and starts the
// evictions of those whose timeout has expired. The caller must have locked the cluster.
func (s *Set) syncPartlyBoundGroups(ctx context.Context, now time.Time) {
	for key, group := range s.permitCoordinator.partlyBoundGroupsByFirstGang {
		switch shortfall, willCompleteAfterBinding := s.recordBoundMembersAndDescribeShortfall(group); {
		case shortfall == "":
			delete(s.permitCoordinator.partlyBoundGroupsByFirstGang, key)
		case len(s.listBoundMembers(group.gangs...)) == 0: // The timeout starts with the first binding.
			group.nextEvictionTime = now.Add(group.timeout)
		case !willCompleteAfterBinding && !group.isEvicting && !now.Before(group.nextEvictionTime):
			s.startGroupEviction(ctx, group, shortfall)
		}
	}
}

// recordBoundMembersAndDescribeShortfall describes a gang of group that is below its minimum. It returns "" if
// there is none, or if no member of group has a node. willCompleteAfterBinding is true if the members that
// have a node would complete the group.
func (s *Set) recordBoundMembersAndDescribeShortfall(group *partlyBoundGroup) (shortfall string, willCompleteAfterBinding bool) {
	placedCount := 0
	willCompleteAfterBinding = true
	for _, id := range group.gangs {
		info, _ := s.permitCoordinator.rule.GangLedger().Info(id)
		if info.Settings == nil {
			continue
		}
		placedCount += info.Bound + info.Waiting
		if group.seenBoundPodsByGang[id] == nil || group.hasTimedOut { // An evicted member must not count.
			group.seenBoundPodsByGang[id] = sets.New[types.UID]()
		}
		for _, pod := range s.listBoundMembers(id) {
			group.seenBoundPodsByGang[id].Insert(pod.UID)
		}
		if boundCount := max(group.seenBoundPodsByGang[id].Len(), info.Bound+info.Succeeded); boundCount < info.Settings.Min {
			shortfall = fmt.Sprintf("only %d of the %d required members of gang %s were bound", boundCount, info.Settings.Min, id)
			willCompleteAfterBinding = willCompleteAfterBinding && boundCount+info.Waiting >= info.Settings.Min
		}
	}
	if placedCount == 0 {
		return "", false
	}
	return shortfall, willCompleteAfterBinding
}

func (s *Set) startGroupEviction(ctx context.Context, group *partlyBoundGroup, shortfall string) {
	victims := s.listBoundMembers(group.gangs...)
	if !group.hasTimedOut {
		gangTimeoutCount.WithLabelValues(gangTimeoutStageBinding).Inc()
	}
	group.hasTimedOut, group.isEvicting = true, true
	for _, id := range group.gangs {
		s.applyGangActions(ctx, s.permitCoordinator.rule.GangLedger().ResetGroupSatisfied(id))
	}
	cause := newGangTimeoutCause(fmt.Sprintf("Evicted because %s within %v", shortfall, group.timeout))
	go func() {
		for _, victim := range victims {
			logWriteError(ctx, s.evictPod(ctx, victim, cause), "Cannot evict a member of a partly bound gang", victim)
		}
		s.lockCluster()
		defer s.unlockCluster()
		group.isEvicting = false
		group.nextEvictionTime = time.Now().Add(gangEvictionRetryPeriod)
	}()
}

func (g *gangPermitCoordinator) listPartlyBoundGangs() sets.Set[gang.ID] {
	ids := sets.New[gang.ID]()
	for _, group := range g.partlyBoundGroupsByFirstGang {
		ids.Insert(group.gangs...)
	}
	return ids
}

// notifyGangRuleIfEvicted reports pod, which is terminating or deleted, to the gang rule if it was
// evicted. The caller must have locked the cluster.
func (s *Set) notifyGangRuleIfEvicted(pod *corev1.Pod) {
	wasEvicted := slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue
	})
	if wasEvicted && s.permitCoordinator.rule != nil {
		s.permitCoordinator.rule.RecordEviction(&placement.Pod{Object: pod})
	}
}
