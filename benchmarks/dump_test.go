package benchmarks

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
)

// runningPodTemplate contains the fields that a kubelet and the API server set on a running pod.
var runningPodTemplate = placetest.DecodeObject[corev1.Pod](`
	spec: {dnsPolicy: ClusterFirst, enableServiceLinks: true, preemptionPolicy: PreemptLowerPriority, priority: 0, restartPolicy: Always,
		schedulerName: default-scheduler, serviceAccountName: default, terminationGracePeriodSeconds: 30,
		tolerations: [{effect: NoExecute, key: node.kubernetes.io/not-ready, operator: Exists, tolerationSeconds: 300},
			{effect: NoExecute, key: node.kubernetes.io/unreachable, operator: Exists, tolerationSeconds: 300}],
		volumes: [{name: kube-api-access, projected: {defaultMode: 420, sources: [{serviceAccountToken: {expirationSeconds: 3607, path: token}},
			{configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}}]}}]},
	status: {phase: Running, qosClass: Burstable, hostIP: 10.1.2.3, podIP: 10.8.9.10, startTime: "2027-01-02T11:00:00Z",
		conditions: [{type: Initialized, status: "True", lastTransitionTime: "2027-01-02T11:00:00Z"}, {type: Ready, status: "True", lastTransitionTime: "2027-01-02T11:00:09Z"},
			{type: ContainersReady, status: "True", lastTransitionTime: "2027-01-02T11:00:09Z"}, {type: PodScheduled, status: "True", lastTransitionTime: "2027-01-02T11:00:00Z"}],
		containerStatuses: [{name: main, ready: true, restartCount: 0, started: true, image: "registry.example.com/app:1.4.2",
			imageID: "registry.example.com/app@sha256:5b0bcabd1ed22e9fb1310cf6c2dec7cdef19f0ad69efa1f392e94a4333501270",
			containerID: "containerd://0f7d3c8e21a94b5f8d6e1c2b3a4958677e6f5d4c3b2a19080f7d3c8e21a94e517", state: {running: {startedAt: "2027-01-02T11:00:08Z"}}}]}`)

// encodeKubectlOutput returns what "kubectl get -o FORMAT" prints for the objects.
func encodeKubectlOutput(tb testing.TB, objects []runtime.Object, format string) []byte {
	scheme := runtime.NewScheme()
	require.NoError(tb, errors.Join(corev1.AddToScheme(scheme), resourceapi.AddToScheme(scheme)))
	for _, obj := range objects {
		kinds, _, err := scheme.ObjectKinds(obj)
		require.NoError(tb, err)
		obj.GetObjectKind().SetGroupVersionKind(kinds[0])
		if pod, ok := obj.(*corev1.Pod); ok && pod.Spec.NodeName != "" {
			spec := runningPodTemplate.Spec
			spec.NodeName = pod.Spec.NodeName
			spec.Containers = pod.Spec.Containers
			spec.ResourceClaims = pod.Spec.ResourceClaims
			pod.Spec, pod.Status = spec, runningPodTemplate.Status
		}
	}
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}
	text, err := json.Marshal(list)
	require.NoError(tb, err)
	var dump bytes.Buffer
	if format == "json" {
		require.NoError(tb, json.Indent(&dump, text, "", "    "))
		return dump.Bytes()
	}
	var tree any
	require.NoError(tb, json.Unmarshal(text, &tree))
	writeBlockYAML(&dump, tree, "")
	return dump.Bytes()
}

var plainScalarPattern = regexp.MustCompile(`^[a-zA-Z][-\w./@]{5,}$`)

// writeBlockYAML writes block style as sigs.k8s.io/yaml does, in a tenth of its time.
// The first line has been indented by the caller.
func writeBlockYAML(out *bytes.Buffer, value any, indent string) {
	mapping, _ := value.(map[string]any)
	list, _ := value.([]any)
	for i, key := range slices.Sorted(maps.Keys(mapping)) {
		if i > 0 {
			out.WriteString(indent)
		}
		childIndent, separator := indent, ": "
		if m, _ := mapping[key].(map[string]any); len(m) > 0 {
			childIndent, separator = indent+"  ", ":\n  "+indent
		} else if l, _ := mapping[key].([]any); len(l) > 0 {
			separator = ":\n" + indent
		}
		out.WriteString(key + separator)
		writeBlockYAML(out, mapping[key], childIndent)
	}
	for i, element := range list {
		if i > 0 {
			out.WriteString(indent)
		}
		out.WriteString("- ")
		writeBlockYAML(out, element, indent+"  ")
	}
	if text, ok := value.(string); ok && plainScalarPattern.MatchString(text) {
		out.WriteString(text + "\n")
	} else if ok {
		out.WriteString(strconv.Quote(text) + "\n")
	} else if len(mapping)+len(list) == 0 {
		_ = json.NewEncoder(out).Encode(value) // it was JSON
	}
}
