package loadaware_test

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/config"
	"github.com/kallot/kallot/loadaware"
)

func setProdThresholdAndPods(s *nodeFixture) {
	s.args.ProdUsageThresholds = resourceAmounts{"cpu": 50}
	s.setReportedCPU("15")
	s.Metric.Status.NodeMetric.SystemUsage = parseUsage("cpu=2500m")
	s.addRunningPod(bindPodAtSecond(newStandardPod("old"), -300), "cpu=4")
	s.addRunningPod(withPriorityClass(bindPodAtSecond(newStandardPod("batch"), -300), "koord-batch"), "cpu=8500m")
}

func withP95Threshold(window time.Duration) func(*nodeFixture) {
	return func(s *nodeFixture) {
		s.args.Aggregated = &config.LoadAwareSchedulingAggregatedArgs{
			UsageThresholds: resourceAmounts{"cpu": 60}, UsageAggregationType: "p95", UsageAggregatedDuration: metav1.Duration{Duration: window},
		}
		s.Metric.Status.NodeMetric.AggregatedNodeUsages = []loadaware.AggregatedUsage{
			{Duration: metav1.Duration{Duration: 5 * time.Minute}, Usage: map[config.AggregationType]loadaware.ResourceMap{"p95": parseUsage("cpu=9")}},
			{Duration: metav1.Duration{Duration: 30 * time.Minute}, Usage: map[config.AggregationType]loadaware.ResourceMap{"p95": parseUsage("cpu=7")}},
		}
	}
}

func withReportAge(seconds int) func(*nodeFixture) {
	return func(s *nodeFixture) { s.Metric.Status.UpdateTime = new(getTimeAtSecond(-seconds)) }
}

