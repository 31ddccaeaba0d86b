package plugins

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

// updateHasNoRuleInUse recomputes hasNoRuleInUse. The caller must have locked the cluster.
func (s *Set) updateHasNoRuleInUse() {
	s.hasNoRuleInUse.Store(!slices.ContainsFunc(s.rules, func(r *enabledRule) bool { return isRuleInUse(s.cluster, r.name) }))
}

// isRuleInUse reports whether the named rule may have steps for a pod for which
// requiresRulesEvenWithoutCustomObjects is false.
func isRuleInUse(c *placement.Cluster, name string) bool {
	switch name {
	case Coscheduling:
		return false
	case Reservation:
		rule, ok := placement.RuleOf[reservationRule](c)
		return !ok || rule.ReservationLedger().Len() > 0
	default:
		return !isBuiltInRule(name) || c.IsRuleActive(name)
	}
}

// requiresRulesEvenWithoutCustomObjects reports whether a rule applies to pod even without custom objects.
func requiresRulesEvenWithoutCustomObjects(pod *corev1.Pod) bool {
	_, requiresReservation := pod.Annotations[reservation.AnnotationAffinity]
	return requiresReservation || isScheduledAsGangMember(pod) || hasKueuePodSetAnnotation(pod)
}

var builtInPluginNames = Names()

func isBuiltInRule(ruleName string) bool { return slices.Contains(builtInPluginNames, ruleName) }
