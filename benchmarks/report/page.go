package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const regionStart, regionEnd = "<!-- report: ", "<!-- end -->"

var regionPattern = regexp.MustCompile(`(?s)` + regionStart + `([^\n]*) -->\n(.*?)` + regionEnd)

// updatePage returns page with new text in each region for which r has results.
func (r *benchmarkRun) updatePage(page string) (string, error) {
	if n := len(regionPattern.FindAllString(page, -1)); n == 0 || n != strings.Count(page, regionStart) {
		return "", fmt.Errorf("expected regions, each from a line %q to a line %q", regionStart+"DIRECTIVE -->", regionEnd)
	}
	var errs error
	page = regionPattern.ReplaceAllStringFunc(page, func(oldRegion string) string {
		region := regionPattern.FindStringSubmatch(oldRegion)
		text, err := r.renderRegion(region[1], region[2])
		errs = errors.Join(errs, err)
		return regionStart + region[1] + " -->\n" + cmp.Or(text, region[2]) + regionEnd
	})
	return page, errs
}

// renderRegion returns the new text of a region, or "" if r has no results for it.
func (r *benchmarkRun) renderRegion(directive, oldText string) (string, error) {
	switch directive {
	case "table":
		return r.updateTable(oldText)
	case "hardware":
		// It describes the run of the headline, whose errors that region reports.
		if workloads, _ := r.compareWorkloads(); workloads == nil {
			return "", nil
		}
		return r.describeHardware(), nil
	case "headline":
		workloads, err := r.compareWorkloads()
		if workloads == nil {
			return "", err
		}
		return renderHeadlineTable(workloads), nil
	}
	return "", fmt.Errorf("unknown directive %q", directive)
}

func (r *benchmarkRun) describeHardware() string {
	return fmt.Sprintf("Measured on %s, %s/%s, with GOMAXPROCS=%s. In this run **U is %s**.\n",
		cmp.Or(r.configByKey["cpu"], "an unnamed processor"), r.configByKey["goos"], r.configByKey["goarch"], cmp.Or(r.gomaxprocs, "1"), formatDuration(r.getUpstreamNanosecondsPerNode()))
}
