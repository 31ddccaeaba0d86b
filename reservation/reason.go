package reservation

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/enum"
)

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the pod is not rejected.
	Fits Code = iota
	// NoCandidate means that the pod requires a reservation, and none on the node
	// accepts it.
	NoCandidate
	// Insufficient means that the node has too little of Resource, even ignoring
	// reservations.
	Insufficient
	// Reserved means that the node has enough of Resource, but it is reserved.
	Reserved
	// ExceedsReservation means that too little of Resource is left in a Restricted reservation.
	ExceedsReservation
	// PortReserved means that one of the pod's host ports is reserved.
	PortReserved
	// NotPending means that the pod or reservation to be placed is already on a
	// node, or was removed.
	NotPending
	// LacksDevices means that [DeviceAwareNode.HasDevicesFor] rejected the reservation that the pod requires.
	LacksDevices
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:               "Fits",
	NoCandidate:        "NoCandidate",
	Insufficient:       "Insufficient",
	Reserved:           "Reserved",
	ExceedsReservation: "ExceedsReservation",
	PortReserved:       "PortReserved",
	NotPending:         "NotPending",
	LacksDevices:       "LacksDevices",
}

// Reason explains why a pod does not fit a node. The zero value means that it
// fits.
type Reason struct {
	Code     Code
	Resource corev1.ResourceName
}

// Refused reports whether r is a rejection.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports that preemption cannot help.
func (r Reason) Unresolvable() bool { return r.Code == NoCandidate || r.Code == NotPending }

// String returns a human-readable message. The wording may change.
func (r Reason) String() string {
	switch r.Code {
	case Fits:
		return "fits"
	case NoCandidate:
		return "no reservation on the node accepts the pod"
	case Insufficient:
		return "Insufficient " + string(r.Resource)
	case Reserved:
		return "too little " + string(r.Resource) + " outside reservations"
	case ExceedsReservation:
		return "too little " + string(r.Resource) + " left in the reservation"
	case PortReserved:
		return "a host port is reserved"
	case LacksDevices:
		return "too few devices left in the reservation"
	case NotPending:
		return "no longer waiting for a node"
	}
	return r.Code.String()
}
