package manifest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kallot/kallot/internal/placetest"
	"github.com/kallot/kallot/manifest"
)

func ExampleDecode() {
	objects, err := manifest.Decode("gpu.yaml", strings.NewReader(`
apiVersion: resource.k8s.io/v1beta1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, deviceClassName: gpu.example.com}
`))
	if err != nil {
		fmt.Println(err)
		return
	}
	for _, claim := range manifest.PendingClaims(objects) {
		request := claim.Spec.Devices.Requests[0].Exactly
		fmt.Println(claim.Namespace, claim.Name, request.AllocationMode, request.Count)
	}
	// Output: default one-gpu ExactCount 1
}

func decodeText(t *testing.T, text string) []runtime.Object {
	t.Helper()
	objects, err := manifest.Decode("in.yaml", strings.NewReader(text))
	require.NoError(t, err)
	return objects
}

func getNames(objects []runtime.Object) (names []string) {
	for _, obj := range objects {
		names = append(names, obj.(metav1.Object).GetName())
	}
	return names
}

func newNodeYAML(name string) string {
	return "apiVersion: v1\nkind: Node\nmetadata:\n  name: " + name + "\n"
}

const (
	nodeAYAML     = "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels:\n    zone: é\nstatus:\n  capacity:\n    cpu: \"1.5\"\n    pods: \"110\"\n"
	nodeBYAML     = "apiVersion: v1\nkind: Node\nmetadata:\n  name: b\n  labels:\n    zone: é\n"
	canonicalYAML = nodeAYAML + "---\n" + nodeBYAML

	nodeAJSON = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "labels": {"zone": "\u00e9"}}, "status": {"capacity": {"cpu": 1.5, "pods": 110}}}`
	nodeBJSON = `{"metadata": {"name": "b", "labels": {"zone": "é"}}, "\u006bind": "Node", "apiVersion": "v1"}`
)

// formatListItem makes an entry of a block sequence.
func formatListItem(indent, object string) string {
	return indent + "- " + strings.ReplaceAll(strings.TrimSpace(object), "\n", "\n  "+indent) + "\n"
}

func encodeUTF16(order unicode.Endianness, text string) string {
	encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	return encoded
}

// getEquivalentEncodings returns, by name, other encodings of the objects of canonicalYAML.
func getEquivalentEncodings() map[string]string {
	const listHeader = "apiVersion: v1\nkind: List\n"
	typeMetaRemover := strings.NewReplacer("apiVersion: v1\nkind: Node\n", "")
	dump := "apiVersion: v1\nitems:\n" + formatListItem("", nodeAYAML) + formatListItem("", nodeBYAML) + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	return map[string]string{
		"CRLF":             strings.ReplaceAll(canonicalYAML, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(canonicalYAML, "\n", "\r"),
		"byte-order marks": "\ufeff" + nodeAYAML + "---\n\ufeff" + nodeBYAML,
		"PowerShell":       encodeUTF16(unicode.LittleEndian, strings.ReplaceAll(dump, "\n", "\r\n")),
		"UTF-16BE JSON":    encodeUTF16(unicode.BigEndian, nodeAJSON+nodeBJSON),
		"empty documents":  "# top\n---\n---\n" + nodeAYAML + "--- # b\n# nothing\n---\nnull\n---\n" + nodeBYAML + "...\n---",
		"directive":        "%YAML 1.2\n---\n" + canonicalYAML,
		"unquoted numbers": strings.ReplaceAll(canonicalYAML, `"`, ""),
		"other notations":  strings.NewReplacer(`"110"`, "0x6e", `"1.5"`, "+1.50").Replace(canonicalYAML),
		"other kinds": "apiVersion: apps/v1\nkind: DaemonSet\nspec: {a: 1, a: 2}\n---\n" + canonicalYAML +
			"---\n{apiVersion: serving.knative.dev/v1, kind: Service}\n---\n{apiVersion: v1, kind: ConfigMap}\n---\n{apiVersion: v1, kind: Policy}\n---\n{apiVersion: x.io/v1, kind: AllowList, spec: 1}",
		"repeated":        canonicalYAML + "---\n" + nodeAYAML,
		"kubectl dump":    dump,
		"indented List":   listHeader + "items:\n# first\n" + formatListItem("  ", nodeAYAML) + "\n# second\n" + formatListItem("  ", nodeBYAML),
		"typed List":      "apiVersion: v1\nkind: NodeList\nitems:\n" + formatListItem("", typeMetaRemover.Replace(nodeAYAML)) + formatListItem("", typeMetaRemover.Replace(nodeBYAML)),
		"empty Lists":     listHeader + "items: []\n---\n" + listHeader + "items:\n---\n" + canonicalYAML,
		"List in a List":  listHeader + "items:\n" + formatListItem("", dump),
		"JSON List":       `{"apiVersion":"v1","items":[` + nodeAJSON + ",\n" + nodeBJSON + `],"kind":"List"}`,
		"JSON stream":     nodeAJSON + "\n" + nodeBJSON + "\n",
		"JSON with ---":   nodeAJSON + "\n--- " + nodeBJSON,
		"items in quotes": listHeader + "metadata: {continue: \"\nitems:\n- {apiVersion: v1, kind: Node, metadata: {name: c}}\nx\"}\nitems:\n---\n" + canonicalYAML,
		"anchors across items": listHeader + `items:
- &a
  apiVersion: v1
  kind: Node
  metadata: &meta {name: a, labels: &labels {zone: é}}
  status: {capacity: {cpu: 1500m, pods: 110}}
- status: {}
  <<: [{metadata: {<<: *meta, name: b, labels: *labels}}, *a]
`,
	}
}

