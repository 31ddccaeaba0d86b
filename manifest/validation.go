package manifest

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

func validateRequired[T comparable](value T, parent *field.Path, fieldName string) field.ErrorList {
	var zero T
	if value == zero {
		return field.ErrorList{field.Required(parent.Child(fieldName), "")}
	}
	return nil
}

func validateOneOf[T ~string](value T, path *field.Path, allowedValues ...T) field.ErrorList {
	if !slices.Contains(allowedValues, value) {
		return field.ErrorList{field.NotSupported(path, value, allowedValues)}
	}
	return nil
}

func countTrue(conditions ...bool) (n int) {
	for _, condition := range conditions {
		if condition {
			n++
		}
	}
	return n
}

// sortByField gives errors that were found by ranging over a map a fixed order.
func sortByField(errs field.ErrorList) field.ErrorList {
	slices.SortFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return errs
}
