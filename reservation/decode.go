package reservation

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kallot/kallot/internal/resources"
)

const defaultTTL = 24 * time.Hour

// reservationSpec is a decoded Reservation. It is immutable.
type reservationSpec struct {
	object          *Reservation
	id              reservationID
	resources       []reservedResource // sorted by name, without "pods"
	maxOwnerPods    int64              // under Restricted
	hostPorts       []corev1.ContainerPort
	ownerMatchers   []ownerMatcher
	preferenceOrder int64
	priority        int32

	allocateOnce, hasRestrictedAllocatePolicy bool
	expirationTime                            time.Time // zero for never
	warnings                                  []string
}

// A reservedResource is a reservation's size in one resource.
type reservedResource struct {
	name                                 corev1.ResourceName
	size, unusableAmount                 int64
	countsTowardRestrictedLimitAndStatus bool
}

// A reservationID is how owner pods reference their reservation. name is used
// only if there is no UID, as in a hand-written file.
type reservationID struct {
	uid  types.UID
	name string
}

func newReservationID(name string, uid types.UID) reservationID {
	if uid != "" {
		return reservationID{uid: uid}
	}
	return reservationID{name: name}
}

func (t *reservationSpec) findResource(name corev1.ResourceName) (int, *reservedResource) {
	for i := range t.resources {
		if t.resources[i].name == name {
			return i, &t.resources[i]
		}
	}
	return -1, nil
}

// PodFor returns the pod that represents r during scheduling: its template, with
// the name, labels, annotations and priority of r. The priority is the
// template's, else [LabelPriority], else math.MaxInt32.
func PodFor(r *Reservation) *corev1.Pod {
	template := cmp.Or(r.Spec.Template.DeepCopy(), &corev1.PodTemplateSpec{})
	pod := &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: r.Name, Namespace: cmp.Or(template.Namespace, metav1.NamespaceDefault),
		UID: cmp.Or(r.UID, types.UID("Reservation/"+r.Name)), CreationTimestamp: r.CreationTimestamp,
		Labels: mergeMaps(template.Labels, r.Labels), Annotations: mergeMaps(template.Annotations, r.Annotations),
	}}
	if pod.Spec.Priority == nil {
		pod.Spec.Priority = new(int32(math.MaxInt32))
		if n, err := strconv.ParseInt(pod.Labels[LabelPriority], 10, 32); err == nil {
			*pod.Spec.Priority = int32(n)
		}
	}
	// The API server defaults requests to limits for a pod, but not for a template.
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			requirements := &containers[i].Resources
			requirements.Requests = mergeMaps(maps.Clone(requirements.Limits), requirements.Requests)
		}
	}
	return pod
}

// mergeMaps copies overrides into base, which may be nil, and returns the result.
func mergeMaps[M ~map[K]V, K comparable, V any](base, overrides M) M {
	if base == nil {
		return maps.Clone(overrides)
	}
	maps.Copy(base, overrides)
	return base
}

// Validate returns the error with which SetReservation would reject r, or else
// warnings about the fields of r that have no effect.
func Validate(r *Reservation) (warnings []string, err error) {
	spec, err := decodeReservation(r)
	if err != nil {
		return nil, err
	}
	return spec.warnings, nil
}

func decodeReservation(r *Reservation) (*reservationSpec, error) {
	spec := &reservationSpec{
		object: r, id: newReservationID(r.Name, r.UID), maxOwnerPods: math.MaxInt64,
		allocateOnce: r.Spec.AllocateOnce == nil || *r.Spec.AllocateOnce, hasRestrictedAllocatePolicy: r.Spec.AllocatePolicy == Restricted,
	}
	for _, read := range []func(*Reservation) error{validateFields, spec.readTemplate, spec.readRestrictedOptions, spec.readUnusableAmounts} {
		if err := read(r); err != nil {
			return nil, fmt.Errorf("reservation %q: %w", r.Name, err)
		}
	}
	spec.compileOwnerMatchers(r)
	spec.setExpirationTime(r)
	if text, ok := r.Labels[LabelOrder]; ok {
		var err error
		spec.preferenceOrder, err = strconv.ParseInt(text, 10, 64)
		if err != nil {
			spec.preferenceOrder = 0
			spec.addWarning("label " + LabelOrder + " is not an integer, and has no effect")
		}
	}
	if r.Spec.PreAllocation {
		spec.addWarning("spec.preAllocation has no effect: running pods are not adopted")
	}
	return spec, nil
}

func (t *reservationSpec) addWarning(text string) { t.warnings = append(t.warnings, text) }

