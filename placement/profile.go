package placement

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement/internal/requirements"
)

// A Profile is a compiled selection of rules, weights and arguments. It is immutable:
// later changes to its registry do not affect it, and any number of clusters and
// goroutines may share it.
//
// A KubeSchedulerConfiguration with several profiles compiles to one Profile, in which
// a pod's spec.schedulerName selects the rules. The first profile is the default.
type Profile struct {
	features          featuregate.Features
	hooks             functionHooks
	ruleInstances     []ruleInstance // in execution order
	schedulerProfiles []schedulerProfile
	warnings          []string
}

// A ruleInstance is a rule with its arguments. Scheduler profiles share equal
// instances.
type ruleInstance struct {
	*registeredRule
	argsJSON []byte
}

// A schedulerProfile is the role of each rule instance under one scheduler name.
type schedulerProfile struct {
	index                int
	schedulerName        string
	rolesByInstance      []ruleRole
	enforcedRequirements requirements.Set
}

type ruleRole struct {
	isPredicate bool
	scoreWeight int64
}

// A Selection names the rules of a registry to enable.
type Selection struct {
	// Predicates are added to the mandatory ones.
	Predicates []string
	// Priorities maps names to weights. 0 selects the registered weight.
	Priorities map[string]int64
	// Args maps the names or aliases of rules to their arguments as JSON.
	Args map[string][]byte

	schedulerName string
}

// Warnings describes the settings of the configuration that have no effect.
func (p *Profile) Warnings() []string { return slices.Clone(p.warnings) }

// Predicates returns the rules that filter, in the order in which they run.
func (p *Profile) Predicates() []string {
	var names []string
	for i, role := range p.schedulerProfiles[0].rolesByInstance {
		if role.isPredicate {
			names = append(names, p.ruleInstances[i].Name)
		}
	}
	return names
}

// Priorities returns the rules that score, with their weights.
func (p *Profile) Priorities() map[string]int64 {
	weights := map[string]int64{}
	for i, role := range p.schedulerProfiles[0].rolesByInstance {
		if role.scoreWeight > 0 {
			weights[p.ruleInstances[i].Name] = role.scoreWeight
		}
	}
	return weights
}

func (p *Profile) getSchedulerProfileOrDefault(schedulerName string) *schedulerProfile {
	for i := 1; i < len(p.schedulerProfiles); i++ {
		if p.schedulerProfiles[i].schedulerName == schedulerName {
			return &p.schedulerProfiles[i]
		}
	}
	return &p.schedulerProfiles[0]
}

// CompileProvider compiles the named provider.
func (r *Registry) CompileProvider(providerName string) (*Profile, error) {
	s, err := r.getProviderSelection(providerName)
	if err != nil {
		return nil, err
	}
	return r.Compile(s)
}

func (r *Registry) getProviderSelection(providerName string) (Selection, error) {
	predicates, priorities, err := r.GetAlgorithmProvider(providerName)
	s := Selection{Predicates: predicates, Priorities: map[string]int64{}, Args: map[string][]byte{}}
	for _, priorityName := range priorities {
		s.Priorities[priorityName] = 0
	}
	return s, err
}

// Compile compiles s. It returns the errors for all unknown names, invalid weights and
// invalid arguments joined, and does not modify the registry.
func (r *Registry) Compile(s Selection) (*Profile, error) { return r.compileSelections([]Selection{s}) }

func (r *Registry) compileSelections(selections []Selection) (*Profile, error) {
	p := &Profile{features: r.features, hooks: r.hooks}
	var errs []error
	rolesBySelection := make([]map[*registeredRule]ruleRole, len(selections))
	for i, s := range selections {
		var err, argsErr error
		s.Args, argsErr = r.resolveArgAliases(s.Args)
		selections[i] = s
		rolesBySelection[i], err = r.resolveRoles(s)
		err = errors.Join(err, argsErr)
		errs = append(errs, err)
		for rule := range rolesBySelection[i] {
			if instance := s.newInstance(rule); !slices.ContainsFunc(p.ruleInstances, instance.equal) {
				p.ruleInstances = append(p.ruleInstances, instance)
			}
		}
	}
	errs = append(errs, sortInstancesByRunOrder(p.ruleInstances))
	for i, s := range selections {
		compiledSchedulerProfile := schedulerProfile{index: i, schedulerName: s.schedulerName, rolesByInstance: make([]ruleRole, len(p.ruleInstances))}
		for rule, role := range rolesBySelection[i] {
			compiledSchedulerProfile.rolesByInstance[slices.IndexFunc(p.ruleInstances, s.newInstance(rule).equal)] = role
			if role.isPredicate {
				compiledSchedulerProfile.enforcedRequirements |= requirements.GetEnforcedByRule(rule.Name)
			}
		}
		p.schedulerProfiles = append(p.schedulerProfiles, compiledSchedulerProfile)
	}
	_, err := p.newRules()
	if err := errors.Join(append(errs, err)...); err != nil {
		return nil, err
	}
	return p, nil
}

