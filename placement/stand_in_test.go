package placement_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/placement"
)

// A singleNodeRule proposes one stand-in, and then admits pods only to its node.
type singleNodeRule struct{ reservedNodeName string }

func (r *singleNodeRule) Fork() placement.Rule { return new(*r) }

func (r *singleNodeRule) StandIns(*placement.Cluster) []*corev1.Pod {
	return []*corev1.Pod{newPod("stand-in", "", onNode("n7"), withPriority(1))}
}

func (r *singleNodeRule) Prepare(_ context.Context, a *placement.Attempt) (placement.Steps, error) {
	if a.Pod.StandIn() {
		return placement.Steps{Reserve: func(node *placement.Node) (map[string]string, placement.Reason) {
			r.reservedNodeName = node.Object.Name
			return nil, placement.Reason{}
		}}, nil
	}
	return placement.Steps{Key: "all pods", Filter: func(node *placement.Node) placement.Reason {
		if r.reservedNodeName == "" || r.reservedNodeName == node.Object.Name {
			return placement.Reason{}
		}
		return placement.Reason{Code: "NotReservedNode"}
	}}, nil
}

func TestStandInInvalidatesAllResultsOfACustomRule(t *testing.T) {
	registry := newRegistryWithRule(t, 0, func() placement.Rule { return new(singleNodeRule) })
	profile, err := registry.Compile(placement.Selection{Predicates: []string{"NodeName", "Extra"}})
	require.NoError(t, err)
	simulator := placement.NewSimulator(newTestCluster(t, profile, newNodes(10, "cpu=4")...))
	var pods []*corev1.Pod
	for i, priority := range []int32{2, 2, 2, 0, 0} { // The first three fill the cache before the stand-in is bound.
		pods = append(pods, newPod(fmt.Sprint("p", i), "", withPriority(priority)))
	}
	nodeByPodName := map[string]string{}
	for _, result := range simulator.Place(t.Context(), pods, placement.Options{}).Results {
		nodeByPodName[result.Pod.Name] = result.Node
	}
	assert.Equal(t, "n7", nodeByPodName["p3"])
	assert.Equal(t, "n7", nodeByPodName["p4"])
}
