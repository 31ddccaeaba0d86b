package plugins

import (
	"cmp"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/resources"
	"github.com/kallot/kallot/placement"
)

// reservedResourceNodeSet has the names of the nodes with the annotation
// node.koordinator.sh/reservation. The zero value is empty.
type reservedResourceNodeSet struct {
	mutex sync.Mutex
	names sets.Set[string]
}

// updateNode records an event. It ignores objects other than nodes.
func (s *reservedResourceNodeSet) updateNode(obj apiObject, exists bool) {
	node, ok := obj.(*corev1.Node)
	if !ok {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !exists || node.Annotations[resources.AnnotationNodeReservation] == "" {
		s.names.Delete(node.Name)
		return
	}
	if s.names == nil {
		s.names = sets.New[string]()
	}
	s.names.Insert(node.Name)
}

func (s *reservedResourceNodeSet) isEmpty() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.names.Len() == 0
}

// newFilter returns the filter for one scheduling cycle of pod, or nil if none is needed.
// A deferred resize needs none, because the kubelet admits it without the annotation.
func (s *reservedResourceNodeSet) newFilter(pod *corev1.Pod) *nodeReservedResourceFilter {
	if s.isEmpty() || isDeferredResize(pod) {
		return nil
	}
	filter := new(nodeReservedResourceFilter)
	filter.requests, filter.requestsErr = resources.GetPodRequests(pod)
	return filter
}

// A nodeReservedResourceFilter repeats the check of the in-tree NodeResourcesFit, which does not
// read node.koordinator.sh/reservation, for the resources that the annotation reduces.
//
// It reads the scheduler's NodeInfo, so it sees nominated pods and preemption dry runs,
// and queueing hints suffice to retry the pods that it rejects.
type nodeReservedResourceFilter struct {
	requests                resources.List
	requestsErr             error
	reservationByAnnotation sync.Map // annotation value to resources.NodeReservation
}

func (f *nodeReservedResourceFilter) filterNode(info fwk.NodeInfo) *fwk.Status {
	node := info.Node()
	if node.Annotations[resources.AnnotationNodeReservation] == "" {
		return nil
	}
	reservation, err := f.getReservation(node)
	if err := cmp.Or(err, f.requestsErr); err != nil {
		return toFrameworkStatus(newErrorReason(err))
	}
	for _, entry := range reservation.Amounts {
		podRequest, nodeRequested := f.getPodAndNodeRequests(entry.Name, info)
		statusAllocatable := resources.ToSaturatedAmount(entry.Name, node.Status.Allocatable[entry.Name])
		reduction := reservation.GetAllocatableReduction(entry.Name)
		if allocatable := max(statusAllocatable-reduction, 0); reduction > 0 && statusAllocatable > 0 && podRequest > max(allocatable-nodeRequested, 0) {
			detail := "Insufficient " + string(entry.Name) + " outside " + resources.AnnotationNodeReservation
			return toFrameworkStatus(placement.Reason{Code: "Insufficient", Detail: placement.Text(detail), Unresolvable: podRequest > allocatable})
		}
	}
	return nil
}

func (f *nodeReservedResourceFilter) getReservation(node *corev1.Node) (resources.NodeReservation, error) {
	annotationValue := node.Annotations[resources.AnnotationNodeReservation]
	if cached, ok := f.reservationByAnnotation.Load(annotationValue); ok {
		return cached.(resources.NodeReservation), nil
	}
	reservation, err := resources.ParseNodeReservation(node.Annotations)
	if err == nil {
		f.reservationByAnnotation.Store(annotationValue, reservation)
	}
	return reservation, err
}

// getPodAndNodeRequests returns the amounts of the named resource that the pod and the pods
// in info request.
func (f *nodeReservedResourceFilter) getPodAndNodeRequests(name corev1.ResourceName, info fwk.NodeInfo) (podRequest, nodeRequested int64) {
	switch requested := info.GetRequested(); name {
	case corev1.ResourcePods:
		return 1, int64(len(info.GetPods()))
	case corev1.ResourceCPU:
		nodeRequested = requested.GetMilliCPU()
	case corev1.ResourceMemory:
		nodeRequested = requested.GetMemory()
	case corev1.ResourceEphemeralStorage:
		nodeRequested = requested.GetEphemeralStorage()
	default:
		nodeRequested = requested.GetScalarResources()[name]
	}
	return f.requests.Get(name), nodeRequested
}

// isSchedulableAfterNodeAnnotationUpdate is a queueing hint that skips changes to
// annotations other than node.koordinator.sh/reservation.
func isSchedulableAfterNodeAnnotationUpdate(_ klog.Logger, _ *corev1.Pod, before, after any) (fwk.QueueingHint, error) {
	const key = resources.AnnotationNodeReservation
	old, wasNode := before.(*corev1.Node)
	node, isNode := after.(*corev1.Node)
	if wasNode && isNode && old.Annotations[key] == node.Annotations[key] {
		return fwk.QueueSkip, nil
	}
	return fwk.Queue, nil
}
