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
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

const oneGPUSpec = "devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, allocationMode: ExactCount, count: 1}}]}"

var (
	withClaimTemplate = placetest.WithSpec("resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]")
	withSharedClaim   = placetest.WithSpec("resourceClaims: [{name: gpu, resourceClaimName: common}]")
)

func newSingleGPUSlice(pool, nodeSelection, model string) *resourceapi.ResourceSlice {
	return placetest.DecodeObject[resourceapi.ResourceSlice](fmt.Sprintf(`metadata: {name: %s}, spec: {driver: example.com, %s,
		pool: {name: %[1]s, resourceSliceCount: 1}, devices: [{name: gpu0, attributes: {model: {string: %[3]s}}}]}`, pool, nodeSelection, model))
}

// newGPUSimulator returns a simulator with nodes a and b, which have one GPU each, and
// c, which has none.
func newGPUSimulator(t *testing.T, extraObjects ...runtime.Object) *placement.Simulator {
	return placement.NewSimulator(newTestCluster(t, "", append([]runtime.Object{
		placetest.NewNode("a", ""), placetest.NewNode("b", ""), placetest.NewNode("c", ""), newSingleGPUSlice("a", "nodeName: a", "old"), newSingleGPUSlice("b", "nodeName: b", "new"),
		placetest.DecodeObject[resourceapi.DeviceClass]("metadata: {name: gpu}, spec: {extendedResourceName: example.com/gpu}"),
		newClaimTemplate(oneGPUSpec), placetest.DecodeObject[resourceapi.ResourceClaim]("metadata: {namespace: ns, name: common}, spec: {" + oneGPUSpec + "}"),
	}, extraObjects...)...))
}

func newClaimTemplate(spec string) runtime.Object {
	return placetest.DecodeObject[resourceapi.ResourceClaimTemplate]("metadata: {namespace: ns, name: one}, spec: {spec: {" + spec + "}}")
}

// placeNamedPods places a pod for each of names, and returns its node, rejection or
// error.
func placeNamedPods(t *testing.T, s *placement.Simulator, names, requests string, options ...placetest.PodOption) (nodesOrFailures []string) {
	var pods []*corev1.Pod
	for name := range strings.FieldsSeq(names) {
		pods = append(pods, placetest.NewPod(name, requests, options...))
	}
	for _, r := range s.Place(t.Context(), pods, placement.Options{NoHints: true}).Results {
		switch {
		case r.Err != nil:
			nodesOrFailures = append(nodesOrFailures, r.Err.Error())
		case r.Refusal != nil:
			nodesOrFailures = append(nodesOrFailures, r.Refusal.String())
		default:
			nodesOrFailures = append(nodesOrFailures, r.Node)
		}
	}
	return nodesOrFailures
}

func TestTemplateGeneratesOneClaimPerPod(t *testing.T) {
	s := newGPUSimulator(t)
	s.Fork()
	actual := placeNamedPods(t, s, "p q r", "", withClaimTemplate)
	assert.Equal(t, []string{"a", "b"}, actual[:2])
	assert.Regexp(t, `^0/3 nodes fit: 3 node\(s\) could not allocate the claims \(on a, .*in use`, actual[2])

	s.Cluster().Remove(placetest.NewPod("q", ""))
	assert.Equal(t, []string{"b"}, placeNamedPods(t, s, "r", "", withClaimTemplate), "removing a pod frees its devices")
	require.NoError(t, s.Revert())
	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "s", "", withClaimTemplate))

	outcome, err := s.Drain(t.Context(), "a", placement.Options{ForceDrain: true})
	require.NoError(t, err)
	claim := outcome.Results[0].Written[0].(*resourceapi.ResourceClaim)
	assert.Equal(t, "b", claim.Status.Allocation.Devices.Results[0].Pool)
	assert.Equal(t, "s", claim.Status.ReservedFor[0].Name)
}

func TestSharedClaimRestrictsNodes(t *testing.T) {
	s := newGPUSimulator(t)
	assert.Equal(t, []string{"a", "a"}, placeNamedPods(t, s, "p q", "", withSharedClaim))
	assert.Equal(t, []string{"b"}, placeNamedPods(t, s, "own", "", withClaimTemplate))
	s.Cluster().Remove(placetest.NewPod("p", ""))
	assert.Contains(t, placeNamedPods(t, s, "late", "", withClaimTemplate)[0], "0/3 nodes fit")
	s.Cluster().Remove(placetest.NewPod("q", ""))
	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "late", "", withClaimTemplate))
}

func TestReleaseAssumedClaim(t *testing.T) {
	s := newGPUSimulator(t)
	c := s.Cluster()
	var attempts []*placement.Attempt
	for _, name := range []string{"p", "q"} {
		a, err := c.Prepare(t.Context(), placetest.NewPod(name, "", withSharedClaim))
		require.NoError(t, err)
		_, rejection := a.Reserve(c.Node("a"))
		require.False(t, rejection.Refused(), rejection)
		attempts = append(attempts, a)
	}
	attempts[0].Release()
	assert.Equal(t, []string{"b"}, placeNamedPods(t, s, "r", "", withClaimTemplate), "the claim is still reserved for the second pod")
	attempts[1].Release()
	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "s", "", withClaimTemplate))
}

