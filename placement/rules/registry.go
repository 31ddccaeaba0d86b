package rules

import (
	"context"
	"errors"
	"slices"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/gang/kueue"
	"github.com/kallot/kallot/gang/networktopology"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

// kallotDynamicResourcesName is the name of DynamicResources in kallot-scheduler, whose
// configuration must also be valid for a simulation.
const kallotDynamicResourcesName = "KallotDynamicResources"

// The names of the rules that other definitions refer to.
const (
	nodeResourcesFitName = "NodeResourcesFit"
	dynamicResourcesName = "DynamicResources"
	elasticQuotaName     = "ElasticQuota"
	coschedulingName     = "Coscheduling"
	reservationName      = "Reservation"
	nodeNUMAResourceName = "NodeNUMAResource"
	deviceShareName      = "DeviceShare"
)

// listDefinitions returns every rule in filter and reserve order, with cheap and
// selective rules first. Both providers include all of them. A rule with a Weight also
// scores.
func listDefinitions() []placement.Definition {
	return []placement.Definition{
		{Name: "SchedulingGates", New: newStatelessRuleConstructor(buildSchedulingGatesSteps)},
		{Name: "NodeName", New: newStatelessRuleConstructor(buildNodeNameSteps)},
		{Name: "NodeUnschedulable", New: newTolerationsRuleConstructor(buildNodeUnschedulableSteps)},
		{Name: "TaintToleration", New: newTolerationsRuleConstructor(buildTaintSteps), Weight: 3},
		{Name: "NodeAffinity", New: newNodeAffinityRule, Weight: 2},
		{Name: "NodeDeclaredFeatures", New: newDeclaredFeaturesRule},
		{Name: "NodePorts", New: newPortsRule},
		{Name: nodeResourcesFitName, New: newFitRule, Weight: 1},
		{Name: "NodeResourcesBalancedAllocation", New: newBalancedAllocationRule, Weight: 1},
		{Name: "VolumeNodeAffinity", New: newVolumeAffinityRule},
		{Name: "PodTopologySpread", New: newSpreadRule},
		{Name: "InterPodAffinity", New: newPodAffinityRule},
		{Name: "ResourceQuota", New: newResourceQuotaRule, DependsOn: []string{dynamicResourcesName}},
		{
			Name: dynamicResourcesName, New: newClaimsRule, Weight: 2,
			DependsOn: []string{elasticQuotaName, reservationName}, RunsAfter: []string{elasticQuotaName, reservationName},
		},

		// The library's algorithms.
		{
			Name: elasticQuotaName, New: newQuotaRule, DependsOn: []string{coschedulingName, dynamicResourcesName},
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[quota.ElasticQuota]("elasticquotas", quota.SchemeGroupVersion, quota.SchedulerPluginsGroupVersion),
			},
		},
		{
			// A live scheduler does not watch NodeOvercommitConfigs, because the
			// admission webhook has already scaled its nodes.
			Name: "NodeOvercommitment", New: newOvercommitRule,
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[agent.CustomNodeResource]("customnoderesources", agent.SchemeGroupVersion),
			},
		},
		{
			Name: "LoadAwareScheduling", New: newLoadAwareRule, Weight: 1,
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[loadaware.NodeMetric]("nodemetrics", loadaware.SchemeGroupVersion),
			},
		},
		{
			Name: coschedulingName, New: newGangRule, DependsOn: []string{nodeResourcesFitName},
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[gang.PodGroup]("podgroups", gang.SchemeGroupVersion, gang.SchedulerPluginsGroupVersion),
				placement.NewWatchedResource[networktopology.ClusterNetworkTopology]("clusternetworktopologies", networktopology.SchemeGroupVersion),
				placement.NewWatchedResource[kueue.Topology]("topologies", kueue.SchemeGroupVersion, kueue.V1Beta1GroupVersion),
			},
		},
		{
			Name: reservationName, New: newReservationRule, Weight: 5000, DependsOn: []string{dynamicResourcesName},
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[reservation.Reservation]("reservations", reservation.SchemeGroupVersion),
			},
		},
		{
			Name: nodeNUMAResourceName, New: newNUMARule, Weight: 1,
			DependsOn: []string{deviceShareName}, RunsAfter: []string{reservationName},
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[numa.NodeResourceTopology]("noderesourcetopologies", numa.V1Alpha2GroupVersion, numa.SchemeGroupVersion),
			},
		},
		{
			Name: deviceShareName, New: newDeviceShareRule, Weight: 1,
			RunsAfter: []string{reservationName, nodeNUMAResourceName},
			Watches: []placement.WatchedResource{
				placement.NewWatchedResource[deviceshare.Device]("devices", deviceshare.SchemeGroupVersion),
			},
		},
	}
}

