package reservation

import (
	"fmt"
	"iter"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/kallot/kallot/internal/cow"
)

// An ownerMatcher is a compiled Owner.
type ownerMatcher struct {
	podReference corev1.ObjectReference
	controller   *ControllerReference
	selector     labels.Requirements
}

// compileOwnerMatchers compiles spec.owners. With an invalid selector no pod is an owner;
// rejecting the reservation instead would release its capacity to every pod.
func (t *reservationSpec) compileOwnerMatchers(r *Reservation) {
	if len(r.Spec.Owners) == 0 {
		t.addWarning("spec.owners is empty, so no pod can use the reservation")
	}
	for i, entry := range r.Spec.Owners {
		selector, err := metav1.LabelSelectorAsSelector(entry.LabelSelector)
		if err != nil {
			t.ownerMatchers = nil
			t.addWarning(fmt.Sprintf("no pod can use the reservation: spec.owners[%d].labelSelector: %v", i, err))
			return
		}
		o := ownerMatcher{controller: entry.Controller}
		o.selector, _ = selector.Requirements() // None for a nil selector, which here matches anything.
		if entry.Object != nil {
			o.podReference = *entry.Object
		}
		t.ownerMatchers = append(t.ownerMatchers, o)
	}
}

func (t *reservationSpec) isOwnedBy(pod *corev1.Pod) bool {
	for i := range t.ownerMatchers {
		if t.ownerMatchers[i].matches(pod) {
			return true
		}
	}
	return false
}

func matchesIfSet[T ~string](expected, value T) bool { return expected == "" || expected == value }

func (o *ownerMatcher) matches(pod *corev1.Pod) bool {
	if !matchesIfSet(o.podReference.UID, pod.UID) || !matchesIfSet(o.podReference.Name, pod.Name) ||
		!matchesIfSet(o.podReference.Namespace, pod.Namespace) || !matchesIfSet(o.podReference.APIVersion, "v1") {
		return false
	}
	if c := o.controller; c != nil && !(matchesIfSet(c.Namespace, pod.Namespace) && slices.ContainsFunc(pod.OwnerReferences, c.matches)) {
		return false
	}
	return matchesLabels(o.selector, pod.Labels, nil)
}

func (c *ControllerReference) matches(ref metav1.OwnerReference) bool {
	return matchesIfSet(c.UID, string(ref.UID)) && matchesIfSet(c.Name, ref.Name) && matchesIfSet(c.Kind, ref.Kind) && matchesIfSet(c.APIVersion, ref.APIVersion) &&
		(c.Controller == nil || *c.Controller == (ref.Controller != nil && *ref.Controller))
}

// matchesLabels matches requirements against baseLabels overridden by overlay, without
// building their union.
func matchesLabels(requirements labels.Requirements, overlay, baseLabels labels.Set) bool {
	for i := range requirements {
		set := baseLabels
		if overlay.Has(requirements[i].Key()) {
			set = overlay
		}
		if !requirements[i].Matches(set) {
			return false
		}
	}
	return true
}

// An ownerIndexKey is a pod attribute that an Owner can require.
type ownerIndexKey struct {
	kind            indexKeyKind
	labelKey, value string
}

type indexKeyKind uint8

const (
	keyAnyPod indexKeyKind = iota
	keyPodUID
	keyPodName
	keyControllerUID
	keyControllerName
	keyLabelPair
	keyLabelKey
	keyControllerKind
	keyNamespace
	indexKeyKindCount
)

func iterateIndexKeys(pod *corev1.Pod) iter.Seq[ownerIndexKey] {
	return func(yield func(ownerIndexKey) bool) {
		shouldContinue := yield(ownerIndexKey{}) && yield(ownerIndexKey{keyPodUID, "", string(pod.UID)}) && yield(ownerIndexKey{keyPodName, "", pod.Name}) &&
			yield(ownerIndexKey{keyNamespace, "", pod.Namespace})
		for _, ref := range pod.OwnerReferences {
			shouldContinue = shouldContinue && yield(ownerIndexKey{keyControllerUID, "", string(ref.UID)}) && yield(ownerIndexKey{keyControllerName, "", ref.Name}) &&
				yield(ownerIndexKey{keyControllerKind, "", ref.Kind})
		}
		for key, value := range pod.Labels {
			shouldContinue = shouldContinue && yield(ownerIndexKey{keyLabelPair, key, value}) && yield(ownerIndexKey{keyLabelKey, key, ""})
		}
	}
}

