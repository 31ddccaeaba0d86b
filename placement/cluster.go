package placement

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/preemption"
)

// A Cluster is a snapshot of nodes and pods, with the state of every rule of one
// profile. [Cluster.Set] and [Cluster.Remove] update it.
//
// A Cluster is not safe for concurrent use, except that calls of [Attempt.Filter] may
// run in parallel with each other. A fork may be used by another goroutine.
type Cluster struct {
	profile     *Profile
	rules       []Rule // indexed like profile.ruleInstances
	ruleIndexes ruleIndexesByInterface
	owner       *cow.Owner
	now         time.Time

	nodeTable
	pods                        cow.Map[types.UID, *Pod]
	assignedPodCountsByPriority cow.Map[int32, int] // of the assumed and bound pods, by spec.priority
	disruptionBudgets           preemption.Budgets
	nodeLocalObjects            nodeLocalObjectIndex
	partitionsByName            cow.Map[string, *Partition]
	labelIndexByKey             cow.Map[string, labelIndex]
	nodesAwaitingNodeEditors    cow.Map[string, struct{}] // nodes that the NodeEditors must process again
	nativeGroups                cow.Map[nativeGroupKey, *nativeGroup]
	// nomineesByNode has the pending pods by status.nominatedNodeName.
	nomineesByNode  cow.Map[string, cow.Map[types.UID, *Pod]]
	nominationCache nominationCache
	// areAllLabelsIndexed is true if labelIndexByKey has every label key of the assigned pods.
	areAllLabelsIndexed bool
	// podsByNamespace is maintained only if areNamespacesIndexed is true.
	podsByNamespace      labelIndex
	areNamespacesIndexed bool

	// Every change takes a new generation from generationCounter, which forks share, so that equal
	// generations mean equal state even across a revert. invalidationEpoch is the generation of the last
	// change that invalidates the cached results of all nodes, such as Advance, the activation of a
	// LazyRule, or most changes to objects other than nodes and pods.
	generationCounter        *atomic.Uint64
	invalidationEpoch        uint64
	podGroupChangeGeneration uint64 // of the last group object change that kept invalidationEpoch
	firstFitStartPosition    int    // position in name order at which the next first-fit search starts

	// hasEverReachedSearchLimit is shared with forks and never reset, since caches keep
	// unknown results. While it is false, preemption need not look for them.
	hasEverReachedSearchLimit *atomic.Bool

	predicateMetadataProducer, priorityMetadataProducer perClusterValue[MetadataProducer]
}

// NewCluster returns an empty cluster with new instances of the profile's rules.
func NewCluster(profile *Profile) (*Cluster, error) {
	rules, err := profile.newRules()
	if err != nil {
		return nil, err
	}
	c := &Cluster{profile: profile, rules: rules, owner: cow.NewOwner(), generationCounter: new(atomic.Uint64), hasEverReachedSearchLimit: new(atomic.Bool)}
	c.ruleIndexes = indexRulesByInterface(c)
	return c, nil
}

// Fork returns an independent copy, with a fork of every rule. The two share
// memory until they are changed.
func (c *Cluster) Fork() *Cluster {
	c.refreshNodesIgnoringErrors()
	fork := *c
	c.owner, fork.owner = cow.NewOwner(), cow.NewOwner()
	fork.rules = slices.Clone(c.rules)
	for i, rule := range iterateRulesImplementing[Forker](c) {
		fork.rules[i] = rule.Fork()
	}
	return &fork
}

// restoreFrom replaces the state of c with that of fork, which must not be used again.
// It first adds the indexes that c has built since the fork, which a loop of fork and
// revert would otherwise rebuild in every iteration.
func (c *Cluster) restoreFrom(fork *Cluster) {
	for name, p := range c.partitionsByName.All() {
		fork.Partition(name, p.getNodeKey)
	}
	fork.buildSamePodIndexesAs(c)
	*c = *fork
	c.predicateMetadataProducer, c.priorityMetadataProducer = perClusterValue[MetadataProducer]{}, perClusterValue[MetadataProducer]{}
}

// RuleOf returns the cluster's first rule of type T, for a caller that reads a rule's
// state. The result is invalid after a fork or a revert. A rule reads another rule
// through [Dependency].
func RuleOf[T any](c *Cluster) (rule T, ok bool) {
	for _, rule := range iterateRulesImplementing[T](c) {
		return rule, true
	}
	return rule, false
}

func iterateRulesImplementing[T any](c *Cluster) iter.Seq2[int, T] {
	return func(yield func(int, T) bool) {
		for i, rule := range c.rules {
			if typed, ok := rule.(T); ok && !yield(i, typed) {
				return
			}
		}
	}
}

func (c *Cluster) getRuleName(ruleIndex int) string { return c.profile.ruleInstances[ruleIndex].Name }

// wrapRuleError prefixes err with the name of rule ruleIndex. It returns nil if err is nil.
func (c *Cluster) wrapRuleError(ruleIndex int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", c.getRuleName(ruleIndex), err)
}

// Now returns the time last given to Advance, or the zero time.
func (c *Cluster) Now() time.Time { return c.now }

// Advance sets the time. A cluster never reads the wall clock.
func (c *Cluster) Advance(now time.Time) {
	c.now, c.invalidationEpoch = now, c.generationCounter.Add(1)
	for _, clock := range iterateRulesImplementing[Clock](c) {
		clock.Advance(c, now)
	}
}

// Validate returns the rules' consistency errors. Call it after all objects are set.
func (c *Cluster) Validate() error {
	errs := []error{c.refreshNodes()}
	for i, validator := range iterateRulesImplementing[Validator](c) {
		errs = append(errs, c.wrapRuleError(i, validator.Validate()))
	}
	return errors.Join(errs...)
}

// Node returns the named node, or nil.
func (c *Cluster) Node(name string) *Node {
	if index, ok := c.indexByNodeName.Get(name); ok && c.NodeAt(index).Object != nil {
		return c.NodeAt(index)
	}
	return nil
}

// Len returns the number of nodes.
func (c *Cluster) Len() int { return len(c.getNodeIndexesSortedByName()) }

// Nodes yields the nodes in the order of their names.
func (c *Cluster) Nodes() iter.Seq[*Node] {
	c.refreshNodesIgnoringErrors()
	return func(yield func(*Node) bool) {
		for _, index := range c.getNodeIndexesSortedByName() {
			if !yield(c.NodeAt(index)) {
				return
			}
		}
	}
}

func (c *Cluster) getNodes(indexes []int) []*Node {
	nodes := make([]*Node, len(indexes))
	for i, index := range indexes {
		nodes[i] = c.NodeAt(index)
	}
	return nodes
}

// Pod returns the pending, assumed or bound pod with the given UID, or nil.
func (c *Cluster) Pod(uid types.UID) *Pod {
	pod, _ := c.pods.Get(uid)
	return pod
}

// Pods yields the pending, assumed and bound pods, in no particular order.
func (c *Cluster) Pods() iter.Seq[*Pod] {
	return func(yield func(*Pod) bool) {
		for _, pod := range c.pods.All() {
			if !yield(pod) {
				return
			}
		}
	}
}
