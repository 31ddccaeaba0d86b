package deadline_test

import (
	"fmt"
	"time"

	"github.com/kallot/kallot/internal/cow"
	"github.com/kallot/kallot/internal/deadline"
)

func ExampleQueue() {
	var timers deadline.Queue[string]
	owner, now := cow.NewOwner(), time.Unix(0, 0)
	timers.Set(owner, "soon", now.Add(time.Second))
	timers.Set(owner, "later", now.Add(time.Minute))
	timers.Delete(owner, "soon")
	key, earliestDeadline, _ := timers.PeekEarliest()
	fmt.Println(key, earliestDeadline.Sub(now))
	// Output: later 1m0s
}
