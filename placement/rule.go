package placement

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// MaxScore is the best score that a rule can give a node.
const MaxScore = 100

// A Rule filters, scores and reserves nodes for a pod. Prepare is its only required
// method. A stateful rule is also an [Observer] or a [Tracker], and optionally a
// [Restorer] or a [LazyRule]. Any rule may be a [Validator], [Clock], [NodeEditor],
// [Sorter], [Grouper], [GroupAdmitter], [GroupConstrainer], [Colocator], [JointAllocator],
// [VictimGrouper], [ClaimReleaser] or [Proposer].
//
// A rule belongs to one Cluster. It must not retain a pointer to that cluster or to
// another rule, because a fork has its own; see [Dependency] and [Shared].
type Rule interface {
	// Prepare decodes a.Pod once, and returns the rule's steps for it. It should not
	// iterate over all nodes, since a pod with a hint is tried on one. Zero Steps skip
	// the rule. An error means that the pod is invalid, and names the field. Prepare
	// modifies only caches.
	Prepare(ctx context.Context, a *Attempt) (Steps, error)
}

// RuleFunc adapts a Prepare function to a stateless Rule.
type RuleFunc func(context.Context, *Attempt) (Steps, error)

// Prepare calls f.
func (f RuleFunc) Prepare(ctx context.Context, a *Attempt) (Steps, error) { return f(ctx, a) }

