package rules

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/podclaims"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// deviceQuotaSyncState is what the quota rule has copied from the claims rule into its ledger. An
// event only marks objects as stale, and the next reader of the ledger copies those. So the
// order of events does not matter, and neither do the claims rule's own changes to claims.
type deviceQuotaSyncState struct {
	meter *allocator.CostMeter
	// canSyncIncrementally is false if everything is stale, so that events need not be marked.
	canSyncIncrementally       bool
	eventCount                 uint64
	stalePods                  staleSet[types.UID]
	staleClaims                staleSet[quota.ClaimID]
	stalePools                 staleSet[allocator.PoolName]
	nodesWithStaleChargeBounds staleSet[string]
	// classesWithStaleChargeBounds has the classes of the changed pools that are not local to one node.
	classesWithStaleChargeBounds staleSet[string]

	// claimsByUnboundPod has the claims that are reserved or predicted for a pod that is not bound. Those of a
	// bound pod change only with an event, before which markDeviceChargesStale reads them from the claims rule.
	claimsByUnboundPod cow.Map[types.UID, []quota.ClaimID]
	// predictedClaims has the claims of pending pods that do not exist yet.
	predictedClaims           cow.Map[quota.ClaimID, predictedClaim]
	encodedSpecByPendingClaim cow.Map[quota.ClaimID, string] // the key in chargeBoundsBySpec
	chargeBoundsBySpec        cow.Map[string, claimChargeBounds]
	chargeByAllocatedClaim    cow.Map[quota.ClaimID, *allocationCharge]
	// claimsWithUnpublishedDevices has the allocated claims with a device that has not been published, by its pool.
	claimsWithUnpublishedDevices cow.Map[allocator.PoolName, cow.Map[quota.ClaimID, struct{}]]

	pools        cow.Map[allocator.PoolName, quotaDevicePool]
	poolsBySlice cow.Map[string, allocator.PoolName]
}

type predictedClaim struct {
	*resourceapi.ResourceClaim
	podUID types.UID
	// replacedExtendedResource is set for a claim that a node with a device plugin does not need.
	replacedExtendedResource corev1.ResourceName
}

// markDeviceChargesStale records which charges the event for obj may change. It runs before the claims
// rule receives the event.
func (r *quotaRule) markDeviceChargesStale(c *placement.Cluster, obj runtime.Object) {
	d := &r.deviceSyncState
	d.eventCount++
	claims, ok := r.claimsRule.Get(c)
	if !ok || !d.canSyncIncrementally {
		return
	}
	switch obj := obj.(type) {
	case *corev1.Pod:
		_, isTrackedUnboundPod := d.claimsByUnboundPod.Get(obj.UID)
		reservedClaimIDs, _ := claims.claimNamesByConsumerUID.Get(obj.UID)
		r.markClaimsStale(reservedClaimIDs...)
		if pod := c.Pod(obj.UID); isTrackedUnboundPod || len(obj.Spec.ResourceClaims) > 0 || pod != nil && mayUseClaims(pod) {
			d.stalePods.add(r.owner, obj.UID)
		}
	case *resourceapi.ResourceClaim:
		r.markClaimsStale(apis.GetNamespacedName(obj))
		// The claim may replace one that was generated for its owner, or the reverse.
		r.markOwnerPodsAndTheirClaimsStale(claims, obj)
		if old, ok := claims.claims.Get(apis.GetNamespacedName(obj)); ok && old.ResourceClaim != obj {
			r.markOwnerPodsAndTheirClaimsStale(claims, old.ResourceClaim)
		}
	case *resourceapi.ResourceSlice:
		if !d.staleClaims.isEmpty() || !d.stalePods.isEmpty() {
			r.syncDeviceCharges(c, nil) // A charge must be computed while its devices are still published.
		}
		if old, ok := d.poolsBySlice.Get(obj.Name); ok {
			d.stalePools.add(r.owner, old)
		}
		if obj.Spec.Driver != "" { // A removal may have only the name.
			d.stalePools.add(r.owner, getSlicePool(obj))
		}
	case *corev1.Node:
		d.nodesWithStaleChargeBounds.add(r.owner, obj.Name)
	case *resourceapi.ResourceClaimTemplate:
		for uid := range d.claimsByUnboundPod.All() {
			d.stalePods.add(r.owner, uid)
		}
	case *resourceapi.DeviceClass:
		d.canSyncIncrementally = false
	}
}

func (r *quotaRule) markOwnerPodsAndTheirClaimsStale(claims *claimsRule, claim *resourceapi.ResourceClaim) {
	for _, owner := range claim.OwnerReferences {
		reservedClaimIDs, _ := claims.claimNamesByConsumerUID.Get(owner.UID)
		r.markClaimsStale(reservedClaimIDs...)
		r.deviceSyncState.stalePods.add(r.owner, owner.UID)
	}
}

func (r *quotaRule) markClaimsStale(ids ...quota.ClaimID) {
	for _, id := range ids {
		r.deviceSyncState.staleClaims.add(r.owner, id)
	}
}

