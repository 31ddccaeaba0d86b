package document

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"sigs.k8s.io/yaml"
)

const blockYAMLSample = `# comment
apiVersion: v1
metadata:
  annotations:
    a.b/c: |
      {"x": 1}
      # text

    folded: one two
      three
    quoted: "a b"
  creationTimestamp: null
spec:
  containers:
  - args:
    - --flag=1
    - http://a:1/b
    - "80"
    ports:
      - port: 80
        on: yes
    resources: {}
  - name: 1.5
  empty:
  size: 80Gi
`

var syntaxFragments = []string{
	" ", "  ", "\n", "\r\n", "\r", "\t", "- ", "-", ": ", ":", "#", " #", "\"", "'", "\\", "|", "|+", ">-", "&a ", "*a", "!!str ", "? ", "<<: ",
	"{", "}", "[", "]", ",", "~", "0", "0x1f", "1e3", "1_0", "2027-01-02", "No", "NULL", "null", "é", "\n...\n", "%", "@", "k: v\n", `"items"`,
}

// mutateText returns text with up to three insertions, deletions or replaced line ends.
func mutateText(rng *rand.Rand, text string) string {
	for range 1 + rng.IntN(3) {
		offset, fragment := rng.IntN(len(text)), syntaxFragments[rng.IntN(len(syntaxFragments))]
		switch rng.IntN(3) {
		case 0:
			text = text[:offset] + fragment + text[offset:]
		case 1:
			text = text[:offset] + text[min(offset+1+rng.IntN(3), len(text)):]
		default:
			offset += strings.IndexByte(text[offset:], ' ') + 1
			text = text[:offset] + fragment + text[offset+max(strings.IndexByte(text[offset:], '\n'), 0):]
		}
	}
	return text
}

// requireParserResultIfConverted reports whether convertBlockMapping accepts text, and if so requires
// the parser's result.
func requireParserResultIfConverted(t *testing.T, text string, isSequenceEntry bool) bool {
	actual, leadingLineCount, ok := convertBlockMapping([]byte(text), isSequenceEntry)
	if ok {
		expected, err := new(Reader).convertChunkWithYAMLParser(textChunk{text: []byte(text)}, isSequenceEntry)
		require.NoError(t, err, "%q", text)
		require.Len(t, expected, 1, "%q", text)
		require.Equal(t, string(expected[0].json), string(actual), "%q", text)
		require.Equal(t, expected[0].position.line, leadingLineCount, "%q", text)
	}
	return ok
}

func TestBlockConverterMatchesParser(t *testing.T) {
	sequenceEntrySample := "- " + strings.ReplaceAll(strings.TrimPrefix(blockYAMLSample, "# comment\n"), "\n", "\n  ")
	require.True(t, requireParserResultIfConverted(t, blockYAMLSample, false))
	require.True(t, requireParserResultIfConverted(t, sequenceEntrySample, true))
	rng, acceptedCount := rand.New(rand.NewPCG(1, 2)), 0
	for i := range 6000 {
		if requireParserResultIfConverted(t, mutateText(rng, []string{blockYAMLSample, sequenceEntrySample}[i%2]), i%2 == 1) {
			acceptedCount++
		}
	}
	require.Greater(t, acceptedCount, 1000)
}

func FuzzBlockConverter(f *testing.F) {
	f.Add(blockYAMLSample, false)
	f.Add("- a:\n  - b: 'c'\n", true)
	f.Fuzz(func(t *testing.T, text string, isSequenceEntry bool) {
		requireParserResultIfConverted(t, text, isSequenceEntry)
	})
}

const jsonListSample = `{"apiVersion": "v1", "items": [
    {"kind": "A", "a": ["\"]", 1.5e3, true]},
    {"kind": "B\\", "items": []}
  ], "kind": "List", "metadata": {}}
{"items": [1], "kind": "C", "apiVersion": "a/v1"}`

// compareWithJSONDecoder requires that readJSONDocuments finds the values that
// encoding/json finds, and rejects text if encoding/json does.
func compareWithJSONDecoder(t *testing.T, text string) {
	documents, err := new(Reader).readJSONDocuments([]byte(text))
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for i := 0; decoder.More() || strings.Trim(text[decoder.InputOffset():], " \t\r\n") != ""; i++ {
		var expected any
		if decoder.Decode(&expected) != nil {
			require.Error(t, err, "%q", text)
			return
		}
		if _, isObject := expected.(map[string]any); err != nil && !isObject {
			return // rejected in any case, since it is not an object
		}
		if err == nil {
			require.Equal(t, expected, decodeDocument(t, documents[i]), "%q", text)
		}
	}
	if err != nil {
		require.ErrorIs(t, err, ErrLimit, "%q", text)
	}
}

func decodeDocument(t *testing.T, document jsonDocument) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(document.json))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value))
	var items []any
	for _, item := range document.detachedListItems {
		items = append(items, decodeDocument(t, item))
	}
	if items != nil {
		value.(map[string]any)["items"] = items
	}
	return value
}

func TestJSONSplittingMatchesDecoder(t *testing.T) {
	compareWithJSONDecoder(t, jsonListSample)
	rng := rand.New(rand.NewPCG(3, 4))
	for range 6000 {
		compareWithJSONDecoder(t, mutateText(rng, jsonListSample))
	}
}

