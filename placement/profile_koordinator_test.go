package placement_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// koordinatorConfiguration enables plugins at the extension points that
// Koordinator's Helm chart uses.
const koordinatorConfiguration = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- schedulerName: koord-scheduler
  pluginConfig:
  - {name: Coscheduling, args: {kind: CoschedulingArgs, awareNetworkTopology: true}}
  plugins:
    preEnqueue: {enabled: [{name: Coscheduling}]}
    queueSort: {disabled: [{name: "*"}], enabled: [{name: PrioritySort}]}
    preFilter: {enabled: [{name: SchedulingHint}, {name: Reservation}]}
    postFilter: {disabled: [{name: "*"}], enabled: [{name: ElasticQuota}, {name: DefaultPreemption}]}
    preBind: {enabled: [{name: DeviceShare}, {name: DefaultPreBind}]}
    bind: {disabled: [{name: "*"}], enabled: [{name: Reservation}, {name: DefaultBinder}]}
`

func newConfigMapJSON(t *testing.T, data map[string]string) string {
	t.Helper()
	text, err := json.Marshal(corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Data: data})
	require.NoError(t, err)
	return string(text)
}

func TestKoordinatorConfigurationCompiles(t *testing.T) {
	for _, file := range []string{
		koordinatorConfiguration,
		newConfigMapJSON(t, map[string]string{"koord-scheduler-config": koordinatorConfiguration}),
		newConfigMapJSON(t, map[string]string{"config.yaml": koordinatorConfiguration, "README": "not: [yaml"}),
	} {
		require.Equal(t,
			[]string{"profiles[0].plugins.preFilter.enabled: SchedulingHint is not implemented: the scheduling hints of pods have no effect"},
			compileProfile(t, file).Warnings())
	}
}

func TestConfigMapErrorsNameTheKey(t *testing.T) {
	for expected, data := range map[string]map[string]string{
		`more than one KubeSchedulerConfiguration, under the keys ["a" "b"]`: {"b": koordinatorConfiguration, "a": koordinatorConfiguration},
		`data["a"]: unknown field "profile"`:                                 {"a": koordinatorConfiguration + "profile: {}"},
		`data["a"]: apiVersion "kubescheduler.config.k8s.io/v1beta3"`:        {"a": strings.Replace(koordinatorConfiguration, "/v1", "/v1beta3", 1)},
		`data["a"]: kind: must be KubeSchedulerConfiguration, not "Pod"`:     {"a": "{apiVersion: v1, kind: Pod} # KubeSchedulerConfiguration"},
	} {
		_, err := newStandardRegistry().CompileFile(strings.NewReader(newConfigMapJSON(t, data)))
		require.ErrorContains(t, err, expected)
	}
}
