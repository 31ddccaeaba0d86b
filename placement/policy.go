package placement

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Policy is the configuration file that kube-scheduler had before the
// scheduling framework. Its scores of 0 to 10 are multiplied by ten.
type Policy struct {
	metav1.TypeMeta `json:",inline"`
	// Predicates and Priorities default to those of DefaultProvider if they are nil.
	// The last entry with a given name takes effect. NodeUnschedulable is always
	// enabled.
	Predicates []PredicatePolicy `json:"predicates"`
	Priorities []PriorityPolicy  `json:"priorities"`
	// HardPodAffinitySymmetricWeight is 0, or from 1 to 100. It has no effect,
	// since inter-pod affinity is not scored.
	HardPodAffinitySymmetricWeight int32 `json:"hardPodAffinitySymmetricWeight,omitempty"`
	// Extenders must be empty, since they need network access.
	Extenders []json.RawMessage `json:"extenders,omitempty"`
}

// A PredicatePolicy names a registered predicate, or defines one by Argument.
type PredicatePolicy struct {
	Name     string             `json:"name"`
	Argument *PredicateArgument `json:"argument,omitempty"`
}

// A PredicateArgument has exactly one of its fields set.
type PredicateArgument struct {
	ServiceAffinity *ServiceAffinity `json:"serviceAffinity,omitempty"`
	LabelsPresence  *LabelsPresence  `json:"labelsPresence,omitempty"`
}

// A PriorityPolicy sets the weight of a registered priority, or of one defined by
// Argument.
type PriorityPolicy struct {
	Name     string            `json:"name"`
	Weight   int64             `json:"weight"`
	Argument *PriorityArgument `json:"argument,omitempty"`
}

// A PriorityArgument has exactly one of its fields set.
type PriorityArgument struct {
	ServiceAntiAffinity *ServiceAntiAffinity `json:"serviceAntiAffinity,omitempty"`
	LabelPreference     *LabelPreference     `json:"labelPreference,omitempty"`
}

// LabelsPresence accepts nodes that have all of Labels or, if Presence is false, none
// of them. Values are ignored.
type LabelsPresence struct {
	Labels   []string `json:"labels"`
	Presence bool     `json:"presence"`
}

// LabelPreference gives the best score to nodes that have the label or, if
// Presence is false, that lack it.
type LabelPreference struct {
	Label    string `json:"label"`
	Presence bool   `json:"presence"`
}

// RegisterCustomFitPredicate registers the predicate that p defines. If p.Argument is
// nil, p.Name must be a registered predicate.
func (r *Registry) RegisterCustomFitPredicate(p PredicatePolicy) error {
	d := Definition{Name: p.Name}
	switch arg := p.Argument; {
	case arg == nil && r.IsFitPredicateRegistered(p.Name):
		return nil
	case arg == nil:
		return newNotRegisteredError("predicate", p.Name)
	case (arg.ServiceAffinity == nil) == (arg.LabelsPresence == nil):
		return fmt.Errorf("predicate %q: argument: set exactly one of serviceAffinity and labelsPresence", p.Name)
	case arg.ServiceAffinity != nil:
		d.New = arg.ServiceAffinity.newConstructor()
	default:
		d.New = arg.LabelsPresence.newConstructor()
	}
	return r.registerDefinition(d, true, false)
}

// RegisterCustomPriorityFunction registers the priority that p defines. If p.Argument
// is nil, it changes the weight of a registered priority.
func (r *Registry) RegisterCustomPriorityFunction(p PriorityPolicy) error {
	d := Definition{Name: p.Name, Weight: p.Weight}
	switch arg := p.Argument; {
	case arg == nil && r.IsPriorityFunctionRegistered(p.Name):
		err := validateWeight(p.Name, p.Weight)
		if err == nil {
			r.prioritiesByName[p.Name] = weightedPriority{r.prioritiesByName[p.Name].registeredRule, p.Weight}
		}
		return err
	case arg == nil:
		return newNotRegisteredError("priority", p.Name)
	case (arg.ServiceAntiAffinity == nil) == (arg.LabelPreference == nil):
		return fmt.Errorf("priority %q: argument: set exactly one of serviceAntiAffinity and labelPreference", p.Name)
	case arg.ServiceAntiAffinity != nil:
		d.New = arg.ServiceAntiAffinity.newConstructor()
	default:
		d.New = arg.LabelPreference.newConstructor()
	}
	return r.registerDefinition(d, false, true)
}

