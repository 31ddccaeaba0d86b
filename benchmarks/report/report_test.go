package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/benchmarks/workload"
)

// newSampleBenchmarkOutput returns synthetic output in which U is 20 µs. The speed-ups of NewAllocator
// are 1, 2, 4 ... 64, whose geometric mean is 8.
func newSampleBenchmarkOutput() string {
	text := "goos: linux\ngoarch: amd64\ncpu: Abacus\n"
	for _, ns := range []int{90000, 10000, 20000} {
		text += fmt.Sprintf("BenchmarkUnit-2 \t 5\t 1 ns/op\t %d ns/node\n", ns)
	}
	for i, w := range workload.Ordinary() {
		name := fmt.Sprintf("BenchmarkAllocatorOrdinary/workload=%s/nodes=%d/impl=", w.Name, w.Nodes)
		text += fmt.Sprintf("%supstream-2 1 1 ns/op 64000 ns/node 1000 B/op\n", name)
		text += fmt.Sprintf("%skallot-2 1 1 ns/op %d ns/node 100 B/op\n", name, 64000>>i)
		text += fmt.Sprintf("%sinventory-uncached-2 1 1 ns/op 64 ns/node 5 B/op\n", name)
		text += fmt.Sprintf("%sinventory-2 1 1 ns/op 32 ns/node 5 B/op\n", name)
	}
	return text + `BenchmarkHard/family=a/size=1/impl=upstream-2 1 3000 ns/op
BenchmarkHard/family=a/size=1/impl=kallot-2 1 100 ns/op 1 allocs/op
BenchmarkHard/family=a/size=2/impl=kallot-2 1 5000 ns/op 2500 max-ns/claim 7 allocs/op
BenchmarkCluster/round=0/impl=upstream-2 1 10 pods/s
BenchmarkCluster/round=0/impl=kallot-2 1 40 pods/s
BenchmarkCluster/round=1/impl=kallot-2 1 60 pods/s
BenchmarkAlternating/nodes=5-2 1 400 ns/op 0.5 x-upstream
PASS
`
}

var samplePage = strings.ReplaceAll(`Before.
<!-- report: hardware -->
stale
<!-- end -->
<!-- report: headline -->
<!-- end -->
<!-- report: table -->
| Workload | Peer | kallot | Speed-up | U | Allocations ('allocs/op') | Benchmark |
|---|---|---|---|---|---|---|
| small | | | | | | 'Hard/family=a/size=1' |
| large | | | | | | 'Hard/family=a/size=2/impl=kallot' |
| live | | | | | | 'Cluster' |
| alternating | | | | | | 'Alternating/nodes=5' |
<!-- end -->
<!-- report: table -->
| Workload | Baseline | Cost | Benchmark |
|---|---|---|---|
| growth | | | 'Hard/family=a/size=2' against 'Hard/family=a/size=1' |
<!-- end -->
After.
`, "'", "`")

func runReport(t *testing.T, page, benchmarkOutput string) (newPage, svg string, err error) {
	dir := t.TempDir()
	getPath := func(name string) string { return filepath.Join(dir, name) }
	require.NoError(t, os.WriteFile(getPath("page"), []byte(page), 0o600))
	require.NoError(t, os.WriteFile(getPath("output"), []byte(benchmarkOutput), 0o600))
	err = updateReport(getPath("page"), getPath("chart"), []string{getPath("output")})
	pageBytes, _ := os.ReadFile(getPath("page"))
	svgBytes, _ := os.ReadFile(getPath("chart"))
	return string(pageBytes), string(svgBytes), err
}

