package placement_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

const (
	policyFileHeader        = "apiVersion: v1\nkind: Policy\n"
	configurationFileHeader = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
)

func compileProfile(t *testing.T, fileContent string) *placement.Profile {
	t.Helper()
	profile, err := newStandardRegistry().CompileFile(strings.NewReader(fileContent))
	require.NoError(t, err)
	return profile
}

var webService = placetest.DecodeObject[corev1.Service]("metadata: {namespace: ns, name: web}, spec: {selector: {app: web}}")

func TestPolicyServiceAntiAffinityAndLabelPreferenceScores(t *testing.T) {
	withWebLabel := withLabels("app=web")
	getScores := func(priorities string) []int64 {
		c := newTestCluster(t, compileProfile(t, policyFileHeader+"priorities: ["+priorities+"]"), webService,
			newNode("d", ""), newNode("c", "", "zone=z2"), newNode("b", "", "zone=z1,ssd=1"), newNode("a", "", "zone=z1"),
			newPod("1", "", withWebLabel, onNode("a")), newPod("2", "", withWebLabel, onNode("a")), newPod("3", "", withWebLabel, onNode("b")), newPod("4", "", withWebLabel, onNode("c")), newPod("5", "", withWebLabel, onNode("d")))
		return computeScores(t, c, newPod("p", "", withWebLabel))
	}
	assert.Equal(t, []int64{40, 40, 80, 0}, getScores("{name: zones, weight: 1, argument: {serviceAntiAffinity: {label: zone}}}"))
	assert.Equal(t, []int64{80, 380, 160, 0}, getScores("{name: zones, weight: 2, argument: {serviceAntiAffinity: {label: zone}}},"+
		"{name: ssd, weight: 9, argument: {labelPreference: {label: ssd}}}, {name: ssd, weight: 3, argument: {labelPreference: {label: ssd, presence: true}}}"))
}

func TestPolicyServiceAffinityAndLabelsPresenceFilters(t *testing.T) {
	c := newTestCluster(t, compileProfile(t, policyFileHeader+"predicates: [{name: near, argument: {serviceAffinity: {labels: [region, zone]}}}]"), webService,
		newNode("a", "", "region=r1,zone=z1"), newNode("b", "", "region=r1,zone=z2"), newNode("c", "", "region=r2,zone=z2"), newPod("peer", "", withLabels("app=web"), onNode("c")))
	p := newPod("p", "", withLabels("app=web"), withSpec("nodeSelector: {region: r1}"))
	assert.Equal(t, "b", placePodsAndFormatNodes(t, placement.NewSimulator(c.Fork()), placement.Options{}, p))
	c.Remove(webService)
	assert.Equal(t, "a", placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{}, p))

	for argument, expected := range map[string]string{"labels: [x, z], presence: true": "c", "labels: [x, z]": "b", "labels: []": "a"} {
		c := newTestCluster(t, compileProfile(t, policyFileHeader+"predicates: [{name: has, argument: {labelsPresence: {"+argument+"}}}]"),
			newNode("a", "", "x=1"), newNode("b", ""), newNode("c", "", "x=,z=2"))
		assert.Equal(t, expected, placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{}, newPod("p", "")), argument)
	}
}

// kubernetes#59363
func TestPolicyDefaults(t *testing.T) {
	r := newStandardRegistry()
	require.NoError(t, r.RegisterMandatoryFitPredicate("always", acceptAll))
	standard, err := r.CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)

	omitted, err := r.CompileFile(strings.NewReader(policyFileHeader))
	require.NoError(t, err)
	assert.Equal(t, standard.Predicates(), omitted.Predicates())
	assert.Equal(t, standard.Priorities(), omitted.Priorities())

	empty, err := r.CompileFile(strings.NewReader(policyFileHeader + "predicates: []\npriorities: [{name: NodeAffinity, weight: 7}]"))
	require.NoError(t, err)
	assert.Equal(t, []string{"NodeUnschedulable", "always"}, empty.Predicates())
	assert.Equal(t, map[string]int64{"NodeAffinity": 7}, empty.Priorities())
	standardAfterPolicy, err := r.CompileProvider(placement.DefaultProvider)
	require.NoError(t, err)
	assert.Equal(t, standard.Priorities(), standardAfterPolicy.Priorities(), "a Policy does not modify the registry")

	configMapProfile := compileProfile(t, `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.cfg": "{\"predicates\": [{\"name\": \"GeneralPredicates\"}, {\"name\": \"HostName\"}]}"}}`)
	assert.Equal(t, []string{"NodeName", "NodeUnschedulable", "NodeAffinity", "NodePorts", "NodeResourcesFit"}, configMapProfile.Predicates())
}

