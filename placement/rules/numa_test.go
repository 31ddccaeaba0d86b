package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/numa"
	"github.com/kallot/kallot/placement"
)

func newNUMANode(name string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("16"), "pods": resource.MustParse("110")}},
	}
}

// newTopologyReport returns a topology with CPUs 0-7 in zone 0 and 8-15 in zone 1.
func newTopologyReport(t *testing.T, name string) *numa.NodeResourceTopology {
	var cpus []numa.CPU
	for id := range 16 {
		cpus = append(cpus, numa.CPU{ID: id, Core: id / 2, Socket: id / 8, Zone: id / 8})
	}
	layout, err := json.Marshal(map[string]any{"detail": cpus})
	require.NoError(t, err)
	return &numa.NodeResourceTopology{
		ObjectMeta:       metav1.ObjectMeta{Name: name, Annotations: map[string]string{"node.koordinator.sh/cpu-topology": string(layout)}},
		TopologyPolicies: []string{"SingleNUMANodePodLevel"},
		Zones:            []numa.TopologyZone{{Name: "node-0", Type: "Node"}, {Name: "node-1", Type: "Node"}},
	}
}

func newNUMAPod(name string, cpuCount int64) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, Labels: map[string]string{"koordinator.sh/qosClass": "LSR"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{"cpu": *resource.NewQuantity(cpuCount, resource.DecimalSI)},
		}}}},
	}
}

func newRunningNUMAPod(name, cpuset string, cpuCount int64) *corev1.Pod {
	pod := newNUMAPod(name, cpuCount)
	pod.Spec.NodeName, pod.Annotations = "a", map[string]string{numa.AnnotationResourceStatus: fmt.Sprintf(`{"cpuset":%q}`, cpuset)}
	return pod
}

func placeObjects(t *testing.T, options placement.Options, objects ...runtime.Object) []placement.Result {
	t.Helper()
	c, err := NewCluster()
	require.NoError(t, err)
	pending, err := c.Load(objects, time.Time{})
	require.NoError(t, err)
	return placement.NewSimulator(c).Place(t.Context(), pending, options).Results
}

func parseCPUSet(t *testing.T, result placement.Result) string {
	t.Helper()
	var status numa.Allocation
	require.NoError(t, json.Unmarshal([]byte(result.Annotations[numa.AnnotationResourceStatus]), &status), result.Refusal)
	return status.CPUs.String()
}

func TestNUMAIsIndependentOfEventOrder(t *testing.T) {
	objects := []runtime.Object{newRunningNUMAPod("old", "0-1", 2), newTopologyReport(t, "a"), newNUMANode("a")}
	for i := range 6 {
		objects[i%2], objects[i%2+1] = objects[i%2+1], objects[i%2]
		results := placeObjects(t, placement.Options{}, slices.Concat(objects, []runtime.Object{newNUMAPod("p", 6), newNUMAPod("q", 4), newNUMAPod("r", 4)})...)
		assert.Equal(t, "8-13", parseCPUSet(t, results[0]))
		assert.Equal(t, "2-5", parseCPUSet(t, results[1]))
		assert.Contains(t, results[2].Refusal.String(), numa.Reason{Code: numa.NoSingleZone}.String())
	}
}

func TestNUMAIsSkippedWithoutItsObjects(t *testing.T) {
	pod := newNUMAPod("p", 2)
	pod.Annotations = map[string]string{numa.AnnotationTopologySpec: `{"numaTopologyPolicy":"Restricted"}`}
	result := placeObjects(t, placement.Options{}, newNUMANode("a"), pod)[0]
	assert.Equal(t, "a", result.Node)
	assert.Empty(t, result.Annotations)
	assert.Equal(t, []string{"NUMA policy"}, result.Unchecked)
}

func TestNUMAIsolatesInvalidInput(t *testing.T) {
	invalidReport, invalidPod := newTopologyReport(t, "a"), newNUMAPod("invalid", 2)
	invalidReport.Zones[1].Name = "one"
	invalidPod.Annotations = map[string]string{numa.AnnotationResourceSpec: "{"}
	podWithInvalidCPUSet := newRunningNUMAPod("unreadable", "0-", 2)
	podWithInvalidCPUSet.Spec.NodeName = "d"
	results := placeObjects(t, placement.Options{}, podWithInvalidCPUSet, newNUMANode("d"), newTopologyReport(t, "d"),
		newNUMANode("a"), invalidReport, newNUMANode("b"), newTopologyReport(t, "b"), newNUMANode("c"), invalidPod, newNUMAPod("p", 2), newNUMAPod("large", 10))
	assert.ErrorContains(t, results[0].Err, numa.AnnotationResourceSpec)
	assert.Equal(t, "b", results[1].Node)
	assert.Contains(t, results[2].Refusal.String(), "zones[1].name")
	assert.Contains(t, results[2].Refusal.String(), "ns/unreadable")
	assert.Contains(t, results[2].Refusal.String(), numa.Reason{Code: numa.NoCPUTopology}.String())
}

func TestNUMAPreemptionFreesAZone(t *testing.T) {
	pod, higherPriorityPod := newNUMAPod("p", 8), newRunningNUMAPod("kept", "0-1", 2)
	pod.Spec.Priority, higherPriorityPod.Spec.Priority = new(int32(9500)), new(int32(9900))
	result := placeObjects(t, placement.Options{Preempt: true}, newNUMANode("a"), newTopologyReport(t, "a"), higherPriorityPod, newRunningNUMAPod("victim", "8-9", 2), pod)[0]
	assert.Equal(t, "8-15", parseCPUSet(t, result))
	assert.Len(t, result.Victims, 1)
}

func TestNUMAReleaseFreesCPUsAndFilterDoesNotAllocateMemory(t *testing.T) {
	c, err := NewCluster()
	require.NoError(t, err)
	_, err = c.Load([]runtime.Object{newNUMANode("a"), newTopologyReport(t, "a"), newRunningNUMAPod("old", "0-1", 2)}, time.Time{})
	require.NoError(t, err)
	for _, name := range []string{"p", "q"} {
		a, err := c.Prepare(t.Context(), newNUMAPod(name, 8))
		require.NoError(t, err)
		minAllocations := 1.0 // of many runs, since the race detector makes pools drop items
		for range 30 {
			minAllocations = min(minAllocations, testing.AllocsPerRun(1, func() { a.Filter(c.Node("a")) }))
		}
		assert.Zero(t, minAllocations)
		_, rejection := a.Reserve(c.Node("a"))
		require.False(t, rejection.Refused(), rejection)
		a.Release()
	}
}
