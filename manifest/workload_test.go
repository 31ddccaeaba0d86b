package manifest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/manifest"
)

const podTemplateYAML = `{metadata: {labels: {app: w}}, spec: {containers: [{name: c, resources: {limits: {cpu: 1}}}]}}`

var apiVersionByKind = map[string]string{
	"Deployment": "apps/v1", "ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "DaemonSet": "apps/v1", "Job": "batch/v1",
	"JobSet": "jobset.x-k8s.io/v1alpha2", "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1", "Pod": "v1",
}

// formatDocument returns a YAML document. nameAndMetadataFields starts with the name, and
// TEMPLATE in fields stands for podTemplateYAML.
func formatDocument(kind, nameAndMetadataFields, fields string) string {
	fields = strings.ReplaceAll(fields, "TEMPLATE", podTemplateYAML)
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n---\n", apiVersionByKind[kind], kind, nameAndMetadataFields, fields)
}

func formatOwnerReferencesField(kind, name string) string {
	return fmt.Sprintf(", ownerReferences: [{apiVersion: v1, kind: %s, name: %s, uid: u, controller: true}]", kind, name)
}

func formatPodInPhase(nameAndMetadataFields string, phase corev1.PodPhase) string {
	return formatDocument("Pod", nameAndMetadataFields, "status: {phase: "+string(phase)+"}")
}

// expandManifest returns the objects that ExpandWorkloads adds to those of text, and all warnings.
func expandManifest(text string) (generatedObjects []runtime.Object, warnings []string, err error) {
	onWarning := func(err error) { warnings = append(warnings, err.Error()) }
	objects, err := manifest.Loader{OnWarning: onWarning}.Decode("test.yaml", strings.NewReader(text))
	if err != nil {
		return nil, nil, err
	}
	expanded, err := manifest.ExpandWorkloads(objects, onWarning)
	for _, obj := range expanded {
		if len(objects) > 0 && objects[0] == obj {
			objects = objects[1:]
		} else {
			generatedObjects = append(generatedObjects, obj)
		}
	}
	return generatedObjects, warnings, err
}

func listGeneratedPods(t *testing.T, text string) []*corev1.Pod {
	t.Helper()
	generated, _, err := expandManifest(text)
	require.NoError(t, err)
	return manifest.Of[*corev1.Pod](generated)
}

