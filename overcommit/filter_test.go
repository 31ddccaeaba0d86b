package overcommit_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/overcommit"
)

func TestPinnedCPUs(t *testing.T) {
	pod := newGuaranteedPod("p", "", "2", "1500m", "1000m")
	require.EqualValues(t, 3, overcommit.PinnedCPUs(pod))
	pod.Spec.InitContainers = []corev1.Container{newContainer("4"), newContainer("2")}
	require.EqualValues(t, 4, overcommit.PinnedCPUs(pod))
	pod.Spec.InitContainers[1].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	require.EqualValues(t, 5, overcommit.PinnedCPUs(pod))
	pod.Spec.Resources = new(corev1.ResourceRequirements)
	require.EqualValues(t, 5, overcommit.PinnedCPUs(pod), "empty spec.resources is the same as unset")
	pod.Spec.Resources = new(newContainer("8").Resources)
	require.Zero(t, overcommit.PinnedCPUs(pod))
	require.Zero(t, overcommit.PinnedCPUs(newBurstablePod("p", "", "2")))
}

// newLedgerWithPods returns a ledger whose node "n" is scaled and runs pods.
func newLedgerWithPods(t *testing.T, nodeResources, ratios, reportAnnotations string, pods ...*corev1.Pod) *overcommit.Ledger {
	l := newLedgerWithConfigAndReport(t, ratios, reportAnnotations)
	require.NoError(t, l.SetNode(scaleNode(t, l, newNode("n", "a", nodeResources, nodeResources))))
	for _, pod := range pods {
		require.NoError(t, l.SetPod(pod))
	}
	return l
}

const staticCPUPolicyReport = "overcommit_cpu_manager=static"

func TestFilter(t *testing.T) {
	pods := []*corev1.Pod{newGuaranteedPod("pinned", "n", "4"), newBurstablePod("shared", "n", "10")}
	ledgerWithEightFreeCPUs := newLedgerWithPods(t, "cpu=16", "cpu=1.5", staticCPUPolicyReport, pods...)
	ledgerWithStaticMemoryPolicy := newLedgerWithPods(t, "cpu=16", "memory=1.5", "overcommit_memory_manager=Static")
	ledgerWithMemoryPolicyRemoved := ledgerWithStaticMemoryPolicy.Fork()
	require.NoError(t, ledgerWithMemoryPolicyRemoved.SetReport(newReport("n", "overcommit_memory_manager=None")))
	newSharedPod := func(cpu string) *corev1.Pod { return newBurstablePod("p", "", cpu) }
	newPinnedPod := func(cpus ...string) *corev1.Pod { return newGuaranteedPod("p", "", cpus...) }

	ledgerWithReservedCPUs := newLedgerWithConfigAndReport(t, "cpu=2", staticCPUPolicyReport)
	reservedNode := scaleNode(t, ledgerWithReservedCPUs, newNode("n", "a", "cpu=8", "cpu=8"))
	reservedNode.Annotations["node.koordinator.sh/reservation"] = `{"reservedCPUs": "0-1"}`
	require.NoError(t, ledgerWithReservedCPUs.SetNode(reservedNode))

	podWithPodLevelResources := newPinnedPod("6")
	podWithPodLevelResources.Spec.Resources = new(newContainer("6").Resources)

	for name, c := range map[string]struct {
		ledger   *overcommit.Ledger
		pod      *corev1.Pod
		expected overcommit.Code
	}{
		"shared fills the node":           {ledgerWithEightFreeCPUs, newSharedPod("8"), overcommit.Fits},
		"shared is too large":             {ledgerWithEightFreeCPUs, newSharedPod("8001m"), overcommit.InsufficientOvercommittedCPU},
		"pod-level resources are shared":  {ledgerWithEightFreeCPUs, podWithPodLevelResources, overcommit.Fits},
		"unreserved CPUs are pinned":      {ledgerWithReservedCPUs, newPinnedPod("6"), overcommit.Fits},
		"reserved CPUs are not pinned":    {ledgerWithReservedCPUs, newPinnedPod("7"), overcommit.InsufficientOvercommittedCPU},
		"pinned fits":                     {ledgerWithEightFreeCPUs, newPinnedPod("5"), overcommit.Fits},
		"pinned is too large":             {ledgerWithEightFreeCPUs, newPinnedPod("6"), overcommit.InsufficientOvercommittedCPU},
		"fractional container fits":       {ledgerWithEightFreeCPUs, newPinnedPod("5", "500m"), overcommit.Fits},
		"fractional container is counted": {ledgerWithEightFreeCPUs, newPinnedPod("5", "501m"), overcommit.InsufficientOvercommittedCPU},
		"physical CPUs are exhausted":     {newLedgerWithPods(t, "cpu=8", "cpu=2", staticCPUPolicyReport, newGuaranteedPod("a", "n", "6")), newPinnedPod("4"), overcommit.InsufficientOvercommittedCPU},
		"request overflows":               {newLedgerWithPods(t, "cpu=9P", "cpu=2", staticCPUPolicyReport), newPinnedPod("9100T"), overcommit.InsufficientOvercommittedCPU},
		"no request on a full node":       {newLedgerWithPods(t, "cpu=2", "cpu=2", staticCPUPolicyReport, pods...), newSharedPod("0"), overcommit.Fits},
		"no static policy":                {newLedgerWithPods(t, "cpu=16", "cpu=1.5", "", pods...), newPinnedPod("6"), overcommit.Fits},
		"not overcommitted":               {newLedgerWithPods(t, "cpu=16", "", staticCPUPolicyReport, pods...), newPinnedPod("6"), overcommit.Fits},
		"unknown node":                    {newEmptyLedger(t, overcommit.Args{}), newPinnedPod("6"), overcommit.Fits},
		"static memory":                   {ledgerWithStaticMemoryPolicy, newSharedPod("1"), overcommit.StaticMemoryOvercommitted},
		"static memory, no request":       {ledgerWithStaticMemoryPolicy, newSharedPod("0"), overcommit.StaticMemoryOvercommitted},
		"static memory policy is removed": {ledgerWithMemoryPolicyRemoved, newSharedPod("1"), overcommit.Fits},
	} {
		p := preparePod(t, c.ledger, c.pod)
		require.Equal(t, c.expected, c.ledger.Filter(p, "n").Code, name)
		require.Zero(t, testing.AllocsPerRun(2, func() { c.ledger.Filter(p, "n") }))
	}
}

