package gangspec

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/gang/networktopology"
)

// FuzzTopologyAnnotations checks that an error names its annotation, and that an accepted
// value meets the rules that the compiler relies on.
func FuzzTopologyAnnotations(f *testing.F) {
	f.Add(`{"gatherStrategy":[{"layer":"Block","strategy":"MustGather","podCountMultiple":4}]}`, "", "", "")
	f.Add(`[{"topology":"block","size":8},{"topology":"rack","size":"4"}]`, "", "", "true")
	f.Add(`[{"topology":"block","size":0}]`, "", "", "")
	f.Add(`{"gatherStrategy":[{"layer":"Block","podCountMultiple":-1}]} x`, "", "", "no")
	f.Add("", "rack", "2", "")
	f.Fuzz(func(t *testing.T, jsonAnnotationValue, sliceLevel, sliceSize, unconstrained string) {
		spec, err := parseNetworkTopologySpec("pod", &metav1.ObjectMeta{Namespace: "ns", Name: "p", Annotations: map[string]string{networktopology.AnnotationSpec: jsonAnnotationValue}})
		if err != nil {
			require.ErrorContains(t, err, "pod ns/p: metadata.annotations["+networktopology.AnnotationSpec+"]")
		} else if spec != nil {
			require.True(t, json.Valid([]byte(jsonAnnotationValue)))
			for _, rule := range spec.LayerConstraints {
				require.NotEmpty(t, rule.Layer)
				require.GreaterOrEqual(t, rule.PodCountMultiple, int32(0))
			}
		}

		request, err := podSetAnnotations{unconstrained: unconstrained, sliceLevel: sliceLevel, sliceSize: sliceSize, sliceConstraints: jsonAnnotationValue}.parseRequest()
		if err != nil {
			require.ErrorContains(t, err, "metadata.annotations[kueue.x-k8s.io/podset-")
			return
		}
		require.LessOrEqual(t, len(request.slices), maxPodSetSliceConstraints)
		for i, slice := range request.slices {
			require.NotEmpty(t, slice.levelName)
			require.Positive(t, slice.size)
			require.Zero(t, request.slices[max(i-1, 0)].size%slice.size)
		}
	})
}
