package rules

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/placement"
)

// A fieldCase shows by behavior that an input is enforced or reported.
type fieldCase struct {
	// coveredFieldNames has the names, as Type.jsonName, that the case classifies.
	coveredFieldNames string
	// expectedWarningOrUnchecked is a part of the warning or of the Unchecked entry. If it is empty, the input
	// is enforced: it must change the placements, and must not be reported.
	expectedWarningOrUnchecked string
	// objectListTemplate is a list of "Kind name fields", separated by semicolons, with the fields in
	// YAML. The case is run with <<x>> and <<x|y>> replaced by x, and then by y or nothing.
	// The nodes a and b, with 4 cpu each, and the pending pod p exist unless it lists them.
	objectListTemplate string
}

var substitutionPattern = regexp.MustCompile(`<<([^|>]*)\|?([^>]*)>>`)

func (c fieldCase) assertEnforcedOrReported(t *testing.T) {
	placements, reports := simulateObjects(t, substitutionPattern.ReplaceAllString(c.objectListTemplate, "$1"))
	basePlacements, baseReports := simulateObjects(t, substitutionPattern.ReplaceAllString(c.objectListTemplate, "$2"))
	if c.expectedWarningOrUnchecked == "" {
		assert.NotEqual(t, basePlacements, placements)
		assert.Empty(t, reports)
		return
	}
	assert.Contains(t, reports, c.expectedWarningOrUnchecked)
	assert.NotContains(t, baseReports, c.expectedWarningOrUnchecked)
}

// simulateObjects returns the node and victims of each pending pod, and all warnings and
// unchecked requirements.
func simulateObjects(t *testing.T, text string) (placements []string, warningsAndUnchecked string) {
	objects := parseObjectsWithDefaults(t, text)
	messages := ListUnsupportedFieldWarnings(objects)
	for _, result := range placeObjects(t, placement.Options{Preempt: true}, objects...) {
		require.NoError(t, result.Err)
		placements = append(placements, result.Pod.Name+" on "+result.Node)
		for _, victim := range result.Victims {
			placements = append(placements, "evicts "+victim.Name)
		}
		messages = append(messages, result.Unchecked...)
	}
	return placements, strings.Join(messages, "\n")
}

func parseObjectsWithDefaults(t *testing.T, text string) (objects []runtime.Object) {
	entries := strings.Split(text, ";")
	for _, defaultEntry := range []string{"Node a", "Node b", "Pod p"} {
		if !slices.ContainsFunc(entries, func(entry string) bool { return strings.HasPrefix(strings.TrimSpace(entry)+" ", defaultEntry+" ") }) {
			entries = append(entries, defaultEntry)
		}
	}
	for _, entry := range entries {
		words := strings.Fields(entry)
		obj := decodeObject(t, words[0], words[1], strings.Join(words[2:], " "))
		meta := obj.(metav1.Object)
		meta.SetName(words[1])
		if meta.GetUID() == "" {
			meta.SetUID(types.UID(words[1]))
		}
		isNamespaced := slices.Contains([]string{"Pod", "PodGroup", "ResourceClaim", "ResourceClaimTemplate", "PodDisruptionBudget"}, words[0])
		if isNamespaced && meta.GetNamespace() == "" {
			meta.SetNamespace("ns")
		}
		objects = append(objects, obj)
	}
	return objects
}

func decodeObject(t *testing.T, kind, name, fields string) runtime.Object {
	switch kind {
	case "Node":
		node := placetest.DecodeObject[corev1.Node](fields)
		metav1.SetMetaDataLabel(&node.ObjectMeta, "host", name)
		if node.Status.Allocatable == nil {
			node.Status.Allocatable = placetest.ParseResources("cpu=4,memory=4Gi,pods=10")
		}
		return node
	case "Pod":
		pod := placetest.DecodeObject[corev1.Pod](fields)
		if pod.Spec.Containers == nil {
			pod.Spec.Containers = []corev1.Container{{Name: "c"}}
		}
		return pod
	case "Namespace":
		return placetest.DecodeObject[corev1.Namespace](fields)
	case "PriorityClass":
		return placetest.DecodeObject[schedulingv1.PriorityClass](fields)
	case "PodGroup":
		return placetest.DecodeObject[schedulingv1beta1.PodGroup](fields)
	case "PodDisruptionBudget":
		return placetest.DecodeObject[policyv1.PodDisruptionBudget](fields)
	case "DeviceClass":
		return placetest.DecodeObject[resourceapi.DeviceClass](fields)
	case "ResourceSlice":
		return placetest.DecodeObject[resourceapi.ResourceSlice](fields)
	case "ResourceClaim":
		return placetest.DecodeObject[resourceapi.ResourceClaim](fields)
	case "ResourceClaimTemplate":
		return placetest.DecodeObject[resourceapi.ResourceClaimTemplate](fields)
	}
	t.Fatalf("unknown kind %q", kind)
	return nil
}
