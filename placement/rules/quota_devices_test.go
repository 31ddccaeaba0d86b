package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
)

// newGPUModelDeviceClass returns a class that selects the devices with the attribute model.
func newGPUModelDeviceClass(name, model, extendedResource string) *resourceapi.DeviceClass {
	class := placetest.DecodeObject[resourceapi.DeviceClass](fmt.Sprintf(
		`metadata: {name: %s}, spec: {selectors: [{cel: {expression: "device.attributes['example.com'].model == '%s'"}}]}`, name, model))
	if extendedResource != "" {
		class.Spec.ExtendedResourceName = &extendedResource
	}
	return class
}

// newGPUModelSlice returns the pool of node, with a device for each word of models.
func newGPUModelSlice(node, models string) *resourceapi.ResourceSlice {
	var devices []string
	for i, model := range strings.Fields(models) {
		devices = append(devices, fmt.Sprintf("{name: d%d, attributes: {model: {string: %s}}}", i, model))
	}
	return newDeviceSlice(node, strings.Join(devices, ", "))
}

func newDeviceSlice(node, devices string) *resourceapi.ResourceSlice {
	return placetest.DecodeObject[resourceapi.ResourceSlice](fmt.Sprintf(
		"metadata: {name: %s}, spec: {driver: example.com, nodeName: '%[1]s', pool: {name: '%[1]s', resourceSliceCount: 1}, devices: [%s]}", node, devices))
}

func newDeviceQuota(namespace, minimum, maximum string) *quota.ElasticQuota {
	return &quota.ElasticQuota{Namespace: namespace, Name: namespace, Spec: quota.ElasticQuotaSpec{Min: placetest.ParseResources(minimum), Max: placetest.ParseResources(maximum)}}
}

// formatExactRequestClaimSpec returns a claim spec for count devices of class, or for all if count is 0.
func formatExactRequestClaimSpec(class string, count int64) string {
	if count == 0 {
		return fmt.Sprintf("devices: {requests: [{name: gpu, exactly: {deviceClassName: %s, allocationMode: All}}]}", class)
	}
	return fmt.Sprintf("devices: {requests: [{name: gpu, exactly: {deviceClassName: %s, allocationMode: ExactCount, count: %d}}]}", class, count)
}

const firstAvailableClaimSpec = `devices: {requests: [{name: gpu, firstAvailable: [
	{name: fast, deviceClassName: h100, allocationMode: ExactCount, count: 1}, {name: slow, deviceClassName: a100, allocationMode: ExactCount, count: 2}]}]}`

// newDeviceSimulator returns a simulator with the classes h100 and a100, and a node for each
// slice of objects. quotaArgs is JSON, or empty.
func newDeviceSimulator(t *testing.T, quotaArgs string, objects ...runtime.Object) *placement.Simulator {
	t.Helper()
	selection := placement.Selection{Priorities: map[string]int64{reservationName: 5000}, Args: map[string][]byte{elasticQuotaName: []byte(quotaArgs)}}
	for _, definition := range listDefinitions() {
		selection.Predicates = append(selection.Predicates, definition.Name)
	}
	profile, err := NewRegistry(featuregate.Default()).Compile(selection)
	require.NoError(t, err)
	c, err := placement.NewCluster(profile)
	require.NoError(t, err)
	all := []runtime.Object{newGPUModelDeviceClass("h100", "h100", "example.com/gpu"), newGPUModelDeviceClass("a100", "a100", "")}
	for _, obj := range objects {
		if slice, ok := obj.(*resourceapi.ResourceSlice); ok && slice.Spec.NodeName != nil {
			all = append(all, placetest.NewNode(*slice.Spec.NodeName, "cpu=100"))
		}
	}
	_, err = c.Load(append(all, objects...), time.Time{})
	require.NoError(t, err)
	return placement.NewSimulator(c)
}

func getQuotaStatus(t *testing.T, c *placement.Cluster, group string) quota.Status {
	t.Helper()
	ledger, ok := ForkQuotaLedger(c)
	require.True(t, ok)
	status, ok := ledger.Status(group)
	require.True(t, ok)
	return status
}

