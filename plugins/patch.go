package plugins

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"
)

// A jsonPatchOperation is one operation of a JSON patch.
type jsonPatchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// newAnnotationPatch returns a merge patch that sets annotations and removes the keys
// whose value is nil. It includes the UID of obj, so the API server rejects it for a
// recreated object.
func newAnnotationPatch[V string | *string](obj apiObject, annotations map[string]V) map[string]any {
	return map[string]any{"metadata": map[string]any{"uid": obj.GetUID(), "annotations": annotations}}
}

// encodePatch returns patch as JSON. Marshal cannot fail, since patches contain only maps,
// strings, nil and pod conditions.
func encodePatch(patch map[string]any) []byte {
	text, _ := json.Marshal(patch)
	return text
}

// logWriteError logs err unless it is nil, Conflict or NotFound, or ctx is canceled.
func logWriteError(ctx context.Context, err error, message string, obj apiObject) {
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, message, "object", klog.KObj(obj))
	}
}
