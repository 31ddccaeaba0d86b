package quota_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

func TestDisplaceEvictsOnlyUsageAboveMin(t *testing.T) {
	c := newTestLedger(t, ledgerArgs{}, 20, newQuota("a", 4, 20), newQuota("b", 4, 20))
	podUIDs := []types.UID{"a1", "a2", "a3", "a4", "b1", "unlabelled"}
	c.addPod("a1", "a", 2, setBound, withPriority(1))
	c.addPod("a2", "a", 5, setBound, withPriority(2))
	c.addPod("a3", "a", 2, setBound, withPriority(3))
	c.addPod("a4", "a", 1, setBound, setNonPreemptible)
	c.addPod("b1", "b", 4, setBound)
	c.addPod("unlabelled", "", 6, setBound)
	formatDisplacedPods := func(shortfall int, disruptions quota.Disruptions, options ...podOption) string {
		return formatVictims(c.Displace(c.preparePod(newPod("reservation", "", shortfall, options...)), newNodeWithGPUShortfall(t, shortfall, podUIDs...), disruptions))
	}
	require.Equal(t, "[a1]", formatDisplacedPods(2, noDisruptionConstraints, withPriority(9)))
	require.Equal(t, "[a2]", formatDisplacedPods(4, noDisruptionConstraints, withPriority(9)), "any other pod too would leave a below its min")
	require.Equal(t, "none possible", formatDisplacedPods(7, noDisruptionConstraints, withPriority(9)))
	require.Equal(t, "none possible", formatDisplacedPods(2, noDisruptionConstraints, withPriority(1)))
	require.Equal(t, "none possible", formatDisplacedPods(2, noDisruptionConstraints, withPriority(9), func(p *corev1.Pod) { p.Spec.PreemptionPolicy = new(corev1.PreemptNever) }))
	require.Equal(t, "[a2]", formatDisplacedPods(2, quota.Disruptions{Protects: func(p *corev1.Pod) bool { return p.Name == "a1" }}, withPriority(9)))
}
