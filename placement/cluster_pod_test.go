package placement_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement/rules"
)

func TestPodLevelRequestsArePaddedAsKubeSchedulerDoes(t *testing.T) {
	c, err := rules.NewCluster()
	require.NoError(t, err)
	require.NoError(t, c.Set(placetest.NewNode("node", "cpu=4")))
	require.NoError(t, c.Set(placetest.NewPod("pod", "cpu=1", placetest.WithNodeName("node"), placetest.WithSpec("resources: {requests: {cpu: 3}}"))))
	require.EqualValues(t, 3000, c.Pod("pod").Request(corev1.ResourceCPU))
	require.EqualValues(t, 1000, c.Pod("pod").PaddedRequest(corev1.ResourceCPU), "in its own score")
	require.EqualValues(t, 3000, c.Node("node").CPU().Padded, "in the scores of later pods")
}
