package resources

import (
	"math"
	"math/big"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func parseResourceList(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		list[corev1.ResourceName(name)] = resource.MustParse(value)
	}
	return list
}

func TestToAmountRoundsUpAndRejectsOutOfRange(t *testing.T) {
	for _, c := range []struct {
		name     corev1.ResourceName
		text     string
		expected int64
		err      error
	}{
		{"cpu", "1.5", 1500, nil},
		{"cpu", "1n", 1, nil},
		{"cpu", "9223372036854775807m", math.MaxInt64, nil},
		{"cpu", "9223372036854775807001u", math.MaxInt64, ErrTooLarge},
		{"cpu", "1Ei", math.MaxInt64, ErrTooLarge},
		{"memory", "100m", 1, nil},
		{"memory", "8Ei", math.MaxInt64, nil},
		{"memory", "9223372036854775806.5", math.MaxInt64, nil},
		{"memory", "9223372036854775808", math.MaxInt64, ErrTooLarge},
		{"memory", "1e999999999", math.MaxInt64, ErrTooLarge},
		{"memory", "-1n", 0, ErrNegative},
	} {
		got, err := ToAmount(c.name, resource.MustParse(c.text))
		require.ErrorIs(t, err, c.err, c.text)
		require.Equal(t, c.expected, got, c.text)
	}
}

func FuzzAmount(f *testing.F) {
	for _, seed := range []string{"1.5Gi", "8Ei", "1e-999999999", "9E", "4611686018427387904001m", "0e99"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		q, err := ParseLengthLimitedQuantity(text)
		if err != nil || q.Sign() < 0 {
			return
		}
		exact, _ := new(big.Rat).SetString(new(q.DeepCopy()).AsDec().String())
		for name, scaleFactor := range map[corev1.ResourceName]int64{"cpu": 1000, "memory": 1} {
			expected := new(big.Int).Mul(exact.Num(), big.NewInt(-scaleFactor))
			expected.Div(expected, exact.Denom()).Neg(expected) // rounded up
			got, err := ToAmount(name, q)
			require.Equal(t, expected.IsInt64(), err == nil)
			require.True(t, err != nil || got == expected.Int64(), "%d is not %v", got, expected)
		}
	})
}

func TestNewListSortsByNameAndReportsFirstInvalidResource(t *testing.T) {
	list, err := NewList(parseResourceList("memory=1Gi x/y=0 cpu=2"))
	require.NoError(t, err)
	require.Equal(t, List{{"cpu", 2000}, {"memory", 1 << 30}, {"x/y", 0}}, list)
	require.Equal(t, "1Gi", new(list.ToResourceList()).Memory().String())
	_, err = NewList(parseResourceList("c=-1 a=1e30 b=-1"))
	require.ErrorContains(t, err, `"a" is too large`)
}

func TestIndexAndVector(t *testing.T) {
	var index NameIndex
	index.GetOrAdd("x/a")
	fork := index
	require.Equal(t, index.GetOrAdd("x/b"), fork.GetOrAdd("x/c"))
	require.EqualValues(t, "x/b", index.GetName(ID(index.Len()-1)))

	request, unknown := index.ToVector(List{{"cpu", 3}, {"x/a", 2}, {"x/c", 1}, {"x/d", 0}})
	require.Equal(t, List{{"x/c", 1}}, unknown)
	id, _ := index.Lookup("x/a")
	require.Equal(t, []int64{3, 2, 0}, []int64{request.Get(CPU), request.Get(id), request.Get(id + 1)})
}

func newContainer(requests, limits string) corev1.Container {
	return corev1.Container{Name: "c", Resources: corev1.ResourceRequirements{Requests: parseResourceList(requests), Limits: parseResourceList(limits)}}
}

func TestPodRequests(t *testing.T) {
	sidecar := newContainer("cpu=500m", "")
	sidecar.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{sidecar, newContainer("cpu=2", "")},
		Containers:     []corev1.Container{newContainer("cpu=1", "cpu=3")},
		Overhead:       parseResourceList("cpu=100m"),
	}}
	mustGetResources := func(getResources func(*corev1.Pod) (List, error)) List {
		list, err := getResources(pod)
		require.NoError(t, err)
		return list
	}
	require.Equal(t, List{{"cpu", 2600}}, mustGetResources(GetPodRequests))
	require.Equal(t, List{{"cpu", 2600}, {"memory", 2 * scoringDefaultMemoryBytes}}, mustGetResources(GetPodRequestsForScoring))
	require.Equal(t, List{{"cpu", 3100}}, mustGetResources(GetPodLimits))

	pod.Spec.InitContainers = []corev1.Container{newContainer("cpu=2", ""), sidecar}
	require.Equal(t, List{{"cpu", 2100}}, mustGetResources(GetPodRequests))

	pod.Spec.InitContainers = nil
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "c", AllocatedResources: parseResourceList("cpu=4")}}
	require.Equal(t, List{{"cpu", 4100}}, mustGetResources(GetPodRequests), "a pod that is shrinking keeps its old size")

	for expected, secondContainerRequests := range map[string]string{
		`spec.containers[1].resources.requests: "memory" must not be negative`: "memory=-1",
		`spec: total requests: "memory" is too large`:                          "memory=5Ei",
	} {
		pod.Spec.Containers = []corev1.Container{newContainer("memory=5Ei", ""), newContainer(secondContainerRequests, "")}
		_, err := GetPodRequests(pod)
		require.ErrorContains(t, err, expected)
	}
}

func TestKoordinatorPriorityClassAndPodQOS(t *testing.T) {
	const cpuAndMemory = "cpu=1 memory=1"
	for i, c := range []struct {
		labels           map[string]string
		priority         int32
		requests, limits string
		class            KoordinatorPriorityClass
		qos              corev1.PodQOSClass
	}{
		{nil, 0, cpuAndMemory, cpuAndMemory, PriorityClassProd, corev1.PodQOSGuaranteed},
		{nil, 0, cpuAndMemory, "cpu=1", PriorityClassProd, corev1.PodQOSBurstable},
		{nil, 6000, "x/y=1", "", PriorityClassBatch, corev1.PodQOSBestEffort},
		{nil, 7999, cpuAndMemory, "", PriorityClassMid, corev1.PodQOSBurstable},
		{map[string]string{labelPriorityClass: "koord-free"}, 9000, "", "", PriorityClassFree, corev1.PodQOSBestEffort},
		{map[string]string{labelPriorityClass: "other", LabelKoordinatorQOSClass: "BE"}, 9000, cpuAndMemory, cpuAndMemory, PriorityClassBatch, corev1.PodQOSGuaranteed},
		{map[string]string{LabelKoordinatorQOSClass: "LS"}, 0, "", "", PriorityClassProd, corev1.PodQOSBestEffort},
	} {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Priority: &c.priority, Containers: []corev1.Container{newContainer(c.requests, c.limits)}}}
		pod.Labels = c.labels
		require.Equal(t, c.class, GetKoordinatorPriorityClass(pod), i)
		require.Equal(t, c.qos, GetPodQOS(pod), i)
	}
}
