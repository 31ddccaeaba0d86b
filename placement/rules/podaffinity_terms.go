package rules

import (
	"fmt"
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/keys"
)

// A podAffinityTerm is a parsed term of inter-pod affinity or anti-affinity.
type podAffinityTerm struct {
	equivalenceKey             string // equal for terms that are equal after resolveTerm
	requiredLabelsAndNamespace []labelOrNamespace
	topologyKey                string
	selector                   labels.Selector
	namespaces                 []string
	namespaceSelector          labels.Selector
	onlyNamespace              string // empty unless the term selects exactly one
}

func getRequiredPodAffinityTerms(pod *corev1.Pod) (affinity, antiAffinity []corev1.PodAffinityTerm) {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		affinity = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		antiAffinity = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return affinity, antiAffinity
}

// resolveTerm returns term with the namespace and label values of pod filled in.
func resolveTerm(term corev1.PodAffinityTerm, pod *corev1.Pod) corev1.PodAffinityTerm {
	if len(term.Namespaces) == 0 && term.NamespaceSelector == nil {
		term.Namespaces = []string{pod.Namespace}
	}
	// The API server merges these keys into the selector when the pod is created. Later
	// label changes do not affect the selector.
	listUnmergedKeys := func(keys []string) []string {
		return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
			return term.LabelSelector != nil &&
				slices.ContainsFunc(term.LabelSelector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool { return r.Key == key })
		})
	}
	match, mismatch := listUnmergedKeys(term.MatchLabelKeys), listUnmergedKeys(term.MismatchLabelKeys)
	term.LabelSelector = addPodLabelRequirements(term.LabelSelector, pod.Labels, match, metav1.LabelSelectorOpIn)
	term.LabelSelector = addPodLabelRequirements(term.LabelSelector, pod.Labels, mismatch, metav1.LabelSelectorOpNotIn)
	term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil
	return term
}

func encodeTerm(term corev1.PodAffinityTerm) string {
	encoded, _ := term.Marshal() // no field of PodAffinityTerm can fail to marshal
	return string(encoded)
}

func parseTerm(term corev1.PodAffinityTerm) (*podAffinityTerm, error) {
	if term.TopologyKey == "" {
		return nil, fmt.Errorf("topologyKey: must not be empty")
	}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	if err != nil {
		return nil, fmt.Errorf("labelSelector: %w", err)
	}
	namespaceSelector, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector)
	if err != nil {
		return nil, fmt.Errorf("namespaceSelector: %w", err)
	}
	onlyNamespace := ""
	if len(term.Namespaces) == 1 && term.NamespaceSelector == nil {
		onlyNamespace = term.Namespaces[0]
	}
	return &podAffinityTerm{encodeTerm(term), listRequiredLabelsAndNamespace(onlyNamespace, selector), term.TopologyKey, selector, term.Namespaces, namespaceSelector, onlyNamespace}, nil
}

func parseTerms(pod *corev1.Pod, affinityFieldName string, terms []corev1.PodAffinityTerm) (parsedTerms []*podAffinityTerm, err error) {
	for i, term := range terms {
		t, err := parseTerm(resolveTerm(term, pod))
		if err != nil {
			return nil, fmt.Errorf("spec.affinity.%s.requiredDuringSchedulingIgnoredDuringExecution[%d].%w", affinityFieldName, i, err)
		}
		parsedTerms = append(parsedTerms, t)
	}
	return parsedTerms, nil
}

// A labelOrNamespace is a label with its value, or a namespace with an empty key.
type labelOrNamespace struct{ key, value string }

// listRequiredLabelsAndNamespace returns the labels that every pod matching selector has, and then
// namespace unless it is empty. If there is neither, it returns only the zero labelOrNamespace.
func listRequiredLabelsAndNamespace(namespace string, selector labels.Selector) (labelsAndNamespace []labelOrNamespace) {
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		isEquality := requirement.Operator() == selection.Equals || requirement.Operator() == selection.In
		if values := requirement.ValuesUnsorted(); isEquality && len(values) == 1 {
			labelsAndNamespace = append(labelsAndNamespace, labelOrNamespace{requirement.Key(), values[0]})
		}
	}
	if labelsAndNamespace == nil || namespace != "" {
		return append(labelsAndNamespace, labelOrNamespace{value: namespace})
	}
	return labelsAndNamespace
}

// iterateLabelIndexKeys yields the zero labelOrNamespace, and the namespace and labels of pod.
func iterateLabelIndexKeys(pod *corev1.Pod) iter.Seq[labelOrNamespace] {
	return func(yield func(labelOrNamespace) bool) {
		if !yield(labelOrNamespace{}) || pod.Namespace != "" && !yield(labelOrNamespace{value: pod.Namespace}) {
			return
		}
		for key, value := range pod.Labels {
			if key != "" && !yield(labelOrNamespace{key, value}) {
				return
			}
		}
	}
}

// appendLabelSelectorKey distinguishes the selectors of everything and of nothing, which
// have the same text.
func appendLabelSelectorKey(key keys.Key, selector labels.Selector) keys.Key {
	return key.AppendBools(selector.Empty()).AppendStrings(selector.String())
}

// A podAffinityTermMatcher has the namespace labels with which terms select pods.
type podAffinityTermMatcher struct {
	labelsByNamespace cow.Map[string, labels.Set]
}

func (m *podAffinityTermMatcher) matchesNamespace(t *podAffinityTerm, namespace string) bool {
	if slices.Contains(t.namespaces, namespace) {
		return true
	}
	if _, isSelectable := t.namespaceSelector.Requirements(); !isSelectable {
		return false
	}
	namespaceLabels, ok := m.labelsByNamespace.Get(namespace)
	if !ok {
		namespaceLabels = labels.Set{corev1.LabelMetadataName: namespace} // every namespace has this label
	}
	return t.namespaceSelector.Matches(namespaceLabels)
}

func (m *podAffinityTermMatcher) matchesAllTerms(pod *corev1.Pod, terms ...*podAffinityTerm) bool {
	return !slices.ContainsFunc(terms, func(t *podAffinityTerm) bool {
		return !m.matchesNamespace(t, pod.Namespace) || !t.selector.Matches(labels.Set(pod.Labels))
	})
}
