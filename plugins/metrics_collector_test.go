package plugins

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"k8s.io/component-base/metrics"
)

func TestQuotaSeriesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fixture := newFixture(t)
		var limits strings.Builder
		for i := range 50 {
			fmt.Fprintf(&limits, `example.com/resource-%d: "1",`, i)
		}
		for i := range maxQuotaSeries/50 + 1 {
			fixture.UpsertCustomObject("ElasticQuota", fmt.Sprintf(`metadata: {name: team-%d, namespace: ns}, spec: {max: {%s}}`, i, &limits))
		}
		seriesCounts, omittedCount := map[*metrics.Desc]int{}, 0.0
		fixture.startPlugins(ElasticQuota).set.collectQuotas(func(desc *metrics.Desc, value float64, _ ...string) {
			seriesCounts[desc]++
			if desc == quotaOmittedSeriesDesc {
				omittedCount = value
			}
		})
		assert.Equal(t, maxQuotaSeries, seriesCounts[quotaUsedDesc])
		assert.Equal(t, maxQuotaSeries, seriesCounts[quotaRuntimeDesc])
		assert.EqualValues(t, 50, omittedCount)
	})
}
