package rules

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

func TestCountSlotsEqualsTheCopiesThatArePlaced(t *testing.T) {
	const limit = 7
	running := placetest.NewPod("running", "cpu=2", placetest.WithNodeName("n1"))
	withSelfAntiAffinity := func(key string) placetest.PodOption {
		return placetest.WithSpec("affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: " + key + ", labelSelector: {matchLabels: {app: job}}}]}}")
	}
	for name, tc := range map[string]struct {
		requests             string
		option               placetest.PodOption
		expectedCount        int
		expectedLimitingRule string
	}{
		"limit":                     {"cpu=1", placetest.WithSpec(""), limit, ""},
		"cpu":                       {"cpu=3", placetest.WithSpec(""), 3, "NodeResourcesFit"},
		"extended resource":         {"cpu=1,x.io/nic=2", placetest.WithSpec(""), 2, "NodeResourcesFit"},
		"rejected":                  {"cpu=11", placetest.WithSpec(""), 0, "NodeResourcesFit"},
		"claims":                    {"cpu=1", placetest.WithGPUClaimTemplate(), 2, "DynamicResources"},
		"cpu below claims":          {"cpu=6", placetest.WithGPUClaimTemplate(), 1, "NodeResourcesFit"},
		"host port":                 {"", placetest.WithSpec("containers: [{name: c, ports: [{hostPort: 80}]}]"), 1, "NodePorts"},
		"anti-affinity":             {"cpu=1", withSelfAntiAffinity("zone"), 1, "InterPodAffinity"},
		"anti-affinity, absent key": {"cpu=1", withSelfAntiAffinity("rack"), limit, ""},
	} {
		t.Run(name, func(t *testing.T) {
			objects := []runtime.Object{
				placetest.NewNode("n1", "cpu=12,x.io/nic=5", "zone=x"), placetest.NewGPUClass(), placetest.NewGPUSlice("n1", 6), placetest.NewGPUClaimTemplate("ns", 2),
				running, placetest.NewAllocatedClaimAndAddToPods("gpu-0", running),
			}
			for i := range limit {
				objects = append(objects, placetest.NewPod(fmt.Sprint("copy", i), tc.requests, placetest.WithLabels("app=job"), tc.option))
			}
			c, copies := loadDefaultCluster(t, objects)
			require.NoError(t, c.Set(copies[0]))
			a, err := c.Prepare(t.Context(), copies[0])
			require.NoError(t, err)
			count, rule := a.CountSlots(c.Node("n1"), limit)
			require.Equal(t, tc.expectedCount, count)
			require.Equal(t, tc.expectedLimitingRule, rule)
			count, _ = a.CountSlots(c.Node("n1"), 0)
			require.Zero(t, count)

			placedCount := 0
			for _, result := range placement.NewSimulator(c).Place(t.Context(), copies, placement.Options{}).Results {
				if result.Node != "" {
					placedCount++
				}
			}
			require.Equal(t, tc.expectedCount, placedCount)
		})
	}
}
