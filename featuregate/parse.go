package featuregate

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Parse returns [Default] changed by gateSettings, in the form of the Kubernetes
// --feature-gates flag, such as "DRADeviceTaints=false,DRAListTypeAttributes=true".
// Spaces and empty elements are ignored, and the last setting of a gate wins.
//
// A name that is not one of [Gates] is an error, so that a misspelt gate cannot
// change a result unnoticed. Gates that Kubernetes locks to true may be turned
// off, to simulate an older cluster.
func Parse(gateSettings string) (Features, error) {
	gates := Default().getGateValues()
	for setting := range strings.SplitSeq(gateSettings, ",") {
		if strings.TrimSpace(setting) == "" {
			continue
		}
		name, value, _ := strings.Cut(setting, "=")
		name = strings.TrimSpace(name)
		if _, known := gates[name]; !known {
			return Features{}, fmt.Errorf("unknown feature gate %q; the gates that affect allocation are %s", name, strings.Join(Gates(), ", "))
		}
		isEnabled, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil {
			return Features{}, fmt.Errorf("feature gate setting %q: expected %s=true or %[2]s=false", setting, name)
		}
		gates[name] = isEnabled
	}
	return FromGates(func(name string) bool { return gates[name] }), nil
}

// FromGates returns the features that follow from a program's own feature
// gates. It calls enabled only with the names in [Gates].
func FromGates(enabled func(name string) bool) Features {
	var f Features
	for _, binding := range f.listGateBindings() {
		*binding.enabled = true
		for name := range strings.SplitSeq(binding.joinedGateNames, "+") {
			*binding.enabled = *binding.enabled && enabled(name)
		}
	}
	return f
}

// Gates returns the names of the Kubernetes feature gates that set a feature,
// sorted.
func Gates() []string {
	return slices.Sorted(maps.Keys(Features{}.getGateValues()))
}

// String returns the setting of every gate, in the form that [Parse] reads.
func (f Features) String() string {
	var settings []string
	for name, isEnabled := range f.getGateValues() {
		settings = append(settings, name+"="+strconv.FormatBool(isEnabled))
	}
	slices.Sort(settings)
	return strings.Join(settings, ",")
}

func (f Features) getGateValues() map[string]bool {
	gates := map[string]bool{}
	for _, binding := range f.listGateBindings() {
		for name := range strings.SplitSeq(binding.joinedGateNames, "+") {
			gates[name] = *binding.enabled
		}
	}
	return gates
}
