package cow_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/cow"
)

func Example() {
	var parent cow.Map[string, int]
	parent.Set(cow.NewOwner(), "gpus", 8)

	child := parent
	child.Set(cow.NewOwner(), "gpus", 7)

	fmt.Println(maps.Collect(parent.All()), maps.Collect(child.All()))
	// Output: map[gpus:8] map[gpus:7]
}

// forkFixture is one side of a fork: each container, and built-in equivalents as a reference.
type forkFixture struct {
	owner        *cow.Owner
	cowMap       cow.Map[int, int]
	table        cow.SlotMap[int, int]
	vector       cow.Vector[int]
	expectedMap  map[int]int
	expectedList []int
}

func (s *forkFixture) newFork() *forkFixture {
	child := *s
	s.owner, child.owner = cow.NewOwner(), cow.NewOwner()
	child.expectedMap, child.expectedList = maps.Clone(s.expectedMap), slices.Clone(s.expectedList)
	return &child
}

func (s *forkFixture) setValue(key, value int) {
	s.cowMap.Set(s.owner, key, value)
	_, stored := s.table.EditOrAdd(s.owner, key)
	*stored, s.expectedMap[key] = value, value
	s.vector.Set(s.owner, key, value)
	s.expectedList = append(s.expectedList, make([]int, max(0, key+1-len(s.expectedList)))...)
	s.expectedList[key] = value
}

func (s *forkFixture) removeKey(t *testing.T, key int) {
	_, wasPresent := s.expectedMap[key]
	require.Equal(t, wasPresent, s.cowMap.Delete(s.owner, key))
	require.Equal(t, wasPresent, s.table.Delete(s.owner, key))
	delete(s.expectedMap, key)
}

func (s *forkFixture) compareWithReference(t *testing.T) {
	require.Equal(t, s.expectedMap, maps.Collect(s.cowMap.All()))
	require.Equal(t, len(s.expectedMap), s.cowMap.Len())
	tableEntries := map[int]int{}
	for key, slot := range s.table.IterateKeysAndSlots() {
		tableEntries[key] = *s.table.At(slot)
	}
	require.Equal(t, s.expectedMap, tableEntries)
	var vectorElements []int
	for firstIndex, chunk := range s.vector.Chunks() {
		require.Len(t, vectorElements, firstIndex)
		vectorElements = append(vectorElements, chunk...)
	}
	require.Equal(t, s.expectedList, vectorElements)
}

func TestForksMatchBuiltInMapAndSlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for _, keyCount := range []int{3, 40, 3000} {
		forks := []*forkFixture{{expectedMap: map[int]int{}}}
		for step := range 40000 {
			fixture := forks[rng.IntN(len(forks))]
			switch {
			case step%4000 == 3999:
				forks = append(forks, fixture.newFork())
			case rng.IntN(3) == 0:
				fixture.removeKey(t, rng.IntN(keyCount))
			default:
				fixture.setValue(rng.IntN(keyCount), step)
			}
		}
		for _, fixture := range forks {
			fixture.compareWithReference(t)
			require.LessOrEqual(t, fixture.table.GetSlotUpperBound(), keyCount, "slots are reused")
			for key := range keyCount {
				fixture.removeKey(t, key)
			}
			require.Zero(t, fixture.cowMap)
			require.Zero(t, fixture.table)
		}
	}
}