// mayUseClaims reports whether pod has a claim, or a request that a DeviceClass could provide.
func mayUseClaims(pod *placement.Pod) bool {
	for name := range pod.Requests() {
		if isQualifiedResource(name) {
			return true
		}
	}
	return len(pod.Object.Spec.ResourceClaims) > 0
}

func isQualifiedResource(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// A deviceQuotaSyncer copies the state of the claims rule into the ledger of the quota rule.
type deviceQuotaSyncer struct {
	*deviceQuotaSyncState
	rule                     *quotaRule
	ledger                   *quota.Ledger
	cluster                  *placement.Cluster
	claimsRule               *claimsRule
	pendingPodOutsideCluster *placement.Pod // a pending pod that cluster lacks, or nil
}

// syncDeviceCharges updates the ledger with everything that is stale. It returns nil if there
// is no quota or no DRA object.
func (r *quotaRule) syncDeviceCharges(c *placement.Cluster, pendingPodOutsideCluster *placement.Pod) *deviceQuotaSyncer {
	d := &r.deviceSyncState
	claims, ok := r.claimsRule.Get(c)
	if !ok || !r.IsActive() || !d.canSyncIncrementally && claims.classesByName.Len()+claims.claims.Len()+d.chargeByAllocatedClaim.Len()+d.encodedSpecByPendingClaim.Len()+d.pools.Len() == 0 {
		return nil
	}
	s := &deviceQuotaSyncer{deviceQuotaSyncState: d, rule: r, ledger: r.ledger, cluster: c, claimsRule: claims, pendingPodOutsideCluster: pendingPodOutsideCluster}
	if !d.canSyncIncrementally {
		s.markAllStale()
	}
	s.syncPools()
	s.refreshStaleChargeBounds()
	if pendingPodOutsideCluster != nil {
		s.syncPod(pendingPodOutsideCluster.Object.UID)
	}
	for _, uid := range d.stalePods.popAllKeys() {
		s.syncPod(uid)
	}
	for _, id := range d.staleClaims.popAllKeys() {
		s.syncClaim(id)
	}
	return s
}

func listKeys[K comparable, V any](m *cow.Map[K, V]) (keys []K) {
	for key := range m.All() {
		keys = append(keys, key)
	}
	return keys
}

func (s *deviceQuotaSyncer) markAllStale() {
	s.canSyncIncrementally = true
	s.chargeBoundsBySpec = cow.Map[string, claimChargeBounds]{}
	s.rule.markClaimsStale(slices.Concat(listKeys(&s.claimsRule.claims), listKeys(&s.chargeByAllocatedClaim), listKeys(&s.encodedSpecByPendingClaim))...)
	for _, name := range append(s.claimsRule.inventory.ListPools(), listKeys(&s.pools)...) {
		s.stalePools.add(s.rule.owner, name)
	}
	for uid := range s.claimsByUnboundPod.All() {
		s.stalePods.add(s.rule.owner, uid)
	}
	for pod := range s.cluster.Pods() {
		if mayUseClaims(pod) {
			s.stalePods.add(s.rule.owner, pod.Object.UID)
		}
	}
}

func (s *deviceQuotaSyncer) getPod(uid types.UID) *placement.Pod {
	if s.pendingPodOutsideCluster != nil && s.pendingPodOutsideCluster.Object.UID == uid {
		return s.pendingPodOutsideCluster
	}
	return s.cluster.Pod(uid)
}

// syncPod updates the predicted claims of a pod, and marks all its claims as stale.
func (s *deviceQuotaSyncer) syncPod(uid types.UID) {
	owner := s.rule.owner
	old, _ := s.claimsByUnboundPod.Get(uid)
	for _, id := range old {
		s.predictedClaims.Delete(owner, id)
	}
	s.rule.markClaimsStale(old...)
	pod := s.getPod(uid)
	if pod == nil {
		s.claimsByUnboundPod.Delete(owner, uid)
		return
	}
	ids, _ := s.claimsRule.claimNamesByConsumerUID.Get(uid)
	if pod.NodeName() == "" {
		for _, claim := range s.predictPodClaims(pod) {
			id := apis.GetNamespacedName(claim)
			s.predictedClaims.Set(owner, id, claim)
			ids = append(slices.Clip(ids), id)
		}
	}
	if pod.Object.Spec.NodeName == "" {
		s.claimsByUnboundPod.Set(owner, uid, ids)
	} else {
		s.claimsByUnboundPod.Delete(owner, uid)
	}
	s.rule.markClaimsStale(ids...)
}

// predictPodClaims has a separate claim for each extended resource, since a node may
// provide any of them with a device plugin.
func (s *deviceQuotaSyncer) predictPodClaims(pod *placement.Pod) (claims []predictedClaim) {
	for _, entry := range pod.Object.Spec.ResourceClaims {
		if entry.ResourceClaimTemplateName == nil {
			continue
		}
		if record, problem := s.claimsRule.resolvePodClaim(pod.Object, entry); problem == "" && record.isCreationAssumed {
			claims = append(claims, predictedClaim{ResourceClaim: record.ResourceClaim, podUID: pod.Object.UID})
		}
	}
	for i, request := range s.claimsRule.listExtendedResourceRequests(pod.Object, pod.Requests()) {
		record := generateExtendedResourceClaim(pod.Object, []podclaims.ExtendedResourceRequest{request}, 1)
		record.Name += fmt.Sprint("/", i)
		claims = append(claims, predictedClaim{record.ResourceClaim, pod.Object.UID, request.Name})
	}
	return claims
}

func (s *deviceQuotaSyncer) syncClaim(id quota.ClaimID) {
	owner := s.rule.owner
	record, exists := s.claimsRule.claims.Get(id)
	predicted, isPredicted := s.predictedClaims.Get(id)
	var lastKnownDevices []allocator.DeviceInfo
	if old, wasAllocated := s.chargeByAllocatedClaim.Get(id); wasAllocated {
		lastKnownDevices = old.lastKnownDevices
		s.chargeByAllocatedClaim.Delete(owner, id)
		s.unindexClaimWithUnpublishedDevices(id, old.unpublishedDevicePools)
	} else {
		s.encodedSpecByPendingClaim.Delete(owner, id)
	}

	var claim quota.Claim
	switch {
	case exists && record.Status.Allocation != nil:
		charge := s.computeAllocationCharge(record.ResourceClaim, lastKnownDevices)
		s.chargeByAllocatedClaim.Set(owner, id, &charge)
		for _, pool := range charge.unpublishedDevicePools {
			s.claimsWithUnpublishedDevices.EditOrAdd(owner, pool).Set(owner, id, struct{}{})
		}
		claim = s.convertAllocatedClaim(record.ResourceClaim, charge.Charge)
	case exists:
		claim = s.convertPendingClaim(predictedClaim{ResourceClaim: record.ResourceClaim})
	case isPredicted:
		claim = s.convertPendingClaim(predicted)
	default:
		s.ledger.RemoveClaim(id)
		return
	}
	_ = s.ledger.SetClaim(claim) // The amounts are from ComputeCharge. Only a claim without a name fails, and no pod can use that.
}

func (s *deviceQuotaSyncer) convertPendingClaim(claim predictedClaim) quota.Claim {
	id := apis.GetNamespacedName(claim)
	bounds := s.getOrComputeChargeBounds(claim.ResourceClaim)
	s.encodedSpecByPendingClaim.Set(s.rule.owner, id, bounds.encodedSpec)
	converted := quota.Claim{ID: id, Group: claim.Labels[quota.LabelName], Charge: quota.Charge{Amounts: bounds.Max}}
	if claim.podUID != "" {
		converted.Consumers = []types.UID{claim.podUID}
	}
	if claim.replacedExtendedResource == "" {
		converted.MinAmounts = bounds.Min
	} else {
		converted.ReplacedExtendedResources = []corev1.ResourceName{claim.replacedExtendedResource}
	}
	return converted
}

func (s *deviceQuotaSyncer) convertAllocatedClaim(claim *resourceapi.ResourceClaim, charge quota.Charge) quota.Claim {
	converted := quota.Claim{
		ID: apis.GetNamespacedName(claim), Group: claim.Labels[quota.LabelName], Allocated: true, Charge: charge,
		Node: getSelectedNodeName(claim.Status.Allocation.NodeSelector),
	}
	converted.Consumers = listConsumerPodUIDs(claim, s.rule.getGangLedger(s.cluster))
	if isExtendedResourceClaim(claim) && len(converted.Consumers) > 0 {
		if pod := s.getPod(converted.Consumers[0]); pod != nil {
			converted.ReplacedExtendedResources = listClaimBackedResources(pod, s.cluster.Node(pod.NodeName()))
		}
	}
	return converted
}

// listClaimBackedResources returns the extended resources of pod that no device plugin of
// node, which may be nil, provides.
func listClaimBackedResources(pod *placement.Pod, node *placement.Node) (names []corev1.ResourceName) {
	if status := pod.Object.Status.ExtendedResourceClaimStatus; status != nil && pod.Object.Spec.NodeName != "" {
		for _, mapping := range status.RequestMappings {
			names = append(names, corev1.ResourceName(mapping.ResourceName))
		}
	}
	for name := range pod.Requests() {
		if isQualifiedResource(name) && (node == nil || node.Usage(name).Allocatable == 0) {
			names = append(names, name)
		}
	}
	return names
}

// getSelectedNodeName returns the node of an allocation that is local to one node, or "".
func getSelectedNodeName(selector *corev1.NodeSelector) string {
	if selector == nil || len(selector.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, field := range selector.NodeSelectorTerms[0].MatchFields {
		if field.Operator == corev1.NodeSelectorOpIn && len(field.Values) == 1 {
			return field.Values[0]
		}
	}
	return ""
}