func (s Selection) newInstance(rule *registeredRule) ruleInstance {
	if args, ok := s.Args[rule.Name]; ok {
		return ruleInstance{rule, bytes.Clone(args)}
	}
	return ruleInstance{rule, rule.defaultArgs}
}

func (in ruleInstance) equal(other ruleInstance) bool {
	return in.registeredRule == other.registeredRule && bytes.Equal(in.argsJSON, other.argsJSON)
}

// resolveRoles returns the role of each rule that s names.
func (r *Registry) resolveRoles(s Selection) (map[*registeredRule]ruleRole, error) {
	var errs []error
	roles := map[*registeredRule]ruleRole{}
	for _, name := range sets.List(r.mandatoryPredicates.Clone().Insert(s.Predicates...)) {
		if !r.IsFitPredicateRegistered(name) {
			errs = append(errs, newNotRegisteredError("predicate", name))
		}
		for _, rule := range r.predicatesByName[name] {
			roles[rule] = ruleRole{isPredicate: true}
		}
	}
	remainingWeight := int64(math.MaxInt64 / MaxScore)
	for _, name := range slices.Sorted(maps.Keys(s.Priorities)) {
		priority, ok := r.prioritiesByName[name]
		if weight := s.Priorities[name]; weight != 0 {
			priority.weight = weight
		}
		if !ok {
			errs = append(errs, newNotRegisteredError("priority", name))
		} else if err := validateWeight(name, priority.weight); err != nil {
			errs = append(errs, err)
		} else if priority.weight > remainingWeight {
			errs = append(errs, fmt.Errorf("priority %q: the sum of the weights overflows", name))
		} else {
			remainingWeight -= priority.weight
			roles[priority.registeredRule] = ruleRole{roles[priority.registeredRule].isPredicate, roles[priority.registeredRule].scoreWeight + priority.weight}
		}
	}
	return roles, errors.Join(errs...)
}

// resolveArgAliases returns the arguments keyed by rule name instead of by alias.
func (r *Registry) resolveArgAliases(argsByNameOrAlias map[string][]byte) (map[string][]byte, error) {
	var errs []error
	argsByRuleName := map[string][]byte{}
	for _, nameOrAlias := range slices.Sorted(maps.Keys(argsByNameOrAlias)) {
		ruleNames := r.resolveRuleNames(nameOrAlias)
		if len(ruleNames) == 0 {
			errs = append(errs, fmt.Errorf("arguments: %w", newNotRegisteredError("rule", nameOrAlias)))
		} else if len(ruleNames) > 1 {
			errs = append(errs, fmt.Errorf("arguments: %s is an alias for several rules: use one of %s", nameOrAlias, strings.Join(ruleNames, ", ")))
		} else if _, isAlreadyConfigured := argsByRuleName[ruleNames[0]]; isAlreadyConfigured {
			errs = append(errs, fmt.Errorf("arguments: %s is configured twice, under different names", ruleNames[0]))
		} else {
			argsByRuleName[ruleNames[0]] = argsByNameOrAlias[nameOrAlias]
		}
	}
	return argsByRuleName, errors.Join(errs...)
}

// resolveRuleNames returns the sorted names of the rules that a name or alias refers
// to.
func (r *Registry) resolveRuleNames(nameOrAlias string) []string {
	names := sets.New[string]()
	for _, rule := range r.predicatesByName[nameOrAlias] {
		names.Insert(rule.Name)
	}
	if priority, ok := r.prioritiesByName[nameOrAlias]; ok {
		names.Insert(priority.Name)
	}
	return sets.List(names)
}

// validateWeight enforces the weight limit of Policy files, whose maximum score was 10.
func validateWeight(priorityName string, weight int64) error {
	const exclusiveMaxWeight = math.MaxInt64 / 10
	if weight <= 0 || weight >= exclusiveMaxWeight {
		return fmt.Errorf("priority %q: weight %d is not above 0 and below %d", priorityName, weight, exclusiveMaxWeight)
	}
	return nil
}

func (p *Profile) newRules() ([]Rule, error) {
	rules := make([]Rule, len(p.ruleInstances))
	var errs []error
	for i, instance := range p.ruleInstances {
		var err error
		rules[i], err = instance.New(Setup{Features: p.features, Args: instance.argsJSON, dependsOn: instance.DependsOn, instances: p.ruleInstances})
		if err == nil && rules[i] == nil {
			err = errors.New("Definition.New returned a nil Rule")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("rule %s: %w", instance.Name, err))
		}
	}
	return rules, errors.Join(errs...)
}
