package quota_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/quota"
)

const claimTestMaxGPUs = 12

var claimTestGroups = []string{"a", "b", "work/limit", quota.DefaultGroup}

// A claimFuzzer sends random events about pods, claims, quotas and capacity to a
// ledger, and records the latest objects.
type claimFuzzer struct {
	testLedger
	rng            *rand.Rand
	quotas         map[string]*quota.ElasticQuota // by group name
	pods           map[types.UID]*corev1.Pod
	claims         map[string]quota.Claim
	capacityGPUs   int64
	isNodeCordoned bool
}

func newClaimFuzzer(t *testing.T, seed uint64) *claimFuzzer {
	return &claimFuzzer{
		testLedger: newEmptyLedger(t, ledgerArgs{DefaultQuotaGroupMax: parseResources(999)}), rng: rand.New(rand.NewPCG(seed, 3)),
		quotas: map[string]*quota.ElasticQuota{}, pods: map[types.UID]*corev1.Pod{}, claims: map[string]quota.Claim{},
	}
}

func (f *claimFuzzer) pickName(prefix string) string { return fmt.Sprint(prefix, f.rng.IntN(6)) }

func (f *claimFuzzer) pickGroupLabel() string { return []string{"", "a", "a", "b"}[f.rng.IntN(4)] }

func (f *claimFuzzer) generateCharge() quota.Charge {
	charge := quota.Charge{Amounts: quota.Amounts{"gpu": f.rng.Int64N(4)}}
	if f.rng.IntN(2) == 0 {
		charge.OncePerSharedDevice = map[string]quota.Amounts{fmt.Sprint("device", f.rng.IntN(2)): {"gpu": 3}}
	}
	return charge
}

func (f *claimFuzzer) generateClaim(name string) quota.Claim {
	claim := quota.Claim{ID: newClaimID(name), Allocated: f.rng.IntN(3) > 0, Node: "node", Charge: f.generateCharge()}
	if f.rng.IntN(4) == 0 {
		claim.Group = f.pickGroupLabel()
	}
	for _, i := range f.rng.Perm(6)[:f.rng.IntN(3)] {
		claim.Consumers = append(claim.Consumers, types.UID(fmt.Sprint("p", i)))
	}
	return claim
}

func (f *claimFuzzer) generatePod(name string) *corev1.Pod {
	pod := newPod(name, f.pickGroupLabel(), f.rng.IntN(2), withClaim(f.pickName("c")))
	for _, option := range []podOption{setBound, setBound, setGated, setNonPreemptible, setTerminating, setSucceeded, withClaim(f.pickName("c"))} {
		if f.rng.IntN(5) == 0 {
			option(pod)
		}
	}
	return pod
}

func (f *claimFuzzer) setNodeAndCapacity(c testLedger) {
	node := newNode("node", "")
	node.Spec.Unschedulable = f.isNodeCordoned
	require.NoError(f.t, c.SetNode(node))
	require.NoError(f.t, c.SetCapacity(quota.Capacity{Name: "pool", Node: "node", Amounts: quota.Amounts{"gpu": f.capacityGPUs}}))
}

func (f *claimFuzzer) toggleQuota() {
	q := []*quota.ElasticQuota{
		newQuota("a", 2, claimTestMaxGPUs), newQuota("b", 2, claimTestMaxGPUs), newQuota("limit", 0, claimTestMaxGPUs, asNamespaceQuota("work")),
	}[f.rng.IntN(3)]
	if name := quota.GetGroupName(q); f.quotas[name] == nil {
		f.quotas[name] = q
		f.setQuotas(q)
	} else {
		delete(f.quotas, name)
		f.RemoveQuota(q.Namespace, q.Name)
	}
}

func (f *claimFuzzer) applyRandomEvent() {
	uid, claimName := types.UID(f.pickName("p")), f.pickName("c")
	switch kind := f.rng.IntN(20); {
	case kind < 2:
		f.toggleQuota()
	case kind < 3:
		f.capacityGPUs, f.isNodeCordoned = f.rng.Int64N(40), f.rng.IntN(3) == 0
		f.setNodeAndCapacity(f.testLedger)
	case kind < 5:
		delete(f.pods, uid)
		f.RemovePod(uid)
	case kind < 7:
		delete(f.claims, claimName)
		f.RemoveClaim(newClaimID(claimName))
	case kind < 12:
		f.claims[claimName] = f.generateClaim(claimName)
		f.setClaims(f.claims[claimName])
	case kind < 17:
		f.pods[uid] = f.generatePod(string(uid))
		require.NoError(f.t, f.SetPod(f.pods[uid]))
	default:
		f.checkQueriesLeaveStatusesUnchanged(f.generatePod("query"), f.generateClaim(claimName))
	}
}

func (f *claimFuzzer) checkQueriesLeaveStatusesUnchanged(pod *corev1.Pod, claim quota.Claim) {
	pod.Spec.NodeName = ""
	before, prepared := f.snapshotStatuses(claimTestGroups...), f.preparePod(pod)
	f.Admit(prepared)
	f.GetHeadroom(prepared)
	if !f.tryReserve(prepared, claim).Refused() {
		f.Release(prepared)
	}
	require.Equal(f.t, before, f.snapshotStatuses(claimTestGroups...))
}

func (f *claimFuzzer) resolveGroup(label string) string {
	switch {
	case f.quotas["work/limit"] != nil:
		return "work/limit"
	case f.quotas[label] != nil:
		return label
	}
	return quota.DefaultGroup
}

