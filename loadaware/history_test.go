package loadaware_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	metricsapi "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/loadaware"
)

func newHistory(t *testing.T, windows ...time.Duration) *loadaware.History {
	h, err := loadaware.NewHistory(windows...)
	require.NoError(t, err)
	return h
}

func getMilliCPU(m loadaware.ResourceMap) int64 { return m.Resources.Cpu().MilliValue() }

func TestHistoryIsExactForSparseSamples(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20 {
		h := newHistory(t)
		samplesNewestFirst := make([]int64, 1+random.IntN(200))
		for _, i := range random.Perm(len(samplesNewestFirst)) {
			samplesNewestFirst[i] = random.Int64N(16000)
			for range 1 + random.IntN(2) {
				require.NoError(t, h.AddNodeSample("n", getTimeAtSecond(-15*i).Time, parseResourceList(fmt.Sprintf("cpu=%dm", samplesNewestFirst[i]))))
			}
		}
		status := h.NodeMetric("n", nil).Status
		require.Equal(t, now, status.UpdateTime.Time)
		require.Equal(t, samplesNewestFirst[0], getMilliCPU(status.NodeMetric.NodeUsage))
		require.Len(t, status.NodeMetric.AggregatedNodeUsages, 3)
		for _, window := range status.NodeMetric.AggregatedNodeUsages {
			sortedWindowSamples := slices.Sorted(slices.Values(samplesNewestFirst[:min(len(samplesNewestFirst), int(window.Duration.Seconds()/15))]))
			var sum float64
			for _, amount := range sortedWindowSamples {
				sum += float64(amount)
			}
			require.EqualValues(t, math.Ceil(sum/float64(len(sortedWindowSamples))), getMilliCPU(window.Usage["avg"]))
			for _, percentile := range []int{50, 90, 95, 99} {
				rank := int(math.Ceil(float64(percentile*len(sortedWindowSamples)) / 100))
				require.Equal(t, sortedWindowSamples[rank-1], getMilliCPU(window.Usage[config.AggregationType(fmt.Sprint("p", percentile))]))
			}
		}
	}
}

func TestHistoryOfDenseSamples(t *testing.T) {
	const sampleCount = 20000
	usages := []corev1.ResourceList{parseResourceList("cpu=9 memory=8Ei"), parseResourceList("cpu=1 memory=8Ei")}
	buildHistory := func(order []int) *loadaware.History {
		h := newHistory(t, time.Minute)
		for _, i := range order {
			require.NoError(t, h.AddNodeSample("n", now.Add(time.Duration(i)*10*time.Millisecond), usages[min(1, i%1000)]))
		}
		return h
	}
	shuffled := rand.New(rand.NewPCG(5, 6)).Perm(sampleCount)
	inOrder := slices.Sorted(slices.Values(shuffled))

	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	h := buildHistory(inOrder)
	runtime.GC()
	runtime.ReadMemStats(&after)
	require.Less(t, int64(after.HeapAlloc-before.HeapAlloc), int64(32<<10), "memory is bounded")
	runtime.KeepAlive(inOrder)

	report := h.NodeMetric("n", nil)
	require.Equal(t, report, buildHistory(shuffled).NodeMetric("n", nil))
	usageByAggregationType := report.Status.NodeMetric.AggregatedNodeUsages[0].Usage
	require.EqualValues(t, 9000, getMilliCPU(usageByAggregationType["p99"]), "short peaks are kept")
	require.EqualValues(t, 1000, getMilliCPU(usageByAggregationType["p50"]))
	require.EqualValues(t, math.MaxInt64, new(usageByAggregationType["avg"].Resources).Memory().Value())
}

