package int128

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOperationsMatchBigInt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	randomInt := func() int64 { return 1 + random.Int64N(1<<63-1)>>(random.IntN(3)*30) }
	for range 1000 {
		var sum Int
		var term int64
		expected := new(big.Int)
		for range 1 + random.IntN(20) {
			term = randomInt()
			sum = sum.Plus(FromInt64(term))
			expected.Add(expected, big.NewInt(term))
		}
		require.Equal(t, expected.String(), sum.ToBig().String())

		n := randomInt()
		order := expected.Cmp(big.NewInt(n))
		require.Equal(t, order, sum.Compare(FromInt64(n)))
		require.Equal(t, order > 0, sum.Exceeds(n))
		require.Equal(t, order < 0, sum.Minus(FromInt64(n)).IsNegative())
		_, fitsUint64 := sum.Uint64()
		require.Equal(t, expected.IsUint64(), fitsUint64)

		product := new(big.Int).Mul(big.NewInt(n), big.NewInt(term))
		expectedQuotient, expectedRemainder := product.QuoRem(product, expected, new(big.Int))
		quotient, remainder := sum.DivideProductBySelf(n, term)
		require.Equal(t, expectedQuotient.Int64(), quotient)
		require.Equal(t, expectedRemainder.String(), remainder.ToBig().String())
	}
}

func TestAddAndSubMatchBigInt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sum, exact := Mul(math.MaxInt64, 3), new(big.Int).Mul(big.NewInt(math.MaxInt64), big.NewInt(3))
	for range 5000 {
		if n := int64(random.Uint64()); exact.Sign() > 0 == (n > 0) {
			sum.Sub(n)
			exact.Sub(exact, big.NewInt(n))
		} else {
			sum.Add(n)
			exact.Add(exact, big.NewInt(n))
		}
		expected := int64(math.MaxInt64)
		if exact.IsInt64() || exact.Sign() < 0 {
			expected = exact.Int64() * int64(max(0, exact.Sign()))
		}
		require.Equal(t, expected, sum.ClampToNonNegativeInt64())
	}
}

func Example() {
	total := Mul(math.MaxInt64, 2)
	total.Sub(math.MaxInt64)
	total.Sub(math.MaxInt64 - 5)
	fmt.Println(total.ClampToNonNegativeInt64())
	// Output: 5
}
