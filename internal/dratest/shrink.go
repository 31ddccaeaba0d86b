package dratest

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
)

// maxShrinkAttempts limits the time spent on a large failing case.
const maxShrinkAttempts = 2000

// ShrinkCase returns a copy of c from which it has greedily removed fields and elements
// while fails stays true. fails must not retain its argument.
func ShrinkCase(c *Case, fails func(*Case) bool) *Case {
	attempts := 0
	s := &caseShrinker{testCase: c.Clone(), madeProgress: true, stillFails: func(c *Case) bool {
		attempts++
		return attempts <= maxShrinkAttempts && fails(c)
	}}
	for s.madeProgress {
		s.madeProgress = false
		s.removeResourceSlices()
		for _, part := range []any{&s.testCase.Features, &s.testCase.Node, &s.testCase.ClaimsToAllocate, &s.testCase.AllocatedClaims, &s.testCase.Slices, &s.testCase.Classes} {
			s.shrinkValue(reflect.ValueOf(part).Elem())
		}
	}
	return s.testCase
}

type caseShrinker struct {
	testCase     *Case
	stillFails   func(*Case) bool
	madeProgress bool
}

// removeResourceSlices removes slices while keeping their pools complete.
func (s *caseShrinker) removeResourceSlices() {
	for i := len(s.testCase.Slices) - 1; i >= 0; i-- {
		smaller := s.testCase.Clone()
		smaller.Slices = slices.Delete(smaller.Slices, i, i+1)
		for _, other := range smaller.Slices {
			if isSamePoolAndGeneration(other, s.testCase.Slices[i]) {
				other.Spec.Pool.ResourceSliceCount--
			}
		}
		if s.stillFails(smaller) {
			s.testCase = smaller
			s.madeProgress = true
		}
	}
}

// nonNilPointeeTypes is the types to which a pointer must not be nil in a valid case.
var nonNilPointeeTypes = []reflect.Type{
	reflect.TypeFor[corev1.Node](),
	reflect.TypeFor[resourceapi.DeviceClass](),
	reflect.TypeFor[resourceapi.ResourceSlice](),
	reflect.TypeFor[resourceapi.ResourceClaim](),
	reflect.TypeFor[resourceapi.AllocationResult](),
	reflect.TypeFor[resourceapi.ExactDeviceRequest](),
	reflect.TypeFor[resourceapi.CELDeviceSelector](),
	reflect.TypeFor[resourceapi.FullyQualifiedName](),
	reflect.TypeFor[resourceapi.OpaqueDeviceConfiguration](),
}

func (s *caseShrinker) shrinkValue(v reflect.Value) {
	if !v.CanSet() || v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.Bool:
		s.trySmallerValue(v, reflect.Zero(v.Type()))
	case reflect.Pointer:
		if slices.Contains(nonNilPointeeTypes, v.Type().Elem()) || !s.trySmallerValue(v, reflect.Zero(v.Type())) {
			s.shrinkValue(v.Elem())
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			s.shrinkValue(field)
		}
		if count := v.FieldByName("Count"); count.IsValid() && count.Int() > 1 {
			s.trySmallerValue(count, reflect.ValueOf(min(count.Int()-1, resourceapi.AllocationResultsMaxSize+1)))
		}
	case reflect.Slice:
		s.shrinkSlice(v)
	case reflect.Map:
		s.shrinkMap(v)
	default:
	}
}

func (s *caseShrinker) shrinkSlice(v reflect.Value) {
	if _, isJSON := v.Interface().([]byte); isJSON {
		return
	}
	for i := v.Len() - 1; i >= 0; i-- {
		without := reflect.AppendSlice(reflect.AppendSlice(reflect.Zero(v.Type()), v.Slice(0, i)), v.Slice(i+1, v.Len()))
		_, isSubRequestList := v.Interface().([]resourceapi.DeviceSubRequest)
		if isSubRequestList && v.Len() == 1 || !s.trySmallerValue(v, without) {
			s.shrinkValue(v.Index(i))
		}
	}
}

func (s *caseShrinker) shrinkMap(v reflect.Value) {
	for _, key := range v.MapKeys() {
		value := v.MapIndex(key)
		v.SetMapIndex(key, reflect.Value{})
		if s.stillFails(s.testCase) {
			s.madeProgress = true
		} else {
			v.SetMapIndex(key, value)
		}
	}
}

// trySmallerValue sets v to smaller, and restores it unless the case still fails.
func (s *caseShrinker) trySmallerValue(v, smaller reflect.Value) bool {
	old := reflect.ValueOf(v.Interface())
	v.Set(smaller)
	if !s.stillFails(s.testCase) {
		v.Set(old)
		return false
	}
	s.madeProgress = true
	return true
}
