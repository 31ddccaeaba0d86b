package config

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
)

// decodeArgs reads YAML as kube-scheduler does: strictly, with defaults, and into
// the internal version.
func decodeArgs(t *testing.T, kind, fieldsYAML string) pluginArgs {
	t.Helper()
	scheme := runtime.NewScheme()
	require.NoError(t, AddToScheme(scheme))
	text := "{apiVersion: kubescheduler.config.k8s.io/v1, kind: " + kind + ", " + fieldsYAML + "}"
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	object, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(data, nil, nil)
	require.NoError(t, err)
	object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	return object.(pluginArgs)
}

func TestDefaults(t *testing.T) {
	const leastAllocatedStrategyYAML = `{type: LeastAllocated, resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}]}`
	const unlimitedQuotaYAML = `{cpu: "1844674407370955161", memory: "1844674407370955161"}`
	const loadAwareDefaultsYAML = `filterExpiredNodeMetrics: true, nodeMetricExpirationSeconds: 180, enableScheduleWhenNodeMetricsExpired: false,
		scoreAccordingProdUsage: false, estimator: defaultEstimator, `
	for _, c := range []struct{ kind, given, expected string }{
		{"LoadAwareSchedulingArgs", "usageThresholds: {}", loadAwareDefaultsYAML + `resourceWeights: {cpu: 1, memory: 1},
			usageThresholds: {cpu: 65, memory: 95}, estimatedScalingFactors: {cpu: 85, memory: 70}`},
		{"LoadAwareSchedulingArgs", "dominantResourceWeight: 1, usageThresholds: {cpu: 0}, estimatedScalingFactors: {cpu: 50}",
			loadAwareDefaultsYAML + "dominantResourceWeight: 1, usageThresholds: {cpu: 0}, estimatedScalingFactors: {cpu: 50, memory: 70}"},
		{"NodeNUMAResourceArgs", "", "defaultCPUBindPolicy: FullPCPUs, scoringStrategy: " + leastAllocatedStrategyYAML + ", numaScoringStrategy: " + leastAllocatedStrategyYAML},
		{"NodeNUMAResourceArgs", `defaultCPUBindPolicy: "", scoringStrategy: {type: BalancedAllocation}`,
			`defaultCPUBindPolicy: "", scoringStrategy: {type: BalancedAllocation}, numaScoringStrategy: ` + leastAllocatedStrategyYAML},
		{"DeviceShareArgs", "allocator: any", `allocator: any, scoringStrategy: {type: LeastAllocated, resources: [
			{name: koordinator.sh/gpu-memory-ratio, weight: 1}, {name: koordinator.sh/gpu-memory, weight: 1},
			{name: koordinator.sh/rdma, weight: 1}, {name: koordinator.sh/fpga, weight: 1}]}`},
		{"ElasticQuotaArgs", "", `delayEvictTime: 2m0s, revokePodInterval: 1s, quotaGroupNamespace: koordinator-system,
			monitorAllQuotas: false, enableCheckParentQuota: false, enableRuntimeQuota: true, enableMinQuotaScale: true,
			disableDefaultQuotaPreemption: true, quotaSnapshotUpdateInterval: 2m0s,
			defaultQuotaGroupMax: ` + unlimitedQuotaYAML + ", systemQuotaGroupMax: " + unlimitedQuotaYAML},
		{"CoschedulingArgs", "", "defaultTimeout: 10m0s, controllerWorkers: 1, defaultMatchPolicy: once-satisfied, enablePreemption: false, awareNetworkTopology: false"},
		{"ReservationArgs", "gcDurationSeconds: 0", `enablePreemption: false, minCandidateNodesPercentage: 10, minCandidateNodesAbsolute: 100,
			controllerWorkers: 1, gcDurationSeconds: 86400, gcIntervalSeconds: 60, resyncIntervalSeconds: 60`},
	} {
		got := decodeArgs(t, c.kind, c.given)
		require.NoError(t, got.Validate())
		encoded, err := json.Marshal(got)
		require.NoError(t, err)
		require.YAMLEq(t, "{"+c.expected+"}", string(encoded))

		defaultedTwice := got.DeepCopyObject().(pluginArgs)
		defaultedTwice.Default()
		require.Equal(t, got, defaultedTwice)
	}
}

