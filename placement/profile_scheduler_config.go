package placement

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	schedulerconfig "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"
)

const (
	defaultPreemptionPluginName = "DefaultPreemption"
	// kallotPreemptionPluginName replaces DefaultPreemption with the simulator's own preemption.
	kallotPreemptionPluginName = "KallotPreemption"
	// kallotTopologyPluginName and topologyGeneratorPluginName select the domains of native pod groups.
	kallotTopologyPluginName    = "KallotTopology"
	topologyGeneratorPluginName = "TopologyPlacementGenerator"
	// defaultPreBindPluginName is Koordinator's plugin that writes the results of the others to the pod.
	defaultPreBindPluginName = "DefaultPreBind"
	// schedulingHintPluginName is Koordinator's plugin that applies the scheduling hints of a pod.
	// Its default configuration enables it, so it causes a warning instead of an error.
	schedulingHintPluginName = "SchedulingHint"
)

// isImplementedBySimulator reports whether the simulator itself implements the named plugin.
func isImplementedBySimulator(name string) bool {
	return slices.Contains([]string{"PrioritySort", "DefaultBinder", defaultPreemptionPluginName, kallotPreemptionPluginName, kallotTopologyPluginName, topologyGeneratorPluginName, defaultPreBindPluginName}, name)
}

// CompileConfiguration compiles the profiles of a KubeSchedulerConfiguration.
// Each starts from DefaultProvider, and applies multiPoint, then filter and
// score, and pluginConfig. A rule that is enabled at another extension point, except preScore, is
// enabled as a predicate unless filter disables it; one that is disabled at preFilter, and not
// enabled at filter, is disabled as a predicate.
//
// Enabling a plugin that is not registered is an error, except for those that the simulator
// implements (PrioritySort, DefaultBinder, DefaultPreemption, KallotPreemption, KallotTopology,
// TopologyPlacementGenerator and Koordinator's DefaultPreBind) and Koordinator's SchedulingHint,
// which causes a warning. Any other setting that would change placements and has no effect is in
// the profile's warnings.
func (r *Registry) CompileConfiguration(configuration *schedulerconfig.KubeSchedulerConfiguration) (*Profile, error) {
	profiles := configuration.Profiles
	if len(profiles) == 0 {
		profiles = make([]schedulerconfig.KubeSchedulerProfile, 1)
	}
	t := configTranslator{Registry: r}
	if len(configuration.Extenders) > 0 {
		t.errs = append(t.errs, errExtendersNotImplemented)
	}
	var selections []Selection
	for i, profile := range profiles {
		t.profileFieldPath = fmt.Sprintf("profiles[%d]", i)
		t.translateProfile(profile)
		if percentageOfNodesToScore := ptr.Deref(cmp.Or(profile.PercentageOfNodesToScore, configuration.PercentageOfNodesToScore), 0); percentageOfNodesToScore != 0 && percentageOfNodesToScore != 100 {
			t.addWarning("percentageOfNodesToScore", "it has no effect: all nodes are scored")
		}
		if slices.ContainsFunc(selections, func(s Selection) bool { return s.schedulerName == t.schedulerName }) {
			t.addError("schedulerName", fmt.Errorf("an earlier profile is also named %q", t.schedulerName))
		}
		selections = append(selections, t.Selection)
	}
	compiled, err := r.compileSelections(selections)
	if err := errors.Join(append(t.errs, err)...); err != nil {
		return nil, err
	}
	compiled.warnings = t.warnings
	return compiled, nil
}

// A configTranslator converts KubeSchedulerProfiles to Selections, one at a time.
type configTranslator struct {
	*Registry
	Selection
	profileFieldPath string
	errs             []error
	warnings         []string
	// isKallotPreemptionEnabled is true if multiPoint or postFilter enables kallotPreemptionPluginName.
	isKallotPreemptionEnabled bool
}

func (t *configTranslator) addError(field string, err error) {
	t.errs = append(t.errs, fmt.Errorf("%s.%s: %w", t.profileFieldPath, field, err))
}

func (t *configTranslator) addWarning(field, format string, args ...any) {
	t.warnings = append(t.warnings, t.profileFieldPath+"."+field+": "+fmt.Sprintf(format, args...))
}

func (t *configTranslator) isRegistered(name string) bool {
	return t.IsFitPredicateRegistered(name) || t.IsPriorityFunctionRegistered(name)
}

