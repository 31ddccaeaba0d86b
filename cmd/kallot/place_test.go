package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestProgressShowsOnlyOnLongRuns(t *testing.T) {
	captureProgress := func(durationPerPod time.Duration) string {
		var terminal strings.Builder
		var now time.Time
		progress := newProgressPrinter(&terminal, func() time.Time { return now })
		for done := 1; done <= 3; done++ {
			now = now.Add(durationPerPod)
			progress(done, 3)
		}
		return terminal.String()
	}
	assert.Empty(t, captureProgress(time.Millisecond))
	assert.Equal(t, "\r\x1b[Kplacing: 2 of 3 pods\r\x1b[K", captureProgress(600*time.Millisecond))
}

func TestTableAndJSONExplainTheirRejections(t *testing.T) {
	var text strings.Builder
	text.WriteString("{apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 1, pods: 9}}}\n")
	const podCount = maxPrintedRejections + 2
	for i := range podCount {
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: Pod, metadata: {name: p%d}, spec: {containers: [{name: c, resources: {requests: {cpu: %d}}}]}}\n", i, 2+i)
	}
	runPlace := func(format string) string {
		var output strings.Builder
		root := newRootCommand()
		root.AddCommand(newPlaceCommand())
		root.SetArgs([]string{"place", "-f", "-", "-o", format})
		root.SetIn(strings.NewReader(text.String()))
		root.SetOut(&output)
		assert.Equal(t, exitNoFit, executeCommand(t.Context(), root))
		return output.String()
	}
	table := runPlace("table")
	assert.Equal(t, maxPrintedRejections, strings.Count(table, "requested, 1 free"))
	assert.Contains(t, table, "For the other rejected pods")
	assert.Equal(t, podCount, strings.Count(runPlace("json"), `"causes"`))
}
