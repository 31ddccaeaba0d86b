// Package amount implements exact arithmetic on vectors of device counters and
// capacities. It imports nothing from Kubernetes, so that the solver can use it.
package amount

import "github.com/kallot/kallot/internal/int128"

// An Amount is a quantity in billionths, the API's finest unit. Both 1n and 8Ei
// are exact, and so is any sum of a thousand quantities up to 1e25.
type Amount = int128.Int

// A Consumption is the consumption of one counter or capacity.
type Consumption struct {
	Index  int // of the counter or capacity in its vector
	Amount Amount
}

// HasEnoughAvailable reports whether available has at least the amount of each of consumptions.
func HasEnoughAvailable(available []Amount, consumptions []Consumption) bool {
	for i := range consumptions {
		if available[consumptions[i].Index].Minus(consumptions[i].Amount).IsNegative() {
			return false
		}
	}
	return true
}

// Subtract subtracts consumptions from available.
func Subtract(available []Amount, consumptions []Consumption) {
	for i := range consumptions {
		available[consumptions[i].Index] = available[consumptions[i].Index].Minus(consumptions[i].Amount)
	}
}

// Add adds consumptions to available, which reverses [Subtract].
func Add(available []Amount, consumptions []Consumption) {
	for i := range consumptions {
		available[consumptions[i].Index] = available[consumptions[i].Index].Plus(consumptions[i].Amount)
	}
}

// GetMeanConsumedFraction returns the mean, over all totals, of the fraction that consumptions use.
func GetMeanConsumedFraction(consumptions []Consumption, totals []Amount) (fraction float64) {
	for _, consumption := range consumptions {
		fraction += consumption.Amount.ToFloat64() / max(totals[consumption.Index].ToFloat64(), 1)
	}
	return fraction / float64(max(1, len(totals)))
}
