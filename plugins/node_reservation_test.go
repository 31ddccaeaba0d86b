package plugins

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/kallot/kallot/internal/placetest"
)

func newNodeWithReservationAnnotation(name, annotation string) *corev1.Node {
	node := placetest.NewNode(name, "cpu=8,memory=8Gi,example.com/nic=2")
	node.Annotations = map[string]string{"node.koordinator.sh/reservation": annotation}
	return node
}

func TestAnyPluginEnforcesNodeReservation(t *testing.T) {
	for _, plugin := range listRulePluginNames() {
		runWithFakeClock(t, plugin, func(t *testing.T) {
			pod := placetest.NewPod("pod", "cpu=4,memory=1Gi,example.com/nic=1")
			expectedCodes := map[string]fwk.Code{}
			objects := []runtime.Object{pod}
			for name, c := range map[string]struct {
				annotation string
				expected   fwk.Code
			}{
				"none":    {``, fwk.Success},
				"exact":   {`{"reservedCPUs": "0-1"}`, fwk.Success},
				"used":    {`{"reservedCPUs": "0-2"}`, fwk.Unschedulable},
				"small":   {`{"resources": {"cpu": 5}}`, fwk.UnschedulableAndUnresolvable},
				"memory":  {`{"resources": {"memory": "6Gi"}}`, fwk.Unschedulable},
				"scalar":  {`{"resources": {"example.com/nic": 1}}`, fwk.Unschedulable},
				"pods":    {`{"resources": {"pods": 109}}`, fwk.Unschedulable},
				"pinning": {`{"reservedCPUs": "0-6", "applyPolicy": "ReservedCPUsOnly"}`, fwk.Success},
				"invalid": {`{`, fwk.UnschedulableAndUnresolvable},
			} {
				expectedCodes[name] = c.expected
				objects = append(objects, newNodeWithReservationAnnotation(name, c.annotation), placetest.NewPod(name, "cpu=2,memory=2Gi,example.com/nic=1", placetest.WithNodeName(name)))
			}
			cycle := newFixture(t, objects...).startPlugins(plugin).NewCycle(pod)
			require.Nil(t, cycle.PreFilter())
			for name, expected := range expectedCodes {
				assert.Equal(t, expected, cycle.Filter(name).Code(), name)
				assert.Equal(t, expected, cycle.CloneCycle().SimulateAddPod(placetest.NewPod("nominated", ""), "none").Filter(name).Code(), "%s in a dry run", name)
			}
		})
	}
}

func TestOnlyNodeReservationChangesRequeuePods(t *testing.T) {
	before, unrelated := newNodeWithReservationAnnotation("n", `{"reservedCPUs": "0"}`), newNodeWithReservationAnnotation("n", `{"reservedCPUs": "0"}`)
	unrelated.Annotations["other"] = "x"
	for after, expected := range map[*corev1.Node]fwk.QueueingHint{unrelated: fwk.QueueSkip, newNodeWithReservationAnnotation("n", ""): fwk.Queue} {
		hint, err := isSchedulableAfterNodeAnnotationUpdate(klog.Background(), nil, before, after)
		require.NoError(t, err)
		assert.Equal(t, expected, hint)
	}
}

func TestUnsupportedKeysAreLoggedOnce(t *testing.T) {
	const path = "metadata.labels[kai.scheduler/queue]"
	runWithFakeClock(t, "pod", func(t *testing.T) {
		fixture := newFixture(t, placetest.NewPod("pod", "", placetest.WithLabels("app=x,kai.scheduler/queue=q"))).startPlugins(Coscheduling)
		assert.Equal(t, []string{path}, fixture.set.loggedUnsupportedMetadataKeys.paths.UnsortedList())
		assert.False(t, fixture.set.loggedUnsupportedMetadataKeys.insertPath(path))
	})
}
