package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// Prepared is a decoded pod. It is immutable, and valid for any Ledger.
type Prepared struct {
	podOrClaimEntryKey, podBucketKey cow.HashedKey
	nodeKey                          cow.HashedKey // zero for a pod without a node
	namespace                        string
	request                          amountList
	priority                         int32

	isNonPreemptible, isGated, isBound, isTerminating, isTerminal bool

	pod          *corev1.Pod        // nil for the entry of a claim
	claimIDs     []ClaimID          // that the pod names
	claimDetails *claimEntryDetails // nil for a pod
}

// Prepare decodes a pod, which must have a UID and must not be changed afterwards.
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	l.mu.RLock()
	_, storedState := l.getPodSlotAndState(cow.NewHashedKey(string(pod.UID)))
	l.mu.RUnlock()
	if storedState.pod != nil && storedState.pod.pod == pod {
		return storedState.pod, nil
	}
	return decodePod(pod)
}

func decodePod(pod *corev1.Pod) (*Prepared, error) {
	if pod.UID == "" {
		return nil, apis.WrapPodError(pod, field.Required(field.NewPath("metadata", "uid"), ""))
	}
	request, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	return newPrepared(pod, newAmountList(request), listPodClaimIDs(pod)), nil
}

func newPrepared(pod *corev1.Pod, request amountList, claims []ClaimID) *Prepared {
	bucketKey := namespaceBucketKeyPrefix + pod.Namespace
	if name := pod.Labels[LabelName]; name != "" {
		bucketKey = labelBucketKeyPrefix + name
	}
	var nodeKey cow.HashedKey
	if pod.Spec.NodeName != "" {
		nodeKey = newNodeKey(pod.Spec.NodeName)
	}
	return &Prepared{
		podOrClaimEntryKey: cow.NewHashedKey(string(pod.UID)),
		podBucketKey:       cow.NewHashedKey(bucketKey),
		nodeKey:            nodeKey,
		namespace:          pod.Namespace,
		isGated:            len(pod.Spec.SchedulingGates) > 0,
		request:            request,
		claimIDs:           claims,
		priority:           getPriority(pod),
		isNonPreemptible:   pod.Labels[LabelPreemptible] == "false",
		isBound:            pod.Spec.NodeName != "",
		isTerminating:      pod.DeletionTimestamp != nil,
		isTerminal:         resources.IsPodTerminal(pod),
		pod:                pod,
	}
}

func getPriority(pod *corev1.Pod) int32 {
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}

func (p *Prepared) canPreempt() bool {
	policy := p.pod.Spec.PreemptionPolicy
	return policy == nil || *policy != corev1.PreemptNever
}

// hasSameCharge reports whether p and other, two versions of a pod, add the same
// amounts to the same totals.
func (p *Prepared) hasSameCharge(other *Prepared) bool {
	return p == other || p.podBucketKey == other.podBucketKey && p.namespace == other.namespace &&
		p.isNonPreemptible == other.isNonPreemptible && slices.Equal(p.request, other.request) &&
		slices.Equal(p.claimIDs, other.claimIDs) && slices.Equal(p.listSharedDeviceAmounts(), other.listSharedDeviceAmounts())
}

// SetPod is Prepare followed by SetPrepared.
func (l *Ledger) SetPod(pod *corev1.Pod) error {
	prepared, err := decodePod(pod)
	if err == nil {
		l.SetPrepared(prepared)
	}
	return err
}

// SetPrepared adds or updates pod. A pending pod counts as demand unless it has
// scheduling gates, and a bound pod also as used. A terminal pod is removed.
func (l *Ledger) SetPrepared(pod *Prepared) {
	l.mu.Lock()
	defer l.mu.Unlock()
	slot, before := l.getPodSlotAndState(pod.podOrClaimEntryKey)
	if pod.isTerminal && len(pod.claimIDs) > 0 {
		l.terminalClaimConsumers.Set(l.owner, pod.pod.UID, pod)
	} else if l.terminalClaimConsumers.Len() > 0 {
		l.terminalClaimConsumers.Delete(l.owner, pod.pod.UID)
	}
	var next podState
	if !pod.isTerminal {
		next = podState{pod: pod, isObserved: true, isReserved: before.isReserved && !pod.isBound}
	}
	l.setPodEntryAndUpdateClaims(pod.podOrClaimEntryKey, slot, next)
}

// RemovePod removes the pod uid, and releases what was reserved for it.
func (l *Ledger) RemovePod(uid types.UID) {
	entryKey := cow.NewHashedKey(string(uid))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.terminalClaimConsumers.Len() > 0 {
		l.terminalClaimConsumers.Delete(l.owner, uid)
	}
	l.replaceEntryAndUpdateClaims(entryKey, podState{})
	l.releaseAssumedClaims(uid)
}

// replaceEntryAndUpdateClaims is setPodEntryAndUpdateClaims for a caller that does not have the slot of entryKey.
func (s *ledgerState) replaceEntryAndUpdateClaims(entryKey cow.HashedKey, state podState) {
	slot, _ := s.podOrClaimEntries.Find(entryKey)
	s.setPodEntryAndUpdateClaims(entryKey, slot, state)
}

// GroupOf returns the group that pod is counted in: the scheduling.x-k8s.io quota
// of its namespace, else the one that LabelName names, else the quota whose name
// and namespace both equal the pod's namespace, else the quota that lists the
// namespace, else DefaultGroup. A label that names no active leaf also means
// DefaultGroup, though Admit rejects the pod.
func (l *Ledger) GroupOf(pod *Prepared) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.getGroup(l.newBucketWithResolvedGroup(l.getBucketKey(pod)).groupSlot).spec.name
}