// Steps are one rule's callbacks for one attempt. Every field is optional. The
// functions are closures over the values that Prepare decoded, which gives each rule
// typed per-pod state.
//
// The cluster does not change between Prepare and Reserve. Filter and Score may be
// called concurrently, and must not modify any state.
type Steps struct {
	// Refusal rejects the pod before any node is evaluated. Unless it is Unresolvable,
	// preemption may resolve it.
	Refusal Reason

	// Filter returns the reason to reject the node, or the zero Reason.
	Filter func(*Node) Reason
	// FilterAll is the batch form of Filter, and must agree with it. It receives node
	// indexes and returns those that pass, in the same order and in the same array.
	FilterAll func(nodeIndexes []int) []int

	// Slots returns how many copies of the pod the rule admits together on a node that
	// has passed Filter, at most limit. It may return an upper bound. Nil means that
	// copies do not limit each other. See [Attempt.CountSlots].
	Slots func(node *Node, limit int) int

	// Score scores a feasible node. After Scale or Normalize the result must be between
	// 0 and MaxScore.
	Score func(*Node) int64
	// ScoreAll is the batch form of Score: it sets scores[i] for nodeIndexes[i].
	ScoreAll func(nodeIndexes []int, scores []int64)
	// FilterAndScore returns the results of Filter and Score, and must agree with both. A
	// rule sets it if they repeat the same search. A scheduler may call it instead.
	FilterAndScore func(*Node) (Reason, int64)
	// Scale makes scores relative to the highest among the feasible nodes.
	Scale Scale
	// Normalize rewrites the scores of all feasible nodes, if no Scale is suitable.
	Normalize func(nodeIndexes []int, scores []int64)

	// Key enables caching. Filter and Score must return equal results for all pods with
	// the same Key. The results for a node must stay valid until that node or a pod on
	// it changes, an object other than a node or a pod changes, a pod without a node is
	// removed, or time advances. Objects written for a pod invalidate only its node. An
	// empty Key disables caching.
	Key string
	// NodeEquivalenceKey lets a scheduler share the results for one Key between nodes. Filter and Score
	// must return equal results for nodes with the same non-empty NodeEquivalenceKey. It must not depend
	// on the pod, and must stay valid for as long as the node's results. A rule leaves it nil
	// for a pod whose results depend on more. It may be called concurrently.
	NodeEquivalenceKey func(*Node) string
	// Costly is true if a result needs a search or a lookup by name. Results are then
	// also cached by this Key alone, for pods that differ in the keys of other rules.
	Costly bool
	// Alike returns equivalence classes of nodes: Filter and Score give equal results
	// within a part, so one node per part is evaluated. It is called only for many
	// nodes.
	Alike func() *Partition
	// Pruning describes which nodes a search need not evaluate.
	Pruning *Pruning

	// Reserve allocates the pod's resources on the selected node, and returns the
	// annotations that record them. After a rejection nothing is allocated. Rules
	// reserve in the order in which they run. The bound pod later arrives as an event,
	// with its node and all annotations, and must not be counted twice.
	Reserve func(*Node) (annotations map[string]string, rejection Reason)
	// Release reverts Reserve for a pod that will not be bound. It is not called once
	// the pod has been removed or observed as bound.
	Release func()

	// Permit is called after all rules have reserved. It makes the pod wait for the
	// rest of its group, or allows the group; see [Grouper].
	Permit func() Verdict
	// Fail is called when the pod was rejected, or released while it was assumed. It
	// returns Abandon if the group cannot be placed without the pod.
	Fail func(Reason) Verdict

	// Preempt returns pods whose eviction makes Trial.Node feasible, or nil. They may
	// be on any node and of any priority. It is called before preemption by priority,
	// and its result is verified.
	Preempt func(*Trial) []*Pod
	// Protects vetoes the eviction of victim, whichever rule proposes it. It is called
	// for a node's victims before Preempt is called for the next node.
	Protects func(victim *Pod) bool
	// VictimPolicy returns the policy for preemptors: the pod, or the members of its gang.
	// A nil result means that they may not preempt. Only the first rule's policy applies.
	// Pods with equal Keys may share a failed search although they differ in their names, owners,
	// and the labels and annotations with their index, Job or gang.
	VictimPolicy func(preemptors []*Pod, priority int32) VictimPolicy
	// AppendCapacityConditions appends the necessary conditions of Filter and Slots on a node. They only
	// make preemption faster. Like BlockersOnOtherNodes, it is not called concurrently.
	AppendCapacityConditions func(capacities []CapacityCondition, node *Node) []CapacityCondition
	// BlockersOnOtherNodes returns the pods on other nodes whose eviction may resolve Filter's rejection
	// of node. Only they and the node's own pods are candidates for it. If the rule has FilterRequiresPod,
	// it is also called for a node that only the other members of a gang may make it reject.
	BlockersOnOtherNodes func(node *Node) []*Pod
	// FilterRequiresPod reports whether Filter may accept node with other and reject it without, as
	// required pod affinity does. A nil node stands for any node, and other may then be pending.
	// If FilterRequiresPod is nil, an eviction must never cause a rejection.
	FilterRequiresPod func(other *Pod, node *Node) bool
	// ExcludePlannedObjects receives, before any other step, the objects that preceding nominated pods
	// will write, and the pod's attempt on a cluster that has those pods. The other steps must
	// then use nothing that is planned for them. If that may change a result, it returns true,
	// and Key and Pruning are cleared. If planned has an object other than a pod, no step is called
	// concurrently.
	ExcludePlannedObjects func(planned PlannedObjects, attemptWithNominees *Attempt) (mayChangeResults bool)
}

// A Scale maps raw scores, which must not be negative, to the range 0 to MaxScore.
type Scale uint8

const (
	// Unscaled scores are used as they are.
	Unscaled Scale = iota
	// HighestIsBest gives MaxScore*raw/highest, or 0 if the highest is 0.
	HighestIsBest
	// HighestIsWorst gives MaxScore minus the result of HighestIsBest.
	HighestIsWorst
)

// A Verdict is the result of Permit or Fail. It applies to the pod and to the assumed
// pods of its group.
type Verdict struct {
	Action Action
	// Reason describes why the pods wait or are rejected.
	Reason Reason
	// Timeout is the maximum waiting time in a live scheduler.
	Timeout time.Duration
}

// An Action is the decision of a Verdict. Among several rules the highest value
// applies.
type Action uint8

const (
	// Proceed binds the pod and all assumed pods of its group, if Permit returns it.
	// From Fail it has no effect.
	Proceed Action = iota
	// Wait keeps the pod assumed, with its reserved resources.
	Wait
	// Abandon releases the assumed pods of the group, and skips its remaining pods.
	Abandon
)

// A Forker is a stateful rule.
type Forker interface {
	// Fork returns a copy that shares nothing mutable with the original.
	Fork() Rule
}

