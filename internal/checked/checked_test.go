package checked_test

import (
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/checked"
)

func ExampleMulDivNonNegative() {
	fmt.Println(checked.MulDivNonNegative(math.MaxInt64, 3, 4))
	// Output: 6917529027641081855 1 true
}

func TestArithmeticMatchesBigInt(t *testing.T) {
	boundaryValues := []int64{0, 1, 2, 3, 1000, 1 << 31, 1<<32 + 1, 1 << 62, math.MaxInt64 - 1, math.MaxInt64}
	clampToInt64 := func(n *big.Int) int64 {
		switch {
		case n.IsInt64():
			return n.Int64()
		case n.Sign() > 0:
			return math.MaxInt64
		}
		return math.MinInt64
	}
	for _, a := range boundaryValues {
		for _, b := range boundaryValues {
			for _, operands := range [][2]int64{{a, b}, {a, -b}, {-a - 1, -b}, {-a - 1, b}} {
				expected := new(big.Int).Add(big.NewInt(operands[0]), big.NewInt(operands[1]))
				_, ok := checked.Add(operands[0], operands[1])
				require.Equal(t, expected.IsInt64(), ok, operands)
				require.Equal(t, clampToInt64(expected), checked.SaturatingAdd(operands[0], operands[1]), operands)
			}
			require.Equal(t, checked.SaturatingAdd(a, b), checked.SaturatingAddNonNegative(a, b))
			product := new(big.Int).Mul(big.NewInt(a), big.NewInt(b))
			actualProduct, ok := checked.MulNonNegative(a, b)
			require.Equal(t, product.IsInt64(), ok)
			require.Equal(t, clampToInt64(product), actualProduct)
			for _, c := range boundaryValues[1:] {
				expectedQuotient, expectedRemainder := new(big.Int).QuoRem(product, big.NewInt(c), new(big.Int))
				q, r, ok := checked.MulDivNonNegative(a, b, c)
				require.Equal(t, expectedQuotient.IsInt64(), ok)
				require.Equal(t, clampToInt64(expectedQuotient), q)
				if ok {
					require.Equal(t, expectedRemainder.Int64(), r)
				}
			}
		}
	}
}
