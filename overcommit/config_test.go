package overcommit_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/overcommit"
)

func newBound(cronTab, ratios string) overcommit.Bound {
	return overcommit.Bound{CronTab: cronTab, ResourceOvercommitRatio: parsePairs[corev1.ResourceName]("", ratios)}
}

func TestWireFormat(t *testing.T) {
	const wire = `{"metadata":{"name":"c"},"spec":{"nodeOvercommitSelectorVal":"a","resourceOvercommitRatio":{"cpu":"2"},
		"timeBounds":[{"start":"2027-01-01T00:00:00Z","end":"2027-02-01T00:00:00Z","bounds":[{"cronTab":"0 8 * * *","resourceOvercommitRatio":{"cpu":"3"}}]}],
		"CronConsistency":true,"StartingDeadlineSeconds":5},"status":{"matchedNodeList":["n"],"lastScheduleTime":"2027-01-01T08:00:00Z"}}`
	var config overcommit.NodeOvercommitConfig
	require.NoError(t, json.Unmarshal([]byte(wire), &config))
	encoded, err := json.Marshal(config.DeepCopy())
	require.NoError(t, err)
	require.JSONEq(t, wire, string(encoded))
}

func TestValidateReportsEveryInvalidField(t *testing.T) {
	config := newConfig("c", "not a label", 1, "cpu=NaN memory=2.01 other=x")
	config.Spec.TimeBounds = []overcommit.TimeBound{{
		Start: &metav1.Time{Time: fixedTime}, End: &metav1.Time{Time: fixedTime},
		Bounds: []overcommit.Bound{newBound("0 25 * * *", "cpu=0.5 memory=2"), newBound("TZ=UTC", "cpu=150%"), newBound("@every 1s", "")},
	}}
	err := newEmptyLedger(t, overcommit.Args{MaxMemoryRatio: new(mustParseRatio(t, "2"))}).Validate(config)
	for _, expected := range []string{
		`NodeOvercommitConfig "c"`,
		`spec.nodeOvercommitSelectorVal: Invalid value: "not a label"`,
		`spec.resourceOvercommitRatio[cpu]: Invalid value: "NaN": must be a decimal`,
		`spec.resourceOvercommitRatio[memory]: Invalid value: "2.01": must be at most 2`,
		`spec.timeBounds[0].end`,
		`bounds[0].cronTab`, `bounds[1].cronTab`, `bounds[2].cronTab`,
		`bounds[0].resourceOvercommitRatio[cpu]: Invalid value: "0.5": must be at least 1`,
		`bounds[1].resourceOvercommitRatio[cpu]: Invalid value: "150%"`,
	} {
		require.ErrorContains(t, err, expected)
	}
	require.NotContains(t, err.Error(), "[other]")
	require.NotContains(t, err.Error(), "bounds[0].resourceOvercommitRatio[memory]")
}

func TestConfigPrecedenceWithinPool(t *testing.T) {
	l, node := newEmptyLedger(t, overcommit.Args{}), newNode("n", "a", "", "")
	for _, n := range []*corev1.Node{node, newNode("m", "a", "", ""), newNode("blank", "", "", ""), newNode("elsewhere", "b", "", "")} {
		require.NoError(t, l.SetNode(n))
	}
	for _, c := range []*overcommit.NodeOvercommitConfig{
		newConfig("new", "a", 20, "cpu=3"), newConfig("same-age", "a", 10, "cpu=4"), newConfig("old", "a", 10, "cpu=2 memory=1.5"), newConfig("blank", "", 30, "cpu=9"),
	} {
		require.NoError(t, l.SetConfig(c))
	}
	require.Error(t, l.SetConfig(newConfig("new", "a", 20, "cpu=0.5")), "an invalid config leaves the state unchanged")
	formatRatios := func(node *corev1.Node) string {
		a := scaleNode(t, l, node).Annotations
		return a[keyPrefix+"cpu_overcommit_ratio"] + " " + a[keyPrefix+"memory_overcommit_ratio"]
	}
	newExpectedMatch := func(name string) overcommit.Match {
		return overcommit.Match{Config: name, MatchedNodeList: []string{"m", "n"}, Winner: "new", Losers: []string{"old", "same-age"}}
	}
	require.Equal(t, []overcommit.Match{{Config: "blank"}, newExpectedMatch("new"), newExpectedMatch("old"), newExpectedMatch("same-age")}, l.Matches())
	require.Equal(t, "3 1", formatRatios(node))
	require.Equal(t, "1 1", formatRatios(newNode("blank", "", "", "")))
	require.False(t, newExpectedMatch("old").Effective())

	l.RemoveConfig("new")
	require.Equal(t, "2 1.5", formatRatios(node))
	match, _ := l.Match("old")
	require.True(t, match.Effective())
}

func formatRatiosAt(t *testing.T, config *overcommit.NodeOvercommitConfig, now time.Time, location *time.Location) string {
	r, err := overcommit.RatiosAt(config, now, location)
	require.NoError(t, err)
	return fmt.Sprint(r.CPU, r.Memory)
}

