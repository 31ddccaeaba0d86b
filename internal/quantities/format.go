// Package quantities formats a resource.Quantity for an error message.
package quantities

import (
	"math"
	"strconv"

	"k8s.io/apimachinery/pkg/api/resource"
)

// maxExactlyFormattedQuantity bounds the digits that Format expands.
const maxExactlyFormattedQuantity = 1e21

// Format returns q as text, or as an approximation if it is very large.
// It takes a copy, because up to Kubernetes 1.37 Quantity.String writes to its receiver.
func Format(q resource.Quantity) string {
	if approximation := q.AsApproximateFloat64(); math.Abs(approximation) > maxExactlyFormattedQuantity {
		return strconv.FormatFloat(approximation, 'g', 6, 64)
	}
	return q.String()
}
