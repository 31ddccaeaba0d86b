package placement

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
)

// RegisterAlgorithmProvider registers a named set of predicates and priorities. The
// keys are copied, and are not checked until the provider is compiled.
func (r *Registry) RegisterAlgorithmProvider(name string, predicateKeys, priorityKeys []string) error {
	err := validateNameSyntaxAndAvailability(r, r.providersByName, "provider", name)
	if err == nil {
		r.providersByName[name] = algorithmProvider{sets.New(predicateKeys...), sets.New(priorityKeys...)}
	}
	return err
}

// GetAlgorithmProvider returns a provider's keys, sorted.
func (r *Registry) GetAlgorithmProvider(name string) (predicateKeys, priorityKeys []string, err error) {
	p, ok := r.providersByName[name]
	if !ok {
		return nil, nil, newNotRegisteredError("provider", name)
	}
	return sets.List(p.predicates), sets.List(p.priorities), nil
}

// ListAlgorithmProviders returns the providers' names, sorted and joined by " | ".
func (r *Registry) ListAlgorithmProviders() string {
	return strings.Join(slices.Sorted(maps.Keys(r.providersByName)), " | ")
}

// InsertPredicateKeyToAlgoProvider adds a predicate key to one provider.
func (r *Registry) InsertPredicateKeyToAlgoProvider(providerName, key string) error {
	return r.editProvider(providerName, func(p algorithmProvider) { p.predicates.Insert(key) })
}

// RemovePredicateKeyFromAlgoProvider removes a predicate key from one provider.
func (r *Registry) RemovePredicateKeyFromAlgoProvider(providerName, key string) error {
	return r.editProvider(providerName, func(p algorithmProvider) { p.predicates.Delete(key) })
}

func (r *Registry) editProvider(name string, edit func(algorithmProvider)) error {
	p, ok := r.providersByName[name]
	if !ok {
		return newNotRegisteredError("provider", name)
	}
	edit(p)
	return nil
}

// InsertPredicateKeyToAlgorithmProviderMap adds a predicate key to all registered
// providers.
func (r *Registry) InsertPredicateKeyToAlgorithmProviderMap(key string) {
	for _, p := range r.providersByName {
		p.predicates.Insert(key)
	}
}

// RemovePredicateKeyFromAlgorithmProviderMap removes a predicate key from all
// providers.
func (r *Registry) RemovePredicateKeyFromAlgorithmProviderMap(key string) {
	for _, p := range r.providersByName {
		p.predicates.Delete(key)
	}
}

// InsertPriorityKeyToAlgorithmProviderMap adds a priority key to all registered
// providers.
func (r *Registry) InsertPriorityKeyToAlgorithmProviderMap(key string) {
	for _, p := range r.providersByName {
		p.priorities.Insert(key)
	}
}
