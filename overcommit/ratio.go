package overcommit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kallot/kallot/internal/checked"
)

// Ratio is an exact decimal of at least 1. The zero value is 1. Use Compare
// rather than ==, since a Ratio also stores its source text.
type Ratio struct {
	numerator, denominator int64
	text                   string
}

// Ratios contains the cpu and memory ratios of one node.
type Ratios struct{ CPU, Memory Ratio }

// The errors that ParseRatio wraps.
var (
	errNotDecimal    = errors.New("must be a decimal number such as 1.5")
	errBelowOne      = errors.New("must be at least 1")
	errTooManyDigits = errors.New("must have at most 18 digits")
)

// decimalPattern admits only exponents that are cheap to expand.
var decimalPattern = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$`)

// ParseRatio parses a decimal, with or without an exponent. It rejects white space,
// units, NaN and infinity.
func ParseRatio(text string) (Ratio, error) {
	r, err := parseRatio(text)
	if err != nil {
		return Ratio{}, fmt.Errorf("ratio %.70q %w", text, err)
	}
	return r, nil
}

func parseRatio(text string) (Ratio, error) {
	const maxLength = 64
	switch {
	case text == "1":
		return Ratio{}, nil
	case len(text) > maxLength:
		return Ratio{}, errTooManyDigits
	case !decimalPattern.MatchString(text):
		return Ratio{}, errNotDecimal
	}
	value, _ := new(big.Rat).SetString(text)
	switch {
	case value.Num().Cmp(value.Denom()) < 0:
		return Ratio{}, errBelowOne
	case !value.Num().IsInt64():
		return Ratio{}, errTooManyDigits
	}
	return Ratio{value.Num().Int64(), value.Denom().Int64(), text}, nil
}

// String returns r as it was written.
func (r Ratio) String() string { return cmp.Or(r.text, "1") }

// MarshalText implements encoding.TextMarshaler.
func (r Ratio) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ratio) UnmarshalText(text []byte) error {
	parsed, err := ParseRatio(string(text))
	if err == nil {
		*r = parsed
	}
	return err
}

// UnmarshalJSON accepts a string or a number, so that a ratio in YAML needs no quotes.
func (r *Ratio) UnmarshalJSON(data []byte) error {
	text := string(data)
	switch {
	case text == "null":
		return nil
	case strings.HasPrefix(text, `"`):
		if err := json.Unmarshal(data, &text); err != nil {
			return err
		}
	}
	return r.UnmarshalText([]byte(text))
}

// Compare returns -1, 0 or +1 as r is less than, equal to or more than other.
func (r Ratio) Compare(other Ratio) int {
	// Scaling other's denominator by r gives its numerator if the two are equal.
	scaled, remainder, ok := checked.MulDivNonNegative(max(other.denominator, 1), max(r.numerator, 1), max(r.denominator, 1))
	if !ok {
		return +1
	}
	return cmp.Or(cmp.Compare(scaled, max(other.numerator, 1)), cmp.Compare(remainder, 0))
}

// Scale returns (amount-pinnedAmount)*r + pinnedAmount, rounded down and saturated at
// math.MaxInt64. pinnedAmount is clamped to amount, and a negative amount counts as 0.
func (r Ratio) Scale(amount, pinnedAmount int64) int64 {
	amount = max(amount, 0)
	pinnedAmount = min(max(pinnedAmount, 0), amount)
	scaled, _ := r.multiplyAmount(amount - pinnedAmount)
	return checked.SaturatingAdd(scaled, pinnedAmount)
}

// multiplyAmount returns amount*r rounded down, and whether that fits in an int64.
func (r Ratio) multiplyAmount(amount int64) (int64, bool) {
	if r.isOne() {
		return amount, true
	}
	product, _, ok := checked.MulDivNonNegative(amount, r.numerator, r.denominator)
	return product, ok
}

func (r Ratio) isOne() bool { return r.numerator == r.denominator }

// EffectiveRatios returns the ratios in the annotations of node: for each resource,
// the minimum of the configured and the real-time ratio. If either is malformed,
// the ratio is 1; the error names the annotation, and the result is still valid.
func EffectiveRatios(node *corev1.Node) (Ratios, error) {
	cpuRatio, cpuErr := getEffectiveRatio(node, &annotationKeysByResource[cpuIndex])
	memoryRatio, memoryErr := getEffectiveRatio(node, &annotationKeysByResource[memoryIndex])
	return Ratios{cpuRatio, memoryRatio}, errors.Join(cpuErr, memoryErr)
}

func getEffectiveRatio(node *corev1.Node, k *resourceAnnotationKeys) (effective Ratio, err error) {
	for _, key := range [...]string{k.ratioAnnotation, k.realtimeRatioAnnotation} {
		text, ok := node.Annotations[key]
		if !ok {
			break
		}
		r, err := ParseRatio(text)
		if err != nil {
			return Ratio{}, fmt.Errorf("node %q: metadata.annotations[%s]: %w", node.Name, key, err)
		}
		if key == k.ratioAnnotation || r.Compare(effective) < 0 {
			effective = r
		}
	}
	return effective, nil
}
