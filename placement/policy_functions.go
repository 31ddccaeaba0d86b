package placement

import (
	"context"
	"errors"
	"fmt"
)

// This file adapts predicate and priority functions, the API that preceded the
// scheduling framework, to Rule.

// A FitPredicate reports whether pod fits node. meta is the result of the predicate
// metadata producer. An error rejects only that node.
type FitPredicate func(pod *Pod, meta any, node *Node) (fits bool, reasons []Reason, err error)

// A PriorityFunction scores all feasible nodes at once: it returns one score from 0 to
// MaxScore for each element of nodes.
type PriorityFunction func(pod *Pod, nodes []*Node) ([]int64, error)

// A PriorityMapFunction scores one node. meta is the result of the priority metadata
// producer.
type PriorityMapFunction func(pod *Pod, meta any, node *Node) (int64, error)

// A PriorityReduceFunction rewrites the mapped scores of all feasible nodes.
type PriorityReduceFunction func(pod *Pod, meta any, nodes []*Node, scores []int64) error

// PriorityConfig is a priority in either form. Function takes precedence over Map.
type PriorityConfig struct {
	Function PriorityFunction
	Map      PriorityMapFunction
	Reduce   PriorityReduceFunction // optional
}

// A MetadataProducer computes, once per attempt, the data about a pod that several
// predicates or priorities share. A [Rule] has typed state instead.
type MetadataProducer func(pod *Pod) any

// An EquivalenceFunction returns equal strings for pods that get equal results from
// every node-local predicate, or "" to disable caching for pod.
type EquivalenceFunction func(pod *Pod) string

// functionHooks are the functions of which a registry has at most one each.
type functionHooks struct {
	newPredicateMetadataProducer, newPriorityMetadataProducer func(*Cluster) MetadataProducer
	getEquivalenceKey                                         EquivalenceFunction
}

// RegisterFitPredicate registers a predicate. Its results are never cached.
func (r *Registry) RegisterFitPredicate(name string, predicate FitPredicate) error {
	return r.registerPredicate(name, newConstantFactory(predicate, predicate != nil), false)
}

// RegisterNodeLocalFitPredicate registers a predicate that reads only the pod, the node
// and the pods on it. Its results are cached by the pod's equivalence class until that
// node changes.
func (r *Registry) RegisterNodeLocalFitPredicate(name string, predicate FitPredicate) error {
	return r.registerPredicate(name, newConstantFactory(predicate, predicate != nil), true)
}

// RegisterMandatoryFitPredicate registers a predicate that every profile gets.
func (r *Registry) RegisterMandatoryFitPredicate(name string, predicate FitPredicate) error {
	err := r.RegisterFitPredicate(name, predicate)
	if err == nil {
		r.mandatoryPredicates.Insert(name)
	}
	return err
}

// RegisterFitPredicateFactory registers a predicate that reads the cluster. The
// factory is called once for each cluster and fork.
func (r *Registry) RegisterFitPredicateFactory(name string, factory func(*Cluster) FitPredicate) error {
	return r.registerPredicate(name, factory, false)
}

// RegisterPriorityFunction registers a priority that scores the whole list.
func (r *Registry) RegisterPriorityFunction(name string, function PriorityFunction, weight int64) error {
	return r.RegisterPriorityConfigFactory(name, newConstantFactory(PriorityConfig{Function: function}, function != nil), weight)
}

// RegisterPriorityFunction2 registers a priority as a map and an optional reduce.
func (r *Registry) RegisterPriorityFunction2(name string, mapper PriorityMapFunction, reducer PriorityReduceFunction, weight int64) error {
	return r.RegisterPriorityConfigFactory(name, newConstantFactory(PriorityConfig{Map: mapper, Reduce: reducer}, mapper != nil), weight)
}

// RegisterPriorityConfigFactory registers a priority that reads the cluster.
// The factory is called once for each cluster and fork.
func (r *Registry) RegisterPriorityConfigFactory(name string, factory func(*Cluster) PriorityConfig, weight int64) error {
	return r.registerDefinition(Definition{Name: name, Weight: weight, New: newFunctionRuleConstructor(factory, buildPrioritySteps)}, false, true)
}

// RegisterPredicateMetadataProducerFactory sets the producer of the predicates' meta
// parameter. It replaces any earlier one.
func (r *Registry) RegisterPredicateMetadataProducerFactory(factory func(*Cluster) MetadataProducer) {
	r.hooks.newPredicateMetadataProducer = factory
}

// RegisterPriorityMetadataProducerFactory sets the producer of the priorities' meta
// parameter. It replaces any earlier one.
func (r *Registry) RegisterPriorityMetadataProducerFactory(factory func(*Cluster) MetadataProducer) {
	r.hooks.newPriorityMetadataProducer = factory
}

// RegisterGetEquivalencePodFunction sets the equivalence classes by which node-local
// predicates are cached. It replaces any earlier function. The default distinguishes
// pods by namespace, labels, annotations, owners and spec.
func (r *Registry) RegisterGetEquivalencePodFunction(function EquivalenceFunction) {
	r.hooks.getEquivalenceKey = function
}

