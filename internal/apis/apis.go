// Package apis contains what the packages that read API objects share: how a kind is
// registered, and how errors name an object or a field.
package apis

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// RegisterKind adds a kind and its list to a scheme, in each of the versions.
func RegisterKind(scheme *runtime.Scheme, kind, list runtime.Object, versions ...schema.GroupVersion) {
	for _, version := range versions {
		scheme.AddKnownTypes(version, kind, list)
		metav1.AddToGroupVersion(scheme, version)
	}
}

// NewLabelPath returns the path of a label.
func NewLabelPath(key string) *field.Path { return field.NewPath("metadata", "labels").Key(key) }

// NewAnnotationPath returns the path of an annotation.
func NewAnnotationPath(key string) *field.Path {
	return field.NewPath("metadata", "annotations").Key(key)
}

// NewMalformedError wraps cause in an error for path. It omits the value, which may be long.
func NewMalformedError(path *field.Path, cause error) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, cause.Error())
}

// ValidateEmptyOrOneOf checks that value is empty or among supportedValues.
func ValidateEmptyOrOneOf[T ~string](path *field.Path, value T, supportedValues ...T) error {
	if value == "" || slices.Contains(supportedValues, value) {
		return nil
	}
	return field.NotSupported(path, value, supportedValues)
}

// ValidateLabelEmptyOrOneOf is ValidateEmptyOrOneOf for the label key. It allocates only for an error.
func ValidateLabelEmptyOrOneOf[T ~string](key string, value T, supportedValues ...T) error {
	if value == "" || slices.Contains(supportedValues, value) {
		return nil
	}
	return field.NotSupported(NewLabelPath(key), value, supportedValues)
}

// WrapPodError prefixes err with the name of pod. It returns nil if err is nil.
func WrapPodError(pod *corev1.Pod, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("pod %q: %w", pod.Namespace+"/"+pod.Name, err)
}
