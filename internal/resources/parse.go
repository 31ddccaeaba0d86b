package resources

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// The limits on the text of a quantity. Parsing or rounding one such as
// 1e-999999999 takes hours.
const (
	MaxQuantityDigits = 100
	MaxExponentDigits = 2
)

var errOversizedNumber = errors.New("a quantity has too many digits or too large an exponent")

func newOversizedNumberError(text string) error {
	return fmt.Errorf("%w: %.40q has more than %d digits, or more than %d in its exponent", errOversizedNumber, text, MaxQuantityDigits, MaxExponentDigits)
}

// ParseLengthLimitedQuantity is resource.ParseQuantity for text that no API server has
// validated, such as an annotation. It rejects text that exceeds MaxQuantityDigits or
// MaxExponentDigits.
func ParseLengthLimitedQuantity(text string) (resource.Quantity, error) {
	if ContainsOversizedNumber([]byte(text)) {
		return resource.Quantity{}, newOversizedNumberError(text)
	}
	return resource.ParseQuantity(text)
}

// LengthLimitedQuantity is a resource.Quantity that may be decoded from unvalidated JSON.
type LengthLimitedQuantity struct{ resource.Quantity }

// UnmarshalJSON rejects a value that exceeds MaxQuantityDigits or MaxExponentDigits.
func (q *LengthLimitedQuantity) UnmarshalJSON(data []byte) error {
	if ContainsOversizedNumber(data) {
		return newOversizedNumberError(strings.Trim(string(data), `"`))
	}
	return q.Quantity.UnmarshalJSON(data)
}

// LengthLimitedResourceList is a corev1.ResourceList that may be decoded from unvalidated JSON.
type LengthLimitedResourceList map[corev1.ResourceName]LengthLimitedQuantity

// ToResourceList returns l as a corev1.ResourceList.
func (l LengthLimitedResourceList) ToResourceList() corev1.ResourceList {
	list := make(corev1.ResourceList, len(l))
	for name, q := range l {
		list[name] = q.Quantity
	}
	return list
}

// ContainsOversizedNumber reports whether data has a run of digits that would exceed
// the limits if it were part of a quantity.
func ContainsOversizedNumber(data []byte) bool {
	for i := 0; i < len(data); i++ {
		start := i
		for i < len(data) && data[i]-'0' <= 9 {
			i++
		}
		if i-start <= MaxExponentDigits {
			continue
		}
		if i-start > MaxQuantityDigits {
			return true
		}
		if start > 0 && (data[start-1] == '-' || data[start-1] == '+') {
			start--
		}
		// An exponent ends its value; digits inside a hash or UID do not.
		isFollowedByLetterOrHyphen := i < len(data) && (data[i] == '-' || 'a' <= data[i] && data[i] <= 'z')
		if start > 0 && (data[start-1] == 'e' || data[start-1] == 'E') && !isFollowedByLetterOrHyphen && endsWithMantissa(data[:start-1]) {
			return true
		}
	}
	return false
}

// endsWithMantissa distinguishes "1.5" before an exponent from the "nod" of "node-001".
func endsWithMantissa(data []byte) bool {
	i := len(data) - 1
	for i >= 0 && (data[i]-'0' <= 9 || data[i] == '.') {
		i--
	}
	return i < 0 || data[i] < 'a' || data[i] > 'z'
}
