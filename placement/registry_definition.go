package placement

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/featuregate"
)

// A Definition describes a rule to a Registry.
type Definition struct {
	// Name is the rule's name as a predicate, as a priority and as a plugin.
	Name string
	// New constructs the rule. It is called for every Cluster, and once during
	// compilation to validate the arguments.
	New func(Setup) (Rule, error)
	// Weight is the default weight of the rule's scores, or 0 if it has none.
	Weight int64
	// DependsOn names the rules whose state this rule reads; see [NewDependency].
	// It neither enables them nor affects the order.
	DependsOn []string
	// RunsAfter names the rules that, if they are enabled, must prepare, filter and
	// reserve before this rule. A cycle is a compilation error.
	RunsAfter []string
	// Watches lists the custom resources that a live scheduler must watch for this
	// rule. If it is nil in a replacement, that of the replaced predicate is kept.
	Watches []WatchedResource
	// CacheKeysIgnorePodGroupsAndStandIns is true if a node's results under the rule's [Steps.Key] stay
	// valid when a PodGroup or CompositePodGroup without claims changes, and when a stand-in is
	// bound to another node; see [Proposer]. Unless that holds for every enabled rule, those
	// events invalidate all cached results.
	CacheKeysIgnorePodGroupsAndStandIns bool
}

// A WatchedResource is a custom resource whose objects an [Observer] receives.
type WatchedResource struct {
	// Plural is the resource name in API paths, such as "elasticquotas".
	Plural string
	// Versions lists the API versions in order of preference. For each API group, the
	// first version that is served is watched.
	Versions []schema.GroupVersion
	// NewObject returns an empty object to decode into. It must embed ObjectMeta.
	NewObject func() runtime.Object
}

// NewWatchedResource returns a WatchedResource whose objects have the type *T.
func NewWatchedResource[T any, P interface {
	*T
	runtime.Object
	metav1.Object
}](plural string, versions ...schema.GroupVersion) WatchedResource {
	return WatchedResource{Plural: plural, Versions: versions, NewObject: func() runtime.Object { return P(new(T)) }}
}

// ListWatchedResources returns the [Definition.Watches] of the named predicate.
func (r *Registry) ListWatchedResources(predicate string) (resources []WatchedResource) {
	for _, d := range r.predicatesByName[predicate] {
		resources = append(resources, d.Watches...)
	}
	return resources
}

func (d *Definition) validateWatches() error {
	for i, resource := range d.Watches {
		switch {
		case resource.Plural == "":
			return fmt.Errorf("rule %q: Watches[%d].Plural is required", d.Name, i)
		case len(resource.Versions) == 0:
			return fmt.Errorf("rule %q: Watches[%d].Versions is required", d.Name, i)
		case resource.NewObject == nil:
			return fmt.Errorf("rule %q: Watches[%d].NewObject is required", d.Name, i)
		}
		if _, ok := resource.NewObject().(metav1.Object); !ok {
			return fmt.Errorf("rule %q: Watches[%d].NewObject: the object does not embed ObjectMeta", d.Name, i)
		}
	}
	return nil
}

// Setup is the input of a rule's constructor.
type Setup struct {
	Features featuregate.Features
	// Args is the rule's arguments as JSON, or empty.
	Args []byte

	dependsOn []string
	instances []ruleInstance
}

// DecodeArgs decodes Args into the struct that destination points to. It does nothing if Args
// is empty. An unknown field is an error.
func (s Setup) DecodeArgs(destination any) error {
	if len(s.Args) == 0 {
		return nil
	}
	return decodeStrictly(s.Args, destination)
}

// A Dependency refers to another rule of the same profile, which has the type T. Unlike
// a pointer to that rule, it is valid in every fork. The zero value refers to no rule.
type Dependency[T any] struct {
	ruleIndexPlusOne int // index in Cluster.rules plus one
}

// NewDependency returns a reference to the named rule, for use in [Definition.New]. It
// returns an error unless [Definition.DependsOn] lists name.
func NewDependency[T any](setup Setup, name string) (Dependency[T], error) {
	if !slices.Contains(setup.dependsOn, name) {
		return Dependency[T]{}, fmt.Errorf("Definition.DependsOn does not list %q", name)
	}
	index := slices.IndexFunc(setup.instances, func(in ruleInstance) bool { return in.Name == name })
	return Dependency[T]{ruleIndexPlusOne: index + 1}, nil
}

// Get returns the rule's instance in c. It returns false if the rule is disabled, or was
// replaced by one that is not a T.
func (d Dependency[T]) Get(c *Cluster) (rule T, ok bool) {
	if d.ruleIndexPlusOne > 0 {
		rule, ok = c.rules[d.ruleIndexPlusOne-1].(T)
	}
	return rule, ok
}

// sortInstancesByRunOrder orders instances by registration, except that each is delayed until
// after its Definition.RunsAfter.
func sortInstancesByRunOrder(instances []ruleInstance) error {
	slices.SortStableFunc(instances, func(a, b ruleInstance) int { return a.registrationOrder - b.registrationOrder })
	for pending := instances; len(pending) > 0; pending = pending[1:] {
		index := slices.IndexFunc(pending, func(in ruleInstance) bool {
			return !slices.ContainsFunc(pending, func(other ruleInstance) bool { return slices.Contains(in.RunsAfter, other.Name) })
		})
		if index < 0 {
			return fmt.Errorf("rule %s: Definition.RunsAfter %q leads to a cycle", pending[0].Name, pending[0].RunsAfter)
		}
		next := pending[index]
		copy(pending[1:], pending[:index])
		pending[0] = next
	}
	return nil
}
