package placement

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/preemption"
)

// PreemptionOptions configure [Cluster.PlanPreemption]. The zero value searches all nodes.
type PreemptionOptions struct {
	// Accept limits the nodes. Nil accepts all.
	Accept func(*Node) bool
	// Domains, unless nil, are the sets of nodes of which one must take all pods.
	Domains []PreemptionDomain
}

// A PreemptionDomain is a set of nodes, such as a rack.
type PreemptionDomain struct {
	Nodes []*Node
	// TopologyCost decides between domains whose victims differ only in start time.
	TopologyCost int
}

// A PreemptionPlan is a set of victims without which all pods fit.
type PreemptionPlan struct {
	// Victims has the most important pod first. It is empty if the pods fit already.
	Victims []*Pod
	// Nodes has the planned node of each pod, and WrittenObjects its [Attempt.ListWrittenObjects] there.
	Nodes          []string
	WrittenObjects [][]runtime.Object
	// DomainIndex is an index in PreemptionOptions.Domains, or 0.
	DomainIndex int
	// IsApproximate is true if a cheaper set of victims may exist.
	IsApproximate bool
}

// ErrPreemptionUnknown means that no plan was found, and a rule's search or the victim search
// reached its limit.
var ErrPreemptionUnknown = errors.New("a search reached its limit, so it is unknown whether preemption helps")

// PlanPreemption returns the cheapest victims without which all of pods fit together, or nil
// if it finds none. pods are one pending pod, or the members that a gang needs to reach its
// minimum, and must have been passed to [Cluster.Set]. The plan is verified with all rules.
// The cluster is forked, and not changed.
func (c *Cluster) PlanPreemption(ctx context.Context, pods []*corev1.Pod, options PreemptionOptions) (*PreemptionPlan, error) {
	if len(pods) == 0 {
		return nil, errors.New("pods is empty")
	}
	if i := slices.Index(pods, nil); i >= 0 {
		return nil, fmt.Errorf("pods[%d] is nil", i)
	}
	decoded := make([]*Pod, len(pods))
	for i, pod := range pods {
		var err error
		decoded[i], err = c.getOrDecodePod(pod)
		if err != nil {
			return nil, err
		}
	}
	plan, err := c.planPreemption(ctx, decoded, options)
	if plan == nil {
		return nil, err
	}
	result := &PreemptionPlan{Victims: plan.victims, DomainIndex: plan.domainIndex, IsApproximate: plan.IsApproximate}
	for i, index := range plan.nodeIndexByPreemptor {
		result.WrittenObjects = append(result.WrittenObjects, plan.attempts[i].writtenObjects)
		result.Nodes = append(result.Nodes, c.NodeAt(index).name)
	}
	return result, nil
}

func (c *Cluster) planPreemption(ctx context.Context, pods []*Pod, options PreemptionOptions) (*verifiedPreemptionPlan, error) {
	firstAttempt := new(Attempt)
	if err := c.prepareAttempt(ctx, pods[0], firstAttempt); err != nil {
		return nil, err
	}
	if len(pods) == 1 && firstAttempt.hasUnknownFilterResult(options.Accept) {
		return nil, ErrPreemptionUnknown
	}
	domains, err := c.resolveDomains(options)
	s := newVictimSearch(ctx, firstAttempt, pods)
	if err != nil || s == nil {
		return nil, err
	}
	plan := s.findCheapestPlanInDomains(domains)
	if err := cmp.Or(ctx.Err(), firstAttempt.Err()); err != nil {
		return nil, err
	}
	if plan != nil {
		plan.IsApproximate = plan.IsApproximate || s.isApproximate
	} else if s.hasReachedSearchLimit {
		return nil, ErrPreemptionUnknown
	}
	return plan, nil
}

// A nodeDomain is a PreemptionDomain with the indexes of its accepted nodes, sorted by name.
type nodeDomain struct {
	nodeIndexes                  []int
	indexInOptions, topologyCost int
}