func TestZeroValuesAreValid(t *testing.T) {
	for _, zero := range []pluginArgs{
		&LoadAwareSchedulingArgs{}, &NodeNUMAResourceArgs{}, &DeviceShareArgs{}, &ElasticQuotaArgs{}, &CoschedulingArgs{}, &ReservationArgs{},
	} {
		require.NoError(t, zero.Validate())
		require.Zero(t, reflect.ValueOf(zero).Elem().Interface(), "Validate changes nothing")
	}
}

func TestValidateReportsEveryInvalidField(t *testing.T) {
	for kind, c := range map[string]struct{ given, expectedInvalidFields string }{
		"LoadAwareSchedulingArgs": {
			`nodeMetricExpirationSeconds: 0, resourceWeights: {cpu: 0, gpu: 1}, dominantResourceWeight: 101, usageThresholds: {memory: -1, cpu: 101},
			prodUsageThresholds: {cpu: 500}, estimator: other, estimatedScalingFactors: {cpu: 0}, estimatedSecondsAfterInitialized: -1,
			aggregated: {usageThresholds: {cpu: 101}, usageAggregationType: p75, scoreAggregatedDuration: -1s}`,
			`nodeMetricExpirationSeconds resourceWeights[cpu] dominantResourceWeight usageThresholds[cpu] usageThresholds[memory]
			prodUsageThresholds[cpu] estimator estimatedScalingFactors[cpu] estimatedScalingFactors[gpu] estimatedSecondsAfterInitialized
			aggregated.usageThresholds[cpu] aggregated.usageAggregationType aggregated.scoreAggregatedDuration`,
		},
		"NodeNUMAResourceArgs": {
			`defaultCPUBindPolicy: Default, scoringStrategy: {resources: [{name: cpu}, {name: cpu, weight: 1}]},
			numaScoringStrategy: {type: MostAllocated, resources: [{weight: 100}]}`,
			`defaultCPUBindPolicy scoringStrategy.type scoringStrategy.resources[0].weight scoringStrategy.resources[1].name numaScoringStrategy.resources[0].name`,
		},
		"DeviceShareArgs": {"scoringStrategy: {type: BalancedAllocation, resources: [{name: a, weight: 101}]}", "scoringStrategy.type scoringStrategy.resources[0].weight"},
		"ElasticQuotaArgs": {
			"delayEvictTime: -1s, revokePodInterval: 0s, defaultQuotaGroupMax: {cpu: -1}, systemQuotaGroupMax: {cpu: 0, memory: -1}, hookPlugins: [{key: a}]",
			"delayEvictTime revokePodInterval defaultQuotaGroupMax[cpu] systemQuotaGroupMax[memory] hookPlugins",
		},
		"CoschedulingArgs": {"defaultTimeout: -1s, controllerWorkers: 0, defaultMatchPolicy: any", "defaultTimeout controllerWorkers defaultMatchPolicy"},
		"ReservationArgs": {
			"minCandidateNodesPercentage: 101, minCandidateNodesAbsolute: -1, gcIntervalSeconds: -1, ignoredResources: [a.io/b, cpu], ignoredResourceGroups: [a.io/b]",
			"minCandidateNodesPercentage minCandidateNodesAbsolute gcIntervalSeconds ignoredResources[1] ignoredResourceGroups[0]",
		},
	} {
		err := decodeArgs(t, kind, c.given).Validate()
		require.ErrorContains(t, err, kind)
		var aggregate utilerrors.Aggregate
		require.ErrorAs(t, err, &aggregate)
		var fields []string
		for _, err := range aggregate.Errors() {
			fieldError, _ := errors.AsType[*field.Error](err)
			fields = append(fields, fieldError.Field)
		}
		require.Equal(t, strings.Fields(c.expectedInvalidFields), fields)
	}
}
