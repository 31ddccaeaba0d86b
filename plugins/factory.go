package plugins

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// NewPodInformer returns an informer for the non-terminal pods of all namespaces, indexed
// by namespace. It includes the pods of every scheduler, since they all consume node
// resources.
func NewPodInformer(client kubernetes.Interface, resyncPeriod time.Duration) cache.SharedIndexInformer {
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, resyncPeriod, indexers, func(options *metav1.ListOptions) {
		options.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
	})
}

// ConfigFactoryOptions configures a ConfigFactory. The caller starts the informers.
type ConfigFactoryOptions struct {
	// SchedulerName selects the pods that Schedule places. The default is
	// default-scheduler.
	SchedulerName string
	// Profile selects the rules. A placement.Registry compiles it from a provider, a
	// Policy, a KubeSchedulerConfiguration or sets of keys.
	Profile *placement.Profile
	// Features are the feature gates of the Inventory.
	Features featuregate.Features
	// Informers supplies nodes, namespaces, services, disruption budgets, device
	// classes, resource slices and resource claims.
	Informers informers.SharedInformerFactory
	// Pods is the pod informer, usually from NewPodInformer.
	Pods cache.SharedIndexInformer
	// Extra informers deliver further kinds, such as DeviceTaintRules or the custom
	// resources that rules read, as their Go types.
	Extra []cache.SharedInformer
	// Expiry is how long a placed pod stays assumed without an event that shows it bound,
	// and the maximum interval between retries of an unschedulable pod. The default is 30
	// seconds.
	Expiry time.Duration
}

// A ConfigFactory keeps a placement cluster and an Inventory in sync with informers, for a
// scheduler or autoscaler that does not use the scheduler framework. It is safe for
// concurrent use, and starts no goroutine.
type ConfigFactory struct {
	options      ConfigFactoryOptions
	eventHandler *eventHandler
	inventory    *allocator.Inventory
	retrySignal  chan struct{} // non-empty if pending pods should be retried

	liveCluster
	simulator                  *placement.Simulator
	claims                     claimCache
	informerReservationsByName map[string]*reservation.Reservation // latest informer version, by name
	unboundPods                map[types.UID]*corev1.Pod           // unbound pods of options.SchedulerName
	assumedPods                map[types.UID]assumedPod
}

// An assumedPod is the state of a pod that Schedule has placed and the informer does not
// show as bound yet.
type assumedPod struct {
	expiresAt                            time.Time
	completedAllocateOnceReservationName string // name of the reservation that the pod completes, or ""
}

