//go:build kube137

package manifest

import (
	"fmt"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// kubernetesMinor is the Kubernetes version whose API types this build decodes.
const kubernetesMinor = "1.37"

// validateCounterConsumption returns nil, because 1.37 has no valueFrom.
func validateCounterConsumption(*resourceapi.Device, *field.Path) field.ErrorList { return nil }

// validateTaintSelector returns nil, because a 1.37 selector has no field all.
func validateTaintSelector(*resourceapi.DeviceTaintSelector, *field.Path) field.ErrorList { return nil }

// checkUnknownFieldIsIgnorable rejects the 1.38 fields of a ResourceSlice that set
// the consumption of a shared counter. Ignoring them would overcommit the counter,
// so the error does not wrap ErrUnknown, and Loader.OnUnknown cannot suppress it.
func checkUnknownFieldIsIgnorable(kind, fieldPath string) error {
	isSlice := kind == sliceKind.gvk.Kind
	if isSlice && (strings.HasSuffix(fieldPath, ".valueFrom") || strings.HasSuffix(fieldPath, ".consumptionPolicy")) {
		return fmt.Errorf("%s: requires Kubernetes 1.38, but this build has the tag kube137; ignoring the field would overcommit the counter", fieldPath)
	}
	return nil
}
