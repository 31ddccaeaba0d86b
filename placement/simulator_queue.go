package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/hints"
	"github.com/kallot/kallot/internal/resources"
)

// A placementRun is the state of one call of Place.
type placementRun struct {
	*Simulator
	ctx                 context.Context
	options             Options
	outcome             Outcome
	queue               []queueEntry
	queueEntriesByGroup map[groupKey][]queueEntry
	finishedPodCount    int
	isStopped           bool

	// The unschedulable pods, and their rejections by evaluationPlan.stepResultsKey.
	unschedulableSimilarPods *hints.SimilarPods
	failuresByStepResultsKey map[string]*cachedFailure
	// nodeIndexesReservedSinceFailure lists the nodes on which pods were reserved since the first
	// failure.
	nodeIndexesReservedSinceFailure []int
	// podPreemptionFailures is valid until a pod is reserved or evicted. groupPreemptionFailures is
	// used only while no pod is assumed, so it is valid until a pod is bound.
	podPreemptionFailures, groupPreemptionFailures preemptionFailureCache
}

// A cachedFailure is a rejection that is valid for all nodes except
// nodeIndexesReservedSinceFailure[firstUncheckedReservedNodeOffset:].
type cachedFailure struct {
	*Refusal
	firstUncheckedReservedNodeOffset int
}

// A queueEntry is a pending pod in the queue.
type queueEntry struct {
	pod         *Pod
	resultIndex int
	group       groupKey
}

// A groupKey is a group ID with the index of its rule. The zero value means no group.
type groupKey struct {
	ruleIndex int
	id        string
}

// addPendingPodsAndStartRun adds all pods to the cluster as pending, before any is placed.
func (s *Simulator) addPendingPodsAndStartRun(ctx context.Context, pods []*corev1.Pod, options Options, withStandIns bool) *placementRun {
	r := &placementRun{Simulator: s, ctx: ctx, options: options, queue: make([]queueEntry, 0, len(pods))}
	r.outcome.Results = make([]Result, len(pods))
	seen := map[types.UID]bool{}
	for i, obj := range pods {
		pod, err := r.validateAndAddPendingPod(obj, seen)
		r.outcome.Results[i] = (Result{Pod: obj, Err: err})
		if err == nil {
			r.queue = append(r.queue, queueEntry{pod: pod, resultIndex: i})
		} else {
			r.finishedPodCount++
			r.isStopped = options.BreakOnFailure
		}
	}
	if withStandIns {
		r.queue = slices.Insert(r.queue, 0, r.collectStandInsAndAppendResults()...)
	}
	slices.SortStableFunc(r.queue, func(a, b queueEntry) int { return cmp.Compare(r.getPriority(b), r.getPriority(a)) })
	for level := range r.iteratePriorityLevels {
		r.sortPriorityLevel(level)
	}
	r.assignPodsToGroups()
	return r
}

func (r *placementRun) validateAndAddPendingPod(obj *corev1.Pod, seenUIDs map[types.UID]bool) (*Pod, error) {
	if obj == nil {
		return nil, errors.New("the pod is nil")
	}
	c, uid := r.cluster, types.UID(hints.HintKeyFromPod(obj))
	if seenUIDs[uid] {
		return nil, newPodError(obj, "an earlier pod has the same identity, %q", uid)
	}
	seenUIDs[uid] = true
	if resources.IsPodTerminal(obj) {
		return nil, newPodError(obj, "status.phase: %s is terminal", obj.Status.Phase)
	}
	pod, err := newPod(obj)
	if err != nil {
		return nil, err
	}
	return pod, c.setPod(pod.cloneAsPending())
}

func (r *placementRun) collectStandInsAndAppendResults() (entries []queueEntry) {
	c := r.cluster
	for i, proposer := range iterateRulesImplementing[Proposer](c) {
		for _, obj := range proposer.StandIns(c) {
			pod, err := newPod(obj)
			if err == nil {
				pod.standInRuleIndexPlusOne = i + 1
				entries = append(entries, queueEntry{pod: pod, resultIndex: len(r.outcome.Results)})
			}
			r.outcome.Results = append(r.outcome.Results, Result{Pod: obj, StandIn: c.getRuleName(i), Err: err})
		}
	}
	return entries
}

func (r *placementRun) getPriority(e queueEntry) int32 { return r.cluster.getEffectivePriority(e.pod) }