func TestFilterAndScore(t *testing.T) {
	const (
		fits                      = "fits"
		cpuThresholdReason        = "node(s) cpu usage exceed threshold"
		aggregatedThresholdReason = "node(s) cpu aggregated usage exceed threshold"
		expiredReportReason       = "node(s) nodeMetric expired"
	)
	for name, c := range map[string]struct {
		change func(*nodeFixture)
		reason string
		score  int64
	}{
		"defaults": {func(*nodeFixture) {}, fits, 51},
		"dominant weight": {func(s *nodeFixture) {
			s.args = schedulingArgs{ResourceWeights: resourceAmounts{"cpu": 1, "memory": 1}, DominantResourceWeight: 2}
		}, fits, 45},
		"dominant weight alone": {func(s *nodeFixture) { s.args.DominantResourceWeight = 1 }, fits, 39},
		"a resource that the node lacks is not dominant": {func(s *nodeFixture) {
			s.args = schedulingArgs{DominantResourceWeight: 1, SupportedResources: []corev1.ResourceName{"example.com/x"}}
		}, fits, 39},
		"just under 65.5%":   {func(s *nodeFixture) { s.setReportedCPU("8779m") }, fits, 49},
		"65.5% rounds to 66": {func(s *nodeFixture) { s.setReportedCPU("8780m") }, cpuThresholdReason, 49},
		"57.5% rounds to 58": {func(s *nodeFixture) { s.setReportedCPU("7500m"); s.args.UsageThresholds = resourceAmounts{"cpu": 57} }, cpuThresholdReason, 53},

		"prod threshold replaces the node threshold": {setProdThresholdAndPods, fits, 32},
		"prod threshold with system usage":           {func(s *nodeFixture) { setProdThresholdAndPods(s); s.args.ProdUsageIncludeSys = true }, cpuThresholdReason, 32},
		"batch pod uses the node threshold":          {func(s *nodeFixture) { setProdThresholdAndPods(s); withPriorityClass(s.incomingPod, "koord-batch") }, cpuThresholdReason, 32},
		"scored on prod usage":                       {func(s *nodeFixture) { setProdThresholdAndPods(s); s.args.ScoreAccordingProdUsage = new(true) }, fits, 76},

		"longest window":               {withP95Threshold(0), fits, 51},
		"named window":                 {withP95Threshold(5 * time.Minute), aggregatedThresholdReason, 51},
		"nearest window is shorter":    {withP95Threshold(10 * time.Minute), aggregatedThresholdReason, 51},
		"nearest window is longer":     {withP95Threshold(20 * time.Minute), fits, 51},
		"two windows are equally near": {withP95Threshold(1050 * time.Second), aggregatedThresholdReason, 51},
		"no window has the statistic":  {func(s *nodeFixture) { withP95Threshold(time.Hour)(s); s.args.Aggregated.UsageAggregationType = "p50" }, aggregatedThresholdReason, 51},
		"scored on a statistic":        {func(s *nodeFixture) { withP95Threshold(0)(s); s.args.Aggregated.ScoreAggregationType = "p95" }, fits, 54},

		"nearly expired": {withReportAge(179), fits, 51},
		"expired":        {withReportAge(180), expiredReportReason, 0},
		"expired report is allowed": {func(s *nodeFixture) {
			withReportAge(180)(s)
			s.setReportedCPU("15200m")
			s.args.EnableScheduleWhenNodeMetricsExpired = new(true)
		}, fits, 0},
		"age is not tested": {func(s *nodeFixture) { withReportAge(180)(s); s.args.FilterExpiredNodeMetrics = new(false) }, fits, 0},
		"thresholds apply to an expired report": {func(s *nodeFixture) {
			withReportAge(180)(s)
			s.setReportedCPU("15")
			s.args.FilterExpiredNodeMetrics = new(false)
		}, cpuThresholdReason, 0},
		"empty status":   {func(s *nodeFixture) { s.Metric.Status = loadaware.NodeMetricStatus{} }, expiredReportReason, 0},
		"no measurement": {func(s *nodeFixture) { s.Metric.Status.NodeMetric = nil }, fits, 0},
		"no NodeMetric":  {func(s *nodeFixture) { s.Metric = nil }, fits, 0},

		"DaemonSet": {func(s *nodeFixture) {
			s.setReportedCPU("15840m")
			s.incomingPod.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet"}}
		}, fits, 32},
		"empty thresholds are 65": {func(s *nodeFixture) { s.setReportedCPU("15"); s.args.UsageThresholds = resourceAmounts{} }, cpuThresholdReason, 32},
		"zero thresholds are off": {func(s *nodeFixture) {
			s.setReportedCPU("15")
			s.args.UsageThresholds = resourceAmounts{"cpu": 0, "memory": 0}
		}, fits, 32},
		"zero thresholds skip expiry": {func(s *nodeFixture) { withReportAge(180)(s); s.args.UsageThresholds = resourceAmounts{"cpu": 0} }, fits, 0},

		"node thresholds replace all": {func(s *nodeFixture) {
			s.setReportedCPU("15")
			s.annotateNode(loadaware.AnnotationThresholds, `{"usageThresholds":{"memory":30}}`)
		}, "node(s) memory usage exceed threshold", 32},
		"malformed node thresholds": {func(s *nodeFixture) {
			s.annotateNode(loadaware.AnnotationThresholds, `{"usageThresholds":{"cpu":1,"memory":"x"}}`)
		}, fits, 51},
		"negative node thresholds": {func(s *nodeFixture) {
			s.annotateNode(loadaware.AnnotationThresholds, `{"usageThresholds":{"cpu":1,"memory":-1}}`)
		}, fits, 51},
		"raw allocatable": {func(s *nodeFixture) {
			s.Node.Node.Status.Allocatable = parseResourceList("cpu=32 memory=64Gi")
			s.annotateNode(loadaware.AnnotationRawAllocatable, `{"cpu":"16"}`)
		}, fits, 51},
		"out-of-range raw allocatable": {func(s *nodeFixture) {
			s.annotateNode(loadaware.AnnotationRawAllocatable, `{"cpu":1,"memory":"1e-999999999"}`)
		}, fits, 51},
		"overcommitted node": {func(s *nodeFixture) {
			s.Node.Node.Status.Allocatable = parseResourceList("cpu=32 memory=64Gi")
			s.annotateNode("katalyst.kubewharf.io/original_allocatable_cpu", "16")
		}, fits, 51},
	} {
		t.Run(name, func(t *testing.T) {
			s := newNodeFixture(c.change)
			ledger := s.buildLedger(t)
			p := preparePod(t, ledger, s.incomingPod)
			require.Equal(t, c.reason, ledger.Filter(p, "n").String())
			require.Equal(t, c.score, ledger.Score(p, "n"))
		})
	}
}

func TestPodWhoseEstimateExceedsThreshold(t *testing.T) {
	const fits = "fits"
	for name, c := range map[string]struct{ nodeUsage, requests, expected string }{
		"idle node":                         {"cpu=200m memory=4Gi", "cpu=14", fits},
		"node at the threshold":             {"cpu=10479m memory=4Gi", "cpu=14", fits},
		"node above the threshold":          {"cpu=10480m memory=4Gi", "cpu=14", "node(s) cpu usage exceed threshold"},
		"estimate at the threshold":         {"cpu=200m memory=4Gi", "cpu=12328m", "node(s) cpu usage exceed threshold"},
		"other resource includes the pod":   {"cpu=200m memory=50Gi", "cpu=14 memory=20Gi", "node(s) memory usage exceed threshold"},
		"memory estimate exceeds threshold": {"cpu=200m memory=4Gi", "cpu=1 memory=100Gi", fits},
	} {
		t.Run(name, func(t *testing.T) {
			ledger := newNodeFixture(func(s *nodeFixture) { s.Metric.Status.NodeMetric.NodeUsage = parseUsage(c.nodeUsage) }).buildLedger(t)
			p := preparePod(t, ledger, newPod("large", c.requests, ""))
			require.Equal(t, c.expected, ledger.Filter(p, "n").String())
			require.Equal(t, c.expected, ledger.Rank(p, nil)[0].Reason.String())
			require.Equal(t, c.expected, ledger.Reserve(p, "n").String())
			require.True(t, ledger.Filter(preparePod(t, ledger, newPod("second", c.requests, "")), "n").Refused())
		})
	}
}

func TestArithmeticIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateLargeAmount := func() int64 { return math.MaxInt64 - random.Int64N(3)*(random.Int64()/2) }
	newBigInt := big.NewInt
	for range 3000 {
		allocatable, threshold := max(1, generateLargeAmount()>>(random.IntN(3)*random.IntN(30))), 1+random.Int64N(100)
		podAmount, otherPodAmount := allocatable>>(1+random.IntN(8)), generateLargeAmount()>>(random.IntN(2)*random.IntN(63))
		// The report puts the total within one unit of the first that is rejected.
		reportedNearThreshold := new(big.Int).Mul(newBigInt(2*threshold+1), newBigInt(allocatable))
		reportedNearThreshold.Div(reportedNearThreshold, newBigInt(200)).Add(reportedNearThreshold, newBigInt(random.Int64N(3)-1)).Sub(reportedNearThreshold, newBigInt(podAmount)).Sub(reportedNearThreshold, newBigInt(otherPodAmount))
		reported := generateLargeAmount()
		if reportedNearThreshold.Sign() >= 0 && reportedNearThreshold.IsInt64() {
			reported = reportedNearThreshold.Int64()
		}
		formatMemoryAmount := func(bytes int64) string { return fmt.Sprint("memory=", max(1, bytes)) }
		s := newNodeFixture(func(s *nodeFixture) {
			s.args = schedulingArgs{UsageThresholds: resourceAmounts{"memory": threshold}, ResourceWeights: resourceAmounts{"memory": 1}, EstimatedScalingFactors: resourceAmounts{"memory": 100}}
			s.Node.Node.Status.Allocatable = parseResourceList(formatMemoryAmount(allocatable))
			s.Metric.Status.NodeMetric.NodeUsage = parseUsage(formatMemoryAmount(reported))
			s.addRunningPod(bindPodAtSecond(newPod("other", formatMemoryAmount(otherPodAmount), ""), 0), "")
		})
		ledger := s.buildLedger(t)
		p := preparePod(t, ledger, newPod("p", formatMemoryAmount(podAmount), ""))

		totalLoad := newBigInt(max(1, reported))
		totalLoad.Add(totalLoad, newBigInt(max(1, podAmount))).Add(totalLoad, newBigInt(max(1, otherPodAmount)))
		isWithinThreshold := func(load *big.Int) bool {
			return new(big.Int).Mul(load, newBigInt(200)).Cmp(new(big.Int).Mul(newBigInt(2*threshold+1), newBigInt(allocatable))) < 0
		}
		fits := isWithinThreshold(totalLoad)
		if estimate := newBigInt(max(1, podAmount)); !isWithinThreshold(estimate) {
			fits = isWithinThreshold(new(big.Int).Sub(totalLoad, estimate))
		}
		score := new(big.Int).Sub(newBigInt(allocatable), totalLoad)
		score.Mul(score, newBigInt(100)).Div(score, newBigInt(allocatable))
		if score.Sign() < 0 {
			score = newBigInt(0)
		}
		require.Equal(t, fits, !ledger.Filter(p, "n").Refused(), "%v of %d at %d%%", totalLoad, allocatable, threshold)
		require.Equal(t, score.Int64(), ledger.Score(p, "n"), "%v of %d", totalLoad, allocatable)
	}
}

func TestQueriesDoNotAllocate(t *testing.T) {
	for _, reported := range []string{"8", "15"} {
		ledger := newNodeFixture(func(s *nodeFixture) { s.setReportedCPU(reported) }).buildLedger(t)
		p := preparePod(t, ledger, newStandardPod("p"))
		results := ledger.Rank(p, nil)
		require.Zero(t, testing.AllocsPerRun(10, func() {
			ledger.Filter(p, "n")
			ledger.Score(p, "unknown")
			results = ledger.Rank(p, results[:0])
		}))
	}
}

func FuzzAnnotations(f *testing.F) {
	for _, seed := range []string{`{"cpu":150}`, `{"cpu":"1e-999999999"}`, `{"usageThresholds":{"cpu":9223372036854775807}}`, "9223372036854775807", "null"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := newNodeFixture(func(s *nodeFixture) {
			s.args.AllowCustomizeEstimation = true
			for _, key := range []string{
				loadaware.AnnotationThresholds, loadaware.AnnotationRawAllocatable, "katalyst.kubewharf.io/original_allocatable_cpu",
				loadaware.AnnotationScalingFactors, loadaware.AnnotationAfterScheduled, loadaware.AnnotationAfterInitialized,
			} {
				s.annotateNode(key, text)
			}
			s.incomingPod.Annotations = s.Node.Node.Annotations
			s.addRunningPod(bindPodAtSecond(s.incomingPod, -300), "cpu=1")
		})
		ledger := s.buildLedger(t)
		score := ledger.Rank(preparePod(t, ledger, s.incomingPod), nil)[0].Score
		require.True(t, 0 <= score && score <= 100, score)
	})
}
