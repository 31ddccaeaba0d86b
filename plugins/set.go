package plugins

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/placement"
)

// PluginFactory is the type of function with which kube-scheduler constructs a plugin.
type PluginFactory = func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error)

// A Set constructs the plugins of one scheduler process. They share one placement cluster,
// so that CPUs and devices are allocated in the same NUMA zones, and no two profiles
// allocate the same resource. Therefore all profiles that enable any of the plugins must
// enable the same ones, with the same arguments.
type Set struct {
	// Client reads and writes custom resources. If it is nil when the first plugin is
	// constructed, it is created from the scheduler's kubeconfig.
	Client dynamic.Interface

	registry *placement.Registry

	// These fields are written only while the scheduler constructs its plugins.
	rules                          []*enabledRule
	draPluginSettings              *DRAPluginSettings // nil unless TrackClaims was called
	profilesByName                 map[string]*schedulerProfile
	preemptionPluginsByProfileName map[string]*preemptionPlugin // by profile name
	profileNamesWithTopologyPlugin sets.Set[string]             // the names of the profiles with KallotTopology
	handle                         fwk.Handle                   // of the first profile; all share clients, queue and waiting pods
	startClusterOnce               func() error
	readySignal                    chan struct{} // closed once the informers have synced and the controllers have started

	sharedCluster
	schedulingState
	podLister corelisters.PodLister
}

// An enabledRule is a placement rule that is enabled as a plugin.
type enabledRule struct {
	ruleExtensions
	name            string
	index           int // in Set.rules
	args            []byte
	watchCaches     []*customResourceCache // one for each entry of Definition.Watches
	firstWatchCache *customResourceCache   // that of the first entry, which controllers use, or nil
}

// getControllerWorkerCount returns the argument controllerWorkers of r, whose default is 1.
func (r *enabledRule) getControllerWorkerCount() int {
	var args struct {
		ControllerWorkers int `json:"controllerWorkers"`
	}
	_ = json.Unmarshal(r.args, &args) // the rule has validated r.args, which may be empty
	return max(1, args.ControllerWorkers)
}

// NewSet returns a Set whose plugins run the rules of registry, which usually comes from
// package rules.
func NewSet(registry *placement.Registry) *Set {
	return &Set{
		registry:                       registry,
		profilesByName:                 map[string]*schedulerProfile{},
		preemptionPluginsByProfileName: map[string]*preemptionPlugin{},
		profileNamesWithTopologyPlugin: sets.New[string](),
		readySignal:                    make(chan struct{}),
	}
}

// Factory returns the factory of the plugin that runs the named rule: one of [Names],
// or a custom rule. A rule receives pods, nodes, namespaces, PodDisruptionBudgets and
// the custom resources in its [placement.Definition.Watches]. The Permit and Fail steps
// are called only for Coscheduling.
func (s *Set) Factory(name string) PluginFactory {
	switch name {
	case KallotPreemption:
		return s.newPreemptionPlugin
	case KallotTopology:
		return s.newTopologyPlugin
	}
	return func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		r, err := s.enableRule(ctx, name, args, handle)
		if err != nil {
			return nil, err
		}
		if s.profilesByName[handle.ProfileName()] == nil {
			s.profilesByName[handle.ProfileName()] = new(schedulerProfile)
		}
		p := &rulePlugin{set: s, enabledRule: r, handle: handle, profile: s.profilesByName[handle.ProfileName()]}
		*p.profile = append(*p.profile, p)
		if name == Coscheduling {
			return &coschedulingPlugin{p}, nil
		}
		return p, nil
	}
}

func (s *Set) enableRule(ctx context.Context, name string, args runtime.Object, handle fwk.Handle) (_ *enabledRule, err error) {
	if s.Client == nil {
		client, err := dynamic.NewForConfig(handle.KubeConfig())
		if err != nil {
			return nil, err
		}
		s.Client = client
	}
	if s.handle == nil {
		s.handle, s.startClusterOnce = handle, sync.OnceValue(func() error { return s.startCluster(ctx) })
	}
	r := &enabledRule{ruleExtensions: extensionsByRule[name], name: name, index: len(s.rules)}
	if args != nil {
		r.args, err = json.Marshal(args)
		if err != nil {
			return nil, fmt.Errorf("args: %w", err)
		}
	}
	if existingRule := s.findRule(name); existingRule != nil {
		if !bytes.Equal(existingRule.args, r.args) {
			return nil, fmt.Errorf("args: profile %q differs from an earlier one, but all profiles must have the same args, since they share the state of %s", handle.ProfileName(), name)
		}
		return existingRule, nil
	}
	if _, err := s.compileProfile([]*enabledRule{r}); err != nil {
		return nil, err
	}
	if err := s.createWatchCaches(ctx, r); err != nil {
		return nil, err
	}
	s.rules = append(s.rules, r)
	return r, nil
}