func TestEquivalentEncodingsDecodeIdentically(t *testing.T) {
	expected := decodeText(t, canonicalYAML)
	require.Equal(t, []string{"a", "b"}, getNames(expected))
	for name, text := range getEquivalentEncodings() {
		t.Run(name, func(t *testing.T) { requireSameObjects(t, expected, decodeText(t, text)) })
	}
}

func TestFilesDirectoriesAndStdin(t *testing.T) {
	dir := t.TempDir()
	for path, text := range map[string]string{
		"in/2.yml": newNodeYAML("two"), "in/1.YAML": newNodeYAML("one"), "in/sub/3.json": nodeBJSON, "last.txt": newNodeYAML("last"),
		"in/README.md": "not: [yaml", "in/.hidden.yaml": "[", "in/.git/x.yaml": "[", "empty/README.md": "",
	} {
		path = filepath.Join(dir, path)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	t.Chdir(dir)
	require.NoError(t, os.Symlink("in", "link"))

	objects, err := manifest.Loader{Stdin: strings.NewReader(newNodeYAML("piped"))}.Load("link", "-", "last.txt")
	require.NoError(t, err)
	require.Equal(t, []string{"one", "two", "b", "piped", "last"}, getNames(objects))

	_, err = manifest.Load("empty")
	require.ErrorContains(t, err, "empty: the directory has no .yaml")
	_, err = manifest.Load("absent.yaml")
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestParallelDecodingPreservesOrder(t *testing.T) {
	var expected []string
	text := "apiVersion: v1\nkind: List\nitems:\n"
	for i := range 300 {
		expected = append(expected, fmt.Sprint("node-", i))
		text += formatListItem("", newNodeYAML(expected[i]))
	}
	require.Equal(t, expected, getNames(decodeText(t, text)))

	_, err := manifest.Decode("in", strings.NewReader(strings.ReplaceAll(text, "7\n", "7\n    nom: x\n")))
	require.ErrorContains(t, err, `in:32: Node "node-7"`)
}

func TestOnUnknown(t *testing.T) {
	var warnings []string
	loader := manifest.Loader{OnUnknown: func(err error) { warnings = append(warnings, err.Error()) }}
	objects, err := loader.Decode("in", strings.NewReader(nodeAYAML+"  future: 1\n---\n"+nodeBYAML+"---\n{apiVersion: v1, kind: Future}"))
	require.NoError(t, err)
	requireSameObjects(t, decodeText(t, canonicalYAML), objects)
	require.Equal(t, []string{
		`in:1: Node "a": unknown field "status.future": ` + manifest.ErrUnknown.Error(),
		`in:20: Future: unknown kind in v1: ` + manifest.ErrUnknown.Error(),
	}, warnings)
}

func TestNodesPendingClaimsAndClasses(t *testing.T) {
	const documentHeader = "---\napiVersion: resource.k8s.io/v1\n"
	const pool = "driver: d, pool: {name: p, resourceSliceCount: 3}"
	objects := decodeText(t, documentHeader+"kind: ResourceSlice\nmetadata: {name: s1}\nspec: {nodeName: z, "+pool+"}\n"+
		documentHeader+"kind: ResourceSlice\nmetadata: {name: s2}\nspec: {devices: [{name: d1, nodeName: x}, {name: d2, nodeName: z}], "+pool+"}\n"+
		documentHeader+"kind: ResourceSlice\nmetadata: {name: s3}\nspec: {allNodes: true, "+pool+"}\n"+
		documentHeader+"kind: ResourceClaimTemplate\nmetadata: {name: t, namespace: ns}\nspec: {metadata: {labels: {a: b}}}\n"+
		documentHeader+"kind: ResourceClaim\nmetadata: {name: allocated}\nstatus: {allocation: {}}\n"+
		documentHeader+"kind: ResourceClaim\nmetadata: {name: c}\n"+
		documentHeader+"kind: DeviceClass\nmetadata: {name: nic}\n"+documentHeader+"kind: DeviceClass\nmetadata: {name: gpu}\n")

	require.Equal(t, []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "z"}}, {ObjectMeta: metav1.ObjectMeta{Name: "x"}}}, manifest.Nodes(objects))
	explicitNodes := decodeText(t, nodeBYAML)
	require.Equal(t, manifest.Of[*corev1.Node](explicitNodes), manifest.Nodes(append(objects, explicitNodes...)))

	claims := manifest.PendingClaims(objects)
	require.Len(t, claims, 2)
	require.Equal(t, metav1.ObjectMeta{Name: "t", Namespace: "ns", Labels: map[string]string{"a": "b"}}, claims[0].ObjectMeta)
	require.Same(t, objects[5], claims[1])

	classes := manifest.Classes(objects)
	list, err := classes.List()
	require.NoError(t, err)
	require.Equal(t, []string{"gpu", "nic"}, []string{list[0].Name, list[1].Name})
	nic, err := classes.Get("nic")
	require.NoError(t, err)
	require.Same(t, list[1], nic)
	_, err = classes.Get("tpu")
	require.True(t, apierrors.IsNotFound(err))
}

