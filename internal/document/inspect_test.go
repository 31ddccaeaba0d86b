package document

import (
	"encoding/json"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/kallot/kallot/internal/churn"
)

type recursiveStruct struct {
	*metav1.TypeMeta
	Untagged   int
	Skipped    int               `json:"-"`
	Children   []recursiveStruct `json:"children"`
	Opaque     json.RawMessage   `json:"opaque"`
	Any        any               `json:"any"`
	unexported int
}

func TestUnknownFieldsMatchStrictDecoder(t *testing.T) {
	for text, into := range map[string]any{
		`{"kind": "Pod", "Kind": 1, "sp\u0065c": {"a/b~": {"c": 1}, "volumes": [{}, {"emptyDir": {"x": 1}, "y": []}]},
			"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {}}}], "creationTimestamp": null}}`: new(corev1.Pod),
		`{"spec": {"devices": [{"attributes": {"a.b/0": {"int": 1, "float": 1}}, "capacity": {"m": {"value": 1}}}]}}`: new(resourceapi.ResourceSlice),
		`{"kind": "A", "Untagged": 1, "untagged": 1, "Skipped": 1, "-": 1, "unexported": 1, "TypeMeta": {},
			"children": [{"children": [{"x": 1}]}], "opaque": {"x": 1}, "any": {"x": 1}}`: &recursiveStruct{unexported: 1},
	} {
		actual, err := Unmarshal([]byte(text), into)
		require.NoError(t, err)
		expected, err := kjson.UnmarshalStrict([]byte(text), into)
		require.NoError(t, err)
		require.NotEmpty(t, expected)
		require.Len(t, actual, len(expected))
		for i := range expected {
			require.EqualError(t, actual[i], expected[i].Error())
		}
	}
}

func TestEstimatedDecodedBytesIsWithinFactorTwoOfHeapUsage(t *testing.T) {
	for _, container := range []string{
		`{}`,
		`{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 1}}}`,
		`{"name": "` + strings.Repeat("x", 1000) + `", "env": [{"valueFrom": {}}], "livenessProbe": {"httpGet": {}}}`,
	} {
		data := []byte(`{"spec": {"containers": [` + strings.Repeat(container+",", 4999) + container + "]}}")
		inspection, err := InspectJSON(data, reflect.TypeFor[*corev1.Pod]())
		require.NoError(t, err)

		heapBefore := churn.MeasureLiveHeap()
		pod := new(corev1.Pod)
		require.NoError(t, DecodeInspected(data, pod, nil))
		heapBytes := int64(churn.MeasureLiveHeap() - heapBefore)
		runtime.KeepAlive(pod)
		runtime.KeepAlive(data)
		require.Less(t, heapBytes, 2*inspection.EstimatedDecodedBytes, container)
		require.Less(t, inspection.EstimatedDecodedBytes, 2*heapBytes, container)
	}
}
