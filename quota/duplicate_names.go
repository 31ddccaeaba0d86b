package quota

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Groups are identified by name alone, but the API server lets two namespaces use
// the same name. The first object owns the name, and its duplicates are deferred
// until it is removed.

// checkNameConflict returns an error if name belongs to an object outside
// namespace.
func (s *ledgerState) checkNameConflict(namespace, name string) *field.Error {
	existingSpec := s.getLatestSpec(name)
	if existingSpec == nil || existingSpec.isBuiltin() || existingSpec.namespace == namespace {
		return nil
	}
	return field.Invalid(field.NewPath("metadata", "namespace"), namespace,
		fmt.Sprintf("the name is already used in namespace %q", existingSpec.namespace))
}

// setDuplicateSpec replaces the duplicate of name in namespace with spec, or removes it
// if spec is nil.
func (s *ledgerState) setDuplicateSpec(namespace, name string, spec *quotaSpec) {
	duplicates, _ := s.duplicateSpecsByName.Get(name)
	duplicates = slices.DeleteFunc(slices.Clone(duplicates), func(spec *quotaSpec) bool { return spec.namespace == namespace })
	if spec != nil {
		duplicates = append(duplicates, spec)
	}
	if len(duplicates) == 0 {
		s.duplicateSpecsByName.Delete(s.owner, name)
	} else {
		s.duplicateSpecsByName.Set(s.owner, name, duplicates)
	}
}

// promoteFirstDuplicateSpec applies the first duplicate of name, whose owner was removed.
func (s *ledgerState) promoteFirstDuplicateSpec(name string) {
	if duplicates, ok := s.duplicateSpecsByName.Get(name); ok {
		s.setDuplicateSpec(duplicates[0].namespace, name, nil)
		s.setSpec(duplicates[0])
	}
}