// NewConfigFactory subscribes to the informers. Start them afterwards.
func NewConfigFactory(options ConfigFactoryOptions) (*ConfigFactory, error) {
	switch {
	case options.Profile == nil:
		return nil, errors.New("ConfigFactoryOptions.Profile is required")
	case options.Informers == nil:
		return nil, errors.New("ConfigFactoryOptions.Informers is required")
	case options.Pods == nil:
		return nil, errors.New("ConfigFactoryOptions.Pods is required")
	}
	cluster, err := placement.NewCluster(options.Profile)
	if err != nil {
		return nil, err
	}
	options.SchedulerName = cmp.Or(options.SchedulerName, corev1.DefaultSchedulerName)
	options.Expiry = cmp.Or(max(options.Expiry, 0), 30*time.Second)
	f := &ConfigFactory{
		options:                    options,
		inventory:                  allocator.NewInventory(options.Features),
		retrySignal:                make(chan struct{}, 1),
		liveCluster:                liveCluster{cluster: cluster},
		simulator:                  placement.NewSimulator(cluster),
		claims:                     newClaimCache(cluster),
		informerReservationsByName: map[string]*reservation.Reservation{},
		unboundPods:                map[types.UID]*corev1.Pod{},
		assumedPods:                map[types.UID]assumedPod{},
	}
	f.eventHandler = &eventHandler{setObject: f.setObject, removeObject: f.removeObject}
	core, dra := options.Informers.Core().V1(), options.Informers.Resource().V1()
	for _, informer := range append([]cache.SharedInformer{
		options.Pods, core.Nodes().Informer(), core.Namespaces().Informer(), core.Services().Informer(),
		options.Informers.Policy().V1().PodDisruptionBudgets().Informer(),
		dra.DeviceClasses().Informer(), dra.ResourceSlices().Informer(), dra.ResourceClaims().Informer(),
	}, options.Extra...) {
		if err := f.eventHandler.subscribeTo(informer); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// WaitForSync blocks until the initial list of every informer has been processed.
func (f *ConfigFactory) WaitForSync(ctx context.Context) error {
	return f.eventHandler.waitForSync(ctx)
}

// Snapshot returns a fork of the cluster, which the caller owns. It includes the pods that
// Schedule has placed.
func (f *ConfigFactory) Snapshot() *placement.Cluster { return f.forkCluster() }

// Inventory returns the live inventory. It contains the objects that the API server has
// stored, and the allocations that the caller assumes in it.
func (f *ConfigFactory) Inventory() *allocator.Inventory { return f.inventory }

// Schedule blocks until the cluster changes or Expiry elapses, and then places all pending
// pods of SchedulerName, oldest first within a priority. The caller writes each result's
// Written objects and Annotations and binds its pod, or calls Forget.
//
// An unschedulable pod is retried after the next change in the cluster. options.Preempt is
// ignored and nothing is evicted: search for victims on a Snapshot.
func (f *ConfigFactory) Schedule(ctx context.Context, options placement.Options) (placement.Outcome, error) {
	if err := f.WaitForSync(ctx); err != nil {
		return placement.Outcome{}, err
	}
	options.Preempt = false
	for {
		select {
		case <-ctx.Done():
			return placement.Outcome{}, context.Cause(ctx)
		case <-f.retrySignal:
		case <-time.After(f.options.Expiry):
		}
		if outcome := f.placePendingPods(ctx, options); len(outcome.Results) > 0 {
			return outcome, nil
		}
	}
}

func (f *ConfigFactory) placePendingPods(ctx context.Context, options placement.Options) placement.Outcome {
	now := f.lockCluster().Now()
	defer f.unlockCluster()
	for uid, a := range f.assumedPods {
		if now.After(a.expiresAt) {
			f.forgetPod(uid)
		}
	}
	f.claims.expireAssumedAllocations(now)
	pods := slices.DeleteFunc(slices.Collect(maps.Values(f.unboundPods)), func(pod *corev1.Pod) bool {
		return f.isAssumed(pod.UID) || pod.DeletionTimestamp != nil
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	outcome := f.simulator.Place(ctx, pods, options)
	f.simulator.Hints().DropOld()
	for _, result := range outcome.Results {
		if result.Node != "" && result.StandIn == "" {
			f.assumePod(result, now.Add(f.options.Expiry))
		}
	}
	return outcome
}

func (f *ConfigFactory) assumePod(result placement.Result, expiresAt time.Time) {
	assumed := assumedPod{expiresAt: expiresAt}
	for _, obj := range result.Written {
		switch obj := obj.(type) {
		case *resourceapi.ResourceClaim:
			f.claims.assumeAllocation(obj, expiresAt)
		case *reservation.Reservation:
			assumed.completedAllocateOnceReservationName = obj.Name
		}
	}
	f.assumedPods[result.Pod.UID] = assumed
}

func (f *ConfigFactory) isAssumed(uid types.UID) bool {
	_, ok := f.assumedPods[uid]
	return ok
}

// Forget reverts the placement of a pod whose binding failed, and makes Schedule retry it.
// It does nothing if the informer has shown the pod as bound. The pod's claims keep their
// devices until Expiry, since the allocation may have been stored.
func (f *ConfigFactory) Forget(pod *corev1.Pod) {
	f.lockCluster()
	defer f.unlockCluster()
	f.forgetPod(pod.UID)
	f.signalRetry()
}

func (f *ConfigFactory) forgetPod(uid types.UID) {
	assumed, ok := f.assumedPods[uid]
	if !ok {
		return
	}
	delete(f.assumedPods, uid)
	// The event handler has already logged any error that Set returns for these objects.
	pod := f.unboundPods[uid]
	f.cluster.Remove(pod)
	_ = f.cluster.Set(pod)
	if stored := f.informerReservationsByName[assumed.completedAllocateOnceReservationName]; stored != nil {
		_ = f.cluster.Set(stored)
	}
	f.claims.resyncClaimsOfRemovedPod(pod, false)
}