func getAmount(list corev1.ResourceList, key string) int64 {
	return new(list[corev1.ResourceName(key)]).Value()
}

func getUsedQuotaAmount(t *testing.T, s *placement.Simulator, key string) int64 {
	return getAmount(getQuotaStatus(t, s.Cluster(), "ns").Used, key)
}

func TestQuotaChargesModeAllByAllocation(t *testing.T) {
	objects := []runtime.Object{newDeviceQuota("ns", "", "deviceclass/h100=32"), newClaimTemplate(formatExactRequestClaimSpec("h100", 0))}
	for _, node := range strings.Fields("a b c d e") {
		objects = append(objects, newGPUModelSlice(node, strings.Repeat("h100 ", 8)))
	}
	s := newDeviceSimulator(t, "", objects...)
	actual := placeNamedPods(t, s, "p q r s t", "", withClaimTemplate)
	assert.Equal(t, []string{"a", "b", "c", "d"}, actual[:4])
	assert.Contains(t, actual[4], "deviceclass/h100 used 32 + requested 8 > limit 32")
	assert.EqualValues(t, 32, getUsedQuotaAmount(t, s, "deviceclass/h100"))
}

func TestSubrequestWithExhaustedQuotaFallsBackToNext(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1,deviceclass/a100=3"),
		newGPUModelSlice("a", "h100 h100 h100 a100 a100 a100 a100"), newClaimTemplate(firstAvailableClaimSpec))
	actual := placeNamedPods(t, s, "p q r", "", withClaimTemplate)
	assert.Equal(t, []string{"a", "a"}, actual[:2])
	assert.Contains(t, actual[2], `quota "ns" has 1 of a100.deviceclass.resource.k8s.io/devices remaining`)
	assert.EqualValues(t, 1, getUsedQuotaAmount(t, s, "deviceclass/h100"))
	assert.EqualValues(t, 2, getUsedQuotaAmount(t, s, "deviceclass/a100"))
}

func TestQuotaSelectsAndChargesSmallerPartition(t *testing.T) {
	const partitionDeviceFormat = "{name: %s, attributes: {model: {string: a100}}, consumesCounters: [{counterSet: gpu, counters: {memory: {value: %s}}}]}"
	deviceSlice := newDeviceSlice("a", fmt.Sprintf(partitionDeviceFormat+", "+partitionDeviceFormat, "large", "40Gi", "small", "10Gi"))
	counterSlice := newDeviceSlice("a", "")
	counterSlice.Name = "counters"
	counterSlice.Spec.SharedCounters = []resourceapi.CounterSet{*placetest.DecodeObject[resourceapi.CounterSet]("name: gpu, counters: {memory: {value: 80Gi}}")}
	deviceSlice.Spec.Pool.ResourceSliceCount, counterSlice.Spec.Pool.ResourceSliceCount = 2, 2
	s := newDeviceSimulator(t, `{"deviceClassMappings": [{"name": "gpu-memory", "deviceClassNames": ["a100"], "sources": [{"counter":
		{"name": "memory", "driver": "example.com", "deviceSelector": {"cel": {"expression": "device.driver == 'example.com'"}}}}]}]}`,
		newDeviceQuota("ns", "", "gpu-memory=20Gi"), deviceSlice, counterSlice, newClaimTemplate(formatExactRequestClaimSpec("a100", 1)))
	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "p", "", withClaimTemplate))
	assert.EqualValues(t, 10<<30, getUsedQuotaAmount(t, s, "gpu-memory"))

	s.Cluster().Remove(&resourceapi.ResourceSlice{Name: "a"})
	require.NoError(t, s.Cluster().Set(newGPUModelDeviceClass("other", "other", "")))
	assert.EqualValues(t, 10<<30, getUsedQuotaAmount(t, s, "gpu-memory"), "the charge outlives the slice")
}

