package placement

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Reserve calls every rule's Reserve step, and assumes the pod on node. If a rule
// rejects it, nothing stays reserved.
func (a *Attempt) Reserve(node *Node) (rejectingRuleName string, rejection Reason) {
	c, old := a.Cluster, a.Cluster.Pod(a.Pod.Object.UID)
	if a.reservedNodeName != "" || old != nil && old.nodeName != "" {
		return "", Reason{Code: CodeError, Detail: Text("the pod is already on a node"), Unresolvable: true}
	}
	for i := range a.steps {
		s := &a.steps[i]
		if s.Reserve != nil {
			annotations, rejection := s.Reserve(node)
			if rejection.Refused() {
				a.releaseRules()
				return c.getRuleName(s.ruleIndex), rejection
			}
			a.annotationsFromReserve = mergeAnnotations(a.annotationsFromReserve, annotations)
		}
		s.hasReserved = true
	}
	if !a.Pod.StandIn() {
		assumed := *a.Pod
		assumed.nodeName, assumed.reservingAttempt = node.name, a
		a.assumedPod, a.assumedPodCOWOwner = &assumed, c.owner
		c.replacePod(old, a.assumedPod)
	}
	a.reservedNodeName = node.name
	return "", Reason{}
}

// Annotations returns the annotations from Reserve, to write to the pod before binding.
func (a *Attempt) Annotations() map[string]string { return a.annotationsFromReserve }

// Permit returns the rules' decision on whether the reserved pod may be bound now.
func (a *Attempt) Permit() (decidingRuleName string, verdict Verdict) {
	for i := range a.steps {
		if s := &a.steps[i]; s.Permit != nil {
			if v := s.Permit(); v.Action > verdict.Action {
				decidingRuleName, verdict = a.Cluster.getRuleName(s.ruleIndex), v
			}
		}
	}
	return decidingRuleName, verdict
}

// Fail notifies the rules that the pod was rejected or released for reason.
func (a *Attempt) Fail(reason Reason) (decidingRuleName string, verdict Verdict) {
	for i := range a.steps {
		if s := &a.steps[i]; s.Fail != nil {
			if v := s.Fail(reason); v.Action > verdict.Action {
				decidingRuleName, verdict = a.Cluster.getRuleName(s.ruleIndex), v
			}
		}
	}
	return decidingRuleName, verdict
}

// isPodReservedAndUnbound reports whether the pod is reserved by a and is not yet bound or removed.
func (a *Attempt) isPodReservedAndUnbound() bool {
	if a.reservedNodeName == "" || a.Pod.StandIn() {
		return a.reservedNodeName != ""
	}
	pod := a.Cluster.Pod(a.Pod.Object.UID)
	return pod != nil && pod.reservingAttempt == a
}

// Release reverts Reserve and leaves the pod pending. It does nothing if the pod has
// since been removed or observed as bound: events take precedence.
func (a *Attempt) Release() {
	if !a.isPodReservedAndUnbound() {
		return
	}
	a.releaseRules()
	if c := a.Cluster; !a.Pod.StandIn() {
		assumed := c.Pod(a.Pod.Object.UID)
		c.replacePod(assumed, assumed.cloneAsPending())
	}
}

func (a *Attempt) releaseRules() {
	for i := range slices.Backward(a.steps) {
		if s := &a.steps[i]; s.hasReserved && s.Release != nil {
			s.Release()
		}
		a.steps[i].hasReserved = false
	}
	if a.Pod.StandIn() {
		a.Cluster.invalidationEpoch = a.Cluster.generationCounter.Add(1)
	}
	a.reservedNodeName = ""
	a.annotationsFromReserve = nil
	a.writtenObjects = nil
}

// Bind simulates the API server: it passes the written objects, and a copy of the pod
// with its node and annotations, to the cluster. A live scheduler relies on its
// informers instead.
func (a *Attempt) Bind() error {
	if !a.isPodReservedAndUnbound() {
		return fmt.Errorf("pod %s is not reserved", a.Pod)
	}
	c := a.Cluster
	var err error
	epoch := c.invalidationEpoch
	for _, obj := range a.writtenObjects {
		err = errors.Join(err, c.Set(obj))
	}
	c.invalidationEpoch = epoch // objects written for a pod invalidate only its node
	if a.Pod.StandIn() {
		if slices.ContainsFunc(c.profile.ruleInstances, func(in ruleInstance) bool { return !in.CacheKeysIgnorePodGroupsAndStandIns }) {
			c.invalidationEpoch = c.generationCounter.Add(1)
		} else if c.Node(a.reservedNodeName) != nil {
			c.getOrCreateMutableNode(a.reservedNodeName)
		}
		a.reservedNodeName = ""
		return err
	}
	obj := a.newBoundPodObject(a.reservedNodeName)
	if c.owner.Owns(a.assumedPodCOWOwner) && c.Pod(obj.UID) == a.assumedPod {
		// No fork references the assumed pod, and binding does not change its requests,
		// so it is updated in place.
		a.assumedPod.Object, a.assumedPod.reservingAttempt = obj, nil
		c.getOrCreateMutableNode(a.reservedNodeName)
		return errors.Join(err, c.notifySet(c.ruleIndexes.activeObservers, obj))
	}
	bound := *a.Pod
	bound.Object = obj
	return errors.Join(err, c.setPod(&bound))
}

// newBoundPodObject returns a copy of the pod with its node and the annotations from Reserve.
func (a *Attempt) newBoundPodObject(nodeName string) *corev1.Pod {
	obj := new(*a.Pod.Object)
	obj.Spec.NodeName = nodeName
	if len(a.annotationsFromReserve) > 0 {
		obj.Annotations = mergeAnnotations(maps.Clone(obj.Annotations), a.annotationsFromReserve)
	}
	return obj
}

// mergeAnnotations copies source into destination, which may be nil, and returns the result.
func mergeAnnotations(destination, source map[string]string) map[string]string {
	if destination == nil && len(source) > 0 {
		return maps.Clone(source)
	}
	maps.Copy(destination, source)
	return destination
}
