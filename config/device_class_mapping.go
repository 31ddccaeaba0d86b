package config

import (
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// A DeviceClassMapping defines one quota key for the devices of several
// DeviceClasses. It has the schema of Kueue's deviceClassMappings.
type DeviceClassMapping struct {
	// Name is the key in the min and max of an ElasticQuota.
	Name corev1.ResourceName `json:"name"`
	// DeviceClassNames are the classes that are charged to Name. A class may be
	// in only one mapping.
	DeviceClassNames []string `json:"deviceClassNames"`
	// Sources are either all counters or all capacities. Without sources, each
	// device counts as 1.
	Sources []DeviceClassSource `json:"sources,omitempty"`
}

// A DeviceClassSource is a device quantity that a mapping counts. Exactly one
// field must be set.
type DeviceClassSource struct {
	// Counter is a shared counter that partitions consume.
	Counter *DeviceQuantitySource `json:"counter,omitempty"`
	// Capacity is a capacity of the device.
	Capacity *DeviceQuantitySource `json:"capacity,omitempty"`
}

// A DeviceQuantitySource names a counter or capacity of some devices.
type DeviceQuantitySource struct {
	// Name is the name of the counter or capacity.
	Name string `json:"name"`
	// Driver is the driver that publishes the devices.
	Driver string `json:"driver"`
	// DeviceSelector restricts the devices. If unset, all devices of Driver count.
	DeviceSelector resourceapi.DeviceSelector `json:"deviceSelector,omitzero"`
}

func (errs *validationErrors) validateDeviceClassMappings(path *field.Path, mappings []DeviceClassMapping) {
	names, classes := sets.New[corev1.ResourceName](), sets.New[string]()
	for i, mapping := range mappings {
		path := path.Index(i)
		if mapping.Name == "" {
			errs.addError(field.Required(path.Child("name"), ""))
		} else if names.Has(mapping.Name) {
			errs.addError(field.Duplicate(path.Child("name"), mapping.Name))
		}
		names.Insert(mapping.Name)
		if len(mapping.DeviceClassNames) == 0 {
			errs.addError(field.Required(path.Child("deviceClassNames"), ""))
		}
		for j, class := range mapping.DeviceClassNames {
			if classes.Has(class) {
				errs.addError(field.Duplicate(path.Child("deviceClassNames").Index(j), class))
			}
			classes.Insert(class)
		}
		errs.validateDeviceClassSources(path.Child("sources"), mapping.Sources)
	}
}

func (errs *validationErrors) validateDeviceClassSources(path *field.Path, sources []DeviceClassSource) {
	for i, source := range sources {
		switch path := path.Index(i); {
		case (source.Counter == nil) == (source.Capacity == nil):
			errs.addError(field.Required(path, "exactly one of counter and capacity"))
		case (source.Counter == nil) != (sources[0].Counter == nil):
			errs.addError(field.Forbidden(path, "a mapping cannot have both counter and capacity sources"))
		case source.Counter != nil:
			errs.validateDeviceQuantitySource(path.Child("counter"), source.Counter)
		default:
			errs.validateDeviceQuantitySource(path.Child("capacity"), source.Capacity)
		}
	}
}

func (errs *validationErrors) validateDeviceQuantitySource(path *field.Path, source *DeviceQuantitySource) {
	if source.Name == "" {
		errs.addError(field.Required(path.Child("name"), ""))
	}
	if source.Driver == "" {
		errs.addError(field.Required(path.Child("driver"), ""))
	}
}
