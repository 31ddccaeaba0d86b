package celmemo

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/dynamic-resource-allocation/cel"

	"github.com/kallot/kallot/internal/dracompat"
)

func newEvaluator() *Evaluator {
	return &Evaluator{Memo: New(), CompilationCache: cel.NewCache(10, cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})}
}

func convertDevice(driver string, device *resourceapi.Device) *dracompat.Device {
	slice, err := dracompat.ConvertSlice(&resourceapi.ResourceSlice{Spec: resourceapi.ResourceSliceSpec{Driver: driver, Devices: []resourceapi.Device{*device}}})
	if err != nil {
		panic(err)
	}
	return &slice.Spec.Devices[0]
}

func formatReadSetEntryName(entry *readSetEntry) string { return entry.domain + "/" + entry.identifier }

func Example() {
	e := newEvaluator()
	program := e.Memo.GetOrCreateProgram(SelectorSource, `device.attributes["gpu.example.com"].model == "a"`)
	device := &resourceapi.Device{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"model": {StringValue: new("a")}}}
	fmt.Println(e.Evaluate(context.Background(), program, "gpu.example.com", convertDevice("gpu.example.com", device), true).Matches)
	// Output: true
}

// expectedReadSetsByExpression maps each expression to what it reads, with "*" for everything. In brackets are
// the only strings with which a value is compared.
var expectedReadSetsByExpression = map[string]string{
	`device.driver == "d" && !device.allowMultipleAllocations`: "",
	`device.driver == "d"`: "",
	`"f" == device.driver && device.attributes["d"].a == 1 && device.attributes["d"].b == 1`:         "d/a d/b",
	`device.driver == "d" || device.attributes["d"].a == 1`:                                          "d/a",
	`device.attributes["d"].a == 1`:                                                                  "d/a",
	`device.attributes["d"].a == "1" || "2" != device.attributes["d"].b`:                             "d/a[1] d/b[2]",
	`device.attributes["d"].a in ["1", "3"] || device.attributes["d"].a == "2.0.0"`:                  "d/a[1 3 2.0.0]",
	`cel.bind(a, device.attributes["d"].a, a != "3")`:                                                "d/a[3]",
	`device.attributes["d"].a == "1" || device.attributes["d"].a.startsWith("2")`:                    "d/a",
	`device.attributes["d"].a > "2" && device.attributes["d"].a != "1"`:                              "d/a",
	`device.attributes["d"].a in ["1", string(device.attributes["d"].b)]`:                            "d/a d/b",
	`device.attributes["d"].a in {"2": 1} || "2" in device.attributes["d"].b`:                        "d/a d/b",
	`cel.bind(a, device.attributes["d"].a, a) == "3"`:                                                "d/a",
	`device.attributes["d"].?a.optMap(v, v == "3").orValue(false)`:                                   "d/a",
	`device.attributes["d"].a in [?optional.of("3"), "1"]`:                                           "d/a",
	`"3" in [device.attributes["d"].a]`:                                                              "d/a",
	`cel.bind(device, device.attributes["d"], .device.attributes.d.b == "1")`:                        "d/b[1]",
	`device.attributes.d["a"] == device.attributes["e"].b`:                                           "d/a e/b",
	`has(device.attributes["d"].a) || "b" in device.attributes["d"]`:                                 "d/a d/b",
	`device.attributes[?"d"].?a.orValue(0) == 1`:                                                     "d/a",
	`device.attributes["d"].a.includes(1)`:                                                           "d/a",
	`[1, 2].exists(n, device.attributes["d"].b == n)`:                                                "d/b",
	`cel.bind(d, device.attributes["d"], d.a == 1 && d.b == 2)`:                                      "d/a d/b",
	`cel.bind(device, device.attributes["e"], device.a == 1)`:                                        "e/a",
	`cel.bind(d, device.attributes["d"], cel.bind(d, {"a": d.b}, d.a == 1))`:                         "*",
	`device.capacity["d"].a.compareTo(quantity("1500m")) > 0`:                                        "capacity:d/a",
	`device.capacity["d"].a.isInteger()`:                                                             "capacity:d/a",
	`device.attributes["d"].size() > 1`:                                                              "*",
	`device.attributes[device.driver].a == 1`:                                                        "*",
	`"e" in device.attributes`:                                                                       "*",
	`["a", "b"].all(name, name in device.attributes["d"])`:                                           "*",
	`[device].exists(x, x.attributes["d"].a == 1)`:                                                   "*",
	`cel.bind(d, device.attributes["d"], d.size() == 2)`:                                             "*",
	`(device.driver == "d" ? device.attributes["d"] : device.attributes["e"]).a == 1`:                "*",
	`device.attributes["d"].a.isGreaterThan(semver("1.0.0")) || device.capacity["e"].size() == 1000`: "*",
}

