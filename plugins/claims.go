package plugins

import (
	"context"
	"errors"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/placement"
)

// claimsRuleName is the rule that allocates claims under quotas and reservations. It is not
// a plugin: its steps run as part of the rule that findRuleForClaimSteps returns.
const claimsRuleName = "DynamicResources"

// claimSyncPeriod bounds how long the status of quotas lags behind the events of claims.
const claimSyncPeriod = 100 * time.Millisecond

// claimsRule is the interface of the DynamicResources rule that a live scheduler uses.
type claimsRule interface {
	TrackLiveClaims(features featuregate.Features, packing bool)
	SyncClaims(*placement.Cluster)
	SimulateClaimController(c *placement.Cluster, currentClaims []*resourceapi.ResourceClaim) (hasReleasedClaims bool)
	SetPlannedClaims([]*resourceapi.ResourceClaim)
	GetReservationDeviceError(name string) error
	IsClaimAssumed(types.NamespacedName) bool
	ReplaceAssumedClaims(*placement.Attempt, []*resourceapi.ResourceClaim) placement.Reason
}

// DRAPluginSettings are the settings of the scheduler's DRA plugin that determine allocations.
type DRAPluginSettings struct {
	Features featuregate.Features
	Packing  bool
	// UsesTaintRules is true if the API server serves DeviceTaintRules.
	UsesTaintRules bool

	// PluginName and ListClaims enable preemption for devices. The plugin must then respect
	// [Set.ListNominatedClaims].
	PluginName string
	// ListClaims returns the plugin's version of every claim. One whose allocation is not
	// stored yet has that allocation, and its pod in status.reservedFor. It returns false if
	// another plugin allocates devices.
	ListClaims func() (claims []*resourceapi.ResourceClaim, ok bool)
}

// TrackClaims makes ElasticQuota charge DRA devices and Reservation reserve them. A DRA plugin
// calls it while it is constructed, and must then store the allocations of [ReserveClaims].
func (s *Set) TrackClaims(settings DRAPluginSettings) { s.draPluginSettings = &settings }

// findRuleForClaimSteps returns the rule whose plugin runs the steps of claimsRuleName, or nil if
// claims are not tracked.
func (s *Set) findRuleForClaimSteps() *enabledRule {
	if s.draPluginSettings == nil {
		return nil
	}
	if rule := s.findRule(ElasticQuota); rule != nil {
		return rule
	}
	if rule := s.findRule(Reservation); rule != nil || len(s.preemptionPluginsByProfileName) == 0 && !s.isRuleEnabled(Coscheduling) || len(s.rules) == 0 {
		return rule
	}
	return s.rules[0] // Only preemption and gang plans need the claims, and a cycle has no steps for them.
}

// isRuleIncludedInCycle reports whether a scheduling cycle includes the named rule.
func (s *Set) isRuleIncludedInCycle(rule string) bool {
	return s.isRuleEnabled(rule) || rule == claimsRuleName && s.findRuleForClaimSteps() != nil
}

// subscribeToClaims must be called before the cluster receives any event.
func (s *Set) subscribeToClaims(events *eventHandler) error {
	if s.findRuleForClaimSteps() == nil {
		return nil
	}
	rule, ok := placement.RuleOf[claimsRule](s.cluster)
	if !ok {
		return errors.New("the registry's rule " + claimsRuleName + " cannot track the claims of a live scheduler")
	}
	rule.TrackLiveClaims(s.draPluginSettings.Features, s.draPluginSettings.Packing)
	api := s.handle.SharedInformerFactory().Resource().V1()
	err := errors.Join(
		events.subscribeTo(api.DeviceClasses().Informer()),
		events.subscribeTo(api.ResourceSlices().Informer()),
		events.subscribeTo(api.ResourceClaims().Informer()),
	)
	if s.draPluginSettings.UsesTaintRules {
		err = errors.Join(err, events.subscribeTo(api.DeviceTaintRules().Informer()))
	}
	if s.isRuleEnabled(Reservation) {
		err = errors.Join(err, events.subscribeTo(api.ResourceClaimTemplates().Informer()))
	}
	return err
}

// startClaimSync syncs once before it returns, so that no status omits the claims.
func (s *Set) startClaimSync(ctx context.Context) {
	if s.findRuleForClaimSteps() == nil {
		return
	}
	s.applyOrDeferEvent(syncClaims)
	go wait.UntilWithContext(ctx, func(context.Context) { s.applyOrDeferEvent(syncClaims) }, claimSyncPeriod)
}

func syncClaims(c *placement.Cluster) {
	if rule, ok := placement.RuleOf[claimsRule](c); ok {
		rule.SyncClaims(c)
	}
}

