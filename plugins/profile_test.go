package plugins

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kallot/kallot/internal/placetest"
)

func (fixture *testFixture) overloadNode(node string) {
	fixture.UpsertCustomObject("NodeMetric", fmt.Sprintf(`metadata: {name: %s}, status: {updateTime: %q, nodeMetric: {nodeUsage: {resources: {cpu: "100"}}}}`,
		node, time.Now().UTC().Format(time.RFC3339)))
}

func TestDisabledExtensionPoints(t *testing.T) {
	pod := placetest.NewPod("a", "cpu=2", withQuota("team"), placetest.WithPriority(10))
	for disabledPointAndPlugin, createObjects := range map[string]func(*testFixture){
		"filter/" + LoadAwareScheduling: func(fixture *testFixture) { fixture.overloadNode("node") },
		"filter/" + NodeOvercommitment: func(fixture *testFixture) {
			fixture.UpsertCustomObject("CustomNodeResource", `metadata: {name: node, annotations: {katalyst.kubewharf.io/overcommit_memory_manager: Static}}`)
		},
		"preFilter/" + ElasticQuota: func(fixture *testFixture) {
			fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {max: {cpu: "1"}}`)
		},
	} {
		runWithFakeClock(t, disabledPointAndPlugin+" rejects nothing when disabled", func(t *testing.T) {
			node := placetest.NewNode("node", "cpu=8,memory=8Gi")
			node.Annotations = map[string]string{"katalyst.kubewharf.io/memory_overcommit_ratio": "2"}
			fixture := newFixture(t, node, pod)
			createObjects(fixture)
			fixture.startPlugins(Names()...).DisabledPluginsAtExtensionPoints = sets.New(disabledPointAndPlugin)
			c := fixture.NewCycle(pod)
			require.Nil(t, c.RunUntilReserved("node"))
			c.Unreserve()

			fixture.DisabledPluginsAtExtensionPoints = nil
			assert.NotNil(t, fixture.NewCycle(pod).RunUntilReserved("node"), "the enabled plugin must reject the pod")
		})
	}
	runWithFakeClock(t, "a disabled filter does not prevent activation", func(t *testing.T) {
		fixture, a, b := newSingleGPUFixture(t, LoadAwareScheduling)
		fixture.DisabledPluginsAtExtensionPoints = sets.New("filter/" + LoadAwareScheduling)
		fixture.overloadNode("node")
		fixture.advanceClockAndTakeActivated()
		first := fixture.NewCycle(a)
		require.Nil(t, first.RunUntilReserved("node"))
		require.NotNil(t, fixture.NewCycle(b).RunUntilReserved("node"))
		first.Unreserve()
		assert.Equal(t, []string{"b"}, fixture.advanceClockAndTakeActivated())
	})

	// The pod can preempt on either node, at a lower cost on the overloaded one.
	for disabledPointAndPlugin, expected := range map[string][]string{
		"":                              {"on-idle"},
		"filter/" + LoadAwareScheduling: {"on-busy"},
		"postFilter/" + ElasticQuota:    nil,
	} {
		runWithFakeClock(t, "victims with "+disabledPointAndPlugin+" disabled", func(t *testing.T) {
			fixture := newFixture(t, pod, placetest.NewNode("busy", "cpu=8"), placetest.NewNode("idle", "cpu=8"),
				placetest.NewPod("on-busy", "cpu=7", withQuota("team"), placetest.WithNodeName("busy")),
				placetest.NewPod("on-idle", "cpu=7", withQuota("team"), placetest.WithNodeName("idle"), placetest.WithPriority(5)))
			fixture.UpsertCustomObject("ElasticQuota", `metadata: {name: team, namespace: ns}, spec: {min: {cpu: "16"}, max: {cpu: "16"}}`)
			fixture.overloadNode("busy")
			fixture.startPlugins(listRulePluginNames()...).DisabledPluginsAtExtensionPoints = sets.New(disabledPointAndPlugin)
			c := fixture.NewCycle(pod)
			require.Nil(t, c.PreFilter())
			c.PostFilterAndGetNominatedNode() // No filter has run yet, as when an in-tree filter rejects every node.
			assert.Equal(t, expected, fixture.waitForEvictions())
		})
	}
}
