package dra

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
)

const (
	deallocatingMessage = "a claim of the pod is being deallocated"
	// deallocationTimeout limits the API calls of one deallocation, with their retries.
	deallocationTimeout = time.Minute
)

// deallocateAfterCycle runs the in-tree PostFilter, which deallocates an idle claim that is
// unavailable on some node, or deletes a stale claim for extended resources. It runs after
// the scheduler cancels ctx at the end of the cycle, so its API calls block no other pod,
// and no Filter call of preemption modifies the state that it reads.
func (p *draPlugin) deallocateAfterCycle(ctx context.Context, state fwk.CycleState, pod *corev1.Pod) {
	p.deallocatingPods.beginDeallocation(pod)
	context.AfterFunc(ctx, func() {
		p.runDeallocation(ctx, pod, func(ctx context.Context) error {
			if _, status := p.DynamicResources.PostFilter(ctx, state, pod, nil); status.Code() == fwk.Error {
				return status.AsError()
			}
			return nil
		})
	})
}

// PodGroupPostFilter deallocates the idle claims of a native pod group. The in-tree plugin
// reads the scheduler's snapshot, so it runs within the cycle, and only its writes run in
// the background.
func (p *draPlugin) PodGroupPostFilter(ctx context.Context, state fwk.PodGroupCycleState, group fwk.PodGroupInfo, schedule fwk.PodGroupSchedulingFunc) (*fwk.PodGroupPostFilterResult, *fwk.Status) {
	pods := group.GetUnscheduledPods()
	if len(pods) > 0 && p.deallocatingPods.deferPodIfDeallocating(pods[0]) { // PreFilter has written no state.
		return nil, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, deallocatingMessage)
	}
	var writes deferredWrites
	result, status := p.DynamicResources.PodGroupPostFilter(withDeferredWrites(ctx, &writes), state, group, schedule)
	if len(writes) == 0 {
		return result, status
	}
	p.startDeallocationWrites(ctx, pods[0], writes) // The in-tree plugin writes nothing if pods is empty.
	return nil, fwk.NewStatus(fwk.Unschedulable, deallocatingMessage)
}

// Unreserve also reverts what an earlier attempt of pod has stored in its claims. Before
// PreBind it may be called within the scheduling cycle, so those writes run in the background.
func (p *draPlugin) Unreserve(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) {
	if c := getCycleState(state); c == nil || c.hasStartedPreBind {
		p.DynamicResources.Unreserve(ctx, state, pod, nodeName)
		return
	}
	var writes deferredWrites
	p.DynamicResources.Unreserve(withDeferredWrites(ctx, &writes), state, pod, nodeName)
	if len(writes) > 0 {
		p.startDeallocationWrites(ctx, pod, writes)
	}
}

func (p *draPlugin) startDeallocationWrites(ctx context.Context, pod *corev1.Pod, writes deferredWrites) {
	p.deallocatingPods.beginDeallocation(pod)
	go p.runDeallocation(ctx, pod, writes.sendAll)
}

// runDeallocation calls deallocate, and then removes pod from p.deallocatingPods.
func (p *draPlugin) runDeallocation(ctx context.Context, pod *corev1.Pod, deallocate func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), deallocationTimeout)
	defer cancel()
	logger := klog.FromContext(ctx)
	if err := deallocate(ctx); err != nil {
		logger.Error(err, "Deallocating a claim failed", "pod", klog.KObj(pod))
		p.activatePodAfterDelay(logger, pod)
	}
	if deferredPod := p.deallocatingPods.endDeallocation(pod); deferredPod != nil {
		p.activatePod(logger, deferredPod)
	}
}

// A deallocatingPodSet has the pods whose deallocation is running. PreFilter must reject
// them: PreBind does not write a claim that is already reserved for its pod, so it would
// not detect a concurrent deallocation. The pods of a native pod group have one entry, since
// a claim may be reserved for the whole group.
type deallocatingPodSet struct {
	mutex   sync.Mutex
	entries map[podOrGroupKey]deallocationEntry
}

type deallocationEntry struct {
	runningDeallocationCount int
	lastDeferredPod          *corev1.Pod // the last pod that deferPodIfDeallocating has deferred, or nil
}

// A podOrGroupKey identifies a pod or a native pod group.
type podOrGroupKey struct {
	podUID types.UID
	group  types.NamespacedName
}

func getDeallocationKey(pod *corev1.Pod) podOrGroupKey {
	if group := pod.Spec.SchedulingGroup; group != nil && group.PodGroupName != nil {
		return podOrGroupKey{group: types.NamespacedName{Namespace: pod.Namespace, Name: *group.PodGroupName}}
	}
	return podOrGroupKey{podUID: pod.UID}
}

func (s *deallocatingPodSet) beginDeallocation(pod *corev1.Pod) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.entries == nil {
		s.entries = map[podOrGroupKey]deallocationEntry{}
	}
	key := getDeallocationKey(pod)
	entry := s.entries[key]
	entry.runningDeallocationCount++
	s.entries[key] = entry
}

// deferPodIfDeallocating reports whether pod is in the set, and if so marks it as deferred.
func (s *deallocatingPodSet) deferPodIfDeallocating(pod *corev1.Pod) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	key := getDeallocationKey(pod)
	entry, isRunning := s.entries[key]
	if isRunning {
		entry.lastDeferredPod = pod
		s.entries[key] = entry
	}
	return isRunning
}

// endDeallocation reverts beginDeallocation. After the entry's last deallocation it returns the deferred pod.
func (s *deallocatingPodSet) endDeallocation(pod *corev1.Pod) (deferredPod *corev1.Pod) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	key := getDeallocationKey(pod)
	entry := s.entries[key]
	entry.runningDeallocationCount--
	if entry.runningDeallocationCount > 0 {
		s.entries[key] = entry
		return nil
	}
	delete(s.entries, key)
	return entry.lastDeferredPod
}
