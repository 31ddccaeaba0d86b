package rules

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation/field"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// fitRule compares a pod's requests with a node's free resources, and scores the
// resulting utilization.
type fitRule struct {
	ignoredResources, ignoredResourceGroups []string
	scorer                                  *fitScorer
	cache                                   stepsCache
}

// fitExemptions lists the resources that other rules check instead of NodeResourcesFit.
// A rule appends to it in Prepare, through placement.Shared.
type fitExemptions struct {
	// alwaysExempt lists resources that are never compared with status.allocatable.
	alwaysExempt []corev1.ResourceName
	// exemptUnlessAllocatable lists resources that are compared only on nodes whose
	// allocatable amount is positive.
	exemptUnlessAllocatable []corev1.ResourceName
}

func (e *fitExemptions) isExempt(name corev1.ResourceName, u placement.Usage) bool {
	return slices.Contains(e.alwaysExempt, name) || u.Allocatable <= 0 && slices.Contains(e.exemptUnlessAllocatable, name)
}

func newFitRule(setup placement.Setup) (placement.Rule, error) {
	var args schedulerconfig.NodeResourcesFitArgs
	if err := setup.DecodeArgs(&args); err != nil {
		return nil, err
	}
	var errs field.ErrorList
	for i, name := range args.IgnoredResources {
		if len(content.IsLabelKey(name)) > 0 {
			errs = append(errs, field.Invalid(field.NewPath("ignoredResources").Index(i), name, "is not a resource name"))
		}
	}
	for i, group := range args.IgnoredResourceGroups {
		if strings.Contains(group, "/") || len(content.IsLabelKey(group)) > 0 {
			errs = append(errs, field.Invalid(field.NewPath("ignoredResourceGroups").Index(i), group, "must be the domain prefix of a resource name"))
		}
	}
	scorer, err := newFitScorer(args.ScoringStrategy)
	return &fitRule{ignoredResources: args.IgnoredResources, ignoredResourceGroups: args.IgnoredResourceGroups, scorer: scorer}, errors.Join(errs.ToAggregate(), err)
}

func (r *fitRule) isIgnored(name corev1.ResourceName) bool {
	group, _, _ := strings.Cut(string(name), "/")
	return resources.IsExtended(name) && (slices.Contains(r.ignoredResources, string(name)) || slices.Contains(r.ignoredResourceGroups, group))
}

// A fitRequest is a pod's requests, decoded for the filter.
type fitRequest struct {
	cpu, memory int64
	scalars     []scalarRequest
	exemptions  *fitExemptions // nil if scalars is empty
}

type scalarRequest struct {
	name      corev1.ResourceName
	amount    int64
	rejection placement.Reason
}

func (r *fitRule) Fork() placement.Rule {
	return &fitRule{ignoredResources: r.ignoredResources, ignoredResourceGroups: r.ignoredResourceGroups, scorer: r.scorer}
}

func appendRequestsKey(key keys.Key, pod *placement.Pod) keys.Key {
	for name, amount := range pod.Requests() {
		key = key.AppendStrings(string(name)).AppendInts(amount)
	}
	return key
}

func (r *fitRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	key := r.cache.keyBuffer[:0].AppendInts(a.Pod.PaddedRequest(corev1.ResourceCPU)).AppendInts(a.Pod.PaddedRequest(corev1.ResourceMemory))
	key = appendRequestsKey(key, a.Pod)
	for name := range a.Pod.Requests() {
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			steps := r.buildSteps(a) // not cached: the steps read this attempt's fitExemptions
			steps.Key = key.String()
			return steps, nil
		}
	}
	return r.cache.getOrBuild(key, func() (placement.Steps, error) { return r.buildSteps(a), nil })
}

func (r *fitRule) buildSteps(a *placement.Attempt) placement.Steps {
	request := new(fitRequest)
	for name, amount := range a.Pod.Requests() {
		switch {
		case name == corev1.ResourceCPU:
			request.cpu = amount
		case name == corev1.ResourceMemory:
			request.memory = amount
		case !r.isIgnored(name):
			request.scalars = append(request.scalars, scalarRequest{name, amount, newRejection(CodeInsufficient, placement.Text("Insufficient "+name))})
			request.exemptions = placement.Shared[fitExemptions](a)
		}
	}
	c, scorer := a.Cluster, r.scorer.withPodRequests(a.Pod)
	return placement.Steps{
		Filter:                   request.filterNode,
		FilterAll:                func(nodeIndexes []int) []int { return request.filterNodes(c, nodeIndexes) },
		AppendCapacityConditions: request.appendCapacityConditions,
		Slots:                    request.countSlots,
		Score:                    scorer.scoreNode,
		ScoreAll:                 func(nodeIndexes []int, scores []int64) { scorer.scoreNodes(c, nodeIndexes, scores) },
	}
}

// exceedsFreeAmount reports whether request exceeds the free amount of u. A zero request fits
// even if the resource is overcommitted.
func exceedsFreeAmount(request int64, u placement.Usage) bool { return request > max(u.Free(), 0) }

func (d *fitRequest) filterNodes(c *placement.Cluster, nodeIndexes []int) []int {
	keptCount := 0
	for _, index := range nodeIndexes {
		node := c.NodeAt(index)
		nodeIndexes[keptCount] = index
		if node.FreePods() > 0 && !exceedsFreeAmount(d.cpu, node.CPU()) && !exceedsFreeAmount(d.memory, node.Memory()) {
			keptCount++
		}
	}
	nodeIndexes = nodeIndexes[:keptCount]
	for i := range d.scalars {
		nodeIndexes = slices.DeleteFunc(nodeIndexes, func(index int) bool { return d.isInsufficient(&d.scalars[i], c.NodeAt(index)) })
	}
	return nodeIndexes
}

func (d *fitRequest) isInsufficient(scalar *scalarRequest, node *placement.Node) bool {
	u := node.Usage(scalar.name)
	return exceedsFreeAmount(scalar.amount, u) && !d.exemptions.isExempt(scalar.name, u)
}

// filterNode chains one Reason for each insufficient resource. The first is
// Unresolvable if any request exceeds the node's allocatable amount.
func (d *fitRequest) filterNode(node *placement.Node) (chainedRejection placement.Reason) {
	addRejection := func(reason placement.Reason, unresolvable bool) {
		if chainedRejection.Refused() {
			reason.Also = new(chainedRejection)
		}
		reason.Unresolvable = unresolvable || chainedRejection.Unresolvable
		chainedRejection = reason
	}
	for i := range slices.Backward(d.scalars) {
		if scalar := &d.scalars[i]; d.isInsufficient(scalar, node) {
			addRejection(scalar.rejection, scalar.amount > node.Usage(scalar.name).Allocatable)
		}
	}
	if exceedsFreeAmount(d.memory, node.Memory()) {
		addRejection(placement.Reason{Code: CodeInsufficient, Detail: placement.Text("Insufficient memory")}, d.memory > node.Memory().Allocatable)
	}
	if exceedsFreeAmount(d.cpu, node.CPU()) {
		addRejection(placement.Reason{Code: CodeInsufficient, Detail: placement.Text("Insufficient cpu")}, d.cpu > node.CPU().Allocatable)
	}
	if node.FreePods() <= 0 {
		addRejection(placement.Reason{Code: CodeTooManyPods, Detail: placement.Text("Too many pods")}, false)
	}
	return chainedRejection
}
