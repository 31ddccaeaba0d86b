package placement

import (
	"cmp"
	"errors"
	"slices"
)

// ruleIndexesByInterface lists the indexes in Cluster.rules of the rules that receive each kind of
// call, so that events need no type assertion per rule. Forks share the slices, which
// are therefore immutable.
type ruleIndexesByInterface struct {
	observers, nodeEditors, lazyRules []int
	// activeObservers and activeTrackers omit the inactive LazyRules.
	activeObservers, activeTrackers []int
}

func indexRulesByInterface(c *Cluster) ruleIndexesByInterface {
	indexes := ruleIndexesByInterface{observers: listRuleIndexes[Observer](c), nodeEditors: listRuleIndexes[NodeEditor](c), lazyRules: listRuleIndexes[LazyRule](c)}
	isInactive := func(i int) bool {
		rule, isLazy := c.rules[i].(LazyRule)
		return isLazy && !rule.IsActive()
	}
	indexes.activeObservers = slices.DeleteFunc(listRuleIndexes[Observer](c), isInactive)
	indexes.activeTrackers = slices.DeleteFunc(listRuleIndexes[Tracker](c), isInactive)
	return indexes
}

func listRuleIndexes[T any](c *Cluster) (indexes []int) {
	for i := range iterateRulesImplementing[T](c) {
		indexes = append(indexes, i)
	}
	return indexes
}

// IsRuleActive reports whether the profile has the named rule, and it is not an inactive
// [LazyRule].
func (c *Cluster) IsRuleActive(name string) bool {
	for i, rule := range c.rules {
		if c.getRuleName(i) == name {
			lazy, isLazy := rule.(LazyRule)
			return !isLazy || lazy.IsActive()
		}
	}
	return false
}

// updateLazyRuleActivation activates or deactivates each LazyRule whose IsActive has changed. It
// returns the errors of replayed pods.
func (c *Cluster) updateLazyRuleActivation() (err error) {
	for _, i := range c.ruleIndexes.lazyRules {
		rule := c.rules[i].(LazyRule)
		switch active := rule.IsActive(); {
		case active == slices.Contains(c.ruleIndexes.activeObservers, i):
		case active:
			c.setPodEventSubscription(i, true)
			err = errors.Join(err, c.wrapRuleError(i, c.replayNodesAndPods(rule)))
		case !c.hasAssumedPods():
			c.setPodEventSubscription(i, false)
			c.removePodsFrom(rule)
		}
	}
	return err
}

// setPodEventSubscription starts or stops the pod events of rule ruleIndex.
func (c *Cluster) setPodEventSubscription(ruleIndex int, subscribed bool) {
	updateIndexes := func(indexes []int) []int {
		position, _ := slices.BinarySearch(indexes, ruleIndex)
		if subscribed {
			return slices.Concat(indexes[:position], []int{ruleIndex}, indexes[position:])
		}
		return slices.Concat(indexes[:position], indexes[position+1:])
	}
	c.ruleIndexes.activeObservers = updateIndexes(c.ruleIndexes.activeObservers)
	if _, ok := c.rules[ruleIndex].(Tracker); ok {
		c.ruleIndexes.activeTrackers = updateIndexes(c.ruleIndexes.activeTrackers)
	}
	c.invalidationEpoch = c.generationCounter.Add(1)
}

// replayNodesAndPods passes all nodes and then all pods to rule, in a deterministic order. A
// NodeEditor receives only the pods.
func (c *Cluster) replayNodesAndPods(rule LazyRule) (err error) {
	if _, isEditor := rule.(NodeEditor); !isEditor {
		for _, index := range c.getNodeIndexesSortedByName() {
			_ = rule.Set(c, c.NodeAt(index).Object) // any error was returned when the node was set
		}
	}
	tracker, isTracker := rule.(Tracker)
	for _, pod := range c.listPodsSortedByUID() {
		if isTracker && pod.nodeName != "" {
			tracker.Added(pod, c.getAssignedNode(pod))
		}
		err = errors.Join(err, rule.Set(c, pod.Object))
	}
	return err
}

func (c *Cluster) removePodsFrom(rule LazyRule) {
	tracker, isTracker := rule.(Tracker)
	for _, pod := range c.listPodsSortedByUID() {
		if isTracker && pod.nodeName != "" {
			tracker.Removed(pod, c.getAssignedNode(pod))
		}
		rule.Remove(c, pod.Object)
	}
}

func (c *Cluster) listPodsSortedByUID() []*Pod {
	return slices.SortedFunc(c.Pods(), func(a, b *Pod) int { return cmp.Compare(a.Object.UID, b.Object.UID) })
}

// getAssignedNode returns the node of an assumed or bound pod, even if its Object is nil.
func (c *Cluster) getAssignedNode(pod *Pod) *Node {
	index, _ := c.indexByNodeName.Get(pod.nodeName)
	return c.NodeAt(index)
}

func (c *Cluster) hasAssumedPods() bool {
	for pod := range c.Pods() {
		if pod.reservingAttempt != nil {
			return true
		}
	}
	return false
}