func TestNewestTimestamp(t *testing.T) {
	newest := manifest.NewestTimestamp([]runtime.Object{
		placetest.DecodeObject[corev1.Pod](`metadata: {creationTimestamp: "2026-01-01T00:00:00Z", deletionTimestamp: "2026-03-01T00:00:00Z"}`),
		placetest.DecodeObject[corev1.Node](`status: {conditions: [{lastHeartbeatTime: "2026-02-01T00:00:00Z"}]}`),
		nil,
	})
	require.Equal(t, "2026-02-01T00:00:00Z", newest.UTC().Format(time.RFC3339))
}

// The gang ledger distinguishes the two API groups of PodGroup, and one takes precedence.
func TestAPodGroupKeepsItsAPIGroup(t *testing.T) {
	const documentSuffix = "/v1alpha1, kind: PodGroup, metadata: {name: a}}\n"
	objects := decodeText(t, "{apiVersion: scheduling.x-k8s.io"+documentSuffix+"---\n{apiVersion: scheduling.sigs.k8s.io"+documentSuffix)
	require.Len(t, objects, 2)
	require.Equal(t, "scheduling.x-k8s.io", objects[0].GetObjectKind().GroupVersionKind().Group)
}

// An ElasticQuota of scheduler-plugins has other semantics than one of Koordinator.
func TestAnElasticQuotaKeepsItsAPIGroup(t *testing.T) {
	objects := decodeText(t, "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, metadata: {name: a}}")
	require.Equal(t, "scheduling.x-k8s.io", objects[0].GetObjectKind().GroupVersionKind().Group)
}
