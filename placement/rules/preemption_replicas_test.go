package rules

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// placeAndCountVictimChecks returns the results, and the number of calls of Steps.Protects.
func placeAndCountVictimChecks(t *testing.T, objects []runtime.Object) (results []placement.Result, victimCheckCount int) {
	registry := NewRegistry(featuregate.Default())
	require.NoError(t, registry.RegisterRule(placement.Definition{Name: "CallCounter", New: newStatelessRuleConstructor(func(*placement.Attempt) placement.Steps {
		return placement.Steps{Key: "all pods", Protects: func(victim *placement.Pod) bool {
			victimCheckCount++
			return victim.Object.Name == "protected"
		}}
	})}))
	registry.InsertPredicateKeyToAlgorithmProviderMap("CallCounter")
	profile, err := registry.CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)
	cluster, err := placement.NewCluster(profile)
	require.NoError(t, err)
	pending, err := cluster.Load(objects, time.Time{})
	require.NoError(t, err)
	results = placement.NewSimulator(cluster).Place(t.Context(), pending, placement.Options{Preempt: true}).Results
	return results, victimCheckCount
}

// newJobPod returns a pending pod with the fields that differ between the pods of equal Jobs.
func newJobPod(job string, index int, options ...placetest.PodOption) *corev1.Pod {
	name := fmt.Sprint(job, "-", index)
	pod := newPriorityPod(name, "", 10, "cpu=3", append(options,
		placetest.WithControllerOwner("Job", job), placetest.WithLabels(fmt.Sprintf("%s=%s,%s=%d", batchv1.JobNameLabel, job, batchv1.JobCompletionIndexAnnotation, index)))...)
	pod.Spec.Hostname = name
	pod.Spec.Volumes = []corev1.Volume{{Name: "token-" + name, Projected: &corev1.ProjectedVolumeSource{}}}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "token-" + name}}
	return pod
}

func newJobGang(job string, options ...placetest.PodOption) []runtime.Object {
	options = append(options, asGangMember(job, 2))
	return []runtime.Object{newJobPod(job, 0, options...), newJobPod(job, 1, options...)}
}

func TestInfeasibleReplicasShareOnePreemptionSearch(t *testing.T) {
	for name, newReplica := range map[string]func(index int) []runtime.Object{
		"pods":  func(index int) []runtime.Object { return []runtime.Object{newJobPod("job", index)} },
		"gangs": func(index int) []runtime.Object { return newJobGang(fmt.Sprint("job", index)) },
		"topology gangs": func(index int) []runtime.Object {
			group := placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf(
				"metadata: {namespace: ns, name: job%d}, spec: {priority: 10, schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}}", index))
			joinGroup := func(pod *corev1.Pod) {
				pod.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: &group.Name}
			}
			return []runtime.Object{group, newJobPod(group.Name, 0, joinGroup), newJobPod(group.Name, 1, joinGroup)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := []runtime.Object{placetest.NewNode("a", "cpu=6", "rack=r"), newPriorityPod("protected", "a", 0, "cpu=4"), newPriorityPod("low", "a", 0, "cpu=2")}
			objects = append(objects, newReplica(0)...)
			_, expectedVictimCheckCount := placeAndCountVictimChecks(t, objects)
			require.Positive(t, expectedVictimCheckCount)
			results, victimCheckCount := placeAndCountVictimChecks(t, slices.Concat(objects, newReplica(1), newReplica(2)))
			require.Equal(t, expectedVictimCheckCount, victimCheckCount)
			for _, result := range results {
				require.NotNil(t, result.Refusal)
			}
		})
	}
}

// In each case no eviction helps the job "first", and the job "second" differs only in its name.
func TestJobsDoNotShareASearchIfAntiAffinitySelectsAJobName(t *testing.T) {
	withAntiAffinityToFirstJob := placetest.WithSpec("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {" + batchv1.JobNameLabel + ": first}}}]}}")
	antiAffinityPod := newPriorityPod("guard", "a", 20, "", withAntiAffinityToFirstJob)
	for name, test := range map[string]struct {
		objects  []runtime.Object
		expected string
	}{
		"a running pod avoids a pod":  {[]runtime.Object{antiAffinityPod, newJobPod("first", 0), newJobPod("second", 0)}, "[second-0] evict [low]"},
		"a running pod avoids a gang": {slices.Concat([]runtime.Object{antiAffinityPod}, newJobGang("first"), newJobGang("second")), "[second-0 second-1] evict [low]"},
		"the members avoid each other": {
			slices.Concat(newJobGang("first", withAntiAffinityToFirstJob), newJobGang("second", withAntiAffinityToFirstJob)), "[second-0 second-1] evict [low]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			objects := append(test.objects, placetest.NewNode("a", "cpu=6"), newPriorityPod("low", "a", 0, "cpu=6"))
			require.Equal(t, test.expected, simulateAndFormatPreemption(t, placement.Options{Preempt: true}, objects...))
		})
	}
}

// The generated claim of the first replica is allocated on a node that no eviction frees.
func TestReplicasWithDifferentClaimAllocationsDoNotShareASearch(t *testing.T) {
	first, second := newJobPod("job", 0, placetest.WithGPUClaimTemplate()), newJobPod("job", 1, placetest.WithGPUClaimTemplate())
	first.UID = "first"
	claim := placetest.NewAllocatedClaimAndAddToPods("gpu-0", newPriorityPod(first.Name, "b", 0, ""))
	claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: first.Name, UID: first.UID, Controller: new(true)}}
	claim.Status.ReservedFor[0].UID = first.UID
	first.Status.ResourceClaimStatuses = []corev1.PodResourceClaimStatus{{Name: "gpus", ResourceClaimName: &claim.Name}}
	require.Equal(t, "[job-1] evict [low]", simulateAndFormatPreemption(t, placement.Options{Preempt: true},
		placetest.NewGPUClass(), placetest.NewGPUClaimTemplate("ns", 1), claim, first, second,
		placetest.NewNode("a", "cpu=3"), placetest.NewGPUSlice("a", 1), newPriorityPod("low", "a", 0, "cpu=3"),
		placetest.NewNode("b", "cpu=3"), placetest.NewGPUSlice("b", 1), newPriorityPod("high", "b", 20, "cpu=3")))
}