func TestQuotaChargesRoundedShare(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "memory.deviceclass/a100=7Gi"),
		newDeviceSlice("a", `{name: d, allowMultipleAllocations: true, attributes: {model: {string: a100}},
			capacity: {memory: {value: 40Gi, requestPolicy: {default: 2Gi, validRange: {min: 0, step: 2Gi}}}}}`),
		newClaimTemplate("devices: {requests: [{name: gpu, exactly: {deviceClassName: a100, allocationMode: ExactCount, count: 1, capacity: {requests: {memory: 3Gi}}}}]}"))
	actual := placeNamedPods(t, s, "p q", "", withClaimTemplate)
	assert.Equal(t, "a", actual[0])
	assert.Contains(t, actual[1], "used 4Gi + requested 4Gi > limit 7Gi")
	assert.Equal(t, "4Gi", new(getQuotaStatus(t, s.Cluster(), "ns").Used["memory.deviceclass/a100"]).String())
	assert.EqualValues(t, 4<<30, getUsedQuotaAmount(t, s, "memory.deviceclass/a100"))
}

func TestQuotaChargesSharedClaimOnce(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=2"), newGPUModelSlice("a", "h100 h100 h100"),
		placetest.DecodeObject[resourceapi.ResourceClaim]("metadata: {namespace: ns, name: common}, spec: {"+formatExactRequestClaimSpec("h100", 2)+"}"))
	assert.Equal(t, []string{"a", "a", "a", "a"}, placeNamedPods(t, s, "p q r s", "", withSharedClaim))
	for _, name := range []string{"p", "q", "r", "s"} {
		assert.EqualValues(t, 2, getUsedQuotaAmount(t, s, "deviceclass/h100"))
		s.Cluster().Remove(placetest.NewPod(name, ""))
	}
	assert.Zero(t, getUsedQuotaAmount(t, s, "deviceclass/h100"))
}

func TestQuotaAdmitsClaimThatIsAllocatedAlready(t *testing.T) {
	for maximum, expected := range map[int]string{1: "used 0 + requested 2 > limit 1", 2: "a"} {
		claim := placetest.DecodeObject[resourceapi.ResourceClaim]("metadata: {namespace: ns, name: common}, spec: {" + formatExactRequestClaimSpec("h100", 2) + `},
			status: {allocation: {devices: {results: [{request: gpu, driver: example.com, pool: a, device: d0}, {request: gpu, driver: example.com, pool: a, device: d1}]}}}`)
		s := newDeviceSimulator(t, "", newDeviceQuota("team", "", fmt.Sprint("deviceclass/h100=", maximum)), newGPUModelSlice("a", "h100 h100"), claim)
		actual := placeNamedPods(t, s, "p", "", withSharedClaim, placetest.WithLabels(quota.LabelName+"=team"))[0]
		assert.Contains(t, actual, expected)
		assert.Equal(t, maximum == 2, actual == "a")
	}
}

func TestQuotaSaturatesHugeAmounts(t *testing.T) {
	const hugeDeviceFormat = "{name: %s, attributes: {model: {string: a100}}, capacity: {memory: {value: 7Ei}}}"
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "memory.deviceclass/a100=7Ei,deviceclass/a100=9"),
		newDeviceSlice("a", fmt.Sprintf(hugeDeviceFormat+", "+hugeDeviceFormat, "d0", "d1")), newClaimTemplate(formatExactRequestClaimSpec("a100", 2)))
	assert.Contains(t, placeNamedPods(t, s, "p", "", withClaimTemplate)[0], `quota "ns"`)
	require.NoError(t, s.Cluster().Set(newClaimTemplate(formatExactRequestClaimSpec("a100", 1<<62))))
	assert.Contains(t, placeNamedPods(t, s, "p", "", withClaimTemplate)[0], "exceeds the limit of 32 devices")
}

