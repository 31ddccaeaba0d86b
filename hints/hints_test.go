package hints

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSecondDropOldDeletesHint(t *testing.T) {
	var h Hints
	formatHint := func(key HintKey) string { return fmt.Sprint(h.Get(key)) }
	h.DropOld()
	h.Set("a", "n1")
	h.DropOld()
	require.Equal(t, "n1true", formatHint("a"))
	h.Set("b", "n2")
	h.DropOld()
	require.Equal(t, "false n2true", formatHint("a")+" "+formatHint("b"))
	h.Set("b", "")
	require.Equal(t, "true", formatHint("b"))
	h.DropOld()
	h.DropOld()
	require.Equal(t, "false", formatHint("b"))
}

func TestHintKeyFromPod(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "web", Name: "p"}}
	require.EqualValues(t, "web/p", HintKeyFromPod(pod))
	pod.UID = "u1"
	require.EqualValues(t, "u1", HintKeyFromPod(pod))
}

func TestARenewedHintIsNeverMissed(t *testing.T) {
	var h Hints
	var wg sync.WaitGroup
	h.Set("a", "n")
	for range 3 {
		wg.Go(func() {
			for range 5000 {
				if _, ok := h.Get("a"); !ok {
					t.Error("the hint was lost between generations")
				}
			}
		})
	}
	for range 5000 {
		h.DropOld()
		h.Set("a", "n")
	}
	wg.Wait()
}

// newReplica returns a pod in which every field that differs between the pods of a
// ReplicaSet depends on i.
func newReplica(i int) *corev1.Pod {
	name := fmt.Sprint("web-", i)
	c := corev1.Container{
		Env:          []corev1.EnvVar{{Name: "POD", Value: name}},
		VolumeMounts: []corev1.VolumeMount{{Name: name}, {Name: "data"}},
		Resources:    corev1.ResourceRequirements{Requests: corev1.ResourceList{"memory": resource.MustParse("1Ki")}},
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", UID: "rs", Controller: new(true)}}},
		Spec: corev1.PodSpec{Hostname: name, Containers: []corev1.Container{c}, InitContainers: []corev1.Container{*c.DeepCopy()}, Volumes: []corev1.Volume{
			{Name: name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{}}}, {Name: "data"},
		}},
	}
}

// recordAndCountCacheMisses returns how many of the unschedulable pods are cache misses in s.
func recordAndCountCacheMisses(t *testing.T, s *SimilarPods, pods ...*corev1.Pod) (missCount int) {
	for _, pod := range pods {
		before := pod.DeepCopy()
		if !s.IsSimilarUnschedulable(pod) {
			missCount++
			s.SetUnschedulable(pod)
		}
		require.Equal(t, before, pod)
	}
	return missCount
}

func TestSimilarity(t *testing.T) {
	type pod = corev1.Pod
	for name, c := range map[string]struct {
		change  func(*pod)
		similar bool
	}{
		"another replica":   {func(*pod) {}, true},
		"empty labels":      {func(p *pod) { p.Labels = map[string]string{} }, true},
		"an annotation":     {func(p *pod) { p.Annotations = map[string]string{"a": "b"} }, true},
		"an equal quantity": {func(p *pod) { p.Spec.Containers[0].Resources.Requests["memory"] = resource.MustParse("1024") }, true},
		"a larger quantity": {func(p *pod) { p.Spec.Containers[0].Resources.Requests["memory"] = resource.MustParse("1025") }, false},
		"a label":           {func(p *pod) { p.Labels = map[string]string{"a": "b"} }, false},
		"a controller":      {func(p *pod) { p.OwnerReferences[0].UID = "other" }, false},
		"envFrom":           {func(p *pod) { p.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{Prefix: "a"}} }, false},
		"a node name":       {func(p *pod) { p.Spec.NodeName = "n" }, false},
		"a plain mount":     {func(p *pod) { p.Spec.InitContainers[0].VolumeMounts[1].ReadOnly = true }, false},
	} {
		var s SimilarPods
		recorded, other := newReplica(0), newReplica(1)
		s.SetUnschedulable(recorded)
		c.change(other)
		c.change(recorded) // the cache has its own copy
		require.Equal(t, c.similar, s.IsSimilarUnschedulable(other), name)
	}
}

func TestPodsThatAreNeverStored(t *testing.T) {
	for name, change := range map[string]func(*corev1.Pod){
		"no controller": func(p *corev1.Pod) { p.OwnerReferences[0].Controller = nil },
		"DaemonSet":     func(p *corev1.Pod) { p.OwnerReferences[0].Kind = "DaemonSet" },
		"marked as one": func(p *corev1.Pod) { p.Annotations = map[string]string{daemonSetAnnotation: "true"} },
		"hard spread": func(p *corev1.Pod) {
			p.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{WhenUnsatisfiable: corev1.DoNotSchedule}}
		},
		"pod affinity": func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{}}}}
		},
	} {
		pod := newReplica(0)
		change(pod)
		require.Equal(t, 3, recordAndCountCacheMisses(t, new(SimilarPods), pod, pod, pod), name)
	}
}

func TestSignaturesPerControllerAreBounded(t *testing.T) {
	var replicas, distinct []*corev1.Pod
	for i := range 2000 {
		replicas = append(replicas, newReplica(i))
	}
	require.Equal(t, 1, recordAndCountCacheMisses(t, new(SimilarPods), replicas...))

	for i := range 12 {
		distinct = append(distinct, newReplica(i))
		distinct[i].Labels = map[string]string{"index": fmt.Sprint(i)}
	}
	var s SimilarPods
	require.Equal(t, 13, recordAndCountCacheMisses(t, &s, append(distinct, distinct[0], distinct[10])...))
	require.Equal(t, 1, s.OverflowingControllerCount())
}
