package placement

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/document"
)

// The providers that package rules registers. DefaultProvider supplies the defaults of
// a configuration.
const (
	DefaultProvider           = "DefaultProvider"
	ClusterAutoscalerProvider = "ClusterAutoscalerProvider"
)

func decodeStrictly(data []byte, destination any) error {
	unknownFieldErrors, err := document.Unmarshal(data, destination)
	return errors.Join(append(unknownFieldErrors, err)...)
}

// A Registry stores predicates, priorities and providers by name, in three separate
// namespaces, and compiles selections of them into Profiles. A priority is a rule's
// score, and a predicate is all its other steps. Rules run in registration order,
// except that a rule runs after its [Definition.RunsAfter].
//
// A name has at least two letters, digits or inner hyphens. Registering a name twice is
// an error, except through [Registry.Replacing]. Listing and compiling are safe for
// concurrent use while no goroutine registers. The zero value is not usable: call
// [NewRegistry].
type Registry struct {
	*registryTables
	allowsReplacement bool
}

type registryTables struct {
	features            featuregate.Features
	predicatesByName    map[string][]*registeredRule // several for an alias such as GeneralPredicates
	prioritiesByName    map[string]weightedPriority
	providersByName     map[string]algorithmProvider
	mandatoryPredicates sets.Set[string]
	hooks               functionHooks
	registrationCount   int
}

// A registeredRule is immutable, and its address identifies it.
type registeredRule struct {
	Definition
	defaultArgs       json.RawMessage // the default if a profile has no arguments for the rule
	registrationOrder int
}

type weightedPriority struct {
	*registeredRule
	weight int64
}

type algorithmProvider struct{ predicates, priorities sets.Set[string] }

// NewRegistry returns an empty registry that passes features to its rules. Package
// rules provides one with the standard rules.
func NewRegistry(features featuregate.Features) *Registry {
	return &Registry{registryTables: &registryTables{
		features:            features,
		predicatesByName:    map[string][]*registeredRule{},
		prioritiesByName:    map[string]weightedPriority{},
		providersByName:     map[string]algorithmProvider{},
		mandatoryPredicates: sets.New[string](),
	}}
}

// Clone returns an independent copy.
func (r *Registry) Clone() *Registry {
	t := *r.registryTables
	t.predicatesByName = maps.Clone(t.predicatesByName)
	t.prioritiesByName = maps.Clone(t.prioritiesByName)
	t.mandatoryPredicates = t.mandatoryPredicates.Clone()
	t.providersByName = map[string]algorithmProvider{}
	for name, p := range r.providersByName {
		t.providersByName[name] = algorithmProvider{p.predicates.Clone(), p.priorities.Clone()}
	}
	return &Registry{registryTables: &t}
}

// Replacing returns a view of r through which registering replaces an entry of
// the same name. A mandatory predicate stays mandatory.
func (r *Registry) Replacing() *Registry {
	return &Registry{registryTables: r.registryTables, allowsReplacement: true}
}

var validNamePattern = regexp.MustCompile(`^[a-zA-Z0-9][-a-zA-Z0-9]*[a-zA-Z0-9]$`)

func validateNameSyntax(kind, name string) error {
	if !validNamePattern.MatchString(name) {
		return fmt.Errorf("%s %q: a name has at least two letters, digits or inner hyphens", kind, name)
	}
	return nil
}

// validateNameSyntaxAndAvailability returns an error unless name may be registered in table.
func validateNameSyntaxAndAvailability[V any](r *Registry, table map[string]V, kind, name string) error {
	if _, isRegistered := table[name]; isRegistered && !r.allowsReplacement {
		return fmt.Errorf("%s %q is already registered", kind, name)
	}
	return validateNameSyntax(kind, name)
}

// RegisterRule registers a rule as a predicate and, if it has a weight, as a
// priority. A profile that names both gets one instance of it.
func (r *Registry) RegisterRule(d Definition) error {
	return r.registerDefinition(d, true, d.Weight != 0)
}

