package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kallot/kallot/benchmarks/workload"
)

// headlineBenchmark is the benchmark of the headline table and of the chart.
const headlineBenchmark = "AllocatorOrdinary"

// kallotImpls has the ways to call the allocator, in the order of columns and bars.
var kallotImpls = [3]struct{ name, title, color string }{
	{"kallot", "NewAllocator for each pod", "#d9822b"},
	{"inventory-uncached", "Inventory, new claims", "#2e9e6b"},
	{"inventory", "Inventory, repeated claims", "#3b82d6"},
}

// A workloadComparison is one workload under upstream and each of kallotImpls.
type workloadComparison struct {
	name                       string
	upstreamNanosecondsPerNode float64
	speedupByImpl              [len(kallotImpls)]float64
	// newAllocatorBytesRatio is the bytes that NewAllocator allocates, as a fraction of upstream's.
	newAllocatorBytesRatio float64
}

// compareWorkloads returns the ordinary workloads of headlineBenchmark, and last
// their geometric mean, or nil if it has no results. A missing workload is an
// error, because the mean of a subset would be mistaken for the mean of all.
func (r *benchmarkRun) compareWorkloads() ([]workloadComparison, error) {
	if !slices.ContainsFunc(r.results, func(res *benchmarkResult) bool { return res.benchmark == headlineBenchmark }) {
		return nil, nil
	}
	var rows []workloadComparison
	for _, w := range workload.Ordinary() {
		upstream := r.findWorkloadResult(w.Name, "upstream")
		row := workloadComparison{name: w.Name, upstreamNanosecondsPerNode: upstream.getNanosecondsPerItem()}
		for i, impl := range kallotImpls {
			res := r.findWorkloadResult(w.Name, impl.name)
			if row.upstreamNanosecondsPerNode == 0 || res.getNanosecondsPerItem() == 0 {
				return nil, fmt.Errorf("the output needs Benchmark%s with workload=%s, for impl=upstream and impl=%s", headlineBenchmark, w.Name, impl.name)
			}
			row.speedupByImpl[i] = row.upstreamNanosecondsPerNode / res.getNanosecondsPerItem()
		}
		row.newAllocatorBytesRatio = r.findWorkloadResult(w.Name, "kallot").getMedian("B/op") / upstream.getMedian("B/op")
		rows = append(rows, row)
	}
	mean := workloadComparison{name: "geometric mean", upstreamNanosecondsPerNode: computeGeometricMean(rows, func(c workloadComparison) float64 { return c.upstreamNanosecondsPerNode })}
	for i := range kallotImpls {
		mean.speedupByImpl[i] = computeGeometricMean(rows, func(c workloadComparison) float64 { return c.speedupByImpl[i] })
	}
	mean.newAllocatorBytesRatio = computeGeometricMean(rows, func(c workloadComparison) float64 { return c.newAllocatorBytesRatio })
	return append(rows, mean), nil
}

func computeGeometricMean(rows []workloadComparison, getValue func(workloadComparison) float64) float64 {
	var sum float64
	for _, row := range rows {
		sum += math.Log(getValue(row))
	}
	return math.Exp(sum / float64(len(rows)))
}

func renderHeadlineTable(workloads []workloadComparison) string {
	rows := [][]string{{"Workload", "Upstream"}}
	for _, impl := range kallotImpls {
		rows[0] = append(rows[0], impl.title, "Speed-up")
	}
	rows[0] = append(rows[0], "Bytes")
	for _, w := range workloads {
		row := []string{w.name, formatDuration(w.upstreamNanosecondsPerNode)}
		for i := range kallotImpls {
			row = append(row, formatDuration(w.upstreamNanosecondsPerNode/w.speedupByImpl[i]), "**"+formatRatio(w.speedupByImpl[i])+"**")
		}
		rows = append(rows, append(row, formatNumber(100*w.newAllocatorBytesRatio)+"%"))
	}
	return renderMarkdownTable(rows)
}

// findWorkloadResult returns the result of a workload at any node count, or nil.
func (r *benchmarkRun) findWorkloadResult(workloadName, impl string) *benchmarkResult {
	for _, res := range r.results {
		if res.benchmark == headlineBenchmark && res.impl == impl && strings.HasPrefix(res.nameParameters, "workload="+workloadName+" ") {
			return res
		}
	}
	return nil
}
