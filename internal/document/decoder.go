package document

import (
	"bytes"
	"encoding/json"
	"math/bits"
	"reflect"
	"strconv"
	"sync"
)

// A schemaDecoder decodes valid JSON by its typeSchema. Unlike a general decoder it does not
// validate the text again, allocates each map and slice once at its final size, and shares
// equal strings. Its methods return false for anything unusual, which includes all invalid
// values, so that decodeWithAPIServerDecoder decides.
type schemaDecoder struct {
	cursor     jsonCursor
	valueCache *SharedValueCache // may be nil
	// internedStringCache is a direct-mapped cache, since keys and many values repeat.
	internedStringCache [4096]string
	buffersBySchema     map[*typeSchema]*containerBuffer
	// pendingMapKeys is a stack of the keys of the enclosing maps.
	pendingMapKeys []string
}

var decoderPool = sync.Pool{New: func() any { return &schemaDecoder{buffersBySchema: map[*typeSchema]*containerBuffer{}} }}

// maxBufferedElements bounds the memory that a pooled decoder keeps for one type.
const maxBufferedElements = 1024

// tryDecodeBySchema decodes data into the zero value that destination points to. After false, that
// value is partly filled.
func tryDecodeBySchema(data []byte, destination any, cache *SharedValueCache) bool {
	d := decoderPool.Get().(*schemaDecoder)
	defer decoderPool.Put(d)
	d.cursor = jsonCursor{text: data}
	d.valueCache = cache
	ok := d.decodeValue(getSchema(reflect.TypeOf(destination)), reflect.ValueOf(destination).Elem())
	d.cursor = jsonCursor{}
	d.valueCache = nil
	d.pendingMapKeys = d.pendingMapKeys[:0]
	return ok
}

// decodeValue decodes the next value into target, which is zero and addressable.
func (d *schemaDecoder) decodeValue(schema *typeSchema, target reflect.Value) bool {
	if d.valueCache != nil && (schema.isMap || schema.isStringPointer) {
		return d.decodeThroughCache(schema, target)
	}
	return d.decodeValueWithoutCache(schema, target)
}

// decodeValueWithoutCache is decodeValue without a lookup of the whole value in d.valueCache.
func (d *schemaDecoder) decodeValueWithoutCache(schema *typeSchema, target reflect.Value) bool {
	firstByte := d.cursor.skipSpaceAndPeekByte()
	if firstByte == 'n' && (target.Kind() == reflect.Pointer || !schema.hasUnmarshaler) {
		d.cursor.readValue()
		return true
	}
	if firstByte == '"' && schema.isStringPointer { // most of the pointers in a ResourceSlice
		target.Set(reflect.ValueOf(new(d.unquoteAndInternString(d.cursor.readValue()))))
		return true
	}
	for target.Kind() == reflect.Pointer {
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	switch {
	case schema.hasUnmarshaler:
		unmarshaler, ok := reflect.TypeAssert[json.Unmarshaler](target.Addr())
		return ok && unmarshaler.UnmarshalJSON(d.cursor.readValue()) == nil
	case schema.fieldsByJSONName != nil:
		return firstByte == '{' && d.decodeStruct(schema, target)
	case schema.isMap:
		return firstByte == '{' && schema.hasPlainStringKey && d.decodeContainer(schema, target)
	case schema.elementSchema != nil:
		return firstByte == '[' && d.decodeContainer(schema, target)
	}
	return d.decodeScalar(d.cursor.readValue(), target)
}

func (d *schemaDecoder) decodeScalar(value []byte, target reflect.Value) bool {
	switch {
	case target.Kind() == reflect.String && value[0] == '"':
		target.SetString(d.unquoteAndInternString(value))
	case target.Kind() == reflect.Bool && (value[0] == 't' || value[0] == 'f'):
		target.SetBool(value[0] == 't')
	case target.CanInt():
		number, err := strconv.ParseInt(string(value), 10, target.Type().Bits())
		target.SetInt(number)
		return err == nil
	default:
		return false
	}
	return true
}

func (d *schemaDecoder) unquoteAndInternString(quoted []byte) string {
	const maxInternedBytes = 128
	text := quoted[1 : len(quoted)-1]
	slot := &d.internedStringCache[hashFirstAndLastWord(quoted)%uint64(len(d.internedStringCache))]
	if *slot != string(text) {
		if len(text) > maxInternedBytes || bytes.IndexByte(text, '\\') >= 0 {
			return unquoteString(quoted)
		}
		*slot = string(text)
	}
	return *slot
}

// hashFirstAndLastWord hashes the length and the first and last word of text. A collision costs
// only an allocation.
func hashFirstAndLastWord(text []byte) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	first := uint64(loadWord(text, 0)) + uint64(len(text))
	high, low := bits.Mul64(first*goldenRatio^uint64(loadWord(text, max(len(text)-wordBytes, 0))), goldenRatio)
	return high ^ low
}

