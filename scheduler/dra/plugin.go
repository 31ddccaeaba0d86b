package dra

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/version"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/kallot/kallot/allocator"
)

// Name is the plugin's name. A profile that enables it must disable DynamicResources.
const Name = "KallotDynamicResources"

type draPlugin struct {
	// The embedded in-tree plugin reads the real cluster, and receives every call that is
	// not overridden. It stores and releases the claims in the state that stateBuilder writes.
	*dynamicresources.DynamicResources
	stateBuilder inTreeStateBuilder

	*crossProfileState
	args             pluginArgs
	handle           fwk.Handle
	deallocatingPods deallocatingPodSet
	latestCycleState atomic.Pointer[latestCycleStateCache]
	// podUIDsAwaitingRetry contains the UIDs of the pods that activatePodAfterDelay will activate.
	podUIDsAwaitingRetry sync.Map
	// recordingDRAManager is the DRA manager of DynamicResources.
	recordingDRAManager *claimRecordingManager
}

var (
	_ fwk.PreFilterPlugin          = (*draPlugin)(nil)
	_ fwk.FilterPlugin             = (*draPlugin)(nil)
	_ fwk.PostFilterPlugin         = (*draPlugin)(nil)
	_ fwk.PodGroupPostFilterPlugin = (*draPlugin)(nil)
	_ fwk.PreScorePlugin           = (*draPlugin)(nil)
	_ fwk.ScorePlugin              = (*draPlugin)(nil)
	_ fwk.ReservePlugin            = (*draPlugin)(nil)
	_ fwk.PreBindPlugin            = (*draPlugin)(nil)
	_ fwk.SignPlugin               = (*draPlugin)(nil)
)

// An inventorySource keeps an Inventory equal to the state of a DRA manager.
type inventorySource interface {
	// syncInventory applies all changes since the previous call.
	syncInventory() error
	// assumeClaim records the allocation of claim, for as long as the manager has it as
	// pending.
	assumeClaim(claim *resourceapi.ResourceClaim, consumer *corev1.Pod) error
}

// crossProfileState is shared by the profiles that have the same DRA manager, since they allocate
// the same devices.
type crossProfileState struct {
	features  feature.Features
	inventory *allocator.Inventory
	source    inventorySource
	// resultCache is nil unless source is an informerInventorySource.
	resultCache *resultCache
	// baseDRAManager is the DRA manager that the recordingDRAManager of each profile wraps.
	baseDRAManager fwk.SharedDRAManager
	profileCount   int
	// getDelegationReason returns the reason why the in-tree plugin must allocate all
	// devices, or "".
	getDelegationReason func() string
	// listNominatedClaims is nil unless the plugin is from NewFactoryWithSet.
	listNominatedClaims func(*corev1.Pod) []*resourceapi.ResourceClaim
}

// NewFactory returns the plugin's factory. Use one factory for each scheduler.
//
// The factory returns an error unless the program's k8s.io modules and the API server have
// the Kubernetes minor version that the plugin is tested with.
func NewFactory() frameworkruntime.PluginFactory {
	return newFactory(func(*crossProfileState, pluginArgs) {})
}

// newFactory returns a factory that calls onFirstProfile with the arguments of the first profile.
func newFactory(onFirstProfile func(*crossProfileState, pluginArgs)) frameworkruntime.PluginFactory {
	var shared *crossProfileState
	return func(ctx context.Context, object runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		args, err := decodeArgs(object)
		if err != nil {
			return nil, err
		}
		if shared == nil {
			shared, err = newCrossProfileState(ctx, handle)
			if err != nil {
				return nil, err
			}
			onFirstProfile(shared, args)
		}
		return shared.newPlugin(ctx, args, handle)
	}
}