// NewRegistry returns a new registry with every rule, their legacy predicate and
// priority names, and two providers: DefaultProvider, which has all rules with
// kube-scheduler's weights, and ClusterAutoscalerProvider, which scores by
// MostAllocated instead.
func NewRegistry(features featuregate.Features) *placement.Registry {
	r := placement.NewRegistry(features)
	var errs []error
	var predicates, priorities []string
	for _, d := range listDefinitions() {
		d.CacheKeysIgnorePodGroupsAndStandIns = true
		errs = append(errs, r.RegisterRule(d))
		predicates = append(predicates, d.Name)
		if d.Weight > 0 {
			priorities = append(priorities, d.Name)
		}
	}
	binPackingPriorities := slices.Clone(priorities)
	binPackingPriorities[slices.Index(binPackingPriorities, "NodeResourcesFit")] = "MostRequestedPriority"
	utilruntime.Must(errors.Join(append(errs, // fails only if the tables in this file are inconsistent
		registerPolicyAliases(r),
		r.RegisterPredicateAlias(kallotDynamicResourcesName, dynamicResourcesName),
		r.RegisterPriorityAlias(kallotDynamicResourcesName, dynamicResourcesName, ""),
		r.RegisterAlgorithmProvider(placement.DefaultProvider, predicates, priorities),
		r.RegisterAlgorithmProvider(placement.ClusterAutoscalerProvider, predicates, binPackingPriorities),
	)...))
	return r
}

// NewCluster returns an empty cluster with DefaultProvider and the default
// feature gates.
func NewCluster() (*placement.Cluster, error) {
	profile, err := NewRegistry(featuregate.Default()).CompileProvider(placement.DefaultProvider)
	if err != nil {
		return nil, err
	}
	return placement.NewCluster(profile)
}

// registerPolicyAliases registers the Policy names of the implemented predicates and
// priorities.
func registerPolicyAliases(r *placement.Registry) error {
	return errors.Join(
		r.RegisterPredicateAlias("PodFitsResources", "NodeResourcesFit"),
		r.RegisterPredicateAlias("HostName", "NodeName"),
		r.RegisterPredicateAlias("PodFitsHostPorts", "NodePorts"),
		r.RegisterPredicateAlias("PodFitsPorts", "NodePorts"),
		r.RegisterPredicateAlias("MatchNodeSelector", "NodeAffinity"),
		r.RegisterPredicateAlias("GeneralPredicates", "NodeResourcesFit", "NodeName", "NodePorts", "NodeAffinity"),
		r.RegisterPredicateAlias("PodToleratesNodeTaints", "TaintToleration"),
		r.RegisterPredicateAlias("CheckNodeUnschedulable", "NodeUnschedulable"),
		r.RegisterPredicateAlias("MatchInterPodAffinity", "InterPodAffinity"),
		r.RegisterPredicateAlias("EvenPodsSpread", "PodTopologySpread"),

		r.RegisterPriorityAlias("LeastRequestedPriority", "NodeResourcesFit", `{"scoringStrategy":{"type":"LeastAllocated"}}`),
		r.RegisterPriorityAlias("MostRequestedPriority", "NodeResourcesFit", `{"scoringStrategy":{"type":"MostAllocated"}}`),
		r.RegisterPriorityAlias("BalancedResourceAllocation", "NodeResourcesBalancedAllocation", ""),
		r.RegisterPriorityAlias("NodeAffinityPriority", "NodeAffinity", ""),
		r.RegisterPriorityAlias("TaintTolerationPriority", "TaintToleration", ""),
		r.RegisterPriorityFunction2("EqualPriority", func(*placement.Pod, any, *placement.Node) (int64, error) { return 10, nil }, nil, 1),
	)
}

// newStatelessRuleConstructor returns the Definition.New of a rule without state or
// arguments.
func newStatelessRuleConstructor(buildSteps func(*placement.Attempt) placement.Steps) func(placement.Setup) (placement.Rule, error) {
	return func(setup placement.Setup) (placement.Rule, error) {
		prepareSteps := func(_ context.Context, a *placement.Attempt) (placement.Steps, error) { return buildSteps(a), nil }
		return placement.RuleFunc(prepareSteps), requireNoArgs(setup)
	}
}
