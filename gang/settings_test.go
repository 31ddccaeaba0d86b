package gang

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kallot/kallot/config"
)

func TestInvalidValuesAreNamedAndRejected(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	pod := newPodWithGangAnnotations("p", "a", 4, AnnotationTotalNumber, "2", AnnotationMode, "strict", AnnotationWaitingTime, "30", AnnotationGroups, "[oops")
	settings, err := s.SettingsOf(pod)
	require.Equal(t, &Settings{Min: 4, Total: 4, Mode: Strict, MatchPolicy: OnceSatisfied, Timeout: 600 * time.Second, Group: []ID{newID("a")}}, settings)
	for _, part := range []string{"pod ns/p", AnnotationMode, AnnotationWaitingTime, AnnotationGroups} {
		require.ErrorContains(t, err, part)
	}

	for key, value := range map[string]string{
		AnnotationMinAvailable: "0", AnnotationTotalNumber: "3000000000", AnnotationMode: "strict",
		AnnotationGroups: `["b"]`, AnnotationMatchPolicy: "all", annotationOldMatchPolicy: "all",
	} {
		_, err := s.SetPod(newPodWithGangAnnotations("p", "a", 4, key, value))
		require.ErrorContains(t, err, "metadata.annotations["+key+"]")
	}
	_, err = s.SetPod(withRequest(newPodWithGangAnnotations("p", "a", 4), gpu, -1))
	require.ErrorContains(t, err, "must not be negative")
	_, err = s.SetPodGroup(newPodGroup("a", 0))
	require.ErrorContains(t, err, "PodGroup ns/a: spec.minMember")
	pg := newPodGroup("a", 1)
	pg.Spec.MinResources = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1e30")}
	_, err = s.SetPodGroup(pg)
	require.ErrorContains(t, err, "spec.minResources")
	_, err = s.SetNativePodGroup(&schedulingv1beta1.PodGroup{ObjectMeta: pg.ObjectMeta})
	require.ErrorContains(t, err, "spec.schedulingPolicy")
	requireEmpty(t, s.Ledger)

	_, err = NewLedger(config.CoschedulingArgs{DefaultMatchPolicy: new("all")})
	require.ErrorContains(t, err, "defaultMatchPolicy")
}

// koordinator#1919.
func TestLongTimeoutIsClampedWithAWarning(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	s.addGang("a", 2, 2, AnnotationWaitingTime, "1h")
	wait, _ := s.Permit("a1", startTime)
	require.Equal(t, 15*time.Minute, wait)
	info, _ := s.Info(newID("a"))
	require.Len(t, info.Settings.Warnings, 1)
}

func TestGangNamePrecedence(t *testing.T) {
	pod := newPodWithGangAnnotations("p", "annotation", 1)
	pod.Labels = newStringMap(LabelPodGroup, "koordinator", LabelPluginsPodGroup, "plugins", LabelName, "old", LabelMinAvailable, "7")
	pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("native")}
	for _, step := range []struct{ expected, labelToDelete string }{{"native", ""}, {"koordinator", LabelPodGroup}, {"plugins", LabelPluginsPodGroup}, {"old", LabelName}, {"annotation", ""}} {
		id, _ := IDOf(pod)
		require.Equal(t, newID(step.expected), id)
		pod.Spec.SchedulingGroup = nil
		delete(pod.Labels, step.labelToDelete)
	}
	settings, err := newDefaultScheduler(t, 0).SettingsOf(pod)
	require.NoError(t, err)
	require.Equal(t, 7, settings.Min)
}

func TestSettingsSourcePrecedence(t *testing.T) {
	s := newDefaultScheduler(t, 0)
	requireMin := func(expected int) *Settings {
		t.Helper()
		info, _ := s.Info(newID("a"))
		require.Equal(t, expected, info.Settings.Min)
		return info.Settings
	}
	s.setPods(newPodWithGangAnnotations("p1", "a", 1), newPodWithGangAnnotations("p2", "a", 2))
	requireMin(1)
	s.removePods("p1")
	requireMin(2)

	schedulerPluginsPodGroup, native := newPodGroup("a", 4), &schedulingv1beta1.PodGroup{ObjectMeta: newPodGroup("a", 0).ObjectMeta}
	schedulerPluginsPodGroup.APIVersion = SchedulerPluginsGroupVersion.String()
	native.Spec.SchedulingPolicy.Gang = &schedulingv1beta1.GangSchedulingPolicy{MinCount: 5}
	native.Spec.DisruptionMode = &schedulingv1beta1.DisruptionMode{All: &schedulingv1beta1.AllDisruptionMode{}}
	s.applyActions(s.SetNativePodGroup(native))
	s.applyActions(s.SetPodGroup(schedulerPluginsPodGroup))
	s.applyActions(s.SetPodGroup(newPodGroup("a", 3)))
	require.Equal(t, &Settings{
		Min: 5, Total: 5, Mode: Strict, MatchPolicy: WaitingAndRunning, Timeout: 5 * time.Minute,
		Group: []ID{newID("a")}, Native: true, EvictTogether: true,
	}, requireMin(5))
	for i, apiGroup := range []string{schedulingv1beta1.GroupName, SchedulerPluginsGroupVersion.Group, SchemeGroupVersion.Group} {
		s.applyActions(s.RemovePodGroup(apiGroup, newID("a")), nil)
		requireMin(4 - i)
	}
}

func TestPodGroupWithBasicPolicyDoesNotWaitAtPermit(t *testing.T) {
	s, native := newDefaultScheduler(t, 1), &schedulingv1beta1.PodGroup{ObjectMeta: newPodGroup("a", 0).ObjectMeta}
	native.Spec.SchedulingPolicy.Basic = &schedulingv1beta1.BasicSchedulingPolicy{}
	s.applyActions(s.SetNativePodGroup(native))
	s.setPods(newPodWithPodGroupLabel("a1", "a"), newPodWithPodGroupLabel("a2", "a"))
	s.failPod("a2")
	s.schedulePods("a1")
	s.requireWaitingAndEverBoundCounts(0, 1)
}

func FuzzAnnotations(f *testing.F) {
	f.Add("3", "5", "Strict", "30s", `["ns/a","other/b"]`, "only-waiting")
	f.Add("-1", "x", "strict", "30", "[oops", "")
	f.Add("2147483647", "0", "", "-1h", `["a/b/c",null]`, "once-satisfied")
	f.Fuzz(func(t *testing.T, minMembers, total, mode, wait, groups, policy string) {
		s := newDefaultScheduler(t, 0)
		_, err := s.SetPod(newPodWithGangAnnotations("p", "a", 0, AnnotationMinAvailable, minMembers, AnnotationTotalNumber, total,
			AnnotationMode, mode, AnnotationWaitingTime, wait, AnnotationGroups, groups, AnnotationMatchPolicy, policy))
		if err == nil {
			info, _ := s.Info(newID("a"))
			actual := info.Settings
			require.True(t, 1 <= actual.Min && actual.Min <= actual.Total && 0 < actual.Timeout && actual.Timeout <= MaxTimeout, actual)
			require.True(t, slices.Contains(actual.Group, newID("a")) && slices.IsSortedFunc(actual.Group, compareIDs), actual)
			s.removePods("p")
		}
		requireEmpty(t, s.Ledger)
	})
}