func validateFields(r *Reservation) error {
	policies, phases := []Policy{Aligned, Restricted}, []Phase{PhasePending, PhaseAvailable, PhaseWaiting, PhaseSucceeded, PhaseFailed}
	switch spec := field.NewPath("spec"); {
	case r.Name == "":
		return field.Required(field.NewPath("metadata", "name"), "")
	case r.Spec.Template == nil:
		return field.Required(spec.Child("template"), "")
	case r.Spec.AllocatePolicy != "" && !slices.Contains(policies, r.Spec.AllocatePolicy):
		return field.NotSupported(spec.Child("allocatePolicy"), r.Spec.AllocatePolicy, policies)
	case r.Spec.TTL != nil && r.Spec.TTL.Duration < 0:
		return field.Invalid(spec.Child("ttl"), r.Spec.TTL.Duration.String(), "must not be negative")
	case r.Status.Phase != "" && !slices.Contains(phases, r.Status.Phase):
		return field.NotSupported(field.NewPath("status", "phase"), r.Status.Phase, phases)
	}
	return nil
}

// getNodeNameIfActive returns status.nodeName if r is Available or Waiting, and
// otherwise "".
func getNodeNameIfActive(r *Reservation) string {
	if r.Status.Phase == PhaseAvailable || r.Status.Phase == PhaseWaiting {
		return r.Status.NodeName
	}
	return ""
}

func isTerminal(r *Reservation) bool {
	return r.Status.Phase == PhaseSucceeded || r.Status.Phase == PhaseFailed
}

func (t *reservationSpec) readTemplate(r *Reservation) error {
	pod := PodFor(r)
	size, err := resources.GetPodRequests(pod)
	if err != nil {
		return fmt.Errorf("spec.template: %w", err)
	}
	if getNodeNameIfActive(r) != "" && len(r.Status.Allocatable) > 0 {
		if size, err = resources.NewList(r.Status.Allocatable); err != nil {
			return fmt.Errorf("status.allocatable: %w", err)
		}
	}
	for _, e := range size {
		if e.Name == corev1.ResourcePods {
			t.maxOwnerPods = e.Amount
		} else {
			t.resources = append(t.resources, reservedResource{name: e.Name, size: e.Amount, countsTowardRestrictedLimitAndStatus: true})
		}
	}
	t.priority, t.hostPorts = *pod.Spec.Priority, resources.ListHostPorts(pod)
	return nil
}

// parseAnnotation decodes the JSON of an annotation that may be absent or empty.
func parseAnnotation[T any](annotations map[string]string, key string) (value T, err error) {
	text := annotations[key]
	if text == "" {
		return value, nil
	}
	decoded := new(T)
	if err := json.Unmarshal([]byte(text), decoded); err != nil {
		return value, wrapAnnotationError(key, err)
	}
	return *decoded, nil
}

func wrapAnnotationError(key string, err error) error {
	return fmt.Errorf("metadata.annotations[%s]: %w", key, err)
}

func (t *reservationSpec) readRestrictedOptions(r *Reservation) error {
	options, err := parseAnnotation[struct {
		Resources []corev1.ResourceName `json:"resources"`
	}](r.Annotations, AnnotationRestrictedOptions)
	isListed := func(reserved reservedResource) bool { return slices.Contains(options.Resources, reserved.name) }
	if t.hasRestrictedAllocatePolicy && slices.ContainsFunc(t.resources, isListed) {
		for i := range t.resources {
			t.resources[i].countsTowardRestrictedLimitAndStatus = isListed(t.resources[i])
		}
	}
	return err
}

func (t *reservationSpec) readUnusableAmounts(r *Reservation) error {
	nodeReservation, err := resources.ParseNodeReservation(r.Annotations)
	if err != nil {
		return err
	}
	for i := range t.resources {
		t.resources[i].unusableAmount = nodeReservation.Amounts.Get(t.resources[i].name)
	}
	return nil
}

// setExpirationTime sets t.expirationTime to the last instant before r expires. The TTL does
// not apply to an object without a creationTimestamp.
func (t *reservationSpec) setExpirationTime(r *Reservation) {
	ttl, expires := defaultTTL, r.Spec.Expires
	if r.Spec.TTL != nil {
		if ttl = r.Spec.TTL.Duration; expires != nil {
			t.addWarning("both spec.ttl and spec.expires are set: the earlier end applies, but a ttl of 24h is taken for a default and one of 0 is for ever")
		}
	}
	if ttl == 0 {
		return
	}
	if !r.CreationTimestamp.IsZero() {
		t.expirationTime = r.CreationTimestamp.Add(ttl)
	}
	// Koordinator's schema writes the default TTL into every stored object, so that
	// value counts as unset.
	if expires != nil && (ttl == defaultTTL || t.expirationTime.IsZero() || expires.Time.Before(t.expirationTime)) {
		t.expirationTime = expires.Time
	}
}

func isPast(deadline, now time.Time) bool { return !deadline.IsZero() && now.After(deadline) }