// listRequiredKeySets returns sets of index keys, the most selective first, such
// that a pod that matches o has a key of every set.
func (o *ownerMatcher) listRequiredKeySets() (sets [][]ownerIndexKey) {
	addRequiredKey := func(kind indexKeyKind, value string) {
		if value != "" {
			sets = append(sets, []ownerIndexKey{{kind: kind, value: value}})
		}
	}
	addRequiredKey(keyPodUID, string(o.podReference.UID))
	addRequiredKey(keyPodName, o.podReference.Name)
	addRequiredKey(keyNamespace, o.podReference.Namespace)
	if c := o.controller; c != nil {
		addRequiredKey(keyControllerUID, c.UID)
		addRequiredKey(keyControllerName, c.Name)
		addRequiredKey(keyControllerKind, c.Kind)
		addRequiredKey(keyNamespace, c.Namespace)
	}
	for _, r := range o.selector {
		switch r.Operator() {
		case selection.Equals, selection.In:
			var set []ownerIndexKey
			for _, value := range r.ValuesUnsorted() {
				set = append(set, ownerIndexKey{keyLabelPair, r.Key(), value})
			}
			sets = append(sets, set)
		case selection.Exists:
			sets = append(sets, []ownerIndexKey{{kind: keyLabelKey, labelKey: r.Key()}})
		}
	}
	slices.SortStableFunc(sets, func(a, b []ownerIndexKey) int { return int(a[0].kind) - int(b[0].kind) })
	return sets
}

// An ownerIndex maps index keys to the reservations whose owners require them.
type ownerIndex struct {
	reservationNamesByKey cow.Map[ownerIndexKey, cow.Map[string, struct{}]]
	// entryCountByKeyKind counts the entries for each kind of key. Most kinds have none, and
	// need no lookup.
	entryCountByKeyKind [indexKeyKindCount]int

	addReservationCallCount int // calls of addReservation
	// These count the owners that match a pod's name or UID, and the selector requirements on each label.
	nameOrUIDMatcherCount      int
	requirementCountByLabelKey cow.Map[string, int]
}

// updateMatchedFieldCounts adds delta to the counts of the pod fields that the owners of spec read.
func (x *ownerIndex) updateMatchedFieldCounts(o *cow.Owner, spec *reservationSpec, delta int) {
	for i := range spec.ownerMatchers {
		if owner := &spec.ownerMatchers[i]; owner.podReference.Name != "" || owner.podReference.UID != "" {
			x.nameOrUIDMatcherCount += delta
		}
		for _, requirement := range spec.ownerMatchers[i].selector {
			cow.AddToCount(o, &x.requirementCountByLabelKey, requirement.Key(), delta)
		}
	}
}

// addReservation indexes each Owner of spec under the key set with the fewest entries, so that
// a label common to thousands of reservations does not make every pod with that
// label test them all. It returns the keys to pass to removeReservation.
func (x *ownerIndex) addReservation(o *cow.Owner, spec *reservationSpec) (indexKeys []ownerIndexKey) {
	x.addReservationCallCount++
	x.updateMatchedFieldCounts(o, spec, +1)
	for i := range spec.ownerMatchers {
		smallestKeySet, minReservationCount := []ownerIndexKey{{kind: keyAnyPod}}, math.MaxInt
		for _, set := range spec.ownerMatchers[i].listRequiredKeySets() {
			reservationCount := 0
			for _, key := range set {
				reservationNames, _ := x.reservationNamesByKey.Get(key)
				reservationCount += reservationNames.Len()
			}
			if reservationCount < minReservationCount {
				smallestKeySet, minReservationCount = set, reservationCount
			}
		}
		indexKeys = append(indexKeys, smallestKeySet...)
	}
	for _, key := range indexKeys {
		x.entryCountByKeyKind[key.kind]++
		x.reservationNamesByKey.EditOrAdd(o, key).Set(o, spec.object.Name, struct{}{})
	}
	return indexKeys
}

func (x *ownerIndex) removeReservation(o *cow.Owner, spec *reservationSpec, indexKeys []ownerIndexKey) {
	if len(indexKeys) > 0 {
		x.updateMatchedFieldCounts(o, spec, -1)
	}
	for _, key := range indexKeys {
		x.entryCountByKeyKind[key.kind]--
		reservationNames := x.reservationNamesByKey.EditOrAdd(o, key)
		reservationNames.Delete(o, spec.object.Name)
		if reservationNames.Len() == 0 {
			x.reservationNamesByKey.Delete(o, key)
		}
	}
}

// findCandidateReservationNames returns the sorted names of the reservations that pod may own.
func (x *ownerIndex) findCandidateReservationNames(pod *corev1.Pod) (names []string) {
	if x.reservationNamesByKey.Len() == 0 {
		return nil
	}
	for key := range iterateIndexKeys(pod) {
		if x.entryCountByKeyKind[key.kind] == 0 {
			continue
		}
		if reservationNames, ok := x.reservationNamesByKey.Get(key); ok {
			for name := range reservationNames.All() {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
