package verify

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// A nodeScope is the fields of a slice or device that select its nodes.
type nodeScope struct {
	nodeName     *string
	allNodes     *bool
	nodeSelector *corev1.NodeSelector
}

func (d *publishedDevice) getNodeScope() nodeScope {
	if ptr.Deref(d.slice.Spec.PerDeviceNodeSelection, false) {
		return nodeScope{d.api.NodeName, d.api.AllNodes, d.api.NodeSelector}
	}
	return nodeScope{d.slice.Spec.NodeName, d.slice.Spec.AllNodes, d.slice.Spec.NodeSelector}
}

func (v *allocationVerifier) matchesNode(scope nodeScope) (bool, error) {
	switch {
	case ptr.Deref(scope.nodeName, "") != "":
		return *scope.nodeName == v.input.Node.Name, nil
	case ptr.Deref(scope.allNodes, false):
		return true, nil
	case scope.nodeSelector == nil:
		return false, nil
	}
	parsed, err := nodeaffinity.NewNodeSelector(scope.nodeSelector)
	if err != nil {
		return false, fmt.Errorf("nodeSelector: %w", err)
	}
	return parsed.Match(v.input.Node), nil
}

func (v *allocationVerifier) checkNodeSelector(claim *resourceapi.ResourceClaim, selector *corev1.NodeSelector, assignments []deviceAssignment) error {
	// A nil selector matches all nodes, like a term without requirements.
	terms := []corev1.NodeSelectorTerm{{}}
	if selector != nil {
		if ok, err := v.matchesNode(nodeScope{nodeSelector: selector}); !ok || err != nil {
			return newClaimViolation(claim, RuleNodeSelector, "nodeSelector does not match node %q", v.input.Node.Name)
		}
		terms = selector.NodeSelectorTerms
	}
	for _, assignment := range assignments {
		for _, term := range terms {
			if !v.matchesOnlyNodesThatCanUseDevice(term, assignment.device) {
				return assignment.newViolation(RuleNodeSelector, "nodeSelector matches nodes that cannot use the device")
			}
		}
	}
	return nil
}

// matchesOnlyNodesThatCanUseDevice reports whether term matches only nodes that can use device.
func (v *allocationVerifier) matchesOnlyNodesThatCanUseDevice(term corev1.NodeSelectorTerm, device *publishedDevice) bool {
	thisNode := []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{v.input.Node.Name}}}
	scope := device.getNodeScope()
	switch {
	case containsRequirements(term.MatchFields, thisNode):
		return true
	case scope.nodeName != nil || ptr.Deref(device.api.BindsToNode, false):
		return false
	}
	return scope.nodeSelector == nil || slices.ContainsFunc(scope.nodeSelector.NodeSelectorTerms, func(requiredTerm corev1.NodeSelectorTerm) bool {
		return containsRequirements(term.MatchFields, requiredTerm.MatchFields) && containsRequirements(term.MatchExpressions, requiredTerm.MatchExpressions)
	})
}

func containsRequirements(superset, subset []corev1.NodeSelectorRequirement) bool {
	for _, required := range subset {
		if !slices.ContainsFunc(superset, func(r corev1.NodeSelectorRequirement) bool {
			return r.Key == required.Key && r.Operator == required.Operator && sets.New(r.Values...).Equal(sets.New(required.Values...))
		}) {
			return false
		}
	}
	return true
}
