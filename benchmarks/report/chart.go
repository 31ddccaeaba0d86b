package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart has no background, so its grey and the bars' colours are middle
// tones that show on both white and black.
const (
	grey                = "#768390"
	chartWidth          = 760
	plotLeft, plotWidth = 140, 550
	plotTop             = 62
	rowHeight, barPitch = 53, 15
)

// renderChart draws the speed-ups as bars on a logarithmic scale that starts at 1.
func renderChart(workloads []workloadComparison) string {
	decades := 1.0
	for _, w := range workloads {
		for _, speedup := range w.speedupByImpl {
			decades = max(decades, math.Log10(speedup))
		}
	}
	getBarLength := func(speedup float64) float64 { return max(0, math.Log10(speedup)) / decades * plotWidth }
	bottom := plotTop + rowHeight*len(workloads)

	var svg strings.Builder
	writeLine := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	writeLine(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="%s">`, chartWidth, bottom+26, grey)
	const title = "Times as fast as Kubernetes' DRA allocator (logarithmic scale)"
	writeLine(`<title>%s</title><text x="%d" y="20" font-size="15" font-weight="bold">%[1]s</text>`, title, plotLeft)
	for i, impl := range kallotImpls {
		x := plotLeft + 200*i
		writeLine(`<rect x="%d" y="33" width="13" height="13" fill="%s"/><text x="%d" y="44">%s</text>`, x, impl.color, x+19, impl.title)
	}
	for tick := 1.0; getBarLength(tick) <= plotWidth; tick *= 10 {
		x := plotLeft + getBarLength(tick)
		writeLine(`<path d="M%.1f %dV%d" stroke="%s" stroke-opacity="0.3"/>`, x, plotTop-4, bottom, grey)
		writeLine(`<text x="%.1f" y="%d" text-anchor="middle">%s</text>`, x, bottom+17, formatRatio(tick))
	}
	for row, w := range workloads {
		top, fontWeight := plotTop+rowHeight*row, "normal"
		if row == len(workloads)-1 {
			fontWeight = "bold"
		}
		writeLine(`<g font-weight="%s"><text x="%d" y="%d" text-anchor="end">%s</text>`, fontWeight, plotLeft-8, top+barPitch+11, html.EscapeString(w.name))
		for i, speedup := range w.speedupByImpl {
			y := top + barPitch*i
			writeLine(`<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, plotLeft, y, getBarLength(speedup), barPitch-2, kallotImpls[i].color)
			writeLine(`<text x="%.1f" y="%d">%s</text>`, plotLeft+getBarLength(speedup)+5, y+11, formatRatio(speedup))
		}
		writeLine(`</g>`)
	}
	writeLine(`</svg>`)
	return svg.String()
}