// computeReferenceUsage is the reference implementation of the usage of each group. The key
// "" has the usage of the node.
func (f *claimFuzzer) computeReferenceUsage() map[string]int64 {
	used, chargedDevices := map[string]int64{}, map[[2]string]bool{}
	for _, pod := range f.pods {
		if pod.Spec.NodeName != "" && pod.Status.Phase != corev1.PodSucceeded {
			used[f.resolveGroup(pod.Labels[quota.LabelName])] += int64(countPodGPUs(pod))
			used[""] += int64(countPodGPUs(pod))
		}
	}
	for _, claim := range f.claims {
		if !claim.Allocated {
			continue
		}
		label := claim.Group
		if len(claim.Consumers) > 0 && f.pods[claim.Consumers[0]] != nil {
			label = cmp.Or(label, f.pods[claim.Consumers[0]].Labels[quota.LabelName])
		}
		for _, scope := range []string{f.resolveGroup(label), ""} {
			used[scope] += claim.Charge.Amounts["gpu"]
			for device, amounts := range claim.Charge.OncePerSharedDevice {
				if key := [2]string{scope, device}; !chargedDevices[key] {
					chargedDevices[key] = true
					used[scope] += amounts["gpu"]
				}
			}
		}
	}
	return used
}

func (f *claimFuzzer) checkUsageAgainstReference() {
	expected := f.computeReferenceUsage()
	for _, group := range claimTestGroups {
		status, _ := f.Status(group)
		require.Equal(f.t, expected[group], getAmount(status.Used, "gpu"), group)
	}
	total := f.capacityGPUs
	if f.isNodeCordoned {
		total = min(total, expected[""])
	}
	require.Equal(f.t, max(total-expected[quota.DefaultGroup], 0), getAmount(f.getStatus(quota.RootGroup).Runtime, "gpu"), "cluster total")
}

// rebuildLedger returns a new ledger that got the latest objects twice, in random order.
func (f *claimFuzzer) rebuildLedger() testLedger {
	rebuilt := newEmptyLedger(f.t, ledgerArgs{DefaultQuotaGroupMax: parseResources(999)})
	events := []func(){func() { f.setNodeAndCapacity(rebuilt) }}
	for _, name := range slices.Sorted(maps.Keys(f.quotas)) {
		events = append(events, func() { rebuilt.setQuotas(f.quotas[name]) })
	}
	for _, uid := range slices.Sorted(maps.Keys(f.pods)) {
		events = append(events, func() { require.NoError(f.t, rebuilt.SetPod(f.pods[uid])) })
	}
	for _, name := range slices.Sorted(maps.Keys(f.claims)) {
		events = append(events, func() { rebuilt.setClaims(f.claims[name]) })
	}
	for _, i := range f.rng.Perm(2 * len(events)) {
		events[i/2]()
	}
	return rebuilt
}

func (f *claimFuzzer) checkRemovalLeavesNoRecords(ledger *quota.Ledger) {
	for _, q := range f.quotas {
		ledger.RemoveQuota(q.Namespace, q.Name)
	}
	for uid := range f.pods {
		ledger.RemovePod(uid)
	}
	for name := range f.claims {
		ledger.RemoveClaim(newClaimID(name))
	}
	ledger.RemoveCapacity("pool")
	ledger.RemoveNode("node")
	require.Zero(f.t, ledger.CountRecords())
}

func TestUsageEqualsARecountForAnyEventOrder(t *testing.T) {
	for seed := range uint64(30) {
		f := newClaimFuzzer(t, seed)
		for i := range 200 {
			f.applyRandomEvent()
			if i%20 == 0 {
				f.checkRemovalLeavesNoRecords(f.Fork())
				require.Equal(t, f.rebuildLedger().snapshotStatuses(claimTestGroups...), f.snapshotStatuses(claimTestGroups...))
			}
			f.checkUsageAgainstReference()
		}
	}
}

// Each pod is scheduled with a random charge, which is written to its claim unless
// the scheduler restarts first.
func TestTryReserveNeverExceedsMaxAcrossRestarts(t *testing.T) {
	podCountByFitResult := map[bool]int{}
	for seed := range uint64(30) {
		f := newClaimFuzzer(t, seed)
		f.capacityGPUs = 99
		f.quotas = map[string]*quota.ElasticQuota{"a": newQuota("a", 0, claimTestMaxGPUs), "b": newQuota("b", 0, claimTestMaxGPUs)}
		f.testLedger = f.rebuildLedger()
		for i := range 30 {
			name, group := fmt.Sprint(i), claimTestGroups[f.rng.IntN(2)]
			uid := types.UID(name)
			f.pods[uid], f.claims[name] = newPod(name, group, "", withClaim(name)), newPendingClaim(name, 0, 6)
			pod := f.setClaims(f.claims[name]).addPod(name, group, "", withClaim(name))

			pending := f.claims[name]
			allocated := quota.Claim{ID: pending.ID, Allocated: true, Consumers: []types.UID{uid}, Charge: f.generateCharge()}
			f.claims[name] = allocated
			fits := f.computeReferenceUsage()[group] <= claimTestMaxGPUs
			require.Equal(t, fits, !f.tryReserve(pod, allocated).Refused())
			podCountByFitResult[fits]++

			shouldRestart := f.rng.IntN(4) == 0
			if !fits || shouldRestart {
				f.claims[name] = pending
			}
			f.setClaims(f.claims[name])
			if shouldRestart {
				f.testLedger = f.rebuildLedger()
			}
			f.checkUsageAgainstReference()
			require.LessOrEqual(t, countGPUs(f.getStatus(group).Used), claimTestMaxGPUs)
		}
	}
	require.Greater(t, min(podCountByFitResult[true], podCountByFitResult[false]), 100, "the events reach both results")
}
