//go:build kube137

package dracompat

import resourceapi "k8s.io/api/resource/v1"

// A SliceConverter has no state, because slices need no conversion.
type SliceConverter struct{}

// ConvertSlice returns slice.
func (*SliceConverter) ConvertSlice(slice *resourceapi.ResourceSlice) (*Slice, error) {
	return ConvertSlice(slice)
}
