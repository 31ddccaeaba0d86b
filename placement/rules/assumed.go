package rules

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// isAssumed reports whether pod, which is assigned to a node, is not bound yet.
//
// The load-aware and overcommit rules write no annotation. They track assumed pods as
// Trackers and have no Reserve step, which would miss a pod that was assumed before the
// rule was activated or by a profile without the rule.
func isAssumed(pod *placement.Pod) bool { return pod.Object.Spec.NodeName == "" }

// toBoundPod returns pod.Object, or a copy with spec.nodeName set if pod is assumed.
func toBoundPod(pod *placement.Pod) *corev1.Pod {
	if !isAssumed(pod) {
		return pod.Object
	}
	bound := *pod.Object
	bound.Spec.NodeName = pod.NodeName()
	return &bound
}
