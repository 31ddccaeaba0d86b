package rules_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/placement"
)

// newRoleTemplate returns members of the native group "job" with the label role.
func newRoleTemplate(role, cpu, spec string) podTemplate {
	return podTemplate{nativeGroup: "job", labels: "role: " + role, cpu: cpu, spec: spec}
}

func TestInterPodConstraintsThatSlotsCannotExpress(t *testing.T) {
	const hostname = "kubernetes.io/hostname"
	formatClientServerGang := func(minCount int) string {
		return nativeGroupTemplate{minCount: minCount, topologyKey: "block"}.formatGroup("job") +
			newRoleTemplate("client", "1", formatPodAffinity("podAffinity", hostname, "role: server")).formatPods("client", 2) +
			newRoleTemplate("server", "1", "").formatPods("server", 2)
	}
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"each client has its own server":       {formatRackNodes("x1a:2 y1a:2 y2a:2") + formatClientServerGang(4), "y1a y2a y1a y2a", ""},
		"the pairs stay in the required level": {formatRackNodes("x1a:2 y1a:2") + formatClientServerGang(4), "- - - -", "job"},
		"a bound member fixes the domain": {
			formatRackNodes("x1a:2 x2a:2 y1a:2 y2a:3") + formatClientServerGang(5) + newRoleTemplate("other", "1", "nodeName: y2a").formatPods("bound", 1), "y1a y2a y1a y2a", "",
		},
		"the minimum omits the members with the lowest ranks": {
			formatRackNodes("x1a:5") + nativeGroupTemplate{minCount: 1, topologyKey: "block"}.formatGroup("job") +
				newRoleTemplate("a", "3", formatPodAffinity("podAffinity", hostname, "role: b")).formatPods("a", 1) +
				newRoleTemplate("b", "3", formatPodAffinity("podAffinity", hostname, "role: b")).formatPods("b", 1), "- x1a", "",
		},
		"the first member excludes the others": {
			formatRackNodes("x1a:9") + nativeGroupTemplate{minCount: 3}.formatGroup("job") + newRoleTemplate("a", "1", "").formatPods("a", 1) +
				newRoleTemplate("b", "1", formatPodAffinity("podAffinity", "rack", "role: c")).formatPods("b", 1) +
				newRoleTemplate("c", "1", formatPodAffinity("podAntiAffinity", "block", "role: a")).formatPods("c", 2), "- x1a x1a x1a", "",
		},
	})
}

func TestBacktrackingLimitIsReported(t *testing.T) {
	var nodes strings.Builder
	for _, rack := range "1234" {
		for _, suffix := range "abcdefghij" {
			nodes.WriteString(formatRackNodes("x" + string(rack) + string(suffix)))
		}
	}
	simulator, pending := loadSimulator(t, nodes.String()+nativeGroupTemplate{minCount: 5, topologyKey: "block"}.formatGroup("job")+
		newRoleTemplate("a", "1", formatPodAffinity("podAntiAffinity", "rack", "role: a")).formatPods("a", 5))
	results := simulator.Place(t.Context(), pending, placement.Options{}).Results
	require.Equal(t, "- - - - -", formatResultNodes(t, results))
	require.Contains(t, results[0].Refusal.Reason.String(), "the search over other arrangements reached its limit")
	require.True(t, results[0].Refusal.IsUnknown())
}

func TestInputOrderDoesNotChangeTheNodesOfDifferentMembers(t *testing.T) {
	group := formatRackNodes("x1a:4 x2a:8") + nativeGroupTemplate{minCount: 2}.formatGroup("job")
	leader, worker := newRoleTemplate("leader", "3", "").formatPods("leader", 1), newRoleTemplate("worker", "4", "").formatPods("worker", 1)
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"leader first": {group + leader + worker, "x2a x2a", ""},
		"worker first": {group + worker + leader, "x2a x2a", ""},
	})
}
