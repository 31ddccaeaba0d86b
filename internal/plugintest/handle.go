package plugintest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/resources"
)

// The types in this file embed the interface that they fake, so calling an unimplemented
// method panics.

type fakeHandle struct {
	fwk.Handle
	scheduler *Scheduler
}

func (h fakeHandle) ProfileName() string             { return h.scheduler.ProfileName }
func (h fakeHandle) ClientSet() kubernetes.Interface { return h.scheduler.Client }
func (h fakeHandle) SharedInformerFactory() informers.SharedInformerFactory {
	return h.scheduler.Informers
}
func (h fakeHandle) SharedDRAManager() fwk.SharedDRAManager    { return nil }
func (h fakeHandle) SnapshotSharedLister() fwk.SharedLister    { return &h.scheduler.snapshot }
func (h fakeHandle) EventRecorder() events.EventRecorderLogger { return &events.FakeRecorder{} }
func (h fakeHandle) GetWaitingPod(uid types.UID) fwk.WaitingPod {
	return waitingPod{scheduler: h.scheduler, uid: uid}
}

func (fakeHandle) DeleteNominatedPodIfExists(*corev1.Pod) {}

func (h fakeHandle) Activate(_ klog.Logger, pods map[string]*corev1.Pod) {
	h.scheduler.mu.Lock()
	defer h.scheduler.mu.Unlock()
	for _, pod := range pods {
		h.scheduler.activatedPodNames = append(h.scheduler.activatedPodNames, pod.Name)
	}
}

func (fakeHandle) RunPreFilterExtensionRemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, other fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	state.(*Cycle).SimulateRemovePod(other.GetPod())
	return nil
}

func (fakeHandle) RunFilterPluginsWithNominatedPods(_ context.Context, state fwk.CycleState, _ *corev1.Pod, node fwk.NodeInfo) *fwk.Status {
	return state.(*Cycle).runFilters(node)
}

type waitingPod struct {
	fwk.WaitingPod
	scheduler *Scheduler
	uid       types.UID
}

func (w waitingPod) Allow(string) { w.Reject("", "allowed") }

func (w waitingPod) Preempt(_, message string) bool { return w.Reject("", message) }

func (w waitingPod) Reject(_, message string) bool {
	w.scheduler.mu.Lock()
	defer w.scheduler.mu.Unlock()
	w.scheduler.permitDecisions[w.uid] = message
	return true
}

type snapshot struct {
	fwk.SharedLister
	fwk.NodeInfoLister
	nodes       []fwk.NodeInfo // sorted by name
	nodesByName map[string]*nodeInfo
}

func newSnapshot(nodes, pods []any) snapshot {
	s := snapshot{nodesByName: map[string]*nodeInfo{}}
	for _, node := range nodes {
		info := &nodeInfo{node: node.(*corev1.Node)}
		s.nodes, s.nodesByName[info.node.Name] = append(s.nodes, info), info
	}
	slices.SortFunc(s.nodes, func(a, b fwk.NodeInfo) int { return strings.Compare(a.Node().Name, b.Node().Name) })
	for _, item := range pods {
		if pod := item.(*corev1.Pod); s.nodesByName[pod.Spec.NodeName] != nil {
			info := s.nodesByName[pod.Spec.NodeName]
			info.pods = append(info.pods, podInfo{pod: pod})
		}
	}
	return s
}

func (s *snapshot) NodeInfos() fwk.NodeInfoLister { return s }
func (s *snapshot) List() ([]fwk.NodeInfo, error) { return s.nodes, nil }

func (s *snapshot) Get(name string) (fwk.NodeInfo, error) {
	if info := s.nodesByName[name]; info != nil {
		return info, nil
	}
	return nil, errors.New("no such node")
}

type nodeInfo struct {
	fwk.NodeInfo
	node *corev1.Node
	pods []fwk.PodInfo
}

func (n *nodeInfo) Node() *corev1.Node                       { return n.node }
func (n *nodeInfo) GetPods() []fwk.PodInfo                   { return n.pods }
func (n *nodeInfo) Snapshot() fwk.NodeInfo                   { return n }
func (n *nodeInfo) RemovePod(klog.Logger, *corev1.Pod) error { return nil }

// GetRequested sums the requests of the node's pods.
func (n *nodeInfo) GetRequested() fwk.Resource {
	sums := map[corev1.ResourceName]int64{}
	for _, info := range n.pods {
		requests, _ := resources.GetPodRequests(info.GetPod()) // kube-scheduler sees only valid pods
		for _, request := range requests {
			sums[request.Name] += request.Amount
		}
	}
	return requestSums{sums: sums}
}

type requestSums struct {
	fwk.Resource
	sums map[corev1.ResourceName]int64
}

func (r requestSums) GetMilliCPU() int64                                { return r.sums[corev1.ResourceCPU] }
func (r requestSums) GetMemory() int64                                  { return r.sums[corev1.ResourceMemory] }
func (r requestSums) GetScalarResources() map[corev1.ResourceName]int64 { return r.sums }

type podInfo struct {
	fwk.PodInfo
	pod *corev1.Pod
}

func (p podInfo) GetPod() *corev1.Pod { return p.pod }

// constantNodeStatusReader returns the same status for every node.
type constantNodeStatusReader struct {
	fwk.NodeToStatusReader
	status *fwk.Status
}

func (s constantNodeStatusReader) Get(string) *fwk.Status { return s.status }

// cycleState is built on a sync.Map, as kube-scheduler's is.
type cycleState struct {
	fwk.CycleState
	data sync.Map
}

// The filters that a search for victims skips are in-tree plugins, which the fake lacks.
func (*cycleState) GetSkipFilterPlugins() sets.Set[string] { return nil }
func (*cycleState) SetSkipFilterPlugins(sets.Set[string])  {}

func (*cycleState) IsPodGroupSchedulingCycle() bool { return false }

func (s *cycleState) Write(key fwk.StateKey, value fwk.StateData) { s.data.Store(key, value) }

func (s *cycleState) Read(key fwk.StateKey) (fwk.StateData, error) {
	if value, ok := s.data.Load(key); ok {
		return value.(fwk.StateData), nil
	}
	return nil, fwk.ErrNotFound
}
