package overcommit_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/overcommit"
)

func TestScale(t *testing.T) {
	const staticCPUPolicyAnnotation = "overcommit_cpu_manager=static "
	for name, c := range map[string]struct {
		resource                                     corev1.ResourceName
		allocatable, capacity, ratio, report, scaled string
	}{
		"pinned CPUs stay":        {"cpu", "15", "16", "1.5", staticCPUPolicyAnnotation + "guaranteed_cpus=4", "20500m 22"},
		"no static policy":        {"cpu", "15", "16", "1.5", "overcommit_cpu_manager=none guaranteed_cpus=4", "22500m 24"},
		"malformed pinned CPUs":   {"cpu", "15", "16", "1.5", staticCPUPolicyAnnotation + "guaranteed_cpus=many", "22500m 24"},
		"pinned exceeds capacity": {"cpu", "15", "16", "2", staticCPUPolicyAnnotation + "guaranteed_cpus=99", "15 16"},
		"real-time ratio":         {"cpu", "15", "16", "2", "cpu_overcommit_ratio=1.20", "18 19200m"},
		"exact decimal":           {"cpu", "6", "6", "1.15", "", "6900m 6900m"},
		"memory":                  {"memory", "30Gi", "32Gi", "1.2", staticCPUPolicyAnnotation + "guaranteed_cpus=4", "36Gi 41231686041"},
		"exabytes":                {"memory", "1Ei", "5Ei", "2", "", "2Ei 9223372036854775807"},
		"other resources":         {"pods", "110", "110", "2", "", "110 110"},
	} {
		t.Run(name, func(t *testing.T) {
			resourceKeyPrefix := string(c.resource) + "="
			l := newLedgerWithConfigAndReport(t, resourceKeyPrefix+c.ratio, c.report)
			scaled := scaleNode(t, l, newNode("n", "a", resourceKeyPrefix+c.allocatable, resourceKeyPrefix+c.capacity))
			require.Equal(t, c.scaled, formatAllocatableAndCapacity(scaled, c.resource))
			require.Equal(t, scaled, scaleNode(t, l, scaled), "scaling is idempotent")
		})
	}
}

func TestStoredAnnotations(t *testing.T) {
	l := newLedgerWithConfigAndReport(t, "cpu=2.0 memory=1.5", "cpu_overcommit_ratio=1.50")
	node := scaleNode(t, l, newNode("n", "a", "cpu=7500m memory=30Gi", "cpu=8 memory=32Gi"))
	require.Equal(t, parsePairs[string](keyPrefix, `
		cpu_overcommit_ratio=2.0 memory_overcommit_ratio=1.5 realtime_cpu_overcommit_ratio=1.50
		original_allocatable_cpu=7500m original_capacity_cpu=8 original_allocatable_memory=30Gi original_capacity_memory=32Gi
		overcommit_allocatable_cpu=11250m overcommit_capacity_cpu=12 overcommit_allocatable_memory=45Gi overcommit_capacity_memory=48Gi`,
	), node.Annotations)
}

func TestAnnotations(t *testing.T) {
	l := newLedgerWithConfigAndReport(t, "cpu=2", "cpu_overcommit_ratio=1.50")
	getAnnotationPatch := func(node *corev1.Node) map[string]string {
		changes, err := l.Annotations(node, fixedTime)
		require.NoError(t, err)
		formattedPatch := map[string]string{}
		for key, value := range changes {
			formattedPatch[key] = "removed"
			if value != nil {
				formattedPatch[key] = *value
			}
		}
		return formattedPatch
	}
	parseAnnotations := func(text string) map[string]string { return parsePairs[string](keyPrefix, text) }
	node := newNode("n", "a", "cpu=8", "cpu=8")
	require.Equal(t, parseAnnotations("cpu_overcommit_ratio=2 memory_overcommit_ratio=1 realtime_cpu_overcommit_ratio=1.50"), getAnnotationPatch(node))

	node = scaleNode(t, l, node)
	require.Empty(t, getAnnotationPatch(node))
	l.RemoveReport("n")
	require.Empty(t, getAnnotationPatch(node), "without a report the real-time ratio stays")
	require.NoError(t, l.SetReport(newReport("n", "")))
	require.Equal(t, parseAnnotations("realtime_cpu_overcommit_ratio=removed overcommit_allocatable_cpu=16 overcommit_capacity_cpu=16"), getAnnotationPatch(node))

	node.Annotations[keyPrefix+"original_capacity_cpu"] = "1e-999999999"
	require.Equal(t, parseAnnotations("realtime_cpu_overcommit_ratio=removed overcommit_allocatable_cpu=removed overcommit_capacity_cpu=removed"), getAnnotationPatch(node))
}

