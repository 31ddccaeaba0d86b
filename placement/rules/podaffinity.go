package rules

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

// podAffinityRule enforces required inter-pod affinity and anti-affinity: the terms of
// the incoming pod, and the anti-affinity terms of existing pods.
type podAffinityRule struct {
	owner       *cow.Owner
	termMatcher podAffinityTermMatcher
	// existingAntiAffinityTerms stores each distinct anti-affinity term of the existing pods once, by
	// its encoding.
	existingAntiAffinityTerms cow.Map[string, existingAntiAffinityTerm]
	// antiAffinityTermIDsByLabel lists each valid one under a label that it requires, so that a pod is
	// tested only against terms that may match it.
	antiAffinityTermIDsByLabel cow.Map[labelOrNamespace, cow.Map[string, struct{}]]

	// matchingPodCounters counts the pods that terms select. podsWithTermCounters counts, by term ID, the pods
	// that have a term.
	matchingPodCounters, podsWithTermCounters domainCounterCache
}

type existingAntiAffinityTerm struct {
	term                *podAffinityTerm // nil if it is invalid
	indexLabel          labelOrNamespace
	podCountByNodeIndex cow.Map[int, int] // by index, the number of pods that have the term
}

var (
	_ placement.Observer = (*podAffinityRule)(nil)
	_ placement.Tracker  = (*podAffinityRule)(nil)
)

func newPodAffinityRule(setup placement.Setup) (placement.Rule, error) {
	// Both arguments concern the score only.
	return &podAffinityRule{owner: cow.NewOwner()}, setup.DecodeArgs(new(schedulerconfig.InterPodAffinityArgs))
}

func (r *podAffinityRule) Fork() placement.Rule {
	fork := *r
	fork.matchingPodCounters, fork.podsWithTermCounters = r.matchingPodCounters.forkCache(), r.podsWithTermCounters.forkCache()
	r.owner, fork.owner = cow.NewOwner(), cow.NewOwner()
	return &fork
}

func (r *podAffinityRule) clearCounters() {
	r.matchingPodCounters, r.podsWithTermCounters = domainCounterCache{}, domainCounterCache{}
}

func (r *podAffinityRule) Set(_ *placement.Cluster, obj runtime.Object) error {
	switch obj := obj.(type) {
	case *corev1.Namespace:
		r.termMatcher.labelsByNamespace.Set(r.owner, obj.Name, obj.Labels)
		r.clearCounters()
	case *corev1.Node:
		r.clearCounters()
	case *corev1.Pod:
		if _, terms := getRequiredPodAffinityTerms(obj); obj.Spec.NodeName != "" {
			return r.getInvalidAntiAffinityTermError(obj, terms)
		}
	}
	return nil
}

