package rules_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/featuregate"
	"github.com/kallot/kallot/placement"
	"github.com/kallot/kallot/placement/rules"
)

const sameBlockConstraint = `{"layer": "Block", "strategy": "MustGather"}`

func newKueueTemplate(annotations string) podTemplate {
	return podTemplate{gang: "job", annotations: formatKueueAnnotations(annotations)}
}

func formatKueueGang(minCount, memberCount int, annotations string) string {
	return kueueTopologyYAML + formatPodGroup("job", minCount, "") + newKueueTemplate(annotations).formatPods("p", memberCount)
}

func formatKoordinatorGang(minCount, memberCount int, layerConstraints string) string {
	return networkTopologyYAML + formatPodGroup("job", minCount, formatNetworkTopologyAnnotation(layerConstraints)) + podTemplate{gang: "job"}.formatPods("p", memberCount)
}

func TestNativeTopology(t *testing.T) {
	blockConstrainedGroup := nativeGroupTemplate{minCount: 2, topologyKey: "block"}
	formatChild := func(name string, count int) string {
		return nativeGroupTemplate{minCount: count, topologyKey: "rack", parent: "all"}.formatGroupAndMembers(name, count)
	}
	formatParent := func(minGroupCount int) string {
		return nativeGroupTemplate{isComposite: true, minCount: minGroupCount, topologyKey: "block"}.formatGroup("all")
	}
	leader, workers := podTemplate{nativeGroup: "job"}, podTemplate{nativeGroup: "job", cpu: "2"}
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"kueue#5375: the domain with enough slots": {formatRackNodes("x1a y1a:2") + blockConstrainedGroup.formatGroupAndMembers("p", 2), "y1a y1a", ""},
		"best fit": {formatRackNodes("x1a:8 y1a:2 z1a:4") + blockConstrainedGroup.formatGroupAndMembers("p", 2), "y1a y1a", ""},
		"kubernetes#140308: an empty label value is no domain": {
			formatNode("a", "block: ''", "pods: 9, cpu: 9") + formatNode("b", "", "pods: 9, cpu: 9") + blockConstrainedGroup.formatGroupAndMembers("p", 2), "- -", "no domain is eligible",
		},
		"the basic policy stays in one domain": {
			formatRackNodes("x1a y1a:2") + nativeGroupTemplate{topologyKey: "block"}.formatGroupAndMembers("p", 3), "y1a y1a -", "has reached its minimum",
		},
		"too few members": {formatRackNodes("x1a:4") + blockConstrainedGroup.formatGroupAndMembers("p", 1), "-", "1 of 2 members exist"},
		"members bound in two domains": {
			formatRackNodes("x1a:2 y1a:2") + blockConstrainedGroup.formatGroupAndMembers("p", 1) + podTemplate{nativeGroup: "p", spec: "nodeName: x1a"}.formatPods("q", 1) +
				podTemplate{nativeGroup: "p", spec: "nodeName: y1a"}.formatPods("r", 1), "-", `bound in "x" and in "y"`,
		},
		"children that best fit in creation order would reject": {
			formatRackNodes("x1a:5 x2a:4") + formatParent(3) + formatChild("a", 2) + formatChild("b", 3) + formatChild("c", 4),
			"x1a x1a x1a x1a x1a x2a x2a x2a x2a", "",
		},
		"volcano#5189: the level of a child is enforced": {
			formatRackNodes("x1a:2 x2a:2 x3a:2") + formatParent(2) + formatChild("a", 1) + formatChild("b", 3), "- - - -",
			`gang default/b needs 3 slots in one domain of level "rack"`,
		},
		"children share the domain of their parent": {
			formatRackNodes("x1a:2 y1a:2 y2a:2") + formatParent(2) + formatChild("a", 2) + formatChild("b", 2), "y1a y1a y2a y2a", "",
		},
		"an optional child is left out whole": {
			formatRackNodes("x1a:2 x2a:2") + formatParent(1) + formatChild("a", 2) + formatChild("b", 3), "x1a x1a - - -", "",
		},
		"a missing child":  {formatRackNodes("x1a:9") + formatParent(2) + formatChild("a", 2), "- -", "fewer members"},
		"a missing parent": {formatRackNodes("x1a:9") + formatChild("a", 1), "-", "its parent, CompositePodGroup default/all, does not exist"},
		"kueue#13383: the leader takes the remainder of a node": {
			formatRackNodes("x1a:2 x1b:4 x1c:3") + nativeGroupTemplate{minCount: 5, topologyKey: "block"}.formatGroup("job") +
				leader.formatPods("leader", 1) + workers.formatPods("worker", 4), "x1c x1a x1b x1b x1c", "",
		},
		"kueue#10778: workers that fit only without the leader": {
			formatRackNodes("x1a:4 y1a:5") + nativeGroupTemplate{minCount: 3, topologyKey: "block"}.formatGroup("job") +
				leader.formatPods("leader", 1) + workers.formatPods("worker", 2), "y1a y1a y1a", "",
		},
		"kueue#11287: two shapes and the last pods unit": {
			formatNode("a", "block: a", "pods: 1, cpu: 9") + blockConstrainedGroup.formatGroup("job") + leader.formatPods("leader", 1) + workers.formatPods("worker", 1),
			"- -", "do not fit together",
		},
		"a quota limits the surplus": {
			formatRackNodes("x1a:9") + blockConstrainedGroup.formatGroupAndMembers("p", 4) +
				"\n---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, metadata: {name: default}, spec: {max: {cpu: 3}}}", "x1a x1a x1a -", "",
		},
		"anti-affinity between racks": {
			formatRackNodes("x1a x1b y1a y1b y2a") + blockConstrainedGroup.formatGroup("job") +
				podTemplate{nativeGroup: "job", labels: "app: job", spec: formatPodAffinity("podAntiAffinity", "rack", "app: job")}.formatPods("p", 2), "y1a y2a", "",
		},
	})
}