func TestScaleUpdate(t *testing.T) {
	l := newLedgerWithConfigAndReport(t, "cpu=2", "")
	stored := newNode("n", "a", "cpu=8", "cpu=8")
	// updateNodeAndFormatCPU applies a status update, on which the webhook is called twice.
	updateNodeAndFormatCPU := func(change func(*corev1.Node)) string {
		update := stored.DeepCopy()
		change(update)
		for range 2 {
			var err error
			update, err = l.ScaleUpdate(stored, update, fixedTime)
			require.NoError(t, err)
		}
		stored = update
		return formatAllocatableAndCapacity(stored, "cpu")
	}
	applyKubeletUpdate := func(resourceList string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			n.Status.Allocatable, n.Status.Capacity = parseResourceList(resourceList), parseResourceList(resourceList)
		}
	}
	applyNoChange := func(*corev1.Node) {}

	require.Equal(t, "16 16", updateNodeAndFormatCPU(applyKubeletUpdate("cpu=8")))
	require.Equal(t, "16 16", updateNodeAndFormatCPU(applyNoChange))
	require.Equal(t, "16 16", updateNodeAndFormatCPU(func(n *corev1.Node) { n.Annotations = nil }))
	require.Equal(t, "16 16", updateNodeAndFormatCPU(applyKubeletUpdate("cpu=8")))

	require.NoError(t, l.SetConfig(newConfig("c", "a", 1, "cpu=3")))
	patch, err := l.Annotations(stored, fixedTime)
	require.NoError(t, err)
	for key, value := range patch {
		stored.Annotations[key] = *value
	}
	require.Equal(t, "24 24", updateNodeAndFormatCPU(applyNoChange))
	require.Equal(t, "36 36", updateNodeAndFormatCPU(applyKubeletUpdate("cpu=12")), "a resize counts at once")

	applyKubeletUpdate("cpu=4")(stored)
	require.Equal(t, "12 12", updateNodeAndFormatCPU(applyKubeletUpdate("cpu=4")), "the machine shrank while the webhook was down")

	l.RemoveConfig("c")
	require.Equal(t, "4 4", updateNodeAndFormatCPU(applyNoChange))
	require.Equal(t, "6 6", updateNodeAndFormatCPU(applyKubeletUpdate("cpu=6")))

	withBootIDAndSize := func(id, resourceList string) func(*corev1.Node) {
		return func(n *corev1.Node) { applyKubeletUpdate(resourceList)(n); n.Status.NodeInfo.BootID = id }
	}
	require.NoError(t, l.SetConfig(newConfig("c", "a", 1, "cpu=2")))
	require.Equal(t, "16 16", updateNodeAndFormatCPU(withBootIDAndSize("first", "cpu=8")))
	require.Equal(t, "16 16", updateNodeAndFormatCPU(withBootIDAndSize("second", "cpu=8")), "a plain reboot")
	require.Equal(t, "32 32", updateNodeAndFormatCPU(withBootIDAndSize("third", "cpu=16")), "the machine grew to exactly its scaled size")
	require.Equal(t, "32 32", updateNodeAndFormatCPU(applyNoChange))
	require.Equal(t, "32 32", updateNodeAndFormatCPU(func(n *corev1.Node) { n.Annotations = nil }))
	require.Equal(t, "third", stored.Annotations["kallot.github.io/scaled-boot-id"])
}

func TestInvalidNodeIsRejected(t *testing.T) {
	l, node := newEmptyLedger(t, overcommit.Args{}), newNode("n", "a", "cpu=-1", "")
	_, err := l.Scale(node, fixedTime)
	require.EqualError(t, err, `node "n": status.allocatable: cpu must not be negative, but is -1`)
	require.Equal(t, err, l.SetNode(node))
}
