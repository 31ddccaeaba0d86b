package overcommit

import "github.com/kallot/kallot/internal/enum"

// Reason describes why a pod does not fit a node. The zero value means that it fits.
type Reason struct{ Code Code }

// Refused reports whether the node is rejected.
func (r Reason) Refused() bool { return r.Code != Fits }

// Unresolvable reports whether preemption cannot help.
func (r Reason) Unresolvable() bool { return r.Code == StaticMemoryOvercommitted }

// String returns a human-readable message. The wording may change.
func (r Reason) String() string { return enum.FormatValue(r.Code, codeMessages) }

// A Code is a kind of Reason. Its name is stable; its number is not.
type Code uint8

// The codes.
const (
	// Fits means that the node is not rejected.
	Fits Code = iota
	// InsufficientOvercommittedCPU means that the free cpu is insufficient when
	// pinned CPUs are multiplied by the ratio.
	InsufficientOvercommittedCPU
	// StaticMemoryOvercommitted means that the node overcommits memory although
	// its kubelet pins it.
	StaticMemoryOvercommitted
)

// String returns the name of c's constant.
func (c Code) String() string { return enum.FormatValue(c, codeNames) }

var codeNames = []string{
	Fits:                         "Fits",
	InsufficientOvercommittedCPU: "InsufficientOvercommittedCPU",
	StaticMemoryOvercommitted:    "StaticMemoryOvercommitted",
}

var codeMessages = []string{
	Fits:                         "fits",
	InsufficientOvercommittedCPU: "node overcommitment insufficient cpu",
	StaticMemoryOvercommitted:    "node overcommits memory under the kubelet's Static memory policy",
}
