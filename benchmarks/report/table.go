package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var codeSpanPattern = regexp.MustCompile("`([^`]+)`")

// A tableRow is a row of a table whose last column names a benchmark case, and
// optionally a second case as its baseline.
type tableRow struct {
	cells     []string
	caseNames []string
}

// parseTable splits the text of a table region into its header and rows.
func parseTable(text string) (header []string, rows []tableRow, err error) {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	header = splitCells(lines[0])
	if len(lines) < 3 || header[len(header)-1] != "Benchmark" {
		return nil, nil, fmt.Errorf("expected a table with rows, whose last column is Benchmark: %q", lines[0])
	}
	for _, line := range lines[2:] {
		row := tableRow{cells: splitCells(line)}
		for _, match := range codeSpanPattern.FindAllStringSubmatch(row.cells[len(row.cells)-1], -1) {
			row.caseNames = append(row.caseNames, match[1])
		}
		if len(row.cells) != len(header) || len(row.caseNames) == 0 {
			return nil, nil, fmt.Errorf("expected %d cells, the last with a benchmark name in backquotes: %q", len(header), line)
		}
		rows = append(rows, row)
	}
	return header, rows, nil
}

func splitCells(line string) []string {
	cells := strings.Split(strings.Trim(line, "| "), "|")
	for i := range cells {
		cells[i] = strings.TrimSpace(cells[i])
	}
	return cells
}

// updateTable returns the table with new figures in each row for which r has a result.
func (r *benchmarkRun) updateTable(text string) (string, error) {
	header, rows, err := parseTable(text)
	if err != nil {
		return "", err
	}
	table := [][]string{header}
	for _, row := range rows {
		if err := r.fillRow(header, row); err != nil {
			return "", err
		}
		table = append(table, row.cells)
	}
	return renderMarkdownTable(table), nil
}

// fillRow sets the cells of row whose column title selects a figure.
func (r *benchmarkRun) fillRow(header []string, row tableRow) error {
	result := r.findResult(parseCaseName(row.caseNames[0]))
	if result == nil {
		return nil
	}
	nanoseconds, peerNanoseconds := result.getNanosecondsPerItem(), r.getUpstreamOrReferenceNanoseconds(result)
	if len(row.caseNames) > 1 {
		peerNanoseconds = r.findResult(parseCaseName(row.caseNames[1])).getNanosecondsPerItem()
		if peerNanoseconds == 0 {
			return fmt.Errorf("the output needs %s, the baseline of %s", row.caseNames[1], row.caseNames[0])
		}
	}
	for i, title := range header {
		switch unitMatch := codeSpanPattern.FindStringSubmatch(title); {
		case unitMatch != nil:
			row.cells[i] = formatIfMeasured(result.getMedian(unitMatch[1]), formatNumber)
		case title == "kallot":
			row.cells[i] = formatIfMeasured(nanoseconds, formatDuration)
		case title == "U":
			row.cells[i] = formatIfMeasured(nanoseconds/r.getUpstreamNanosecondsPerNode(), formatNumber)
		case title == "Peer" || title == "Baseline":
			row.cells[i] = formatIfMeasured(peerNanoseconds, formatDuration)
		case title == "Speed-up":
			row.cells[i] = formatIfMeasured(peerNanoseconds/nanoseconds, formatRatio)
		case title == "Cost":
			row.cells[i] = formatIfMeasured(nanoseconds/peerNanoseconds, formatRatio)
		}
	}
	return nil
}

// buildBenchPattern returns the value of go test -bench that runs every case of page,
// under all its implementations.
func buildBenchPattern(page string) (string, error) {
	var patterns []string
	for _, region := range regionPattern.FindAllStringSubmatch(page, -1) {
		if region[1] != "table" {
			continue
		}
		_, rows, err := parseTable(region[2])
		if err != nil {
			return "", err
		}
		for _, row := range rows {
			for _, name := range row.caseNames {
				casePath, _, _ := strings.Cut(name, "/impl=")
				patterns = append(patterns, "^Benchmark"+strings.ReplaceAll(regexp.QuoteMeta(casePath), "/", "$/^")+"$")
			}
		}
	}
	slices.Sort(patterns)
	return strings.Join(slices.Compact(patterns), "|"), nil
}
