package config

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// maxDurationSeconds is the largest number of seconds that fits in a time.Duration.
const maxDurationSeconds = math.MaxInt64 / int64(time.Second)

// validationErrors collects the errors of one object. The validators in this file accept a nil value.
type validationErrors field.ErrorList

func (errs *validationErrors) addError(err *field.Error) { *errs = append(*errs, err) }

// toError returns nil, or an error that wraps an aggregate of *field.Error.
func (errs *validationErrors) toError(kind string) error {
	if len(*errs) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", kind, field.ErrorList(*errs).ToAggregate())
}

func validateRange[T int32 | int64](errs *validationErrors, path *field.Path, value *T, minimum, maximum T) {
	if value != nil && (*value < minimum || *value > maximum) {
		errs.addError(field.Invalid(path, *value, fmt.Sprintf("must be from %d to %d", minimum, maximum)))
	}
}

func validateMinimum[T int32 | int64](errs *validationErrors, path *field.Path, value *T, minimum T) {
	if value != nil && *value < minimum {
		errs.addError(field.Invalid(path, *value, fmt.Sprintf("must be at least %d", minimum)))
	}
}

func validateOneOf[T ~string](errs *validationErrors, path *field.Path, value T, valid ...T) {
	if !slices.Contains(valid, value) {
		errs.addError(field.NotSupported(path, string(value), valid))
	}
}

func (errs *validationErrors) validatePercentages(path *field.Path, values map[corev1.ResourceName]int64, minimum int64) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		validateRange(errs, path.Key(string(name)), new(values[name]), minimum, 100)
	}
}

func (errs *validationErrors) validateNonNegativeDuration(path *field.Path, d *metav1.Duration) {
	if d != nil && d.Duration < 0 {
		errs.addError(field.Invalid(path, d.Duration.String(), "must not be negative"))
	}
}

// setDefault sets *field to value if it is nil.
func setDefault[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}
