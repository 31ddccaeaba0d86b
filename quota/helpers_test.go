package quota_test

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

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/quota"
)

type (
	ledgerArgs = config.ElasticQuotaArgs
	// A quotaOption modifies the quota that newQuota builds.
	quotaOption func(*quota.ElasticQuota)
	podOption   func(*corev1.Pod)
)

var startTime = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// parseResources parses "cpu=1 gpu=2". An amount without a name is of gpu.
func parseResources(amounts any) corev1.ResourceList {
	l := corev1.ResourceList{}
	for item := range strings.FieldsSeq(fmt.Sprint(amounts)) {
		name, amount, hasName := strings.Cut(item, "=")
		if !hasName {
			name, amount = "gpu", name
		}
		l[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return l
}

func newQuota(name string, minAmounts, maxAmounts any, options ...quotaOption) *quota.ElasticQuota {
	q := &quota.ElasticQuota{
		ObjectMeta: metav1.ObjectMeta{Namespace: "quotas", Name: name},
		Spec:       quota.ElasticQuotaSpec{Min: parseResources(minAmounts), Max: parseResources(maxAmounts)},
	}
	for _, option := range options {
		option(q)
	}
	return q
}

func withLabel(key, value string) quotaOption {
	return func(q *quota.ElasticQuota) { metav1.SetMetaDataLabel(&q.ObjectMeta, key, value) }
}

func withAnnotation(key, value string) quotaOption {
	return func(q *quota.ElasticQuota) { metav1.SetMetaDataAnnotation(&q.ObjectMeta, key, value) }
}

func withParent(parent string) quotaOption { return withLabel(quota.LabelParent, parent) }

func withWeight(gpuWeight int) quotaOption {
	return withAnnotation(quota.AnnotationSharedWeight, fmt.Sprintf(`{"gpu": %d}`, gpuWeight))
}

var (
	asParent       = withLabel(quota.LabelIsParent, "true")
	withoutLending = withLabel(quota.LabelAllowLent, "false")
)

func newPod(name, group string, request any, options ...podOption) *corev1.Pod {
	p := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "work", Name: name, UID: types.UID(name), Labels: map[string]string{quota.LabelName: group}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: parseResources(request)}}}},
	}
	for _, option := range options {
		option(p)
	}
	return p
}

func setBound(p *corev1.Pod)          { p.Spec.NodeName = "node" }
func setNonPreemptible(p *corev1.Pod) { p.Labels[quota.LabelPreemptible] = "false" }
func setTerminating(p *corev1.Pod)    { p.DeletionTimestamp = &metav1.Time{Time: startTime} }

func setGated(p *corev1.Pod) {
	p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/gate"}}
}

func withPriority(n int32) podOption { return func(p *corev1.Pod) { p.Spec.Priority = &n } }

func newNode(name string, allocatable any) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: corev1.NodeStatus{Allocatable: parseResources(allocatable)}}
}

// A testLedger is a ledger whose events must succeed.
type testLedger struct {
	*quota.Ledger
	t testing.TB
}

func newTestLedger(t testing.TB, args ledgerArgs, nodeAllocatable any, quotas ...*quota.ElasticQuota) testLedger {
	t.Helper()
	return newEmptyLedger(t, args).setNode("node", nodeAllocatable).setQuotas(quotas...)
}

func newEmptyLedger(t testing.TB, args ledgerArgs) testLedger {
	t.Helper()
	ledger, err := quota.NewLedger(args)
	require.NoError(t, err)
	return testLedger{ledger, t}
}

func (c testLedger) setNode(name string, allocatable any) testLedger {
	require.NoError(c.t, c.SetNode(newNode(name, allocatable)))
	return c
}

func (c testLedger) setQuotas(quotas ...*quota.ElasticQuota) testLedger {
	c.t.Helper()
	for _, q := range quotas {
		require.NoError(c.t, c.SetQuota(q))
	}
	return c
}

func (c testLedger) preparePod(p *corev1.Pod) *quota.Prepared {
	prepared, err := c.Prepare(p)
	require.NoError(c.t, err)
	return prepared
}

func (c testLedger) addPod(name, group string, request any, options ...podOption) *quota.Prepared {
	prepared := c.preparePod(newPod(name, group, request, options...))
	c.SetPrepared(prepared)
	return prepared
}

// addPendingPodPerGroup gives each group in requests one pending pod.
func (c testLedger) addPendingPodPerGroup(requests map[string]int) testLedger {
	for name, request := range requests {
		c.addPod("demand-"+name, name, request)
	}
	return c
}

func (c testLedger) getStatus(name string) quota.Status {
	c.t.Helper()
	status, ok := c.Status(name)
	require.True(c.t, ok, "group %s is not active", name)
	return status
}

func countGPUs(l corev1.ResourceList) int { return int(l.Name("gpu", resource.DecimalSI).Value()) }

func (c testLedger) requireRuntimeQuotas(expected map[string]int) {
	c.t.Helper()
	actual := map[string]int{}
	for name := range expected {
		actual[name] = countGPUs(c.getStatus(name).Runtime)
	}
	require.Equal(c.t, expected, actual)
}

func listPodNames(pods []*corev1.Pod) (names []string) {
	for _, p := range pods {
		names = append(names, p.Name)
	}
	return names
}
