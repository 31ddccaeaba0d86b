//go:build !kube137

package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	"github.com/kallot/kallot/manifest"
)

func TestKubernetes138FieldsAreConvertedToV1(t *testing.T) {
	for _, version := range resourceAPIVersions {
		header := "---\napiVersion: resource.k8s.io/" + version + "\nmetadata: {name: x}\n"
		objects := decodeText(t, newCounterSliceYAML(version, "value: 10, consumptionPolicy: {default: 2}")+
			newCounterConsumingDeviceSliceYAML(version, "valueFrom: {capacityName: bw}")+
			header+"kind: ResourceClaim\nstatus: {allocation: {devices: {results: [{consumedCounters: [{counterSet: set, counters: {link: 4}}]}]}}}\n"+
			header+"kind: DeviceClass\nspec: {extendedResourceRequest: {capacity: {requests: {bw: 3}}}}\n")

		slices := manifest.Of[*resourceapi.ResourceSlice](objects)
		require.EqualValues(t, 2, slices[0].Spec.SharedCounters[0].Counters["link"].ConsumptionPolicy.Default.Value(), version)
		require.EqualValues(t, "bw", slices[1].Spec.Devices[0].ConsumesCounters[0].Counters["link"].ValueFrom.CapacityName, version)
		result := manifest.Of[*resourceapi.ResourceClaim](objects)[0].Status.Allocation.Devices.Results[0]
		require.EqualValues(t, 4, new(result.ConsumedCounters[0].Counters["link"]).Value(), version)
		request := manifest.Classes(objects)["x"].Spec.ExtendedResourceRequest
		require.EqualValues(t, 3, new(request.Capacity.Requests["bw"]).Value(), version)
	}
	for _, version := range []string{"v1", "v1beta2", "v1alpha3"} {
		rule := manifest.Of[*resourceapi.DeviceTaintRule](decodeText(t, newTaintRuleYAML(version, "all: true")))[0]
		require.Equal(t, new(true), rule.Spec.DeviceSelector.All, version)
	}
}

func newTaintRuleYAML(version, selectorFields string) string {
	return "apiVersion: resource.k8s.io/" + version + "\nkind: DeviceTaintRule\nmetadata: {name: r}\n" +
		"spec: {deviceSelector: {" + selectorFields + "}, taint: {key: k, effect: NoSchedule}}"
}

func TestInvalidKubernetes138FieldsAreRejected(t *testing.T) {
	const unionError = `consumesCounters[0].counters[link]: Required value: exactly one of "value" and "valueFrom"`
	for text, expected := range map[string]string{
		newCounterConsumingDeviceSliceYAML("v1", ""):                                             unionError,
		newCounterConsumingDeviceSliceYAML("v1beta1", "value: 1, valueFrom: {capacityName: bw}"): unionError,
		newCounterConsumingDeviceSliceYAML("v1", "valueFrom: {}"):                                "valueFrom.capacityName: Required value",
		newTaintRuleYAML("v1", "all: false"):                                                     "spec.deviceSelector.all: Invalid value: false",
		newTaintRuleYAML("v1", "all: true, pool: p"):                                             "spec.deviceSelector.all: Forbidden",
	} {
		_, err := manifest.Decode("in", strings.NewReader(text))
		require.ErrorContains(t, err, expected)
	}
}

func TestLimitOnlyResourcesGetNoDefaultRequest(t *testing.T) {
	objects := decodeText(t, "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{resources: {limits: {cpu: 1, swap: 1Gi, pids: 100}}}]}}")
	resources := manifest.Of[*corev1.Pod](objects)[0].Spec.Containers[0].Resources
	require.Equal(t, corev1.ResourceList{"cpu": resources.Limits["cpu"]}, resources.Requests)
}