func (r *Registry) registerPredicate(name string, factory func(*Cluster) FitPredicate, isNodeLocal bool) error {
	newPredicateSteps := func(a *Attempt, predicate FitPredicate) (Steps, error) {
		return buildPredicateSteps(a, predicate, isNodeLocal)
	}
	return r.registerDefinition(Definition{Name: name, New: newFunctionRuleConstructor(factory, newPredicateSteps)}, true, false)
}

// newConstantFactory returns a factory that returns value, or nil if isValueSet is false.
func newConstantFactory[T any](value T, isValueSet bool) func(*Cluster) T {
	if !isValueSet {
		return nil
	}
	return func(*Cluster) T { return value }
}

// perClusterValue caches a factory's result for the most recent cluster.
type perClusterValue[T any] struct {
	cluster *Cluster
	value   T
}

func (p *perClusterValue[T]) getOrCreate(c *Cluster, factory func(*Cluster) T) T {
	if p.cluster != c {
		p.cluster, p.value = c, factory(c)
	}
	return p.value
}

type functionRule[T any] struct {
	factory             func(*Cluster) T
	buildSteps          func(*Attempt, T) (Steps, error)
	cachedFactoryResult perClusterValue[T]
}

func newFunctionRuleConstructor[T any](factory func(*Cluster) T, buildSteps func(*Attempt, T) (Steps, error)) func(Setup) (Rule, error) {
	if factory == nil {
		return nil
	}
	return func(Setup) (Rule, error) { return &functionRule[T]{factory: factory, buildSteps: buildSteps}, nil }
}

func (f *functionRule[T]) Fork() Rule {
	return &functionRule[T]{factory: f.factory, buildSteps: f.buildSteps}
}

func (f *functionRule[T]) Prepare(_ context.Context, a *Attempt) (Steps, error) {
	return f.buildSteps(a, f.cachedFactoryResult.getOrCreate(a.Cluster, f.factory))
}

// attemptMetadata is the metadata that the functions of one attempt share.
type attemptMetadata struct {
	isProduced bool
	value      any
}

type (
	predicateMetadata struct{ attemptMetadata }
	priorityMetadata  struct{ attemptMetadata }
)

func (m *attemptMetadata) getOrProduce(a *Attempt, producer *perClusterValue[MetadataProducer], factory func(*Cluster) MetadataProducer) any {
	if !m.isProduced && factory != nil {
		if produce := producer.getOrCreate(a.Cluster, factory); produce != nil {
			m.value = produce(a.Pod)
		}
	}
	m.isProduced = true
	return m.value
}

func buildPredicateSteps(a *Attempt, predicate FitPredicate, isNodeLocal bool) (steps Steps, err error) {
	if predicate == nil {
		return steps, errors.New("the factory returned a nil FitPredicate")
	}
	hooks := &a.Cluster.profile.hooks
	meta := Shared[predicateMetadata](a).getOrProduce(a, &a.Cluster.predicateMetadataProducer, hooks.newPredicateMetadataProducer)
	steps.Filter = func(node *Node) Reason { return convertPredicateResult(predicate(a.Pod, meta, node)) }
	if isNodeLocal && hooks.getEquivalenceKey != nil {
		steps.Key = hooks.getEquivalenceKey(a.Pod)
	} else if isNodeLocal {
		steps.Key = a.Pod.encodeEquivalenceKey()
	}
	return steps, nil
}

func convertPredicateResult(fits bool, reasons []Reason, err error) Reason {
	switch {
	case err != nil:
		return Reason{Code: CodeError, Detail: Text(err.Error()), Unresolvable: true}
	case fits:
		return Reason{}
	case len(reasons) == 0:
		return Reason{Code: CodeRefused}
	}
	first := reasons[0]
	if first.Code == "" {
		first.Code = CodeRefused
	}
	if len(reasons) > 1 {
		first.Also = new(convertPredicateResult(false, reasons[1:], nil))
	}
	return first
}

func buildPrioritySteps(a *Attempt, p PriorityConfig) (steps Steps, err error) {
	if p.Function != nil {
		steps.Score = func(*Node) int64 { return 0 }
		steps.Normalize = func(nodeIndexes []int, scores []int64) {
			functionScores, err := p.Function(a.Pod, a.Cluster.getNodes(nodeIndexes))
			if err == nil && len(functionScores) != len(nodeIndexes) {
				err = fmt.Errorf("a priority function returned %d scores for %d nodes", len(functionScores), len(nodeIndexes))
			}
			a.Abort(err)
			copy(scores, functionScores)
		}
		return steps, nil
	}
	if p.Map == nil {
		return steps, errors.New("the factory returned a PriorityConfig without Function or Map")
	}
	meta := Shared[priorityMetadata](a).getOrProduce(a, &a.Cluster.priorityMetadataProducer, a.Cluster.profile.hooks.newPriorityMetadataProducer)
	steps.Score = func(node *Node) int64 {
		score, err := p.Map(a.Pod, meta, node)
		a.Abort(err)
		return score
	}
	if p.Reduce != nil {
		steps.Normalize = func(nodeIndexes []int, scores []int64) {
			a.Abort(p.Reduce(a.Pod, meta, a.Cluster.getNodes(nodeIndexes), scores))
		}
	}
	return steps, nil
}