func TestHistoryReportsDetermineLedgerLoad(t *testing.T) {
	old, recent := bindPodAtSecond(newStandardPod("old"), -300), bindPodAtSecond(newStandardPod("recent"), -30)
	old.Status.Phase, recent.Status.Phase = corev1.PodRunning, corev1.PodRunning
	h, pods := newHistory(t), []*corev1.Pod{old, recent}
	measureLoad := func() int {
		return measureMilliCPULoad(t, newNodeFixture(func(s *nodeFixture) { s.Metric, s.Pods = h.NodeMetric("n", pods), pods }).buildLedger(t))
	}
	addPodMetrics := func(name string, seconds int) {
		require.NoError(t, h.AddPodMetrics(&metricsapi.PodMetrics{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}, Timestamp: getTimeAtSecond(seconds),
			Containers: []metricsapi.ContainerMetrics{{Usage: parseResourceList("cpu=299999999n")}, {Usage: parseResourceList("cpu=200m")}},
		}))
	}
	require.Nil(t, h.NodeMetric("n", pods))
	require.NoError(t, h.AddNodeMetrics(&metricsapi.NodeMetrics{ObjectMeta: metav1.ObjectMeta{Name: "n"}, Timestamp: getTimeAtSecond(0), Usage: parseResourceList("cpu=4")}))
	require.Equal(t, 4000+1700, measureLoad(), "with node samples alone, an old pod is not counted twice")

	addPodMetrics("old", -5)
	addPodMetrics("recent", -5)
	require.Equal(t, 4000+1200, measureLoad())
	require.EqualValues(t, 3000, getMilliCPU(h.NodeMetric("n", pods).Status.NodeMetric.SystemUsage))

	recent.CreationTimestamp = getTimeAtSecond(-1)
	require.Equal(t, 4000+1700, measureLoad(), "the sample of an earlier pod with the same name is ignored")

	h.RemovePod(types.NamespacedName{Namespace: "ns", Name: "old"})
	require.EqualValues(t, 4000, getMilliCPU(h.NodeMetric("n", pods).Status.NodeMetric.SystemUsage))
	h.RemoveNode("n")
	require.Nil(t, h.NodeMetric("n", pods))
}

func TestHistoryKeepsTheEstimateOfAPodSampledAfterItsNode(t *testing.T) {
	h, pods := newHistory(t), []*corev1.Pod{bindPodAtSecond(newStandardPod("old"), -300), bindPodAtSecond(newStandardPod("new"), 5)}
	measureLoad := func() int {
		return measureMilliCPULoad(t, newNodeFixture(func(s *nodeFixture) { s.Metric, s.Pods = h.NodeMetric("n", pods), pods }).buildLedger(t))
	}
	require.NoError(t, h.AddNodeSample("n", now, parseResourceList("cpu=4")))
	for _, pod := range pods {
		require.NoError(t, h.AddPodSample(types.NamespacedName{Namespace: "ns", Name: pod.Name}, getTimeAtSecond(20).Time, parseResourceList("cpu=1500m")))
	}
	require.Equal(t, 4000+1700, measureLoad())
	require.NoError(t, h.AddNodeSample("n", getTimeAtSecond(20).Time, parseResourceList("cpu=5500m")))
	require.Equal(t, 5500+200, measureLoad())
}

func TestHistoryRejectsInvalidInput(t *testing.T) {
	_, err := loadaware.NewHistory(time.Minute, 0)
	require.ErrorContains(t, err, "window 0s is shorter than a second")

	h, tooManyResources := newHistory(t), ""
	for i := range 33 {
		tooManyResources += fmt.Sprintf("r%d=1 ", i)
	}
	require.ErrorContains(t, h.AddNodeSample("n", now, parseResourceList("cpu=1 memory=-1")), `sample of node "n": usage: "memory" must not be negative`)
	require.ErrorContains(t, h.AddNodeSample("n", time.Time{}, parseResourceList("cpu=1")), "timestamp is required")
	require.ErrorContains(t, h.AddNodeSample("n", now, parseResourceList(tooManyResources)), "more than 32 resources")
	require.ErrorContains(t, h.AddPodSample(types.NamespacedName{Name: "p"}, now, parseResourceList("memory=5Ei"), parseResourceList("memory=5Ei")), `total "memory" is too large`)
	require.Nil(t, h.NodeMetric("n", nil))
}
