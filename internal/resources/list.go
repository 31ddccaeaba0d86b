package resources

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Entry is an amount of a named resource.
type Entry struct {
	Name   corev1.ResourceName
	Amount int64
}

// List contains amounts sorted by name. An explicit zero keeps its entry.
type List []Entry

// NewList converts quantities. The error names the first invalid resource in name order.
func NewList(quantities corev1.ResourceList) (List, error) {
	if len(quantities) == 0 {
		return nil, nil
	}
	list := make(List, 0, len(quantities))
	var invalidName corev1.ResourceName
	var cause error
	for name, q := range quantities {
		amount, err := ToAmount(name, q)
		if err != nil && (cause == nil || name < invalidName) {
			invalidName, cause = name, err
		}
		list = append(list, Entry{name, amount})
	}
	if cause != nil {
		return nil, fmt.Errorf("%q %w", invalidName, cause)
	}
	slices.SortFunc(list, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

// Lookup returns the amount of a resource, and whether l has an entry for it.
func (l List) Lookup(name corev1.ResourceName) (int64, bool) {
	for i := range l {
		if l[i].Name == name {
			return l[i].Amount, true
		}
	}
	return 0, false
}

// Get returns the amount of a resource, or 0.
func (l List) Get(name corev1.ResourceName) int64 {
	amount, _ := l.Lookup(name)
	return amount
}

// ToResourceList is the inverse of NewList. Sizes in bytes get binary suffixes.
func (l List) ToResourceList() corev1.ResourceList {
	quantities := make(corev1.ResourceList, len(l))
	for _, e := range l {
		format := resource.DecimalSI
		if isMeasuredInBytes(e.Name) || e.Name != corev1.ResourceCPU && e.Amount%mebibyte == 0 && e.Amount != 0 {
			format = resource.BinarySI
		}
		quantities[e.Name] = ToQuantity(e.Name, e.Amount, format)
	}
	return quantities
}

// mebibyte identifies an amount of bytes under an arbitrary name, such as the key of a device
// capacity: a multiple of it has the shorter form with a binary suffix.
const mebibyte = 1 << 20

func isMeasuredInBytes(name corev1.ResourceName) bool {
	return strings.HasSuffix(string(name), "memory") || strings.HasSuffix(string(name), "storage") ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// IsExtended reports whether name is in a domain other than kubernetes.io.
func IsExtended(name corev1.ResourceName) bool {
	s := string(name)
	return strings.Contains(s, "/") && !strings.Contains(s, corev1.ResourceDefaultNamespacePrefix) &&
		!strings.HasPrefix(s, corev1.DefaultResourceRequestsPrefix)
}
