package manifest

import (
	"fmt"
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kallot/kallot/internal/document"
)

// objectWarning describes a part of one object that is ignored.
type objectWarning struct {
	err error
	// aggregationKey identifies the warnings of one kind that are reported together.
	aggregationKey string
	// usesOnUnknownCallback selects Loader.OnUnknown instead of Loader.OnWarning.
	usesOnUnknownCallback bool
}

// warningAggregator counts the objects that have each warning.
type warningAggregator struct {
	byKey               map[warningKey]*aggregatedWarning
	ordered             []*aggregatedWarning
	currentObjectNumber int
}

type warningKey struct {
	kind           schema.GroupKind
	aggregationKey string
}

// aggregatedWarning is the first warning with one warningKey.
type aggregatedWarning struct {
	objectWarning
	objectCount int
	// lastCountedObjectNumber is the number of the last object counted, so that each counts once.
	lastCountedObjectNumber int
}

// addWarnings records the warnings of the object raw.
func (a *warningAggregator) addWarnings(raw *document.UndecodedObject, warnings []objectWarning) {
	a.currentObjectNumber++
	location := ""
	for _, warning := range warnings {
		key := warningKey{raw.GroupVersionKind().GroupKind(), warning.aggregationKey}
		aggregated := a.byKey[key]
		if aggregated == nil {
			if location == "" {
				location = raw.String() // decodes the metadata
			}
			warning.err = fmt.Errorf("%.400s: %w", location, warning.err)
			aggregated = &aggregatedWarning{objectWarning: warning}
			a.byKey[key] = aggregated
			a.ordered = append(a.ordered, aggregated)
		}
		if aggregated.lastCountedObjectNumber != a.currentObjectNumber {
			aggregated.lastCountedObjectNumber = a.currentObjectNumber
			aggregated.objectCount++
		}
	}
}

// reportWarnings passes each warning to its callback in loader, in input order.
func (a *warningAggregator) reportWarnings(loader Loader) {
	for _, warning := range a.ordered {
		err := warning.err
		if warning.objectCount > 1 {
			err = fmt.Errorf("%w (%d objects)", err, warning.objectCount)
		}
		if warning.usesOnUnknownCallback {
			loader.OnUnknown(err)
		} else if loader.OnWarning != nil {
			loader.OnWarning(err)
		}
	}
}

// getUnenforcedKindWarnings returns a warning if the skipped kind gvk constrains scheduling.
func getUnenforcedKindWarnings(gvk schema.GroupVersionKind) []objectWarning {
	const volcanoGroup, kaiGroup = "scheduling.volcano.sh", "scheduling.run.ai"
	var consequence string
	switch {
	case gvk.Kind == "PodGroup" || gvk.Kind == "CompositePodGroup":
		consequence = "its members are placed without its minimum and its other constraints"
	case gvk.Kind == "Queue" && (gvk.Group == volcanoGroup || gvk.Group == kaiGroup):
		consequence = "its quota is not enforced"
	default:
		return nil
	}
	return []objectWarning{{err: fmt.Errorf("the kind %s of %s is not supported: %s", gvk.Kind, gvk.GroupVersion(), consequence)}}
}

var knownTaintEffects = []resourceapi.DeviceTaintEffect{
	resourceapi.DeviceTaintEffectNone, resourceapi.DeviceTaintEffectNoSchedule, resourceapi.DeviceTaintEffectNoExecute,
}

// getUnknownTaintEffectWarnings returns a warning for each unknown effect in the device
// taints and tolerations of obj. The API requires consumers to treat it as None.
func getUnknownTaintEffectWarnings(obj apiObject) (warnings []objectWarning) {
	warnIfEffectIsUnknown := func(effect resourceapi.DeviceTaintEffect) {
		if effect != "" && !slices.Contains(knownTaintEffects, effect) {
			err := fmt.Errorf("unknown device taint effect %q is treated as None; the known effects are %q", effect, knownTaintEffects)
			warnings = append(warnings, objectWarning{err: err, aggregationKey: "effect=" + string(effect)})
		}
	}
	var requests []resourceapi.DeviceRequest
	switch obj := obj.(type) {
	case *resourceapi.DeviceTaintRule:
		warnIfEffectIsUnknown(obj.Spec.Taint.Effect)
	case *resourceapi.ResourceSlice:
		for i := range obj.Spec.Devices {
			for _, taint := range obj.Spec.Devices[i].Taints {
				warnIfEffectIsUnknown(taint.Effect)
			}
		}
	case *resourceapi.ResourceClaim:
		requests = obj.Spec.Devices.Requests
	case *resourceapi.ResourceClaimTemplate:
		requests = obj.Spec.Spec.Devices.Requests
	}
	for _, toleration := range collectTolerations(requests) {
		warnIfEffectIsUnknown(toleration.Effect)
	}
	return warnings
}

func collectTolerations(requests []resourceapi.DeviceRequest) (tolerations []resourceapi.DeviceToleration) {
	for _, request := range requests {
		if request.Exactly != nil {
			tolerations = append(tolerations, request.Exactly.Tolerations...)
		}
		for i := range request.FirstAvailable {
			tolerations = append(tolerations, request.FirstAvailable[i].Tolerations...)
		}
	}
	return tolerations
}
