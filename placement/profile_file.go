package placement

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"

	"github.com/kallot/kallot/internal/document"
)

// maxConfigBytes equals the size limit of a ConfigMap.
const maxConfigBytes = 1 << 20

// policyConfigMapKey is the ConfigMap data key of a Policy.
const policyConfigMapKey = "policy.cfg"

const configurationKind = "KubeSchedulerConfiguration"

// CompileFile compiles one YAML or JSON document of at most 1 MiB: a
// KubeSchedulerConfiguration, a Policy, or a ConfigMap with a Policy under
// "policy.cfg" or a KubeSchedulerConfiguration under any key. An unknown field is
// an error.
func (r *Registry) CompileFile(file io.Reader) (*Profile, error) {
	obj, err := readSingleObject(file, metav1.TypeMeta{})
	if err != nil {
		return nil, err
	}
	switch {
	case obj.Kind == configurationKind:
		return r.compileConfigurationObject(obj)
	case obj.Kind == "Policy" && (obj.APIVersion == "v1" || obj.APIVersion == schedulerconfig.SchemeGroupVersion.String()):
		return r.compilePolicyObject(obj)
	case obj.Kind == "Policy":
		return nil, fmt.Errorf("apiVersion %q is not supported; use v1", obj.APIVersion)
	case obj.Kind == "ConfigMap":
		return decodeAndCompile(obj, r.compileConfigMap)
	}
	return nil, fmt.Errorf("kind: must be KubeSchedulerConfiguration or Policy, not %q", obj.Kind)
}

func (r *Registry) compileConfigMap(configMap *corev1.ConfigMap) (*Profile, error) {
	key, expectedType, err := findConfigMapEntry(configMap)
	if err != nil {
		return nil, err
	}
	profile, err := r.compileConfigMapEntry(configMap.Data[key], expectedType)
	if err != nil {
		return nil, fmt.Errorf("data[%q]: %w", key, err)
	}
	return profile, nil
}

// findConfigMapEntry returns the data key to compile, and the type of its value.
// Schedulers use different keys for a KubeSchedulerConfiguration, so the entry is
// identified by its content.
func findConfigMapEntry(configMap *corev1.ConfigMap) (key string, entryType metav1.TypeMeta, err error) {
	if _, ok := configMap.Data[policyConfigMapKey]; ok {
		return policyConfigMapKey, metav1.TypeMeta{APIVersion: "v1", Kind: "Policy"}, nil
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(configMap.Data)), func(key string) bool {
		return !strings.Contains(configMap.Data[key], configurationKind)
	})
	switch len(keys) {
	case 0:
		return "", entryType, fmt.Errorf("ConfigMap %q has neither data[%q] nor a %s", configMap.Name, policyConfigMapKey, configurationKind)
	case 1:
		return keys[0], metav1.TypeMeta{Kind: configurationKind}, nil
	}
	return "", entryType, fmt.Errorf("ConfigMap %q has more than one %s, under the keys %q", configMap.Name, configurationKind, keys)
}

func (r *Registry) compileConfigMapEntry(text string, expectedType metav1.TypeMeta) (*Profile, error) {
	obj, err := readSingleObject(strings.NewReader(text), expectedType)
	switch {
	case err != nil:
		return nil, err
	case obj.Kind != expectedType.Kind:
		return nil, fmt.Errorf("kind: must be %s, not %q", expectedType.Kind, obj.Kind)
	case obj.Kind == configurationKind:
		return r.compileConfigurationObject(obj)
	}
	return r.compilePolicyObject(obj)
}

func (r *Registry) compileConfigurationObject(obj document.UndecodedObject) (*Profile, error) {
	if supportedAPIVersion := schedulerconfig.SchemeGroupVersion.String(); obj.APIVersion != supportedAPIVersion {
		return nil, fmt.Errorf("apiVersion %q is not supported; use %s", obj.APIVersion, supportedAPIVersion)
	}
	return decodeAndCompile(obj, r.CompileConfiguration)
}

func (r *Registry) compilePolicyObject(obj document.UndecodedObject) (*Profile, error) {
	return decodeAndCompile(obj, func(policy *Policy) (*Profile, error) { return r.CompilePolicy(*policy) })
}

func decodeAndCompile[T any](obj document.UndecodedObject, compile func(*T) (*Profile, error)) (*Profile, error) {
	decoded := new(T)
	if err := decodeStrictly(obj.JSON, decoded); err != nil {
		return nil, err
	}
	return compile(decoded)
}

func readSingleObject(file io.Reader, defaultTypeMeta metav1.TypeMeta) (obj document.UndecodedObject, err error) {
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return obj, err
	}
	if len(text) > maxConfigBytes {
		return obj, fmt.Errorf("the configuration is larger than the limit of %d bytes", maxConfigBytes)
	}
	reader := document.Reader{DefaultTypeMeta: defaultTypeMeta}
	objects, err := reader.Read("", bytes.NewReader(text))
	switch {
	case err != nil:
		return obj, err
	case len(objects) == 0:
		return obj, errors.New("the configuration is empty")
	case len(objects) > 1:
		return obj, errors.New("the configuration has more than one document")
	}
	return objects[0], nil
}
