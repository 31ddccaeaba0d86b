package cow

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSlotHashTableMatchesMapAcrossForks(t *testing.T) {
	collectEntries := func(hashTable *SlotHashTable[int]) map[string]int {
		entries := map[string]int{}
		for slot, k := range hashTable.IterateSlotsAndKeys() {
			entries[k.String()] = *hashTable.At(slot)
		}
		require.Len(t, entries, hashTable.Len())
		return entries
	}
	rng, expected := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	var hashTable SlotHashTable[int]
	for _, removalsPerTenSteps := range []int{0, 5, 10, 2, 10} { // The table fills and empties.
		fork := hashTable
		expectedInFork := maps.Clone(expected)
		o := NewOwner()
		for step := range 3000 {
			k := NewHashedKey(fmt.Sprint(rng.IntN(200)))
			switch slot, value := hashTable.Find(k); {
			case rng.IntN(10) < removalsPerTenSteps:
				delete(expected, k.String())
				if slot != 0 {
					hashTable.RemoveAt(o, slot)
				}
				continue
			case value == nil:
				_, value = hashTable.Add(o, k)
				require.Zero(t, *value)
				*value = step
			default:
				*hashTable.EditAt(o, slot) = step
			}
			expected[k.String()] = step
		}
		require.Equal(t, expected, collectEntries(&hashTable))
		require.Equal(t, expectedInFork, collectEntries(&fork))
	}
	require.Zero(t, hashTable, "the memory is released")
}
