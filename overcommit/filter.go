package overcommit

import (
	"math"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/kallot/kallot/internal/checked"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// PinnedCPUs returns the number of exclusive CPUs that a kubelet with the static
// CPU manager policy assigns to pod. Only containers of a Guaranteed pod with an
// integer cpu request count: the sum of app containers and sidecars, or the
// largest init container if that is greater. A pod with pod-level resources gets
// none, because the kubelet's PodLevelResourceManagers gate is off by default.
func PinnedCPUs(pod *corev1.Pod) int64 {
	if resources.GetPodQOS(pod) != corev1.PodQOSGuaranteed || resourcehelper.IsPodLevelResourcesSet(pod) {
		return 0
	}
	var appAndSidecarCPUs, maxInitContainerCPUs int64
	for i := range pod.Spec.Containers {
		appAndSidecarCPUs = checked.SaturatingAdd(appAndSidecarCPUs, getIntegerCPURequestOrZero(&pod.Spec.Containers[i]))
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			appAndSidecarCPUs = checked.SaturatingAdd(appAndSidecarCPUs, getIntegerCPURequestOrZero(c))
		} else {
			maxInitContainerCPUs = max(maxInitContainerCPUs, getIntegerCPURequestOrZero(c))
		}
	}
	return max(appAndSidecarCPUs, maxInitContainerCPUs)
}

func getIntegerCPURequestOrZero(c *corev1.Container) int64 {
	if milli := resources.ToSaturatedAmount(corev1.ResourceCPU, c.Resources.Requests[corev1.ResourceCPU]); milli%1000 == 0 {
		return milli / 1000
	}
	return 0
}

// podCPURequest is the cpu that a pod requests on a node, in millicores.
type podCPURequest struct {
	pinnedMilliCPU, sharedMilliCPU int64
	nodeName                       string
	isBound                        bool // false if only reserved
}

// Prepared is a decoded pod, for evaluation on many nodes.
type Prepared struct {
	uid        types.UID
	cpuRequest podCPURequest
}

// Prepare decodes a pod. A pod without a UID is keyed by "namespace/name".
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	pinned, _ := checked.MulNonNegative(PinnedCPUs(pod), 1000)
	return &Prepared{resources.GetPodUIDOrName(pod), podCPURequest{pinnedMilliCPU: pinned, sharedMilliCPU: max(0, requests.Get(corev1.ResourceCPU)-pinned)}}, nil
}

// Key is equal for pods that get the same results from Filter. Its form may
// change between releases.
func (p *Prepared) Key() string {
	return strconv.FormatInt(p.cpuRequest.pinnedMilliCPU, 36) + " " + strconv.FormatInt(p.cpuRequest.sharedMilliCPU, 36)
}

// Filter checks the constraints that NodeResourcesFit does not. Under the kubelet's
// static CPU policy, a pinned CPU consumes ratio CPUs of the scaled allocatable.
// Under the Static memory policy, memory must not be overcommitted. A node that is
// unknown or has no report passes.
func (l *Ledger) Filter(p *Prepared, node string) Reason {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n, _ := l.nodesByName.Get(node)
	return n.filterPod(&p.cpuRequest)
}

// NodeEquivalenceKey is equal for nodes on which every pod gets the same result from Filter. Its form
// may change between releases.
func (l *Ledger) NodeEquivalenceKey(node string) string {
	l.mu.RLock()
	defer l.mu.RUnlock()
	n, _ := l.nodesByName.Get(node)
	ratio := n.info.ratios.CPU
	key := keys.New().AppendBools(n.report.hasStaticMemoryPolicy && !n.info.ratios.Memory.isOne())
	if n.report.hasStaticCPUPolicy && !ratio.isOne() {
		key = key.AppendInts(ratio.numerator, ratio.denominator, n.getFreeSharedPoolMilliCPU())
	}
	return key.String()
}

// getFreeSharedPoolMilliCPU returns the unrequested part of the scaled shared pool. It may be negative.
func (n *nodeState) getFreeSharedPoolMilliCPU() int64 {
	sharedPool, _ := n.info.ratios.CPU.multiplyAmount(max(0, n.info.unscaledUnreservedAllocatableMilliCPU-n.requestedPinnedMilliCPU.ClampToNonNegativeInt64()))
	return sharedPool - n.requestedSharedMilliCPU.ClampToNonNegativeInt64()
}

