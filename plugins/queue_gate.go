package plugins

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	fwk "k8s.io/kube-scheduler/framework"
)

// queueGateProgressTimeout is how long the gate stays closed while none of podsToScheduleFirst starts
// a scheduling cycle, for example because another plugin gates them.
const queueGateProgressTimeout = 10 * time.Second

// A startupQueueGate keeps pods out of the active queue at start-up, until the remaining members
// of each partly bound group, and the nominated pods, have had a scheduling cycle. Unlike a
// QueueSort plugin it does not constrain the scheduler's other profiles, and unlike a
// rejection at PreFilter it causes no API request.
type startupQueueGate struct {
	mu                  sync.Mutex
	isOpen              bool
	podsToScheduleFirst sets.Set[types.UID]
	gatedPods           map[types.UID]*corev1.Pod
	// podsThatReachedPostFilter is a subset of podsToScheduleFirst.
	podsThatReachedPostFilter sets.Set[types.UID]
}

// PreEnqueue gates pods only at start-up. It does not gate the members of an incomplete
// gang, because a gated pod gets no PodScheduled condition that explains why it is pending.
func (p *coschedulingPlugin) PreEnqueue(_ context.Context, pod *corev1.Pod) *fwk.Status {
	gate := &p.set.queueGate
	gate.mu.Lock()
	defer gate.mu.Unlock()
	if gate.isOpen || gate.podsToScheduleFirst.Has(pod.UID) {
		return nil
	}
	if gate.gatedPods == nil {
		gate.gatedPods = map[types.UID]*corev1.Pod{}
	}
	gate.gatedPods[pod.UID] = pod
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "partly bound gangs and nominated pods are scheduled first after a restart")
}

// activatePodsThenOpenQueueGate activates podsToScheduleFirst, and all other pods once each of those has started a
// scheduling cycle. Cycles are serial, so the others cannot overtake them.
func (s *Set) activatePodsThenOpenQueueGate(ctx context.Context, podsToScheduleFirst []*corev1.Pod) {
	s.queueGate.setPodsToScheduleFirst(podsToScheduleFirst)
	s.activatePods(ctx, podsToScheduleFirst)
	lastProgress := time.Now()
	_ = wait.PollUntilContextCancel(ctx, minActivationInterval, true, func(context.Context) (bool, error) { // fails only at shutdown
		previousCount := len(podsToScheduleFirst)
		podsToScheduleFirst = slices.DeleteFunc(podsToScheduleFirst, s.isAttemptedOrDeleted)
		if len(podsToScheduleFirst) < previousCount {
			lastProgress = time.Now()
		}
		return len(podsToScheduleFirst) == 0 || time.Since(lastProgress) > queueGateProgressTimeout, nil
	})
	s.activatePods(ctx, s.queueGate.openAndTakeGatedPods())
}

func (s *Set) isAttemptedOrDeleted(pod *corev1.Pod) bool {
	current := s.getPodFromInformer(pod)
	return current == nil || current.Spec.NodeName != "" || s.unschedulablePods.hasStartedCycle(pod.UID) || s.queueGate.hasReachedPostFilter(pod.UID)
}

func (g *startupQueueGate) recordPostFilterReached(uid types.UID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.podsToScheduleFirst.Has(uid) {
		g.podsThatReachedPostFilter.Insert(uid)
	}
}

func (g *startupQueueGate) hasReachedPostFilter(uid types.UID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.podsThatReachedPostFilter.Has(uid)
}

func (g *startupQueueGate) setPodsToScheduleFirst(pods []*corev1.Pod) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.podsToScheduleFirst, g.podsThatReachedPostFilter = sets.New[types.UID](), sets.New[types.UID]()
	for _, pod := range pods {
		g.podsToScheduleFirst.Insert(pod.UID)
	}
}

// openAndTakeGatedPods opens the gate, and returns the pods that it has gated.
func (g *startupQueueGate) openAndTakeGatedPods() []*corev1.Pod {
	g.mu.Lock()
	defer g.mu.Unlock()
	gated := slices.Collect(maps.Values(g.gatedPods))
	g.isOpen = true
	g.podsToScheduleFirst, g.gatedPods = nil, nil
	return gated
}
