package numa

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// Prepared is a pod, decoded once for evaluation on many nodes. It is immutable,
// and valid for the ledger that created it and that ledger's forks.
type Prepared struct {
	uid types.UID
	// requests lists the resources that are requested or weighted.
	requests             []weightedResourceRequest
	hasNoRequests        bool
	milliCPU             int64
	requestsByResourceID resources.Vector

	resourceSpec        resourceSpec
	topologySpec        topologySpec
	hasStatusAnnotation bool
	// bindPolicy is empty unless the pod itself requests exclusive CPUs.
	bindPolicy           config.CPUBindPolicy
	isBindPolicyRequired bool

	// isPinnableByKubelet is set if the kubelet's static CPU and memory policies apply.
	isPinnableByKubelet  bool
	hasPodLevelResources bool
	// hasStartedOnPreviousNode is set if the pod has already started, which means that a
	// simulation is moving it and its status describes another node.
	hasStartedOnPreviousNode bool
	// kubeletPinnedMilliCPU is the millicores that a kubelet with the static CPU policy pins.
	kubeletPinnedMilliCPU int64
	containers            []containerRequests
	// dependsOnKubeletScope is set if pod scope and container scope can give different results.
	dependsOnKubeletScope bool
}

// weightedResourceRequest is a requested amount with its scoring weights. A weight is 0 if
// the resource is not scored for this pod.
type weightedResourceRequest struct {
	resources.Entry
	nodeResourceID         resources.ID // only if nodeWeight is set
	nodeWeight, zoneWeight int64
	alignment              Alignment
}

// Prepare decodes pod. It returns an error if pod is malformed.
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	spec, errSpec := readResourceSpec(pod.Annotations)
	topology, errTopology := readTopologySpec(pod.Annotations)
	if err := cmp.Or(errSpec, errTopology); err != nil {
		return nil, apis.WrapPodError(pod, err)
	}
	o := l.options
	p := &Prepared{
		uid: resources.GetPodUIDOrName(pod), requestsByResourceID: o.toNodeResourceVector(requests), milliCPU: requests.Get(corev1.ResourceCPU),
		hasNoRequests: !slices.ContainsFunc(requests, func(e resources.Entry) bool { return e.Amount > 0 }),
		resourceSpec:  spec, topologySpec: topology, hasStatusAnnotation: pod.Annotations[AnnotationResourceStatus] != "",
		isPinnableByKubelet: isPinnableByKubelet(pod), hasPodLevelResources: resourcehelper.IsPodLevelResourcesSet(pod),
		hasStartedOnPreviousNode: hasStarted(pod),
	}
	p.requests = o.buildRequests(requests, p.isPinnableByKubelet)
	p.fillContainerRequests(pod)
	policy := cmp.Or(spec.RequiredBindPolicy, spec.PreferredBindPolicy)
	if policy == "" || policy == config.CPUBindPolicyDefault {
		policy = o.defaultBindPolicy
	}
	if isFullOrSpreadPCPUsPolicy(policy) && isEligibleForCPUBinding(pod) {
		p.bindPolicy, p.isBindPolicyRequired = policy, spec.RequiredBindPolicy != ""
	}
	return p, nil
}

// Key returns a string that is equal for pending pods that get the same results
// from Filter and Score. Its format may change between releases.
func (p *Prepared) Key() string {
	key := keys.New().AppendBools(p.isPinnableByKubelet, p.hasPodLevelResources, p.isBindPolicyRequired, p.dependsOnKubeletScope).AppendInts(p.kubeletPinnedMilliCPU, int64(len(p.requests))).
		AppendStrings(string(p.bindPolicy), string(p.resourceSpec.ExclusivePolicy), string(p.topologySpec.Policy), p.topologySpec.SingleAndMultiZoneSeparation, string(p.topologySpec.Strategy))
	for _, req := range p.requests {
		key = key.AppendStrings(string(req.Name)).AppendInts(req.Amount)
	}
	for _, c := range p.containers {
		key = key.AppendBools(c.isNonSidecarInitContainer, c.receivesAllPodDevices).AppendInts(c.alignableAmountsByRequestIndex...)
	}
	return key.String()
}

func (o *ledgerOptions) buildRequests(requests resources.List, isPinnable bool) []weightedResourceRequest {
	result := append(make([]weightedResourceRequest, 0, len(o.weightedResources)+len(requests)), o.weightedResources...)
	for _, request := range requests {
		i := slices.IndexFunc(o.weightedResources, func(req weightedResourceRequest) bool { return req.Name == request.Name })
		if i < 0 {
			result = append(result, weightedResourceRequest{Entry: request})
		} else {
			result[i].Amount = request.Amount
		}
	}
	for i := range result {
		switch req := &result[i]; {
		case resources.IsExtended(req.Name):
			req.alignment = AlignAlone
		case isMemoryOrHugePages(req.Name) && isPinnable:
			req.alignment = AlignAsMemory
		default:
			req.alignment = AlignNever
		}
	}
	return slices.DeleteFunc(result, func(req weightedResourceRequest) bool {
		return req.Amount == 0 && (!isAlwaysScored(req.Name) || req.nodeWeight+req.zoneWeight == 0)
	})
}

// isAlwaysScored reports whether a resource counts in scores even if it is not requested.
func isAlwaysScored(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
}

func isMemoryOrHugePages(name corev1.ResourceName) bool {
	return name == corev1.ResourceMemory || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// isPinnableByKubelet reports whether the kubelet's static CPU and memory policies apply to
// pod. They skip a pod with pod-level resources, unless the kubelet enables the
// feature gate PodLevelResourceManagers, which is off by default.
func isPinnableByKubelet(pod *corev1.Pod) bool {
	return resources.GetPodQOS(pod) == corev1.PodQOSGuaranteed && !resourcehelper.IsPodLevelResourcesSet(pod)
}

func isEligibleForCPUBinding(pod *corev1.Pod) bool {
	qos := pod.Labels[resources.LabelKoordinatorQOSClass]
	return (qos == "LSE" || qos == "LSR") && resources.GetKoordinatorPriorityClass(pod) == resources.PriorityClassProd
}