func (d *schemaDecoder) decodeStruct(schema *typeSchema, target reflect.Value) bool {
	var decodedFieldBits uint64
	for d.cursor.advanceToNextElement() {
		field := schema.getField(d.cursor.readValue())
		d.cursor.consumeByte(':')
		if field == nil {
			d.cursor.readValue()
			continue
		}
		if field.duplicateDetectionBit == 0 || decodedFieldBits&field.duplicateDetectionBit != 0 {
			return false
		}
		decodedFieldBits |= field.duplicateDetectionBit
		value, err := target.FieldByIndexErr(field.reflectIndexPath)
		if err != nil || !d.decodeValue(field.typeSchema, value) {
			return false
		}
	}
	return true
}

// A containerBuffer collects the elements of a map or slice, whose length is not known in advance.
type containerBuffer struct {
	elements       reflect.Value // a slice that is empty and zeroed between uses
	reusableMapKey reflect.Value // addressable
	// isInUse is set during decoding, since types can be recursive.
	isInUse bool
}

func (d *schemaDecoder) acquireBuffer(schema *typeSchema) *containerBuffer {
	buffer := d.buffersBySchema[schema]
	if buffer == nil || buffer.isInUse {
		buffer = &containerBuffer{elements: reflect.New(reflect.SliceOf(schema.dereferencedType.Elem())).Elem()}
		if schema.isMap {
			buffer.reusableMapKey = reflect.New(schema.dereferencedType.Key()).Elem()
		}
		d.buffersBySchema[schema] = buffer
	}
	buffer.isInUse = true
	return buffer
}

func (b *containerBuffer) releaseElements() {
	if b.elements.Len() > maxBufferedElements {
		b.elements.SetZero()
	}
	b.elements.Clear()
	b.elements.SetLen(0)
	b.isInUse = false
}

// decodeContainer decodes a map or a slice.
func (d *schemaDecoder) decodeContainer(schema *typeSchema, target reflect.Value) bool {
	buffer, firstKeyIndex := d.acquireBuffer(schema), len(d.pendingMapKeys)
	elements := buffer.elements
	for index := 0; d.cursor.advanceToNextElement(); index++ {
		if schema.isMap {
			d.pendingMapKeys = append(d.pendingMapKeys, d.unquoteAndInternString(d.cursor.readValue()))
			d.cursor.consumeByte(':')
		}
		elements.Grow(1)
		elements.SetLen(index + 1)
		if !d.decodeValue(schema.elementSchema, elements.Index(index)) {
			delete(d.buffersBySchema, schema)
			return false
		}
	}
	if schema.isMap {
		buffer.fillMap(target, d.pendingMapKeys[firstKeyIndex:])
		d.pendingMapKeys = d.pendingMapKeys[:firstKeyIndex]
	} else {
		target.Set(reflect.MakeSlice(schema.dereferencedType, elements.Len(), elements.Len()))
		reflect.Copy(target, elements)
	}
	hasUniqueKeys := target.Len() == elements.Len()
	buffer.releaseElements()
	return hasUniqueKeys
}

func (b *containerBuffer) fillMap(target reflect.Value, keys []string) {
	target.Set(reflect.MakeMapWithSize(target.Type(), len(keys)))
	for i, key := range keys {
		b.reusableMapKey.SetString(key)
		target.SetMapIndex(b.reusableMapKey, b.elements.Index(i))
	}
}
