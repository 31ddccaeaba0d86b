package dracompat

import "strings"

// A Scalar is one value that a constraint can compare. Equal values are ==.
type Scalar struct {
	Number int64  // for IntKind, and 0 or 1 for BoolKind
	Text   string // for StringKind and VersionKind
	Kind   ScalarKind
}

// ScalarKind is the type of a [Scalar].
type ScalarKind uint8

// The types of a [Scalar].
const (
	IntKind ScalarKind = iota
	BoolKind
	StringKind
	VersionKind
)

// AttributeShape classifies the value of an attribute.
type AttributeShape uint8

// The shapes of an attribute value.
const (
	// UnsupportedValue has no field set, or a version that does not parse.
	UnsupportedValue AttributeShape = iota
	// ScalarValue is one int, bool, string or version.
	ScalarValue
	// ListValue is a list of scalars of one type.
	ListValue
)

func makeIntScalar(n int64) Scalar { return Scalar{Number: n} }

func makeBoolScalar(b bool) Scalar {
	if b {
		return Scalar{Number: 1, Kind: BoolKind}
	}
	return Scalar{Kind: BoolKind}
}

func makeStringScalar(text string) Scalar { return Scalar{Text: text, Kind: StringKind} }

func makeVersionScalar(version string) Scalar {
	if VersionsIgnoreBuildMetadata {
		version, _, _ = strings.Cut(version, "+")
	}
	return Scalar{Text: version, Kind: VersionKind}
}

func appendList[T any](scalars []Scalar, items []T, makeScalar func(T) Scalar) ([]Scalar, AttributeShape) {
	for _, item := range items {
		scalars = append(scalars, makeScalar(item))
	}
	return scalars, ListValue
}
