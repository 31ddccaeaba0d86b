package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/placement"
)

// formatRunningPods returns a pod for each field of nodesAndPriorities. "x1a:5" is the pod on-x1a0, which has
// priority 5 and runs on node x1a.
func formatRunningPods(nodesAndPriorities string) (yaml string) {
	for entry := range strings.FieldsSeq(nodesAndPriorities) {
		node, priority, _ := strings.Cut(entry, ":")
		yaml += podTemplate{spec: "nodeName: " + node + ", priority: " + priority}.formatPods("on-"+node, 1)
	}
	return yaml
}

func TestVictimsAreSelectedByDomain(t *testing.T) {
	const priority = "priority: 9"
	formatMembers := func(group nativeGroupTemplate, name string, count int) string {
		return group.formatGroup(name) + podTemplate{nativeGroup: name, spec: priority}.formatPods(name, count)
	}
	blockConstrainedGang := formatMembers(nativeGroupTemplate{minCount: 2, topologyKey: "block"}, "job", 2)
	child := nativeGroupTemplate{minCount: 2, topologyKey: "rack", parent: "all"}
	workerWithLeaderAffinity := podTemplate{gang: "job", spec: priority + ", " + formatPodAffinity("podAffinity", "block", "role: leader")}
	rackSliceTemplate := newKueueTemplate("slice-required-topology: rack, slice-size: '2'")
	// The cheapest four victims are in racks 1, 3 and 4, which then have one pair.
	unevenRacks := formatRackNodes("x1a x1b x2a x2b x3a x4a") + formatRunningPods("x1a:1 x1b:1 x2a:2 x2b:2 x3a:1 x4a:1")
	for name, c := range map[string]struct{ yaml, expectedNodes, expectedVictimNodes string }{
		"the domain with the fewest victims": {formatRackNodes("x1a x1b y1a y1b") + formatRunningPods("x1a:1 x1b:1 y1a:1") + blockConstrainedGang, "y1a y1b", "y1a"},
		"not the cheapest pod of each":       {formatRackNodes("x1a x1b y1a y1b") + formatRunningPods("x1a:0 x1b:99 y1a:1 y1b:1") + blockConstrainedGang, "y1a y1b", "y1a y1b"},
		"no domain can be freed":             {formatRackNodes("x1a x1b y1a y1b") + formatRunningPods("x1a:1 x1b:99 y1a:1 y1b:99") + blockConstrainedGang, "- -", ""},
		"the domain of a bound member": {
			formatRackNodes("x1a y1a y1b") + formatRunningPods("y1b:1") + formatMembers(nativeGroupTemplate{minCount: 2, topologyKey: "block"}, "job", 1) +
				podTemplate{nativeGroup: "job", spec: "nodeName: y1a"}.formatPods("bound", 1), "y1b", "y1b",
		},
		"one replacement fits and the other preempts": {
			formatRackNodes("x1a y1a y1b y1c") + formatRunningPods("y1c:1") + formatKoordinatorGang(3, 0, sameBlockConstraint) +
				podTemplate{gang: "job", spec: priority}.formatPods("p", 2) + podTemplate{gang: "job", spec: "nodeName: y1a"}.formatPods("bound", 1), "y1b y1c", "y1c",
		},
		"workers and their leader": {
			formatRackNodes("x1a x1b y1a y1b") + formatRunningPods("x1a:0 x1b:99 y1a:1 y1b:1") + formatPodGroup("job", 2, "") +
				workerWithLeaderAffinity.formatPods("worker", 1) + podTemplate{gang: "job", labels: "role: leader", spec: priority}.formatPods("leader", 1), "y1b y1a", "y1a y1b",
		},
		"a rack for each child": {
			unevenRacks + nativeGroupTemplate{isComposite: true, minCount: 2, topologyKey: "block"}.formatGroup("all") + formatMembers(child, "a", 2) + formatMembers(child, "b", 2),
			"x1a x1b x2a x2b", "x1a x1b x2a x2b",
		},
		"the cheapest rack for one child is the only one for another": {
			formatRackNodes("x1a x1b x2a x2b") + formatRunningPods("x1a:1 x1b:1 x2a:2 x2b:2") + formatRackNodes("x3a x4a") + formatRunningPods("x3a:0 x4a:0") +
				nativeGroupTemplate{isComposite: true, minCount: 2, topologyKey: "block"}.formatGroup("all") + formatMembers(child, "a", 2) + child.formatGroup("b") +
				podTemplate{nativeGroup: "b", spec: priority + ", nodeSelector: {rack: '1'}"}.formatPods("b", 2),
			"x2a x2b x1a x1b", "x1a x1b x2a x2b",
		},
		"the cheapest rack for one slice is the only one for another": {
			formatRackNodes("x1a x1b x2a x2b x3a x4a") + formatRunningPods("x1a:1 x1b:1 x2a:2 x2b:2 x3a:0 x4a:0") + formatKueueGang(4, 0, "") +
				rackSliceTemplate.withSpec(priority).formatPods("p", 2) + rackSliceTemplate.withSpec(priority+", nodeSelector: {rack: '1'}").formatPods("q", 2),
			"x2a x2b x1a x1b", "x1a x1b x2a x2b",
		},
		"a rack for each slice": {
			unevenRacks + formatKueueGang(4, 0, "") + rackSliceTemplate.withSpec(priority).formatPods("p", 4),
			"x1a x1b x2a x2b", "x1a x1b x2a x2b",
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulator, pending := loadSimulator(t, c.yaml)
			outcome := simulator.Place(t.Context(), pending, placement.Options{Preempt: true})
			results := outcome.Results
			isReported := map[string]bool{}
			for _, group := range outcome.Groups {
				require.False(t, isReported[group.Name], group.Name)
				isReported[group.Name] = true
			}
			require.Equal(t, c.expectedNodes, formatResultNodes(t, results), results[0].Refusal)
			var victimNodes []string
			for _, result := range results {
				for _, victim := range result.Victims {
					victimNodes = append(victimNodes, victim.Spec.NodeName)
					require.Nil(t, simulator.Cluster().Pod(victim.UID))
				}
			}
			slices.Sort(victimNodes)
			require.Equal(t, c.expectedVictimNodes, strings.Join(victimNodes, " "))
		})
	}
}
