//go:build !kube137

package main

import (
	resourceapi "k8s.io/api/resource/v1"
	draapi "k8s.io/dynamic-resource-allocation/api"
)

// convertSlice returns the slices argument of NewAllocator.
func convertSlice(slice *resourceapi.ResourceSlice) ([]*draapi.ResourceSlice, error) {
	converted := &draapi.ResourceSlice{}
	err := draapi.Convert_v1_ResourceSlice_To_api_ResourceSlice(slice, converted, nil)
	return []*draapi.ResourceSlice{converted}, err
}
