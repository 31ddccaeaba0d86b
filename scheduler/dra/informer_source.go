package dra

import (
	"errors"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"

	"github.com/kallot/kallot/allocator"
)

// An informerInventorySource keeps an Inventory equal to the informers' stores plus the allocations
// that this scheduler has made and the informers have not delivered yet.
//
// Event handlers alone are insufficient. The scheduler's handler may activate a pod before
// this source's handler has run; Filter would reject the pod, and no further event would
// follow. At start-up, devices of claims that were not handled yet could be allocated
// twice. An index function, however, runs inside the store's update, before any handler.
// So [informerChangeTracker.recordChange] is registered as one, and each cycle starts with
// [informerInventorySource.applyChanges].
type informerInventorySource struct {
	logger         klog.Logger
	inventory      *allocator.Inventory
	changeTrackers []*informerChangeTracker

	// mutex serializes writes to inventory, and guards the fields below.
	mutex      sync.Mutex
	claimStore cache.Store
	// newestClaimsByKey is the newest known version of each claim, by key.
	newestClaimsByKey map[string]*resourceapi.ResourceClaim
	assumedClaims     map[types.UID]assumedClaim
	resultInvalidator poolResultInvalidator
}

// An informerChangeTracker records the changed keys of one informer.
type informerChangeTracker struct {
	// syncObject copies the object with key from the store to the inventory.
	syncObject func(key string) error

	// mutex is acquired while the store is locked, so no callback may run under it.
	mutex       sync.Mutex
	changedKeys sets.Set[string]
}

func newInformerSource(logger klog.Logger, inventory *allocator.Inventory, factory informers.SharedInformerFactory) (*informerInventorySource, error) {
	api := factory.Resource().V1()
	s := &informerInventorySource{
		logger:            logger,
		inventory:         inventory,
		claimStore:        api.ResourceClaims().Informer().GetStore(),
		newestClaimsByKey: map[string]*resourceapi.ResourceClaim{},
		assumedClaims:     map[types.UID]assumedClaim{},
		resultInvalidator: newPoolResultInvalidator(new(resultCache)),
	}
	err := errors.Join(
		trackInformerAffectingAllNodes(s, api.DeviceClasses().Informer(), s.inventory.SetClass, s.inventory.RemoveClass),
		trackInformer(s, api.ResourceSlices().Informer(), s.setSlice, s.removeSlice),
		trackInformer(s, api.ResourceClaims().Informer(), s.setClaimIfNewer, s.removeClaim),
	)
	if err == nil && utilfeature.DefaultFeatureGate.Enabled(features.DRADeviceTaintRules) {
		err = trackInformerAffectingAllNodes(s, api.DeviceTaintRules().Informer(), s.inventory.SetTaintRule, s.inventory.RemoveTaintRule)
	}
	return s, err
}

func (s *informerInventorySource) setSlice(slice *resourceapi.ResourceSlice) error {
	if err := s.inventory.SetSlice(slice); err != nil {
		return err
	}
	s.resultInvalidator.setSlice(slice)
	return nil
}

func (s *informerInventorySource) removeSlice(name string) {
	s.inventory.RemoveSlice(name)
	s.resultInvalidator.removeSlice(name)
}

// trackInformerAffectingAllNodes is trackInformer for objects that affect the results of all nodes.
func trackInformerAffectingAllNodes[T any](s *informerInventorySource, informer cache.SharedIndexInformer, set func(T) error, remove func(key string)) error {
	return trackInformer(s, informer, func(object T) error {
		defer s.resultInvalidator.resultCache.invalidateAll()
		return set(object)
	}, func(key string) {
		remove(key)
		s.resultInvalidator.resultCache.invalidateAll()
	})
}

// trackInformer adds an informerChangeTracker for informer. It must be called before the informer
// starts.
func trackInformer[T any](s *informerInventorySource, informer cache.SharedIndexInformer, set func(T) error, remove func(key string)) error {
	t := &informerChangeTracker{changedKeys: sets.New[string](), syncObject: func(key string) error {
		object, exists, err := informer.GetStore().GetByKey(key)
		if exists {
			return set(object.(T))
		}
		remove(key)
		return err
	}}
	s.changeTrackers = append(s.changeTrackers, t)
	// The handlers apply most changes outside scheduling cycles. They also receive the
	// deletions that a relist detects, for which the index function is not called.
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { s.applyChanges() },
		UpdateFunc: func(_, _ any) { s.applyChanges() },
		DeleteFunc: func(object any) {
			_, _ = t.recordChange(object) // The informer has already computed this key without error.
			s.applyChanges()
		},
	})
	return errors.Join(err, informer.AddIndexers(cache.Indexers{Name: t.recordChange}))
}

// recordChange is an index function that records the key of object and returns no index
// values.
func (t *informerChangeTracker) recordChange(object any) ([]string, error) {
	key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.changedKeys.Insert(key)
	return nil, err
}

func (t *informerChangeTracker) takeChangedKeys() (keys sets.Set[string]) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.changedKeys) > 0 {
		keys, t.changedKeys = t.changedKeys, sets.New[string]()
	}
	return keys
}

func (s *informerInventorySource) syncInventory() error {
	s.applyChanges()
	return nil
}

// applyChanges updates the inventory with every change that any event handler has seen.
func (s *informerInventorySource) applyChanges() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, t := range s.changeTrackers {
		for key := range t.takeChangedKeys() {
			if err := t.syncObject(key); err != nil {
				s.logger.Error(err, "Ignoring a change", "object", key)
			}
		}
	}
}
