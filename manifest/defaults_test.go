package manifest_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/manifest"
)

// requireSameObjects compares objects as they would be stored.
func requireSameObjects(t *testing.T, expected, got []runtime.Object) {
	t.Helper()
	expectedJSON, err := json.Marshal(expected)
	require.NoError(t, err)
	gotJSON, err := json.Marshal(got)
	require.NoError(t, err)
	require.JSONEq(t, string(expectedJSON), string(gotJSON))
}

func TestDefaultsAndConversions(t *testing.T) {
	const (
		claimPrefix   = "kind: ResourceClaim\nmetadata: {name: c}\nspec: {devices: {requests: "
		expectedClaim = `{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: c, namespace: default, uid: ResourceClaim/default/c}, spec: {devices: {requests: [
  {name: a, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1, tolerations: [{key: k, operator: Equal}]}},
  {name: b, firstAvailable: [{name: all, deviceClassName: gpu, allocationMode: All}, {name: one, deviceClassName: gpu, allocationMode: ExactCount, count: 1}]}]}}}`
		firstAvailableRequestSuffix = "{name: b, firstAvailable: [{name: all, deviceClassName: gpu, allocationMode: All}, {name: one, deviceClassName: gpu}]}]}}"
		exactRequestFields          = "deviceClassName: gpu, tolerations: [{key: k}]"
		taintRuleBody               = "kind: DeviceTaintRule\nmetadata: {name: r}\nspec: {deviceSelector: {pool: p}, taint: {key: k, effect: NoExecute}}"
		slicePrefix                 = "kind: ResourceSlice\nmetadata: {name: s}\nspec: {driver: d, nodeName: a, pool: {name: p, resourceSliceCount: 1}, devices: "
		deviceFields                = "attributes: {index: {int: 9007199254740993}}, capacity: {memory: {value: 40Gi}}"
		podHeader                   = "apiVersion: v1\nkind: Pod\n"
		expectedPodPrefix           = podHeader + "metadata: {name: p1, generateName: p, namespace: default, uid: Pod/default/p1}\nspec: {schedulerName: default-scheduler, restartPolicy: Always, "
	)
	formatAPIVersion := func(version string) string { return "apiVersion: resource.k8s.io/" + version + "\n" }
	for name, test := range map[string]struct{ text, expected string }{
		"claim v1":      {formatAPIVersion("v1") + claimPrefix + "[{name: a, exactly: {" + exactRequestFields + "}}, " + firstAvailableRequestSuffix, expectedClaim},
		"claim v1beta2": {formatAPIVersion("v1beta2") + claimPrefix + "[{name: a, exactly: {" + exactRequestFields + "}}, " + firstAvailableRequestSuffix, expectedClaim},
		"claim v1beta1": {formatAPIVersion("v1beta1") + claimPrefix + "[{name: a, " + exactRequestFields + "}, " + firstAvailableRequestSuffix, expectedClaim},
		"slice v1beta2": {formatAPIVersion("v1beta2") + slicePrefix + "[{name: d, " + deviceFields + "}]}", formatAPIVersion("v1") + slicePrefix + "[{name: d, " + deviceFields + "}]}"},
		"slice v1beta1": {formatAPIVersion("v1beta1") + slicePrefix + "[{name: d, basic: {" + deviceFields + "}}]}", formatAPIVersion("v1") + slicePrefix + "[{name: d, " + deviceFields + "}]}"},
		"rule v1beta2":  {formatAPIVersion("v1beta2") + taintRuleBody, formatAPIVersion("v1") + taintRuleBody},
		"rule v1alpha3": {formatAPIVersion("v1alpha3") + taintRuleBody, formatAPIVersion("v1") + taintRuleBody},
		"node": {
			"{apiVersion: v1, kind: Node, metadata: {name: a, namespace: x}, status: {capacity: {cpu: 1.0001}}}",
			"{apiVersion: v1, kind: Node, metadata: {name: a}, status: {capacity: {cpu: 1001m}, allocatable: {cpu: 1001m}}}",
		},
		"namespace": {
			"{apiVersion: v1, kind: Namespace, metadata: {name: a}}",
			"{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {kubernetes.io/metadata.name: a}}}",
		},
		"priority class": {
			"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 1e6}",
			"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 1000000, preemptionPolicy: PreemptLowerPriority}",
		},
		"containers": {
			podHeader + "metadata: {generateName: p}\nspec: {hostNetwork: yes, initContainers: [{ports: [{containerPort: 80}]}], " +
				"containers: [{resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 0}}}]}",
			expectedPodPrefix + "hostNetwork: true, initContainers: [{ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]}], " +
				"containers: [{resources: {limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 0, memory: 1Gi}}}]}",
		},
		"pod-level limits": {
			podHeader + "metadata: {generateName: p}\nspec: {resources: {requests: {cpu: 4}}, containers: [{resources: {limits: {cpu: 1, memory: 1Gi}}}, {resources: {limits: {cpu: 2}}}]}",
			expectedPodPrefix + "resources: {limits: {cpu: 4}, requests: {cpu: 4, memory: 1Gi}}, " +
				"containers: [{resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 1, memory: 1Gi}}}, {resources: {limits: {cpu: 2}, requests: {cpu: 2}}}]}",
		},
		"pod-level resources": {
			podHeader + "metadata: {generateName: p}\nspec: {resources: {limits: {cpu: 4, memory: 1Gi}}, containers: [{resources: {limits: {cpu: 1, hugepages-2Mi: 4Mi}}}]}",
			expectedPodPrefix + "resources: {limits: {cpu: 4, memory: 1Gi, hugepages-2Mi: 4Mi}, requests: {cpu: 1, memory: 1Gi, hugepages-2Mi: 4Mi}}, " +
				"containers: [{resources: {limits: {cpu: 1, hugepages-2Mi: 4Mi}, requests: {cpu: 1, hugepages-2Mi: 4Mi}}}]}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := decodeText(t, test.text)
			require.Len(t, got, 1)
			// The expectation is decoded independently, without defaulting.
			expected := newObjectOfSameType(got[0])
			require.NoError(t, yaml.UnmarshalStrict([]byte(test.expected), expected))
			requireSameObjects(t, []runtime.Object{expected}, got)
		})
	}
}

