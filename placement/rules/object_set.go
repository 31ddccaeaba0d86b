package rules

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/cow"
)

// An objectNameSet is a copy-on-write set of the names of the objects that keep a
// placement.LazyRule active. The zero value is empty.
type objectNameSet struct {
	owner cow.LazyOwner
	names cow.Map[types.NamespacedName, struct{}]
}

func (s *objectNameSet) fork() objectNameSet {
	s.owner.Release()
	return *s
}

func (s *objectNameSet) add(name types.NamespacedName) {
	s.names.Set(s.owner.GetOrCreate(), name, struct{}{})
}

func (s *objectNameSet) remove(name types.NamespacedName) {
	s.names.Delete(s.owner.GetOrCreate(), name)
}

func (s *objectNameSet) isEmpty() bool { return s.names.Len() == 0 }