func (r *Registry) registerDefinition(d Definition, asPredicate, asPriority bool) error {
	errs := []error{d.validateWatches()}
	if d.New == nil {
		errs = append(errs, fmt.Errorf("rule %q has no function: Definition.New is nil", d.Name))
	}
	if asPredicate {
		errs = append(errs, validateNameSyntaxAndAvailability(r, r.predicatesByName, "predicate", d.Name))
	}
	if asPriority {
		errs = append(errs, validateNameSyntaxAndAvailability(r, r.prioritiesByName, "priority", d.Name), validateWeight(d.Name, d.Weight))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if asPredicate && d.Watches == nil {
		d.Watches = r.ListWatchedResources(d.Name)
	}
	d.DependsOn = slices.Clone(d.DependsOn)
	d.RunsAfter = slices.Clone(d.RunsAfter)
	d.Watches = slices.Clone(d.Watches)
	r.registrationCount++
	registered := &registeredRule{Definition: d, registrationOrder: r.registrationCount}
	if asPredicate {
		r.predicatesByName[d.Name] = []*registeredRule{registered}
	}
	if asPriority {
		r.prioritiesByName[d.Name] = weightedPriority{registered, d.Weight}
	}
	return nil
}

// RegisterPredicateAlias registers name as an alias for one or several predicates.
func (r *Registry) RegisterPredicateAlias(name string, predicates ...string) error {
	var aliasedRules []*registeredRule
	errs := []error{validateNameSyntaxAndAvailability(r, r.predicatesByName, "predicate", name)}
	for _, key := range predicates {
		if !r.IsFitPredicateRegistered(key) {
			errs = append(errs, newNotRegisteredError("predicate", key))
		}
		aliasedRules = append(aliasedRules, r.predicatesByName[key]...)
	}
	err := errors.Join(errs...)
	if err == nil {
		r.predicatesByName[name] = aliasedRules
	}
	return err
}

// RegisterPriorityAlias registers name as an alias, with weight 1, for priorityName. If argsJSON is
// not empty, name refers to a separate instance of the rule.
func (r *Registry) RegisterPriorityAlias(name, priorityName, argsJSON string) error {
	p, ok := r.prioritiesByName[priorityName]
	if !ok {
		return newNotRegisteredError("priority", priorityName)
	}
	if err := validateNameSyntaxAndAvailability(r, r.prioritiesByName, "priority", name); err != nil {
		return err
	}
	if argsJSON != "" {
		r.registrationCount++
		p.registeredRule = &registeredRule{Definition: p.Definition, defaultArgs: []byte(argsJSON), registrationOrder: r.registrationCount}
		p.Name = name
	}
	r.prioritiesByName[name] = weightedPriority{p.registeredRule, 1}
	return nil
}

func newNotRegisteredError(kind, name string) error {
	return fmt.Errorf("%s %q is unknown or not implemented", kind, name)
}

// RemoveFitPredicate removes the named predicate, even a mandatory one, if it exists.
// Providers keep its key, and fail to compile until that is removed too.
func (r *Registry) RemoveFitPredicate(name string) error {
	delete(r.predicatesByName, name)
	r.mandatoryPredicates.Delete(name)
	return validateNameSyntax("predicate", name)
}

// IsFitPredicateRegistered reports whether there is a predicate of that name.
func (r *Registry) IsFitPredicateRegistered(name string) bool {
	_, ok := r.predicatesByName[name]
	return ok
}

// IsPriorityFunctionRegistered reports whether there is a priority of that name.
func (r *Registry) IsPriorityFunctionRegistered(name string) bool {
	_, ok := r.prioritiesByName[name]
	return ok
}

// ListRegisteredFitPredicates returns the names of the predicates, sorted.
func (r *Registry) ListRegisteredFitPredicates() []string {
	return slices.Sorted(maps.Keys(r.predicatesByName))
}

// ListRegisteredPriorityFunctions returns the names of the priorities, sorted.
func (r *Registry) ListRegisteredPriorityFunctions() []string {
	return slices.Sorted(maps.Keys(r.prioritiesByName))
}
