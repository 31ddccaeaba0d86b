package scratch_test

import (
	"fmt"

	"github.com/kallot/kallot/internal/scratch"
)

func ExampleBitsetStack() {
	var sets scratch.BitsetStack
	sets.Reset(1)
	devices := sets.PushEmpty()
	devices.Add(3)

	savedWordCount := sets.UsedWordCount
	copiedDevices := sets.PushCopy(devices)
	copiedDevices.Add(5)
	fmt.Println(devices.Count(), copiedDevices.Count())
	sets.UsedWordCount = savedWordCount // This releases copiedDevices.
	// Output: 1 2
}
