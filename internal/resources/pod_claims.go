package resources

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"
)

// The status field for the node resources, such as cpu, that a pod's DRA devices use has
// another name and type in each Kubernetes minor, and 1.35 has none. This package must
// compile against all of them without a build tag, so it finds the field by reflection.
var (
	draNodeResourcesStatusField = findField[corev1.PodStatus]("ExtraNodeAllocatableResources", "NodeAllocatableResourceClaimStatuses")
	draNodeResourcesOptionField = findField[helpers.PodResourcesOptions]("UseExtraNodeAllocatableResources", "UseDRANodeAllocatableResourceClaimStatus")
)

// findField returns the first field of T that has one of names, or nil.
func findField[T corev1.PodStatus | helpers.PodResourcesOptions](names ...string) *reflect.StructField {
	for _, name := range names {
		if field, found := reflect.TypeFor[T]().FieldByName(name); found {
			return &field
		}
	}
	return nil
}

// hasDRANodeResources reports whether status has an entry in draNodeResourcesStatusField.
func hasDRANodeResources(status *corev1.PodStatus) bool {
	return draNodeResourcesStatusField != nil && reflect.ValueOf(status).Elem().FieldByIndex(draNodeResourcesStatusField.Index).Len() > 0
}

// includeDRANodeResources returns options with draNodeResourcesOptionField set.
func includeDRANodeResources(options helpers.PodResourcesOptions) helpers.PodResourcesOptions {
	if draNodeResourcesOptionField != nil {
		reflect.ValueOf(&options).Elem().FieldByIndex(draNodeResourcesOptionField.Index).SetBool(true)
	}
	return options
}

// A draNodeResourcesStatusEntry has the quantities of one entry of draNodeResourcesStatusField, in every minor.
type draNodeResourcesStatusEntry struct {
	Requests, Resources corev1.ResourceList
	Mapping, Overhead   []struct {
		Name                           corev1.ResourceName
		Quantity, PerPod, PerContainer resource.Quantity
	}
}

func validateDRANodeResources(status *corev1.PodStatus) error {
	if !hasDRANodeResources(status) {
		return nil
	}
	data, err := json.Marshal(reflect.ValueOf(status).Elem().FieldByIndex(draNodeResourcesStatusField.Index).Interface())
	var claims []draNodeResourcesStatusEntry
	if err := cmp.Or(err, json.Unmarshal(data, &claims)); err != nil {
		return err
	}
	jsonName, _, _ := strings.Cut(draNodeResourcesStatusField.Tag.Get("json"), ",")
	for _, claim := range claims {
		lists := []corev1.ResourceList{claim.Requests, claim.Resources}
		for _, entry := range append(claim.Mapping, claim.Overhead...) {
			for _, quantity := range []resource.Quantity{entry.Quantity, entry.PerPod, entry.PerContainer} {
				lists = append(lists, corev1.ResourceList{entry.Name: quantity})
			}
		}
		for _, list := range lists {
			if err := validateQuantitiesAtPath("status."+jsonName, list); err != nil {
				return err
			}
		}
	}
	return nil
}