func TestReadSets(t *testing.T) {
	e := newEvaluator()
	for source, expected := range expectedReadSetsByExpression {
		compiled := e.CompilationCache.GetOrCompile(source)
		require.Nil(t, compiled.Error, source)
		reads, actual := analyzeReads(compiled.Environment, source), ""
		for _, entry := range reads.attributes {
			actual += " " + formatReadSetEntryName(&entry)
			if entry.comparedLiterals != nil {
				actual += fmt.Sprint(entry.comparedLiterals)
			}
		}
		for _, entry := range reads.capacities {
			actual += " capacity:" + formatReadSetEntryName(&entry)
		}
		if reads.readsAllValues {
			actual = " *"
		}
		assert.Equal(t, expected, (actual + " ")[1:max(1, len(actual))], source)
	}
}

func generateDevice(rng *rand.Rand) *resourceapi.Device {
	values := []resourceapi.DeviceAttribute{
		{IntValue: new(int64(1))}, {IntValue: new(int64(2))}, {BoolValue: new(true)}, {StringValue: new("1")}, {StringValue: new("2.0.0")},
		{StringValue: new("2")}, {StringValue: new("3")}, {StringValues: []string{"2"}}, {StringValues: []string{"3"}},
		{VersionValue: new("2.0.0")}, {VersionValue: new("0.1.0-rc.1")}, {IntValues: []int64{1}}, {IntValues: []int64{2, 3}},
		{VersionValue: new("1.0")}, {VersionValues: []string{"1.0.0", "x"}}, {},
	}
	device := &resourceapi.Device{
		AllowMultipleAllocations: new(rng.IntN(2) == 0),
		Attributes:               map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{},
		Capacity:                 map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{},
	}
	for _, name := range []resourceapi.QualifiedName{"a", "b", "e/a", "e/b", "unread"} {
		if rng.IntN(3) == 0 {
			continue
		}
		if len(name) == 1 && rng.IntN(2) == 0 {
			name = "d/" + name
		}
		device.Attributes[name] = values[rng.IntN(1+rng.IntN(len(values)))]
		device.Capacity[name] = resourceapi.DeviceCapacity{Value: resource.MustParse([]string{"1", "2", "2000m", "1501m", "8Ei"}[rng.IntN(5)])}
	}
	return device
}

func TestCachedResultsMatchCEL(t *testing.T) {
	rng, e := rand.New(rand.NewPCG(4, 4)), newEvaluator()
	for source := range expectedReadSetsByExpression {
		program, compiled := e.Memo.GetOrCreateProgram(SelectorSource, source), e.CompilationCache.GetOrCompile(source)
		for range 1000 {
			driver := []string{"d", "f"}[rng.IntN(2)]
			device := convertDevice(driver, generateDevice(rng))
			expected, _, err := compiled.DeviceMatches(t.Context(), makeCELDevice(driver, device))
			if matches, decided := program.EvaluateByDriverOnly(driver); decided {
				require.NoError(t, err, source)
				require.Equal(t, expected, matches, source)
			}
			actual := e.Evaluate(t.Context(), program, driver, device, HasWellFormedAttributes(device))
			if actual.Matches != expected || (actual.Err == nil) != (err == nil) {
				t.Fatalf("%s on %s %v: actual %v, expected %v %v", source, driver, device, actual, expected, err)
			}
		}
	}
}

func TestCacheHitDoesNotAllocate(t *testing.T) {
	e := newEvaluator()
	program := e.Memo.GetOrCreateProgram(SelectorSource, `device.attributes["d"].model == "a"`)
	var devices []*dracompat.Device
	for serial := range int64(2 * evaluationsBeforeReadSetAnalysis) {
		devices = append(devices, convertDevice("d", &resourceapi.Device{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"model": {StringValue: new("a")}, "serial": {IntValue: &serial},
		}}))
	}
	evaluateNextDevice := func() {
		device := devices[0]
		devices = devices[1:]
		if !e.Evaluate(t.Context(), program, "d", device, true).Matches {
			t.Fatal("no match")
		}
	}
	for range evaluationsBeforeReadSetAnalysis + 1 {
		evaluateNextDevice()
	}
	assert.Zero(t, testing.AllocsPerRun(10, evaluateNextDevice))
}

func TestUnlistedStringsShareOneResult(t *testing.T) {
	e := newEvaluator()
	program := e.Memo.GetOrCreateProgram(SelectorSource, `device.attributes["d"].uuid in ["0500", "0700"]`)
	for i := range 1000 {
		device := &resourceapi.Device{Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"uuid": {StringValue: new(fmt.Sprintf("%04d", i))},
		}}
		require.Equal(t, i == 500 || i == 700, e.Evaluate(t.Context(), program, "d", convertDevice("d", device), true).Matches, i)
	}
	cachedResultCount := 0
	for bucketIndex := range e.Memo.results {
		for slot := range entriesPerResultBucket {
			if e.Memo.results[bucketIndex][slot].Load() != nil {
				cachedResultCount++
			}
		}
	}
	assert.Equal(t, 3, cachedResultCount)
}