func TestQuotaChargesExtendedResourceOnce(t *testing.T) {
	newerClass := newGPUModelDeviceClass("newer", "b200", "example.com/gpu")
	newerClass.CreationTimestamp.Time = time.Unix(1, 0)
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "example.com/gpu=3,deviceclass/newer=1,deviceclass/h100=9"), newerClass,
		newGPUModelSlice("a", "h100 b200 b200"), placetest.NewNode("plugin", "example.com/gpu=1"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
	actual := placeNamedPods(t, s, "p q r", "example.com/gpu=1")
	assert.ElementsMatch(t, []string{"a", "plugin"}, actual[:2])
	assert.Contains(t, actual[2], "0 of newer.deviceclass.resource.k8s.io/devices remaining")
	assert.EqualValues(t, 2, getUsedQuotaAmount(t, s, "example.com/gpu"))
	assert.Zero(t, getUsedQuotaAmount(t, s, "deviceclass/h100"), "only the class that was allocated from is charged")

	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "s", "", withClaimTemplate))
	assert.EqualValues(t, 3, getUsedQuotaAmount(t, s, "example.com/gpu"))
}

func TestDeviceClassMappingChargesTwoExtendedResources(t *testing.T) {
	s := newDeviceSimulator(t, `{"deviceClassMappings": [{"name": "gpus", "deviceClassNames": ["h100", "a100"]}]}`,
		newDeviceQuota("ns", "", "gpus=3"), newGPUModelSlice("a", "h100 h100 a100 a100"))
	actual := placeNamedPods(t, s, "p q", "example.com/gpu=1", func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, placetest.NewPod("", "deviceclass.resource.kubernetes.io/a100=1").Spec.Containers...)
	})
	assert.Equal(t, "a", actual[0])
	assert.Contains(t, actual[1], "1 of gpus remaining")
	assert.EqualValues(t, 2, getUsedQuotaAmount(t, s, "gpus"))
}

func TestDemandFollowsClassesSlicesAndNodes(t *testing.T) {
	c := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=9"), newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 0))).Cluster()
	setAndGetDemand := func(objects ...runtime.Object) int64 {
		for _, obj := range objects {
			require.NoError(t, c.Set(obj))
		}
		return getAmount(getQuotaStatus(t, c, "ns").ChildRequest, "deviceclass/h100")
	}
	assert.EqualValues(t, 2, setAndGetDemand(placetest.NewPod("p", "", withClaimTemplate)))
	assert.EqualValues(t, 2, setAndGetDemand(newGPUModelSlice("b", "h100 h100 h100")))
	assert.EqualValues(t, 3, setAndGetDemand(placetest.NewNode("b", "")))
	assert.EqualValues(t, 2, setAndGetDemand(newGPUModelSlice("b", "h100")))
	c.Remove(newGPUModelDeviceClass("h100", "", ""))
	assert.Zero(t, setAndGetDemand())
}

func TestQuotaAdmissionAppliesToPodNotInCluster(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1"), newGPUModelSlice("n", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
	assert.Empty(t, getRejectionCode(t, s.Cluster(), "", withClaimTemplate))
	placeNamedPods(t, s, "other", "", withClaimTemplate)
	assert.Equal(t, "OverLimit", getRejectionCode(t, s.Cluster(), "", withClaimTemplate))
}

func TestGangMembersShareRemainingDeviceQuota(t *testing.T) {
	for size, expectedUsed := range map[int]int64{2: 2, 3: 0} {
		s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1,deviceclass/a100=2"),
			newGPUModelSlice("a", "h100 h100 h100 a100 a100 a100 a100"), newClaimTemplate(firstAvailableClaimSpec))
		placeNamedPods(t, s, "p q r"[:2*size-1], "", withClaimTemplate, func(pod *corev1.Pod) { setGangMembership(pod, "g", size) })
		assert.Equal(t, expectedUsed, getUsedQuotaAmount(t, s, "deviceclass/a100"))
	}
}

