package quota_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/churn"
	"github.com/kallot/kallot/quota"
)

var fuzzedResourceNames = []corev1.ResourceName{"gpu", "nic"}

// An eventFuzzer sends random events to a ledger, and records the latest objects
// in a referenceModel.
type eventFuzzer struct {
	testLedger
	*referenceModel
	*rand.Rand
	groupCount, podCount int
}

func newEventFuzzer(t testing.TB, seed uint64, groupCount, podCount int) *eventFuzzer {
	model := newReferenceModel(seed%4 != 1, seed%4 == 2)
	a := ledgerArgs{EnableMinQuotaScale: &model.scalesMin, GuaranteeUsage: model.guaranteesUsage, DefaultQuotaGroupMax: parseResources("gpu=999 nic=999"), MonitorAllQuotas: new(true)}
	return &eventFuzzer{newEmptyLedger(t, a), model, rand.New(rand.NewPCG(seed, 1)), groupCount, podCount}
}

func (s *eventFuzzer) pickGroupName() string { return fmt.Sprint("g", s.IntN(s.groupCount)) }

func (s *eventFuzzer) maybeAppendOption(options []quotaOption, option quotaOption) []quotaOption {
	if s.IntN(4) == 0 {
		return append(options, option)
	}
	return options
}

// generateTree returns a random valid tree that is independent of the active one.
func (s *eventFuzzer) generateTree() (tree quotaList) {
	var parents quotaList
	unassignedMin, isNamespaceListed := map[string]int{}, map[string]bool{}
	for _, i := range s.Perm(s.groupCount)[:s.groupCount*3/4] {
		name := fmt.Sprint("g", i)
		minGPUs := s.IntN(30)
		hasNIC := s.IntN(2) == 0
		var options []quotaOption
		if len(parents) > 0 && s.IntN(3) > 0 {
			parent := parents[s.IntN(len(parents))]
			minGPUs, hasNIC = s.IntN(unassignedMin[parent.Name]+1), len(parent.Spec.Max) > 1
			unassignedMin[parent.Name] -= minGPUs
			options = append(options, withParent(parent.Name))
		}
		maxAmounts := fmt.Sprint(minGPUs + s.IntN(40))
		if hasNIC {
			maxAmounts += fmt.Sprint(" nic=", s.IntN(20))
		}
		options = s.maybeAppendOption(options, withoutLending)
		options = s.maybeAppendOption(options, withAnnotation(quota.AnnotationLendingLimit, fmt.Sprintf(`{"gpu": %d}`, s.IntN(9))))
		options = s.maybeAppendOption(options, withAnnotation(quota.AnnotationSharedWeight, fmt.Sprintf(`{"gpu": %d, "nic": "%dEi"}`, s.IntN(3), s.IntN(8))))
		options = s.maybeAppendOption(options, func(q *quota.ElasticQuota) { q.Namespace = name })
		if namespace := s.pickGroupName(); !isNamespaceListed[namespace] {
			isNamespaceListed[namespace] = true
			options = s.maybeAppendOption(options, withAnnotation(quota.AnnotationNamespaces, fmt.Sprintf("[%q]", namespace)))
		}
		q := newQuota(name, minGPUs, maxAmounts, options...)
		tree = append(tree, q)
		if s.IntN(3) == 0 {
			asParent(q)
			parents, unassignedMin[name] = append(parents, q), minGPUs
		}
	}
	return tree
}

// replaceTree changes to another valid tree, by events in random order and with
// duplicates, and returns their number.
func (s *eventFuzzer) replaceTree() (eventCount int) {
	tree := s.generateTree()
	if s.IntN(2) == 0 && len(s.quotas) > 0 { // A small edit instead.
		tree = nil
		for _, name := range slices.Sorted(maps.Keys(s.quotas)) {
			tree = append(tree, s.quotas[name])
		}
		i := s.IntN(len(tree))
		tree[i] = tree[i].DeepCopy()
		tree[i].Spec.Max["gpu"] = parseResources(countGPUs(tree[i].Spec.Min) + s.IntN(40))["gpu"]
	}
	old := maps.Clone(s.quotas)
	clear(s.quotas)
	for _, q := range tree {
		s.quotas[q.Name] = q
	}
	for _, i := range s.Perm(2 * s.groupCount) {
		name := fmt.Sprint("g", i/2)
		previous, q := old[name], s.quotas[name]
		if i%2 == 0 && previous != nil && (q == nil || q.Namespace != previous.Namespace) {
			s.RemoveQuota(previous.Namespace, name)
		} else if q == nil {
			s.RemoveQuota("quotas", name)
		} else if err := s.SetQuota(q); err != nil {
			require.ErrorIs(s.t, err, quota.ErrConflict)
		}
		s.applyPodEvent()
	}
	require.NoError(s.t, s.Conflicts())
	return 4 * s.groupCount
}

