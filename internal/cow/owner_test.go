package cow_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kallot/kallot/internal/cow"
)

func TestCopiesAfterLazyOwnerReleaseAreIndependent(t *testing.T) {
	var parent struct {
		owner  cow.LazyOwner
		counts cow.Map[string, int]
	}
	originalOwner := parent.owner.GetOrCreate()
	parent.counts.Set(originalOwner, "gpus", 8)
	assert.Same(t, originalOwner, parent.owner.GetOrCreate())

	parent.owner.Release()
	child := parent
	parent.counts.Set(parent.owner.GetOrCreate(), "nics", 2)
	child.counts.Set(child.owner.GetOrCreate(), "gpus", 7)

	assert.Equal(t, map[string]int{"gpus": 8, "nics": 2}, maps.Collect(parent.counts.All()))
	assert.Equal(t, map[string]int{"gpus": 7}, maps.Collect(child.counts.All()))
}
