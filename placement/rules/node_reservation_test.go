package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/loadaware"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/quota"
	"github.com/kallot/kallot/reservation"
)

func newNodeWithReservationAnnotation(annotation string) *corev1.Node {
	node := placetest.NewNode("n", "cpu=8,memory=8Gi,kubernetes.io/batch-cpu=4000")
	node.Annotations = map[string]string{"node.koordinator.sh/reservation": annotation}
	return node
}

func TestNodeReservationReducesAllocatable(t *testing.T) {
	for _, c := range []struct {
		annotation string
		resource   corev1.ResourceName
		expected   int64
	}{
		{``, "cpu", 8000},
		{`{"resources": {"cpu": "1500m"}}`, "cpu", 6500},
		{`{"resources": {"memory": "2Gi"}, "applyPolicy": "Default"}`, "memory", 6 << 30},
		{`{"resources": {"pods": 10}}`, "pods", 100},
		{`{"resources": {"cpu": 9}}`, "cpu", 0},
		{`{"resources": {"cpu": 1}, "reservedCPUs": "0-2,2"}`, "cpu", 5000},
		{`{"reservedCPUs": "0-2", "applyPolicy": "ReservedCPUsOnly"}`, "cpu", 8000},
		{`{"resources": {"kubernetes.io/batch-cpu": 1000}}`, "kubernetes.io/batch-cpu", 4000},
		{`{"resources": {"example.com/absent": 1}}`, "example.com/absent", 0},
	} {
		node := newNodeWithReservationAnnotation(c.annotation)
		cluster := newTestCluster(t, "", node)
		assert.Equal(t, c.expected, cluster.Node("n").Usage(c.resource).Allocatable, c.annotation)
		require.NoError(t, cluster.Set(cluster.Node("n").Object))
		assert.Equal(t, c.expected, cluster.Node("n").Usage(c.resource).Allocatable, "%s is subtracted once", c.annotation)
		assert.Equal(t, newNodeWithReservationAnnotation(c.annotation), node)

		standalone, err := reservation.NodeOf(node)
		require.NoError(t, err)
		assert.Equal(t, c.expected, standalone.Unrequested(c.resource), c.annotation)
	}
}

func TestInvalidNodeReservationIsRejected(t *testing.T) {
	cluster := newTestCluster(t, "", newNodeWithReservationAnnotation(`{"reservedCPUs": "0"}`))
	for annotation, expected := range map[string]string{
		`{`:                                      "unexpected end",
		`{"resources": {"cpu": -1}}`:             `resources: "cpu"`,
		`{"resources": {"cpu": "1e-999999999"}}`: "exponent",
		`{"reservedCPUs": "0-999999999"}`:        "reservedCPUs",
		`{"applyPolicy": "default"}`:             "applyPolicy",
	} {
		err := cluster.Set(newNodeWithReservationAnnotation(annotation))
		require.ErrorContains(t, err, "node n: metadata.annotations[node.koordinator.sh/reservation]")
		require.ErrorContains(t, err, expected)
		assert.EqualValues(t, 7000, cluster.Node("n").CPU().Allocatable)
	}
}

func TestLedgersApplyNodeReservation(t *testing.T) {
	metric := placetest.DecodeObject[loadaware.NodeMetric](`metadata: {name: "n"},
		status: {updateTime: "2027-01-01T00:00:00Z", nodeMetric: {nodeUsage: {resources: {cpu: 3, memory: 1Gi}}}}`)
	teamQuota := placetest.DecodeObject[quota.ElasticQuota](`metadata: {name: team, namespace: ns}, spec: {max: {cpu: 100}}`)
	for annotation, expectsPlacement := range map[string]bool{``: true, `{"resources": {"cpu": 4}}`: false} {
		node := newNodeWithReservationAnnotation(annotation)
		loadAwareCluster := newTestCluster(t, "LoadAwareScheduling: {}", node, metric)
		loadAwareCluster.Advance(metric.Status.UpdateTime.Time)
		assert.Equal(t, expectsPlacement, getRejectionCode(t, loadAwareCluster, "cpu=100m") == "", "load with %s", annotation)

		pods := []*corev1.Pod{placetest.NewPod("p", "cpu=5", placetest.WithLabels(quota.LabelName+"=team"))}
		outcome := placement.NewSimulator(newTestCluster(t, "ElasticQuota: {}", node, teamQuota)).Place(t.Context(), pods, placement.Options{})
		assert.Equal(t, expectsPlacement, outcome.AllPlaced(), "quota with %s", annotation)
	}
}