func (s *eventFuzzer) applyPodEvent() {
	name := fmt.Sprint("p", s.IntN(s.podCount))
	uid := types.UID(name)
	switch old, kind := s.pods[uid], s.IntN(10); {
	case kind == 0:
		s.RemovePod(uid)
		delete(s.pods, uid)
		delete(s.reserved, uid)
	case kind == 1 && old != nil:
		s.Reserve(s.preparePod(old))
		s.reserved[uid] = old.Spec.NodeName == ""
	case kind == 2 && old != nil:
		s.Release(s.preparePod(old))
		delete(s.reserved, uid)
	case kind == 3 && old != nil:
		s.setPod(old)
	default:
		p := newPod(name, s.pickGroupName(), fmt.Sprintf("gpu=%d nic=%d", s.IntN(8), s.IntN(3)), withPriority(s.Int32N(3)))
		for _, option := range []podOption{setBound, setBound, setNonPreemptible, func(p *corev1.Pod) { p.Namespace, p.Labels[quota.LabelName] = s.pickGroupName(), "" }} {
			if s.IntN(4) == 0 {
				option(p)
			}
		}
		if p.Spec.NodeName != "" {
			p.Spec.NodeName = fmt.Sprint("n", s.IntN(4))
		} else if s.IntN(8) == 0 {
			setGated(p)
		}
		s.setPod(p)
	}
}

func (s *eventFuzzer) setPod(p *corev1.Pod) {
	require.NoError(s.t, s.SetPod(p))
	s.pods[p.UID] = p
	if p.Spec.NodeName != "" {
		delete(s.reserved, p.UID)
	}
}

func (s *eventFuzzer) applyRandomEvent() (eventCount int) {
	switch name, kind := fmt.Sprint("n", s.IntN(4)), s.IntN(10*s.groupCount); {
	case kind < 3:
		return s.replaceTree()
	case kind < 6:
		s.RemoveNode(name)
		delete(s.nodes, name)
	case kind < 15:
		s.nodes[name] = newNode(name, fmt.Sprintf("gpu=%d nic=%d", s.IntN(s.podCount), s.IntN(s.podCount/3)))
		s.nodes[name].Spec.Unschedulable = s.IntN(4) == 0
		require.NoError(s.t, s.SetNode(s.nodes[name]))
	default:
		s.applyPodEvent()
	}
	return 1
}

// checkAgainstReference compares the ledger with the reference model, and checks
// the model's invariants.
func (s *eventFuzzer) checkAgainstReference() {
	for _, resource := range fuzzedResourceNames {
		accountsByGroup := s.computeAccountsByGroup(resource)
		for name, g := range accountsByGroup {
			status := s.getStatus(name)
			if actual := getAmount(status.Runtime, resource); actual != g.runtimeQuota {
				s.t.Fatalf("%s has a runtime of %d %s, expected %d", name, actual, resource, g.runtimeQuota)
			}
			if s.scalesMin && !s.guaranteesUsage {
				checkChildRuntimeQuotaInvariants(s.t, g)
			}
			actual := [...]int64{getAmount(status.Used, resource), getAmount(status.ChildRequest, resource), getAmount(status.ProtectedUsed, resource), getAmount(status.ScaledMin, resource)}
			if expected := [...]int64{g.used, g.unclampedDemand, g.nonPreemptibleUsed, g.scaledMin}; name != quota.RootGroup && actual != expected {
				s.t.Fatalf("%s has %v of %s, expected %v", name, actual, resource, expected)
			}
		}
	}
}

