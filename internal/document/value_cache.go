package document

import (
	"bytes"
	"hash/maphash"
	"reflect"
	"sync/atomic"
)

// A SharedValueCache lets decoded objects share the maps and string pointers whose JSON is
// equal, so those must not be modified. It refers to the JSON that it has seen. The zero
// value is ready to use, and it is safe for concurrent use.
type SharedValueCache struct {
	// entries is direct-mapped by the hash of the JSON.
	entries [4096]atomic.Pointer[cachedValue]
}

type cachedValue struct {
	json  []byte
	value reflect.Value
}

var valueHashSeed = maphash.MakeSeed()

// decodeThroughCache is decodeValue for a target that d.valueCache may share.
func (d *schemaDecoder) decodeThroughCache(schema *typeSchema, target reflect.Value) bool {
	start := d.cursor.offset
	text := d.cursor.readValue()
	slot := &d.valueCache.entries[maphash.Bytes(valueHashSeed, text)%uint64(len(d.valueCache.entries))]
	if cached := slot.Load(); cached != nil && cached.value.Type() == target.Type() && bytes.Equal(cached.json, text) {
		target.Set(cached.value)
		return true
	}
	d.cursor.offset = start
	if !d.decodeValueWithoutCache(schema, target) {
		return false
	}
	// The value is copied, because target may be an element of a reused buffer.
	slot.Store(&cachedValue{text, reflect.ValueOf(target.Interface())})
	return true
}
