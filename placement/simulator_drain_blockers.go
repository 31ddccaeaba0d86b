package placement

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/preemption"
)

// Codes of [Outcome.DrainBlocker]. If a pod cannot be placed, the code is CodeNoNode,
// CodeSearchLimit or CodeError.
const (
	// CodeDisruptionBudget means that a PodDisruptionBudget does not allow an eviction.
	CodeDisruptionBudget = "DisruptionBudget"
	// CodeNoController means that no controller would recreate a pod.
	CodeNoController = "NoController"
	// CodeDoNotDisrupt means that an autoscaler's annotation protects a pod or a node.
	CodeDoNotDisrupt = "DoNotDisrupt"
	// CodeGroupDisrupted means that the evictions would stop a group that also runs on other nodes.
	CodeGroupDisrupted = "GroupDisrupted"
)

const (
	autoscalerAnnotationPrefix  = "cluster-autoscaler.kubernetes.io/"
	safeToEvictAnnotation       = autoscalerAnnotationPrefix + "safe-to-evict"
	scaleDownDisabledAnnotation = autoscalerAnnotationPrefix + "scale-down-disabled"
	doNotDisruptAnnotation      = "karpenter.sh/do-not-disrupt"
)

// An EvictionChecker is a rule that can block a drain.
type EvictionChecker interface {
	// CheckEviction returns the index of a pod that must not be evicted together with the
	// other pods, and the reason. The zero Reason allows all.
	CheckEviction(pods []*Pod) (index int, rejection Reason)
}

func newDrainBlocker(code, format string, args ...any) Reason {
	return Reason{Code: code, Detail: Text(fmt.Sprintf(format, args...)), Unresolvable: true}
}

// FindDrainBlocker returns the [Outcome.DrainBlocker] of draining the named node if that is known
// without placing a pod, or else the zero Reason.
func (s *Simulator) FindDrainBlocker(name string) Reason {
	d, err := s.newNodeDrain([]string{name})
	if err != nil {
		return newDrainBlocker(CodeError, "%v", err)
	}
	return d.findEvictionBlockers().DrainBlocker
}

// findEvictionBlockers returns an outcome whose DrainBlocker is the first reason not to evict the pods.
// The result of each blocked pod has a Refusal. Without a blocker the outcome is zero.
func (d *nodeDrain) findEvictionBlockers() (outcome Outcome) {
	c := d.cluster
	outcome.DrainBlocker = d.checkNodeAndDeletedPodAnnotations()
	rejections := make([]*Refusal, len(d.movablePods))
	recordRejection := func(index int, rule string, reason Reason) {
		if !reason.Refused() || rejections[index] != nil {
			return
		}
		rejections[index] = &Refusal{Rule: rule, Reason: reason}
		if !outcome.DrainBlocker.Refused() {
			outcome.DrainBlocker = reason
		}
	}
	evictionCounts := map[*preemption.Budget]int{}
	for i, pod := range d.movablePods {
		recordRejection(i, "", checkPodDoNotDisruptAnnotation(pod, c.now))
		recordRejection(i, "", checkSafeToEvict(pod))
		recordRejection(i, "", c.countEvictionAndCheckBudgets(pod, evictionCounts))
	}
	for i, checker := range iterateRulesImplementing[EvictionChecker](c) {
		index, reason := checker.CheckEviction(d.movablePods)
		recordRejection(index, c.getRuleName(i), reason)
	}
	for i := 0; outcome.DrainBlocker.Refused() && i < len(d.movablePods); i++ {
		outcome.Results = append(outcome.Results, Result{Pod: d.movablePods[i].Object, Refusal: rejections[i]})
	}
	return outcome
}

// checkNodeAndDeletedPodAnnotations checks the nodes, and the pods that are removed with them.
func (d *nodeDrain) checkNodeAndDeletedPodAnnotations() Reason {
	for _, node := range d.drainedNodesWithoutRuleEdits {
		for _, key := range []string{scaleDownDisabledAnnotation, doNotDisruptAnnotation} {
			if node.Annotations[key] == "true" {
				return newDrainBlocker(CodeDoNotDisrupt, "node %s has the annotation %s=true", node.Name, key)
			}
		}
	}
	for _, pod := range d.podsDeletedWithNode {
		if reason := checkPodDoNotDisruptAnnotation(pod, d.cluster.now); reason.Refused() && pod.Object.DeletionTimestamp == nil {
			return reason
		}
	}
	return Reason{}
}