func TestKoordinatorTopology(t *testing.T) {
	member := podTemplate{gang: "job"}
	gangGroup := `gang.scheduling.koordinator.sh/groups: '["default/job", "default/master"]', ` + formatNetworkTopologyAnnotation(sameBlockConstraint)
	memberWithTopologySelector := podTemplate{gang: "job", annotations: "scheduling.koordinator.sh/network-topology-selector: model"}
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"the fewest racks and nodes": {formatRackNodes("x1a x2a y1a y1b z1a:3") + formatKoordinatorGang(2, 2, sameBlockConstraint), "z1a z1a", ""},
		"PreferGather may span":      {formatRackNodes("x1a y1a") + formatKoordinatorGang(2, 2, `{"layer": "Block", "strategy": "PreferGather"}`), "x1a y1a", ""},
		"a multiple": {
			formatRackNodes("x1a:3 x2a:3") + formatKoordinatorGang(4, 4, `{"layer": "Rack", "strategy": "PreferGather", "podCountMultiple": 2}`), "x1a x1a x2a x2a", "",
		},
		"koordinator#3181: a recreated member stays in the domain": {
			formatRackNodes("x1a:9 y1a y2a") + formatKoordinatorGang(2, 1, sameBlockConstraint) + member.withSpec("nodeName: y1a").formatPods("bound", 1), "y2a", "",
		},
		"a node without a rack is its own rack": {
			formatNode("a", "spine: s", "pods: 9, cpu: 2") + formatNode("b", "rack: r", "pods: 9, cpu: 2") +
				formatKoordinatorGang(2, 2, `{"layer": "Rack", "strategy": "MustGather"}`), "a a", "",
		},
		"the annotation of the pods": {
			formatRackNodes("x1a y1a y2a") + networkTopologyYAML + formatPodGroup("job", 2, "") +
				podTemplate{gang: "job", annotations: formatNetworkTopologyAnnotation(sameBlockConstraint)}.formatPods("p", 2), "y1a y2a", "",
		},
		"a gang group shares the domain": {
			formatRackNodes("x1a:2 y1a:3") + networkTopologyYAML + formatPodGroup("job", 2, gangGroup) + formatPodGroup("master", 1, gangGroup) +
				member.formatPods("p", 2) + podTemplate{gang: "master"}.formatPods("m", 1), "y1a y1a y1a", "",
		},
		"rank 2 precedes rank 10": {
			formatRackNodes("x1a:3 x2a:8") + networkTopologyYAML + formatPodGroup("job", 11, formatNetworkTopologyAnnotation(sameBlockConstraint)) +
				podTemplate{gang: "job", annotations: "gang.scheduling.koordinator.sh/network-topology-index: '$i'"}.formatPods("p", 11),
			"x1a x1a x1a" + strings.Repeat(" x2a", 8), "",
		},
		"equal selectors attract": {
			formatRackNodes("x1a:2 y1a:9") + networkTopologyYAML + formatPodGroup("job", 2, formatNetworkTopologyAnnotation(sameBlockConstraint)) + memberWithTopologySelector.formatPods("p", 2) +
				podTemplate{annotations: memberWithTopologySelector.annotations, spec: "nodeName: y1a"}.formatPods("other", 1), "y1a y1a", "",
		},
	})
}

