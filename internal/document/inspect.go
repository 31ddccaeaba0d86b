package document

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/kallot/kallot/internal/resources"
)

// UnknownFieldError is the error for a field that the Go type does not declare.
type UnknownFieldError struct {
	// Path is the path of the field, such as "spec.devices[1].name".
	Path string
}

func (e UnknownFieldError) Error() string { return fmt.Sprintf("unknown field %q", e.Path) }

// An InspectionResult is the result of InspectJSON.
type InspectionResult struct {
	// EstimatedDecodedBytes is an estimate of the memory that the decoded value uses.
	EstimatedDecodedBytes int64
	// UnknownFields lists every unknown field, in input order. The strict JSON
	// decoder is not used for them, because it stops reporting after 100.
	UnknownFields []UnknownFieldError
}

const (
	// minMapSlots is the capacity that Go allocates for the first entry of a map.
	minMapSlots = 8
	// unknownFieldErrorBytes is the memory of the error for an unknown field, without its path.
	unknownFieldErrorBytes = 256
)

// InspectJSON compares the valid JSON in data with goType without decoding it. It returns an
// error that wraps ErrLimit if decoding would exceed a limit: three bytes of JSON
// can decode to 400 bytes, and parsing a quantity with a huge exponent takes hours.
// Other errors in data are left to DecodeInspected.
func InspectJSON(data []byte, goType reflect.Type) (InspectionResult, error) {
	if len(data) > MaxObjectBytes {
		return InspectionResult{}, errObjectSize
	}
	schema := getSchema(goType)
	inspector := valueInspector{cursor: jsonCursor{text: data}, path: make([]pathElement, 0, 16)}
	switch err := inspector.inspectValue(schema); {
	case errors.Is(err, errQuantitySize):
		return InspectionResult{}, cmp.Or(findInvalidValueError(data, schema), err)
	case errors.Is(err, ErrLimit):
		return InspectionResult{}, err
	}
	return inspector.result, nil
}

// valueInspector traverses one JSON value together with its typeSchema.
type valueInspector struct {
	cursor jsonCursor
	path   []pathElement
	result InspectionResult
}

// A pathElement is the key at keyOffset in the text, or an array index if keyOffset is 0.
type pathElement struct{ keyOffset, arrayIndex int32 }

func (v *valueInspector) inspectValue(schema *typeSchema) error {
	v.result.EstimatedDecodedBytes += schema.pointeeBytes
	switch firstByte := v.cursor.skipSpaceAndPeekByte(); {
	case firstByte == '{' && schema.isMap:
		v.result.EstimatedDecodedBytes += minMapSlots * schema.elementBytes
		return v.inspectContainer(schema)
	case firstByte == '{' && schema.fieldsByJSONName != nil, firstByte == '[' && schema.elementSchema != nil && !schema.isMap:
		return v.inspectContainer(schema)
	}
	value := v.cursor.readValue()
	v.result.EstimatedDecodedBytes += int64(len(value))
	if schema.isQuantity && resources.ContainsOversizedNumber(value) {
		return errQuantitySize
	}
	return nil
}

// inspectContainer inspects each member of the next object or array.
func (v *valueInspector) inspectContainer(schema *typeSchema) error {
	depth := len(v.path)
	for index := int32(0); v.cursor.advanceToNextElement(); index++ {
		element := pathElement{arrayIndex: index}
		var quotedKey []byte
		if schema.isMap || schema.fieldsByJSONName != nil {
			element.keyOffset = int32(v.cursor.offset)
			quotedKey = v.cursor.readValue()
			v.cursor.consumeByte(':')
		}
		v.path = append(v.path[:depth], element)
		if err := v.inspectMember(schema, quotedKey); err != nil {
			return err
		}
		v.path = v.path[:depth+1]
		if v.result.EstimatedDecodedBytes > MaxDecodedObjectBytes {
			return fmt.Errorf("%.200s: %w", v.formatPath(), errDecodedObjectSize)
		}
	}
	return nil
}

func (v *valueInspector) inspectMember(container *typeSchema, quotedKey []byte) error {
	if container.fieldsByJSONName == nil {
		v.result.EstimatedDecodedBytes += container.elementBytes + int64(len(quotedKey))
		return v.inspectValue(container.elementSchema)
	}
	if field := container.getField(quotedKey); field != nil {
		return v.inspectValue(field.typeSchema)
	}
	path := v.formatPath()
	v.result.UnknownFields = append(v.result.UnknownFields, UnknownFieldError{path})
	v.result.EstimatedDecodedBytes += unknownFieldErrorBytes + int64(len(path))
	v.cursor.readValue()
	return nil
}

// formatPath returns the path of the current member, such as "spec.devices[1].name".
func (v *valueInspector) formatPath() string {
	var path strings.Builder
	for _, element := range v.path {
		if element.keyOffset == 0 {
			path.WriteString("[" + strconv.Itoa(int(element.arrayIndex)) + "]")
		} else {
			keyCursor := jsonCursor{text: v.cursor.text, offset: int(element.keyOffset)}
			path.WriteString("." + unquoteString(keyCursor.readValue()))
		}
	}
	return strings.TrimPrefix(path.String(), ".")
}
