package deviceshare

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

// Prepared is a pod's decoded device requests and hints. It is immutable, and
// valid for any Ledger.
type Prepared struct {
	uid      types.UID
	requests [kindCount]deviceRequest
	// requestedKinds lists the types with a request.
	requestedKinds []deviceKind
	// jointlyAllocatedKinds lists the types that are allocated together, if there are two or more.
	jointlyAllocatedKinds  []deviceKind
	requiresSamePCIeSwitch bool

	requiresPartitionTableEntry, requiresTopScorePartition bool
	minRingBusBandwidth                                    int64
	gpuIsolationProvider                                   string

	// vendorRequests lists the requests that a device can list as vendor resources.
	vendorRequests resources.List
	// variantsByVendorKindMask is nil unless a request has only vendor resources. Such a request applies only on
	// a node whose devices list the resource, so there is a Prepared for each
	// subset of those types, indexed by kindMask.
	variantsByVendorKindMask []*Prepared

	rawAnnotations [3]string // the raw hint, joint and partition annotations, for Key
}

// Empty reports whether the pod requests no device, and so fits every node.
func (p *Prepared) Empty() bool { return len(p.requestedKinds) == 0 }

// Key returns a string that is equal for pending pods that get the same results
// from Filter and Score. Its format may change between releases.
func (p *Prepared) Key() string {
	key := keys.New().AppendStrings(p.gpuIsolationProvider).AppendStrings(p.rawAnnotations[:]...)
	for _, k := range p.requestedKinds {
		r := &p.requests[k]
		key = key.AppendInts(int64(k), int64(r.deviceCount)).AppendInts(r.amountPerDevice[:]...).AppendBools(r.isSharedGPU, r.requestsAllMatchingDevices, r.hasOnlyVendorResources)
	}
	if !p.Empty() {
		for _, entry := range p.vendorRequests {
			key = key.AppendStrings(string(entry.Name)).AppendInts(entry.Amount)
		}
	}
	return key.String()
}

// Prepare decodes a pod's effective requests and its hints. An error means that
// the pod is invalid, and that no change to the cluster can make it fit.
//
// A pod that requests only vendor resources of a type gets a device of that type
// if [Ledger.IsVendorResource] knows one of them at the time of this call.
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	podRequests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	vendorRequests := filterPositiveAmounts(podRequests, isVendorResource)
	var vendorKinds kindMask
	for _, entry := range vendorRequests {
		vendorKinds |= l.getKindsWithVendorResource(entry.Name)
	}
	p, err := newPrepared(pod, podRequests, vendorRequests, vendorKinds)
	if err != nil || !slices.ContainsFunc(p.requests[:], func(r deviceRequest) bool { return r.hasOnlyVendorResources }) {
		return p, err
	}
	p.variantsByVendorKindMask = make([]*Prepared, 1<<kindCount)
	for kinds := range p.variantsByVendorKindMask {
		p.variantsByVendorKindMask[kinds], err = newPrepared(pod, podRequests, vendorRequests, kindMask(kinds)&vendorKinds)
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// getVariantForLayout returns p without the vendor-only requests that layout does not list.
func (p *Prepared) getVariantForLayout(layout *deviceLayout) *Prepared {
	if p.variantsByVendorKindMask == nil {
		return p
	}
	var kinds kindMask
	for k := range kindCount {
		if count, _ := layout.pools[k].countDevicesForVendorRequests(p.vendorRequests); count > 0 {
			kinds |= 1 << k
		}
	}
	return p.variantsByVendorKindMask[kinds]
}

// newPrepared decodes pod, whose requests are podRequests. Each type in vendorKinds gets
// a vendor-only request, unless podRequests has a standard request for it.
func newPrepared(pod *corev1.Pod, podRequests, vendorRequests resources.List, vendorKinds kindMask) (*Prepared, error) {
	p := &Prepared{uid: resources.GetPodUIDOrName(pod), gpuIsolationProvider: pod.Labels[LabelIsolationProvider], vendorRequests: vendorRequests}
	if vendorKinds == 0 && !slices.ContainsFunc(podRequests, func(entry resources.Entry) bool { return entry.Amount > 0 && IsResource(entry.Name) }) {
		return p, nil
	}
	if err := p.applyRequestsAndAnnotations(podRequests, pod.Annotations, vendorKinds); err != nil {
		return nil, apis.WrapPodError(pod, err)
	}
	return p, nil
}

func (p *Prepared) applyRequestsAndAnnotations(podRequests resources.List, annotations map[string]string, vendorKinds kindMask) error {
	p.rawAnnotations = [...]string{annotations[AnnotationHint], annotations[AnnotationJoint], annotations[AnnotationPartitionSpec]}
	hints, err := parseHints(annotations)
	if err != nil {
		return err
	}
	for k := range kindCount {
		r := &p.requests[k]
		*r, err = parseStandardRequest(k, podRequests, &hints[k])
		if err != nil {
			return err
		}
		if r.deviceCount == 0 && vendorKinds.hasKind(k) {
			*r = deviceRequest{deviceCount: 1, isSharedGPU: k == gpu, hasOnlyVendorResources: true}
		}
		if r.deviceCount > 0 {
			p.requestedKinds = append(p.requestedKinds, k)
		}
		if err := r.applyHint(k, &hints[k]); err != nil {
			return err
		}
	}
	return cmp.Or(p.applyJointAnnotation(annotations), p.applyPartitionSpecAnnotation(annotations))
}
