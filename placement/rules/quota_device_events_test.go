package rules

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/reservation"
)

func newNamedClaim(name, spec string) *resourceapi.ResourceClaim {
	return placetest.DecodeObject[resourceapi.ResourceClaim]("metadata: {namespace: ns, name: " + name + "}, spec: {" + spec + "}")
}

// newAllocatedClaim returns a claim that has one device of class in pool.
func newAllocatedClaim(name, class, pool, device string) *resourceapi.ResourceClaim {
	claim := newNamedClaim(name, formatExactRequestClaimSpec(class, 1))
	claim.Status.Allocation = placetest.DecodeObject[resourceapi.AllocationResult](
		fmt.Sprintf("devices: {results: [{request: gpu, driver: example.com, pool: '%s', device: %s}]}", pool, device))
	return claim
}

func getClaimsRule(t *testing.T, c *placement.Cluster) *claimsRule {
	rule, ok := placement.RuleOf[*claimsRule](c)
	require.True(t, ok)
	return rule
}

// addClaimPodAndPrepareAttempt adds a pod with the claim template to c, and prepares its attempt.
func addClaimPodAndPrepareAttempt(t *testing.T, c *placement.Cluster, name string) *placement.Attempt {
	pod := placetest.NewPod(name, "", withClaimTemplate)
	require.NoError(t, c.Set(pod))
	attempt, err := c.Prepare(t.Context(), pod)
	require.NoError(t, err)
	return attempt
}

func TestReserveChecksTheQuotaAgain(t *testing.T) {
	c := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1"), newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1))).Cluster()
	first, second := addClaimPodAndPrepareAttempt(t, c, "p"), addClaimPodAndPrepareAttempt(t, c, "q")
	_, rejection := second.Reserve(c.Node("a"))
	require.False(t, rejection.Refused())
	_, rejection = first.Reserve(c.Node("a"))
	assert.Equal(t, "OverLimit", rejection.Code)
}

func TestChargeSurvivesASliceThatIsRemovedBeforeTheNextRead(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "memory.deviceclass/a100=80Gi"), newClaimTemplate(formatExactRequestClaimSpec("a100", 1)),
		newDeviceSlice("a", "{name: d, attributes: {model: {string: a100}}, capacity: {memory: {value: 40Gi}}}"))
	require.Equal(t, []string{"a"}, placeNamedPods(t, s, "p", "", withClaimTemplate))
	s.Cluster().Remove(&resourceapi.ResourceSlice{Name: "a"})
	assert.EqualValues(t, 40<<30, getUsedQuotaAmount(t, s, "memory.deviceclass/a100"))
}

func TestChargeIsCompletedWhenItsDeviceIsPublished(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "memory.deviceclass/a100=80Gi"), newAllocatedClaim("c", "a100", "a", "d"))
	assert.Zero(t, getUsedQuotaAmount(t, s, "memory.deviceclass/a100"))
	require.NoError(t, s.Cluster().Set(newDeviceSlice("a", "{name: d, attributes: {model: {string: a100}}, capacity: {memory: {value: 40Gi}}}")))
	assert.EqualValues(t, 40<<30, getUsedQuotaAmount(t, s, "memory.deviceclass/a100"))
}

func TestDemandFollowsRemovedNodesAndSharedPools(t *testing.T) {
	objects := []runtime.Object{newDeviceQuota("ns", "", "deviceclass/h100=99"), newClaimTemplate(formatExactRequestClaimSpec("h100", 0))}
	deviceCounts := []int{4, 1, 2, 1, 1, 4, 1, 1, 3}
	for i, count := range deviceCounts {
		objects = append(objects, newGPUModelSlice(fmt.Sprint("n", i), strings.Repeat("h100 ", count)))
	}
	c := newDeviceSimulator(t, "", objects...).Cluster()
	require.NoError(t, c.Set(placetest.NewPod("p", "", withClaimTemplate)))
	getDemand := func() int64 { return getAmount(getQuotaStatus(t, c, "ns").ChildRequest, "deviceclass/h100") }
	for i, expected := range []int64{4, 4, 4, 4, 4, 4, 3, 3} {
		assert.Equal(t, expected, getDemand(), "%d slices are removed", i)
		c.Remove(&resourceapi.ResourceSlice{Name: fmt.Sprint("n", i)})
	}
	for _, step := range []struct {
		model    string
		expected int64
	}{{"a100", 3}, {"h100", 4}, {"a100", 3}} {
		require.NoError(t, c.Set(newSingleGPUSlice("rack", "allNodes: true", step.model)))
		assert.Equal(t, step.expected, getDemand())
	}
}

func TestResourceQuotaLimitsOnlyClaimsWithoutCreationTimestamp(t *testing.T) {
	for creationTime, expectedPlacedCount := range map[metav1.Time]int{{}: 2, metav1.NewTime(time.Unix(1, 0)): 3} {
		s := newDeviceSimulator(t, "", newGPUModelSlice("a", "h100 h100 h100"), &corev1.ResourceQuota{
			Namespace: "ns", Name: "q", Spec: corev1.ResourceQuotaSpec{Hard: placetest.ParseResources("h100.deviceclass.resource.k8s.io/devices=2")},
		})
		for _, name := range nonOwnerNames[:3] {
			claim := newNamedClaim(name, formatExactRequestClaimSpec("h100", 1))
			claim.CreationTimestamp = creationTime
			require.NoError(t, s.Cluster().Set(claim))
		}
		assert.Equal(t, expectedPlacedCount, placePodsAndRemovePending(t, s, nonOwnerNames[:3], "", func(pod *corev1.Pod) {
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &pod.Name}}
		}))
	}
}