func (c *Cluster) resolveDomains(options PreemptionOptions) ([]nodeDomain, error) {
	if options.Domains == nil {
		return []nodeDomain{{nodeIndexes: c.listAcceptedNodeIndexes(options.Accept)}}, nil
	}
	domains := make([]nodeDomain, len(options.Domains))
	for i, domain := range options.Domains {
		var nodeIndexes []int
		for j, requestedNode := range domain.Nodes {
			if requestedNode == nil {
				return nil, fmt.Errorf("options.Domains[%d].Nodes[%d] is nil", i, j)
			}
			if node := c.Node(requestedNode.name); node != nil && (options.Accept == nil || options.Accept(node)) {
				nodeIndexes = append(nodeIndexes, node.index)
			}
		}
		slices.SortFunc(nodeIndexes, func(a, b int) int { return cmp.Compare(c.NodeAt(a).name, c.NodeAt(b).name) })
		domains[i] = nodeDomain{slices.Compact(nodeIndexes), i, domain.TopologyCost}
	}
	return domains, nil
}

// A verifiedPreemptionPlan is a set of victims without which all rules have accepted the preemptors.
type verifiedPreemptionPlan struct {
	preemption.Result
	victims              []*Pod
	nodeIndexByPreemptor []int
	domainIndex          int
	// In forkWithReservedPods the victims are evicted, and attempts have reserved the preemptors.
	forkWithReservedPods *Cluster
	attempts             []*Attempt
}

// verifyPlan evicts result in a new fork, and reserves each preemptor on its element of nodeIndexByPreemptor.
// One that does not fit there may move to any of fallbackNodeIndexes. It returns nil on a rejection.
func (s *victimSearch) verifyPlan(result preemption.Result, nodeIndexByPreemptor, fallbackNodeIndexes []int) *verifiedPreemptionPlan {
	fork := s.cluster.Fork()
	plan := &verifiedPreemptionPlan{Result: result, victims: s.listVictims(result.Units), nodeIndexByPreemptor: slices.Clone(nodeIndexByPreemptor), forkWithReservedPods: fork}
	for _, victim := range plan.victims {
		fork.evictPod(victim)
	}
	for i, pod := range s.preemptors {
		a := &Attempt{steps: make([]ruleSteps, 0, len(s.firstPreemptorAttempt.steps))}
		plan.attempts = append(plan.attempts, a)
		if err := s.prepareAttempt(fork, pod, nil, a); err != nil {
			s.firstPreemptorAttempt.abortErr.CompareAndSwap(nil, &err)
			return nil
		}
		a.addNominatedPodFilters(s.ctx)
		fitsOnNode := func(index int) bool { return s.fitsAfterEvictions(a, index) }
		if !fitsOnNode(plan.nodeIndexByPreemptor[i]) {
			position := slices.IndexFunc(fallbackNodeIndexes, fitsOnNode)
			if position < 0 {
				return nil
			}
			plan.nodeIndexByPreemptor[i] = fallbackNodeIndexes[position]
		}
		if podInFork := fork.Pod(pod.Object.UID); podInFork != nil && podInFork.nodeName != "" {
			continue // a running pod that is being resized
		}
		if _, rejection := a.Reserve(fork.NodeAt(plan.nodeIndexByPreemptor[i])); rejection.Refused() || a.Err() != nil || s.ctx.Err() != nil {
			s.hasReachedSearchLimit = s.hasReachedSearchLimit || rejection.IsUnknown()
			return nil
		}
	}
	if !s.policyAllowsVictimsAfterPlacement(fork, result.Units) {
		return nil
	}
	return plan
}

func (s *victimSearch) fitsAfterEvictions(a *Attempt, nodeIndex int) bool {
	rejection := a.runAdmitAndFilter(a.Cluster.NodeAt(nodeIndex))
	s.hasReachedSearchLimit = s.hasReachedSearchLimit || rejection.IsUnknown()
	return !rejection.Refused()
}

// policyAllowsVictimsAfterPlacement reports whether the policy allows units for what the preemptors have
// reserved in clusterWithPreemptors.
func (s *victimSearch) policyAllowsVictimsAfterPlacement(clusterWithPreemptors *Cluster, units []*VictimUnit) bool {
	if s.policy == nil || len(units) == 0 {
		return true
	}
	exactPolicy := s.policy.GetPolicyForPlacement(clusterWithPreemptors)
	if exactPolicy == nil || exactPolicy == s.policy {
		return exactPolicy != nil
	}
	selection := preemption.NewSelection(exactPolicy)
	_, isAllowed := selection.EvaluateEviction(units)
	return isAllowed && selection.AdmitsPreemptorAfterEvicting(units)
}
