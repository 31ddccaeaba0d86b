package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// A selector error aborts the attempt only if first fit reaches the node of that device.
func TestFirstFitIgnoresSelectorErrorOnUnvisitedNode(t *testing.T) {
	const nodeCount, feasibleNodeName = 100, "node-080"
	withNodeSelector := func(pod *corev1.Pod) { pod.Spec.NodeSelector = map[string]string{"hasGPU": "true"} }
	isNotExcludedNode := func(node *placement.Node) bool { return node.Name() != "node-070" }
	for _, test := range []struct {
		name, errorNodeName string
		podOptions          []placetest.PodOption
		acceptNode          func(*placement.Node) bool
		expectsError        bool
	}{
		{name: "later node", errorNodeName: "node-090"},
		{name: "later candidate of a node selector", errorNodeName: "node-090", podOptions: []placetest.PodOption{withNodeSelector}},
		{name: "node that Accept rejects", errorNodeName: "node-070", acceptNode: isNotExcludedNode},
		{name: "earlier node", errorNodeName: "node-070", expectsError: true},
		{name: "earlier candidate of a node selector", errorNodeName: "node-070", podOptions: []placetest.PodOption{withNodeSelector}, expectsError: true},
	} {
		sliceWithoutAttributes := newSingleGPUSlice(test.errorNodeName, "nodeName: "+test.errorNodeName, "new")
		sliceWithoutAttributes.Spec.Devices[0].Attributes = nil
		objects := []runtime.Object{
			newGPUClassWithSelector(`device.attributes["example.com"].model == "new"`), newClaimTemplate(oneGPUSpec),
			newSingleGPUSlice(feasibleNodeName, "nodeName: "+feasibleNodeName, "new"), sliceWithoutAttributes,
		}
		for i := range nodeCount {
			name := fmt.Sprintf("node-%03d", i)
			objects = append(objects, placetest.NewNode(name, "", fmt.Sprint("hasGPU=", name == feasibleNodeName || name == test.errorNodeName)))
		}
		for _, noCache := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/noCache=%t", test.name, noCache), func(t *testing.T) {
				simulator := placement.NewSimulator(newTestCluster(t, "", objects...))
				pod := placetest.NewPod("p", "", append(test.podOptions, withClaimTemplate)...)
				options := placement.Options{FirstFit: true, NoCache: noCache, Accept: test.acceptNode}
				result := simulator.Place(t.Context(), []*corev1.Pod{pod}, options).Results[0]
				if test.expectsError {
					assert.ErrorContains(t, result.Err, "no such key: model")
					return
				}
				assert.NoError(t, result.Err)
				assert.Equal(t, feasibleNodeName, result.Node)
			})
		}
	}
}

// Claims for multi-node devices are filtered in score order, up to the first feasible node.
func TestScoringIgnoresSelectorErrorOnUnvisitedCandidate(t *testing.T) {
	objects := []runtime.Object{newGPUClassWithSelector(`device.attributes["example.com"].model == "new"`), newClaimTemplate(oneGPUSpec)}
	for i := range 8 {
		objects = append(objects, placetest.NewNode(fmt.Sprint("node-", i), "", fmt.Sprint("hasGPU=", i < 2), fmt.Sprint("zone=z", i)))
	}
	sliceWithoutAttributes := newSingleGPUSlice("node-1", "nodeName: node-1", "new")
	sliceWithoutAttributes.Spec.Devices[0].Attributes = nil
	objects = append(objects, sliceWithoutAttributes,
		newSingleGPUSlice("z0", "nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [z0]}]}]}", "new"))
	for _, noCache := range []bool{true, false} {
		pod := placetest.NewPod("p", "", withClaimTemplate)
		pod.Spec.NodeSelector = map[string]string{"hasGPU": "true"}
		simulator := placement.NewSimulator(newTestCluster(t, "", objects...))
		result := simulator.Place(t.Context(), []*corev1.Pod{pod}, placement.Options{NoCache: noCache}).Results[0]
		assert.NoError(t, result.Err, "noCache=%t", noCache)
		assert.Equal(t, "node-0", result.Node, "noCache=%t", noCache)
	}
}
