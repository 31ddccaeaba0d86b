package rules_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/benchmarks/loadreference"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/overcommit/agent"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

// Both pods fit status.allocatable, but only one fits under either report.
func TestAssumedPodsAreReplayedWhenRuleBecomesActive(t *testing.T) {
	node := placetest.NewNode("n", "cpu=16,memory=64Gi,pods=10")
	node.Annotations = map[string]string{
		"katalyst.kubewharf.io/cpu_overcommit_ratio": "2", "katalyst.kubewharf.io/original_allocatable_cpu": "8",
	}
	newPendingPod := func(name string) *corev1.Pod {
		p := placetest.NewPod(name, "cpu=5,memory=1Gi")
		p.Spec.Containers[0].Resources.Limits = p.Spec.Containers[0].Resources.Requests
		return p
	}
	metric := placetest.DecodeObject[loadaware.NodeMetric](`metadata: {name: "n"}, status: {nodeMetric: {nodeUsage: {resources: {cpu: 100m}}}}`)
	metric.Status.UpdateTime = new(metav1.NewTime(loadreference.Now()))
	for rule, report := range map[string]runtime.Object{
		"LoadAwareScheduling": metric,
		"NodeOvercommitment":  placetest.DecodeObject[agent.CustomNodeResource](`metadata: {name: "n", annotations: {` + agent.AnnotationCPUManager + `: static}}`),
	} {
		for _, isReportSetBeforeReserve := range []bool{false, true} {
			c, err := rules.NewCluster()
			require.NoError(t, err)
			c.Advance(loadreference.Now())
			require.NoError(t, c.Set(node))
			prepareAttempt := func(name string) *placement.Attempt {
				require.NoError(t, c.Set(newPendingPod(name)))
				a, err := c.Prepare(t.Context(), newPendingPod(name))
				require.NoError(t, err)
				return a
			}
			findRejectingRule := func() string {
				name, _ := prepareAttempt("next").Filter(c.Node("n"))
				return name
			}
			if isReportSetBeforeReserve {
				require.NoError(t, c.Set(report))
			}
			attempt := prepareAttempt("assumed")
			_, rejection := attempt.Reserve(c.Node("n"))
			require.False(t, rejection.Refused())
			require.NoError(t, c.Set(report))
			require.Equal(t, rule, findRejectingRule())

			require.NoError(t, c.Set(newPendingPod("assumed")))
			require.NoError(t, c.Set(node))
			require.Equal(t, rule, findRejectingRule(), "updates keep the pod assumed")

			attempt.Release()
			require.Empty(t, findRejectingRule())
		}
	}
}
