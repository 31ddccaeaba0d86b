package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	resourcev1alpha3 "k8s.io/api/resource/v1alpha3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// supportedKinds has a decoder for each kind and API version that is read.
var supportedKinds = slices.Concat(coreKinds, workloadKinds, draKinds, ledgerValidatedKinds)

// apiObject is a Kubernetes object with metadata.
type apiObject interface {
	runtime.Object
	metav1.Object
}

type objectPointer[T any] interface {
	*T
	apiObject
}

type resourceScope bool

const (
	clusterScoped resourceScope = false
	namespaced    resourceScope = true
)

// kindDecoder decodes one kind in one API version.
type kindDecoder struct {
	gvk schema.GroupVersionKind
	// objectPointerType is the type of the objects that newObject returns.
	objectPointerType reflect.Type
	newObject         func() apiObject
	// isFullyControllerWritten is true for a kind without a spec, which an agent writes entirely.
	isFullyControllerWritten bool
	// defaultValidateAndConvert defaults, validates and converts a decoded object. It must replace a map
	// or a string pointer instead of writing to it, because of Loader.ReadOnly.
	defaultValidateAndConvert func(apiObject) (apiObject, error)
}

// newKindDecoder returns the decoder for the kind that has the name of Go type T.
// defaultAndValidate, which may be nil, defaults and validates an object.
func newKindDecoder[T any, P objectPointer[T]](version schema.GroupVersion, scope resourceScope, defaultAndValidate func(P) field.ErrorList) kindDecoder {
	gvk := version.WithKind(reflect.TypeFor[T]().Name())
	return kindDecoder{
		gvk:               gvk,
		objectPointerType: reflect.TypeFor[P](),
		newObject:         func() apiObject { return P(new(T)) },
		defaultValidateAndConvert: func(obj apiObject) (apiObject, error) {
			obj.GetObjectKind().SetGroupVersionKind(gvk)
			if scope == clusterScoped {
				obj.SetNamespace("")
			} else if obj.GetNamespace() == "" {
				obj.SetNamespace(metav1.NamespaceDefault)
			}
			if obj.GetName() == "" && obj.GetGenerateName() == "" {
				return nil, field.Required(field.NewPath("metadata", "name"), "")
			}
			if defaultAndValidate != nil {
				if errs := defaultAndValidate(obj.(P)); len(errs) > 0 {
					return nil, errs[0]
				}
			}
			return obj, nil
		},
	}
}

// markAsFullyControllerWritten returns k with isFullyControllerWritten set.
func (k kindDecoder) markAsFullyControllerWritten() kindDecoder {
	k.isFullyControllerWritten = true
	return k
}

// isControllerWrittenField reports whether the field at path is written by a controller or
// an agent rather than by a user.
func (k *kindDecoder) isControllerWrittenField(path string) bool {
	topLevelField, _, _ := strings.Cut(path, ".")
	return topLevelField == "status" || k.isFullyControllerWritten && topLevelField != "metadata" && topLevelField != "spec"
}

// withVersion returns a decoder for another API version of k that has the same
// fields. Its objects are returned in the version of k.
func (k kindDecoder) withVersion(version schema.GroupVersion) kindDecoder {
	k.gvk = version.WithKind(k.gvk.Kind)
	return k
}

// newConvertingDecoder returns a decoder for an API version whose fields differ from
// those of targetDecoder. Its objects are converted to the version of targetDecoder.
func newConvertingDecoder[Old, New any, P objectPointer[Old]](targetDecoder kindDecoder, version schema.GroupVersion, convert func(P, *New, conversion.Scope) error) kindDecoder {
	k := targetDecoder.withVersion(version)
	k.objectPointerType = reflect.TypeFor[P]()
	k.newObject = func() apiObject { return P(new(Old)) }
	k.defaultValidateAndConvert = func(old apiObject) (apiObject, error) {
		obj := targetDecoder.newObject()
		if err := convert(old.(P), any(obj).(*New), nil); err != nil {
			return nil, err
		}
		obj, err := targetDecoder.defaultValidateAndConvert(obj)
		if err != nil {
			return nil, fmt.Errorf("after conversion to %s: %w", targetDecoder.gvk.Version, err)
		}
		return obj, nil
	}
	return k
}

// lookupKind returns the decoder for t, or nil if the kind is skipped. It returns an
// error if t is a likely misspelling or an unsupported version of a supported kind.
func lookupKind(t metav1.TypeMeta) (*kindDecoder, error) {
	version, err := schema.ParseGroupVersion(t.APIVersion)
	if err != nil {
		return nil, fmt.Errorf("apiVersion: %w", err)
	}
	gvk := version.WithKind(t.Kind)
	if i := slices.IndexFunc(supportedKinds, func(k kindDecoder) bool { return k.gvk == gvk }); i >= 0 {
		return &supportedKinds[i], nil
	}
	var supportedVersions []string
	for _, k := range supportedKinds {
		if strings.EqualFold(k.gvk.Kind, strings.TrimFunc(gvk.Kind, isSpaceOrPunctuation)) && isSameOrMisspelledGroup(gvk.Group, k.gvk.Group) {
			if k.gvk.Kind != gvk.Kind {
				return nil, fmt.Errorf("kind: write it as %s", k.gvk.Kind)
			}
			supportedVersions = append(supportedVersions, k.gvk.GroupVersion().String())
		}
	}
	if supportedVersions != nil {
		return nil, fmt.Errorf("apiVersion %q is not supported; use %s", t.APIVersion, strings.Join(supportedVersions, " or "))
	}
	if (gvk.Group == corev1.GroupName || gvk.Group == resourceapi.GroupName) && !getCoreAndResourceGroupKinds()[gvk.GroupKind()] {
		return nil, fmt.Errorf("unknown kind in %s: %w", t.APIVersion, ErrUnknown)
	}
	return nil, nil
}

func isSpaceOrPunctuation(r rune) bool { return unicode.IsSpace(r) || unicode.IsPunct(r) }

// isSameOrMisspelledGroup reports whether inputGroup is supportedGroup or a likely misspelling of
// it. The kind alone is no evidence, because unrelated groups reuse names such as Service.
func isSameOrMisspelledGroup(inputGroup, supportedGroup string) bool {
	return inputGroup == "" || strings.EqualFold(inputGroup, supportedGroup) ||
		supportedGroup == corev1.GroupName && inputGroup == "core" ||
		supportedGroup == resourceapi.GroupName && strings.HasPrefix(inputGroup, "resource")
}

// getCoreAndResourceGroupKinds has every kind of the core and resource groups, read or not.
var getCoreAndResourceGroupKinds = sync.OnceValue(func() map[schema.GroupKind]bool {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(corev1.AddToScheme, resourceapi.AddToScheme, resourcev1alpha3.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	// A scheduler Policy and a kubeconfig also have "apiVersion: v1".
	known := map[schema.GroupKind]bool{{Kind: "Policy"}: true, {Kind: "Config"}: true}
	for gvk := range scheme.AllKnownTypes() {
		known[gvk.GroupKind()] = true
	}
	return known
})
