// Package parallel runs a function over inputs on all processors, and waits for completion.
package parallel

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// FlatMap calls f on every input, on all processors, and joins the results in
// order. It stops early on an error, and returns the error with the lowest input index.
func FlatMap[In, Out any](inputs []In, f func(In) ([]Out, error)) ([]Out, error) {
	if len(inputs) == 1 {
		return f(inputs[0])
	}
	var (
		results = make([][]Out, len(inputs))
		errs    = make([]error, len(inputs))
		next    atomic.Int64
		workers sync.WaitGroup
	)
	end := int64(len(inputs))
	for range min(runtime.GOMAXPROCS(0), len(inputs)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < end; i = next.Add(1) - 1 {
				results[i], errs[i] = f(inputs[i])
				if errs[i] != nil {
					next.Store(end) // every earlier input has already been started
				}
			}
		})
	}
	workers.Wait()
	for _, err := range errs {
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat(results...), nil
}

// ForEach calls f on every input, on all processors.
func ForEach[In any](inputs []In, f func(In)) {
	_, _ = FlatMap(inputs, func(input In) ([]struct{}, error) {
		f(input)
		return nil, nil
	})
}