func TestReserveAndRelease(t *testing.T) {
	l := newLedgerWithPods(t, "cpu=8", "cpu=2", staticCPUPolicyReport)
	first, second := preparePod(t, l, newGuaranteedPod("first", "", "6")), preparePod(t, l, newGuaranteedPod("second", "", "4"))
	require.Equal(t, overcommit.Fits, l.Reserve(first, "n").Code)
	require.Equal(t, overcommit.Fits, l.Reserve(first, "n").Code)
	require.NoError(t, l.SetPod(newGuaranteedPod("first", "", "6")))
	require.Equal(t, overcommit.InsufficientOvercommittedCPU, l.Reserve(second, "n").Code)

	released := l.Fork()
	released.Release(first)
	require.Equal(t, overcommit.Fits, released.Filter(preparePod(t, l, newGuaranteedPod("all", "", "8")), "n").Code)

	bound := newGuaranteedPod("first", "n", "6")
	require.NoError(t, l.SetPod(bound))
	l.Release(first)
	require.Equal(t, overcommit.InsufficientOvercommittedCPU, l.Filter(second, "n").Code)
	require.Equal(t, overcommit.Fits, l.Filter(preparePod(t, l, newGuaranteedPod("rest", "", "2")), "n").Code)
	bound.Status.Phase = corev1.PodSucceeded
	require.NoError(t, l.SetPod(bound))
	require.Equal(t, overcommit.Fits, l.Filter(second, "n").Code)
}

func TestEqualNodeKeysGetEqualResults(t *testing.T) {
	resultsByKey, nodeCount := map[string][]overcommit.Reason{}, 0
	for _, ratios := range []string{"cpu=1", "cpu=1.5", "cpu=2", "cpu=2 memory=2"} {
		for _, report := range []string{"overcommit_cpu_manager=none", staticCPUPolicyReport, "overcommit_memory_manager=Static"} {
			for _, running := range []*corev1.Pod{newGuaranteedPod("r", "n", "4"), newBurstablePod("r", "n", "8"), newBurstablePod("r", "n", "16")} {
				ledger := newLedgerWithPods(t, "cpu=16", ratios, report, running)
				var results []overcommit.Reason
				for _, cpu := range []string{"5", "8", "9", "13", "17"} {
					for _, pod := range []*corev1.Pod{newGuaranteedPod("p", "", cpu), newBurstablePod("p", "", cpu)} {
						results = append(results, ledger.Filter(preparePod(t, ledger, pod), "n"))
					}
				}
				if expected, found := resultsByKey[ledger.NodeEquivalenceKey("n")]; found {
					require.Equal(t, expected, results, "ratios %s, report %s", ratios, report)
				}
				resultsByKey[ledger.NodeEquivalenceKey("n")] = results
				nodeCount++
			}
		}
	}
	require.Less(t, len(resultsByKey), nodeCount/2)
}
