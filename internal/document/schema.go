package document

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
)

// typeSchema describes how the JSON decoder fills a Go type.
type typeSchema struct {
	// dereferencedType is the type after dereferencing pointers.
	dereferencedType reflect.Type
	// pointeeBytes is the memory that the decoder allocates behind those pointers.
	pointeeBytes int64
	// fieldsByJSONName contains the fields of a struct by JSON name, including embedded ones.
	// It is nil for other types, and for a type with its own unmarshaler.
	fieldsByJSONName map[string]*fieldSchema
	// fieldsByNameLength has the values of fieldsByJSONName. Few names have the same length, so
	// comparing them is faster than hashing.
	fieldsByNameLength [][]*fieldSchema
	// elementSchema is the schema of the values of a slice or map, and otherwise nil.
	elementSchema *typeSchema
	// elementBytes is the size of one slice element, or of one map key and value.
	elementBytes    int64
	isMap           bool
	isQuantity      bool
	isStringPointer bool
	hasUnmarshaler  bool
	// hasPlainStringKey is true for a map whose keys are strings without an unmarshaler.
	hasPlainStringKey bool
}

// fieldSchema describes one field of a struct.
type fieldSchema struct {
	*typeSchema
	jsonName         string
	reflectIndexPath []int // for reflect.Value.FieldByIndex
	// duplicateDetectionBit is unique in the struct, or 0 for a field that only decodeWithAPIServerDecoder can decode.
	duplicateDetectionBit uint64
}

var schemaCache sync.Map // from reflect.Type to *typeSchema

// getSchema returns the cached schema of goType.
func getSchema(goType reflect.Type) *typeSchema {
	cached, ok := schemaCache.Load(goType)
	if !ok {
		cached, _ = schemaCache.LoadOrStore(goType, schemaBuilder{}.buildSchema(goType))
	}
	return cached.(*typeSchema)
}

// schemaBuilder contains the schemas built so far, so that recursive types terminate.
type schemaBuilder map[reflect.Type]*typeSchema

func (b schemaBuilder) buildSchema(goType reflect.Type) *typeSchema {
	if schema, ok := b[goType]; ok {
		return schema
	}
	schema := &typeSchema{isStringPointer: goType == reflect.TypeFor[*string]()}
	b[goType] = schema
	for goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
		schema.pointeeBytes += int64(goType.Size())
	}
	schema.dereferencedType = goType
	schema.isQuantity = goType == reflect.TypeFor[resource.Quantity]()
	schema.hasUnmarshaler = hasUnmarshaler(goType)
	switch {
	case schema.hasUnmarshaler:
	case goType.Kind() == reflect.Struct:
		schema.fieldsByJSONName = map[string]*fieldSchema{}
		b.addFields(schema.fieldsByJSONName, goType, nil)
		schema.fieldsByNameLength = groupFieldsByNameLength(schema.fieldsByJSONName)
	case goType.Kind() == reflect.Slice:
		schema.elementSchema = b.buildSchema(goType.Elem())
		schema.elementBytes = int64(goType.Elem().Size())
	case goType.Kind() == reflect.Map:
		schema.elementSchema = b.buildSchema(goType.Elem())
		schema.elementBytes = int64(goType.Key().Size() + goType.Elem().Size())
		schema.isMap = true
		schema.hasPlainStringKey = goType.Key().Kind() == reflect.String && !hasUnmarshaler(goType.Key())
	}
	return schema
}

func hasUnmarshaler(goType reflect.Type) bool {
	pointer := reflect.PointerTo(goType)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// addFields adds the fields of structType to fields. As in encoding/json, a field
// of the struct itself takes precedence over an embedded one with the same name.
func (b schemaBuilder) addFields(fields map[string]*fieldSchema, structType reflect.Type, structIndexPath []int) {
	var embeddedFields []reflect.StructField
	for field := range structType.Fields() {
		tag := field.Tag.Get("json")
		name, options, _ := strings.Cut(tag, ",")
		field.Index = slices.Concat(structIndexPath, field.Index)
		fieldType := field.Type
		if fieldType.Kind() == reflect.Pointer {
			fieldType = fieldType.Elem()
		}
		switch key := cmp.Or(name, field.Name); {
		case tag == "-":
		case field.Anonymous && name == "" && fieldType.Kind() == reflect.Struct:
			field.Type = fieldType
			embeddedFields = append(embeddedFields, field)
		case field.IsExported() && fields[key] == nil:
			fields[key] = &fieldSchema{typeSchema: b.buildSchema(field.Type), jsonName: key, reflectIndexPath: field.Index}
			if !slices.Contains(strings.Split(options, ","), "string") {
				fields[key].duplicateDetectionBit = 1 << (len(fields) - 1)
			}
		}
	}
	for _, embedded := range embeddedFields {
		b.addFields(fields, embedded.Type, embedded.Index)
	}
}

func groupFieldsByNameLength(fields map[string]*fieldSchema) (groups [][]*fieldSchema) {
	for name, field := range fields {
		for len(groups) <= len(name) {
			groups = append(groups, nil)
		}
		groups[len(name)] = append(groups[len(name)], field)
	}
	return groups
}

// getField returns the schema of the field with the JSON string quotedName, or nil.
func (s *typeSchema) getField(quotedName []byte) *fieldSchema {
	if name := quotedName[1 : len(quotedName)-1]; len(name) < len(s.fieldsByNameLength) {
		for _, field := range s.fieldsByNameLength[len(name)] {
			if field.jsonName == string(name) {
				return field
			}
		}
	}
	return s.fieldsByJSONName[unquoteString(quotedName)] // the name may contain escapes
}
