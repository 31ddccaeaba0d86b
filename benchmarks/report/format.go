package main

import (
	"math"
	"strconv"
	"strings"
)

// formatNumber keeps two significant digits, which is the precision that repeats
// between runs, but never rounds the integer part.
func formatNumber(x float64) string {
	if x < 10 {
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 2, 64), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	digits := strconv.FormatFloat(x, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func formatRatio(ratio float64) string { return formatNumber(ratio) + "x" }

func formatDuration(ns float64) string {
	for _, unit := range []string{"ns", "µs", "ms"} {
		if ns < 999.5 {
			return formatNumber(ns) + " " + unit
		}
		ns /= 1000
	}
	return formatNumber(ns) + " s"
}

// formatIfMeasured returns "-" for a figure whose numerator or denominator is missing.
func formatIfMeasured(value float64, format func(float64) string) string {
	if value > 0 && !math.IsInf(value, 1) {
		return format(value)
	}
	return "-"
}

// renderMarkdownTable formats a header, which is rows[0], and the other rows.
func renderMarkdownTable(rows [][]string) string {
	var text strings.Builder
	for i, row := range rows {
		text.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			text.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return text.String()
}
