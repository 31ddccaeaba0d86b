package allocator_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/dratest"
)

// fuzzSource is a seeded stream in which the fuzzer's bytes replace the first
// numbers, so that a small change to the bytes is a small change to the case.
type fuzzSource struct {
	rand.Source
	remainingFuzzInput []byte
}

func (s *fuzzSource) Uint64() uint64 {
	n := s.Source.Uint64()
	if len(s.remainingFuzzInput) > 0 {
		n, s.remainingFuzzInput = uint64(s.remainingFuzzInput[0]), s.remainingFuzzInput[1:]
	}
	return n
}

// FuzzAllocate checks that Allocate never panics, and that its allocations
// pass the verifier.
func FuzzAllocate(f *testing.F) {
	for seed := range uint64(20) {
		fuzzInput := make([]byte, 32*seed)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(fuzzInput)
		f.Add(seed, fuzzInput)
	}
	f.Fuzz(func(t *testing.T, seed uint64, fuzzInput []byte) {
		c := dratest.GenerateCaseFromSource(&fuzzSource{rand.NewPCG(seed, 0), fuzzInput})
		actual := allocateWithAllPruningStrategies(t.Context(), c)
		require.Contains(t, []dratest.OutcomeKind{dratest.Allocated, dratest.NoFit, dratest.NodeError, dratest.Fatal}, actual.Kind, "%v\n%v", actual, c)
		if actual.Kind == dratest.Allocated {
			require.NoError(t, c.VerifyAllocation(t.Context(), actual.Results), "%v\n%v", actual, c)
		}
	})
}
