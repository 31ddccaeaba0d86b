package quota

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/cow"
)

// A Ledger stores the quota tree, the nodes whose capacity it distributes, and
// the pods that are charged to it. It is safe for concurrent use.
type Ledger struct {
	mu sync.RWMutex
	ledgerState
}

type ledgerState struct {
	ledgerSettings // immutable, so read without the lock
	mutableState
}

// mutableState is copy-on-write: a copy with a new owner is a fork.
type mutableState struct {
	owner *cow.Owner

	groups                       cow.SlotMap[string, quotaGroup]
	groupSlotByListedNamespace   cow.Map[string, int32] // the group that lists a namespace
	namespacesWithNamespaceQuota cow.Map[string, namespaceWithQuotas]
	nodes                        cow.SlotHashTable[nodeCapacityEntry]
	podOrClaimEntries            cow.SlotHashTable[podOrClaimEntry]
	podBucketsByLabelOrNamespace cow.SlotHashTable[podBucket]
	capacitySpecsByName          cow.Map[string, capacitySpec]

	claims                 cow.Map[ClaimID, claimRecord]
	claimIDsByConsumer     cow.Map[types.UID, []ClaimID] // by claimSpec.consumers of the effective version
	terminalClaimConsumers cow.Map[types.UID, *Prepared] // terminal pods that still determine the group of a claim
	deviceReferenceCounts  cow.Map[deviceDeduplicationScope, cow.Map[sharedDeviceAmount, int64]]

	deferredSpecsByName         cow.Map[string, deferredSpec]
	deferredNamesByDependency   cow.Map[string, cow.Map[string, struct{}]] // the names in deferredSpecsByName, by deferredSpec.awaitedGroupName
	namesWithDeferredUpdate     cow.Map[string, struct{}]                  // the names in deferredSpecsByName that have an older active spec
	lastGroupWithParentMismatch string                                     // the group that hasAnyParentMismatch tests first; it never changes a result

	duplicateSpecsByName cow.Map[string, []*quotaSpec]
}

type ledgerSettings struct {
	isRuntimeQuotaEnabled, isMinScalingEnabled, isAncestorQuotaCheckEnabled, isDefaultGroupPreemptible, isUsageGuaranteed bool
	// isDefaultGroupPreemptionExplicit is true if the arguments set DisableDefaultQuotaPreemption.
	isDefaultGroupPreemptionExplicit bool

	revokeInterval, revokeDelay time.Duration
	builtinQuotasBySlot         []*ElasticQuota // by slot
	mappingsByDeviceClass       map[string]config.DeviceClassMapping
}

// NewLedger returns a ledger with only the built-in groups. Unset args take their
// defaults.
func NewLedger(args config.ElasticQuotaArgs) (*Ledger, error) {
	args = *args.DeepCopy()
	isDefaultGroupPreemptionExplicit := args.DisableDefaultQuotaPreemption != nil
	args.Default()
	if err := args.Validate(); err != nil {
		return nil, err
	}
	l := &Ledger{ledgerState: ledgerState{newSettings(&args), mutableState{owner: cow.NewOwner()}}}
	l.isDefaultGroupPreemptionExplicit = isDefaultGroupPreemptionExplicit
	l.insertOrReplaceGroup(rootSpec)
	for _, quota := range l.builtinQuotasBySlot[systemSlot:] {
		spec, err := parseSpec(quota, l.isUsageGuaranteed)
		if err != nil {
			return nil, err
		}
		l.insertOrReplaceGroup(spec)
	}
	return l, nil
}

func newSettings(args *config.ElasticQuotaArgs) ledgerSettings {
	s := ledgerSettings{
		isRuntimeQuotaEnabled:       *args.EnableRuntimeQuota,
		isMinScalingEnabled:         *args.EnableMinQuotaScale,
		isAncestorQuotaCheckEnabled: *args.EnableCheckParentQuota,
		isDefaultGroupPreemptible:   !*args.DisableDefaultQuotaPreemption,
		isUsageGuaranteed:           args.GuaranteeUsage,
		revokeDelay:                 args.DelayEvictTime.Duration,
		mappingsByDeviceClass:       indexMappingsByDeviceClass(args.DeviceClassMappings),
		builtinQuotasBySlot: []*ElasticQuota{
			rootSlot:    newBuiltinQuota(args.QuotaGroupNamespace, RootGroup, nil),
			systemSlot:  newBuiltinQuota(args.QuotaGroupNamespace, SystemGroup, args.SystemQuotaGroupMax),
			defaultSlot: newBuiltinQuota(args.QuotaGroupNamespace, DefaultGroup, args.DefaultQuotaGroupMax),
		},
	}
	if s.isRuntimeQuotaEnabled && *args.MonitorAllQuotas {
		s.revokeInterval = args.RevokePodInterval.Duration
	}
	return s
}

// Fork returns an independent copy, in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	return &Ledger{ledgerState: l.forkState()}
}

func (s *ledgerState) forkState() ledgerState {
	child := *s
	s.owner, child.owner = cow.NewOwner(), cow.NewOwner()
	return child
}

// SetQuota adds or updates a group, and moves to it the pods that resolve to it.
// An object for the system or default group overrides the ledger's arguments.
//
// On an error the tree is unchanged. If the error is [ErrConflict], as for a
// missing parent, the quota is deferred and becomes active as soon as the
// conflict is resolved. So events may arrive in any order: whenever the latest
// objects form a valid tree, that tree is active.
func (l *Ledger) SetQuota(quota *ElasticQuota) error {
	spec, err := parseSpec(quota, l.isUsageGuaranteed)
	if err != nil || spec.name == RootGroup {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !spec.isNamespaceQuota {
		l.removeQuota(spec.namespace, qualifyName(spec.namespace, spec.name))
	} else if l.getLatestSpec(spec.name) == nil {
		l.removeQuota(spec.namespace, quota.Name)
		l.updateNamespaceQuotaCountAndMovePods(spec.namespace, +1)
	}
	if conflict := l.checkNameConflict(spec.namespace, spec.name); conflict != nil {
		l.setDuplicateSpec(spec.namespace, spec.name, spec)
		return newConflictError(spec.name, conflict)
	}
	l.setSpec(spec)
	return l.getDeferredError(spec.name)
}

// RemoveQuota removes a group. Its pods are resolved again, and its descendants
// are deferred until it is set again. A built-in group reverts to the ledger's
// arguments.
func (l *Ledger) RemoveQuota(namespace, name string) {
	if i := slices.IndexFunc(l.builtinQuotasBySlot, func(q *ElasticQuota) bool { return q.Name == name }); i >= 0 {
		_ = l.SetQuota(l.builtinQuotasBySlot[i]) // NewLedger has accepted it.
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.removeQuota(namespace, name)
	l.removeQuota(namespace, qualifyName(namespace, name))
}

// removeQuota removes the object in namespace that declares the group name, if
// there is one.
func (s *ledgerState) removeQuota(namespace, name string) {
	switch spec := s.getLatestSpec(name); {
	case spec == nil:
	case spec.namespace != namespace:
		s.setDuplicateSpec(namespace, name, nil)
	default:
		s.removeSpec(name)
		s.promoteFirstDuplicateSpec(name)
		if spec.isNamespaceQuota {
			s.updateNamespaceQuotaCountAndMovePods(namespace, -1)
		}
	}
}
