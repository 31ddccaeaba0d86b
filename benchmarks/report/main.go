// Report converts the output of go test -bench to the tables of
// docs/performance.md and the chart of the README. From the repository's root:
//
//	go run ./benchmarks/report [-page FILE] [-chart FILE] OUTPUT...
//
// It updates the text between each "<!-- report: DIRECTIVE -->" line of the page and
// the next "<!-- end -->". The directives are:
//
//	hardware  the machine, and the unit U
//	headline  the seven workloads of BenchmarkAllocatorOrdinary, and their geometric means
//	table     a Markdown table whose last column, Benchmark, names each row's case
//
// In a table, the title of a column selects its figure, and other columns are kept:
//
//	kallot          the time of the case
//	U               that time in U
//	Peer, Baseline  the time of the row's second case, or else of the peer implementation
//	Speed-up        the peer's time divided by kallot's
//	Cost            kallot's time divided by the baseline's
//	... `UNIT` ...  the metric UNIT of the case
//
// A row or region for which the output has no result is left unchanged. The hardware
// region and the chart change with the headline. The output must include BenchmarkUnit.
// Repeated results count as their median. A failed run is rejected.
//
// With -print-pattern it prints the value of go test -bench that runs the tables' cases.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
)

func main() {
	pagePath := flag.String("page", "docs/performance.md", "the page to update")
	chartPath := flag.String("chart", "docs/performance.svg", "the chart to write")
	printsPattern := flag.Bool("print-pattern", false, "print the -bench pattern of the page's tables, and change nothing")
	flag.Parse()
	var err error
	if *printsPattern {
		err = printBenchPattern(*pagePath)
	} else {
		err = updateReport(*pagePath, *chartPath, flag.Args())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "report:", err)
		os.Exit(1)
	}
}

func printBenchPattern(pagePath string) error {
	page, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	pattern, err := buildBenchPattern(string(page))
	if err != nil {
		return fmt.Errorf("%s: %w", pagePath, err)
	}
	_, err = fmt.Println(pattern)
	return err
}

func updateReport(pagePath, chartPath string, benchResultPaths []string) error {
	if len(benchResultPaths) == 0 {
		return errors.New("expected the files with the output of go test -bench")
	}
	var r benchmarkRun
	for _, path := range benchResultPaths {
		output, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := r.addOutput(string(output)); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if r.getUpstreamNanosecondsPerNode() == 0 {
		return errors.New("the output has no result of BenchmarkUnit")
	}
	workloads, err := r.compareWorkloads()
	if err != nil {
		return err
	}
	oldPage, err := os.ReadFile(pagePath)
	if err != nil {
		return err
	}
	page, err := r.updatePage(string(oldPage))
	if err != nil {
		return fmt.Errorf("%s: %w", pagePath, err)
	}
	if err := os.WriteFile(pagePath, []byte(page), 0o666); err != nil || workloads == nil {
		return err
	}
	return os.WriteFile(chartPath, []byte(renderChart(workloads)), 0o666)
}