func TestConfigurationSelectsRulesAndWarnsOfIgnoredFields(t *testing.T) {
	profile := compileProfile(t, "\ufeff---\n"+configurationFileHeader+`percentageOfNodesToScore: 50
profiles:
- plugins:
    multiPoint: {disabled: [{name: "*"}], enabled: [{name: PrioritySort}, {name: NodeResourcesFit, weight: 4}, {name: TaintToleration}, {name: NodeAffinity}]}
    filter: {enabled: [{name: NodePorts}], disabled: [{name: TaintToleration}, {name: Misspelt}]}
    score: {enabled: [{name: InterPodAffinity}], disabled: [{name: NodeAffinity}]}
    reserve: {enabled: [{name: DynamicResources}], disabled: [{name: NodePorts}]}
`)
	assert.Equal(t, []string{"NodeAffinity", "NodePorts", "NodeResourcesFit", "DynamicResources"}, profile.Predicates())
	assert.Equal(t, map[string]int64{"NodeResourcesFit": 4, "TaintToleration": 1}, profile.Priorities())
	assert.Equal(t, []string{
		"profiles[0].plugins.filter.disabled: Misspelt is unknown or not implemented",
		"profiles[0].plugins.score.enabled: the score of InterPodAffinity is not implemented",
		"profiles[0].plugins.reserve.disabled: NodePorts stays on: disable it at multiPoint or filter",
		"profiles[0].percentageOfNodesToScore: it has no effect: all nodes are scored",
	}, profile.Warnings())
}

func TestAliasesInAConfiguration(t *testing.T) {
	profile := compileProfile(t, configurationFileHeader+`profiles:
- plugins: {filter: {disabled: [{name: PodFitsPorts}]}, postFilter: {disabled: [{name: DefaultPreemption}]}}
  pluginConfig: [{name: PodFitsResources, args: {ignoredResources: [example.com/free]}}]
`)
	assert.Equal(t, "a", placePodsAndFormatNodes(t, placement.NewSimulator(newTestCluster(t, profile, newNode("a", ""))), placement.Options{}, newPod("p", "example.com/free=1")))
	assert.Regexp(t, "PodFitsPorts .* disable NodePorts\n.*no effect on DefaultPreemption", strings.Join(profile.Warnings(), "\n"))
}

func TestReplacingDefaultPreemptionCausesNoWarning(t *testing.T) {
	for _, extensionPoint := range []string{"multiPoint", "postFilter"} {
		profile := compileProfile(t, configurationFileHeader+"profiles: [{plugins: {"+extensionPoint+": {enabled: [{name: KallotPreemption}], disabled: [{name: DefaultPreemption}]}}}]")
		assert.Empty(t, profile.Warnings(), extensionPoint)
	}
}

func TestSchedulerNameSelectsTheProfile(t *testing.T) {
	c := newTestCluster(t, compileProfile(t, configurationFileHeader+`profiles:
- schedulerName: spreading
- schedulerName: packing
  pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]
`), newNode("a", "cpu=8"), newNode("b", "cpu=8"), newPod("old", "cpu=4", onNode("b")))
	assert.Equal(t, "b a a", placePodsAndFormatNodes(t, placement.NewSimulator(c), placement.Options{},
		newPod("p", "cpu=1", withSpec("schedulerName: packing")), newPod("q", "cpu=1", withSpec("schedulerName: spreading")), newPod("r", "cpu=1")))
}

