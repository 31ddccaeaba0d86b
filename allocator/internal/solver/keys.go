package solver

import (
	"slices"

	"github.com/kallot/kallot/internal/amount"
	"github.com/kallot/kallot/internal/intern"
)

// A keyInterner assigns equal IDs to equal sequences of words. It builds one key at
// a time.
type keyInterner struct {
	internedKeys intern.KeyInterner
	currentKey   []uint64
}

// A keyKind is the first word of a key. It keeps keys of different kinds apart.
type keyKind = uint64

const (
	keyConsumedAmounts keyKind = iota
	keySymmetryClass
	keyUnitShape
	keyItemType
	keyItemList
	keyComponent
	keyPatternList
	keyRemainingComponentsOrBins
)

func (t *keyInterner) startKey(kind keyKind) { t.currentKey = append(t.currentKey[:0], kind) }

func (t *keyInterner) appendWord(word uint64) { t.currentKey = append(t.currentKey, word) }

func (t *keyInterner) appendWords(words ...uint64) { t.currentKey = append(t.currentKey, words...) }

func (t *keyInterner) appendAmount(a amount.Amount) { t.currentKey = a.AppendToKey(t.currentKey) }

func (t *keyInterner) appendConsumedAmounts(consumedAmounts []amount.Consumption) {
	t.appendWord(uint64(len(consumedAmounts)))
	for _, use := range consumedAmounts {
		t.appendWord(uint64(use.Index))
		t.appendAmount(use.Amount)
	}
}

// internCurrentKey returns the ID of the current key.
func (t *keyInterner) internCurrentKey() int32 {
	id, _ := t.internedKeys.Add(t.currentKey)
	return int32(id)
}

// getWordsAfterKind returns the words of a key after its kind, for reading only.
func (t *keyInterner) getWordsAfterKind(id int32) []uint64 { return t.internedKeys.GetKey(int(id))[1:] }

// getOrAssignOrdinal returns the index of id in *seenValues, and appends id if it is absent.
func getOrAssignOrdinal(seenValues *[]int32, id int32) int {
	if i := slices.Index(*seenValues, id); i >= 0 {
		return i
	}
	*seenValues = append(*seenValues, id)
	return len(*seenValues) - 1
}
