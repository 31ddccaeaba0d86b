package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A benchmarkRun is all results from one machine.
type benchmarkRun struct {
	// configByKey has the lines such as "cpu: ...", by their key.
	configByKey map[string]string
	gomaxprocs  string
	results     []*benchmarkResult
}

// A benchmarkCase identifies one implementation on one input of one benchmark.
type benchmarkCase struct {
	benchmark      string // without the prefix Benchmark
	nameParameters string // the key=value parts of the name, except impl and round
	impl           string
}

// A benchmarkResult is the samples of a benchmarkCase.
type benchmarkResult struct {
	benchmarkCase
	samplesByUnit map[string][]float64
}

var (
	configLinePattern = regexp.MustCompile(`^(cpu|goos|goarch): (.*\S)`)
	resultLinePattern = regexp.MustCompile(`^Benchmark(\S+?)(?:-(\d+))?\s+\d+\s+(\d.*)`)
	failLinePattern   = regexp.MustCompile(`^\s*(--- FAIL|FAIL|panic:)`)
)

// addOutput parses the output of one go test command.
func (r *benchmarkRun) addOutput(output string) error {
	for i, line := range strings.Split(output, "\n") {
		var err error
		if m := resultLinePattern.FindStringSubmatch(line); m != nil {
			r.gomaxprocs = m[2]
			err = r.getOrCreateResult(parseCaseName(m[1])).addSamples(strings.Fields(m[3]))
		} else if m := configLinePattern.FindStringSubmatch(line); m != nil {
			err = r.setConfigValue(m[1], m[2])
		} else if failLinePattern.MatchString(line) {
			err = fmt.Errorf("the run failed: %q", line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	return nil
}

func (r *benchmarkRun) setConfigValue(key, value string) error {
	if old, found := r.configByKey[key]; found && old != value {
		return fmt.Errorf("%s is %q, but was %q: U is not valid for two machines", key, value, old)
	}
	if r.configByKey == nil {
		r.configByKey = map[string]string{}
	}
	r.configByKey[key] = value
	return nil
}

// parseCaseName parses a name such as "QuotaShare/siblings=20/impl=kallot".
func parseCaseName(name string) benchmarkCase {
	parts := strings.Split(name, "/")
	impl, params := "kallot", []string{}
	for _, part := range parts[1:] {
		if value, found := strings.CutPrefix(part, "impl="); found {
			impl = value
		} else if !strings.HasPrefix(part, "round=") { // Rounds are repeats.
			params = append(params, part)
		}
	}
	return benchmarkCase{parts[0], strings.Join(params, " "), impl}
}

func (r *benchmarkRun) getOrCreateResult(c benchmarkCase) *benchmarkResult {
	res := r.findResult(c)
	if res == nil {
		res = &benchmarkResult{c, map[string][]float64{}}
		r.results = append(r.results, res)
	}
	return res
}

func (r *benchmarkRun) findResult(c benchmarkCase) *benchmarkResult {
	for _, res := range r.results {
		if res.benchmarkCase == c {
			return res
		}
	}
	return nil
}

// getUpstreamOrReferenceNanoseconds returns the time of a peer implementation on the input of res, or 0.
// A benchmark that alternates between the two reports their ratio as x-upstream.
func (r *benchmarkRun) getUpstreamOrReferenceNanoseconds(res *benchmarkResult) float64 {
	for _, impl := range []string{"upstream", "reference"} {
		if peer := r.findResult(benchmarkCase{res.benchmark, res.nameParameters, impl}); peer != nil {
			return peer.getNanosecondsPerItem()
		}
	}
	return res.getNanosecondsPerItem() * res.getMedian("x-upstream")
}

// getUpstreamNanosecondsPerNode returns U in nanoseconds, or 0 if it was not measured.
func (r *benchmarkRun) getUpstreamNanosecondsPerNode() float64 {
	return r.findResult(parseCaseName("Unit")).getMedian("ns/node")
}

// addSamples adds fields, which alternate between a value and its unit.
func (res *benchmarkResult) addSamples(fields []string) error {
	for pair := range slices.Chunk(fields, 2) {
		value, err := strconv.ParseFloat(pair[0], 64)
		if err != nil || len(pair) < 2 {
			return fmt.Errorf("%q is not a value and a unit", pair)
		}
		res.samplesByUnit[pair[1]] = append(res.samplesByUnit[pair[1]], value)
	}
	return nil
}

func (res *benchmarkResult) hasUnit(unit string) bool {
	return res != nil && len(res.samplesByUnit[unit]) > 0
}

// getMedian returns 0 if unit was not measured.
func (res *benchmarkResult) getMedian(unit string) float64 {
	if !res.hasUnit(unit) {
		return 0
	}
	sorted := slices.Sorted(slices.Values(res.samplesByUnit[unit]))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// getNanosecondsPerItem returns the time per node or pod where the benchmark counts those,
// else per operation. It is 0 if the benchmark reports no time.
func (res *benchmarkResult) getNanosecondsPerItem() float64 {
	if rate := res.getMedian("pods/s"); rate > 0 {
		return 1e9 / rate
	}
	return cmp.Or(res.getMedian("ns/node"), res.getMedian("ns/pod"), res.getMedian("cpu-ns/pod"), res.getMedian("ns/op"))
}
