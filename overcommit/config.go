package overcommit

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Args are the options of this package, and the arguments of its rule. The zero
// value is valid.
type Args struct {
	metav1.TypeMeta `json:",inline"`

	// MaxCPURatio is the highest cpu ratio that a config may set. Nil is no limit.
	MaxCPURatio *Ratio `json:"maxCPURatio,omitempty"`
	// MaxMemoryRatio is the same for memory.
	MaxMemoryRatio *Ratio `json:"maxMemoryRatio,omitempty"`
	// TimeZone is the time zone of cron schedules, such as Europe/Paris. The default is UTC.
	TimeZone string `json:"timeZone,omitempty"`
}

// ledgerOptions is the decoded form of Args.
type ledgerOptions struct {
	maxRatios [scaledResourceCount]*Ratio
	location  *time.Location
}

func newLedgerOptions(args Args) (o ledgerOptions, err error) {
	for r, maxRatio := range [...]*Ratio{cpuIndex: args.MaxCPURatio, memoryIndex: args.MaxMemoryRatio} {
		if maxRatio != nil {
			o.maxRatios[r] = new(*maxRatio) // copied, because the caller may modify args
		}
	}
	// Local would make the result depend on the machine.
	o.location, err = time.LoadLocation(args.TimeZone)
	if err != nil || o.location == time.Local {
		return o, field.Invalid(field.NewPath("timeZone"), args.TimeZone, "must be a name in the time zone database, such as Europe/Paris")
	}
	return o, nil
}

// Validate returns the error that SetConfig would return for config, for use in an
// admission webhook. It reports every invalid field, and does not modify l.
func (l *Ledger) Validate(config *NodeOvercommitConfig) error {
	_, err := l.options.compileConfig(config)
	return err
}

// RatiosAt returns the ratios that config specifies at time now. Schedules are
// evaluated in location, or in UTC if location is nil.
//
// For each resource, the Bound that fired last applies; on a tie, the first listed.
// A Bound applies until its TimeBound ends, provided that it fired after that
// started and after config was created. If none applies, the base ratio does.
func RatiosAt(config *NodeOvercommitConfig, now time.Time, location *time.Location) (Ratios, error) {
	c, err := ledgerOptions{location: cmp.Or(location, time.UTC)}.compileConfig(config)
	if err != nil {
		return Ratios{}, err
	}
	ratios := c.getRatiosAt(now)
	return Ratios{ratios[cpuIndex], ratios[memoryIndex]}, nil
}

// compiledConfig is a decoded NodeOvercommitConfig. Only cachedRatios is mutable.
type compiledConfig struct {
	name, poolLabelValue  string
	creationTime          time.Time
	baseRatios            [scaledResourceCount]Ratio
	scheduledRatioChanges []scheduledRatioChange
	location              *time.Location

	// cachedRatios avoids evaluating the schedules for each node in a pass over all nodes.
	cachedRatios atomic.Pointer[timedRatios]
}

// compareByPrecedence orders the configs of one pool: newest first, then by name.
func compareByPrecedence(a, b *compiledConfig) int {
	return cmp.Or(b.creationTime.Compare(a.creationTime), cmp.Compare(a.name, b.name))
}

// configCompiler collects the validation errors of one config.
type configCompiler struct {
	maxRatios [scaledResourceCount]*Ratio
	errs      field.ErrorList
}

func (o ledgerOptions) compileConfig(config *NodeOvercommitConfig) (*compiledConfig, error) {
	c := configCompiler{maxRatios: o.maxRatios}
	spec, path := &config.Spec, field.NewPath("spec")
	compiled := &compiledConfig{
		name: config.Name, poolLabelValue: spec.NodeOvercommitSelectorVal,
		creationTime: config.CreationTimestamp.Time, location: o.location,
	}
	for _, message := range content.IsLabelValue(compiled.poolLabelValue) {
		c.addInvalidError(path.Child("nodeOvercommitSelectorVal"), compiled.poolLabelValue, message)
	}
	compiled.baseRatios, _ = c.parseRatios(path, spec.ResourceOvercommitRatio)
	for i := range spec.TimeBounds {
		compiled.scheduledRatioChanges = append(compiled.scheduledRatioChanges, c.compileRatioChanges(path.Child("timeBounds").Index(i), &spec.TimeBounds[i])...)
	}
	if len(c.errs) > 0 {
		return nil, fmt.Errorf("NodeOvercommitConfig %q: %w", config.Name, c.errs.ToAggregate())
	}
	return compiled, nil
}

func (c *configCompiler) addInvalidError(path *field.Path, value, cause string) {
	c.errs = append(c.errs, field.Invalid(path, value, cause))
}

func (c *configCompiler) parseRatios(parent *field.Path, texts map[corev1.ResourceName]string) (ratios [scaledResourceCount]Ratio, isSet [scaledResourceCount]bool) {
	for r := range annotationKeysByResource {
		var text string
		text, isSet[r] = texts[annotationKeysByResource[r].resourceName]
		if !isSet[r] {
			continue
		}
		path := parent.Child("resourceOvercommitRatio").Key(string(annotationKeysByResource[r].resourceName))
		var err error
		ratios[r], err = parseRatio(text)
		if err != nil {
			c.addInvalidError(path, text, err.Error())
		} else if maxRatio := c.maxRatios[r]; maxRatio != nil && ratios[r].Compare(*maxRatio) > 0 {
			c.addInvalidError(path, text, "must be at most "+maxRatio.String())
		}
	}
	return ratios, isSet
}
