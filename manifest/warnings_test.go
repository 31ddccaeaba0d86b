package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/manifest"
)

// decodeWithWarnings decodes documents, each of which is one line.
func decodeWithWarnings(t *testing.T, documents ...string) (objects []runtime.Object, warnings []string) {
	t.Helper()
	loader := manifest.Loader{OnWarning: func(err error) { warnings = append(warnings, err.Error()) }}
	text := "--- " + strings.Join(documents, "\n--- ")
	objects, err := loader.Decode("in", strings.NewReader(text))
	require.NoError(t, err)
	requireSameObjects(t, objects, decodeText(t, text))
	return objects, warnings
}

// newNodeMetricYAMLWithUnknownFields returns a NodeMetric with an unknown field in each of 150 pods.
func newNodeMetricYAMLWithUnknownFields(name, otherFields string) string {
	return "{apiVersion: slo.koordinator.sh/v1alpha1, kind: NodeMetric, metadata: {name: " + name + "}, status: {podsMetric: [" +
		strings.Repeat("{future: 1}, ", 150) + "], prodPeakMetric: {}}, " + otherFields + "}"
}

func TestUnknownStatusFieldsAreCountedByField(t *testing.T) {
	objects, warnings := decodeWithWarnings(t,
		newNodeMetricYAMLWithUnknownFields("a", ""), newNodeMetricYAMLWithUnknownFields("b", ""), newNodeMetricYAMLWithUnknownFields("b", ""),
		"{apiVersion: v1, kind: Pod, metadata: {name: p}, status: {conditions: [{}, {future: 1}]}}",
		"{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: c}, status: {}}",
		"{apiVersion: topology.node.k8s.io/v1alpha2, kind: NodeResourceTopology, metadata: {name: a}, zones: [{future: 1}]}",
		"{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: a}, future: 1}",
	)
	require.Len(t, objects, 6)
	require.Equal(t, []string{
		`in:1: NodeMetric "a": unknown field "status.podsMetric[0].future" is ignored (2 objects)`,
		`in:1: NodeMetric "a": unknown field "status.prodPeakMetric" is ignored (2 objects)`,
		`in:4: Pod "p": unknown field "status.conditions[1].future" is ignored`,
		`in:5: DeviceClass "c": unknown field "status" is ignored`,
		`in:6: NodeResourceTopology "a": unknown field "zones[0].future" is ignored`,
		`in:7: NodeMetrics "a": unknown field "future" is ignored`,
	}, warnings)
}

func TestUnknownFieldsOutsideStatusAreErrors(t *testing.T) {
	for path, text := range map[string]string{
		"spec.future":     newNodeMetricYAMLWithUnknownFields("a", "spec: {future: 1}"),
		"statuses":        "{apiVersion: v1, kind: Node, metadata: {name: a}, statuses: {}}",
		"spec.status":     "{apiVersion: v1, kind: Node, metadata: {name: a}, spec: {status: {}}}",
		"metadata.future": "{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: a, future: 1}}",
	} {
		_, err := manifest.Loader{OnWarning: func(error) {}}.Decode("in", strings.NewReader(text))
		require.ErrorIs(t, err, manifest.ErrUnknown)
		require.ErrorContains(t, err, fmt.Sprintf("unknown field %q", path))
	}
}

func TestOnUnknownIsCalledOncePerField(t *testing.T) {
	var warnings []string
	loader := manifest.Loader{OnUnknown: func(err error) { warnings = append(warnings, err.Error()) }}
	_, err := loader.Decode("in", strings.NewReader(newNodeYAML("a")+"spec: {future: 1}\n---\n"+newNodeYAML("b")+"spec: {future: 2}"))
	require.NoError(t, err)
	require.Equal(t, []string{`in:1: Node "a": unknown field "spec.future": ` + manifest.ErrUnknown.Error() + " (2 objects)"}, warnings)
}

func TestUnknownTaintEffectIsTreatedAsNone(t *testing.T) {
	const header = "{apiVersion: resource.k8s.io/v1, metadata: {name: x}, "
	objects, warnings := decodeWithWarnings(t,
		header+"kind: ResourceSlice, spec: {driver: d, nodeName: a, pool: {name: p, resourceSliceCount: 1}, devices: [{name: d, taints: [{key: k, effect: InSlice}]}]}}",
		header+"kind: DeviceTaintRule, spec: {deviceSelector: {pool: p}, taint: {key: k, effect: InRule}}}",
		header+"kind: ResourceClaim, spec: {devices: {requests: [{name: r, exactly: {deviceClassName: x, tolerations: [{key: other, effect: InClaim}]}}]}}}",
		header+"kind: ResourceClaimTemplate, spec: {spec: {devices: {requests: [{name: r, firstAvailable: [{name: s, deviceClassName: x, tolerations: [{effect: InTemplate}]}]}]}}}}",
		header+"kind: DeviceClass}",
	)
	require.Len(t, warnings, 4)
	for i, effect := range []string{"InSlice", "InRule", "InClaim", "InTemplate"} {
		require.Contains(t, warnings[i], fmt.Sprintf("unknown device taint effect %q is treated as None", effect))
	}

	features := featuregate.Default()
	inventory, err := manifest.Inventory(features, objects)
	require.NoError(t, err)
	prepared, err := inventory.Prepare(manifest.PendingClaims(objects)[:1])
	require.NoError(t, err)
	summary, err := inventory.ExplainNodes(t.Context(), manifest.Nodes(objects), prepared)
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, summary.Fits)
}

func TestKindsOfOtherSchedulersAreSkippedWithWarning(t *testing.T) {
	objects, warnings := decodeWithWarnings(t,
		"{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: a}, spec: {minMember: 2}}",
		"{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroupList, items: [{metadata: {name: b}}]}",
		"{apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: c}, spec: {subGroups: []}}",
		"{apiVersion: scheduling.run.ai/v2, kind: Queue, metadata: {name: d}}",
		"{apiVersion: rabbitmq.com/v1beta1, kind: Queue, metadata: {name: e}}",
	)
	require.Empty(t, objects)
	require.Len(t, warnings, 3)
	require.Regexp(t, `^in:1: PodGroup "a": the kind PodGroup of scheduling.volcano.sh/v1beta1 is not supported: .* \(2 objects\)$`, warnings[0])
	require.Contains(t, warnings[1], `PodGroup "c": the kind PodGroup of scheduling.run.ai/v2alpha2 is not supported`)
	require.Contains(t, warnings[2], `Queue "d": the kind Queue of scheduling.run.ai/v2 is not supported`)
}
