package rules

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
)

// claimChargeBounds are the bounds on the charge of the pending claims with one spec.
type claimChargeBounds struct {
	allocator.CostBounds
	encodedSpec      string              // the key in chargeBoundsBySpec
	preparedClaim    *allocator.Prepared // nil if the spec is invalid
	deviceClassNames []string            // those of its requests, and deviceClassWildcard
	// hasComputationError is true after an error, which the attempt of the claim's pod reports.
	hasComputationError bool
}

// maxCachedUnusedChargeBounds is about how many specs without a pending claim keep their bounds, for
// later replicas.
const maxCachedUnusedChargeBounds = 64

// deviceClassWildcard is the element of staleClasses that matches every spec.
const deviceClassWildcard = ""

func (s *deviceQuotaSyncer) markBoundsStale(pool quotaDevicePool) {
	if pool.node != "" {
		s.nodesWithStaleChargeBounds.add(s.rule.owner, pool.node)
		return
	}
	for _, class := range pool.selectingClassNames {
		s.classesWithStaleChargeBounds.add(s.rule.owner, class)
	}
}

func (s *deviceQuotaSyncer) getOrComputeChargeBounds(claim *resourceapi.ResourceClaim) claimChargeBounds {
	encoded, err := claim.Spec.Marshal()
	if bounds, ok := s.chargeBoundsBySpec.Get(string(encoded)); ok && err == nil {
		return bounds
	}
	if s.chargeBoundsBySpec.Len() > maxCachedUnusedChargeBounds+2*s.encodedSpecByPendingClaim.Len() {
		s.removeUnusedBounds()
	}
	prepared, _ := s.claimsRule.inventory.Prepare([]*resourceapi.ResourceClaim{{Spec: allocator.ApplyClaimDefaults(claim.Spec)}}) // computeChargeBounds fails for nil.
	bounds := claimChargeBounds{encodedSpec: string(encoded), preparedClaim: prepared, deviceClassNames: append(listRequestedClassNames(claim), deviceClassWildcard)}
	bounds = s.computeChargeBounds(bounds, s.listAllNodes())
	s.chargeBoundsBySpec.Set(s.rule.owner, bounds.encodedSpec, bounds)
	return bounds
}

func (s *deviceQuotaSyncer) removeUnusedBounds() {
	usedSpecKeys := map[string]bool{}
	for _, key := range s.encodedSpecByPendingClaim.All() {
		usedSpecKeys[key] = true
	}
	for _, key := range listKeys(&s.chargeBoundsBySpec) {
		if !usedSpecKeys[key] {
			s.chargeBoundsBySpec.Delete(s.rule.owner, key)
		}
	}
}

func (s *deviceQuotaSyncer) listAllNodes() (nodes []*corev1.Node) {
	for node := range s.cluster.Nodes() {
		nodes = append(nodes, node.Object)
	}
	return nodes
}

// computeChargeBounds takes no context, because a canceled attempt must not leave wrong bounds.
func (s *deviceQuotaSyncer) computeChargeBounds(specBounds claimChargeBounds, nodes []*corev1.Node) claimChargeBounds {
	bounds, err := s.claimsRule.inventory.ComputeCostBounds(context.Background(), nodes, specBounds.preparedClaim, s.meter)
	specBounds.CostBounds = bounds
	specBounds.hasComputationError = err != nil
	return specBounds
}

// refreshStaleChargeBounds updates the bounds for the stale nodes, and marks the claims whose bounds
// have changed as stale.
func (s *deviceQuotaSyncer) refreshStaleChargeBounds() {
	staleNodes, staleClasses := s.nodesWithStaleChargeBounds.popAllKeys(), s.classesWithStaleChargeBounds.popAllKeys()
	if len(staleNodes)+len(staleClasses) == 0 {
		return
	}
	changedSpecKeys := map[string]bool{}
	for _, key := range listKeys(&s.chargeBoundsBySpec) {
		old, _ := s.chargeBoundsBySpec.Get(key)
		if old.preparedClaim == nil {
			continue
		}
		var bounds claimChargeBounds
		if old.hasComputationError || slices.ContainsFunc(old.deviceClassNames, func(class string) bool { return slices.Contains(staleClasses, class) }) {
			bounds = s.computeChargeBounds(old, s.listAllNodes())
		} else {
			bounds = s.recomputeBoundsForStaleNodes(old, staleNodes)
		}
		s.chargeBoundsBySpec.Set(s.rule.owner, key, bounds)
		if !maps.Equal(bounds.Min, old.Min) || !maps.Equal(bounds.Max, old.Max) {
			changedSpecKeys[key] = true
		}
	}
	if len(changedSpecKeys) == 0 {
		return
	}
	for id, key := range s.encodedSpecByPendingClaim.All() {
		if changedSpecKeys[key] {
			s.rule.markClaimsStale(id)
		}
	}
}

// recomputeBoundsForStaleNodes reads staleNodes and the nodes that attained old. All other nodes are within old,
// so it reads more of them, in batches of doubling size, only until old is attained again.
func (s *deviceQuotaSyncer) recomputeBoundsForStaleNodes(old claimChargeBounds, staleNodes []string) claimChargeBounds {
	var nodes []*corev1.Node
	for _, name := range slices.Concat(old.RepresentativeNodes, staleNodes) {
		if node := s.cluster.Node(name); node != nil {
			nodes = append(nodes, node.Object)
		}
	}
	evaluatedCount := len(nodes)
	bounds := s.computeChargeBounds(old, nodes)
	for node := range s.cluster.Nodes() {
		if bounds.hasComputationError || bounds.includesRange(old) {
			return bounds
		}
		nodes = append(nodes, node.Object)
		if len(nodes) > 2*evaluatedCount {
			evaluatedCount = len(nodes)
			bounds = s.computeChargeBounds(old, nodes)
		}
	}
	return s.computeChargeBounds(old, nodes)
}

func (b *claimChargeBounds) includesRange(other claimChargeBounds) bool {
	return len(other.RepresentativeNodes) == 0 || len(b.RepresentativeNodes) > 0 && areAmountsWithinLimits(b.Min, other.Min) && areAmountsWithinLimits(other.Max, b.Max)
}

func areAmountsWithinLimits(amounts, limits allocator.Amounts) bool {
	for key, amount := range amounts {
		if amount > limits[key] {
			return false
		}
	}
	return true
}
