package overcommit_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/overcommit"
)

// newRandomEvent returns the key of an object, and functions that set and remove it.
func newRandomEvent(random *rand.Rand) (objectKey string, set func(*overcommit.Ledger) error, remove func(*overcommit.Ledger)) {
	type ledger = overcommit.Ledger
	node, pool := fmt.Sprint("n", random.IntN(100)), []string{"", "a", "b", "c"}[random.IntN(4)]
	switch random.IntN(6) {
	case 0:
		c := newConfig(fmt.Sprint("c", random.IntN(8)), pool, random.Int64N(3), fmt.Sprint("cpu=", 1+random.IntN(3)))
		return c.Name, func(l *ledger) error { return l.SetConfig(c) }, func(l *ledger) { l.RemoveConfig(c.Name) }
	case 1:
		n := newNode(node, pool, "cpu=16", "cpu=16")
		n.Annotations = parsePairs[string](keyPrefix, fmt.Sprint("cpu_overcommit_ratio=1.", random.IntN(4)))
		return node, func(l *ledger) error { return l.SetNode(n) }, func(l *ledger) { l.RemoveNode(node) }
	case 2:
		r := newReport(node, fmt.Sprint(staticCPUPolicyReport, " guaranteed_cpus=", random.IntN(8)))
		return "report " + node, func(l *ledger) error { return l.SetReport(r) }, func(l *ledger) { l.RemoveReport(node) }
	}
	pod := newGuaranteedPod(fmt.Sprint("p", random.IntN(500)), node, fmt.Sprint(500*(1+random.IntN(12)), "m"))
	return pod.Name, func(l *ledger) error { return l.SetPod(pod) }, func(l *ledger) { l.RemovePod(types.UID(pod.Name)) }
}

func TestChurn(t *testing.T) {
	l, rebuilt := newEmptyLedger(t, overcommit.Args{}), newEmptyLedger(t, overcommit.Args{})
	probe, heapBaseline := preparePod(t, l, newGuaranteedPod("probe", "", "2")), churn.MeasureLiveHeap()

	readLedger := func(int) {
		l.Matches()
		l.Filter(probe, "n1")
		fork := l.Fork()
		fork.Reserve(probe, "n2")
		fork.RemoveConfig("c1")
		fork.RemoveNode("n3")
	}
	random := rand.New(rand.NewPCG(5, 6))
	setFuncsByKey, removeFuncsByKey := map[string]func(*overcommit.Ledger) error{}, map[string]func(*overcommit.Ledger){}
	for range churn.IterateEventsWithReaders(t, 10_000, readLedger) {
		if key, set, remove := newRandomEvent(random); random.IntN(4) == 0 {
			remove(l)
			delete(setFuncsByKey, key)
		} else {
			require.NoError(t, set(l))
			setFuncsByKey[key], removeFuncsByKey[key] = set, remove
		}
	}

	for _, set := range setFuncsByKey {
		require.NoError(t, set(rebuilt))
	}
	require.Equal(t, rebuilt.Matches(), l.Matches())
	observedReasons := map[overcommit.Reason]bool{}
	for i := range 100 {
		node := newNode(fmt.Sprint("n", i), "a", "cpu=16", "cpu=16")
		require.Equal(t, scaleNode(t, rebuilt, node), scaleNode(t, l, node))
		for cpuCount := range 16 {
			p := preparePod(t, l, newGuaranteedPod("probe", "", fmt.Sprint(cpuCount)))
			require.Equal(t, rebuilt.Filter(p, node.Name), l.Filter(p, node.Name))
			observedReasons[l.Filter(p, node.Name)] = true
		}
	}
	require.Len(t, observedReasons, 2)

	for _, remove := range removeFuncsByKey {
		remove(l)
	}
	heapBaseline.AssertGrowthBelow(t, 32<<10, l)
	require.Empty(t, l.Matches())
}
