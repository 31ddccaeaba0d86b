package reservation

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/keys"
	"github.com/kallot/kallot/internal/resources"
)

var errNoUID = errors.New("metadata.uid: Required value")

// Prepared is a decoded pod, with the reservations that it owned when it was
// prepared. It reflects later changes to those, but not reservations added later.
// It is immutable, and valid for the ledger that created it and that ledger's
// forks.
type Prepared struct {
	pod           *corev1.Pod
	requests      resources.List
	requestsToFit resources.List // what must fit: no zeros or ignored resources, and one pod slot
	hostPorts     []corev1.ContainerPort

	ignoresReservations, requiresReservation bool
	affinity                                 reservationAffinity
	exactSizeMatchResources                  []corev1.ResourceName

	reservationMatchSet

	representedReservation *reservationSpec // non-nil if the pod represents a reservation
}

// Prepare decodes a pod and finds the reservations that it owns.
func (l *Ledger) Prepare(pod *corev1.Pod) (*Prepared, error) {
	p, err := l.newPrepared(pod)
	if err != nil {
		return nil, err
	}
	p.ignoresReservations = pod.Labels[LabelIgnored] == "true"
	if p.ignoresReservations {
		return p, nil
	}
	if err := p.readAnnotations(); err != nil {
		return nil, apis.WrapPodError(pod, err)
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	l.populateMatchSet(p)
	if len(p.matchesByNode) > 0 && pod.UID == "" {
		return nil, apis.WrapPodError(pod, errNoUID)
	}
	return p, nil
}

// PrepareReservation prepares the pending reservation name to be scheduled like a
// pod that owns nothing. Pass [PodFor] to other filters. After Reserve it
// reserves its capacity, and it accepts owners once its [Ledger.Status] has been
// observed in an event.
func (l *Ledger) PrepareReservation(name string) (*Prepared, error) {
	l.mu.RLock()
	e := l.getEntry(name)
	l.mu.RUnlock()
	if e == nil {
		return nil, fmt.Errorf("reservation %q is not known", name)
	}
	p, err := l.newPrepared(PodFor(e.object))
	if err == nil {
		p.representedReservation = e.reservationSpec
	}
	return p, err
}

func (l *Ledger) newPrepared(pod *corev1.Pod) (*Prepared, error) {
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	requestsToFit := make(resources.List, 0, len(requests)+1)
	for _, e := range requests {
		if e.Amount > 0 && e.Name != corev1.ResourcePods && !l.isIgnoredResource(e.Name) {
			requestsToFit = append(requestsToFit, e)
		}
	}
	requestsToFit = append(requestsToFit, resources.Entry{Name: corev1.ResourcePods, Amount: 1})
	return &Prepared{pod: pod, requests: requests, requestsToFit: requestsToFit, hostPorts: resources.ListHostPorts(pod)}, nil
}

func (l *Ledger) isIgnoredResource(name corev1.ResourceName) bool {
	group, _, _ := strings.Cut(string(name), "/")
	return slices.Contains(l.args.IgnoredResources, string(name)) ||
		slices.Contains(l.args.IgnoredResourceGroups, group) && resources.IsExtended(name)
}

func (p *Prepared) readAnnotations() error {
	exactMatchSpec, err := parseAnnotation[struct {
		Names []corev1.ResourceName `json:"resourceNames"`
	}](p.pod.Annotations, AnnotationExactMatch)
	p.exactSizeMatchResources = exactMatchSpec.Names
	_, p.requiresReservation = p.pod.Annotations[AnnotationAffinity]
	if p.requiresReservation && err == nil {
		p.affinity, err = parseAffinity(p.pod)
	}
	return err
}

// An exclusionReason is the check that excludes a reservation for a pod on every
// node.
type exclusionReason int

const (
	notExcluded exclusionReason = iota
	excludedNotOwned
	excludedAllocateOnceAlreadyAllocated
	excludedUnschedulable
	excludedTainted
	excludedSizeMismatch
	excludedNoCommonResource
	exclusionReasonCount
)

func (p *Prepared) findExclusion(spec *reservationSpec) exclusionReason {
	r, isSelectedByName := spec.object, p.affinity.reservationName != ""
	switch {
	case !spec.isOwnedBy(p.pod):
		return excludedNotOwned
	case !isSelectedByName && (r.Spec.Unschedulable || r.DeletionTimestamp != nil) &&
		!p.affinity.toleratesTaint(corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}):
		return excludedUnschedulable
	case !isSelectedByName && slices.ContainsFunc(r.Spec.Taints, func(taint corev1.Taint) bool { return !p.affinity.toleratesTaint(taint) }):
		return excludedTainted
	case slices.ContainsFunc(p.exactSizeMatchResources, func(name corev1.ResourceName) bool { return !p.requestEqualsReservedSize(spec, name) }):
		return excludedSizeMismatch
	case !p.requiresReservation && !p.mayUseResourcesOf(spec):
		return excludedNoCommonResource
	}
	return notExcluded
}