func TestReservationWaitsWhileItLacksDevices(t *testing.T) {
	taintedSlice := newGPUModelSlice("a", "h100 h100")
	taintedSlice.Spec.Devices[1].Taints = []resourceapi.DeviceTaint{{Key: "broken", Effect: resourceapi.DeviceTaintEffectNoSchedule}}
	foreignClaim := newAllocatedClaim("foreign", "h100", "a", "d0")
	for name, makeDeviceUnavailable := range map[string]func(*placement.Cluster){
		"removed": func(c *placement.Cluster) { c.Remove(&resourceapi.ResourceSlice{Name: "a"}) },
		"tainted": func(c *placement.Cluster) { require.NoError(t, c.Set(taintedSlice)) },
		"taken":   func(c *placement.Cluster) { require.NoError(t, c.Set(foreignClaim)) },
	} {
		r, template := newClaimReservation("r", "a", formatExactRequestClaimSpec("h100", 2))
		s := newDeviceSimulator(t, "", r, template, newGPUModelSlice("a", "h100 h100"), newClaimTemplate(formatExactRequestClaimSpec("h100", 1)))
		c := s.Cluster()
		updatePhase := func() reservation.Phase {
			getClaimsRule(t, c).SyncClaims(c)
			source, _ := placement.RuleOf[reservationLedgerSource](c)
			observed := reservation.ExternalState{DeviceError: getClaimsRule(t, c).GetReservationDeviceError("r")}
			r = r.DeepCopy()
			r.Status = source.ReservationLedger().ComputeStatus(r, observed, time.Unix(1, 0))
			require.NoError(t, c.Set(r))
			assert.Equal(t, r.Status, source.ReservationLedger().ComputeStatus(r, observed, time.Unix(2, 0)), name)
			getClaimsRule(t, c).SyncClaims(c)
			return r.Status.Phase
		}
		require.Equal(t, reservation.PhaseAvailable, updatePhase(), name)
		makeDeviceUnavailable(c)
		assert.Equal(t, reservation.PhaseWaiting, updatePhase(), name)
		if name != "removed" {
			assert.Zero(t, placePodsAndRemovePending(t, s, nonOwnerNames, "", withClaimTemplate), name)
			assert.Equal(t, 1, placePodsAndRemovePending(t, s, ownerNames[:1], "", withClaimTemplate, withReservationOwnerLabels), name)
		}
		c.Remove(foreignClaim)
		require.NoError(t, c.Set(newGPUModelSlice("a", "h100 h100")))
		assert.Equal(t, reservation.PhaseAvailable, updatePhase(), name)
	}
}

func TestEventsOfOtherNodesKeepPlaceholderClaims(t *testing.T) {
	r, template := newClaimReservation("r", "a", formatExactRequestClaimSpec("h100", 1))
	c := newDeviceSimulator(t, "", r, template, newGPUModelSlice("a", "h100 h100"), newGPUModelSlice("b", "h100")).Cluster()
	setObjectsAndGetPlaceholder := func(objects ...runtime.Object) *resourceapi.ResourceClaim {
		for _, obj := range objects {
			require.NoError(t, c.Set(obj))
		}
		getClaimsRule(t, c).SyncClaims(c)
		state, _ := getClaimsRule(t, c).claimStateByReservation.Get("r")
		return state.placeholderClaims[0]
	}
	assert.Same(t, setObjectsAndGetPlaceholder(), setObjectsAndGetPlaceholder(newGPUModelSlice("b", "h100 h100"), newAllocatedClaim("remote", "h100", "b", "d0")))
	assert.Equal(t, "d1", setObjectsAndGetPlaceholder(newAllocatedClaim("local", "h100", "a", "d0")).Status.Allocation.Devices.Results[0].Device)
}

func TestOlderVersionOfALiveClaimIsIgnored(t *testing.T) {
	s := newDeviceSimulator(t, "", newDeviceQuota("ns", "", "deviceclass/h100=1"), newGPUModelSlice("a", "h100"))
	getClaimsRule(t, s.Cluster()).runsInLiveScheduler = true
	for _, event := range []struct {
		claim        *resourceapi.ResourceClaim
		version      string
		expectedUsed int64
	}{
		{newAllocatedClaim("c", "h100", "a", "d0"), "10", 1},
		{newNamedClaim("c", formatExactRequestClaimSpec("h100", 1)), "9", 1},
		{newNamedClaim("c", formatExactRequestClaimSpec("h100", 1)), "11", 0},
	} {
		event.claim.ResourceVersion = event.version
		require.NoError(t, s.Cluster().Set(event.claim))
		assert.Equal(t, event.expectedUsed, getUsedQuotaAmount(t, s, "deviceclass/h100"), event.version)
	}
}