func checkChildRuntimeQuotaInvariants(t testing.TB, parent *referenceGroupAccount) {
	var runtimeQuotaSum, demandSum int64
	areAllWeightsPositive := true
	for _, g := range parent.children {
		if g.runtimeQuota < min(g.demand, g.scaledMin) || g.runtimeQuota > g.demand || g.demand > g.max {
			t.Fatalf("out of bounds: %+v", g)
		}
		runtimeQuotaSum = runtimeQuotaSum + g.runtimeQuota
		demandSum = demandSum + g.demand
		areAllWeightsPositive = areAllWeightsPositive && g.weight > 0
	}
	if runtimeQuotaSum > parent.runtimeQuota || areAllWeightsPositive && runtimeQuotaSum != min(parent.runtimeQuota, demandSum) {
		t.Fatalf("the children of %q get %d of %d, with a demand of %d", parent.name, runtimeQuotaSum, parent.runtimeQuota, demandSum)
	}
}

func TestRandomEventSequencesMatchTheReference(t *testing.T) {
	for seed := range uint64(40) {
		s := newEventFuzzer(t, seed, 12, 40)
		s.replaceTree()
		for range 300 {
			s.applyRandomEvent()
			if s.IntN(8) == 0 {
				s.checkAgainstReference()
			}
		}
	}
}

func TestManySiblingsMatchTheReference(t *testing.T) {
	for seed := range uint64(24) {
		s := newEventFuzzer(t, 4*seed, 0, 0)
		maxWeight := []int64{1, 3, 1000, 1 << 40, 1 << 56, 1 << 62}[seed%6]
		for i := range 300 {
			name := fmt.Sprint("g", i)
			s.quotas[name] = newQuota(name, s.IntN(20), 20+s.IntN(999), withWeight(int(1+s.Int64N(maxWeight))))
			s.setQuotas(s.quotas[name])
			s.setPod(newPod(name, name, s.IntN(500)))
		}
		s.nodes["n"] = newNode("n", s.IntN(60_000))
		require.NoError(t, s.SetNode(s.nodes["n"]))
		s.checkAgainstReference()
	}
}

func TestForksAreIndependent(t *testing.T) {
	for seed := range uint64(10) {
		s := newEventFuzzer(t, seed, 12, 40)
		for range 10 {
			s.replaceTree()
			fork, forkModel := *s, *s.referenceModel
			forkModel.quotas = maps.Clone(forkModel.quotas)
			forkModel.nodes = maps.Clone(forkModel.nodes)
			forkModel.pods = maps.Clone(forkModel.pods)
			forkModel.reserved = maps.Clone(forkModel.reserved)
			fork.Ledger, fork.referenceModel = s.Fork(), &forkModel
			for range 30 {
				s.applyRandomEvent()
				fork.applyRandomEvent()
			}
			s.checkAgainstReference()
			fork.checkAgainstReference()
		}
	}
}

func TestChurn(t *testing.T) {
	s := newEventFuzzer(t, 0, 100, 3000)
	probe := s.preparePod(newPod("probe", "g1", 1))
	initialHeap := churn.MeasureLiveHeap()

	admitProbe := func(int) { s.Admit(probe); s.Status("g2") }
	revokePods := func(int) { s.Fork().Reserve(probe); s.Revoke(startTime, noDisruptionConstraints) }
	appliedEventCount := s.replaceTree()
	for event := range churn.IterateEventsWithReaders(t, 20_000, admitProbe, revokePods) {
		if event == appliedEventCount {
			appliedEventCount += s.applyRandomEvent()
		}
	}
	s.checkAgainstReference()

	for name, q := range s.quotas {
		s.RemoveQuota(q.Namespace, name)
	}
	for uid := range s.pods {
		s.RemovePod(uid)
	}
	for name := range s.nodes {
		s.RemoveNode(name)
	}
	s.referenceModel = nil
	require.Empty(t, s.getStatus(quota.RootGroup).Runtime)
	require.Zero(t, countGPUs(s.getStatus(quota.DefaultGroup).Request))
	initialHeap.AssertGrowthBelow(t, 64<<10, s)
}