// CompilePolicy compiles policy, and returns all of its errors joined. The rules that
// policy defines exist only in the profile: the registry is not modified.
func (r *Registry) CompilePolicy(policy Policy) (*Profile, error) {
	policyRegistry := r.Clone().Replacing()
	selection, err := r.getProviderSelection(DefaultProvider)
	if policy.Predicates != nil && policy.Priorities != nil {
		err = nil // DefaultProvider is not used
	}
	errs := []error{err}
	if policy.Predicates != nil {
		// kube-scheduler rejected cordoned nodes under every Policy.
		selection.Predicates = slices.DeleteFunc(selection.Predicates, func(name string) bool { return name != "NodeUnschedulable" })
	}
	for _, p := range policy.Predicates {
		err := policyRegistry.RegisterCustomFitPredicate(p)
		errs = append(errs, err)
		if err == nil {
			selection.Predicates = append(selection.Predicates, p.Name)
		}
	}
	if policy.Priorities != nil {
		clear(selection.Priorities)
	}
	for _, p := range policy.Priorities {
		err := policyRegistry.RegisterCustomPriorityFunction(p)
		errs = append(errs, err)
		if err == nil {
			selection.Priorities[p.Name] = p.Weight
		}
	}
	if weight := policy.HardPodAffinitySymmetricWeight; weight < 0 || weight > 100 {
		errs = append(errs, fmt.Errorf("hardPodAffinitySymmetricWeight: %d is not from 1 to 100", weight))
	}
	if len(policy.Extenders) > 0 {
		errs = append(errs, errExtendersNotImplemented)
	}
	profile, err := policyRegistry.Compile(selection)
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	if policy.HardPodAffinitySymmetricWeight != 0 {
		profile.warnings = []string{"hardPodAffinitySymmetricWeight has no effect: inter-pod affinity is not scored"}
	}
	return profile, nil
}

var errExtendersNotImplemented = errors.New("extenders: not implemented, since a simulation has no network access")

// newPodIndependentRuleConstructor returns the Definition.New of a rule that does not read the
// pod.
func newPodIndependentRuleConstructor(buildSteps func(*Cluster) Steps) func(Setup) (Rule, error) {
	return func(Setup) (Rule, error) {
		return RuleFunc(func(_ context.Context, a *Attempt) (Steps, error) { return buildSteps(a.Cluster), nil }), nil
	}
}

func (l LabelsPresence) newConstructor() func(Setup) (Rule, error) {
	keys := append([]string(nil), l.Labels...)
	rejection := Reason{Code: CodeLabelsPresence, Detail: Text("node(s) did not have the required labels, or had a forbidden one"), Unresolvable: true}
	return newPodIndependentRuleConstructor(func(c *Cluster) Steps {
		return Steps{Key: ".", Alike: func() *Partition { return c.PartitionByLabels(keys...) }, Filter: func(node *Node) Reason {
			for _, key := range keys {
				if _, has := node.Object.Labels[key]; has != l.Presence {
					return rejection
				}
			}
			return Reason{}
		}}
	})
}

func (l LabelPreference) newConstructor() func(Setup) (Rule, error) {
	return newPodIndependentRuleConstructor(func(c *Cluster) Steps {
		return Steps{Key: ".", Alike: func() *Partition { return c.PartitionByLabels(l.Label) }, Score: func(node *Node) int64 {
			if _, has := node.Object.Labels[l.Label]; has == l.Presence {
				return MaxScore
			}
			return 0
		}}
	})
}
