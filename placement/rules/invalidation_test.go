package rules

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

func TestGroupEventsKeepCachedResults(t *testing.T) {
	isInvalidatedBy := func(c *placement.Cluster, change func()) bool {
		var tracker placement.ChangeTracker
		tracker.Update(c, func(int, *placement.Node) {})
		change()
		return tracker.Update(c, func(int, *placement.Node) {})
	}
	const fields = "metadata: {namespace: ns, name: g}, spec: {schedulingPolicy: {gang: {minCount: 2}}"
	native := placetest.DecodeObject[schedulingv1beta1.PodGroup](fields + "}")
	withClaims := placetest.DecodeObject[schedulingv1beta1.PodGroup](fields + ", resourceClaims: [{name: gpu, resourceClaimName: c}]}")
	c := newTestCluster(t, "", placetest.NewNode("a", "cpu=4"))
	for _, group := range []runtime.Object{native, &gang.PodGroup{Namespace: "ns", Name: "other", Spec: gang.PodGroupSpec{MinMember: 2}}} {
		assert.False(t, isInvalidatedBy(c, func() { require.NoError(t, c.Set(group)) }))
		assert.False(t, isInvalidatedBy(c, func() { c.Remove(group) }))
	}
	assert.True(t, isInvalidatedBy(c, func() { require.NoError(t, c.Set(withClaims)) }))
	assert.True(t, isInvalidatedBy(c, func() { c.Remove(native) }), "the stored group has claims")

	registry := NewRegistry(featuregate.Default())
	require.NoError(t, registry.RegisterRule(placement.Definition{Name: "Custom", New: newPortsRule}))
	profile, err := registry.Compile(placement.Selection{Predicates: []string{coschedulingName, "Custom"}})
	require.NoError(t, err)
	c, err = placement.NewCluster(profile)
	require.NoError(t, err)
	assert.True(t, isInvalidatedBy(c, func() { require.NoError(t, c.Set(native)) }), "a custom rule may read groups")
}

func TestCachedSlotsDoNotChangeSuccessiveGangPlacements(t *testing.T) {
	placeGangs := func(noCache bool) (lines []string, placedCount int) {
		c, random := newTestCluster(t, ""), placetest.NewRandomObjectGenerator(2)
		for i := range 40 {
			require.NoError(t, c.Set(placetest.NewNode(fmt.Sprint("n", i), "cpu=8", fmt.Sprint("rack=r", i/5))))
		}
		s := placement.NewSimulator(c)
		for i := range 60 {
			size, app := 2+random.IntN(5), random.PickName("a", 3)
			require.NoError(t, c.Set(placetest.DecodeObject[schedulingv1beta1.PodGroup](fmt.Sprintf(
				"metadata: {namespace: ns, name: g%d}, spec: {schedulingPolicy: {gang: {minCount: %d}}, schedulingConstraints: {topology: [{key: rack}]}}", i, size))))
			spec := fmt.Sprintf("schedulingGroup: {podGroupName: g%d}", i)
			if random.IntN(4) > 0 {
				spec += ", affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: " + app + "}}}]}}"
			}
			var pods []*corev1.Pod
			for j := range size {
				pods = append(pods, placetest.NewPod(fmt.Sprint("p", i, "-", j), "cpu=2", placetest.WithLabels("app="+app), placetest.WithSpec(spec)))
			}
			outcome := s.Place(t.Context(), pods, placement.Options{NoCache: noCache})
			for _, result := range outcome.Results {
				require.NoError(t, result.Err)
				lines = append(lines, fmt.Sprint(result.Pod.Name, " ", result.Node, result.Refusal))
			}
			if outcome.AllPlaced() {
				placedCount++
			}
		}
		return lines, placedCount
	}
	expected, placedCount := placeGangs(true)
	actual, _ := placeGangs(false)
	require.Equal(t, expected, actual)
	require.InDelta(t, 30, placedCount, 20, "some gangs fit and some do not")
}

func TestFreeCapacityCacheFollowsForks(t *testing.T) {
	clusters := []*placement.Cluster{newTestCluster(t, "")}
	cache := freeCapacityCache{}
	random := placetest.NewRandomObjectGenerator(1)
	for step := range 600 {
		c := clusters[random.IntN(len(clusters))]
		node := placetest.NewNode(random.PickName("n", 150), fmt.Sprint("cpu=", 4+random.IntN(8)))
		switch random.IntN(5) {
		case 0:
			c.Remove(node)
		case 1:
			require.NoError(t, c.Set(placetest.NewPod(random.PickName("p", 50), "cpu=1", placetest.WithNodeName(node.Name))))
		default:
			require.NoError(t, c.Set(node))
		}
		if step%200 == 199 {
			clusters = append(clusters, c.Fork())
		}
		differenceByNodeIndex := slices.Clone(cache.getAmounts(c, freeAmountsKey{resource: corev1.ResourceCPU}))
		for node := range c.Nodes() {
			differenceByNodeIndex[node.Index()] -= node.CPU().Free()
		}
		require.Equal(t, make([]int64, len(differenceByNodeIndex)), differenceByNodeIndex, "step %d", step)
	}
}

