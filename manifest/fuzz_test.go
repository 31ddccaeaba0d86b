package manifest_test

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/kallot/kallot/manifest"
)

// FuzzDecode checks that any input gives an error that names the file, or
// objects that are unchanged by encoding and decoding again.
func FuzzDecode(f *testing.F) {
	for _, text := range getEquivalentEncodings() {
		f.Add(text)
	}
	for text := range getExpectedErrorsByInput() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		objects, err := manifest.Decode("in", strings.NewReader(text))
		if err != nil {
			require.Regexp(t, "^in:", err.Error())
			return
		}
		var encoded bytes.Buffer
		for _, obj := range objects {
			require.NoError(t, json.NewEncoder(&encoded).Encode(obj))
		}
		requireSameObjects(t, objects, decodeText(t, encoded.String()))
	})
}

// FuzzKubectlYAMLRoundTrip checks that any text survives the YAML that kubectl writes, where it
// may look like a number, a document marker or an item of the List.
func FuzzKubectlYAMLRoundTrip(f *testing.F) {
	for _, seed := range []string{"", "yes", "1e3", "0x10", "~", "2027-01-02", "a\n---\nb\n", "\nitems:\n- a\n\n# b\n\n", ` "\ `, "\t\x00é😀", strings.Repeat("- a # b ", 40)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		newNamedNode := func(name string) *corev1.Node {
			return &corev1.Node{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
				ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"a": text}},
			}
		}
		dump, err := yaml.Marshal(corev1.NodeList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, Items: []corev1.Node{*newNamedNode("a"), *newNamedNode("b")}})
		var expected corev1.NodeList
		if err != nil || yaml.Unmarshal(dump, &expected) != nil {
			t.Skip("kubectl cannot write and read this text")
		}
		requireSameObjects(t, []runtime.Object{&expected.Items[0], &expected.Items[1]}, decodeText(t, string(dump)))
	})
}