// The cursor reads eight bytes at a time, so the random lengths put each escape and
// bracket at every offset in a word.
func TestCursorFindsEndOfValue(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	var generateValue func(maxDepth int) (text string, depth int)
	generateValue = func(maxDepth int) (text string, depth int) {
		if maxDepth == 0 || rng.IntN(4) == 0 {
			for range rng.IntN(8) {
				text += []string{`\"`, `\\`, `\u005c`, "{", "}", "[", "]", "a", "é"}[rng.IntN(9)]
			}
			return `"` + text + `"`, 0
		}
		var members []string
		isObject := rng.IntN(2) == 0
		for range rng.IntN(4) {
			member, memberDepth := generateValue(maxDepth - 1)
			members = append(members, map[bool]string{true: `"":`}[isObject]+member)
			depth = max(depth, memberDepth)
		}
		return fmt.Sprintf(map[bool]string{true: "{%s}", false: "[%s]"}[isObject], strings.Join(members, ",")), depth + 1
	}
	for range 20000 {
		value, depth := generateValue(5)
		require.True(t, json.Valid([]byte(value)), value)
		suffix, _ := generateValue(1)
		cursor := jsonCursor{text: []byte(value + []string{"", "]}", suffix}[rng.IntN(3)])}
		require.Equal(t, value, string(cursor.readValue()))
		require.GreaterOrEqual(t, cursor.seenDepthUpperBound, depth, value)
	}
}

func FuzzJSONSplitting(f *testing.F) {
	f.Add(jsonListSample)
	f.Fuzz(compareWithJSONDecoder)
}

func TestIndentationIsKeptAfterDocumentMarker(t *testing.T) {
	const blockYAML = "---\na:\n  \"b\": |\n    {\n      }\n"
	for splitOffset := 12; splitOffset < 30; splitOffset++ {
		text := "{\n  \"a\": \"  \"\n}\n" + blockYAML
		actual, err := io.ReadAll(&jsonIndentationStripper{source: io.MultiReader(strings.NewReader(text[:splitOffset]), strings.NewReader(text[splitOffset:]))})
		require.NoError(t, err)
		require.Equal(t, "{\n\"a\": \"  \"\n}\n"+blockYAML, string(actual))
	}
}

func TestDecodeInspectedMatchesStrictDecoder(t *testing.T) {
	sharedCache := new(SharedValueCache)
	values := []string{`null`, `1`, `1.0`, `1e2`, `-0`, `99999999999`, `"1"`, `"\ud800"`, `"2027-01-02T03:04:05Z"`, `true`, `[]`, `[null]`, `{}`, `{"a": null}`, `{"a": "1"}`, `{"a": "1", "a": "2"}`,
		`{"name": "a", "name": null}`, `{"x": {"a": 1, "a": 2}}`}
	for template, goType := range map[string]reflect.Type{
		`{"Kind": 1, "metadata": {"name": %s}}`:                                    reflect.TypeFor[corev1.Pod](),
		`{"metadata": {"labels": %s}}`:                                             reflect.TypeFor[corev1.Pod](),
		`{"metadata": {"creationTimestamp": %s}}`:                                  reflect.TypeFor[corev1.Pod](),
		`{"metadata": {"managedFields": [{"fieldsV1": %s}]}}`:                      reflect.TypeFor[corev1.Pod](),
		`{"spec": {"priority": %s}}`:                                               reflect.TypeFor[corev1.Pod](),
		`{"spec": {"overhead": {"cpu": %s}}}`:                                      reflect.TypeFor[corev1.Pod](),
		`{"spec": {"volumes": %s}}`:                                                reflect.TypeFor[corev1.Pod](),
		`{"spec": {"volumes": [{"emptyDir": %s}], "unknown": %[1]s}}`:              reflect.TypeFor[corev1.Pod](),
		`{"spec": {"containers": [{"livenessProbe": {"httpGet": {"port": %s}}}]}}`: reflect.TypeFor[corev1.Pod](),
		`{"spec": {"devices": {"config": [{"opaque": {"parameters": %s}}]}}}`:      reflect.TypeFor[resourceapi.ResourceClaim](),
		`{"spec": {"hostNetwork": %s}}`:                                            reflect.TypeFor[corev1.Pod](),
		`{"spec": {"runtimeClassName": %s}}`:                                       reflect.TypeFor[corev1.Pod](),
		`{"spec": {"overhead": %s, "nodeSelector": %[1]s}}`:                        reflect.TypeFor[corev1.Pod](),
		`{"metadata": %s}`:                                                         reflect.TypeFor[corev1.Pod](),
		`{"kind": %s, "children": [{"children": [{}]}, {}]}`:                       reflect.TypeFor[recursiveStruct](),
		`{"any": %s}`: reflect.TypeFor[recursiveStruct](),
	} {
		for _, value := range values {
			data := fmt.Appendf(nil, template, value)
			for _, cache := range []*SharedValueCache{nil, sharedCache, sharedCache} {
				expected, actual := reflect.New(goType).Interface(), reflect.New(goType).Interface()
				require.Equal(t, fmt.Sprint(decodeWithAPIServerDecoder(data, expected)), fmt.Sprint(DecodeInspected(data, actual, cache)), "%s", data)
				require.Equal(t, expected, actual, "%s", data)
			}
		}
	}
}

func TestSchemaDecoderDecodesPodWithoutFallback(t *testing.T) {
	data, err := yaml.YAMLToJSON([]byte(`{kind: Pod, metadata: {name: "a\n", labels: {a: b, c: b}, creationTimestamp: "2027-01-02T03:04:05Z"}, spec: {priority: -1,
		containers: [{name: a, args: [], resources: {requests: {cpu: 1, memory: 1Gi}}}, {name: b, stdin: true}], volumes: [{name: v, emptyDir: {}}]}}`))
	require.NoError(t, err)
	for range 2 { // The second run reuses the buffers.
		var expected, actual corev1.Pod
		require.NoError(t, decodeWithAPIServerDecoder(data, &expected))
		require.True(t, tryDecodeBySchema(data, &actual, nil))
		require.Equal(t, expected, actual)
	}
}