// describeReservedDevices returns, for each reservation, the pool name of each device, or its error.
func describeReservedDevices(t *testing.T, c *placement.Cluster) map[string]string {
	rule, descriptions := getClaimsRule(t, c), map[string]string{}
	rule.refreshReservationPlaceholderClaims(c)
	for name, state := range rule.claimStateByReservation.All() {
		var pools []string
		for _, claim := range state.placeholderClaims {
			for result := range iterateResultsWithClassNames(claim) {
				pools = append(pools, result.Pool)
			}
		}
		descriptions[name] = fmt.Sprint(pools)
		if state.placeholderAllocationErr != nil {
			descriptions[name] = state.placeholderAllocationErr.Error()
			require.Contains(t, rule.listReservationsLackingDevices(), name)
		}
	}
	return descriptions
}

func TestReservationIndexFindsAllStaleReservations(t *testing.T) {
	seenDescriptions := map[string]bool{}
	for seed := range uint64(6) {
		_, template := newClaimReservation("r", "", formatExactRequestClaimSpec("h100", 2))
		s := newDeviceSimulator(t, "", template, newClaimTemplate(formatExactRequestClaimSpec("h100", 1)),
			newGPUModelSlice("n0", "h100"), newGPUModelSlice("n1", "h100"), newGPUModelSlice("n2", "h100"))
		c, random := s.Cluster(), placetest.NewRandomObjectGenerator(seed)
		for step := range 150 {
			node := random.PickName("n", 3)
			claimReservation, _ := newClaimReservation("r", node, formatExactRequestClaimSpec("h100", 2))
			claimReservation.Name, claimReservation.Spec.AllocateOnce = "on-"+node, new(random.IntN(3) == 0)
			owner := placetest.NewPod(random.PickName("owner", 4), "", withClaimTemplate, withReservationOwnerLabels)
			obj := []runtime.Object{
				claimReservation, owner, newGPUModelSlice(node, strings.Repeat("h100 ", 1+random.IntN(4))),
				newAllocatedClaim("foreign-"+node, "h100", node, random.PickName("d", 2)),
			}[random.IntN(4)]
			s.Fork()
			switch {
			case random.IntN(4) == 0:
				c.Remove(obj)
			case obj == runtime.Object(owner):
				require.NoError(t, s.Place(t.Context(), []*corev1.Pod{owner}, placement.Options{}).Results[0].Err)
			default:
				if claim, isClaim := obj.(*resourceapi.ResourceClaim); isClaim {
					c.Remove(claim) // status.allocation is immutable
				}
				require.NoError(t, c.Set(obj))
			}
			require.NoError(t, []func() error{s.Revert, s.Commit, s.Commit, s.Commit}[random.IntN(4)]())
			reference := c.Fork()
			getClaimsRule(t, reference).placeholderInvalidationEpoch++ // It allocates all placeholders again.
			actual := describeReservedDevices(t, c)
			require.Equal(t, describeReservedDevices(t, reference), actual, "seed %d, step %d", seed, step)
			seenDescriptions[actual["on-n0"]] = true
		}
	}
	for _, description := range []string{"[]", "[n0]", "[n0 n0]", "node n0 has too few free devices"} {
		assert.True(t, seenDescriptions[description], description)
	}
}

func TestPlacedReservationInvalidatesOnlyItsNode(t *testing.T) {
	pending := placetest.DecodeObject[reservation.Reservation]("metadata: {name: r}, spec: {owners: [{labelSelector: {matchLabels: {app: a}}}], " +
		"template: {spec: {nodeName: b, containers: [{name: c, resources: {requests: {cpu: 1}}}]}}}")
	c := newTestCluster(t, "", placetest.NewNode("a", "cpu=4"), placetest.NewNode("b", "cpu=4"), pending)
	simulator := placement.NewSimulator(c)
	var tracker placement.ChangeTracker
	tracker.Update(simulator.Cluster(), func(int, *placement.Node) {})
	results := simulator.Place(t.Context(), nil, placement.Options{}).Results
	require.Len(t, results, 1)
	require.Equal(t, "b", results[0].Node)
	var changedNodeNames []string
	assert.False(t, tracker.Update(simulator.Cluster(), func(_ int, node *placement.Node) { changedNodeNames = append(changedNodeNames, node.Object.Name) }))
	assert.Equal(t, []string{"b"}, changedNodeNames)
}