// getReservationDeviceError returns why the named reservation lacked its devices at the last
// sync, or nil.
func getReservationDeviceError(c *placement.Cluster, reservationName string) error {
	if rule, ok := placement.RuleOf[claimsRule](c); ok {
		return rule.GetReservationDeviceError(reservationName)
	}
	return nil
}

// copyStoredClaimsToCluster sets the claims of attempt that PreBind has stored and the informer has
// not delivered yet. They stay allocated after a failed binding, and so must stay charged.
// The caller has locked the cluster.
func (s *Set) copyStoredClaimsToCluster(attempt *placement.Attempt) {
	rule, ok := placement.RuleOf[claimsRule](s.cluster)
	if !ok || s.findRuleForClaimSteps() == nil {
		return
	}
	for _, claim := range listWrittenClaims(attempt) {
		stored, err := s.handle.SharedDRAManager().ResourceClaims().Get(claim.Namespace, claim.Name)
		// A claim that is no longer assumed has had an event that is at least as new as stored.
		if err == nil && stored.Status.Allocation != nil && rule.IsClaimAssumed(apis.GetNamespacedName(claim)) {
			logIfInvalid(stored, s.setNonPodInCluster(s.cluster, stored))
		}
	}
}

// mergeClaimStepsIntoEnabledRule adds the rejection and the filter of claimsRuleName to the steps of targetRule.
func (s *Set) mergeClaimStepsIntoEnabledRule(prepared *preparedPod) {
	targetRule := s.findRuleForClaimSteps()
	if targetRule == nil {
		return
	}
	steps, claimSteps := &prepared.stepsByRule[targetRule.index], prepared.attempt.StepsOf(claimsRuleName)
	if !steps.Refusal.Refused() {
		steps.Refusal = claimSteps.Refusal
	}
	if claimSteps.Filter == nil {
		return
	}
	targetRuleFilter := steps.Filter
	steps.Key = ""
	if targetRuleFilter == nil && steps.Score == nil {
		steps.Key = claimSteps.Key
	}
	steps.FilterAll, steps.FilterAndScore = nil, nil
	steps.NodeEquivalenceKey = nil
	steps.Filter = func(node *placement.Node) placement.Reason {
		if targetRuleFilter != nil {
			if rejection := targetRuleFilter(node); rejection.Refused() {
				return rejection
			}
		}
		return claimSteps.Filter(node)
	}
}

// ReserveClaims runs the Reserve step of the cycle's plugins early, for a DRA plugin that has
// called [Set.TrackClaims]. It returns the pod's claims with the allocations that are within
// its quota and its reservation, which are for reading only. The claim for extended
// resources has the annotation [resourceapi.ExtendedResourceClaimAnnotation] and request
// names of its own. Without claims in the result, the caller chooses the devices.
func ReserveClaims(ctx context.Context, state fwk.CycleState, nodeName string) (claims []*resourceapi.ResourceClaim, status *fwk.Status) {
	data, _ := state.Read(cycleStateKey) // The only error is fwk.ErrNotFound.
	c, ok := data.(*cycleState)
	if !ok || c.clusterView == nil || c.clusterView.set.findRuleForClaimSteps() == nil {
		return nil, nil
	}
	if status := c.firstPreFilterPlugin.Reserve(ctx, state, c.pod, nodeName); !status.IsSuccess() || c.assumedPlacement == nil {
		return nil, status
	}
	return listWrittenClaims(c.assumedPlacement.attempt), nil
}

func listWrittenClaims(attempt *placement.Attempt) (claims []*resourceapi.ResourceClaim) {
	for _, obj := range attempt.ListWrittenObjects() {
		if claim, ok := obj.(*resourceapi.ResourceClaim); ok {
			claims = append(claims, claim)
		}
	}
	return claims
}

// ReserveAllocatedClaims is [ReserveClaims] for a DRA plugin that has chosen the devices of claims
// itself. It charges those devices, and rejects the pod if they exceed its quota or if a
// reservation needs them. The caller must not modify claims afterwards.
func ReserveAllocatedClaims(ctx context.Context, state fwk.CycleState, nodeName string, claims []*resourceapi.ResourceClaim) *fwk.Status {
	if ruleClaims, status := ReserveClaims(ctx, state, nodeName); len(ruleClaims) == 0 {
		return status
	}
	data, _ := state.Read(cycleStateKey) // ReserveClaims has read it.
	c := data.(*cycleState)
	s := c.clusterView.set
	rule, _ := placement.RuleOf[claimsRule](s.lockCluster()) // subscribeToClaims has found it.
	defer s.unlockCluster()
	rejection := rule.ReplaceAssumedClaims(c.assumedPlacement.attempt, claims)
	if rejection.Refused() {
		s.unschedulablePods.resetEntry(c.pod, *c.firstPreFilterPlugin.profile).recordPodLevelRejection()
	}
	return toFrameworkStatus(rejection)
}
