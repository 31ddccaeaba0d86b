package document

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/kallot/kallot/internal/resources"
)

// Unmarshal decodes JSON as the API server does with strict field validation, but
// returns the unknown fields separately, each as an UnknownFieldError.
func Unmarshal(data []byte, destination any) (unknownFieldErrors []error, err error) {
	if !isValidJSON(data) {
		return nil, decodeWithAPIServerDecoder(data, destination) // the syntax error; nothing is decoded
	}
	inspection, err := InspectJSON(data, reflect.TypeOf(destination))
	if err != nil {
		return nil, err
	}
	if err := decodeWithAPIServerDecoder(data, destination); err != nil {
		return nil, err
	}
	for _, unknownField := range inspection.UnknownFields {
		unknownFieldErrors = append(unknownFieldErrors, unknownField)
	}
	return unknownFieldErrors, nil
}

// DecodeInspected decodes data, which InspectJSON must have accepted for the type of
// destination, which must point to a zero value. It rejects duplicate fields and ignores
// unknown ones. If cache is nil, the result shares no mutable memory with another.
func DecodeInspected(data []byte, destination any, cache *SharedValueCache) error {
	if tryDecodeBySchema(data, destination, cache) {
		return nil
	}
	reflect.ValueOf(destination).Elem().SetZero()
	return decodeWithAPIServerDecoder(data, destination)
}

// decodeWithAPIServerDecoder uses the API server's decoder, which defines the result and the errors.
func decodeWithAPIServerDecoder(data []byte, destination any) error {
	duplicates, err := kjson.UnmarshalStrict(data, destination, kjson.DisallowDuplicateFields)
	if err != nil {
		return cmp.Or(findInvalidValueError(data, getSchema(reflect.TypeOf(destination))), err)
	}
	return cmp.Or(duplicates...)
}

// findInvalidValueError reports the first value in data that is invalid for its field.
// The JSON decoder gives no path for an invalid quantity or time, and no indexes
// for other errors; this slower traversal reports both.
func findInvalidValueError(data []byte, schema *typeSchema) error {
	data = bytes.TrimSpace(data)
	if !json.Valid(data) || data[0] != '{' {
		return nil
	}
	return checkValueDecodable(data, schema, nil)
}

func checkValueDecodable(value []byte, schema *typeSchema, path *field.Path) error {
	switch {
	case value[0] == '{' && (schema.fieldsByJSONName != nil || schema.isMap):
		return checkMembersDecodable(value, schema, path)
	case value[0] == '[' && schema.elementSchema != nil && !schema.isMap:
		index := 0
		for element := range iterateElements(value) {
			if err := checkValueDecodable(element, schema.elementSchema, path.Index(index)); err != nil {
				return err
			}
			index++
		}
		return nil
	case schema.isQuantity && resources.ContainsOversizedNumber(value):
		return fmt.Errorf("%s: %w", path, errQuantitySize)
	}
	err := json.Unmarshal(value, reflect.New(schema.dereferencedType).Interface())
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: got %s, expected %s", path, describeJSONType(value), describeExpectedJSON(mismatch.Type, value))
	}
	if err != nil {
		return fmt.Errorf("%s: invalid value %.60s: %w", path, value, err)
	}
	return nil
}

func checkMembersDecodable(object []byte, schema *typeSchema, path *field.Path) error {
	for key, value := range iterateMembers(object) {
		var err error
		if schema.isMap {
			err = checkValueDecodable(value, schema.elementSchema, path.Key(key))
		} else if memberSchema := schema.fieldsByJSONName[key]; memberSchema != nil {
			err = checkValueDecodable(value, memberSchema.typeSchema, path.Child(key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// describeExpectedJSON describes the JSON that type t requires instead of value.
func describeExpectedJSON(t reflect.Type, value []byte) string {
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String && value[0] != '{' && value[0] != '[':
		return "a string; put it in quotes"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false, without quotes"
	case t.Kind() == reflect.Slice:
		return "a list"
	case zero.CanInt(), zero.CanUint():
		return describeExpectedInteger(t.Bits(), value)
	case zero.CanFloat():
		return "a number"
	}
	return "a mapping"
}

// describeExpectedInteger describes the integer of bitCount bits that is required instead of value.
func describeExpectedInteger(bitCount int, value []byte) string {
	switch {
	case value[0] == '{', value[0] == '[', value[0] == 't', value[0] == 'f':
		return "an integer"
	case value[0] == '"':
		return fmt.Sprintf("an integer without quotes, not %.60s", value)
	case bytes.ContainsAny(value, ".eE"):
		return fmt.Sprintf("an integer without a decimal point or an exponent, not %.60s", value)
	}
	return fmt.Sprintf("an integer of at most %d bits, not %.60s", bitCount, value)
}
