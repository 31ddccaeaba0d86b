package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kallot/kallot/placement"
)

// maxPrintedDomainsPerLevel limits the domains of one level in the text output. JSON has all.
const maxPrintedDomainsPerLevel = 8

// formatGangDomains returns one line for each gang, with its domains and their member counts.
func formatGangDomains(groups []placement.GroupDomains) (lines []string) {
	for _, group := range groups {
		levels := make([]string, len(group.Levels))
		for i, level := range group.Levels {
			levels[i] = formatLevelDomains(level, i == len(group.Levels)-1)
		}
		lines = append(lines, group.Name+": "+strings.Join(levels, "; "))
	}
	return lines
}

// formatLevelDomains lists the domains of level with their member counts. If isNodeLevel is true,
// it only counts them, since the table has the node of each pod.
func formatLevelDomains(level placement.LevelDomains, isNodeLevel bool) string {
	if isNodeLevel {
		return fmt.Sprintf("%d node(s)", len(level.Domains))
	}
	var domains []string
	for _, domain := range level.Domains[:min(len(level.Domains), maxPrintedDomainsPerLevel)] {
		domains = append(domains, fmt.Sprintf("%s (%d)", domain.Name, domain.MemberCount))
	}
	if omittedCount := len(level.Domains) - len(domains); omittedCount > 0 {
		domains = append(domains, fmt.Sprintf("and %d more", omittedCount))
	}
	return level.Level + " " + strings.Join(domains, ", ")
}

// removeNilAndRepeatedErrors keeps one of the equal errors that the members of an invalid gang have.
func removeNilAndRepeatedErrors(errs []error) []error {
	return slices.CompactFunc(slices.DeleteFunc(errs, func(err error) bool { return err == nil }), errors.Is)
}
