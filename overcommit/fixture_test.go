package overcommit_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/overcommit"
	"github.com/kallot/kallot/overcommit/agent"
)

const keyPrefix = "katalyst.kubewharf.io/"

var fixedTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// parsePairs parses "a=1 b=2", and prepends keyPrefix to each key.
func parsePairs[K ~string](keyPrefix, text string) map[K]string {
	m := map[K]string{}
	for _, pair := range strings.Fields(text) {
		key, value, _ := strings.Cut(pair, "=")
		m[K(keyPrefix+key)] = value
	}
	return m
}

func parseResourceList(text string) corev1.ResourceList {
	quantities := corev1.ResourceList{}
	for name, value := range parsePairs[corev1.ResourceName]("", text) {
		quantities[name] = resource.MustParse(value)
	}
	return quantities
}

func mustParseRatio(t *testing.T, text string) overcommit.Ratio {
	r, err := overcommit.ParseRatio(text)
	require.NoError(t, err)
	return r
}

func newConfig(name, pool string, creationUnixSeconds int64, ratios string) *overcommit.NodeOvercommitConfig {
	return &overcommit.NodeOvercommitConfig{
		ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.Unix(creationUnixSeconds, 0)},
		Spec:       overcommit.NodeOvercommitConfigSpec{NodeOvercommitSelectorVal: pool, ResourceOvercommitRatio: parsePairs[corev1.ResourceName]("", ratios)},
	}
}

func newNode(name, pool, allocatable, capacity string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{overcommit.LabelPool: pool}},
		Status:     corev1.NodeStatus{Allocatable: parseResourceList(allocatable), Capacity: parseResourceList(capacity)},
	}
}

func newReport(node, annotations string) *agent.CustomNodeResource {
	return &agent.CustomNodeResource{ObjectMeta: metav1.ObjectMeta{Name: node, Annotations: parsePairs[string](keyPrefix, annotations)}}
}

func newContainer(cpu string) corev1.Container {
	size := parseResourceList("memory=1Gi cpu=" + cpu)
	return corev1.Container{Resources: corev1.ResourceRequirements{Requests: size, Limits: size}}
}

// newGuaranteedPod returns a pod with a container for each amount of cpu.
func newGuaranteedPod(name, node string, cpus ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: corev1.PodSpec{NodeName: node}}
	for _, cpu := range cpus {
		pod.Spec.Containers = append(pod.Spec.Containers, newContainer(cpu))
	}
	return pod
}

func newBurstablePod(name, node, cpu string) *corev1.Pod {
	pod := newGuaranteedPod(name, node, cpu)
	pod.Spec.Containers[0].Resources.Limits = nil
	return pod
}

// newLedgerWithConfigAndReport returns a ledger with a config for pool "a" and a report for node "n".
func newLedgerWithConfigAndReport(t *testing.T, ratios, reportAnnotations string) *overcommit.Ledger {
	l := newEmptyLedger(t, overcommit.Args{})
	require.NoError(t, l.SetConfig(newConfig("c", "a", 1, ratios)))
	require.NoError(t, l.SetReport(newReport("n", reportAnnotations)))
	return l
}

func scaleNode(t *testing.T, l *overcommit.Ledger, node *corev1.Node) *corev1.Node {
	before := node.DeepCopy()
	scaled, err := l.Scale(node, fixedTime)
	require.NoError(t, err)
	require.Equal(t, before, node, "the input is not modified")
	return scaled
}

// formatAllocatableAndCapacity returns the allocatable and the capacity of a resource.
func formatAllocatableAndCapacity(node *corev1.Node, name corev1.ResourceName) string {
	return fmt.Sprint(new(node.Status.Allocatable[name]), " ", new(node.Status.Capacity[name]))
}

func preparePod(t *testing.T, l *overcommit.Ledger, pod *corev1.Pod) *overcommit.Prepared {
	p, err := l.Prepare(pod)
	require.NoError(t, err)
	return p
}

func newEmptyLedger(t testing.TB, args overcommit.Args) *overcommit.Ledger {
	t.Helper()
	l, err := overcommit.NewLedger(args)
	require.NoError(t, err)
	return l
}
