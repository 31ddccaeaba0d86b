package churn

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestReadersAreCalledOncePer16Events(t *testing.T) {
	t.Setenv("KALLOT_CHURN", "1600")
	var events, reads int
	for range IterateEventsWithReaders(t, 5, func(int) { reads++ }, func(int) { runtime.Goexit() }) {
		events++
	}
	assert.Equal(t, [2]int{1600, 100}, [2]int{events, reads})
}

type failureRecorder struct {
	testing.TB
	failed bool
}

func (r *failureRecorder) Errorf(string, ...any) { r.failed = true }

func TestHeapCheckDetectsLeak(t *testing.T) {
	r, before := &failureRecorder{TB: t}, MeasureLiveHeap()
	before.AssertGrowthBelow(r, 256<<10, nil)
	assert.False(t, r.failed)
	before.AssertGrowthBelow(r, 256<<10, make([]byte, 1<<20))
	assert.True(t, r.failed)
}
