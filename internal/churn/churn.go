// Package churn supports tests that apply many events to a ledger with concurrent
// readers, and then check that its memory is released.
package churn

import (
	"iter"
	"math"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
)

const (
	// eventsPerRead paces the readers by the writer. Unpaced readers would use
	// most of the CPU, and fork so often that no write happens in place.
	eventsPerRead = 16
	// maxPendingReads is how many reads a reader may fall behind.
	maxPendingReads = 8
)

// IterateEventsWithReaders yields the indexes of the events to apply. Their count is the value of
// the environment variable KALLOT_CHURN, or else defaultEventCount. Each reader is called
// on its own goroutine once for every 16 events, with the index of the call. All
// readers have returned when the loop ends.
func IterateEventsWithReaders(t testing.TB, defaultEventCount int, readers ...func(callIndex int)) iter.Seq[int] {
	t.Helper()
	count := defaultEventCount
	if text := os.Getenv("KALLOT_CHURN"); text != "" {
		var err error
		count, err = strconv.Atoi(text)
		if err != nil || count < 1 {
			t.Fatalf("KALLOT_CHURN is %q, not a positive number", text)
		}
	}
	return func(yield func(int) bool) {
		var runningReaders sync.WaitGroup
		defer runningReaders.Wait()
		readQueues := make([]chan int, len(readers))
		for i, read := range readers {
			readQueues[i] = make(chan int, maxPendingReads)
			defer close(readQueues[i])
			runningReaders.Go(func() {
				defer func() { // A reader that stops the test must not block the writer.
					for range readQueues[i] {
					}
				}()
				for callIndex := range readQueues[i] {
					read(callIndex)
				}
			})
		}
		for eventIndex := range count {
			if eventIndex%eventsPerRead == 0 {
				for _, queue := range readQueues {
					queue <- eventIndex / eventsPerRead
				}
			}
			if !yield(eventIndex) {
				return
			}
		}
	}
}

// HeapBytes is a number of live bytes.
type HeapBytes int64

// MeasureLiveHeap collects garbage and returns the size of the live heap. Some garbage survives
// a few collections: that in a sync.Pool, and that of cleanups and goroutines that have not
// finished. So it returns the minimum of several.
func MeasureLiveHeap() HeapBytes {
	const collectionCount = 6
	minBytes := HeapBytes(math.MaxInt64)
	for range collectionCount {
		runtime.Gosched()
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		minBytes = min(minBytes, HeapBytes(stats.HeapAlloc))
	}
	return minBytes
}

// AssertGrowthBelow fails the test if the live heap exceeds before by maxGrowth or more.
// keepAlive is the object under test, with which a leak would otherwise be collected.
func (before HeapBytes) AssertGrowthBelow(t testing.TB, maxGrowth HeapBytes, keepAlive any) {
	t.Helper()
	if growth := MeasureLiveHeap() - before; growth >= maxGrowth {
		t.Errorf("the heap grew by %d bytes, expected less than %d", growth, maxGrowth)
	}
	runtime.KeepAlive(keepAlive)
}
