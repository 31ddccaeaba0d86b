//go:build unix

package peers

import (
	"context"
	"fmt"
	"runtime/pprof"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/plugins"
)

// BenchmarkFrameworkCycleRatio compares the cycles of BenchmarkFrameworkPlugins more
// precisely: it alternates between the two profiles, so that both see the same heap and the
// same machine load. x-upstream is the ratio of their elapsed times, and cpu-x-upstream
// that of their CPU times, which other processes disturb less.
//
// With pods=replicas all pods have equal requests. With pods=distinct no result is cached,
// since the requests repeat only after more pods than the cache has tables.
func BenchmarkFrameworkCycleRatio(b *testing.B) {
	var replicas, distinct []*corev1.Pod
	var objects []runtime.Object
	for i := range 128 {
		replicas = append(replicas, placetest.NewPod(fmt.Sprint("replica-", i), "cpu=2,memory=1Gi"))
		distinct = append(distinct, placetest.NewPod(fmt.Sprint("distinct-", i), fmt.Sprintf("cpu=%dm,memory=1Gi", 2000+i)))
		objects = append(objects, replicas[i], distinct[i])
	}
	for _, nodeCount := range []int{100, 5000} {
		for _, c := range []struct {
			name               string
			pluginsWithObjects []string
		}{{"none", nil}, {"all", plugins.Names()}} {
			b.Run(fmt.Sprintf("objects=%s/nodes=%d", c.name, nodeCount), func(b *testing.B) {
				server := plugintest.NewPopulatedServer(b, nodeCount, c.pluginsWithObjects, objects...)
				upstream, kallot := startSchedulerWithProfile(b, "upstream", server), startSchedulerWithProfile(b, "kallot", server)
				b.Run("pods=replicas", func(b *testing.B) { benchmarkCyclesOnBothSchedulers(b, upstream, kallot, replicas) })
				if c.pluginsWithObjects != nil {
					b.Run("pods=distinct", func(b *testing.B) { benchmarkCyclesOnBothSchedulers(b, upstream, kallot, distinct) })
				}
			})
		}
	}
}

// benchmarkCyclesOnBothSchedulers runs consecutive cycles on each scheduler, so that the CPU's caches are as
// warm as in a busy scheduler.
func benchmarkCyclesOnBothSchedulers(b *testing.B, upstream, kallot *kubeScheduler, pods []*corev1.Pod) {
	const cyclesPerBatch = 32
	var upstreamTotal, kallotTotal cycleTimes
	runTimedBatch := func(impl string, u *kubeScheduler, total *cycleTimes) {
		start, startCPU := time.Now(), getProcessCPUTime(b)
		pprof.Do(b.Context(), pprof.Labels("impl", impl), func(context.Context) { // for pprof -tagfocus
			for range cyclesPerBatch {
				runCycleAndUnreserve(b, u, pods[total.cycleCount%len(pods)])
				total.cycleCount++
			}
		})
		total.elapsed += time.Since(start)
		total.cpu += getProcessCPUTime(b) - startCPU
	}
	for b.Loop() {
		runTimedBatch("upstream", upstream, &upstreamTotal)
		runTimedBatch("kallot", kallot, &kallotTotal)
	}
	reportCycleRatios(b, upstreamTotal, kallotTotal)
}

func reportCycleRatios(b *testing.B, upstreamTotal, kallotTotal cycleTimes) {
	cycleCount := float64(kallotTotal.cycleCount)
	b.ReportMetric(float64(kallotTotal.elapsed)/cycleCount, "ns/op")
	b.ReportMetric(float64(kallotTotal.cpu)/cycleCount, "cpu-ns/op")
	b.ReportMetric(float64(upstreamTotal.elapsed)/float64(kallotTotal.elapsed), "x-upstream")
	b.ReportMetric(float64(upstreamTotal.cpu)/float64(kallotTotal.cpu), "cpu-x-upstream")
}

type cycleTimes struct {
	cycleCount   int
	elapsed, cpu time.Duration
}

func getProcessCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
