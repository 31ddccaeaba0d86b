package placement

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/cow"
)

// ServiceAffinity restricts the pods of a Service to nodes with equal values for
// Labels. Each value comes from the pod's node selector or else, if a Service selects
// the pod, from the node of its peer: the first by name of the placed pods in its
// namespace that have all its labels.
type ServiceAffinity struct {
	Labels []string `json:"labels"`
}

// ServiceAntiAffinity spreads the pods of a pod's first Service, by name, over
// the values of the label. A node without the label scores 0.
type ServiceAntiAffinity struct {
	Label string `json:"label"`
}

// A serviceRule is a rule that reads Services.
type serviceRule struct {
	owner                       *cow.Owner
	selectorsByNamespaceAndName cow.Map[string, cow.Map[string, labels.Set]] // by namespace and name
	// buildSteps receives the selector of the pod's first Service, or nil.
	buildSteps func(a *Attempt, serviceSelector labels.Set) Steps
}

func newServiceRuleConstructor(buildSteps func(*Attempt, labels.Set) Steps) func(Setup) (Rule, error) {
	return func(Setup) (Rule, error) { return &serviceRule{owner: cow.NewOwner(), buildSteps: buildSteps}, nil }
}

func (r *serviceRule) Fork() Rule {
	fork := *r
	r.owner, fork.owner = cow.NewOwner(), cow.NewOwner()
	return &fork
}

func (r *serviceRule) Set(c *Cluster, obj runtime.Object) error {
	if service, ok := obj.(*corev1.Service); ok && len(service.Spec.Selector) > 0 {
		r.selectorsByNamespaceAndName.EditOrAdd(r.owner, service.Namespace).Set(r.owner, service.Name, service.Spec.Selector)
	} else {
		r.Remove(c, obj) // a Service without a selector selects nothing
	}
	return nil
}

func (r *serviceRule) Remove(_ *Cluster, obj runtime.Object) {
	if service, ok := obj.(*corev1.Service); ok {
		selectorsByName := r.selectorsByNamespaceAndName.EditOrAdd(r.owner, service.Namespace)
		selectorsByName.Delete(r.owner, service.Name)
		if selectorsByName.Len() == 0 {
			r.selectorsByNamespaceAndName.Delete(r.owner, service.Namespace)
		}
	}
}

func (r *serviceRule) Prepare(_ context.Context, a *Attempt) (Steps, error) {
	var firstSelector labels.Set
	var firstName string
	selectorsByServiceName, _ := r.selectorsByNamespaceAndName.Get(a.Pod.Object.Namespace)
	for name, selector := range selectorsByServiceName.All() {
		if (firstSelector == nil || name < firstName) && labels.ValidatedSetSelector(selector).Matches(labels.Set(a.Pod.Object.Labels)) {
			firstSelector, firstName = selector, name
		}
	}
	return r.buildSteps(a, firstSelector), nil
}

func (s ServiceAffinity) newConstructor() func(Setup) (Rule, error) {
	keys := slices.Clone(s.Labels)
	return newServiceRuleConstructor(func(a *Attempt, serviceSelector labels.Set) Steps {
		requiredLabels := labels.Set{}
		sources := []map[string]string{nil, a.Pod.Object.Spec.NodeSelector} // the later source takes precedence
		if serviceSelector != nil {
			sources[0] = getFirstServicePeerNodeLabels(a)
		}
		for _, source := range sources {
			for _, key := range keys {
				if value, ok := source[key]; ok {
					requiredLabels[key] = value
				}
			}
		}
		if len(requiredLabels) == 0 {
			return Steps{}
		}
		return Steps{Alike: func() *Partition { return a.Cluster.PartitionByLabels(keys...) }, Filter: func(node *Node) Reason {
			if labels.ValidatedSetSelector(requiredLabels).Matches(labels.Set(node.Object.Labels)) {
				return Reason{}
			}
			return Reason{Code: CodeServiceAffinity, Detail: Text("node(s) did not match the Service's affinity")}
		}}
	})
}

func getFirstServicePeerNodeLabels(a *Attempt) (nodeLabels map[string]string) {
	var first *corev1.Pod
	for peer, node := range a.Cluster.Select(labels.SelectorFromValidatedSet(a.Pod.Object.Labels)) {
		if peer.Object.Namespace == a.Pod.Object.Namespace && (first == nil || peer.Object.Name < first.Name) {
			first, nodeLabels = peer.Object, node.Object.Labels
		}
	}
	return nodeLabels
}

func (s ServiceAntiAffinity) newConstructor() func(Setup) (Rule, error) {
	return newServiceRuleConstructor(func(a *Attempt, serviceSelector labels.Set) Steps {
		c := a.Cluster
		podCountByNodeIndex := map[int]int64{}
		servicePodCount := int64(0)
		if serviceSelector != nil {
			for pod, node := range c.Select(labels.SelectorFromValidatedSet(serviceSelector)) {
				if pod.Object.Namespace == a.Pod.Object.Namespace {
					podCountByNodeIndex[node.index]++
					servicePodCount++
				}
			}
		}
		return Steps{
			Score: func(node *Node) int64 { return podCountByNodeIndex[node.index] },
			Normalize: func(nodeIndexes []int, scores []int64) {
				s.normalizeScores(c.getNodes(nodeIndexes), scores, servicePodCount)
			},
		}
	})
}

// normalizeScores converts scores from the Service's pod count per node to final
// scores.
func (s ServiceAntiAffinity) normalizeScores(nodes []*Node, scores []int64, servicePodCount int64) {
	podCountByLabelValue := map[string]int64{}
	for i, node := range nodes {
		if value, ok := node.Object.Labels[s.Label]; ok {
			podCountByLabelValue[value] += scores[i]
		}
	}
	for i, node := range nodes {
		switch value, ok := node.Object.Labels[s.Label]; {
		case !ok:
			scores[i] = 0
		case servicePodCount == 0:
			scores[i] = MaxScore
		default:
			scores[i] = 10 * int64(10*(float64(servicePodCount-podCountByLabelValue[value])/float64(servicePodCount)))
		}
	}
}
