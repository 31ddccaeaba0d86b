package integration

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/reservation"
	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// countPatches returns the number of PATCH requests for resource in the API server's metrics.
func countPatches(t *testing.T, c *testcluster.Cluster, apiGroup, resource string) (count int) {
	metrics, err := c.Client.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(t.Context())
	require.NoError(t, err)
	pattern := fmt.Sprintf(`(?m)^apiserver_request_total\{.*group=%q,resource=%q,.*verb="PATCH".* (\d+)$`, apiGroup, resource)
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(metrics, -1) {
		value, err := strconv.Atoi(string(match[1]))
		require.NoError(t, err)
		count += value
	}
	return count
}

// TestPodGroupStatusUnderBothCRDs uses Koordinator's CRD, which has no status subresource,
// and that of scheduler-plugins, which has one but prunes status.scheduled.
func TestPodGroupStatusUnderBothCRDs(t *testing.T) {
	c := testcluster.New(t)
	schedulerPluginsAPIGroup := gang.SchedulerPluginsGroupVersion.Group
	crd := c.ReadManifests("crds/*podgroups.yaml")[0].(*unstructured.Unstructured)
	crd.SetName("podgroups." + schedulerPluginsAPIGroup)
	spec := crd.Object["spec"].(map[string]any)
	spec["group"] = schedulerPluginsAPIGroup
	version := spec["versions"].([]any)[0].(map[string]any)
	version["subresources"] = map[string]any{"status": map[string]any{}}
	unstructured.RemoveNestedField(version, "schema", "openAPIV3Schema", "properties", "status", "properties", "scheduled")
	schedulerPluginsPodGroup := newPodGroup("pruned", 1)
	schedulerPluginsPodGroup.APIVersion = gang.SchedulerPluginsGroupVersion.String()
	c.Create(crd, schedulerPluginsPodGroup, testcluster.NewNode("node"), withLabels(testcluster.NewPod("member"), gang.LabelPluginsPodGroup, "pruned"))
	c.StartScheduler()
	waitForValue(c, schedulerPluginsPodGroup, gang.PhaseScheduled, func() gang.Phase { return schedulerPluginsPodGroup.Status.Phase })
	require.Zero(t, schedulerPluginsPodGroup.Status.Scheduled)
	patchCountBefore := countPatches(t, c, schedulerPluginsAPIGroup, "podgroups")
	require.NotZero(t, patchCountBefore)

	// Each of this group's three phases takes one comparison of all groups.
	koordinatorPodGroup := newPodGroup("job", 1)
	c.Create(koordinatorPodGroup, newGangMembers("job", 1)[0])
	waitForValue(c, koordinatorPodGroup, gang.PhaseScheduled, func() gang.Phase { return koordinatorPodGroup.Status.Phase })
	assert.EqualValues(t, 1, koordinatorPodGroup.Status.Scheduled)
	// The server counts a request after it has responded, so patchCountBefore may lack one.
	assert.LessOrEqual(t, countPatches(t, c, schedulerPluginsAPIGroup, "podgroups"), patchCountBefore+1)
}

func TestReservationsOfOtherSchedulers(t *testing.T) {
	c := testcluster.New(t)
	newReservationFor := func(name, schedulerName, resourceQuantity string) *reservation.Reservation {
		r := newReservation(name, resourceQuantity)
		r.Spec.Template.Spec.SchedulerName = schedulerName
		return r
	}
	pending, placed := newReservationFor("foreign-pending", "koord-scheduler", "cpu=2"), newReservationFor("foreign-placed", "koord-scheduler", "cpu=3")
	placed.Status = reservation.ReservationStatus{Phase: reservation.PhaseAvailable, NodeName: "node"}
	c.Create(testcluster.NewNode("node", "cpu=8"), pending, placed)
	c.StartScheduler()
	for i, schedulerName := range []string{testcluster.SchedulerName, corev1.DefaultSchedulerName, ""} {
		r := newReservationFor(fmt.Sprint("own-", i), schedulerName, "cpu=1")
		c.Create(r)
		waitForReservationPhase(c, r, reservation.PhaseAvailable)
	}

	// The placed reservations leave 2 CPUs.
	large, small := testcluster.NewPod("large", "cpu=3"), testcluster.NewPod("small", "cpu=2")
	c.Create(large)
	c.WaitUntilUnschedulable(large, "reserv")
	c.Create(small)
	c.WaitUntilBound(small)
	for _, foreign := range []*reservation.Reservation{pending, placed} {
		versionBefore := foreign.ResourceVersion
		c.Get(foreign)
		assert.Equal(t, versionBefore, foreign.ResourceVersion, "%s has been updated to %v", foreign.Name, foreign.Status)
	}
}

func TestStaleReservationAnnotationIsRemoved(t *testing.T) {
	c := testcluster.New(t)
	// The empty value is what earlier releases wrote in place of a stale one.
	bound := testcluster.NewPod("bound", "cpu=3")
	bound.Spec.NodeName, bound.Annotations[reservation.AnnotationAllocated] = "node", ""
	c.Create(testcluster.NewNode("node", "cpu=4"), bound)
	c.StartScheduler()
	for i, value := range []string{`{"name":"deleted","uid":"deleted"}`, ""} {
		pod := testcluster.NewPod(fmt.Sprint("pod-", i))
		pod.Annotations[reservation.AnnotationAllocated] = value
		c.Create(pod)
		pod = testcluster.NewPod(pod.Name)
		c.WaitUntilBound(pod)
		assert.NotContains(t, pod.Annotations, reservation.AnnotationAllocated)
	}
	reserved := newReservation("reserved", "cpu=2")
	c.Create(reserved)
	waitForValue(c, reserved, reservation.PhasePending, func() reservation.Phase { return reserved.Status.Phase }) // the bound pod is counted
}

// TestExpiredNodeMetricsSamplesAreIgnored serves metrics.k8s.io through a CRD instead of metrics-server.
// All three nodes are overloaded.
func TestExpiredNodeMetricsSamplesAreIgnored(t *testing.T) {
	c := testcluster.New(t)
	c.CreateFromYAML(formatSchemalessCRDManifest("metrics.k8s.io", "v1beta1", "nodes", "NodeMetrics"))
	expiredTime := time.Now().Add(-10 * time.Minute)
	for node, timestamp := range map[string]time.Time{"current": time.Now().Add(time.Hour), "expired": expiredTime} {
		c.CreateFromYAML(fmt.Sprintf(`{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {name: %s}, timestamp: %q, usage: {cpu: "9", memory: 1Gi}}`,
			node, timestamp.Format(time.RFC3339)))
	}
	expiredNodeMetric := newNodeMetric("agent", "9")
	expiredNodeMetric.Status.UpdateTime = new(metav1.NewTime(expiredTime))
	c.Create(expiredNodeMetric)
	pods := map[string]*corev1.Pod{}
	for _, node := range []string{"current", "expired", "agent"} {
		pods[node] = testcluster.NewPod(node, "cpu=1")
		pods[node].Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
		c.Create(testcluster.NewNode(node, "cpu=10"), pods[node])
	}
	c.StartScheduler()
	c.WaitUntilUnschedulable(pods["current"], "cpu usage")
	c.WaitUntilUnschedulable(pods["agent"], "expired")
	c.WaitUntilBound(pods["expired"])
}
