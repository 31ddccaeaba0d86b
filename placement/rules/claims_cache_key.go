package rules

import (
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// buildCacheKeyAndPruning returns Steps.Key and Steps.Pruning. The key is "" unless only the
// events of a node can change the results for that node.
func (p *claimsAttemptState) buildCacheKeyAndPruning() (string, *placement.Pruning) {
	if len(p.allocatedClaimNodeSelectors) > 0 {
		return "", p.allocatedClaimNodeSelectors[0].newCandidatePruning(p.attempt.Cluster)
	}
	if p.mayReservationsUseCrossNodeDevices() {
		return "", nil
	}
	key := p.extendCacheKeyWithQuotaAndReservations(p.buildClaimSpecsKey())
	ownsReservation := p.reservationSelection.chooseReservation != nil
	switch {
	case key == "" || ownsReservation && p.mayUseCrossNodeDevices:
		return "", nil
	case ownsReservation:
		return "", placement.Shared[ownedReservationNodes](p.attempt).buildPruning(key)
	case p.mayUseCrossNodeDevices:
		// An allocation on another node can cause a rejection, but only a deallocation can end one.
		rejectionKey := keys.Key(key).AppendInts(p.crossNodeIndex.deallocationVersion).String()
		return "", &placement.Pruning{RejectionCacheKey: rejectionKey, SnapshotCacheKey: rejectionKey}
	}
	return key, nil
}

// buildClaimSpecsKey identifies the unallocated claims and the extended requests, or is "".
func (p *claimsAttemptState) buildClaimSpecsKey() string {
	if len(p.allocatedClaims) > 0 {
		return ""
	}
	var key keys.Key
	for _, claim := range p.claimSetsByExtendedRequestMask[0].records {
		encoded, err := claim.Spec.Marshal()
		if err != nil {
			return ""
		}
		key = key.AppendStrings(claim.podClaimName, string(encoded))
	}
	key = key.AppendStrings("")
	for _, request := range p.extendedResourceRequests {
		key = key.AppendStrings(string(request.Name)).AppendInts(int64(len(request.DeviceCountsByClaimRequest))).AppendInts(request.DeviceCountsByClaimRequest...)
	}
	return key.String()
}

// extendCacheKeyWithQuotaAndReservations extends key, which may be "", with the quota limits and with
// ignoresReservations. It returns "" if a quota limit has charged devices.
func (p *claimsAttemptState) extendCacheKeyWithQuotaAndReservations(key string) string {
	var limitKey keys.Key
	for i := range p.claimSetsByExtendedRequestMask {
		for _, limit := range p.claimSetsByExtendedRequestMask[i].potentiallyExceededQuotaLimits {
			if limit.AlreadyChargedDevices.Len() > 0 {
				return ""
			}
			limitKey = limit.appendToKey(limitKey.AppendInts(int64(i)))
		}
	}
	ignoresReservations := p.ignoresReservations()
	if len(limitKey) > 0 || ignoresReservations {
		key = joinCacheKeys(key, limitKey.AppendBools(ignoresReservations).String())
	}
	return key
}
