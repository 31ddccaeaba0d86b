package manifest

import (
	"errors"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/allocator"
	"github.com/kallot/kallot/internal/compactslice"
)

// Inventory returns an inventory of the device classes, slices, taint rules and
// allocated claims among objects, in whatever order they come.
func Inventory(features allocator.Features, objects []runtime.Object) (*allocator.Inventory, error) {
	inventory := allocator.NewInventory(features)
	var errs []error
	for _, obj := range objects {
		switch obj := compactslice.ExpandObject(obj).(type) {
		case *resourceapi.DeviceClass:
			errs = append(errs, inventory.SetClass(obj))
		case *resourceapi.ResourceSlice:
			errs = append(errs, inventory.SetSlice(obj))
		case *resourceapi.DeviceTaintRule:
			errs = append(errs, inventory.SetTaintRule(obj))
		case *resourceapi.ResourceClaim:
			errs = append(errs, inventory.SetClaim(obj))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return inventory, nil
}
