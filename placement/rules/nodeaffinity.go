package rules

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/placement"
)

type parsedNodeAffinity struct {
	nodeSelectorLabels map[string]string
	required           *nodeaffinity.NodeSelector
	preferred          *nodeaffinity.PreferredSchedulingTerms
	requiredTerms      []corev1.NodeSelectorTerm
	labelKeys          []string // every label key that it reads
	usesMatchFields    bool
}

// nodeAffinityRule enforces node selectors and node affinity.
type nodeAffinityRule struct {
	addedAffinity *parsedNodeAffinity // the profile's addedAffinity
	cache         stepsCache
}

func newNodeAffinityRule(setup placement.Setup) (placement.Rule, error) {
	var args schedulerconfig.NodeAffinityArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	added, err := parseNodeAffinity(nil, args.AddedAffinity, field.NewPath("addedAffinity"))
	return &nodeAffinityRule{addedAffinity: added}, err
}

func (r *nodeAffinityRule) Fork() placement.Rule {
	return &nodeAffinityRule{addedAffinity: r.addedAffinity}
}

func (r *nodeAffinityRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	c, pod := a.Cluster, a.Pod
	steps, err := r.cache.getOrBuild(appendPodNodeAffinityKey(r.cache.keyBuffer[:0], pod), func() (placement.Steps, error) { return r.addedAffinity.buildCombinedNodeAffinitySteps(c, pod) })
	if err == nil {
		steps.Pruning = r.addPruningExceptions(steps.Pruning, c, pod.Object)
	}
	return steps, err
}

func getNodeAffinity(pod *corev1.Pod) *corev1.NodeAffinity {
	if pod.Spec.Affinity == nil {
		return nil
	}
	return pod.Spec.Affinity.NodeAffinity
}

// getRequiredNodeAffinity is getNodeAffinity without the preferred terms.
func getRequiredNodeAffinity(pod *corev1.Pod) *corev1.NodeAffinity {
	affinity := getNodeAffinity(pod)
	if affinity == nil || affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: affinity.RequiredDuringSchedulingIgnoredDuringExecution}
}

func parsePodNodeAffinity(pod *corev1.Pod) (*parsedNodeAffinity, error) {
	return parseNodeAffinity(pod.Spec.NodeSelector, getNodeAffinity(pod), field.NewPath("spec", "affinity", "nodeAffinity"))
}

func parseNodeAffinity(selector map[string]string, affinity *corev1.NodeAffinity, path *field.Path) (*parsedNodeAffinity, error) {
	p := &parsedNodeAffinity{nodeSelectorLabels: selector, labelKeys: slices.Collect(maps.Keys(selector))}
	if affinity == nil {
		return p, nil
	}
	var requiredErr, preferredErr error
	if required := affinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		p.required, requiredErr = nodeaffinity.NewNodeSelector(required, field.WithPath(path.Child("requiredDuringSchedulingIgnoredDuringExecution")))
		p.requiredTerms = required.NodeSelectorTerms
		for _, term := range required.NodeSelectorTerms {
			p.recordLabelKeysAndMatchFields(term)
		}
	}
	if preferred := affinity.PreferredDuringSchedulingIgnoredDuringExecution; len(preferred) > 0 {
		path := path.Child("preferredDuringSchedulingIgnoredDuringExecution")
		p.preferred, preferredErr = nodeaffinity.NewPreferredSchedulingTerms(preferred, field.WithPath(path))
		for i, term := range preferred {
			p.recordLabelKeysAndMatchFields(term.Preference)
			if term.Weight < 0 {
				preferredErr = errors.Join(preferredErr, field.Invalid(path.Index(i).Child("weight"), term.Weight, "must not be negative"))
			}
		}
	}
	return p, errors.Join(requiredErr, preferredErr)
}

// parseNodeSelector parses the node selector of a volume or of an allocated claim.
func parseNodeSelector(selector *corev1.NodeSelector) (*parsedNodeAffinity, error) {
	required, err := nodeaffinity.NewNodeSelector(selector)
	p := &parsedNodeAffinity{required: required, requiredTerms: selector.NodeSelectorTerms}
	for _, term := range selector.NodeSelectorTerms {
		p.recordLabelKeysAndMatchFields(term)
	}
	return p, err
}

// newCandidatePruning returns a Pruning whose Candidates include every node that matches the node
// selector and required terms of p.
func (p *parsedNodeAffinity) newCandidatePruning(c *placement.Cluster) *placement.Pruning {
	return &placement.Pruning{Candidates: func(limit int) ([]int, bool) { return candidateNodeFinder{c, limit}.findForSelectorAndRequiredTerms(p) }}
}

