package allocator

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	v1 "k8s.io/api/core/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/internal/celmemo"
)

// A sharedCache outlives one allocator. Schedulers create an allocator for every
// pod but keep their CEL cache, so each CEL cache has a sharedCache for as long
// as it lives.
type sharedCache struct {
	memo         *celmemo.Memo
	idleSearches sync.Pool // of *nodeSearch
}

// sharedCaches maps weak.Pointer[cel.Cache] to *sharedCache. It never changes a
// result.
var sharedCaches sync.Map

func getSharedCache(celCache *cel.Cache) *sharedCache {
	key := weak.Make(celCache)
	stored, ok := sharedCaches.Load(key)
	if !ok {
		if stored, ok = sharedCaches.LoadOrStore(key, &sharedCache{memo: celmemo.New()}); !ok {
			runtime.AddCleanup(celCache, func(key weak.Pointer[cel.Cache]) { sharedCaches.Delete(key) }, key)
		}
	}
	shared, _ := stored.(*sharedCache)
	return shared
}

// A searchEngine provides reusable searches and counts their steps. Each kind of
// allocator adds its own lookup of a node's pools.
type searchEngine struct {
	config    engineConfig
	stepCount atomic.Int64
}

// engineConfig is the immutable part of a searchEngine.
type engineConfig struct {
	features              Features
	celCache              *cel.Cache
	sharedCache           *sharedCache
	maxSteps              int64
	packingGroupAccessors []attributeAccessor
	tuning                searchTuning
}

// searchTuning selects the algorithms that a search uses, and never changes its
// result. Tests set it to force each algorithm on the same input.
type searchTuning struct {
	minPruning, maxPruning pruningLevel
	// maxPatternListingSteps limits the work of listing the patterns of a component.
	maxPatternListingSteps int
}

// maxCELCacheEntries can be small, because the memo also keeps compiled programs.
const maxCELCacheEntries = 10

func newEngineConfig(features Features, celCache *cel.Cache) engineConfig {
	if celCache == nil {
		celCache = cel.NewCache(maxCELCacheEntries, cel.Features{
			EnableConsumableCapacity: features.ConsumableCapacity,
			EnableListTypeAttributes: features.ListTypeAttributes,
		})
	}
	return engineConfig{
		features:    features,
		celCache:    celCache,
		sharedCache: getSharedCache(celCache),
		maxSteps:    DefaultSearchSteps,
		// Above 6,000 steps, listing costs more than a hundred runs of the bin packer.
		tuning: searchTuning{minPruning: pruneNothing, maxPruning: pruneBySolver, maxPatternListingSteps: 6000},
	}
}

var errNilNode = errors.New("node is nil")

// acquireSearch returns a search for node. The caller must pass it to releaseSearch.
func (e *searchEngine) acquireSearch(ctx context.Context, node *v1.Node) (*nodeSearch, error) {
	if node == nil {
		return nil, errNilNode
	}
	s, ok := e.config.sharedCache.idleSearches.Get().(*nodeSearch)
	if !ok {
		s = newNodeSearch(e.config.sharedCache.memo)
	}
	s.bindToNode(ctx, node, &e.config)
	return s, nil
}

func (e *searchEngine) releaseSearch(s *nodeSearch) {
	e.stepCount.Add(s.control.stepCount)
	s.clearExternalReferences()
	e.config.sharedCache.idleSearches.Put(s)
}

func (e *searchEngine) getStats() Stats { return Stats{NumAllocateOneInvocations: e.stepCount.Load()} }