// checkPodDoNotDisruptAnnotation applies Karpenter's annotation, whose value is "true" or a duration
// from the pod's start.
func checkPodDoNotDisruptAnnotation(pod *Pod, now time.Time) Reason {
	value := pod.Object.Annotations[doNotDisruptAnnotation]
	if value == "" {
		return Reason{}
	}
	duration, err := time.ParseDuration(value)
	start := pod.Object.Status.StartTime
	if value == "true" || err == nil && duration > 0 && (start == nil || now.Before(start.Add(duration))) {
		return newDrainBlocker(CodeDoNotDisrupt, "pod %s has the annotation %s=%s", pod, doNotDisruptAnnotation, value)
	}
	return Reason{}
}

func checkSafeToEvict(pod *Pod) Reason {
	switch value := pod.Object.Annotations[safeToEvictAnnotation]; {
	case value == "false" || value == "on-completion":
		return newDrainBlocker(CodeDoNotDisrupt, "pod %s has the annotation %s=%s", pod, safeToEvictAnnotation, value)
	case value != "true" && metav1.GetControllerOfNoCopy(pod.Object) == nil:
		return newDrainBlocker(CodeNoController, "pod %s has no controller that would recreate it", pod)
	}
	return Reason{}
}

// countEvictionAndCheckBudgets applies the rules of the eviction API. evictionCounts has the evictions of the
// drain so far, and is updated.
func (c *Cluster) countEvictionAndCheckBudgets(pod *Pod, evictionCounts map[*preemption.Budget]int) Reason {
	budgets := c.disruptionBudgets.ListMatching(pod.Object)
	switch {
	case len(budgets) == 0 || pod.Object.Status.Phase == corev1.PodPending:
		return Reason{}
	case len(budgets) > 1:
		return newDrainBlocker(CodeDisruptionBudget, "pod %s matches PodDisruptionBudgets %s and %s, and the eviction API supports only one",
			pod, budgets[0].Object.Name, budgets[1].Object.Name)
	case isExemptFromBudget(pod.Object, budgets[0].Object):
		return Reason{}
	}
	budget := budgets[0]
	evictionCounts[budget]++
	if evictionCounts[budget] <= budget.RemainingDisruptions {
		return Reason{}
	}
	allowedCount := int(budget.Object.Status.DisruptionsAllowed)
	return newDrainBlocker(CodeDisruptionBudget, "evicting pod %s would be disruption %d under PodDisruptionBudget %s, whose status.disruptionsAllowed is %d",
		pod, allowedCount-budget.RemainingDisruptions+evictionCounts[budget], budget.Object.Name, allowedCount)
}

// isExemptFromBudget reports whether pod is not ready, and spec.unhealthyPodEvictionPolicy of
// budget allows its eviction.
func isExemptFromBudget(pod *corev1.Pod, budget *policyv1.PodDisruptionBudget) bool {
	isUnready := slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status != corev1.ConditionTrue
	})
	policy, status := budget.Spec.UnhealthyPodEvictionPolicy, &budget.Status
	return isUnready && (policy != nil && *policy == policyv1.AlwaysAllow || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy)
}

// newUnplacedPodBlocker returns the DrainBlocker of a drain whose placement failed.
func newUnplacedPodBlocker(outcome Outcome) Reason {
	// A member that found no node is the cause of its group's rejection.
	failedIndex := slices.IndexFunc(outcome.Results, func(r Result) bool { return r.Err != nil || r.Refusal != nil && !r.Refusal.Reason.Refused() })
	if failedIndex < 0 {
		failedIndex = slices.IndexFunc(outcome.Results, func(r Result) bool { return r.Refusal != nil })
	}
	if failedIndex < 0 {
		return newDrainBlocker(CodeError, "the drain was canceled")
	}
	result := &outcome.Results[failedIndex]
	switch {
	case result.Err != nil:
		return newDrainBlocker(CodeError, "%v", result.Err)
	case result.Refusal.IsUnknown():
		return Reason{Code: CodeSearchLimit, Detail: unplacedPodDetail{result.Pod, result.Refusal}}
	}
	return Reason{Code: CodeNoNode, Detail: unplacedPodDetail{result.Pod, result.Refusal}}
}

type unplacedPodDetail struct {
	pod       *corev1.Pod
	rejection *Refusal
}

func (p unplacedPodDetail) String() string {
	rejection := *p.rejection
	rejection.Counts = slices.Clone(rejection.Counts)
	if notAllowedIndex := slices.IndexFunc(rejection.Counts, func(c Count) bool { return c.Code == CodeNotAllowed }); notAllowedIndex >= 0 {
		rejection.Counts[notAllowedIndex].Message = "node(s) were excluded as drained or cordoned"
	}
	return fmt.Sprintf("pod %s/%s cannot be moved: %s", p.pod.Namespace, p.pod.Name, rejection.FormatCounts())
}