func TestKueueTopology(t *testing.T) {
	leader, workers := newKueueTemplate("required-topology: block, group-name: g"), newKueueTemplate("required-topology: block, group-name: g")
	workers.cpu = "2"
	jobPods := podTemplate{labels: "kueue.x-k8s.io/pod-group-name: job", annotations: formatKueueAnnotations("required-topology: rack")}
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"the fewest racks precede best fit": {
			formatRackNodes("x1a:2 x2a:2 x3a:2 x4a:2 y1a:5 y2a:4") + formatKueueGang(8, 8, "required-topology: block, preferred-topology: rack"),
			"y1a y1a y1a y1a y1a y2a y2a y2a", "",
		},
		"equal rack names in two blocks": {formatRackNodes("x1a y1a") + formatKueueGang(2, 2, "required-topology: rack"), "- -", `the best domain, "x/1", has 1`},
		"a preferred level may span":     {formatRackNodes("x1a y1a") + formatKueueGang(2, 2, "preferred-topology: rack"), "x1a y1a", ""},
		"one node":                       {formatRackNodes("x1a x1b y1a:2") + formatKueueGang(2, 2, "required-topology: kubernetes.io/hostname"), "y1a y1a", ""},
		"unconstrained":                  {formatRackNodes("x1a:9 y1a z1a") + formatKueueGang(2, 2, "unconstrained-topology: 'true'"), "y1a z1a", ""},
		"slices": {
			formatRackNodes("x1a:3 x2a y1a:3 y2a:2") + formatKueueGang(4, 4, "required-topology: block, slice-required-topology: rack, slice-size: '2'"),
			"y1a y1a y2a y2a", "",
		},
		"nested slices": {
			formatRackNodes("x1a:3 x2a y1a:2 y2a:3") +
				formatKueueGang(4, 4, `slice-required-topology-constraints: '[{"topology":"block","size":4},{"topology":"rack","size":2}]'`), "y1a y1a y2a y2a", "",
		},
		"a pod set group shares one domain": {
			formatRackNodes("x1a:4 y1a z1a:4 z2a") + formatKueueGang(3, 0, "") + leader.formatPods("leader", 1) + workers.formatPods("worker", 2), "z2a z1a z1a", "",
		},
		"pods without a gang start together":  {formatRackNodes("x1a y1a y1b") + kueueTopologyYAML + jobPods.formatPods("p", 2), "y1a y1b", ""},
		"pods without a gang, or not at all":  {formatRackNodes("x1a y1a y1b") + kueueTopologyYAML + jobPods.formatPods("p", 3), "- - -", "pod group default/job needs 3 slots"},
		"a replacement of a pod with no gang": {formatRackNodes("x1a y1a y1b") + kueueTopologyYAML + jobPods.withSpec("nodeName: y1a").formatPods("q", 1) + jobPods.formatPods("p", 1), "y1b", ""},
	})
}

func TestTopologyRejectionText(t *testing.T) {
	var manyBlocks strings.Builder
	for i := range 2000 {
		manyBlocks.WriteString(formatNode(fmt.Sprint("n", i), fmt.Sprint("block: b", i), "pods: 9, cpu: 1"))
	}
	blockConstrainedGang := nativeGroupTemplate{minCount: 3, topologyKey: "block"}.formatGroupAndMembers("job", 3)
	runTopologyCases(t, placement.Options{}, map[string]topologyCase{
		"busy nodes": {
			formatRackNodes("x1a y1a:2 y2a") + blockConstrainedGang + podTemplate{spec: "nodeName: y1a"}.formatPods("busy", 1), "- - -",
			`gang default/job needs 3 slots in one domain of level "block", but the best domain, "y", has 2; ` +
				"its slots are limited by: Insufficient cpu; it would fit if the nodes were idle",
		},
		"koordinator#3191: thousands of domains": {manyBlocks.String() + blockConstrainedGang, "- - -", "it would not fit even if the nodes were idle"},
	})
}

