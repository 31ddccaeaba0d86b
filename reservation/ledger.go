package reservation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/internal/apis"
	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/resources"
)

// Ledger tracks reservations and the pods that use them.
type Ledger struct {
	args *config.ReservationArgs
	mu   sync.RWMutex
	ledgerState
	matchCache *matchCache // not shared with forks
}

// NewLedger returns an empty ledger. Unset args take their defaults.
func NewLedger(args config.ReservationArgs) (*Ledger, error) {
	defaultedArgs := args.DeepCopy()
	defaultedArgs.Default()
	if err := defaultedArgs.Validate(); err != nil {
		return nil, err
	}
	return &Ledger{args: defaultedArgs, matchCache: new(matchCache), ledgerState: ledgerState{cowOwner: cow.NewOwner()}}, nil
}

// Fork returns an independent copy in constant time.
func (l *Ledger) Fork() *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	child := &Ledger{args: l.args, matchCache: new(matchCache), ledgerState: l.ledgerState}
	l.cowOwner, child.cowOwner = cow.NewOwner(), cow.NewOwner()
	return child
}

// Len returns the number of reservations, in any phase.
func (l *Ledger) Len() int {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.entriesByName.Len()
}

// Get returns the named reservation as it was set, or nil. It is for reading only.
func (l *Ledger) Get(name string) *Reservation {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if e := l.getEntry(name); e != nil {
		return e.object
	}
	return nil
}

// Pending returns the reservations that wait for a node, the oldest first. They
// are for reading only.
func (l *Ledger) Pending() []*Reservation {
	l.mu.RLock()
	defer l.mu.RUnlock()
	var pending []*Reservation
	for name := range l.unplacedNames.All() {
		if r := l.getEntry(name).object; r.DeletionTimestamp == nil {
			pending = append(pending, r)
		}
	}
	slices.SortFunc(pending, func(a, b *Reservation) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return pending
}

// SetReservation adds or updates r. Of the status it reads phase, nodeName, allocatable and the
// Ready condition; the current owners are derived from the pods.
func (l *Ledger) SetReservation(r *Reservation) error {
	spec, err := decodeReservation(r)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if existingName, ok := l.namesByID.Get(spec.id); ok && existingName != r.Name {
		return fmt.Errorf("reservation %q: metadata.uid: reservation %q has the same UID", r.Name, existingName)
	}
	var assumedNode string
	if old := l.getEntry(r.Name); old != nil {
		// A reservation whose size changed must be scheduled again.
		if old.isAssumed && old.id == spec.id && slices.Equal(old.resources, spec.resources) {
			assumedNode = old.node
		}
		l.deleteEntry(old)
	}
	l.insertEntry(spec, assumedNode)
	return nil
}

// RemoveReservation releases the capacity of the reservation name. Its owners
// become ordinary pods.
func (l *Ledger) RemoveReservation(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.getEntry(name); e != nil {
		l.deleteEntry(e)
	}
	if l.entriesByName.Len() == 0 {
		l.matchCache.clearMatches()
	}
}

// allocatedAnnotation is the JSON value of AnnotationAllocated.
type allocatedAnnotation struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
}

// SetPod records a new or changed pod. A bound pod is charged to the reservation
// that its [AnnotationAllocated] names, whatever Reserve had assumed. A pending
// one keeps what Reserve gave it. Pods that use no reservation are not stored.
func (l *Ledger) SetPod(pod *corev1.Pod) error {
	var podRecord *ownerPod
	if !resources.IsPodTerminal(pod) {
		if pod.Spec.NodeName == "" {
			return nil
		}
		var err error
		if podRecord, err = parseOwnerPod(pod); err != nil {
			return err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setOwnerPod(pod.UID, podRecord)
	return nil
}

func parseOwnerPod(pod *corev1.Pod) (*ownerPod, error) {
	annotation, err := parseAnnotation[allocatedAnnotation](pod.Annotations, AnnotationAllocated)
	if err != nil || annotation == (allocatedAnnotation{}) {
		return nil, apis.WrapPodError(pod, err)
	}
	if pod.UID == "" {
		return nil, apis.WrapPodError(pod, errNoUID)
	}
	requests, err := resources.GetPodRequests(pod)
	if err != nil {
		return nil, err
	}
	return &ownerPod{reservationUsageKey: reservationUsageKey{newReservationID(annotation.Name, annotation.UID), pod.Spec.NodeName}, pod: newPodReference(pod), requests: requests}, nil
}

func newPodReference(pod *corev1.Pod) corev1.ObjectReference {
	return corev1.ObjectReference{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
}

// RemovePod removes the pod uid. Its requests return to a reusable reservation.
func (l *Ledger) RemovePod(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setOwnerPod(uid, nil)
}

// Expire advances the ledger's time to now, and releases the reservations that
// have expired, placed or not. It returns their names, so that their
// [Ledger.Status] can be written.
func (l *Ledger) Expire(now time.Time) (names []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.After(l.lastExpiryCheckTime) {
		l.lastExpiryCheckTime = now
	}
	for name, expirationTime, ok := l.expirationQueue.PeekEarliest(); ok && isPast(expirationTime, l.lastExpiryCheckTime); name, expirationTime, ok = l.expirationQueue.PeekEarliest() {
		l.reinsertEntry(l.getEntry(name), "")
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (l *Ledger) reinsertEntry(e *reservationEntry, assumedNode string) {
	l.deleteEntry(e)
	l.insertEntry(e.reservationSpec, assumedNode)
}

// NextDeadline returns the earliest expiry time, and false if there is none.
func (l *Ledger) NextDeadline() (time.Time, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	_, expirationTime, ok := l.expirationQueue.PeekEarliest()
	return expirationTime, ok
}
