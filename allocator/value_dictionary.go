package allocator

import (
	"hash/maphash"
	"slices"
	"strconv"

	"github.com/kallot/kallot/internal/dracompat"
	"github.com/kallot/kallot/internal/intern"
	"github.com/kallot/kallot/internal/scratch"
)

// An attributeValue is one scalar that a constraint can compare.
type attributeValue struct {
	scalar                 dracompat.Scalar
	hash                   uint64 // of scalar
	canonicalAccessorIndex int    // of the accessor, once the value is in a search's dictionary
}

func makeAttributeValue(scalar dracompat.Scalar) attributeValue {
	if scalar.Text != "" {
		return attributeValue{scalar: scalar, hash: maphash.String(hashSeed, scalar.Text)}
	}
	return attributeValue{scalar: scalar, hash: uint64(scalar.Number) * 0x9e3779b97f4a7c15 >> 16}
}

func (v *attributeValue) String() string {
	switch v.scalar.Kind {
	case dracompat.IntKind:
		return strconv.FormatInt(v.scalar.Number, 10)
	case dracompat.BoolKind:
		return strconv.FormatBool(v.scalar.Number != 0)
	default:
		return v.scalar.Text
	}
}

// An attributeCell is the attribute of one device: the ID of its single value,
// one of the constants below, or listCellBase minus the index of a list of values.
type attributeCell = int32

const (
	missingCell attributeCell = -1 - iota
	// invalidCell is an error when a constraint reads it: a derived attribute's
	// expression fails, or the value is unsupported.
	invalidCell
	// incomparableCell is neither equal to nor distinct from any value, so it satisfies a
	// constraint only as its first device. In Kubernetes 1.37, a list is incomparable while
	// ListTypeAttributes is off.
	incomparableCell
	// emptyListCell is a derived list without elements. It is distinct from every
	// value, and satisfies matchAttribute only as the first device.
	emptyListCell
	listCellBase
)

// A valueDictionary numbers values and lists of values.
type valueDictionary struct {
	values       []attributeValue
	lists        [][]int32
	index        intern.Index
	scalarBuffer []dracompat.Scalar // buffer
}

func (d *valueDictionary) clearValues() {
	d.values = d.values[:0]
	d.lists = d.lists[:0]
	d.index.Reset()
}

// internAttribute returns the cell for attribute. allowsLists is the ListTypeAttributes feature.
func (d *valueDictionary) internAttribute(attribute *dracompat.AttributeValue, canonicalAccessorIndex int, allowsLists bool) attributeCell {
	var shape dracompat.AttributeShape
	d.scalarBuffer, shape = dracompat.AppendScalars(d.scalarBuffer[:0], *attribute, allowsLists)
	isSupported := shape == dracompat.ScalarValue || shape == dracompat.ListValue && allowsLists
	switch {
	case !isSupported && dracompat.ConstraintOnUnsupportedAttributeIsError:
		return invalidCell
	case !isSupported && allowsLists:
		return missingCell
	case !isSupported:
		return incomparableCell
	case len(d.scalarBuffer) == 0:
		return emptyListCell
	case len(d.scalarBuffer) == 1:
		return d.internValue(makeAttributeValue(d.scalarBuffer[0]), canonicalAccessorIndex)
	}
	list := scratch.AppendReusedElement(&d.lists)
	*list = (*list)[:0]
	for _, scalar := range d.scalarBuffer {
		*list = append(*list, d.internValue(makeAttributeValue(scalar), canonicalAccessorIndex))
	}
	slices.Sort(*list)
	*list = slices.Compact(*list)
	return listCellBase - attributeCell(len(d.lists)-1)
}

// internValue returns the value ID of value under canonicalAccessorIndex.
func (d *valueDictionary) internValue(value attributeValue, canonicalAccessorIndex int) int32 {
	value.canonicalAccessorIndex = canonicalAccessorIndex
	valueID, added := d.index.Add(value.hash, func(n int) bool { return d.values[n] == value })
	if added {
		d.values = append(d.values, value)
	}
	return int32(valueID)
}
