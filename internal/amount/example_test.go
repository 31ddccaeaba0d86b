package amount_test

import (
	"fmt"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/int128"
)

func Example() {
	available := []amount.Amount{int128.FromInt64(7), int128.FromInt64(8)}
	consumptions := []amount.Consumption{{Index: 1, Amount: int128.FromInt64(5)}}
	amount.Subtract(available, consumptions)
	fmt.Println(amount.HasEnoughAvailable(available, consumptions))
	amount.Add(available, consumptions)
	fmt.Println(amount.HasEnoughAvailable(available, consumptions))
	// Output:
	// false
	// true
}