// iteratePriorityLevels yields the runs of queue entries with equal priority.
func (r *placementRun) iteratePriorityLevels(yield func([]queueEntry) bool) {
	for from, to := 0, 0; from < len(r.queue); from = to {
		for to < len(r.queue) && r.getPriority(r.queue[to]) == r.getPriority(r.queue[from]) {
			to++
		}
		if !yield(r.queue[from:to]) {
			return
		}
	}
}

func (r *placementRun) sortPriorityLevel(level []queueEntry) {
	for len(level) > 0 && level[0].pod.StandIn() {
		level = level[1:]
	}
	if len(level) < 2 {
		return
	}
	for _, sorter := range iterateRulesImplementing[Sorter](r.cluster) {
		pods, rank := make([]*Pod, len(level)), map[*Pod]int{}
		for i := range level {
			pods[i] = level[i].pod
		}
		sorter.Sort(r.cluster, pods)
		if slices.EqualFunc(level, pods, func(e queueEntry, pod *Pod) bool { return e.pod == pod }) {
			continue
		}
		for i, pod := range pods {
			rank[pod] = i
		}
		slices.SortStableFunc(level, func(a, b queueEntry) int { return rank[a.pod] - rank[b.pod] })
	}
}

func (r *placementRun) assignPodsToGroups() {
	for ruleIndex, grouper := range iterateRulesImplementing[Grouper](r.cluster) {
		for i := range r.queue {
			e := &r.queue[i]
			if e.group.id != "" || e.pod.StandIn() || r.getResult(*e).Tried() || !r.cluster.isPredicateEnabled(ruleIndex, e.pod) {
				continue
			}
			if id := grouper.Group(e.pod); id != "" {
				if r.queueEntriesByGroup == nil {
					r.queueEntriesByGroup = map[groupKey][]queueEntry{}
				}
				e.group = groupKey{ruleIndex, id}
				r.queueEntriesByGroup[e.group] = append(r.queueEntriesByGroup[e.group], *e)
			}
		}
	}
}

// regroupIfPodGainedGroup finds the groups again if e, which had none, has one now. That happens when
// the running members of its gang are evicted.
func (r *placementRun) regroupIfPodGainedGroup(e *queueEntry) {
	if !r.options.Preempt || e.group.id != "" || e.pod.StandIn() || !r.shouldTry(*e) {
		return
	}
	for ruleIndex, grouper := range iterateRulesImplementing[Grouper](r.cluster) {
		if r.cluster.isPredicateEnabled(ruleIndex, e.pod) && grouper.Group(e.pod) != "" {
			r.assignPodsToGroups()
			return
		}
	}
}

// isPredicateEnabled reports whether the rule at ruleIndex is enabled as a predicate for pod.
func (c *Cluster) isPredicateEnabled(ruleIndex int, pod *Pod) bool {
	return c.profile.getSchedulerProfileOrDefault(pod.Object.Spec.SchedulerName).rolesByInstance[ruleIndex].isPredicate
}

func (r *placementRun) placeAll() Outcome {
	r.cluster.clearNominationCache()
	defer r.cluster.clearNominationCache()
	for level := range r.iteratePriorityLevels {
		for i := range level {
			r.regroupIfPodGainedGroup(&level[i])
			if e := level[i]; e.group.id == "" && r.getNominatedOrHintedNode(e.pod) != nil && r.shouldTry(e) {
				r.placeSinglePod(e, false)
			}
		}
		for i := range level {
			r.regroupIfPodGainedGroup(&level[i])
			switch e := level[i]; {
			case !r.shouldTry(e):
			case e.group.id != "":
				r.placeGroup(r.queueEntriesByGroup[e.group])
			default:
				r.placeSinglePod(e, true)
			}
		}
	}
	r.clearCachedFailures()
	if r.options.Preempt {
		r.markEvictedResults()
	}
	return r.outcome
}

func (r *placementRun) shouldTry(e queueEntry) bool {
	return !r.isStopped && !r.getResult(e).Tried() && r.ctx.Err() == nil
}

func (r *placementRun) getResult(e queueEntry) *Result { return &r.outcome.Results[e.resultIndex] }

// updateProgressAndStopCondition updates the progress and the stop condition for a pod whose result is
// final.
func (r *placementRun) updateProgressAndStopCondition(e queueEntry) {
	if !r.getResult(e).Tried() {
		return
	}
	r.isStopped = r.isStopped || r.options.BreakOnFailure && r.getResult(e).Node == ""
	r.finishedPodCount++
	if r.options.Progress != nil {
		r.options.Progress(r.finishedPodCount, len(r.outcome.Results))
	}
}