func newObjectOfSameType(obj runtime.Object) runtime.Object {
	return reflect.New(reflect.TypeOf(obj).Elem()).Interface().(runtime.Object)
}

func TestNumbersAreExact(t *testing.T) {
	objects := decodeText(t, newNodeYAML("a")+"status: {capacity: {memory: 9007199254740993, cpu: 9007199254740.993}}")
	capacity := manifest.Of[*corev1.Node](objects)[0].Status.Capacity
	require.Equal(t, int64(9007199254740993), capacity.Memory().Value())
	require.Equal(t, int64(9007199254740993), capacity.Cpu().MilliValue())
}

func TestHashesAreNotParsedAsQuantities(t *testing.T) {
	longDigitString := strings.Repeat("1", 200)
	objects := decodeText(t, newNodeYAML("a")+`  labels: {commit: "12e45678", long: "`+longDigitString+`"}`)
	require.Equal(t, map[string]string{"commit": "12e45678", "long": longDigitString}, manifest.Of[*corev1.Node](objects)[0].Labels)
}

// Each map appears in objects that default it differently, or not at all.
func TestReadOnlyLoaderSharesMapsButNotDefaults(t *testing.T) {
	var text strings.Builder
	for i := range 20 {
		fmt.Fprintf(&text, `
{apiVersion: v1, kind: Namespace, metadata: {name: n%[1]d, labels: {a: b}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: p%[1]d, labels: {a: b}}, spec: {overhead: {cpu: 100u}, resources: {requests: {cpu: 1}}, containers: [
  {name: a, resources: {requests: {cpu: 1}, limits: {memory: %[1]d}}}, {name: b, resources: {requests: {cpu: 1}}}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: q%[1]d, labels: {a: b}}, spec: {hard: {cpu: 100u}}}
---`, i)
	}
	shared, err := manifest.Loader{ReadOnly: true}.Decode("in.yaml", strings.NewReader(text.String()))
	require.NoError(t, err)
	unshared := decodeText(t, text.String())
	require.Equal(t, unshared, shared)

	countDistinctLabelMaps := func(objects []runtime.Object) int {
		addresses := map[uintptr]bool{}
		for _, pod := range manifest.Of[*corev1.Pod](objects) {
			addresses[reflect.ValueOf(pod.Labels).Pointer()] = true
		}
		return len(addresses)
	}
	require.Equal(t, 20, countDistinctLabelMaps(unshared))
	require.Less(t, countDistinctLabelMaps(shared), 20)
}

func TestLoaderTransformReplacesObjectsBeforeDuplicatesAreCompared(t *testing.T) {
	const text = `
{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {copy: first}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {copy: second}}}`
	loader := manifest.Loader{Transform: func(obj runtime.Object) runtime.Object {
		return &corev1.Namespace{Name: obj.(*corev1.Namespace).Name}
	}}
	objects, err := loader.Decode("in.yaml", strings.NewReader(text))
	require.NoError(t, err)
	require.Equal(t, []runtime.Object{&corev1.Namespace{Name: "a"}}, objects)

	loader.Transform = func(runtime.Object) runtime.Object { return nil }
	_, err = loader.Decode("in.yaml", strings.NewReader(text))
	require.ErrorContains(t, err, "in.yaml:2")
	require.ErrorContains(t, err, "Loader.Transform")
}
