package reservation

import (
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
)

// reservationAffinity is a decoded AnnotationAffinity. The zero value matches
// every reservation and tolerates no taint.
type reservationAffinity struct {
	reservationName     string
	selector            labels.Requirements
	terms               []selectorTerm
	hasRequiredAffinity bool
	tolerations         []corev1.Toleration
}

// A selectorTerm is a node selector term in which metadata.name is the
// reservation's name.
type selectorTerm struct {
	labelRequirements labels.Requirements
	nameRequirements  []corev1.NodeSelectorRequirement
}

type affinityJSON struct {
	Name     string            `json:"name"`
	Selector map[string]string `json:"reservationSelector"`
	Required *struct {
		Terms []corev1.NodeSelectorTerm `json:"reservationSelectorTerms"`
	} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
	Tolerations []corev1.Toleration `json:"tolerations"`
}

func parseAffinity(pod *corev1.Pod) (reservationAffinity, error) {
	input, err := parseAnnotation[affinityJSON](pod.Annotations, AnnotationAffinity)
	if err != nil {
		return reservationAffinity{}, err
	}
	a := reservationAffinity{reservationName: input.Name, tolerations: input.Tolerations, hasRequiredAffinity: input.Required != nil}
	a.selector, _ = labels.SelectorFromValidatedSet(input.Selector).Requirements()
	if a.hasRequiredAffinity {
		for i, input := range input.Required.Terms {
			t, err := parseSelectorTerm(input)
			if err != nil {
				return reservationAffinity{}, wrapAnnotationError(AnnotationAffinity, fmt.Errorf("reservationSelectorTerms[%d]: %w", i, err))
			}
			a.terms = append(a.terms, t)
		}
	}
	return a, nil
}

func parseSelectorTerm(input corev1.NodeSelectorTerm) (selectorTerm, error) {
	operators := map[corev1.NodeSelectorOperator]selection.Operator{
		corev1.NodeSelectorOpIn: selection.In, corev1.NodeSelectorOpNotIn: selection.NotIn,
		corev1.NodeSelectorOpExists: selection.Exists, corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
		corev1.NodeSelectorOpGt: selection.GreaterThan, corev1.NodeSelectorOpLt: selection.LessThan,
	}
	t := selectorTerm{nameRequirements: input.MatchFields}
	for i, e := range input.MatchExpressions {
		operator, ok := operators[e.Operator]
		if !ok {
			return t, fmt.Errorf("matchExpressions[%d]: unknown operator %q", i, e.Operator)
		}
		r, err := labels.NewRequirement(e.Key, operator, e.Values)
		if err != nil {
			return t, fmt.Errorf("matchExpressions[%d]: %w", i, err)
		}
		t.labelRequirements = append(t.labelRequirements, *r)
	}
	for i, e := range t.nameRequirements {
		if e.Key != metav1.ObjectNameField || e.Operator != corev1.NodeSelectorOpIn && e.Operator != corev1.NodeSelectorOpNotIn {
			return t, fmt.Errorf("matchFields takes only %s with In or NotIn, but matchFields[%d] has %q with %q", metav1.ObjectNameField, i, e.Key, e.Operator)
		}
	}
	return t, nil
}

// matchesSelectors matches a against the labels of node, overridden by those of
// r.
func (a *reservationAffinity) matchesSelectors(r *Reservation, node Node) bool {
	if a.reservationName != "" || len(a.selector) == 0 && !a.hasRequiredAffinity {
		return true
	}
	nodeLabels := node.Labels()
	return matchesLabels(a.selector, r.Labels, nodeLabels) && (!a.hasRequiredAffinity || slices.ContainsFunc(a.terms, func(t selectorTerm) bool {
		return len(t.labelRequirements)+len(t.nameRequirements) > 0 && matchesLabels(t.labelRequirements, r.Labels, nodeLabels) && t.allowsName(r.Name)
	}))
}

func (t selectorTerm) allowsName(name string) bool {
	return !slices.ContainsFunc(t.nameRequirements, func(e corev1.NodeSelectorRequirement) bool {
		return slices.Contains(e.Values, name) != (e.Operator == corev1.NodeSelectorOpIn)
	})
}

func (a *reservationAffinity) toleratesTaint(taint corev1.Taint) bool {
	return taint.Effect == corev1.TaintEffectPreferNoSchedule ||
		corev1helpers.TolerationsTolerateTaint(logr.Discard(), a.tolerations, &taint, false)
}
