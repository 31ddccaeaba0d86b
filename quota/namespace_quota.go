package quota

import (
	"strings"

	"github.com/kallot/kallot/internal/cow"
)

// A namespace quota is an ElasticQuota with the semantics of scheduler-plugins: it
// covers every pod of its namespace, and its name is only unique there.

// isNamespaceQuota reports whether quota is a namespace quota. An object of
// scheduling.x-k8s.io that takes part in a Koordinator tree is not, since other
// objects reference it by name alone.
func isNamespaceQuota(quota *ElasticQuota) bool {
	return strings.HasPrefix(quota.APIVersion, SchedulerPluginsGroupVersion.Group+"/") && !isBuiltinName(quota.Name) &&
		quota.Labels[LabelParent] == "" && quota.Labels[LabelIsParent] != "true" && quota.Labels[LabelTreeID] == ""
}

// GetGroupName returns the name of the group that quota declares, as used by
// [Ledger.Status] and in a [Reason]. It is "namespace/name" for an object of scheduling.x-k8s.io
// that has no LabelParent or LabelTreeID, whose LabelIsParent is not "true", and whose name is not
// RootGroup, SystemGroup or DefaultGroup. Otherwise it is metadata.name.
func GetGroupName(quota *ElasticQuota) string {
	if isNamespaceQuota(quota) {
		return qualifyName(quota.Namespace, quota.Name)
	}
	return quota.Name
}

func qualifyName(namespace, name string) string { return namespace + "/" + name }

// A namespaceWithQuotas is a namespace that has namespace quotas, active or deferred.
type namespaceWithQuotas struct {
	bucketKey  cow.HashedKey
	quotaCount int
}

// getBucketKey returns the key of the bucket that pod belongs in. In
// namespacesWithNamespaceQuota, LabelName is ignored, so that it cannot bypass the quota.
func (s *ledgerState) getBucketKey(pod *Prepared) cow.HashedKey {
	if namespaceEntry, ok := s.namespacesWithNamespaceQuota.Get(pod.namespace); ok {
		return namespaceEntry.bucketKey
	}
	return pod.podBucketKey
}

// updateNamespaceQuotaCountAndMovePods adds delta, which is 1 or -1, to the number of namespace
// quotas in namespace. With the first and the last, it moves the labelled pods of
// namespace to their new buckets.
func (s *ledgerState) updateNamespaceQuotaCountAndMovePods(namespace string, delta int) {
	namespaceEntry := s.namespacesWithNamespaceQuota.EditOrAdd(s.owner, namespace)
	namespaceEntry.bucketKey = cow.NewHashedKey(namespaceBucketKeyPrefix + namespace)
	namespaceEntry.quotaCount += delta
	var sourceBucketSlots []int32
	switch {
	case namespaceEntry.quotaCount == 0:
		if slot, _ := s.podBucketsByLabelOrNamespace.Find(namespaceEntry.bucketKey); slot != 0 {
			sourceBucketSlots = append(sourceBucketSlots, slot)
		}
		s.namespacesWithNamespaceQuota.Delete(s.owner, namespace)
	case namespaceEntry.quotaCount == delta:
		for slot, key := range s.podBucketsByLabelOrNamespace.IterateSlotsAndKeys() {
			if strings.HasPrefix(key.String(), labelBucketKeyPrefix) {
				sourceBucketSlots = append(sourceBucketSlots, slot)
			}
		}
	}
	var podsToMove []podState
	for _, bucketSlot := range sourceBucketSlots {
		for slot := s.podBucketsByLabelOrNamespace.At(bucketSlot).firstPodSlot; slot != 0; slot = s.podOrClaimEntries.At(slot).nextPodSlot {
			if entry := s.podOrClaimEntries.At(slot); entry.pod.namespace == namespace && s.getBucketKey(entry.pod) != s.podBucketsByLabelOrNamespace.At(bucketSlot).key {
				podsToMove = append(podsToMove, entry.podState)
			}
		}
	}
	for _, state := range podsToMove {
		s.replaceEntry(state.pod.podOrClaimEntryKey, podState{})
		s.replaceEntry(state.pod.podOrClaimEntryKey, state)
	}
}