func TestWorkloadsGenerateTheirMissingPods(t *testing.T) {
	deployment := formatDocument("Deployment", "w", "spec: {replicas: 2, selector: {matchLabels: {app: w}}, template: TEMPLATE}")
	replicaSet := formatDocument("ReplicaSet", "w-abc"+formatOwnerReferencesField("Deployment", "w"), "spec: {replicas: 2, template: TEMPLATE}")
	formatReplica := func(name string, phase corev1.PodPhase) string {
		return formatPodInPhase(name+formatOwnerReferencesField("ReplicaSet", "w-abc"), phase)
	}
	formatJob := func(spec, status string) string {
		return formatDocument("Job", "w", "spec: {template: TEMPLATE, "+spec+"}, status: {"+status+"}")
	}
	jobSet := formatDocument("JobSet", "w", `spec: {network: {subdomain: s}, replicatedJobs: [
		{name: a, replicas: 2, template: {spec: {parallelism: 2, completions: 2, template: TEMPLATE}}},
		{name: b, template: {spec: {template: TEMPLATE}}, dependsOn: [{name: a, status: Ready}]}]}`)
	leaderWorkerSet := formatDocument("LeaderWorkerSet", "w", "spec: {replicas: 2, leaderWorkerTemplate: {size: 2, workerTemplate: TEMPLATE}}")
	for name, test := range map[string]struct{ input, expectedPods, expectedWarning string }{
		"Deployment":                {input: deployment, expectedPods: "w-0 w-1"},
		"Deployment and ReplicaSet": {input: deployment + replicaSet, expectedPods: "w-0 w-1"},
		"ReplicaSet":                {input: replicaSet + formatReplica("x", corev1.PodRunning), expectedPods: "w-abc-0"},
		"complete dump":             {input: deployment + replicaSet + formatReplica("x", corev1.PodRunning) + formatReplica("z", corev1.PodPending)},
		"dump without ReplicaSets":  {input: deployment + formatReplica("x", corev1.PodRunning) + formatReplica("w-0", corev1.PodFailed), expectedPods: "w-1"},
		"matching orphan":           {input: deployment + formatPodInPhase("x, labels: {app: w}", corev1.PodRunning), expectedPods: "w-0"},
		"pod of another controller": {
			input: deployment + formatPodInPhase("x, labels: {app: w}"+formatOwnerReferencesField("ReplicaSet", "w-canary-abc"), corev1.PodRunning), expectedPods: "w-0 w-1",
		},
		"StatefulSet": {
			input: deployment + formatDocument("StatefulSet", "w", "spec: {replicas: 3, ordinals: {start: 1}, template: TEMPLATE}") +
				formatPodInPhase("w-2", corev1.PodRunning),
			expectedPods: "w-0 w-4 w-1 w-3",
		},
		"Job defaults":                 {input: formatJob("", ""), expectedPods: "w-0"},
		"Job near completion":          {input: formatJob("parallelism: 5, completions: 9", "succeeded: 7"), expectedPods: "w-0 w-1"},
		"Job with work queue":          {input: formatJob("parallelism: 5", "succeeded: 1")},
		"Job that has failed":          {input: formatJob("", `conditions: [{type: Failed, status: "True"}]`)},
		"suspended Job":                {input: formatJob("suspend: true", ""), expectedWarning: `Job "default/w": spec.suspend is true`},
		"Job of another controller":    {input: formatJob("managedBy: kueue.x-k8s.io/multikueue", ""), expectedWarning: "spec.managedBy"},
		"JobSet of another controller": {input: strings.Replace(jobSet, "network:", "managedBy: example.com/other, network:", 1), expectedWarning: "spec.managedBy"},
		"template with a node":         {input: strings.Replace(formatJob("", ""), "containers:", "nodeName: a, containers:", 1), expectedPods: "w-0", expectedWarning: "spec.nodeName"},
		"indexed Job": {
			input: formatJob("parallelism: 3, completions: 9, completionMode: Indexed", `succeeded: 3, completedIndexes: "0,2-3"`) +
				formatPodInPhase(`x, labels: {batch.kubernetes.io/job-completion-index: "4"}`+formatOwnerReferencesField("Job", "w"), corev1.PodRunning),
			expectedPods: "w-1 w-5",
		},
		"JobSet": {input: jobSet, expectedPods: "w-a-0-0 w-a-0-1 w-a-1-0 w-a-1-1 w-b-0-0"},
		"JobSet and its Job": {
			input: jobSet + formatDocument("Job", "w-a-0", `status: {conditions: [{type: Complete, status: "True"}]}`), expectedPods: "w-a-1-0 w-a-1-1 w-b-0-0",
		},
		"JobSet with a sequence": {
			input: strings.Replace(jobSet, "Ready", "Complete", 1), expectedPods: "w-a-0-0 w-a-0-1 w-a-1-0 w-a-1-1", expectedWarning: `until "a" is complete`,
		},
		"LeaderWorkerSet": {input: leaderWorkerSet, expectedPods: "w-0 w-0-1 w-1 w-1-1"},
		"LeaderWorkerSet and its StatefulSet": {
			input: leaderWorkerSet + formatPodInPhase("w-0", corev1.PodRunning) +
				formatDocument("StatefulSet", "w, labels: {leaderworkerset.sigs.k8s.io/name: w}", "spec: {replicas: 2, template: TEMPLATE}"),
			expectedPods: "w-0-1 w-1 w-1-1",
		},
		"other kind": {input: formatDocument("DaemonSet", "w", "spec: {template: TEMPLATE}"), expectedWarning: "its pod template is ignored"},
	} {
		t.Run(name, func(t *testing.T) {
			generated, warnings, err := expandManifest(test.input)
			require.NoError(t, err)
			var names []string
			for _, pod := range manifest.Of[*corev1.Pod](generated) {
				names = append(names, pod.Name)
				require.Equal(t, "1", pod.Spec.Containers[0].Resources.Requests.Cpu().String())
			}
			require.Equal(t, test.expectedPods, strings.Join(names, " "))
			require.Equal(t, test.expectedWarning != "", len(warnings) > 0, warnings)
			require.Contains(t, strings.Join(warnings, "\n"), test.expectedWarning)
		})
	}
}

