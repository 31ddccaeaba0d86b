package overcommit_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/overcommit"
)

func TestParseRatioErrorNamesTheCause(t *testing.T) {
	for _, text := range []string{"1", "1.0", "+2", "2.", "15e-1", "1.3333333333333333"} {
		_, err := overcommit.ParseRatio(text)
		require.NoError(t, err)
	}
	for cause, texts := range map[string][]string{
		"must be a decimal number":    {"", "NaN", "Inf", "150%", " 2", "2\n", "3/2", "0x2", "1_0", "1500m", "1e999999999"},
		"must be at least 1":          {"0.5", "0", "-2", ".999"},
		"must have at most 18 digits": {"1e19", "1.00000000000000000001", strings.Repeat("1", 1<<20)},
	} {
		for _, text := range texts {
			_, err := overcommit.ParseRatio(text)
			require.ErrorContains(t, err, cause, "%.20s", text)
		}
	}
}

func FuzzParseRatio(f *testing.F) {
	for _, seed := range []string{"1.15", "2e1", "NaN", "0.5", "010"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := overcommit.ParseRatio(text); err == nil {
			approximate, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			require.InEpsilon(t, min(approximate*1e9, math.MaxInt64), r.Scale(1e9, 0), 1e-8)
		}
	})
}

func TestRatioArithmeticIsExact(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	newRandomAmount := func() int64 {
		return (math.MaxInt64 - random.Int64N(2)*random.Int64()) >> (random.IntN(2) * random.IntN(63))
	}
	newRandomRatio := func() (overcommit.Ratio, *big.Rat) {
		text := fmt.Sprintf("%d.%017d", 1+random.IntN(4), random.Int64N(1e17))[:2+random.IntN(18)]
		exact, _ := new(big.Rat).SetString(text)
		return mustParseRatio(t, text), exact
	}
	for range 5000 {
		r, exact := newRandomRatio()
		size, pinnedAmount := newRandomAmount(), newRandomAmount()*random.Int64N(2)
		unscaledAmount := big.NewInt(min(size, pinnedAmount))
		expected := new(big.Int).Sub(big.NewInt(size), unscaledAmount)
		expected.Mul(expected, exact.Num()).Quo(expected, exact.Denom()).Add(expected, unscaledAmount)
		if !expected.IsInt64() {
			expected.SetInt64(math.MaxInt64)
		}
		require.Equal(t, expected.Int64(), r.Scale(size, pinnedAmount), "(%d-%d)*%s", size, pinnedAmount, r)

		other, otherExact := newRandomRatio()
		require.Equal(t, exact.Cmp(otherExact), r.Compare(other), "%s and %s", r, other)
	}
	require.Zero(t, overcommit.Ratio{}.Compare(mustParseRatio(t, "1.00")))
}

func TestEffectiveRatios(t *testing.T) {
	for _, c := range []struct{ configured, realtime, expected, expectedError string }{
		{"2.5", "", "2.5", ""},
		{"2.5", "1.8", "1.8", ""},
		{"1.5", "4", "1.5", ""},
		{"", "2", "1", ""},
		{"0.5", "", "1", `/cpu_overcommit_ratio]: ratio "0.5" must be at least 1`},
		{"2", "x", "1", `realtime_cpu_overcommit_ratio]: ratio "x" must be a decimal`},
		{"150%", "", "1", `ratio "150%" must be a decimal`},
	} {
		node := new(corev1.Node)
		node.Annotations = parsePairs[string](keyPrefix, "memory_overcommit_ratio=3")
		for key, value := range map[string]string{"cpu_overcommit_ratio": c.configured, "realtime_cpu_overcommit_ratio": c.realtime} {
			if value != "" {
				node.Annotations[keyPrefix+key] = value
			}
		}
		got, err := overcommit.EffectiveRatios(node)
		require.Equal(t, c.expected+" 3", fmt.Sprint(got.CPU, got.Memory))
		if c.expectedError == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, c.expectedError)
		}
	}
}

func TestRealtimeRatio(t *testing.T) {
	computeRealtimeRatio := func(name corev1.ResourceName, configuredRatio string, request int64, usage ...int64) overcommit.Ratio {
		load := overcommit.Load{Resource: name, Allocatable: 16000, Pods: []overcommit.PodLoad{{Request: request, Usage: usage}}}
		r, err := overcommit.RealtimeRatio(load, mustParseRatio(t, configuredRatio))
		require.NoError(t, err)
		return r
	}
	for i, c := range []struct {
		got      overcommit.Ratio
		expected string
	}{
		{computeRealtimeRatio("cpu", "2", 8000, 2000), "1.69"},
		{computeRealtimeRatio("cpu", "1.5", 8000, 2000), "1.50"},
		{computeRealtimeRatio("cpu", "2", 8000, 6000), "1.00"},
		{computeRealtimeRatio("cpu", "2", 8000, 100, 2000, 50), "1.69"},
		{computeRealtimeRatio("cpu", "2", 0, 0), "1.00"},
		{computeRealtimeRatio("cpu", "2", 8000), "1.00"}, // unmeasured is not idle
		{computeRealtimeRatio("cpu", "2", 8000, 0), "2.00"},
		{computeRealtimeRatio("cpu", "2", 4000, 400), "1.69"},
		{computeRealtimeRatio("cpu", "2", 12000, 2400), "1.88"}, // a new pod may raise it
		{computeRealtimeRatio("memory", "2", 8000, 2000), "1.34"},
	} {
		require.Equal(t, c.expected, c.got.String(), i)
	}
	for used := int64(0); used < 12000; used += 37 {
		require.LessOrEqual(t, computeRealtimeRatio("cpu", "9", 8000, used+37).Compare(computeRealtimeRatio("cpu", "9", 8000, used)), 0)
	}
	for expected, load := range map[string]overcommit.Load{
		"neither cpu nor memory": {},
		"from 1 to 99":           {Resource: "cpu", TargetPercent: 100},
		"Allocatable":            {Resource: "cpu", Allocatable: -1},
		"Pods[0]":                {Resource: "cpu", Pods: []overcommit.PodLoad{{Usage: []int64{-1}}}},
	} {
		_, err := overcommit.RealtimeRatio(load, overcommit.Ratio{})
		require.ErrorContains(t, err, expected)
	}
}

func TestMaxRatiosAcceptJSONNumbers(t *testing.T) {
	var args overcommit.Args
	require.NoError(t, json.Unmarshal([]byte(`{"maxCPURatio": 1.15, "maxMemoryRatio": "2"}`), &args))
	require.Equal(t, overcommit.Args{MaxCPURatio: new(mustParseRatio(t, "1.15")), MaxMemoryRatio: new(mustParseRatio(t, "2"))}, args)
	require.ErrorContains(t, json.Unmarshal([]byte(`{"maxCPURatio": 0.5}`), &args), "must be at least 1")
	require.ErrorContains(t, json.Unmarshal([]byte(`{"maxCPURatio": true}`), &args), "must be a decimal number")
}