// createWatchCaches creates a cache for each custom resource that the rule of r watches.
func (s *Set) createWatchCaches(ctx context.Context, r *enabledRule) error {
	ctx = klog.NewContext(ctx, klog.LoggerWithValues(klog.FromContext(ctx), "plugin", r.name))
	for _, watched := range s.registry.ListWatchedResources(r.name) {
		cache, err := (&customResourceCacheFactory{watched}).newCache(ctx, s.Client)
		if err != nil {
			return err
		}
		r.watchCaches = append(r.watchCaches, cache)
	}
	if len(r.watchCaches) > 0 {
		r.firstWatchCache = r.watchCaches[0]
	}
	return nil
}

func (s *Set) findRule(name string) *enabledRule {
	if i := slices.IndexFunc(s.rules, func(r *enabledRule) bool { return r.name == name }); i >= 0 {
		return s.rules[i]
	}
	return nil
}

func (s *Set) isRuleEnabled(rule string) bool { return s.findRule(rule) != nil }

// compileProfile returns a profile with rules and the standard rules. In a scheduling
// cycle the in-tree plugins replace the standard rules, which therefore apply only to
// placing reservations and to selecting victims.
func (s *Set) compileProfile(rules []*enabledRule) (*placement.Profile, error) {
	selection := placement.Selection{Priorities: map[string]int64{}, Args: map[string][]byte{}}
	selection.Predicates = slices.DeleteFunc(slices.Clone(standardRuleNames), func(name string) bool { return !s.registry.IsFitPredicateRegistered(name) })
	for _, r := range rules {
		selection.Predicates, selection.Args[r.name] = append(selection.Predicates, r.name), r.args
	}
	if s.findRuleForClaimSteps() != nil {
		selection.Predicates = append(selection.Predicates, claimsRuleName)
	}
	for _, name := range selection.Predicates {
		if s.registry.IsPriorityFunctionRegistered(name) {
			selection.Priorities[name] = 0
		}
	}
	registry := s.registry.Clone()
	if err := registry.RegisterRule(placement.Definition{Name: frameworkRuleName, New: newFrameworkRule, RunsAfter: selection.Predicates}); err != nil {
		return nil, err
	}
	selection.Predicates = append(slices.Clip(selection.Predicates), frameworkRuleName)
	return registry.Compile(selection)
}

// startCluster creates the cluster and subscribes to the informers. It must be called
// after all plugins are constructed.
func (s *Set) startCluster(ctx context.Context) error {
	for name, plugins := range s.profilesByName {
		if enabledPluginCount := len(*plugins); enabledPluginCount != len(s.rules) {
			return fmt.Errorf("profile %q enables %d of the %d kallot plugins in use: it must enable all or none, since they share their state",
				name, enabledPluginCount, len(s.rules))
		}
	}
	profile, err := s.compileProfile(s.rules)
	if err != nil {
		return err
	}
	s.cluster, err = placement.NewCluster(profile)
	if err != nil {
		return err
	}
	s.startClusterTimeUpdates(ctx)
	informers := s.handle.SharedInformerFactory()
	core, events := informers.Core().V1(), &eventHandler{setObject: s.setObject, removeObject: s.removeObject}
	s.podLister = core.Pods().Lister()
	if s.isRuleEnabled(Coscheduling) {
		if err := s.watchSucceededMembers(ctx, events); err != nil {
			return err
		}
	}
	err = errors.Join(
		s.subscribeToClaims(events),
		events.subscribeTo(core.Pods().Informer()),
		events.subscribeTo(core.Nodes().Informer()),
		events.subscribeTo(core.Namespaces().Informer()),
		events.subscribeTo(informers.Policy().V1().PodDisruptionBudgets().Informer()),
	)
	for _, r := range s.rules {
		for _, cache := range r.watchCaches {
			err = errors.Join(err, cache.startInformers(ctx, events))
		}
	}
	if err == nil {
		go s.runControllersAndActivationLoop(ctx, events)
	}
	return err
}

// runControllersAndActivationLoop starts the rules' controllers after the informers have synced, so nothing
// is written before the scheduler starts its informers. With delayCacheUntilActive, that
// is when it becomes the leader.
func (s *Set) runControllersAndActivationLoop(ctx context.Context, events *eventHandler) {
	if events.waitForSync(ctx) != nil {
		return
	}
	s.startClaimSync(ctx)
	for _, r := range s.rules {
		if r.startController != nil {
			r.startController(ctx, s, r)
		}
	}
	s.startScheduling(ctx)
	s.runActivationLoop(ctx)
}

// waitUntilReady blocks until readySignal is closed, so that no pod is scheduled on incomplete
// state.
func (s *Set) waitUntilReady(ctx context.Context) error {
	if s.isReady() {
		return nil
	}
	if err := s.startClusterOnce(); err != nil {
		return err
	}
	select {
	case <-s.readySignal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
