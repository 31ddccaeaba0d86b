package manifest

import (
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// NewestTimestamp returns the latest timestamp of a past event in objects, or the
// zero time. Using it as the current time makes the result for a dump reproducible.
//
// It reads creation times, sample times and all times under status. Times in a
// spec, such as an expiry, may be in the future and are ignored.
func NewestTimestamp(objects []runtime.Object) (newest time.Time) {
	fieldsByType := map[reflect.Type][]reflect.StructField{}
	for _, obj := range objects {
		value := reflect.Indirect(reflect.ValueOf(obj))
		if value.Kind() != reflect.Struct {
			continue
		}
		fields, ok := fieldsByType[value.Type()]
		if !ok {
			fields = findFieldsWithPastTimestamps(value.Type())
			fieldsByType[value.Type()] = fields
		}
		for _, field := range fields {
			updateNewestTime(value.FieldByIndex(field.Index), &newest)
		}
	}
	return newest
}

func findFieldsWithPastTimestamps(objectType reflect.Type) (fields []reflect.StructField) {
	for _, name := range []string{"CreationTimestamp", "Timestamp", "Status"} {
		if field, ok := objectType.FieldByName(name); ok {
			fields = append(fields, field)
		}
	}
	return fields
}

func updateNewestTime(value reflect.Value, newest *time.Time) {
	switch value.Kind() {
	case reflect.Pointer:
		updateNewestTime(value.Elem(), newest)
	case reflect.Slice:
		for i := range value.Len() {
			updateNewestTime(value.Index(i), newest)
		}
	case reflect.Struct:
		if !value.CanInterface() {
			return
		}
		if t, ok := reflect.TypeAssert[time.Time](value); ok {
			if t.After(*newest) {
				*newest = t
			}
			return
		}
		for i := range value.NumField() {
			updateNewestTime(value.Field(i), newest)
		}
	}
}
