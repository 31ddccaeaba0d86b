package loadaware_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/loadaware"
)

func TestEstimationPeriod(t *testing.T) {
	withInitializedTime := func(pod *corev1.Pod, seconds int) *corev1.Pod {
		pod.Status.Conditions = append(pod.Status.Conditions,
			corev1.PodCondition{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: getTimeAtSecond(seconds)})
		return pod
	}
	newPodScheduledAtSecond := func(seconds int) *corev1.Pod { return bindPodAtSecond(newStandardPod("a"), seconds) }
	newArgsWithPeriods := func(secondsAfterScheduled, secondsAfterInitialized int64) schedulingArgs {
		return schedulingArgs{EstimatedSecondsAfterPodScheduled: &secondsAfterScheduled, EstimatedSecondsAfterInitialized: &secondsAfterInitialized}
	}
	for name, c := range map[string]struct {
		args                  schedulingArgs
		pod                   *corev1.Pod
		reportedUsage         string
		expectedAddedMilliCPU int
	}{
		"old":                                {pod: newPodScheduledAtSecond(-300), reportedUsage: "cpu=3"},
		"new":                                {pod: newPodScheduledAtSecond(-30), reportedUsage: "cpu=500m", expectedAddedMilliCPU: 1200},
		"new and above its estimate":         {pod: newPodScheduledAtSecond(-30), reportedUsage: "cpu=3"},
		"after the report":                   {pod: bindPodAtSecond(newPod("a", "cpu=1", ""), 5), expectedAddedMilliCPU: 850},
		"old but not reported":               {pod: newPodScheduledAtSecond(-300), expectedAddedMilliCPU: 1700},
		"exactly one interval before":        {pod: newPodScheduledAtSecond(-60), reportedUsage: "cpu=100m"},
		"within period after scheduling":     {newArgsWithPeriods(301, 0), newPodScheduledAtSecond(-300), "cpu=100m", 1600},
		"at the end of that period":          {newArgsWithPeriods(300, 0), newPodScheduledAtSecond(-300), "cpu=100m", 0},
		"not yet initialized":                {newArgsWithPeriods(301, 10), newPodScheduledAtSecond(-300), "cpu=100m", 1600},
		"initialization replaces the period": {newArgsWithPeriods(301, 10), withInitializedTime(newPodScheduledAtSecond(-300), -10), "cpu=100m", 0},
		"within period after initialization": {newArgsWithPeriods(0, 11), withInitializedTime(newPodScheduledAtSecond(-300), -10), "cpu=100m", 1600},
	} {
		t.Run(name, func(t *testing.T) {
			s := newNodeFixture(func(s *nodeFixture) { s.args = c.args; s.addRunningPod(c.pod, c.reportedUsage) })
			require.Equal(t, 8000+c.expectedAddedMilliCPU, measureMilliCPULoad(t, s.buildLedger(t)))
		})
	}
}

func TestEstimatesOfRecentPodsAreSummed(t *testing.T) {
	ledger := newNodeFixture(func(s *nodeFixture) {
		s.addRunningPod(bindPodAtSecond(newStandardPod("a"), -300), "cpu=3")
		s.addRunningPod(bindPodAtSecond(newStandardPod("b"), -30), "cpu=500m")
		s.addRunningPod(bindPodAtSecond(newPod("c", "cpu=1", ""), 5), "")
		s.addRunningPod(bindPodAtSecond(newStandardPod("d"), -60), "cpu=100m")
	}).buildLedger(t)
	require.Equal(t, 10050, measureMilliCPULoad(t, ledger))
	require.True(t, ledger.Filter(preparePod(t, ledger, newStandardPod("p")), "n").Refused())
}