func (p *parsedNodeAffinity) recordLabelKeysAndMatchFields(term corev1.NodeSelectorTerm) {
	for _, requirement := range term.MatchExpressions {
		p.labelKeys = append(p.labelKeys, requirement.Key)
	}
	p.usesMatchFields = p.usesMatchFields || len(term.MatchFields) > 0
}

func (p *parsedNodeAffinity) hasSelectorOrRequiredTerms() bool {
	return len(p.nodeSelectorLabels) > 0 || p.required != nil
}

func (p *parsedNodeAffinity) matchesNode(node *corev1.Node) bool {
	for key, required := range p.nodeSelectorLabels {
		if value, ok := node.Labels[key]; !ok || value != required {
			return false
		}
	}
	if p.required == nil {
		return true
	}
	// Match allocates a field map on every call if the node has a name.
	if !p.usesMatchFields {
		return p.required.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: node.Labels}})
	}
	for _, term := range p.requiredTerms {
		if matchesFieldRequirements(term.MatchFields, node) {
			return len(term.MatchFields) > 0 && len(term.MatchExpressions) == 0 || p.required.Match(node)
		}
	}
	return false
}

// matchesFieldRequirements takes valid requirements, which have the operator In or NotIn and one value.
func matchesFieldRequirements(requirements []corev1.NodeSelectorRequirement, node *corev1.Node) bool {
	for _, requirement := range requirements {
		fieldValue := ""
		if requirement.Key == metav1.ObjectNameField {
			fieldValue = node.Name
		}
		if isEqual := fieldValue == requirement.Values[0]; isEqual != (requirement.Operator == corev1.NodeSelectorOpIn) {
			return false
		}
	}
	return true
}

func (p *parsedNodeAffinity) scoreNode(node *corev1.Node) int64 {
	if p.preferred == nil {
		return 0
	}
	return p.preferred.Score(node)
}

// appendPodNodeAffinityKey appends the node selector and node affinity of pod to key.
func appendPodNodeAffinityKey(key keys.Key, pod *placement.Pod) keys.Key {
	return appendSelectorAndAffinityKey(key, pod.Object.Spec.NodeSelector, getNodeAffinity(pod.Object))
}

func appendSelectorAndAffinityKey(key keys.Key, selector map[string]string, affinity *corev1.NodeAffinity) keys.Key {
	names := make([]string, 0, 8)
	for name := range selector {
		names = append(names, name)
	}
	slices.Sort(names)
	key = key.AppendInts(int64(len(names)))
	for _, name := range names {
		key = key.AppendStrings(name, selector[name])
	}
	if affinity != nil {
		start := len(key)
		key = append(key, make(keys.Key, affinity.Size())...)
		_, _ = affinity.MarshalToSizedBuffer(key[start:]) // no field of NodeAffinity can fail to marshal
	}
	return key
}

// buildCombinedNodeAffinitySteps enforces the node selector and required affinity of pod together with the
// profile's addedAffinity, and scores the preferred affinity of both.
func (p *parsedNodeAffinity) buildCombinedNodeAffinitySteps(c *placement.Cluster, pod *placement.Pod) (steps placement.Steps, err error) {
	addedAffinity := p
	podNodeAffinity, err := parsePodNodeAffinity(pod.Object)
	if err != nil {
		return steps, err
	}
	if !podNodeAffinity.usesMatchFields && !addedAffinity.usesMatchFields {
		steps.Alike = func() *placement.Partition {
			return c.PartitionByLabels(slices.Concat(podNodeAffinity.labelKeys, addedAffinity.labelKeys)...)
		}
	}
	if podNodeAffinity.hasSelectorOrRequiredTerms() || addedAffinity.hasSelectorOrRequiredTerms() {
		steps.Filter = func(node *placement.Node) (rejection placement.Reason) {
			if !addedAffinity.matchesNode(node.Object) {
				rejection = newUnresolvableRejection(CodeEnforcedNodeAffinity, "node(s) did not match the profile's node affinity")
			} else if !podNodeAffinity.matchesNode(node.Object) {
				rejection = newUnresolvableRejection(CodeNodeAffinity, "node(s) did not match the pod's node affinity or selector")
			}
			return rejection
		}
	}
	if podNodeAffinity.hasSelectorOrRequiredTerms() && !addedAffinity.hasSelectorOrRequiredTerms() { // the other nodes must have one Reason
		steps.Pruning = podNodeAffinity.newCandidatePruning(c)
	}
	if podNodeAffinity.preferred != nil || addedAffinity.preferred != nil {
		steps.Scale = placement.HighestIsBest
		steps.Score = func(node *placement.Node) int64 {
			return podNodeAffinity.scoreNode(node.Object) + addedAffinity.scoreNode(node.Object)
		}
	}
	return steps, nil
}
