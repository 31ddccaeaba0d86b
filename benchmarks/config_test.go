package benchmarks

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/kallot/kallot/config"
)

// BenchmarkConfigLoad decodes one plugin's arguments strictly from JSON, defaults
// them and validates them.
func BenchmarkConfigLoad(b *testing.B) {
	scheme := runtime.NewScheme()
	require.NoError(b, config.AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder()
	const strategy = `"scoringStrategy":{"type":"MostAllocated","resources":[{"name":"cpu","weight":2},{"name":"koordinator.sh/rdma","weight":1}]}`
	for _, c := range []struct{ kind, fields string }{
		{"LoadAwareSchedulingArgs", `"usageThresholds":{"cpu":70},"aggregated":{"usageThresholds":{"cpu":60},"usageAggregationType":"p95"}`},
		{"NodeNUMAResourceArgs", strategy},
		{"DeviceShareArgs", strategy},
		{"ElasticQuotaArgs", `"monitorAllQuotas":true,"defaultQuotaGroupMax":{"cpu":"100","memory":"1Ti"}`},
		{"CoschedulingArgs", `"defaultTimeout":"5m"`},
		{"ReservationArgs", `"enablePreemption":true,"ignoredResourceGroups":["example.com"]`},
	} {
		b.Run("kind="+c.kind+"/impl=kallot", func(b *testing.B) {
			text := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,%s}`, config.SchemeGroupVersion, c.kind, c.fields)
			b.ReportAllocs()
			for b.Loop() {
				args, _, err := decoder.Decode(text, nil, nil)
				if err == nil {
					err = args.(interface{ Validate() error }).Validate()
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
