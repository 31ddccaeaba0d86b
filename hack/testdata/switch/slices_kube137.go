//go:build kube137

package main

import resourceapi "k8s.io/api/resource/v1"

// convertSlice returns the slices argument of NewAllocator.
func convertSlice(slice *resourceapi.ResourceSlice) ([]*resourceapi.ResourceSlice, error) {
	return []*resourceapi.ResourceSlice{slice}, nil
}