func TestGeneratedPodsHaveTheLabelsOfTheirController(t *testing.T) {
	pod := listGeneratedPods(t, formatDocument("StatefulSet", "db", "spec: {replicas: 2, template: TEMPLATE, volumeClaimTemplates: [{metadata: {name: data}}]}"))[1]
	require.Subset(t, pod.Labels, map[string]string{"app": "w", "apps.kubernetes.io/pod-index": "1", "statefulset.kubernetes.io/pod-name": "db-1"})
	require.Equal(t, "data-db-1", pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName)

	pod = listGeneratedPods(t, formatDocument("JobSet", "js, annotations: {alpha.jobset.sigs.k8s.io/exclusive-topology: rack}", `spec: {replicatedJobs: [
		{name: a, template: {spec: {template: TEMPLATE}}}, {name: b, replicas: 2, template: {spec: {template: TEMPLATE}}}]}`))[2]
	require.Subset(t, pod.Labels, map[string]string{
		"jobset.sigs.k8s.io/jobset-name": "js", "jobset.sigs.k8s.io/job-index": "1", "jobset.sigs.k8s.io/job-global-index": "2",
		"batch.kubernetes.io/job-name": "js-b-1", "batch.kubernetes.io/job-completion-index": "0",
	})
	term := pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0]
	require.Equal(t, "rack", term.TopologyKey)
	require.Equal(t, []string{pod.Labels["jobset.sigs.k8s.io/job-key"]}, term.LabelSelector.MatchExpressions[0].Values)

	var subGroups []string
	for _, pod := range listGeneratedPods(t, formatDocument("LeaderWorkerSet", "lws",
		"spec: {leaderWorkerTemplate: {size: 5, subGroupPolicy: {subGroupSize: 2}, workerTemplate: TEMPLATE}}")) {
		subGroups = append(subGroups, pod.Labels["leaderworkerset.sigs.k8s.io/worker-index"]+":"+pod.Labels["leaderworkerset.sigs.k8s.io/subgroup-index"])
	}
	require.Equal(t, []string{"0:0", "1:0", "2:0", "3:1", "4:1"}, subGroups)
}

func TestJobSchedulingGeneratesAPodGroup(t *testing.T) {
	generated, _, err := expandManifest(formatDocument("Job", "w",
		"spec: {parallelism: 3, template: TEMPLATE, scheduling: {schedulingPolicy: {gang: {}}, schedulingConstraints: {topology: [{key: rack}]}}}"))
	require.NoError(t, err)
	group := manifest.Of[*schedulingv1beta1.PodGroup](generated)[0]
	require.EqualValues(t, 3, group.Spec.SchedulingPolicy.Gang.MinCount)
	require.Equal(t, "rack", group.Spec.SchedulingConstraints.Topology[0].Key)
	require.Equal(t, group.Name, *manifest.Of[*corev1.Pod](generated)[2].Spec.SchedulingGroup.PodGroupName)
}

func TestInvalidWorkloadsAreRejected(t *testing.T) {
	for expected, input := range map[string]string{
		"spec.replicas: Invalid value: -1":                  formatDocument("Deployment", "w", "spec: {replicas: -1}"),
		"spec.template.spec.containers[0].resources.limits": formatDocument("Job", "w", "spec: {template: {spec: {containers: [{resources: {limits: {cpu: -1}}}]}}}"),
		"status.completedIndexes":                           formatDocument("Job", "w", "status: {completedIndexes: x}"),
		"spec.leaderWorkerTemplate.size":                    formatDocument("LeaderWorkerSet", "w", "spec: {leaderWorkerTemplate: {size: 0}}"),
		`Job "default/w": the number of generated pods`:     formatDocument("Job", "w", "spec: {parallelism: 2000000000}"),
		`StatefulSet "default/w": the number of generated`:  formatDocument("StatefulSet", "w", "spec: {replicas: 2000000000}"),
		`JobSet "default/w": the number of replicas`:        formatDocument("JobSet", "w", "spec: {replicatedJobs: [{name: a, replicas: 2000000000}]}"),
	} {
		_, _, err := expandManifest(input)
		require.ErrorContains(t, err, expected)
	}
}
