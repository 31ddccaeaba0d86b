package placement_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/gang"
	"github.com/kallot/kallot/placement"
)

func TestErrorNamesIndexOfNilElement(t *testing.T) {
	profile, err := newEmptyRegistry().Compile(placement.Selection{})
	require.NoError(t, err)
	cluster := newTestCluster(t, profile)
	node := &corev1.Node{Name: "template"}
	pods := []*corev1.Pod{{Name: "first"}, nil}
	objects := []runtime.Object{(*corev1.Pod)(nil)}

	err = cluster.AddNodeFromTemplate(t.Context(), placement.NodeTemplate{Node: node, Pods: pods}, "copy")
	require.EqualError(t, err, "NodeTemplate.Pods[1] is nil")
	err = cluster.AddNodeFromTemplate(t.Context(), placement.NodeTemplate{Node: node, Objects: objects}, "copy")
	require.EqualError(t, err, "NodeTemplate.Objects[0] is nil")
	assert.Nil(t, cluster.Node("copy"))

	_, err = cluster.PlanPreemption(t.Context(), pods, placement.PreemptionOptions{})
	require.EqualError(t, err, "pods[1] is nil")

	_, err = cluster.Load([]runtime.Object{node, (*schedulingv1beta1.PodGroup)(nil), (*gang.CompositePodGroup)(nil)}, time.Time{})
	require.EqualError(t, err, "objects[1] is nil\nobjects[2] is nil")
}