func TestPodsAreEvictedForTheirDevices(t *testing.T) {
	s := newGPUSimulator(t, placetest.NewNode("a", "cpu=4"), placetest.NewNode("b", "cpu=4"))
	require.Equal(t, []string{"a", "a"}, placeNamedPods(t, s, "sharer1 sharer2", "", withSharedClaim, placetest.WithPriority(2)))
	require.Equal(t, []string{"b"}, placeNamedPods(t, s, "holder", "cpu=1", withClaimTemplate, placetest.WithPriority(3)))
	require.Equal(t, []string{"b"}, placeNamedPods(t, s, "idle", "cpu=2", placetest.WithNodeName("b")))
	listVictimsAndNode := func(requests string, priority int32) (actual []string) {
		s.Fork()
		defer func() { require.NoError(t, s.Revert()) }()
		preemptor := placetest.NewPod("urgent", requests, withClaimTemplate, placetest.WithPriority(priority))
		result := s.Place(t.Context(), []*corev1.Pod{preemptor}, placement.Options{Preempt: true, NoHints: true}).Results[0]
		require.NoError(t, result.Err)
		for _, victim := range result.Victims {
			actual = append(actual, victim.Name)
		}
		return append(actual, "on "+result.Node)
	}
	assert.Equal(t, []string{"on "}, listVictimsAndNode("", 2), "all consumers have equal priority")
	assert.Equal(t, []string{"sharer1", "sharer2", "on a"}, listVictimsAndNode("", 9), "a shared claim is freed only with all its pods")

	require.Equal(t, []string{"a"}, placeNamedPods(t, s, "vital", "", withSharedClaim, placetest.WithPriority(10)))
	assert.Equal(t, []string{"holder", "on b"}, listVictimsAndNode("", 9), "a pod without devices is reprieved")
	assert.Equal(t, []string{"holder", "idle", "on b"}, listVictimsAndNode("cpu=3", 9), "unless its cpu is needed")
}

func TestRemovingPendingPodDeallocatesClaim(t *testing.T) {
	s := newGPUSimulator(t)
	s.Fork()
	claim := s.Place(t.Context(), []*corev1.Pod{placetest.NewPod("waiting", "", withSharedClaim)}, placement.Options{}).Results[0].Written[0]
	require.NoError(t, s.Revert())
	finished := placetest.NewPod("waiting", "", withSharedClaim)
	finished.Status.Phase = corev1.PodFailed
	for name, endPod := range map[string]func(*placement.Cluster){
		"removed":  func(c *placement.Cluster) { c.Remove(finished) },
		"finished": func(c *placement.Cluster) { require.NoError(t, c.Set(finished)) },
	} {
		s := newGPUSimulator(t, claim, placetest.NewPod("waiting", "", withSharedClaim))
		require.Equal(t, "b", placeNamedPods(t, s, "p q", "", withClaimTemplate)[0])
		endPod(s.Cluster())
		assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "q", "", withClaimTemplate), name)
	}

	_, err := s.Cluster().Load([]runtime.Object{finished, claim}, time.Time{})
	require.NoError(t, err)
	assert.Equal(t, []string{"a"}, placeNamedPods(t, s, "q", "", withClaimTemplate), "in whichever order they are loaded")
}

func TestAllNodesDeviceIsAllocatedOnce(t *testing.T) {
	actual := placeNamedPods(t, newGPUSimulator(t, newSingleGPUSlice("net", "allNodes: true", "far"), newClaimTemplate(`devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu,
		allocationMode: ExactCount, count: 1, selectors: [{cel: {expression: 'device.attributes["example.com"].model == "far"'}}]}}]}`)), "p q", "", withClaimTemplate)
	assert.Equal(t, "a", actual[0])
	assert.Contains(t, actual[1], "0/3 nodes fit")
}

func TestTheEarlierAlternativeScoresHigher(t *testing.T) {
	s := newGPUSimulator(t, newClaimTemplate(`devices: {requests: [{name: gpu, firstAvailable: [
		{name: best, deviceClassName: gpu, allocationMode: ExactCount, count: 1, selectors: [{cel: {expression: 'device.attributes["example.com"].model == "new"'}}]},
		{name: any, deviceClassName: gpu, allocationMode: ExactCount, count: 1}]}]}`))
	assert.Equal(t, []string{"b", "a"}, placeNamedPods(t, s, "p q", "", withClaimTemplate))
}

func TestExtendedResourcesComeFromNodesOrDevices(t *testing.T) {
	actual := placeNamedPods(t, newGPUSimulator(t, placetest.NewNode("c", "example.com/gpu=1")), "p q r s", "example.com/gpu=1")
	assert.Equal(t, []string{"a", "b", "c"}, actual[:3])
	assert.Regexp(t, "2 .*could not allocate.*1 Insufficient example.com/gpu", actual[3])
}

func TestMissingOrInvalidClaims(t *testing.T) {
	s := newGPUSimulator(t, newClaimTemplate(`devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu,
		allocationMode: ExactCount, count: 1, selectors: [{cel: {expression: 'device.attributes["example.com"].size > 1'}}]}}]}`))
	for _, actual := range placeNamedPods(t, s, "p q", "", withClaimTemplate) {
		assert.Regexp(t, "^pod ns/.: .*size", actual)
	}
	assert.Equal(t, []string{`there is no ResourceClaim "x"`}, placeNamedPods(t, s, "p", "", placetest.WithSpec("resourceClaims: [{name: a, resourceClaimName: x}]")))
	assert.Equal(t, []string{`there is no ResourceClaimTemplate "x"`}, placeNamedPods(t, s, "p", "", placetest.WithSpec("resourceClaims: [{name: a, resourceClaimTemplateName: x}]")))
}
