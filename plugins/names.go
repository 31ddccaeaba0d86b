package plugins

import (
	"context"

	"github.com/kallot/kallot/deviceshare"
	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/reservation"
)

// KallotPreemption is the name of the plugin that replaces DefaultPreemption. It has no rule,
// and needs at least one of the other plugins in its profile.
const KallotPreemption = "KallotPreemption"

// KallotTopology is the name of the plugin that replaces TopologyPlacementGenerator, and plans
// native pod groups. It has no rule, and needs Coscheduling in its profile.
const KallotTopology = "KallotTopology"

// The names of the other plugins, which are also those of their rules.
const (
	ElasticQuota        = "ElasticQuota"
	NodeOvercommitment  = "NodeOvercommitment"
	LoadAwareScheduling = "LoadAwareScheduling"
	Reservation         = "Reservation"
	NodeNUMAResource    = "NodeNUMAResource"
	DeviceShare         = "DeviceShare"
	Coscheduling        = "Coscheduling"
)

// Names returns the names of all plugins, in the order in which to enable them.
// Coscheduling is last, so that a gang fails only after preemption has failed.
func Names() []string {
	return []string{ElasticQuota, NodeOvercommitment, LoadAwareScheduling, Reservation, NodeNUMAResource, DeviceShare, KallotPreemption, KallotTopology, Coscheduling}
}

// ruleExtensions describes what a plugin needs in addition to its rule.
type ruleExtensions struct {
	// allocationAnnotationKey is the key of the pod annotation in which the rule records its
	// allocation.
	allocationAnnotationKey string
	// staysFeasibleAfterEviction is true if removing pods never makes a feasible node infeasible. It is
	// false for rules that select NUMA zones.
	staysFeasibleAfterEviction bool
	// startController is called after the informers have synced and before the first
	// scheduling cycle.
	startController func(context.Context, *Set, *enabledRule)
}

// extensionsByRule has the extensions of the plugins in Names. Other rules have none.
var extensionsByRule = map[string]ruleExtensions{
	ElasticQuota:        {startController: startQuotaController},
	NodeOvercommitment:  {staysFeasibleAfterEviction: true},
	LoadAwareScheduling: {staysFeasibleAfterEviction: true, startController: startMetricsSampler},
	Reservation:         {allocationAnnotationKey: reservation.AnnotationAllocated, staysFeasibleAfterEviction: true, startController: startReservationController},
	NodeNUMAResource:    {allocationAnnotationKey: numa.AnnotationResourceStatus},
	DeviceShare:         {allocationAnnotationKey: deviceshare.AnnotationAllocated},
	Coscheduling:        {startController: startPodGroupStatusLoop},
}
