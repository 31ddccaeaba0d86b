package allocator

import (
	"fmt"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/dracompat"
)

// A nodeScope is the set of nodes that can access a slice or device.
type nodeScope struct {
	nodeName      string
	allNodes      bool
	selector      *v1.NodeSelector
	selectorError error // from parsing the selector; if it is not nil, selector is nil
}

func makeNodeScope(nodeName string, allNodes bool, selector *v1.NodeSelector) nodeScope {
	scope := nodeScope{nodeName: nodeName, allNodes: allNodes}
	if nodeName == "" && !allNodes && selector != nil {
		if _, err := nodeaffinity.NewNodeSelector(selector); err != nil {
			scope.selectorError = fmt.Errorf("nodeSelector: %w", err)
		} else {
			scope.selector = selector
		}
	}
	return scope
}

func getDeviceScope(device *dracompat.Device) nodeScope {
	scope := makeNodeScope(ptr.Deref(device.NodeName, ""), ptr.Deref(device.AllNodes, false), device.NodeSelector)
	if scope.selectorError != nil {
		scope.selectorError = fmt.Errorf("device %s: %w", device.Name, scope.selectorError)
	}
	return scope
}

// getSliceScopes returns scopes whose union is the nodes that can access slice.
func getSliceScopes(slice *dracompat.Slice) []nodeScope {
	spec := &slice.Spec
	if scope := makeNodeScope(getNodeName(slice), dracompat.IsForAllNodes(slice), spec.NodeSelector); scope != (nodeScope{}) {
		return []nodeScope{scope}
	}
	var scopes []nodeScope
	if ptr.Deref(spec.PerDeviceNodeSelection, false) {
		for i := range spec.Devices {
			scopes = append(scopes, getDeviceScope(&spec.Devices[i]))
		}
	}
	return slices.Compact(scopes)
}

func (s *nodeScope) includesNode(node *v1.Node) (bool, error) {
	switch {
	case s.nodeName != "":
		return node != nil && node.Name == s.nodeName, nil
	case s.selector != nil:
		return matchesNodeSelector(s.selector, node), nil
	}
	return s.allNodes, s.selectorError
}

func isNodeInScopes(scopes []nodeScope, node *v1.Node) (bool, error) {
	for i := range scopes {
		if ok, err := scopes[i].includesNode(node); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

// matchesNodeSelector evaluates a selector that nodeaffinity has validated. That
// package's Match allocates, and every query evaluates the selector of every pool.
func matchesNodeSelector(selector *v1.NodeSelector, node *v1.Node) bool {
	if node == nil {
		return false
	}
	for i := range selector.NodeSelectorTerms {
		if matchesTerm(&selector.NodeSelectorTerms[i], node) {
			return true
		}
	}
	return false
}

func matchesTerm(term *v1.NodeSelectorTerm, node *v1.Node) bool {
	for i := range term.MatchExpressions {
		r := &term.MatchExpressions[i]
		if value, present := node.Labels[r.Key]; !matchesRequirement(r, value, present) {
			return false
		}
	}
	// Kubernetes ignores matchFields for a node without a name, and reads every
	// field other than the name as empty.
	for i := 0; i < len(term.MatchFields) && node.Name != ""; i++ {
		r, value := &term.MatchFields[i], ""
		if r.Key == metav1.ObjectNameField {
			value = node.Name
		}
		if !matchesRequirement(r, value, true) {
			return false
		}
	}
	return len(term.MatchExpressions)+len(term.MatchFields) > 0
}

func matchesRequirement(r *v1.NodeSelectorRequirement, value string, present bool) bool {
	switch r.Operator {
	case v1.NodeSelectorOpIn:
		return present && slices.Contains(r.Values, value)
	case v1.NodeSelectorOpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case v1.NodeSelectorOpExists:
		return present
	case v1.NodeSelectorOpDoesNotExist:
		return !present
	}
	if !present {
		return false
	}
	number, err := strconv.ParseInt(value, 10, 64)
	bound, _ := strconv.ParseInt(r.Values[0], 10, 64) // nodeaffinity has validated it.
	return err == nil && number != bound && (number > bound) == (r.Operator == v1.NodeSelectorOpGt)
}