func TestBalancedDomains(t *testing.T) {
	for args, expected := range map[string][]placement.DomainMembers{
		`{}`:                               {{Name: "x/1", MemberCount: 10}, {Name: "x/2", MemberCount: 2}},
		`{"balanceTopologyDomains": true}`: {{Name: "x/1", MemberCount: 6}, {Name: "x/2", MemberCount: 6}},
	} {
		profile, err := rules.NewRegistry(featuregate.Default()).CompileFile(strings.NewReader(
			`{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration, profiles: [{` +
				`plugins: {multiPoint: {enabled: [{name: Coscheduling}]}}, pluginConfig: [{name: Coscheduling, args: ` + args + `}]}]}`))
		require.NoError(t, err)
		cluster, err := placement.NewCluster(profile)
		require.NoError(t, err)
		pending, err := cluster.Load(decodeManifests(t, formatRackNodes("x1a:10 x2a:10")+formatKueueGang(12, 12, "preferred-topology: rack")), time.Time{})
		require.NoError(t, err)
		groups := placement.NewSimulator(cluster).Place(t.Context(), pending, placement.Options{}).Groups
		require.Equal(t, placement.LevelDomains{Level: "rack", Domains: expected}, groups[0].Levels[1])
	}
}

func TestFirstTopologyFormatTakesPrecedence(t *testing.T) {
	pods := podTemplate{nativeGroup: "job", annotations: formatKueueAnnotations("required-topology: rack") + ", " + formatNetworkTopologyAnnotation(sameBlockConstraint)}
	simulator, pending := loadSimulator(t, formatRackNodes("x1a x2a")+nativeGroupTemplate{minCount: 2, topologyKey: "block"}.formatGroup("job")+pods.formatPods("p", 2))
	outcome := simulator.Place(t.Context(), pending, placement.Options{})
	require.True(t, outcome.AllPlaced())
	require.Equal(t, []string{
		"gang.scheduling.koordinator.sh/network-topology-spec has no effect: the spec of PodGroup default/job takes precedence",
		"the kueue.x-k8s.io topology annotations have no effect: the spec of PodGroup default/job takes precedence",
	}, outcome.Results[0].Unchecked)
}

