package manifest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/manifest"
)

// FuzzExpandWorkloads checks that an error names its workload, that generated pods have unique
// names, and that a second expansion generates nothing.
func FuzzExpandWorkloads(f *testing.F) {
	kinds := []string{"Deployment", "ReplicaSet", "StatefulSet", "Job", "JobSet", "LeaderWorkerSet"}
	for kindIndex, fields := range []string{
		"spec: {replicas: 2, selector: {matchLabels: {app: w}}, template: TEMPLATE}",
		"spec: {replicas: 3, template: TEMPLATE}",
		"spec: {replicas: 3, ordinals: {start: 1}, template: TEMPLATE, volumeClaimTemplates: [{metadata: {name: data}}]}",
		`spec: {parallelism: 3, completions: 9, completionMode: Indexed, template: TEMPLATE}, status: {succeeded: 3, completedIndexes: "0,2-3"}`,
		"spec: {replicatedJobs: [{name: a, replicas: 2, template: {spec: {parallelism: 2, completions: 2, template: TEMPLATE}}}, {name: b, template: {spec: {template: TEMPLATE}}}]}",
		"spec: {replicas: 2, leaderWorkerTemplate: {size: 5, subGroupPolicy: {subGroupSize: 2}, workerTemplate: TEMPLATE}}",
	} {
		f.Add(uint8(kindIndex), fields)
	}
	f.Fuzz(func(t *testing.T, kindIndex uint8, fields string) {
		kind := kinds[int(kindIndex)%len(kinds)]
		objects, err := manifest.Decode("in", strings.NewReader(formatDocument(kind, "w", fields)+formatPodInPhase("w-1", corev1.PodRunning)))
		if err != nil {
			require.Regexp(t, "^in:", err.Error())
			return
		}
		expanded, err := manifest.ExpandWorkloads(objects, nil)
		if err != nil {
			require.Regexp(t, `^\w+ ".+": `, err.Error())
			return
		}
		names := sets.New[string]()
		for _, pod := range manifest.Of[*corev1.Pod](expanded) {
			require.False(t, names.Has(pod.Namespace+"/"+pod.Name), "duplicate pod %s", pod.Name)
			names.Insert(pod.Namespace + "/" + pod.Name)
		}
		expandedTwice, err := manifest.ExpandWorkloads(expanded, nil)
		require.NoError(t, err)
		require.Zero(t, len(expandedTwice)-len(expanded), "objects that the second expansion generated")
	})
}
