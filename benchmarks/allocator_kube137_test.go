//go:build kube137

package benchmarks

import (
	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/dracompat"
)

func setConvertedSlice(inventory *allocator.Inventory, slice *dracompat.Slice) error {
	return inventory.SetSlice(slice)
}