func TestConcurrentReservationsStopAtTheThreshold(t *testing.T) {
	ledger := newNodeFixture(func(s *nodeFixture) { s.setReportedCPU("4") }).buildLedger(t)
	var admitted atomic.Int32
	var wg sync.WaitGroup
	for i := range 10 {
		p := preparePod(t, ledger, newStandardPod(fmt.Sprint(i)))
		wg.Go(func() {
			if !ledger.Filter(p, "n").Refused() && !ledger.Reserve(p, "n").Refused() {
				admitted.Add(1)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, 3, admitted.Load())
	require.Equal(t, 9100, measureMilliCPULoad(t, ledger))
}

func TestPodLifecycle(t *testing.T) {
	ledger := newNodeFixture().buildLedger(t)
	p := preparePod(t, ledger, newStandardPod("p"))
	newSetPodAction := func(change func(*corev1.Pod)) func() {
		pod := bindPodAtSecond(newStandardPod("p"), 0)
		change(pod)
		return func() { require.NoError(t, ledger.SetPod(pod, now)) }
	}
	reservePod := func() { require.False(t, ledger.Reserve(p, "n").Refused()) }
	bind := newSetPodAction(func(*corev1.Pod) {})
	for _, step := range []struct {
		name            string
		do              func()
		isPodInNodeLoad bool
	}{
		{"reserved", reservePod, true},
		{"reserved again", reservePod, true},
		{"still pending", newSetPodAction(func(pod *corev1.Pod) { pod.Spec.NodeName = "" }), true},
		{"released", func() { ledger.Release(p) }, false},
		{"reserved once more", reservePod, true},
		{"bound", bind, true},
		{"released too late", func() { ledger.Release(p) }, true},
		{"moved", newSetPodAction(func(pod *corev1.Pod) { pod.Spec.NodeName = "other" }), false},
		{"moved back", bind, true},
		{"finished", newSetPodAction(func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed }), false},
		{"synthetic pod of a Reservation", newSetPodAction(func(pod *corev1.Pod) {
			pod.Annotations = map[string]string{"scheduling.koordinator.sh/reserve-pod": "true"}
		}), false},
		{"bound again", bind, true},
		{"deleted", func() { ledger.RemovePod("p") }, false},
	} {
		step.do()
		require.Equal(t, map[bool]int{false: 8000, true: 9700}[step.isPodInNodeLoad], measureMilliCPULoad(t, ledger), step.name)
	}
}

func TestPodUpdateKeepsScheduledTime(t *testing.T) {
	for _, hasCondition := range []bool{true, false} {
		pod := bindPodAtSecond(newStandardPod("a"), -300)
		if !hasCondition {
			pod.Status.Conditions = nil
		}
		ledger := newNodeFixture(func(s *nodeFixture) { s.addRunningPod(pod, "cpu=100m"); s.Pods = nil }).buildLedger(t)
		require.NoError(t, ledger.SetPod(pod, now.Add(-300*time.Second)))
		pod.Labels = map[string]string{"edited": "yes"}
		require.NoError(t, ledger.SetPod(pod, now))
		require.Equal(t, 8000, measureMilliCPULoad(t, ledger))
	}
}

func TestInvalidInputLeavesStateUnchanged(t *testing.T) {
	for expectedError, change := range map[string]func(*nodeFixture){
		`node "n": status.allocatable: "cpu" must not be negative`:                      func(s *nodeFixture) { s.Node.Node.Status.Allocatable = parseResourceList("cpu=-1") },
		`NodeMetric "n": status.nodeMetric.nodeUsage.resources: "cpu" is too large`:     func(s *nodeFixture) { s.setReportedCPU("1e99") },
		`NodeMetric "n": status.podsMetric[0].podUsage.resources: "cpu" must not be`:    func(s *nodeFixture) { s.setReportedCPU("1"); s.addRunningPod(newStandardPod("a"), "cpu=-1") },
		`pod "ns/a": spec.containers[0].resources.requests: "cpu" must not be negative`: func(s *nodeFixture) { s.addRunningPod(bindPodAtSecond(newPod("a", "cpu=-1", ""), 0), "") },
		"reportIntervalSeconds: must not be negative, but is -1": func(s *nodeFixture) {
			s.Metric.Spec.CollectPolicy = &loadaware.NodeMetricCollectPolicy{ReportIntervalSeconds: new(int64(-1))}
		},
	} {
		ledger := newNodeFixture().buildLedger(t)
		require.ErrorContains(t, newNodeFixture(change).AddToLedger(ledger), expectedError)
		require.Equal(t, 8000, measureMilliCPULoad(t, ledger), expectedError)
	}
}

func TestReportWithoutNodeUsageSumsSystemAndPodUsage(t *testing.T) {
	s := newNodeFixture(func(s *nodeFixture) {
		s.Metric.Status.NodeMetric = &loadaware.NodeMetricInfo{SystemUsage: parseUsage("cpu=1")}
		s.addRunningPod(bindPodAtSecond(newStandardPod("a"), -300), "cpu=3")
		s.addRunningPod(bindPodAtSecond(newStandardPod("b"), -300), "cpu=4")
	})
	require.Equal(t, 8000, measureMilliCPULoad(t, s.buildLedger(t)))
}