// mayUseResourcesOf reports whether the pod requests something that spec reserves. A claim may
// select the devices of any other claim or extended resource.
func (p *Prepared) mayUseResourcesOf(spec *reservationSpec) bool {
	podHasClaims := len(p.pod.Spec.ResourceClaims) > 0
	if len(spec.object.Spec.Template.Spec.ResourceClaims) > 0 &&
		(podHasClaims || slices.ContainsFunc(p.requests, func(e resources.Entry) bool { return e.Amount > 0 && mayNameDeviceClass(e.Name) })) {
		return true
	}
	return slices.ContainsFunc(spec.resources, func(reserved reservedResource) bool {
		return reserved.countsTowardRestrictedLimitAndStatus && (p.requests.Get(reserved.name) > 0 || podHasClaims && mayNameDeviceClass(reserved.name))
	})
}

func mayNameDeviceClass(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

func (p *Prepared) requestEqualsReservedSize(spec *reservationSpec, name corev1.ResourceName) bool {
	amount, isRequested := p.requests.Lookup(name)
	if _, reserved := spec.findResource(name); reserved != nil {
		return isRequested && amount == reserved.size
	}
	return !isRequested
}

// Owns reports whether the pod may use any reservation. If not, it scores 0 on
// every node.
func (p *Prepared) Owns() bool { return len(p.matchesByNode) > 0 }

// Key is equal for pending pods that get the same results from Filter and Score,
// until a reservation is set again. It is empty for a reservation that is being
// placed. Its format may change between releases.
func (p *Prepared) Key() string {
	if p.representedReservation != nil {
		return ""
	}
	return append(p.appendRequestKey(keys.New()), p.matchedNamesKey...).String()
}

// KeyWithoutMatches is the Key that the pod would have if it owned no reservation. Its
// results differ from those of such a pod only on the nodes of [Prepared.ListNodesWithMatches]. A
// reservation that is being placed has the key of a pod with its requests.
func (p *Prepared) KeyWithoutMatches() string {
	return p.appendRequestKey(keys.New()).String()
}

// ListNodesWithMatches returns, in no particular order, nodes that include those of all reservations
// that the pod may use, or false if there are more than limit.
func (p *Prepared) ListNodesWithMatches(limit int) (nodes []string, ok bool) {
	if len(p.matchesByNode) > limit {
		return nil, false
	}
	return slices.Collect(maps.Keys(p.matchesByNode)), true
}

// MayMatchOrderedReservation reports whether a reservation that the pod may use can have a [LabelOrder]. If
// not, [Ledger.Normalize] only scales the highest score to 100.
func (p *Prepared) MayMatchOrderedReservation() bool { return p.hasMatchWithPreferenceOrder }

func (p *Prepared) appendRequestKey(key keys.Key) keys.Key {
	key = key.AppendBools(p.ignoresReservations, p.requiresReservation).AppendStrings(p.pod.Annotations[AnnotationAffinity]).
		AppendInts(int64(len(p.requests)), int64(len(p.hostPorts)))
	for _, request := range p.requests {
		key = key.AppendStrings(string(request.Name)).AppendInts(request.Amount)
	}
	for _, port := range p.hostPorts {
		key = key.AppendStrings(port.HostIP, string(port.Protocol)).AppendInts(int64(port.HostPort))
	}
	return key
}

// Refusal returns the rejection message for a pod that requires a reservation and
// can use none on any node, with the number of its reservations that each check
// excluded. Otherwise it returns "".
func (p *Prepared) Refusal() string {
	if !p.requiresReservation || p.exclusionCounts[notExcluded] > 0 {
		return ""
	}
	var counts []string
	for exclusion, text := range [...]string{
		excludedAllocateOnceAlreadyAllocated: "already taken", excludedUnschedulable: "unschedulable", excludedTainted: "with an untolerated taint", excludedSizeMismatch: "of another size",
	} {
		if n := p.exclusionCounts[exclusion]; n > 0 && text != "" {
			counts = append(counts, fmt.Sprint(n, " ", text))
		}
	}
	switch {
	case counts != nil:
		return "the pod requires a reservation, and can use none that it owns: " + strings.Join(counts, ", ")
	case p.affinity.reservationName != "":
		return fmt.Sprintf("the pod requires reservation %q, which is not available or not its own", p.affinity.reservationName)
	}
	return "the pod requires a reservation, and owns none that is available"
}