var expectedErrorsByFileContent = map[string][]string{
	"":                          {"the configuration is empty"},
	"apiVersion: v1\nkind: Pod": {`not "Pod"`},
	"[1]":                       {"line 1: got a list"},
	policyFileHeader + "a: &a " + strings.Repeat("x", 1<<19) + "\nb: [" + strings.Repeat("*a,", 100_000) + "]":                          {"aliases expand"},
	configurationFileHeader + `profiles: [{pluginConfig: [{name: ElasticQuota, args: {defaultQuotaGroupMax: {cpu: "1e-999999999"}}}]}]`: {"defaultQuotaGroupMax[cpu]: the quantity"},
	policyFileHeader + "---\n" + policyFileHeader:                                       {"more than one document"},
	policyFileHeader + "predicate: []":                                                  {`unknown field "predicate"`},
	"apiVersion: v1\nkind: ConfigMap\ndata: {}":                                         {"policy.cfg"},
	`{apiVersion: v1, kind: ConfigMap, data: {policy.cfg: "kind: Pod"}}`:                {"must be Policy"},
	"kind: KubeSchedulerConfiguration\napiVersion: kubescheduler.config.k8s.io/v1beta3": {"is not supported"},
	policyFileHeader + `predicates: [{name: CheckVolumeBinding}, {name: both, argument: {}}]
priorities: [{name: NodeAffinity}, {name: none, weight: 1, argument: {}}]
hardPodAffinitySymmetricWeight: 101
extenders: [{}]`: {`"CheckVolumeBinding" is unknown`, `"both": argument`, "weight 0", `"none": argument`, "101 is not", "extenders"},
	configurationFileHeader + "profiles: [{pluginConfig: [{name: GeneralPredicates}, {name: HostName}, {name: NodeName}]}]": {"several rules", "NodeName is configured twice"},
	configurationFileHeader + `profiles:
- plugins: {score: {enabled: [{name: ImageLocality}, {name: NodeAffinity, weight: -1}]}, bind: {enabled: [{name: Mine}]}}
  pluginConfig:
  - {name: NodeResourcesFit, args: {ignoredResourceGroups: [a/b], scoringStrategy: {type: Best, resources: [{name: cpu, weight: 101}]}}}
  - {name: NodePorts, args: {strict: true}}
  - {name: NodePorts}
- {}`: {`"ImageLocality" is unknown`, "weight -1", `"Mine" is unknown`, "ignoredResourceGroups[0]", "scoringStrategy.type",
		"resources[0].weight", `unknown field "strict"`, "configured twice", "also named"},
}

func TestInvalidFilesReportEveryError(t *testing.T) {
	for file, messages := range expectedErrorsByFileContent {
		_, err := newStandardRegistry().CompileFile(strings.NewReader(file))
		for _, expected := range messages {
			assert.ErrorContains(t, err, expected)
		}
	}
	_, err := newStandardRegistry().CompileFile(strings.NewReader(policyFileHeader + strings.Repeat("#", 1<<20)))
	assert.ErrorContains(t, err, "larger than the limit")
}

func FuzzCompileFile(f *testing.F) {
	for file := range expectedErrorsByFileContent {
		f.Add(file)
	}
	f.Add(policyFileHeader + "priorities: [{name: zones, weight: 1, argument: {serviceAntiAffinity: {label: zone}}}]")
	f.Add(configurationFileHeader + "profiles: [{pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: " +
		"{type: RequestedToCapacityRatio, requestedToCapacityRatio: {shape: [{utilization: 5, score: 3}]}}}}]}]")
	r := newStandardRegistry()
	f.Fuzz(func(t *testing.T, file string) {
		profile, err := r.CompileFile(strings.NewReader(file))
		if err != nil {
			return
		}
		s := placement.NewSimulator(newTestCluster(t, profile, newNode("a", "cpu=1")))
		assert.Contains(t, []string{"a", "-"}, placePodsAndFormatNodes(t, s, placement.Options{}, newPod("p", "cpu=1")))
	})
}
