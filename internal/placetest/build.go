// Package placetest builds nodes and pods for the tests and benchmarks of placement.
package placetest

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// ParseKeyValuePairs parses "a=1,b=2".
func ParseKeyValuePairs(text string) map[string]string {
	pairs := map[string]string{}
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		key, value, _ := strings.Cut(pair, "=")
		pairs[key] = value
	}
	return pairs
}

// ParseResources parses "cpu=1,memory=2Gi".
func ParseResources(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for name, amount := range ParseKeyValuePairs(text) {
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// NewNode returns a node with a hostname label. Its allocatable pod count defaults to 110.
func NewNode(name, allocatable string, labels ...string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: ParseKeyValuePairs(corev1.LabelHostname + "=" + name + "," + strings.Join(labels, ","))},
		Status:     corev1.NodeStatus{Allocatable: ParseResources("pods=110," + allocatable)},
	}
}

// A PodOption changes a pod.
type PodOption func(*corev1.Pod)

// NewPod returns a pod of namespace "ns" with one container. Its name is its UID.
func NewPod(name, requests string, options ...PodOption) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)},
		Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "main", Resources: corev1.ResourceRequirements{Requests: ParseResources(requests)}},
		}},
	}
	for _, option := range options {
		option(pod)
	}
	return pod
}

// WithNodeName binds the pod.
func WithNodeName(node string) PodOption { return func(p *corev1.Pod) { p.Spec.NodeName = node } }

// WithPriority sets the pod's priority.
func WithPriority(value int32) PodOption { return func(p *corev1.Pod) { p.Spec.Priority = &value } }

// WithLabels sets the pod's labels from "a=1,b=2".
func WithLabels(text string) PodOption {
	return func(p *corev1.Pod) { p.Labels = ParseKeyValuePairs(text) }
}

// WithControllerOwner gives the pod a controller.
func WithControllerOwner(kind, name string) PodOption {
	return func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	}
}

// WithSpec merges fields, written in YAML without the outer braces, into the pod's spec.
func WithSpec(yamlFields string) PodOption {
	return func(p *corev1.Pod) { decodeYAMLFields(yamlFields, &p.Spec) }
}

// DecodeObject decodes fields written in YAML without the outer braces.
func DecodeObject[T any](yamlFields string) *T {
	obj := new(T)
	decodeYAMLFields(yamlFields, obj)
	return obj
}

func decodeYAMLFields(yamlFields string, destination any) {
	if err := yaml.UnmarshalStrict([]byte("{"+strings.Join(strings.Fields(yamlFields), " ")+"}"), destination); err != nil {
		panic(err)
	}
}
