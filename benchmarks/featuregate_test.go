package benchmarks

import (
	"testing"

	"github.com/kallot/kallot/featuregate"
)

// BenchmarkFeatureGateParse times parsing a list of every gate.
func BenchmarkFeatureGateParse(b *testing.B) {
	list := featuregate.FeaturesAll.String()
	b.ReportAllocs()
	for b.Loop() {
		if features, err := featuregate.Parse(list); features != featuregate.FeaturesAll {
			b.Fatal(features, err)
		}
	}
}
