package allocator

import (
	"math/big"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestAmountsAreExact(t *testing.T) {
	texts := []string{
		"0", "1n", "-1n", "999m", "1", "-3", "1.5Gi", "8999999999999m", "9000000001.000000001", "80Gi", "8Ei", "-8Ei",
		"9223372036854775807", "9223372036854775807001m", "18446744073709551617", "1e24", "0e90",
	}
	parseAsNanoUnits := func(text string) *big.Rat {
		q := resource.MustParse(text)
		r, ok := new(big.Rat).SetString(q.AsDec().String())
		require.True(t, ok)
		return r.Mul(r, big.NewRat(1e9, 1))
	}
	for _, x := range texts {
		for _, y := range texts {
			a, b := convertQuantityToAmount(new(resource.MustParse(x))), convertQuantityToAmount(new(resource.MustParse(y)))
			assert.Equal(t, new(big.Rat).Add(parseAsNanoUnits(x), parseAsNanoUnits(y)).RatString(), a.Plus(b).ToBig().String(), "%s + %s", x, y)
			assert.Equal(t, new(big.Rat).Sub(parseAsNanoUnits(x), parseAsNanoUnits(y)).RatString(), a.Minus(b).ToBig().String(), "%s - %s", x, y)
		}
	}
	assert.Equal(t, saturatedAmount, convertQuantityToAmount(new(resource.MustParse("1e400"))))
}