func TestUpdateReportRendersRegionsAndChart(t *testing.T) {
	page, svg, err := runReport(t, samplePage, newSampleBenchmarkOutput())
	require.NoError(t, err)
	for _, expected := range []string{
		"Before.\n<!-- report: hardware -->\nMeasured on Abacus, linux/amd64, with GOMAXPROCS=2. In this run **U is 20 µs**.\n<!-- end -->",
		"| geometric mean | 64 µs | 8 µs | **8x** | 64 ns | **1,000x** | 32 ns | **2,000x** | 10% |",
		"| small | 3 µs | 100 ns | 30x | 0.005 | 1 | `Hard/family=a/size=1` |",
		"| large | - | 5 µs | - | 0.25 | 7 |",
		"| live | 100 ms | 20 ms | 5x | 1,000 | - |",
		"| alternating | 200 ns | 400 ns | 0.5x |",
		"| growth | 100 ns | 50x |",
	} {
		assert.Contains(t, page, expected)
	}
	assert.NoError(t, xml.Unmarshal([]byte(svg), new(struct{})))
	assert.Contains(t, svg, ">2,000x<")

	pageAfterSecondRun, _, err := runReport(t, page, newSampleBenchmarkOutput())
	require.NoError(t, err)
	assert.Equal(t, page, pageAfterSecondRun)
}

func TestPartialRunUpdatesOnlyItsRows(t *testing.T) {
	pageAfterFullRun, _, err := runReport(t, samplePage, newSampleBenchmarkOutput())
	require.NoError(t, err)
	page, svg, err := runReport(t, pageAfterFullRun, "BenchmarkUnit 1 1 ns/op 100 ns/node\nBenchmarkCluster 1 700 ns/op\n")
	require.NoError(t, err)
	assert.Empty(t, svg)
	assert.Equal(t, strings.Replace(pageAfterFullRun, "| live | 100 ms | 20 ms | 5x | 1,000 |", "| live | - | 700 ns | - | 7 |", 1), page)
}

func TestBenchPatternSelectsEachCaseOnce(t *testing.T) {
	pattern, err := buildBenchPattern(samplePage)
	require.NoError(t, err)
	assert.Equal(t, "^BenchmarkAlternating$/^nodes=5$|^BenchmarkCluster$|^BenchmarkHard$/^family=a$/^size=1$|^BenchmarkHard$/^family=a$/^size=2$", pattern)
}

func TestErrorsLeavePageUnchanged(t *testing.T) {
	for expected, c := range map[string]struct{ page, output string }{
		"the run failed":    {samplePage, newSampleBenchmarkOutput() + "--- FAIL: BenchmarkHard\n"},
		"two machines":      {samplePage, newSampleBenchmarkOutput() + "cpu: Slide rule\n"},
		"value and a unit":  {samplePage, newSampleBenchmarkOutput() + "BenchmarkHard 1 5\n"},
		"BenchmarkUnit":     {samplePage, strings.ReplaceAll(newSampleBenchmarkOutput(), "Unit", "Other")},
		"workload=cpus":     {samplePage, strings.ReplaceAll(newSampleBenchmarkOutput(), "=cpus", "=other")},
		"expected regions":  {strings.Replace(samplePage, regionEnd, "", 1), newSampleBenchmarkOutput()},
		"expected 7 cells":  {strings.Replace(samplePage, "| live |", "|", 1), newSampleBenchmarkOutput()},
		"the baseline of":   {samplePage, strings.ReplaceAll(newSampleBenchmarkOutput(), "size=1", "size=3")},
		"unknown directive": {strings.Replace(samplePage, "headline", "news", 1), newSampleBenchmarkOutput()},
	} {
		page, _, err := runReport(t, c.page, c.output)
		assert.ErrorContains(t, err, expected)
		assert.Equal(t, c.page, page)
	}
}

func TestShippedPageHasMeasurementInEveryRow(t *testing.T) {
	shipped, err := os.ReadFile("../../docs/performance.md")
	require.NoError(t, err)
	_, _, err = runReport(t, string(shipped), newSampleBenchmarkOutput())
	require.NoError(t, err)
	assert.NotRegexp(t, `\| +\|`, string(shipped))
}

func FuzzOutput(f *testing.F) {
	f.Add(newSampleBenchmarkOutput())
	f.Fuzz(func(t *testing.T, output string) {
		var r benchmarkRun
		if r.addOutput(output) == nil {
			_, err := r.updatePage(samplePage)
			if err != nil {
				require.ErrorContains(t, err, "the output needs")
			}
		}
	})
}
