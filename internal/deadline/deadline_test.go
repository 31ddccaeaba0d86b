package deadline

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/cow"
)

func TestQueueAndItsForkMatchAMap(t *testing.T) {
	type forkFixture struct {
		queue    Queue[string]
		owner    *cow.Owner
		expected map[string]int64
	}
	rng := rand.New(rand.NewPCG(1, 2))
	forks := [2]forkFixture{{expected: map[string]int64{}}, {expected: map[string]int64{}}}
	for step := range 20000 {
		if step%500 == 0 {
			forks[1] = forkFixture{forks[0].queue, cow.NewOwner(), maps.Clone(forks[0].expected)}
			forks[0].owner = cow.NewOwner()
		}
		fixture, key := &forks[rng.IntN(2)], strconv.Itoa(rng.IntN(60))
		switch rng.IntN(4) {
		case 0:
			key, _, _ = fixture.queue.PeekEarliest()
			fallthrough
		case 1:
			fixture.queue.Delete(fixture.owner, key)
			delete(fixture.expected, key)
		default:
			fixture.expected[key] = rng.Int64N(1000)
			fixture.queue.Set(fixture.owner, key, time.Unix(fixture.expected[key], 0))
		}
		key, earliestDeadline, ok := fixture.queue.PeekEarliest()
		require.Equal(t, len(fixture.expected) > 0, ok)
		require.Equal(t, len(fixture.expected), fixture.queue.Len())
		require.LessOrEqual(t, fixture.queue.heapSize, 2*len(fixture.expected)+16)
		if ok {
			require.Equal(t, slices.Min(slices.Collect(maps.Values(fixture.expected))), earliestDeadline.Unix())
			require.Equal(t, fixture.expected[key], earliestDeadline.Unix())
		}
	}
}
