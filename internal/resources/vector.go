package resources

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/cow"
)

// ID is the index of a resource in the vectors of one NameIndex.
type ID int

// The resources that have the same ID in every NameIndex.
const (
	CPU ID = iota
	Memory
	EphemeralStorage
	Pods
)

var standardNames = [...]corev1.ResourceName{
	CPU:              corev1.ResourceCPU,
	Memory:           corev1.ResourceMemory,
	EphemeralStorage: corev1.ResourceEphemeralStorage,
	Pods:             corev1.ResourcePods,
}

// NameIndex assigns IDs to resource names. An ID is never reassigned. The zero value
// contains the standard resources, and a copy of the value is an independent fork.
type NameIndex struct {
	nonStandardIDsByName cow.Map[corev1.ResourceName, ID]
	nonStandardNames     cow.Vector[corev1.ResourceName]
}

// Len returns the number of IDs.
func (x *NameIndex) Len() int { return len(standardNames) + x.nonStandardNames.Len() }

// GetName returns the name of an ID below Len.
func (x *NameIndex) GetName(id ID) corev1.ResourceName {
	if int(id) < len(standardNames) {
		return standardNames[id]
	}
	return *x.nonStandardNames.At(int(id) - len(standardNames))
}

// Lookup returns the ID of name, and whether it has one.
func (x *NameIndex) Lookup(name corev1.ResourceName) (ID, bool) {
	if i := slices.Index(standardNames[:], name); i >= 0 {
		return ID(i), true
	}
	return x.nonStandardIDsByName.Get(name)
}

// GetOrAdd returns the ID of name, and assigns the next ID if it has none.
func (x *NameIndex) GetOrAdd(name corev1.ResourceName) ID {
	id, ok := x.Lookup(name)
	if !ok {
		// New names are rare, so every write copies and forks need no owner.
		id = ID(x.Len())
		x.nonStandardIDsByName.Set(nil, name, id)
		x.nonStandardNames.Set(nil, x.nonStandardNames.Len(), name)
	}
	return id
}

// ToVector returns list as a vector that includes at least cpu and memory, and
// separately the non-zero entries whose names have no ID.
func (x *NameIndex) ToVector(list List) (v Vector, entriesWithoutID List) {
	v = make(Vector, Memory+1, len(standardNames))
	for _, e := range list {
		switch id, ok := x.Lookup(e.Name); {
		case e.Amount == 0:
		case ok:
			v = v.growTo(int(id) + 1)
			v[id] = e.Amount
		default:
			entriesWithoutID = append(entriesWithoutID, e)
		}
	}
	return v, entriesWithoutID
}

// Vector contains amounts by ID. Those past its end are zero.
type Vector []int64

// Get returns the amount of a resource.
func (v Vector) Get(id ID) int64 {
	if uint(id) < uint(len(v)) {
		return v[id]
	}
	return 0
}

func (v Vector) growTo(length int) Vector {
	return append(v, make(Vector, max(0, length-len(v)))...)
}
