package loadaware_test

import (
	"fmt"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/loadaware"
)

type (
	schedulingArgs  = config.LoadAwareSchedulingArgs
	resourceAmounts = map[corev1.ResourceName]int64
)

// now is also the time of reports, unless a test overrides it.
var now = loadreference.Now()

func getTimeAtSecond(seconds int) metav1.Time {
	return metav1.NewTime(now.Add(time.Duration(seconds) * time.Second))
}

// parseResourceList parses text such as "cpu=2 memory=1Gi".
func parseResourceList(text string) corev1.ResourceList {
	quantities := corev1.ResourceList{}
	for _, pair := range strings.Fields(text) {
		name, value, _ := strings.Cut(pair, "=")
		quantities[corev1.ResourceName(name)] = resource.MustParse(value)
	}
	return quantities
}

func parseUsage(text string) loadaware.ResourceMap {
	return loadaware.ResourceMap{Resources: parseResourceList(text)}
}

func newPod(name, requests, limits string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: parseResourceList(requests), Limits: parseResourceList(limits)}}}},
	}
}

// newStandardPod returns a pod that is estimated at 1700m and 7Gi.
func newStandardPod(name string) *corev1.Pod {
	return newPod(name, "cpu=2 memory=10Gi", "cpu=2 memory=10Gi")
}

func bindPodAtSecond(pod *corev1.Pod, seconds int) *corev1.Pod {
	pod.Spec.NodeName = "n"
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: getTimeAtSecond(seconds)}}
	return pod
}

func withPriorityClass(pod *corev1.Pod, class string) *corev1.Pod {
	pod.Labels = map[string]string{"koordinator.sh/priority-class": class}
	return pod
}

// nodeFixture is node "n" with 16 CPUs and 64Gi, measured at 8 CPUs and 16Gi, and a
// standard pod to evaluate on it.
type nodeFixture struct {
	loadreference.Node
	args        schedulingArgs
	incomingPod *corev1.Pod
}

func newNodeFixture(changes ...func(*nodeFixture)) *nodeFixture {
	meta := metav1.ObjectMeta{Name: "n"}
	s := &nodeFixture{incomingPod: newStandardPod("p"), Node: loadreference.Node{
		Node: &corev1.Node{ObjectMeta: meta, Status: corev1.NodeStatus{Allocatable: parseResourceList("cpu=16 memory=64Gi")}},
		Metric: &loadaware.NodeMetric{ObjectMeta: meta, Status: loadaware.NodeMetricStatus{
			UpdateTime: new(getTimeAtSecond(0)), NodeMetric: &loadaware.NodeMetricInfo{NodeUsage: parseUsage("cpu=8 memory=16Gi")},
		}},
	}}
	for _, change := range changes {
		change(s)
	}
	return s
}

func (s *nodeFixture) setReportedCPU(cpu string) {
	s.Metric.Status.NodeMetric.NodeUsage = parseUsage("memory=16Gi cpu=" + cpu)
}

func (s *nodeFixture) annotateNode(key, value string) {
	metav1.SetMetaDataAnnotation(&s.Node.Node.ObjectMeta, key, value)
}

// addRunningPod adds a pod to the node and to the report. The ledger ignores the report's entry
// if reportedUsage is empty.
func (s *nodeFixture) addRunningPod(pod *corev1.Pod, reportedUsage string) {
	s.Pods = append(s.Pods, pod)
	s.Metric.Status.PodsMetric = append(s.Metric.Status.PodsMetric,
		loadaware.PodMetricInfo{Namespace: "ns", Name: pod.Name, Priority: "koord-prod", PodUsage: parseUsage(reportedUsage)})
}

func (s *nodeFixture) buildLedger(t testing.TB) *loadaware.Ledger {
	t.Helper()
	ledger, err := loadaware.NewLedger(s.args)
	require.NoError(t, err)
	require.NoError(t, s.AddToLedger(ledger))
	return ledger
}

func preparePod(t testing.TB, ledger *loadaware.Ledger, pod *corev1.Pod) *loadaware.Prepared {
	t.Helper()
	p, err := ledger.Prepare(pod, now)
	require.NoError(t, err)
	return p
}

// measureMilliCPULoad returns the load of node "n" in millicores, by a binary search for
// the smallest pod that the default threshold rejects.
func measureMilliCPULoad(t testing.TB, ledger *loadaware.Ledger) int {
	t.Helper()
	const minRejectedMilliCPU = 10480
	return minRejectedMilliCPU - 1 - sort.Search(minRejectedMilliCPU, func(i int) bool {
		probePod := newPod("probe", fmt.Sprintf("memory=1 cpu=%dm", ((i+1)*100+42)/85), "") // estimated at i+1
		return ledger.Filter(preparePod(t, ledger, probePod), "n").Refused()
	})
}
