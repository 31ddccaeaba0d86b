package rules

import (
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// buildSchedulingGatesSteps rejects a pod that has spec.schedulingGates.
func buildSchedulingGatesSteps(a *placement.Attempt) (steps placement.Steps) {
	if gates := a.Pod.Object.Spec.SchedulingGates; len(gates) > 0 {
		steps.Refusal = newUnresolvableRejection(CodeGated, placement.Text("it waits for scheduling gate "+gates[0].Name))
	}
	return steps
}

// buildNodeNameSteps rejects every node but spec.nodeName, if that is set.
func buildNodeNameSteps(a *placement.Attempt) placement.Steps {
	name := a.Pod.Object.Spec.NodeName
	if name == "" {
		return placement.Steps{}
	}
	pruning := &placement.Pruning{Candidates: func(limit int) ([]int, bool) { return candidateNodeFinder{a.Cluster, limit}.findByName(name) }}
	return placement.Steps{Key: name, Pruning: pruning, Filter: func(node *placement.Node) (rejection placement.Reason) {
		if node.Name() != name {
			rejection = newUnresolvableRejection(CodeNodeName, "node(s) were not the one that the pod names")
		}
		return rejection
	}}
}

// newTolerationsRuleConstructor returns the Definition.New of a rule that reads only
// spec.tolerations.
func newTolerationsRuleConstructor(buildSteps func(*placement.Cluster, []corev1.Toleration) placement.Steps) func(placement.Setup) (placement.Rule, error) {
	return func(setup placement.Setup) (placement.Rule, error) {
		return &cachedStepsRule{appendKey: appendTolerationsKey, buildSteps: func(c *placement.Cluster, pod *placement.Pod) (placement.Steps, error) {
			return buildSteps(c, pod.Object.Spec.Tolerations), nil
		}}, requireNoArgs(setup)
	}
}

func appendTolerationsKey(key keys.Key, pod *placement.Pod) keys.Key {
	for _, t := range pod.Object.Spec.Tolerations {
		key = key.AppendStrings(t.Key, string(t.Operator), t.Value, string(t.Effect))
	}
	return key
}

// buildNodeUnschedulableSteps rejects nodes with spec.unschedulable, unless the pod
// tolerates the corresponding taint.
func buildNodeUnschedulableSteps(c *placement.Cluster, tolerations []corev1.Toleration) placement.Steps {
	if toleratesTaint(tolerations, &corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		return placement.Steps{}
	}
	return placement.Steps{Alike: newTaintPartitionFunc(c), Filter: func(node *placement.Node) (rejection placement.Reason) {
		if node.Object.Spec.Unschedulable {
			rejection = newUnresolvableRejection(CodeCordoned, "node(s) were cordoned")
		}
		return rejection
	}}
}

// buildTaintSteps rejects nodes with an untolerated NoSchedule or NoExecute taint, and
// prefers nodes with few untolerated PreferNoSchedule taints.
func buildTaintSteps(c *placement.Cluster, tolerations []corev1.Toleration) placement.Steps {
	return placement.Steps{
		Alike: newTaintPartitionFunc(c),
		Filter: func(node *placement.Node) (rejection placement.Reason) {
			if taintIndex := findUntoleratedTaintIndex(node.Object, tolerations); taintIndex >= 0 {
				rejection = placement.Reason{Code: CodeTaint, Detail: (*untoleratedTaint)(&node.Object.Spec.Taints[taintIndex]), Unresolvable: true}
			}
			return rejection
		},
		Scale: placement.HighestIsWorst,
		Score: func(node *placement.Node) (untoleratedTaintCount int64) {
			for i := range node.Object.Spec.Taints {
				if taint := &node.Object.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule && !toleratesTaint(tolerations, taint) {
					untoleratedTaintCount++
				}
			}
			return untoleratedTaintCount
		},
	}
}

type untoleratedTaint corev1.Taint

func (t *untoleratedTaint) String() string {
	return "node(s) had the untolerated taint " + (*corev1.Taint)(t).ToString()
}

func hasUntoleratedTaint(node *corev1.Node, tolerations []corev1.Toleration) bool {
	return findUntoleratedTaintIndex(node, tolerations) >= 0
}

// findUntoleratedTaintIndex returns an index in spec.taints, or -1.
func findUntoleratedTaintIndex(node *corev1.Node, tolerations []corev1.Toleration) int {
	return slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return (taint.Effect == corev1.TaintEffectNoSchedule || taint.Effect == corev1.TaintEffectNoExecute) && !toleratesTaint(tolerations, &taint)
	})
}

// toleratesTaint disables the operators Gt and Lt, as Kubernetes 1.37 does by default.
func toleratesTaint(tolerations []corev1.Toleration, taint *corev1.Taint) bool {
	return schedulinghelper.TolerationsTolerateTaint(logr.Discard(), tolerations, taint, false)
}

func newTaintPartitionFunc(c *placement.Cluster) func() *placement.Partition {
	return func() *placement.Partition { return c.Partition("taints", buildTaintsKey) }
}

func buildTaintsKey(node *corev1.Node) string {
	var key keys.Key
	for _, t := range node.Spec.Taints {
		key = key.AppendStrings(t.Key, t.Value, string(t.Effect))
	}
	if node.Spec.Unschedulable {
		key = key.AppendStrings("cordoned")
	}
	return string(key)
}