// getInvalidAntiAffinityTermError returns the error of a term that Added skipped as invalid.
func (r *podAffinityRule) getInvalidAntiAffinityTermError(pod *corev1.Pod, terms []corev1.PodAffinityTerm) error {
	for _, term := range terms {
		if entry, ok := r.existingAntiAffinityTerms.Get(encodeTerm(resolveTerm(term, pod))); ok && entry.term == nil {
			_, err := parseTerms(pod, "podAntiAffinity", terms)
			return fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
	}
	return nil
}

func (r *podAffinityRule) Remove(_ *placement.Cluster, obj runtime.Object) {
	switch obj := obj.(type) {
	case *corev1.Namespace:
		r.termMatcher.labelsByNamespace.Delete(r.owner, obj.Name)
		r.clearCounters()
	case *corev1.Node:
		r.clearCounters()
	}
}

func (r *podAffinityRule) Added(pod *placement.Pod, node *placement.Node) {
	r.updatePodCounts(pod.Object, node, 1)
}

func (r *podAffinityRule) Removed(pod *placement.Pod, node *placement.Node) {
	r.updatePodCounts(pod.Object, node, -1)
}

func (r *podAffinityRule) updatePodCounts(pod *corev1.Pod, node *placement.Node, delta int) {
	r.matchingPodCounters.updateCounters(pod, node, delta)
	_, terms := getRequiredPodAffinityTerms(pod)
	for _, term := range terms {
		term = resolveTerm(term, pod)
		id := encodeTerm(term)
		r.podsWithTermCounters.addPodsIfCached(id, node, delta)
		entry := r.existingAntiAffinityTerms.EditOrAdd(r.owner, id)
		if entry.podCountByNodeIndex.Len() == 0 {
			r.parseAndIndexTerm(entry, term)
		}
		cow.AddToCount(r.owner, &entry.podCountByNodeIndex, node.Index(), delta)
		if entry.podCountByNodeIndex.Len() == 0 {
			r.removeTerm(id, entry.indexLabel)
		}
	}
}

// parseAndIndexTerm lists term under its label with the fewest terms, so that a label common to
// many distinct terms does not make each pod with it test them all.
func (r *podAffinityRule) parseAndIndexTerm(entry *existingAntiAffinityTerm, term corev1.PodAffinityTerm) {
	entry.term, _ = parseTerm(term) // Set reports the error
	if entry.term == nil {
		return
	}
	countTerms := func(label labelOrNamespace) int {
		ids, _ := r.antiAffinityTermIDsByLabel.Get(label)
		return ids.Len()
	}
	entry.indexLabel = slices.MinFunc(entry.term.requiredLabelsAndNamespace, func(a, b labelOrNamespace) int { return countTerms(a) - countTerms(b) })
	r.antiAffinityTermIDsByLabel.EditOrAdd(r.owner, entry.indexLabel).Set(r.owner, entry.term.equivalenceKey, struct{}{})
}

func (r *podAffinityRule) removeTerm(id string, indexLabel labelOrNamespace) {
	r.existingAntiAffinityTerms.Delete(r.owner, id)
	ids := r.antiAffinityTermIDsByLabel.EditOrAdd(r.owner, indexLabel)
	ids.Delete(r.owner, id)
	if ids.Len() == 0 {
		r.antiAffinityTermIDsByLabel.Delete(r.owner, indexLabel)
	}
}

var podAffinityReasons = []placement.Reason{
	{},
	newUnresolvableRejection(CodePodAffinity, "node(s) did not match the pod's affinity"),
	newRejection(CodePodAntiAffinity, "node(s) did not match the pod's anti-affinity"),
	newRejection(CodeExistingAntiAffinity, "node(s) did not match the anti-affinity of other pods"),
}

func (r *podAffinityRule) Prepare(_ context.Context, a *placement.Attempt) (steps placement.Steps, err error) {
	c, pod := a.Cluster, a.Pod.Object
	affinity, antiAffinity := getRequiredPodAffinityTerms(pod)
	affinityTerms, err := parseTerms(pod, "podAffinity", affinity)
	if err != nil {
		return steps, err
	}
	antiAffinityTerms, err := parseTerms(pod, "podAntiAffinity", antiAffinity)
	if err != nil {
		return steps, err
	}
	constraints := r.appendAffinityConstraints(nil, c, pod, affinityTerms)
	for _, term := range antiAffinityTerms {
		constraints = append(constraints, domainConstraint{r.getMatchingPodCounter(c, term.topologyKey, term), forbidsPods, 2})
	}
	constraints = r.appendExistingAntiAffinity(constraints, c, pod)
	if len(constraints) == 0 {
		return steps, nil
	}
	steps = buildNodeIndexFilterSteps(podAffinityReasons, func(nodeIndex int) int {
		for _, constraint := range constraints {
			if !constraint.allowsNode(nodeIndex) {
				return constraint.reasonIndex
			}
		}
		return 0
	})
	steps.Pruning = buildAffinityPruning(constraints)
	steps.Slots = r.newSlotsStep(pod, antiAffinityTerms)
	r.addPreemptionSteps(&steps, a, affinityTerms, antiAffinityTerms)
	return steps, nil
}

// A domainConstraint tests the pod count in a node's domain.
type domainConstraint struct {
	counter     *domainPodCounter
	requirement domainRequirement
	reasonIndex int // in podAffinityReasons
}

type domainRequirement string

const (
	requiresPods          domainRequirement = "pods"
	requiresTopologyLabel domainRequirement = "label"
	forbidsPods           domainRequirement = "no pods"
)

func (d domainConstraint) allowsNode(nodeIndex int) bool {
	if d.requirement == requiresTopologyLabel {
		_, hasLabel := d.counter.getDomain(nodeIndex)
		return hasLabel
	}
	return d.counter.getPodCount(nodeIndex) > 0 == (d.requirement == requiresPods)
}

// findNodesInDomainsWithPods returns the nodes of the domains that have pods.
func (d domainConstraint) findNodesInDomainsWithPods(maxNodeCount int) (nodeIndexes []int, ok bool) {
	if d.counter.podCountByDomain.Len() > maxNodeCount {
		return nil, false
	}
	for domain := range d.counter.podCountByDomain.All() {
		members := d.counter.ListNodeIndexes(domain)
		if len(nodeIndexes)+len(members) > maxNodeCount {
			return nil, false
		}
		nodeIndexes = append(nodeIndexes, members...)
	}
	return nodeIndexes, true
}

func buildAffinityPruning(constraints []domainConstraint) *placement.Pruning {
	pruning, snapshotKey := new(placement.Pruning), keys.New()
	for _, constraint := range constraints {
		cacheKeySuffix := string(constraint.requirement) + strconv.Itoa(constraint.reasonIndex)
		pruning.Conditions = constraint.counter.appendPruningCondition(pruning.Conditions, cacheKeySuffix, constraint.allowsNode)
		snapshotKey = snapshotKey.AppendStrings(constraint.counter.cacheKey, cacheKeySuffix)
		if constraint.requirement == requiresPods && pruning.Candidates == nil {
			pruning.Candidates = constraint.findNodesInDomainsWithPods
		}
	}
	pruning.SnapshotCacheKey = snapshotKey.String()
	return pruning
}

// getMatchingPodCounter counts the pods that match all terms.
func (r *podAffinityRule) getMatchingPodCounter(c *placement.Cluster, topologyKey string, terms ...*podAffinityTerm) *domainPodCounter {
	key := keys.New().AppendStrings(topologyKey)
	for _, term := range terms {
		key = key.AppendStrings(term.equivalenceKey)
	}
	matcher := r.termMatcher // A change to the namespaces clears the counters.
	return r.matchingPodCounters.getOrBuildPodCounter(c, key.String(), topologyKey, terms[0].onlyNamespace, terms[0].selector, func(other *corev1.Pod, _ *placement.Node) bool {
		return matcher.matchesNamespace(terms[0], other.Namespace) && matcher.matchesAllTerms(other, terms[1:]...)
	})
}

// appendAffinityConstraints requires, for each term, a domain with a pod that matches all
// terms. If no existing pod does and pod does, any domain suffices.
func (r *podAffinityRule) appendAffinityConstraints(constraints []domainConstraint, c *placement.Cluster, pod *corev1.Pod, terms []*podAffinityTerm) []domainConstraint {
	var counters []*domainPodCounter
	for _, term := range terms {
		counters = append(counters, r.getMatchingPodCounter(c, term.topologyKey, terms...))
	}
	requirement := requiresPods
	if !slices.ContainsFunc(counters, func(counter *domainPodCounter) bool { return counter.totalPodCount > 0 }) && r.termMatcher.matchesAllTerms(pod, terms...) {
		requirement = requiresTopologyLabel
	}
	for _, counter := range counters {
		constraints = append(constraints, domainConstraint{counter, requirement, 1})
	}
	return constraints
}

// appendExistingAntiAffinity forbids the domains of the existing pods that have an
// anti-affinity term that matches pod.
func (r *podAffinityRule) appendExistingAntiAffinity(constraints []domainConstraint, c *placement.Cluster, pod *corev1.Pod) []domainConstraint {
	if r.antiAffinityTermIDsByLabel.Len() == 0 {
		return constraints
	}
	start := len(constraints)
	for label := range iterateLabelIndexKeys(pod) {
		ids, _ := r.antiAffinityTermIDsByLabel.Get(label)
		for id := range ids.All() {
			if entry, _ := r.existingAntiAffinityTerms.Get(id); r.termMatcher.matchesAllTerms(pod, entry.term) {
				constraints = append(constraints, domainConstraint{r.getPodsWithTermCounter(c, entry), forbidsPods, 3})
			}
		}
	}
	// A fixed order gives replicas equal keys.
	slices.SortFunc(constraints[start:], func(a, b domainConstraint) int { return strings.Compare(a.counter.cacheKey, b.counter.cacheKey) })
	return constraints
}

func (r *podAffinityRule) getPodsWithTermCounter(c *placement.Cluster, entry existingAntiAffinityTerm) *domainPodCounter {
	if counter, ok := r.podsWithTermCounters.countersByKey.Get(entry.term.equivalenceKey); ok {
		return counter
	}
	counter := r.podsWithTermCounters.newCounter(c, entry.term.equivalenceKey, entry.term.topologyKey)
	for index, podCount := range entry.podCountByNodeIndex.All() {
		counter.addPods(c.NodeAt(index), podCount)
	}
	if entry.podCountByNodeIndex.Len() >= minPodsForCachedCounter {
		r.podsWithTermCounters.storeCounter(counter)
	}
	return counter
}