// An Observer receives every object of the cluster, of any kind and in any order, and
// ignores unknown kinds. It must not modify them. It receives pending, bound and
// terminated pods, always with a UID.
type Observer interface {
	Forker
	// Set adds or replaces obj. The cluster has already applied it, so a node has its
	// index. After an error the rule's state is unchanged.
	Set(c *Cluster, obj runtime.Object) error
	// Remove deletes obj, which may never have been set.
	Remove(c *Cluster, obj runtime.Object)
}

// A LazyRule is an Observer that needs pods only while it is active, so that a cluster
// without the rule's objects has no cost for tracking them.
//
// The Cluster calls IsActive after each event that is not about a pod. While the rule is
// inactive it receives no pod event and no Tracker call, and may ignore Set for nodes.
// On activation the Cluster replays all nodes (except to a NodeEditor) and pods. On
// deactivation it removes all pods from the rule; that is postponed while a pod is
// assumed, since a replay cannot restore the result of Reserve. Prepare is always
// called, so that an inactive rule can report a requirement as unchecked.
type LazyRule interface {
	Observer
	// IsActive reports whether the rule has any object or argument to enforce.
	IsActive() bool
}

// A Tracker is notified when an assumed or bound pod is added to or removed from a
// node. The node's Object may be nil.
type Tracker interface {
	Forker
	Added(pod *Pod, node *Node)
	Removed(pod *Pod, node *Node)
}

// A Restorer is a rule in which removing a pod deletes state that the pod object cannot
// restore, such as the allocation of its claims.
type Restorer interface {
	Forker
	// Restore is called on a fork when a [Trial] restores pod. ruleBeforeRemoval is the same rule
	// in the original cluster.
	Restore(ruleBeforeRemoval Rule, pod *Pod)
}

// A Validator reports inconsistencies between objects, after all of them are set.
type Validator interface {
	Validate() error
}

// A Clock is a rule whose state changes with time. Other rules read [Cluster.Now] in
// Prepare.
type Clock interface {
	// Advance is called when the time is set, and after [Cluster.Load].
	Advance(c *Cluster, now time.Time)
}

// A NodeEditor modifies nodes, like a mutating admission webhook. It receives the
// original nodes; the cluster and all other rules receive the result.
type NodeEditor interface {
	// EditNode returns node, or a modified copy. If its result changes for a reason
	// other than a node event, the rule must call [Cluster.Refresh].
	EditNode(c *Cluster, node *corev1.Node) *corev1.Node
}

// A Sorter orders the queue.
type Sorter interface {
	// Sort permutes pending pods of equal priority, given in input order.
	Sort(c *Cluster, pods []*Pod)
}

// A Grouper assigns pods to groups. When the first pod of a group is dequeued, the
// simulator passes all its pending pods to every [GroupAdmitter], and then tries them
// consecutively. If the group is abandoned, or still waits after its last pod, every
// rule is reverted to its state before the first assumed pod, and evictions are
// reverted.
type Grouper interface {
	// Group returns the ID of the pod's group, or "" if it has none.
	Group(pod *Pod) string
	// Needs reports whether pod is required to reach the group's minimum. Other pods
	// are tried last, regardless of priority, so that they cannot use capacity that the
	// required pods need.
	Needs(pod *Pod) bool
}

// A GroupAdmitter can reject a whole group before any pod is assumed.
type GroupAdmitter interface {
	// AdmitGroup receives the group's pending pods in queue order. If mayPreempt is true
	// they may evict other pods, so the current free capacity does not justify a
	// rejection.
	AdmitGroup(c *Cluster, pods []*Pod, mayPreempt bool) Reason
}

// A Proposer has objects that are placed like pods, such as pending reservations. Each
// is represented by a placeholder pod, or stand-in, which all rules filter and score;
// see [Pod.StandIn]. Only the proposer's Reserve is called. A stand-in causes no event
// and is never added to a node: the rule accounts for its resources. Binding it
// invalidates all cached results, unless [Definition.CacheKeysIgnorePodGroupsAndStandIns] applies.
type Proposer interface {
	// StandIns returns a pod for each pending object. They are queued before the pods
	// of equal priority. spec.nodeName restricts one to that node.
	StandIns(c *Cluster) []*corev1.Pod
}
