package allocator

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/dracompat"
)

// Inventory is a cluster's classes, slices, taint rules and allocated claims,
// indexed for queries.
//
// The Set and Remove methods take events in any order, and any number of times.
// The cost of each is proportional to what it changes; a pool is compiled when a
// query first needs it. After an error the inventory is unchanged.
//
// The inventory keeps the classes and slices that it is given, as an informer's
// cache does, so they must not be changed afterwards: set a changed copy. It
// keeps nothing of a claim or a taint rule.
//
// All methods are safe for concurrent use. A query reads one consistent state
// of the inventory, and does not block writers while it searches.
type Inventory struct {
	engine         searchEngine
	sliceConverter *dracompat.SliceConverter // shared with forks
	mutex          sync.RWMutex
	state          inventoryState
}

var (
	_ Allocator         = (*Inventory)(nil)
	_ AllocatorExtended = (*Inventory)(nil)
)

// inventoryState is the part of an Inventory that a fork shares until either writes.
type inventoryState struct {
	cowOwner     *cow.Owner
	classes      *classSet
	slicesByName cow.Map[string, *sliceRecord]
	pools        cow.SlotMap[poolID, *poolRecord]
	// poolRefsByNode has, for each node, the pools with a slice that names it.
	// multiNodePools has the pools with a slice that names no node.
	poolRefsByNode cow.Map[string, []nodePoolRef]
	multiNodePools multiNodePoolIndex
	claims         cow.Map[claimKey, *claimRecord]
	taints         taintRuleIndex
}

// An Option adjusts an Inventory.
type Option func(*inventoryOptions)

type inventoryOptions struct {
	celCache               *cel.Cache
	maxSteps               int64
	packingGroupAttributes []resourceapi.FullyQualifiedName
}

// WithCELCache makes the inventory compile selectors with cache, and share their
// results with other users of the cache. By default it has its own.
func WithCELCache(cache *cel.Cache) Option { return func(s *inventoryOptions) { s.celCache = cache } }

// WithSearchSteps replaces [DefaultSearchSteps]. Pass [math.MaxInt64] for no limit
// but the context's. With zero or less, every search gives [ErrSearchLimit].
func WithSearchSteps(stepCount int64) Option {
	return func(s *inventoryOptions) { s.maxSteps = min(stepCount, math.MaxInt64/2) } // Sums must not wrap.
}

// WithPackingGroups names the attributes whose groups of devices [Inventory.Pack]
// tries to leave entirely free. The default is the standard pcieRoot and numaNode.
func WithPackingGroups(attributes ...resourceapi.FullyQualifiedName) Option {
	attributes = slices.Clone(attributes)
	return func(s *inventoryOptions) { s.packingGroupAttributes = attributes }
}

// NewInventory returns an empty Inventory.
func NewInventory(features Features, options ...Option) *Inventory {
	resolvedOptions := inventoryOptions{
		maxSteps:               DefaultSearchSteps,
		packingGroupAttributes: []resourceapi.FullyQualifiedName{"resource.kubernetes.io/pcieRoot", "resource.kubernetes.io/numaNode"},
	}
	for _, option := range options {
		option(&resolvedOptions)
	}
	inv := &Inventory{sliceConverter: new(dracompat.SliceConverter), state: inventoryState{cowOwner: cow.NewOwner(), classes: &classSet{}}}
	inv.engine.config = newEngineConfig(features, resolvedOptions.celCache)
	inv.engine.config.maxSteps = resolvedOptions.maxSteps
	for _, attribute := range resolvedOptions.packingGroupAttributes {
		inv.engine.config.packingGroupAccessors = append(inv.engine.config.packingGroupAccessors, makeAttributeAccessor(attribute))
	}
	return inv
}

// GetStats implements [AllocatorExtended].
func (inv *Inventory) GetStats() Stats { return inv.engine.getStats() }

// addForkStats adds the steps that a temporary fork has taken to those of inv.
func (inv *Inventory) addForkStats(fork *Inventory) {
	inv.engine.stepCount.Add(fork.engine.stepCount.Load())
}

// Fork returns an independent copy, for simulations. It takes constant time, and
// the two share memory until they differ. Drop a fork to discard it.
func (inv *Inventory) Fork() *Inventory {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	fork := &Inventory{sliceConverter: inv.sliceConverter, state: inv.state}
	fork.engine.config = inv.engine.config
	inv.state.cowOwner = cow.NewOwner()
	fork.state.cowOwner = cow.NewOwner()
	return fork
}

// A classSet is immutable, so comparing addresses shows whether a Prepared is current.
type classSet struct {
	byName cow.Map[string, *resourceapi.DeviceClass]
}

var errNoSuchClass = errors.New("not found")

func (c *classSet) Get(name string) (*resourceapi.DeviceClass, error) {
	if class, ok := c.byName.Get(name); ok {
		return class, nil
	}
	return nil, errNoSuchClass
}

// SetClass adds or replaces a device class.
func (inv *Inventory) SetClass(class *resourceapi.DeviceClass) error {
	if class == nil || class.Name == "" {
		return newMissingNameError("device class", class)
	}
	for i, selector := range class.Spec.Selectors {
		if selector.CEL == nil {
			return fmt.Errorf("device class %s: spec.selectors[%d].cel is not set", class.Name, i)
		}
	}
	inv.editClasses(func(c *classSet) { c.byName.Set(nil, class.Name, class) })
	return nil
}

// RemoveClass removes a device class, if it exists.
func (inv *Inventory) RemoveClass(name string) {
	inv.editClasses(func(c *classSet) { c.byName.Delete(nil, name) })
}

func (inv *Inventory) editClasses(edit func(*classSet)) {
	inv.mutex.Lock()
	defer inv.mutex.Unlock()
	next := *inv.state.classes
	edit(&next)
	inv.state.classes = &next
}

func newMissingNameError[T any](kind string, object *T) error {
	if object == nil {
		return fmt.Errorf("a %s is nil", kind)
	}
	return fmt.Errorf("a %s has no metadata.name", kind)
}