func (n *nodeState) filterPod(request *podCPURequest) Reason {
	ratio := n.info.ratios.CPU
	switch {
	case n.report.hasStaticMemoryPolicy && !n.info.ratios.Memory.isOne():
		return Reason{StaticMemoryOvercommitted}
	case !n.report.hasStaticCPUPolicy || ratio.isOne() || request.pinnedMilliCPU == 0 && request.sharedMilliCPU == 0:
		return Reason{}
	}
	free := n.getFreeSharedPoolMilliCPU()
	if scaledPinned, ok := ratio.multiplyAmount(request.pinnedMilliCPU); !ok || scaledPinned > math.MaxInt64-request.sharedMilliCPU || scaledPinned+request.sharedMilliCPU > free {
		return Reason{InsufficientOvercommittedCPU}
	}
	return Reason{}
}

// Reserve atomically runs Filter and, if p passes, adds its cpu to node. It replaces
// an earlier reservation of the pod, and is a no-op for a pod that is bound or
// already reserved on node.
func (l *Ledger) Reserve(p *Prepared, node string) Reason {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, ok := l.pods.Get(p.uid); ok && (old.isBound || old.nodeName == node) {
		return Reason{}
	}
	n, _ := l.nodesByName.Get(node)
	reason := n.filterPod(&p.cpuRequest)
	if !reason.Refused() {
		l.setPodCPURequest(p.uid, &podCPURequest{pinnedMilliCPU: p.cpuRequest.pinnedMilliCPU, sharedMilliCPU: p.cpuRequest.sharedMilliCPU, nodeName: node})
	}
	return reason
}

// Release undoes Reserve, unless the pod has since been observed as bound.
func (l *Ledger) Release(p *Prepared) { l.removePodIfBindingStateMatches(p.uid, false) }

// SetPod adds the cpu of pod to spec.nodeName until the pod is terminal, regardless
// of its scheduler. A pending pod keeps its reservation from Reserve.
func (l *Ledger) SetPod(pod *corev1.Pod) error {
	switch {
	case resources.IsPodTerminal(pod):
		l.RemovePod(resources.GetPodUIDOrName(pod))
		return nil
	case pod.Spec.NodeName == "":
		l.removePodIfBindingStateMatches(resources.GetPodUIDOrName(pod), true)
		return nil
	}
	p, err := l.Prepare(pod)
	if err != nil {
		return err
	}
	p.cpuRequest.nodeName, p.cpuRequest.isBound = pod.Spec.NodeName, true
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setPodCPURequest(p.uid, &p.cpuRequest)
	return nil
}

// RemovePod deletes a bound or reserved pod.
func (l *Ledger) RemovePod(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setPodCPURequest(uid, nil)
}

// removePodIfBindingStateMatches removes the pod only if its podCPURequest.isBound equals bound.
func (l *Ledger) removePodIfBindingStateMatches(uid types.UID, bound bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old, ok := l.pods.Get(uid); ok && old.isBound == bound {
		l.setPodCPURequest(uid, nil)
	}
}

// setPodCPURequest replaces the cpu request of a pod. A nil newRequest removes the pod.
func (l *Ledger) setPodCPURequest(uid types.UID, newRequest *podCPURequest) {
	if old, ok := l.pods.Get(uid); ok {
		l.pods.Delete(l.owner, uid)
		l.editNode(old.nodeName, func(n *nodeState) {
			n.requestedPinnedMilliCPU.Sub(old.pinnedMilliCPU)
			n.requestedSharedMilliCPU.Sub(old.sharedMilliCPU)
		})
	}
	if newRequest != nil {
		l.pods.Set(l.owner, uid, *newRequest)
		l.editNode(newRequest.nodeName, func(n *nodeState) {
			n.requestedPinnedMilliCPU.Add(newRequest.pinnedMilliCPU)
			n.requestedSharedMilliCPU.Add(newRequest.sharedMilliCPU)
		})
	}
}
