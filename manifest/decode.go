package manifest

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/kallot/kallot/internal/document"
)

// ErrUnknown is wrapped by the error for a field or built-in kind that is not in the
// Kubernetes API of this build: 1.38, or 1.37 with the build tag kube137. See
// [Loader.OnUnknown].
var ErrUnknown = errors.New("misspelt, misplaced, or newer than Kubernetes " + kubernetesMinor)

// ErrLimit is wrapped by the error for input that exceeds a limit.
var ErrLimit = document.ErrLimit

// inspectedObject is an object that is within the limits, but is not decoded yet.
type inspectedObject struct {
	document.UndecodedObject
	// decoder is nil if the kind is skipped.
	decoder       *kindDecoder
	unknownFields []document.UnknownFieldError
	// unknownKindError is set for an unknown kind in a built-in group, and wraps ErrUnknown.
	unknownKindError error
}

// decodeResult is the result of decoding one object.
type decodeResult struct {
	// raw has its JSON only if there are warnings.
	raw *document.UndecodedObject
	// object is nil if the kind is skipped.
	object   apiObject
	warnings []objectWarning
}

// inspectObject looks up the kind of raw, and counts its decoded size towards the limits.
func (c *objectCollector) inspectObject(raw document.UndecodedObject) ([]*inspectedObject, error) {
	decoder, err := lookupKind(raw.TypeMeta)
	if err != nil && !errors.Is(err, ErrUnknown) {
		return nil, fmt.Errorf("%s: %w", raw, err)
	}
	if decoder == nil {
		return []*inspectedObject{{UndecodedObject: raw, unknownKindError: err}}, nil
	}
	inspection, err := document.InspectJSON(raw.JSON, decoder.objectPointerType)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", raw, err)
	}
	if err := c.reader.AddDecodedBytes(inspection.EstimatedDecodedBytes); err != nil {
		return nil, err
	}
	return []*inspectedObject{{UndecodedObject: raw, decoder: decoder, unknownFields: inspection.UnknownFields}}, nil
}

func (l Loader) decodeObject(inspected *inspectedObject, cache *document.SharedValueCache) ([]decodeResult, error) {
	result := decodeResult{raw: &inspected.UndecodedObject}
	var err error
	if inspected.decoder == nil {
		result.warnings, err = l.getSkippedKindWarnings(inspected)
	} else {
		result.object, result.warnings, err = l.decodeSupportedKind(inspected, cache)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inspected.UndecodedObject, err)
	}
	if len(result.warnings) == 0 {
		inspected.JSON = nil // so that it can be collected before the other objects are decoded
	}
	return []decodeResult{result}, nil
}

func (l Loader) getSkippedKindWarnings(inspected *inspectedObject) ([]objectWarning, error) {
	switch {
	case inspected.unknownKindError == nil:
		return append(getUnenforcedKindWarnings(inspected.GroupVersionKind()), getIgnoredPodTemplateWarnings(inspected.UndecodedObject)...), nil
	case l.OnUnknown == nil:
		return nil, inspected.unknownKindError
	}
	return []objectWarning{{err: inspected.unknownKindError, usesOnUnknownCallback: true}}, nil
}

func (l Loader) decodeSupportedKind(inspected *inspectedObject, cache *document.SharedValueCache) (apiObject, []objectWarning, error) {
	obj := inspected.decoder.newObject()
	if err := document.DecodeInspected(inspected.JSON, obj, cache); err != nil {
		return nil, nil, err
	}
	// Unknown fields are checked first, because they are the likely cause of a validation error.
	warnings, err := l.getUnknownFieldWarnings(inspected)
	if err != nil {
		return nil, nil, err
	}
	obj, err = inspected.decoder.defaultValidateAndConvert(obj)
	if err != nil {
		return nil, nil, err
	}
	warnings = append(warnings, getUnknownTaintEffectWarnings(obj)...)
	if l.Transform == nil {
		return obj, warnings, nil
	}
	transformed, ok := l.Transform(obj).(apiObject)
	if !ok {
		return nil, nil, errors.New("the result of Loader.Transform is nil or has no ObjectMeta")
	}
	return transformed, warnings, nil
}

// getUnknownFieldWarnings returns a warning for each unknown field that l ignores, or an
// error for the first one that it does not.
func (l Loader) getUnknownFieldWarnings(inspected *inspectedObject) ([]objectWarning, error) {
	var warnings []objectWarning
	for _, unknownField := range inspected.unknownFields {
		if err := checkUnknownFieldIsIgnorable(inspected.Kind, unknownField.Path); err != nil {
			return nil, err
		}
		warning := objectWarning{aggregationKey: listIndexPattern.ReplaceAllString(unknownField.Path, "[]")}
		isControllerWritten := inspected.decoder.isControllerWrittenField(unknownField.Path)
		if isControllerWritten && (l.OnWarning != nil || l.OnUnknown == nil) {
			warning.err = fmt.Errorf("%w is ignored", unknownField)
		} else {
			warning.err = fmt.Errorf("%w: %w", unknownField, ErrUnknown)
			warning.usesOnUnknownCallback = true
		}
		if warning.usesOnUnknownCallback && l.OnUnknown == nil {
			return nil, warning.err
		}
		warnings = append(warnings, warning)
	}
	return warnings, nil
}

var listIndexPattern = regexp.MustCompile(`\[\d+\]`)