func (t *configTranslator) translateProfile(profile schedulerconfig.KubeSchedulerProfile) {
	var err error
	t.Selection, err = t.getProviderSelection(DefaultProvider)
	t.errs, t.schedulerName = append(t.errs, err), ptr.Deref(profile.SchedulerName, corev1.DefaultSchedulerName)
	plugins := ptr.Deref(profile.Plugins, schedulerconfig.Plugins{})
	t.isKallotPreemptionEnabled = slices.ContainsFunc(slices.Concat(plugins.MultiPoint.Enabled, plugins.PostFilter.Enabled), func(p schedulerconfig.Plugin) bool {
		return p.Name == kallotPreemptionPluginName
	})
	t.applyPluginSet("multiPoint", plugins.MultiPoint, true, true)
	t.applyPluginSet("preFilter", plugins.PreFilter, true, false)
	t.applyPluginSet("filter", plugins.Filter, true, false)
	t.applyPluginSet("score", plugins.Score, false, true)
	t.applyPluginSet("preScore", plugins.PreScore, false, false)
	// Reflection also covers the extension points that later Kubernetes releases add.
	for field, value := range reflect.ValueOf(plugins).Fields() {
		extensionPoint, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if set, ok := reflect.TypeAssert[schedulerconfig.PluginSet](value); ok && !slices.Contains(filterAndScoreExtensionPoints, extensionPoint) {
			t.applyNonFilterNonScorePluginSet(extensionPoint, set, plugins.Filter)
		}
	}
	for i, c := range profile.PluginConfig {
		field := fmt.Sprintf("pluginConfig[%d]", i)
		if _, isAlreadyConfigured := t.Args[c.Name]; isAlreadyConfigured {
			t.addError(field, fmt.Errorf("%s is configured twice", c.Name))
		} else if t.isRegistered(c.Name) {
			t.Args[c.Name] = c.Args.Raw
		} else if c.Name != kallotPreemptionPluginName { // Its timeout has no meaning in a simulation.
			t.addWarning(field, "the arguments of %s have no effect: it is unknown or not implemented", c.Name)
		}
	}
}

var filterAndScoreExtensionPoints = []string{"multiPoint", "preFilter", "filter", "preScore", "score"}

// applyPluginSet disables and then enables rules as predicates, as priorities or as
// both.
func (t *configTranslator) applyPluginSet(extensionPoint string, set schedulerconfig.PluginSet, asPredicates, asPriorities bool) {
	for _, plugin := range set.Disabled {
		t.warnIfDisablingHasNoEffect(extensionPoint, plugin.Name)
		matchesPlugin := func(name string) bool { return plugin.Name == "*" || plugin.Name == name }
		if asPredicates {
			t.Predicates = slices.DeleteFunc(t.Predicates, matchesPlugin)
		}
		if asPriorities {
			maps.DeleteFunc(t.Priorities, func(name string, _ int64) bool { return matchesPlugin(name) })
		}
	}
	for _, plugin := range set.Enabled {
		if !t.isRegisteredOrReportUnsupported(extensionPoint, plugin.Name) {
			continue
		}
		if asPredicates && t.IsFitPredicateRegistered(plugin.Name) {
			t.Predicates = append(t.Predicates, plugin.Name)
		}
		switch weight := int64(ptr.Deref(plugin.Weight, 0)); {
		case asPriorities && t.IsPriorityFunctionRegistered(plugin.Name):
			t.Priorities[plugin.Name] = cmp.Or(weight, 1) // as in kube-scheduler, not the default weight
		case asPriorities && (!asPredicates || weight != 0):
			t.addWarning("plugins."+extensionPoint+".enabled", "the score of %s is not implemented", plugin.Name)
		}
	}
}

// warnIfDisablingHasNoEffect adds a warning if disabling name at extensionPoint has no effect.
func (t *configTranslator) warnIfDisablingHasNoEffect(extensionPoint, name string) {
	_, isEnabledPriority := t.Priorities[name]
	switch field, ruleNames := "plugins."+extensionPoint+".disabled", t.resolveRuleNames(name); {
	case name == defaultPreemptionPluginName && !t.isKallotPreemptionEnabled:
		t.addWarning(field, "it has no effect on %s: preemption is an option of each simulation, and is off by default", name)
	case name == "*" || isImplementedBySimulator(name) || isEnabledPriority || slices.Contains(t.Predicates, name):
	case len(ruleNames) == 0:
		t.addWarning(field, "%s is unknown or not implemented", name)
	case !slices.Contains(ruleNames, name):
		t.addWarning(field, "%s is not enabled under that name: disable %s", name, strings.Join(ruleNames, ", "))
	}
}

// applyNonFilterNonScorePluginSet enables the plugins of set.Enabled as predicates, unless
// filterPluginSet disables them. Disabling a plugin at extensionPoint can only add a warning.
func (t *configTranslator) applyNonFilterNonScorePluginSet(extensionPoint string, set, filterPluginSet schedulerconfig.PluginSet) {
	for _, plugin := range set.Enabled {
		isDisabledAtFilter := slices.ContainsFunc(filterPluginSet.Disabled, func(p schedulerconfig.Plugin) bool { return p.Name == plugin.Name })
		if t.isRegisteredOrReportUnsupported(extensionPoint, plugin.Name) && t.IsFitPredicateRegistered(plugin.Name) && !isDisabledAtFilter {
			t.Predicates = append(t.Predicates, plugin.Name)
		}
	}
	for _, plugin := range set.Disabled {
		if slices.Contains(t.Predicates, plugin.Name) {
			t.addWarning("plugins."+extensionPoint+".disabled", "%s stays on: disable it at multiPoint or filter", plugin.Name)
		} else {
			t.warnIfDisablingHasNoEffect(extensionPoint, plugin.Name)
		}
	}
}

func (t *configTranslator) isRegisteredOrReportUnsupported(extensionPoint, name string) bool {
	switch {
	case t.isRegistered(name) || isImplementedBySimulator(name):
	case name == schedulingHintPluginName:
		t.addWarning("plugins."+extensionPoint+".enabled", "%s is not implemented: the scheduling hints of pods have no effect", name)
	default:
		t.addError("plugins."+extensionPoint+".enabled", newNotRegisteredError("plugin", name))
	}
	return t.isRegistered(name)
}
