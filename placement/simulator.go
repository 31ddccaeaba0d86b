package placement

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/hints"
)

// A Simulator places pods on a cluster, and can revert the changes. It caches
// placements and rule results, so repeated simulations are faster. It is not safe for
// concurrent use.
type Simulator struct {
	cluster         *Cluster
	checkpoints     []*Cluster
	hints           hints.Hints
	searcher        nodeSearcher
	slotCache       slotCache
	reusableAttempt *Attempt
}

// Options configure a placement. The zero value selects the node with the highest
// score, and breaks ties by name.
type Options struct {
	// FirstFit selects the first feasible node that is not cordoned, without scoring.
	// If Order is nil it iterates round-robin by name, starting at the first node and
	// then after its previous result.
	FirstFit bool
	// Order compares nodes. It is the order of first fit, and breaks ties in score.
	Order func(a, b *Node) int
	// FirstFitNodeIndexes, if not nil, has the [Node.Index] of each node that first fit tries, in
	// order. It replaces Order, which sorts the nodes for every pod. Removed nodes are skipped.
	FirstFitNodeIndexes []int
	// Accept limits the nodes. Nil accepts all.
	Accept func(*Node) bool
	// Preempt enables preemption for pods without a feasible node.
	Preempt bool
	// ForceDrain lets a drain evict every pod, regardless of disruption budgets, annotations,
	// controllers and gangs.
	ForceDrain bool
	// BreakOnFailure stops at the first pod or group that is not placed.
	BreakOnFailure bool
	// NoHints disables reading and writing hints. A hint takes precedence over a higher
	// score.
	NoHints bool
	// NoStandIns omits the stand-ins of every [Proposer].
	NoStandIns bool
	// NoCache evaluates every rule on every node for every pod.
	NoCache bool
	// Progress is called after each pod with the finished and total pod counts.
	Progress func(done, total int)
}

func (o *Options) allowsNode(node *Node) bool {
	return (o.Accept == nil || o.Accept(node)) && (!o.FirstFit || !node.Object.Spec.Unschedulable)
}

// A Result is the outcome for one pod. If Node, Refusal and Err are all unset, the pod
// was not tried.
type Result struct {
	// Pod is the input pod.
	Pod *corev1.Pod
	// StandIn is the name of the rule that proposed the pod, if one did.
	StandIn string

	// Node is the name of the selected node.
	Node string
	// Annotations are the pod annotations, and Written the other objects such as
	// allocated claims, that a scheduler would write.
	Annotations map[string]string
	Written     []runtime.Object
	// Victims are the pods that were evicted for it.
	Victims []*corev1.Pod

	// Refusal describes why the pod was not placed. Similar pods may share one value.
	// See [Refusal.IsUnknown] for search limits.
	Refusal *Refusal
	// Err is set if the pod is invalid or a rule failed.
	Err error

	// Unchecked names the pod's hard requirements that no rule has checked. A
	// requirement counts as checked if a rule has the name of its plugin in
	// kube-scheduler, such as VolumeBinding. It also names the pod's unsupported labels
	// and annotations for the schedulers of Koordinator, Volcano and KAI.
	Unchecked []string
}

// Tried reports whether the pod was attempted.
func (r *Result) Tried() bool { return r.Node != "" || r.Refusal != nil || r.Err != nil }

// An Outcome is the result of one simulation.
type Outcome struct {
	// Results has one entry for each pod in input order, then for each stand-in.
	Results []Result
	// DrainBlocker is the first reason why a drain failed. It names the pod or the node.
	DrainBlocker Reason
	// Groups lists the domains of each placed group that has topology constraints or a
	// [Colocation], and of its subgroups.
	Groups []GroupDomains
	// Searches counts the pods that needed a node search, because neither a hint nor a
	// similar pod's failure applied.
	Searches int
	// OverflowingControllers counts the controllers with too many distinct
	// unschedulable pods to cache all of them.
	OverflowingControllers int
}

// AllPlaced reports whether every pod got a node, and nothing blocked a drain.
func (o Outcome) AllPlaced() bool {
	for i := range o.Results {
		if o.Results[i].Node == "" {
			return false
		}
	}
	return !o.DrainBlocker.Refused()
}

// NewSimulator returns a simulator that changes cluster in place.
func NewSimulator(cluster *Cluster) *Simulator { return &Simulator{cluster: cluster} }

// Cluster returns the cluster, which is the same before and after a revert.
func (s *Simulator) Cluster() *Cluster { return s.cluster }

// Hints returns the previous node of each pod. Call DropOld on it once per loop
// iteration, or it grows without limit. A revert keeps hints.
func (s *Simulator) Hints() *hints.Hints { return &s.hints }

// Fork saves the state of the cluster and all its rules. Forks nest, and each
// ends with Commit or Revert.
func (s *Simulator) Fork() { s.checkpoints = append(s.checkpoints, s.cluster.Fork()) }

// Commit keeps all changes since the last Fork.
func (s *Simulator) Commit() error {
	_, err := s.popCheckpoint()
	return err
}

// Revert discards all changes since the last Fork, in the cluster and in every rule.
func (s *Simulator) Revert() error {
	saved, err := s.popCheckpoint()
	if err == nil {
		s.cluster.restoreFrom(saved)
	}
	return err
}

func (s *Simulator) popCheckpoint() (*Cluster, error) {
	last := len(s.checkpoints) - 1
	if last < 0 {
		return nil, errors.New("there is no fork to commit or revert")
	}
	saved := s.checkpoints[last]
	s.checkpoints[last], s.checkpoints = nil, s.checkpoints[:last]
	return saved, nil
}

// Place places pods, and the stand-ins of any Proposer, by priority and then in input
// order or that of any Sorter. Within a priority, pods that fit their hinted node are
// first. Each placement updates the cluster immediately; a pod that is not placed
// remains pending in it. spec.nodeName restricts a pod to that node.
//
// An invalid pod gets an error in its result and does not affect the others. When ctx
// is canceled, the remaining pods are left untried.
func (s *Simulator) Place(ctx context.Context, pods []*corev1.Pod, options Options) Outcome {
	return s.addPendingPodsAndStartRun(ctx, pods, options, !options.NoStandIns).placeAll()
}