func TestRatiosAt(t *testing.T) {
	newTime := func(dayOfMonth int, clock string) time.Time {
		at, err := time.Parse(time.DateTime, fmt.Sprintf("2027-01-%02d %s", dayOfMonth, clock))
		require.NoError(t, err)
		return at
	}
	config := newConfig("c", "a", newTime(1, "12:00:00").Unix(), "cpu=2")
	config.Spec.TimeBounds = []overcommit.TimeBound{
		{End: &metav1.Time{Time: newTime(5, "00:00:00")}, Bounds: []overcommit.Bound{
			newBound("0 8 * * *", "cpu=1.5"), newBound("0 20 * * *", "cpu=3 memory=1.2"), newBound("0 8 * * *", "cpu=7"), newBound("0 0 30 2 *", "cpu=8"),
		}},
		{Start: &metav1.Time{Time: newTime(10, "09:00:00")}, Bounds: []overcommit.Bound{newBound("0 9 * * *", "memory=4")}},
	}
	for at, expected := range map[time.Time]string{
		newTime(1, "19:59:59"):  "2 1", // 08:00 was before the config
		newTime(1, "20:00:00"):  "3 1.2",
		newTime(2, "08:00:20"):  "1.5 1.2",
		newTime(2, "09:00:00"):  "1.5 1.2",
		newTime(4, "23:59:59"):  "3 1.2",
		newTime(5, "00:00:00"):  "2 1",
		newTime(10, "10:00:00"): "2 1",
		newTime(11, "09:00:00"): "2 4",
	} {
		require.Equal(t, expected, formatRatiosAt(t, config, at, nil), at)
	}
	require.Equal(t, "3 1.2", formatRatiosAt(t, config, newTime(2, "12:00:00"), time.FixedZone("", 8*3600)))
}

func TestTimeZone(t *testing.T) {
	noon := time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	config := newConfig("c", "a", 0, "")
	config.Spec.TimeBounds = []overcommit.TimeBound{{Bounds: []overcommit.Bound{newBound("0 8 * * *", "cpu=2"), newBound("0 20 * * *", "cpu=3")}}}
	for zone, expected := range map[string]int64{"": 8, "Asia/Tokyo": 12} {
		l := newEmptyLedger(t, overcommit.Args{TimeZone: zone})
		require.NoError(t, l.SetConfig(config))
		node, err := l.Scale(newNode("n", "a", "cpu=4", "cpu=4"), noon)
		require.NoError(t, err)
		require.Equal(t, expected, node.Status.Allocatable.Cpu().Value(), zone)
	}
	for _, zone := range []string{"Local", "Atlantis"} {
		_, err := overcommit.NewLedger(overcommit.Args{TimeZone: zone})
		require.ErrorContains(t, err, "timeZone")
	}
}

func TestRatiosAtMatchesMinuteByMinuteSimulation(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 10 {
		config := newConfig("c", "a", fixedTime.Unix(), "")
		config.Spec.TimeBounds = make([]overcommit.TimeBound, 1)
		var cronMinuteAndHourSteps [3][2]int
		for i := range cronMinuteAndHourSteps {
			cronMinuteAndHourSteps[i] = [2]int{1 + random.IntN(59), 1 + random.IntN(23)}
			config.Spec.TimeBounds[0].Bounds = append(config.Spec.TimeBounds[0].Bounds, newBound(fmt.Sprintf("*/%d */%d * * *", cronMinuteAndHourSteps[i][0], cronMinuteAndHourSteps[i][1]), fmt.Sprint("cpu=", i+2)))
		}
		expected := 1
		for minute := 1; minute < 3000; minute++ {
			at := fixedTime.Add(time.Duration(minute) * time.Minute)
			for i := len(cronMinuteAndHourSteps) - 1; i >= 0; i-- {
				if at.Minute()%cronMinuteAndHourSteps[i][0] == 0 && at.Hour()%cronMinuteAndHourSteps[i][1] == 0 {
					expected = i + 2
				}
			}
			if random.IntN(30) == 0 {
				require.Equal(t, fmt.Sprint(expected, 1), formatRatiosAt(t, config, at.Add(time.Duration(random.Int64N(60e9))), nil))
			}
		}
	}
}

func FuzzCronTab(f *testing.F) {
	for _, seed := range []string{"0 8 * * *", "CRON_TZ=", "*/0 * * * *", ", * * * *", "0 0 31 2 *"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, cronTab string) {
		config := newConfig("c", "a", fixedTime.Unix()-1e6, "")
		config.Spec.TimeBounds = []overcommit.TimeBound{{Bounds: []overcommit.Bound{newBound(cronTab, "cpu=2")}}}
		if newEmptyLedger(t, overcommit.Args{}).Validate(config) == nil {
			require.Contains(t, []string{"1 1", "2 1"}, formatRatiosAt(t, config, fixedTime, nil))
		}
	})
}
