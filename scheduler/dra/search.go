package dra

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/podclaims"
)

// A claimSet is the claims that a pod must allocate together on one node.
type claimSet struct {
	claims []*resourceapi.ResourceClaim
	// preparedClaims is nil if claims is empty or invalid. prepareError is the reason why it is invalid.
	preparedClaims *allocator.Prepared
	prepareError   error
	cacheKey       claimSetKey
}

// A searchResultDetail selects the fields of a searchResult that a search computes. Each value
// includes fits. Those below detailFirstFitAllocation have no allocations.
type searchResultDetail int

const (
	detailFit searchResultDetail = iota
	detailScore
	detailFirstFitAllocation
	detailPackedAllocation
)

type searchResult struct {
	fits        bool
	score       allocator.Score
	allocations []resourceapi.AllocationResult
}

// A deviceSearcher runs the searches of one scheduling attempt. It is safe for concurrent
// use.
type deviceSearcher struct {
	inventory *allocator.Inventory
	// cache is nil if the inventory's source does not invalidate results, or if inventory is a
	// fork from excludeNominatedDevices.
	cache *resultCache
	// hasTimedOut and hasReachedSearchLimit record that the result for some node is unknown.
	hasTimedOut, hasReachedSearchLimit atomic.Bool
	// unreportedSearchNanoseconds is the search time that has not been reported yet.
	unreportedSearchNanoseconds atomic.Int64
}

func (s *deviceSearcher) prepareClaims(claims []*resourceapi.ResourceClaim) *claimSet {
	set := &claimSet{claims: claims}
	if len(claims) > 0 {
		set.preparedClaims, set.prepareError = s.inventory.Prepare(claims)
	}
	if s.cache != nil {
		set.cacheKey = newClaimSetKey(claims)
	}
	return set
}

// searchNodeWithCache is the entry point of Filter, Score and Reserve. It caches results other than
// allocations and errors.
func (s *deviceSearcher) searchNodeWithCache(ctx context.Context, node *corev1.Node, set *claimSet, detail searchResultDetail) (searchResult, error) {
	if set.preparedClaims == nil {
		return searchResult{fits: set.prepareError == nil, score: podclaims.GetScoreWithoutDevices()}, set.prepareError
	}
	if s.cache == nil || set.cacheKey == (claimSetKey{}) || detail >= detailFirstFitAllocation {
		return s.runSearch(ctx, node, set, detail)
	}
	entry := s.cache.getOrCreateEntry(node)
	if result, found := entry.findResult(set.cacheKey, detail); found {
		return result, nil
	}
	result, err := s.runSearch(ctx, node, set, detail)
	if err == nil {
		entry.storeResult(set.cacheKey, detail, result)
	}
	return result, err
}

// runSearch is the only function that searches for devices, so a constraint that is added
// here, and to claimSet.cacheKey, applies to every allocation.
func (s *deviceSearcher) runSearch(ctx context.Context, node *corev1.Node, set *claimSet, detail searchResultDetail) (result searchResult, err error) {
	start := time.Now()
	switch {
	case detail == detailFit:
		result.fits, err = s.inventory.Fits(ctx, node, set.preparedClaims)
	case detail == detailScore:
		result.score, result.fits, err = s.inventory.Score(ctx, node, set.preparedClaims)
	case detail == detailPackedAllocation:
		result.allocations, result.score, err = s.inventory.Pack(ctx, node, set.preparedClaims)
	default:
		result.allocations, err = s.inventory.Allocate(ctx, node, set.claims)
	}
	result.fits = result.fits || result.allocations != nil
	s.unreportedSearchNanoseconds.Add(int64(time.Since(start)))
	if err != nil {
		s.recordTimeoutOrSearchLimit(err)
	}
	return result, err
}

// recordTimeoutOrSearchLimit counts a timeout or a search limit once for each attempt.
func (s *deviceSearcher) recordTimeoutOrSearchLimit(err error) {
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		if !s.hasTimedOut.Swap(true) {
			searchTimeoutCounter.Inc()
		}
	case errors.Is(err, allocator.ErrSearchLimit):
		if !s.hasReachedSearchLimit.Swap(true) {
			searchLimitCounter.Inc()
		}
	}
}

// reportSearchTime observes the search time since the previous call, labelled with resultLabel.
func (s *deviceSearcher) reportSearchTime(resultLabel string) {
	searchDuration.WithLabelValues(resultLabel).Observe(time.Duration(s.unreportedSearchNanoseconds.Swap(0)).Seconds())
}