func newCrossProfileState(ctx context.Context, handle fwk.Handle) (*crossProfileState, error) {
	if err := checkLibraryVersion(version.DefaultKubeBinaryVersion); err != nil {
		return nil, err
	}
	manager := handle.SharedDRAManager()
	if manager == nil {
		return nil, errors.New("the framework has no SharedDRAManager")
	}
	registerMetrics()
	logger := klog.FromContext(ctx).WithName(Name)
	s := &crossProfileState{features: feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)}
	s.inventory = allocator.NewInventory(allocator.Features(dynamicresources.AllocatorFeatures(s.features)))
	// Only kube-scheduler's own manager is known to mirror the informers.
	_, usesInformers := manager.(*dynamicresources.DefaultDRAManager)
	s.getDelegationReason = sync.OnceValue(func() (reason string) {
		switch {
		case s.features.EnableDRANodeAllocatableResources:
			reason = delegationReasonNodeAllocatableResources
		case usesInformers && countInTreePlugins(handle) > s.profileCount:
			// An informerInventorySource would not observe that plugin's pending allocations.
			reason = delegationReasonInTreeProfile
		default:
			return ""
		}
		logger.Info("Delegating every pod to the in-tree plugin", "reason", reason)
		return reason
	})
	if !usesInformers {
		s.source, s.baseDRAManager = newSnapshotSource(manager, s.inventory), manager
		return s, nil
	}
	if err := checkServerVersion(handle.ClientSet().Discovery()); err != nil {
		return nil, err
	}
	source, err := newInformerSource(logger, s.inventory, handle.SharedInformerFactory())
	if err != nil {
		return nil, err
	}
	s.source, s.resultCache = source, source.resultInvalidator.resultCache
	s.baseDRAManager = allocationObservingManager{manager, source}
	return s, nil
}

// countInTreePlugins counts the in-tree plugins of all profiles by the pod index that each
// adds.
func countInTreePlugins(handle fwk.Handle) (n int) {
	for name := range handle.SharedInformerFactory().Core().V1().Pods().Informer().GetIndexer().GetIndexers() {
		if strings.HasPrefix(name, "schedulerPodResourceClaim-") {
			n++
		}
	}
	return n
}

func (s *crossProfileState) newPlugin(ctx context.Context, args pluginArgs, handle fwk.Handle) (fwk.Plugin, error) {
	// An in-tree plugin adds a pod index to factory. If factory is nil, the index goes to
	// one that is never started.
	newInTree := func(args *config.DynamicResourcesArgs, manager fwk.SharedDRAManager, factory informers.SharedInformerFactory) (*dynamicresources.DynamicResources, error) {
		if factory == nil {
			factory = informers.NewSharedInformerFactory(handle.ClientSet(), 0)
		}
		inTree, err := dynamicresources.New(ctx, args, inTreeHandle{handle, manager, factory}, s.features)
		plugin, _ := inTree.(*dynamicresources.DynamicResources)
		return plugin, err
	}
	p := &draPlugin{crossProfileState: s, args: args, handle: handle}
	var err error
	p.recordingDRAManager = &claimRecordingManager{SharedDRAManager: s.baseDRAManager}
	p.DynamicResources, err = newInTree(args.toInTreeArgs(s.features), p.recordingDRAManager, handle.SharedInformerFactory())
	if err != nil {
		return nil, err
	}
	p.stateBuilder.manager = &placeholderClaimManager{SharedDRAManager: handle.SharedDRAManager()}
	// Its searches are trivial, so it needs no FilterTimeout, which costs a timer in each call.
	p.stateBuilder.inTreePluginForPlaceholderClaims, err = newInTree(&config.DynamicResourcesArgs{BindingTimeout: args.BindingTimeout}, p.stateBuilder.manager, nil)
	if err != nil {
		return nil, err
	}
	s.profileCount++
	return p, nil
}

// An inTreeHandle overrides the DRA manager, informer factory and client of an in-tree plugin.
type inTreeHandle struct {
	fwk.Handle
	manager fwk.SharedDRAManager
	factory informers.SharedInformerFactory
}

func (h inTreeHandle) SharedDRAManager() fwk.SharedDRAManager                 { return h.manager }
func (h inTreeHandle) SharedInformerFactory() informers.SharedInformerFactory { return h.factory }
func (h inTreeHandle) ClientSet() kubernetes.Interface {
	return writeDeferringClient{h.Handle.ClientSet()}
}

func (p *draPlugin) Name() string { return Name }

// EventsToRegister returns the in-tree plugin's events and the deletion of an assigned
// pod. The scheduler raises that event when it unreserves a pod, which releases devices
// without an update of any claim.
func (p *draPlugin) EventsToRegister(ctx context.Context) ([]fwk.ClusterEventWithHint, error) {
	events, err := p.DynamicResources.EventsToRegister(ctx)
	return append(events, fwk.ClusterEventWithHint{
		Event: fwk.ClusterEvent{Resource: fwk.AssignedPod, ActionType: fwk.Delete},
		QueueingHintFn: func(_ klog.Logger, _ *corev1.Pod, deleted, _ any) (fwk.QueueingHint, error) {
			if pod, ok := deleted.(*corev1.Pod); ok && len(pod.Spec.ResourceClaims)+len(p.listExtendedResourceRequests(pod).requestsWithClass) == 0 {
				return fwk.QueueSkip, nil
			}
			return fwk.Queue, nil
		},
	}), err
}
