//go:build unix

package peers

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/internal/plugintest"
	"github.com/kallot/kallot/plugins"
)

// BenchmarkFrameworkPreemptionRatio times the whole cycle of a pod that fits none of 5,000
// nodes, alternately under the default profile and the shipped one. x-upstream is the ratio of
// their elapsed times, and cpu-x-upstream that of their CPU times.
//
// Every iteration has a new preemptor, since a nominated one does not search again. The
// earlier ones stay nominated, as in a burst of pods whose victims are terminating.
func BenchmarkFrameworkPreemptionRatio(b *testing.B) {
	const nodeCount, quotaCount = 5000, 100
	for _, c := range []struct {
		name               string
		pluginsWithObjects []string
	}{{"none", nil}, {"load", []string{plugins.LoadAwareScheduling}}, {"quota", []string{plugins.ElasticQuota}}} {
		b.Run("objects="+c.name, func(b *testing.B) {
			server := recordPodWritesWithoutApplying(plugintest.NewPopulatedServer(b, nodeCount, c.pluginsWithObjects))
			upstream, kallot := startSchedulerWithProfile(b, "upstream", server), startSchedulerWithProfile(b, "kallot", server)
			for _, preemptorCase := range []struct {
				name       string
				priority   int32
				hasVictims bool
			}{{"no-victims", 0, false}, {"preempt", 10, true}} {
				b.Run("op="+preemptorCase.name, func(b *testing.B) {
					var upstreamTotal, kallotTotal cycleTimes
					for i := 0; b.Loop(); i++ {
						pod := placetest.NewPod(fmt.Sprint(preemptorCase.name, "-", i), "cpu=18,memory=1Gi", placetest.WithPriority(preemptorCase.priority), plugintest.WithQuota(i%quotaCount))
						server.UpsertPod(pod)
						require.Equal(b, preemptorCase.hasVictims, timePreemptionCycle(b, upstream, pod, &upstreamTotal) > 0)
						require.Equal(b, preemptorCase.hasVictims, timePreemptionCycle(b, kallot, pod, &kallotTotal) > 0)
						if !preemptorCase.hasVictims { // Its demand would change the quotas.
							require.NoError(b, server.Client.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("pods"), pod.Namespace, pod.Name))
						}
					}
					reportCycleRatios(b, upstreamTotal, kallotTotal)
				})
			}
		})
	}
}

func timePreemptionCycle(b *testing.B, u *kubeScheduler, pod *corev1.Pod, total *cycleTimes) (victimCount int) {
	require.Eventually(b, func() bool {
		_, err := u.informers.Core().V1().Pods().Lister().Pods(pod.Namespace).Get(pod.Name)
		return err == nil
	}, time.Minute, time.Millisecond)
	start, startCPU := time.Now(), getProcessCPUTime(b)
	status := runPreemptionCycle(b, u, pod)
	total.elapsed += time.Since(start)
	total.cpu += getProcessCPUTime(b) - startCPU
	total.cycleCount++
	return getVictimCount(b, status)
}
