package benchmarks

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/benchmarks/workload"
	"github.com/kallot/kallot/manifest"
)

// BenchmarkManifestDump reads what "kubectl get resourceslices -o FORMAT" prints
// for nodes of 8 GPUs and 8 NICs. impl=upstream is apimachinery's strict decoder.
func BenchmarkManifestDump(b *testing.B) {
	impls := []struct {
		name   string
		decode func(string, io.Reader) ([]runtime.Object, error)
	}{{"kallot", manifest.Decode}, {"upstream", newUpstreamManifestDecoder(b)}}

	for _, format := range []string{"yaml", "json"} {
		for _, nodeCount := range []int{5, 50, 500} {
			b.Run(fmt.Sprintf("format=%s/nodes=%d", format, nodeCount), func(b *testing.B) {
				slices := workload.NewCluster(nodeCount, workload.GPUs(8), workload.NICs(8)).Slices
				dump := encodeSliceDump(b, slices, format)
				for _, impl := range impls {
					b.Run("impl="+impl.name, func(b *testing.B) {
						var objects []runtime.Object
						var err error
						b.SetBytes(int64(len(dump)))
						b.ReportAllocs()
						seconds := measureCPUSeconds(b, func() {
							for b.Loop() {
								objects, err = impl.decode("dump", bytes.NewReader(dump))
							}
						})
						b.ReportMetric(1e9*seconds/float64(b.N), "cpu-ns/op")
						require.NoError(b, err)
						require.True(b, equality.Semantic.DeepEqual(slices, manifest.Of[*resourceapi.ResourceSlice](objects)))
					})
				}
			})
		}
	}
}

func encodeSliceDump(b *testing.B, slices []*resourceapi.ResourceSlice, format string) []byte {
	for _, slice := range slices {
		slice.SetGroupVersionKind(resourceapi.SchemeGroupVersion.WithKind("ResourceSlice"))
	}
	list := map[string]any{"apiVersion": "v1", "kind": "List", "items": slices}
	dump, err := json.MarshalIndent(list, "", "    ")
	if format == "yaml" {
		dump, err = yaml.Marshal(list)
	}
	require.NoError(b, err)
	return dump
}

func newUpstreamManifestDecoder(b *testing.B) func(string, io.Reader) ([]runtime.Object, error) {
	scheme := runtime.NewScheme()
	require.NoError(b, errors.Join(corev1.AddToScheme(scheme), resourceapi.AddToScheme(scheme)))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	return func(_ string, r io.Reader) (objects []runtime.Object, err error) {
		var list corev1.List
		if err := utilyaml.NewYAMLOrJSONDecoder(r, 4096).Decode(&list); err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			obj, _, err := decoder.Decode(item.Raw, nil, nil)
			if err != nil {
				return nil, err
			}
			objects = append(objects, obj)
		}
		return objects, nil
	}
}
