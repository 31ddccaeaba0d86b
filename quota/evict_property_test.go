package quota_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

// newFuzzerWithReferenceAccounts returns a random cluster, and the reference solution for each
// resource.
func newFuzzerWithReferenceAccounts(t *testing.T, seed uint64) (s *eventFuzzer, referenceAccountsByResource map[corev1.ResourceName]map[string]*referenceGroupAccount) {
	s = newEventFuzzer(t, 4*seed, 6, 40)
	s.replaceTree()
	for range 150 {
		s.applyRandomEvent()
	}
	referenceAccountsByResource = map[corev1.ResourceName]map[string]*referenceGroupAccount{}
	for _, resource := range fuzzedResourceNames {
		referenceAccountsByResource[resource] = s.computeAccountsByGroup(resource)
	}
	return s, referenceAccountsByResource
}

// isGroupWithinRuntimeQuota reports whether the group fits its runtime with the pods
// in added and without those in evicted.
func (s *eventFuzzer) isGroupWithinRuntimeQuota(referenceAccountsByResource map[corev1.ResourceName]map[string]*referenceGroupAccount, groupName string, added, evicted []*corev1.Pod) bool {
	for resource, accountsByGroup := range referenceAccountsByResource {
		if g := accountsByGroup[groupName]; g != nil && (added == nil || s.sumRequests(groupName, resource, added) > 0) && g.used+s.sumRequests(groupName, resource, added)-s.sumRequests(groupName, resource, evicted) > g.runtimeQuota {
			return false
		}
	}
	return true
}

func (s *eventFuzzer) sumRequests(groupNameFilter string, resource corev1.ResourceName, pods []*corev1.Pod) (total int64) {
	for _, p := range pods {
		if groupNameFilter == "" || s.resolveGroup(p) == groupNameFilter {
			total += getAmount(p.Spec.Containers[0].Resources.Requests, resource)
		}
	}
	return total
}

// checkVictimsAreEligibleAndMinimal requires distinct, placed, unprotected victims that are sufficient
// and minimal.
func (s *eventFuzzer) checkVictimsAreEligibleAndMinimal(pods []*corev1.Pod, isSufficient func([]*corev1.Pod) bool) {
	require.True(s.t, isSufficient(pods))
	for i, p := range pods {
		require.True(s.t, s.isBoundOrReserved(p) && p.Labels[quota.LabelPreemptible] == "" && slices.Index(pods, p) == i, p.Name)
		require.False(s.t, isSufficient(slices.Delete(slices.Clone(pods), i, i+1)), "%s is a redundant victim", p.Name)
	}
}

func TestRevokedSetsAreMinimal(t *testing.T) {
	checkedRevocationCount := 0
	for seed := range uint64(80) {
		s, referenceAccountsByResource := newFuzzerWithReferenceAccounts(t, seed)
		s.Revoke(startTime, noDisruptionConstraints)
		for _, r := range s.Revoke(startTime.Add(time.Hour), noDisruptionConstraints) {
			isSufficient := func(evicted []*corev1.Pod) bool {
				return s.isGroupWithinRuntimeQuota(referenceAccountsByResource, r.Group, nil, evicted)
			}
			if isSufficient(r.Pods) {
				s.checkVictimsAreEligibleAndMinimal(r.Pods, isSufficient)
				checkedRevocationCount++
			}
		}
	}
	require.Greater(t, checkedRevocationCount, 30)
}

func TestAdmissionPreemptionAndReclaimMatchTheReference(t *testing.T) {
	preemptedPodCount, reclaimedPodCount := 0, 0
	for seed := range uint64(200) {
		s, referenceAccountsByResource := newFuzzerWithReferenceAccounts(t, seed)
		uids := slices.Sorted(maps.Keys(s.pods))
		for _, uid := range uids {
			p := s.pods[uid]
			preemptorGroup, shortfall := s.resolveGroup(p), s.IntN(8)
			if s.isBoundOrReserved(p) || len(p.Spec.SchedulingGates) > 0 || preemptorGroup == quota.DefaultGroup || p.Labels[quota.LabelPreemptible] != "" {
				continue
			}
			isSufficient := func(evicted []*corev1.Pod) bool {
				return s.isGroupWithinRuntimeQuota(referenceAccountsByResource, preemptorGroup, []*corev1.Pod{p}, evicted) && s.sumRequests("", "gpu", evicted) >= int64(shortfall)
			}
			require.Equal(t, s.isGroupWithinRuntimeQuota(referenceAccountsByResource, preemptorGroup, []*corev1.Pod{p}, nil), !s.Admit(s.preparePod(p)).Refused())

			victims, ok := s.Preempt(s.preparePod(p), newNodeWithGPUShortfall(t, shortfall, uids...), noDisruptionConstraints)
			require.Equal(t, isSufficient(s.listPreemptiblePodsInSameGroup(uids, p)), ok)
			if ok {
				require.Subset(t, listPodNames(s.listPreemptiblePodsInSameGroup(uids, p)), listPodNames(victims.Pods))
				s.checkVictimsAreEligibleAndMinimal(victims.Pods, isSufficient)
				preemptedPodCount += len(victims.Pods)
			}
			if victims, ok := s.Reclaim(s.preparePod(p), newNodeWithGPUShortfall(t, shortfall, uids...), noDisruptionConstraints); ok {
				s.checkVictimsAreEligibleAndMinimal(victims.Pods, isSufficient)
				s.checkNoReclaimCycle(p, victims.Pods)
				reclaimedPodCount += len(victims.Pods)
			}
		}
	}
	require.Greater(t, min(preemptedPodCount, reclaimedPodCount), 30)
}

func (s *eventFuzzer) listPreemptiblePodsInSameGroup(uids []types.UID, preemptor *corev1.Pod) (preemptiblePods []*corev1.Pod) {
	for _, uid := range uids {
		candidate := s.pods[uid]
		if s.isBoundOrReserved(candidate) && s.resolveGroup(candidate) == s.resolveGroup(preemptor) && *candidate.Spec.Priority < *preemptor.Spec.Priority && candidate.Labels[quota.LabelPreemptible] == "" {
			preemptiblePods = append(preemptiblePods, candidate)
		}
	}
	return preemptiblePods
}

// checkNoReclaimCycle requires that no victim can restore the previous state: while the other
// victims run, it cannot reclaim from the preemptor.
func (s *eventFuzzer) checkNoReclaimCycle(preemptor *corev1.Pod, victims []*corev1.Pod) {
	for _, victim := range victims {
		fork := testLedger{s.Fork(), s.t}
		replacePodWithNodeName := func(pod *corev1.Pod, name string) *quota.Prepared {
			changed := pod.DeepCopy()
			changed.Spec.NodeName = name
			fork.RemovePod(pod.UID)
			require.NoError(s.t, fork.SetPod(changed))
			return fork.preparePod(changed)
		}
		replacePodWithNodeName(preemptor, "node")
		isRemoved := false
		_, ok := fork.Reclaim(replacePodWithNodeName(victim, ""), quota.NodeTrial{
			Pods:   []types.UID{preemptor.UID},
			Remove: func(*corev1.Pod) { isRemoved = true }, Restore: func(*corev1.Pod) { isRemoved = false }, Fits: func() bool { return isRemoved },
		}, noDisruptionConstraints)
		require.False(s.t, ok, "%s reclaims from %s", victim.Name, preemptor.Name)
	}
}
