package placement

import (
	"fmt"
	"iter"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/preemption"
	"github.com/kallot/kallot/internal/resources"
)

// A Pod is a pod object with its commonly used fields decoded. It is read-only; an
// event replaces it. Amounts are millicores for cpu and base units otherwise.
type Pod struct {
	// Object always has a UID.
	Object *corev1.Pod

	requests        resources.List
	scoringRequests [2]int64 // cpu and memory, with defaults for containers that have none
	hostPorts       []corev1.ContainerPort
	priority        int32
	// With these, the victim search does not read Object.
	isTerminating, hasSchedulingGroup bool
	ageRank                           int64 // see preemption.GetAgeRank

	standInRuleIndexPlusOne int      // for a stand-in, the index of its rule plus one
	nodeName                string   // the node on which it is assumed or bound
	reservingAttempt        *Attempt // the attempt that reserved it, until the binding is observed
}

func ensureUID(pod *corev1.Pod) *corev1.Pod {
	if pod.UID != "" {
		return pod
	}
	podWithUID := *pod
	podWithUID.UID = resources.GetPodUIDOrName(pod)
	return &podWithUID
}

func newPod(obj *corev1.Pod) (*Pod, error) {
	requests, err := resources.GetPodRequests(obj)
	scoringRequests := requests
	if err == nil && (obj.Spec.Resources != nil || anyLacksCPUOrMemoryRequest(obj.Spec.Containers) || anyLacksCPUOrMemoryRequest(obj.Spec.InitContainers) || len(obj.Status.ContainerStatuses) > 0) {
		withoutPodLevelResources := *obj // without its pod-level requests: see PaddedRequest
		withoutPodLevelResources.Spec.Resources = nil
		scoringRequests, err = resources.GetPodRequestsForScoring(&withoutPodLevelResources)
	}
	if err != nil {
		return nil, err
	}
	if err := validatePreemptionPolicy(ptr.Deref(obj.Spec.PreemptionPolicy, "")); err != nil {
		return nil, newPodError(obj, "%v", err)
	}
	return &Pod{
		Object:          ensureUID(obj),
		requests:        requests,
		scoringRequests: [2]int64{scoringRequests.Get(corev1.ResourceCPU), scoringRequests.Get(corev1.ResourceMemory)},
		hostPorts:       resources.ListHostPorts(obj),
		priority:        schedulinghelper.PodPriority(obj),
		ageRank:         preemption.GetAgeRank(obj),

		isTerminating:      obj.DeletionTimestamp != nil,
		hasSchedulingGroup: obj.Spec.SchedulingGroup != nil && obj.Spec.SchedulingGroup.PodGroupName != nil,
	}, nil
}

// cloneAsPending returns a copy of p without a node or spec.nodeName.
func (p *Pod) cloneAsPending() *Pod {
	pending := *p
	pending.nodeName, pending.reservingAttempt = "", nil
	if p.Object.Spec.NodeName != "" {
		pending.Object = new(*p.Object)
		pending.Object.Spec.NodeName = ""
	}
	return &pending
}

func anyLacksCPUOrMemoryRequest(containers []corev1.Container) bool {
	for i := range containers {
		_, hasCPURequest := containers[i].Resources.Requests[corev1.ResourceCPU]
		_, hasMemoryRequest := containers[i].Resources.Requests[corev1.ResourceMemory]
		if !hasCPURequest || !hasMemoryRequest {
			return true
		}
	}
	return false
}

// String returns namespace/name.
func (p *Pod) String() string { return p.Object.Namespace + "/" + p.Object.Name }

// Priority returns spec.priority, or 0.
func (p *Pod) Priority() int32 { return p.priority }

// NodeName returns the node on which the pod is assumed or bound, or "".
func (p *Pod) NodeName() string { return p.nodeName }

// StandIn reports whether the pod is a placeholder for another object; see [Proposer].
func (p *Pod) StandIn() bool { return p.standInRuleIndexPlusOne != 0 }

// Request returns the pod's effective request for the named resource.
func (p *Pod) Request(name corev1.ResourceName) int64 { return p.requests.Get(name) }

// PaddedRequest returns the non-zero request that kube-scheduler's fit score uses:
// Request with 100m of cpu or 200Mi of memory for each container that has no such
// request. Like that score, it ignores pod-level requests for cpu and memory.
func (p *Pod) PaddedRequest(name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return p.scoringRequests[resources.CPU]
	case corev1.ResourceMemory:
		return p.scoringRequests[resources.Memory]
	}
	return p.Request(name)
}

// getScoringRequestWhenAssigned returns the pod's contribution to Usage.Padded. For an
// assigned pod with pod-level requests, kube-scheduler defaults only resources that it
// does not request.
func (p *Pod) getScoringRequestWhenAssigned(name corev1.ResourceName) int64 {
	if p.Object.Spec.Resources != nil && resourcehelper.IsPodLevelRequestsSet(p.Object) {
		if amount, ok := p.requests.Lookup(name); ok {
			return amount
		}
	}
	return p.PaddedRequest(name)
}

// Requests yields the positive requests other than "pods", sorted by name.
func (p *Pod) Requests() iter.Seq2[corev1.ResourceName, int64] {
	return func(yield func(corev1.ResourceName, int64) bool) {
		for _, r := range p.requests {
			if r.Amount > 0 && r.Name != corev1.ResourcePods && !yield(r.Name, r.Amount) {
				return
			}
		}
	}
}

func (p *Pod) hasRequests() bool {
	for range p.Requests() {
		return true
	}
	return false
}

// HostPorts returns the host ports of the pod's containers and sidecars. The
// caller must not change the slice.
func (p *Pod) HostPorts() []corev1.ContainerPort { return p.hostPorts }

// encodeEquivalenceKey returns the default equivalence class: the pod without its name,
// UID and status.
func (p *Pod) encodeEquivalenceKey() string {
	o := p.Object
	meta := metav1.ObjectMeta{Namespace: o.Namespace, Labels: o.Labels, Annotations: o.Annotations, OwnerReferences: o.OwnerReferences}
	encoded, err := (&corev1.PodTemplateSpec{ObjectMeta: meta, Spec: o.Spec}).Marshal()
	if err != nil {
		return ""
	}
	return string(encoded)
}

// newPodError formats an error that is prefixed with the namespace and name of pod.
func newPodError(pod *corev1.Pod, format string, args ...any) error {
	return fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, fmt.Errorf(format, args...))
}
