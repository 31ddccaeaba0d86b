package plugins

import "github.com/kallot/kallot/placement"

// A schedulerProfile is the list of plugins of one scheduler name.
//
// Its configuration may disable a plugin at any extension point, and the framework does
// not expose that. Code that evaluates the rules elsewhere, such as Reserve, therefore
// applies a rule's pod-level rejection only if wasPreFilterCalled is true, and its filter
// only if wasFilterCalled is true.
type schedulerProfile []*rulePlugin

// findPodLevelRejection returns the first pod-level rejection, or the zero Reason.
func (plugins schedulerProfile) findPodLevelRejection(prepared *preparedPod) placement.Reason {
	if prepared.err != nil {
		return newErrorReason(prepared.err)
	}
	for _, p := range plugins {
		if rejection := prepared.stepsByRule[p.index].Refusal; rejection.Refused() && p.wasPreFilterCalled.Load() {
			return rejection
		}
	}
	return placement.Reason{}
}

// filterNode returns the first rejection of node, or the zero Reason.
func (plugins schedulerProfile) filterNode(prepared *preparedPod, node *placement.Node) placement.Reason {
	for _, p := range plugins {
		if filter := prepared.stepsByRule[p.index].Filter; filter != nil && p.wasFilterCalled.Load() {
			if rejection := filter(node); rejection.Refused() {
				return rejection
			}
		}
	}
	return placement.Reason{}
}

// listDisabledRules returns the names of the rules that do not constrain the pod, because
// the framework has not called their Filter or PreFilter.
func (plugins schedulerProfile) listDisabledRules(prepared *preparedPod) (names []string) {
	for _, p := range plugins {
		if !p.wasFilterCalled.Load() && prepared.stepsByRule[p.index].Filter != nil || !p.wasPreFilterCalled.Load() && prepared.stepsByRule[p.index].Filter == nil {
			names = append(names, p.name)
		}
	}
	return names
}