func TestInvalidTopologyInputs(t *testing.T) {
	formatComposite := func(name, parent string) string {
		return nativeGroupTemplate{isComposite: true, parent: parent}.formatGroup(name)
	}
	const podErrorPrefix = `pod "default/p0": metadata.annotations[kueue.x-k8s.io/podset-`
	const groupErrorPrefix = "PodGroup default/job: metadata.annotations[gang.scheduling.koordinator.sh/network-topology-spec]: Invalid value: "
	for yaml, expected := range map[string]string{
		// kueue#15277
		formatKueueGang(5, 5, "slice-required-topology: rack, slice-size: '2'"):                                                                podErrorPrefix + `slice-size]: Invalid value: "2": the slice size 2 does not divide the minimum of 5 pods`,
		formatKueueGang(1, 1, "required-topology: zone"):                                                                                       podErrorPrefix + `required-topology]: Invalid value: "zone": no Topology lists`,
		formatKueueGang(1, 1, "slice-required-topology: rack"):                                                                                 podErrorPrefix + `slice-size]: Invalid value: ""`,
		formatKueueGang(1, 1, "slice-size: '1'"):                                                                                               podErrorPrefix + `slice-required-topology]: Required value`,
		formatKueueGang(1, 1, "unconstrained-topology: maybe"):                                                                                 podErrorPrefix + `unconstrained-topology]: Invalid value`,
		formatKueueGang(1, 1, "slice-required-topology-constraints: '[{'"):                                                                     podErrorPrefix + `slice-required-topology-constraints]: Invalid value`,
		formatKueueGang(1, 1, "required-topology: rack, slice-required-topology: block, slice-size: '1'"):                                      podErrorPrefix + `slice-required-topology]: Invalid value: "block"`,
		formatKueueGang(1, 1, "required-topology: rack") + strings.NewReplacer("default", "other", "block", "zone").Replace(kueueTopologyYAML): `"default" and "other" both list this level`,
		strings.Replace(kueueTopologyYAML, "block", "rack", 1):                                                                                 `Topology default: spec.levels[1].nodeLabel: Duplicate value`,
		strings.Replace(kueueTopologyYAML, "block", "kubernetes.io/hostname", 1):                                                               `spec.levels[0].nodeLabel: Invalid value`,

		formatKoordinatorGang(1, 1, `{"layer": "Zone", "strategy": "MustGather"}`):                                               groupErrorPrefix + `gatherStrategy[0].layer: ClusterNetworkTopology "default" has no layer "Zone"`,
		formatKoordinatorGang(1, 1, `{"layer": "Rack", "strategy": "Must"}`):                                                     groupErrorPrefix + "gatherStrategy[0].strategy",
		formatKoordinatorGang(3, 3, `{"layer": "Rack", "strategy": "MustGather", "podCountMultiple": 2}`):                        groupErrorPrefix + "gatherStrategy[0].podCountMultiple: 2 does not divide",
		formatKoordinatorGang(1, 1, `{`):                                                                                         groupErrorPrefix,
		strings.TrimPrefix(formatKoordinatorGang(1, 1, sameBlockConstraint), networkTopologyYAML):                                groupErrorPrefix + `there is no ClusterNetworkTopology "default"`,
		strings.Replace(networkTopologyYAML, "Block, labelKey: [spine", "Block, parentTopologyLayer: Rack, labelKey: [spine", 1): `ClusterNetworkTopology default: spec.networkTopologySpec[1].parentTopologyLayer: Invalid value: "Rack": leads to a cycle`,
		strings.Replace(networkTopologyYAML, "parentTopologyLayer: Block", "parentTopologyLayer: Zone", 1):                       `spec.networkTopologySpec[2].parentTopologyLayer: Not found: "Zone"`,

		formatComposite("a", "b") + formatComposite("b", "a"): `CompositePodGroup default/a: spec.parentCompositePodGroupName: Invalid value: "b": leads to a cycle`,
		formatComposite("a", "b") + formatComposite("b", "c") + formatComposite("c", "d") + formatComposite("d", "e") + formatComposite("e", "f") + formatComposite("f", ""): "the hierarchy is deeper than",
		nativeGroupTemplate{topologyKey: "block}, {key: rack"}.formatGroup("job"):                                                                                            "PodGroup default/job: spec.schedulingConstraints.topology: Too many",
		nativeGroupTemplate{spec: "resourceClaims: [{name: gpu}]"}.formatGroup("job"):                                                                                        "PodGroup default/job: spec.resourceClaims[0]: Required value",
	} {
		cluster, err := rules.NewCluster()
		require.NoError(t, err)
		pending, err := cluster.Load(decodeManifests(t, formatRackNodes("x1a:9")+yaml), time.Time{})
		if err == nil {
			result := placement.NewSimulator(cluster).Place(t.Context(), pending, placement.Options{}).Results[0]
			require.Empty(t, result.Node, yaml)
			err = result.Err
		}
		require.ErrorContains(t, err, expected)
	}
}

func TestInvalidMemberOfAnEarlierChildIsAnError(t *testing.T) {
	const invalidAffinity = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: rack, labelSelector: {matchExpressions: [{key: app, operator: Unknown}]}}]}}"
	child := nativeGroupTemplate{minCount: 1, topologyKey: "rack", parent: "all"}
	simulator, pending := loadSimulator(t, formatRackNodes("x1a:9")+nativeGroupTemplate{isComposite: true, minCount: 2}.formatGroup("all")+
		child.formatGroup("a")+podTemplate{nativeGroup: "a", spec: invalidAffinity}.formatPods("a", 1)+child.formatGroupAndMembers("b", 1))
	for _, result := range simulator.Place(t.Context(), pending, placement.Options{}).Results {
		require.ErrorContains(t, result.Err, "pod default/a0: InterPodAffinity: spec.affinity.podAntiAffinity")
	}
}