func TestReclaimFreesBorrowedDevices(t *testing.T) {
	otherTemplate := newClaimTemplate(formatExactRequestClaimSpec("h100", 1)).(*resourceapi.ResourceClaimTemplate)
	otherTemplate.Namespace = "other"
	s := newDeviceSimulator(t, "", newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)), otherTemplate,
		newDeviceQuota("ns", "deviceclass/h100=1", "deviceclass/h100=2"), newDeviceQuota("other", "deviceclass/h100=1", "deviceclass/h100=2"))
	require.Equal(t, []string{"a", "a"}, placeNamedPods(t, s, "p q", "", withClaimTemplate))
	lender := placetest.NewPod("lender", "", withClaimTemplate)
	lender.Namespace = "other"
	result := s.Place(t.Context(), []*corev1.Pod{lender}, placement.Options{Preempt: true}).Results[0]
	assert.Equal(t, "a", result.Node)
	assert.Len(t, result.Victims, 1)
	assert.EqualValues(t, 1, getUsedQuotaAmount(t, s, "deviceclass/h100"))
}

func TestUnlimitedClassWarning(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1"), newGPUModelSlice("a", "h100 h100 a100"))
	assert.Empty(t, ListDeviceWarnings(s.Cluster()))
	require.NoError(t, s.Cluster().Set(newGPUModelDeviceClass("alias", "h100", "")))
	assert.Equal(t, []string{"DeviceClass alias is in no quota's max, and so bypasses the limit on the same devices in DeviceClass h100"}, ListDeviceWarnings(s.Cluster()))
}

func TestResourceQuotaChargesRequestedDeviceCounts(t *testing.T) {
	const countKey = "h100.deviceclass.resource.k8s.io/devices"
	for _, test := range []struct{ hard, spec, requests, expected string }{
		{countKey + "=2", formatExactRequestClaimSpec("h100", 1), "", "used 2 + requested 1 > hard 2"},
		{countKey + "=64", formatExactRequestClaimSpec("h100", 0), "", "used 64 + requested 32 > hard 64"},
		{"a100.deviceclass.resource.k8s.io/devices=5", firstAvailableClaimSpec, "", "used 4 + requested 2 > hard 5"},
		{"requests.example.com/gpu=2", formatExactRequestClaimSpec("h100", 1), "", "used 2 + requested 1 > hard 2"},
		{"requests.example.com/gpu=2", "", "example.com/gpu=1", "used 2 + requested 1 > hard 2"},
		{countKey + "=2", "", "example.com/gpu=1", "used 2 + requested 1 > hard 2"},
	} {
		s := newDeviceSimulator(t, "", newGPUModelSlice("a", "h100"), newGPUModelSlice("b", "h100"), newGPUModelSlice("c", "h100"), newClaimTemplate(test.spec),
			&corev1.ResourceQuota{Namespace: "ns", Name: "q", Spec: corev1.ResourceQuotaSpec{Hard: placetest.ParseResources(test.hard)}})
		var options []placetest.PodOption
		if test.spec != "" {
			options = append(options, withClaimTemplate)
		}
		actual := placeNamedPods(t, s, "p q r", test.requests, options...)
		assert.Equal(t, []string{"a", "b"}, actual[:2], test)
		assert.Contains(t, actual[2], `ResourceQuota "q"`, test)
		assert.Contains(t, actual[2], test.expected, test)

		s.Cluster().Remove(placetest.NewPod("p", ""))
		assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "r", test.requests, options...), test)
	}
}

func TestResourceQuotaReportsNonDeviceKeysAsUnchecked(t *testing.T) {
	s := newDeviceSimulator(t, "", newGPUModelSlice("a", ""),
		&corev1.ResourceQuota{Namespace: "ns", Name: "q", Spec: corev1.ResourceQuotaSpec{Hard: placetest.ParseResources("pods=0,requests.example.com/gpu=0")}})
	result := s.Place(t.Context(), []*corev1.Pod{placetest.NewPod("p", "")}, placement.Options{}).Results[0]
	assert.Equal(t, "a", result.Node)
	assert.Equal(t, []string{"ResourceQuota q: pods"}, result.Unchecked)
}
