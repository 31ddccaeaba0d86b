package celmemo

import (
	"encoding/binary"
	"slices"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/kallot/kallot/internal/dracompat"
)

// appendResultCacheKey encodes the values that r names. Every part has a tag or a length
// prefix, so values that the expression can distinguish give different keys.
func (r *readSet) appendResultCacheKey(key []byte, programID uint64, driver string, device *dracompat.Device) []byte {
	key = binary.LittleEndian.AppendUint64(key, programID)
	key = appendString(key, driver)
	key = appendBool(key, ptr.Deref(device.AllowMultipleAllocations, false))
	if r.readsAllValues {
		return appendAllValues(key, device)
	}
	for i := range r.attributes {
		key = appendNamedAttribute(key, driver, device, &r.attributes[i])
	}
	for i := range r.capacities {
		key = appendNamedCapacity(key, driver, device, &r.capacities[i])
	}
	return key
}

// appendStringValue encodes value. If comparedLiterals is not nil, all other strings of
// one length have the same encoding.
func appendStringValue(key []byte, value string, comparedLiterals []string) []byte {
	if comparedLiterals != nil && !slices.Contains(comparedLiterals, value) {
		// The length counts toward the cost of a comparison, which has a limit.
		return binary.AppendUvarint(append(key, 'o'), uint64(utf8.RuneCountInString(value)))
	}
	return appendString(append(key, 's'), value)
}

// AppendQuantity appends an encoding of q's value that no other value has.
func AppendQuantity(key []byte, q resource.Quantity) []byte {
	if n, ok := q.AsInt64(); ok {
		return binary.AppendVarint(append(key, 'i'), n)
	}
	key, exponent := q.AsCanonicalBytes(append(key, 'q'))
	return binary.AppendVarint(append(key, 'e'), int64(exponent))
}

func appendString(key []byte, s string) []byte {
	return append(binary.AppendUvarint(key, uint64(len(s))), s...)
}

func appendBool(key []byte, b bool) []byte {
	if b {
		return append(key, 1)
	}
	return append(key, 0)
}

func appendList[T any](key []byte, list []T, appendItem func([]byte, T) []byte) []byte {
	key = binary.AppendUvarint(key, uint64(len(list)))
	for _, item := range list {
		key = appendItem(key, item)
	}
	return key
}
