package integration

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/scheduler/internal/testcluster"
)

// sumSeries sums the series in metrics whose name and labels start with prefix. It returns
// an error if there is none.
func sumSeries(metrics []byte, prefix string) (sum float64, err error) {
	seriesCount := 0
	for line := range strings.SplitSeq(string(metrics), "\n") {
		if !strings.HasPrefix(line, prefix) {
			continue
		}
		value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
		if err != nil {
			return 0, err
		}
		sum += value
		seriesCount++
	}
	if seriesCount == 0 {
		return 0, fmt.Errorf("no series starts with %s", prefix)
	}
	return sum, nil
}

// fetchSchedulerMetricSum sums the scheduler's series that start with prefix, of which there must be at
// least one.
func fetchSchedulerMetricSum(t testing.TB, scheduler *testcluster.Scheduler, prefix string) float64 {
	t.Helper()
	sum, err := sumSeries(scheduler.FetchResponseBody("/metrics"), prefix)
	require.NoError(t, err)
	return sum
}

// waitForMetric waits until series, a metric name with all its labels, has the expected value.
func waitForMetric(c *testcluster.Cluster, scheduler *testcluster.Scheduler, series string, expected int) {
	c.WaitUntil(func() error {
		value, err := sumSeries(scheduler.FetchResponseBody("/metrics"), series+" ")
		if err == nil && value != float64(expected) {
			return fmt.Errorf("%s: got %v, expected %d", series, value, expected)
		}
		return err
	})
}
