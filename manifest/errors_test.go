package manifest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kallot/kallot/internal/document"
	"github.com/kallot/kallot/manifest"
)

// getExpectedErrorsByInput maps each text to part of its error.
func getExpectedErrorsByInput() map[string]string {
	const (
		resourceV1Header = "apiVersion: resource.k8s.io/v1\nmetadata: {name: x}\n"
		claimPrefix      = resourceV1Header + "kind: ResourceClaim\nspec:\n  devices:\n    "
		slicePrefix      = resourceV1Header + "kind: ResourceSlice\nspec:\n  driver: d\n  pool: {name: p, resourceSliceCount: 1}\n  devices:\n  - name: a\n  - name: b\n    "
		listHeader       = "apiVersion: v1\nkind: List\nitems:\n"
	)
	newExactRequestClaim := func(fields string) string {
		return claimPrefix + "requests: [{name: r, exactly: {deviceClassName: c, " + fields + "}}]"
	}
	return map[string]string{
		// Not YAML, not JSON or not an object.
		nodeAYAML + "---\n" + newNodeYAML("b") + "\tlabels: {}":          "invalid YAML: found a tab character that violates indentation (YAML is indented with spaces",
		listHeader + formatListItem("", nodeAYAML) + "- a: b\n  c: d: e": "in:15: invalid YAML: mapping values are not allowed",
		"{\"kind\": \"Node\",\n\"metadata\": {\n":                        "in:2: invalid JSON: unexpected end",
		newNodeYAML("a") + "# caf\xe9":                                   "in:5: encoding: invalid UTF-8; save the file as UTF-8",
		"k\x00i\x00n\x00d\x00":                                           "save the file as UTF-8",
		newNodeYAML("{{ .Values.name }}"):                                "the key on line 4 is not a string: is this a template",
		"```yaml\n" + nodeAYAML + "```":                                  "remove the ``` lines",
		newNodeYAML("a") + "spec:\u00a0{}\nstatus: {}":                   "no-break spaces",
		newNodeYAML("*name"):                                             "unknown anchor 'name'",
		"NAME  STATUS\na  Ready":                                         "in:1: got a string, expected a Kubernetes object",
		"// comment\n{\n\"kind\": \"Node\"}":                             "a comment starts with #, not //",
		"[" + nodeAJSON + "]":                                            "got a list, expected a Kubernetes object",
		nodeAYAML + nodeBYAML:                                            `in:1: duplicate field "apiVersion": is a "---" missing`,
		newNodeYAML("a") + "spec: {<<: 1}":                               `"<<" merges only mappings, but the value on line 5 is "1"`,

		// Types.
		"apiVersion: v1\nitems:\n" + formatListItem("", nodeAYAML): "kind is missing",
		"kind: Node\nmetadata: {name: a}":                          `Node "a": apiVersion is missing`,
		"{apiVersion: v1, kind: node}":                             "kind: write it as Node",
		"{apiVersion: batch/v1, kind: ' Job '}":                    "kind: write it as Job",
		"{apiVersion: apps/v1, kind: Deployment.}":                 "kind: write it as Deployment",
		"{apiVersion: v1, kind: DeviceClass}":                      `apiVersion "v1" is not supported; use resource.k8s.io/v1 or`,
		"{apiVersion: resources.k8s.io/v1, kind: DeviceClass}":     "is not supported",
		"{apiVersion: resource.k8s.io/v2, kind: ResourceSlice}":    "is not supported",
		resourceV1Header + "kind: ResourceClaims":                  `ResourceClaims "x": unknown kind`,
		"{apiVersion: v1, kind: List, item: []}":                   `List: unknown field "item"`,
		listHeader + "  a: b":                                      "items: got a mapping, expected a list",
		listHeader + formatListItem("", nodeAYAML) + "-\n":         "got null, expected a Kubernetes object",

		// Fields.
		listHeader + formatListItem("", nodeAYAML) + formatListItem("", nodeBYAML+"  nom: c"): `in:14: Node "b": unknown field "metadata.nom"`,
		`{"apiVersion":"v1","kind":"NodeList","items":[` + nodeAJSON + `,{"spec":{}}]}`:       `in:1 items[1]: Node: metadata.name: Required value`,
		nodeAYAML + "    cpu: 3":                                                               `duplicate field "status.capacity.cpu"`,
		nodeAYAML + "    memory: 4GB":                                                          `status.capacity[memory]: invalid value "4GB": quantities must match`,
		nodeAYAML + "    memory: -1":                                                           "status.capacity[memory]: Invalid value",
		newNodeYAML("a") + "  creationTimestamp: today":                                        `metadata.creationTimestamp: invalid value "today"`,
		newNodeYAML("a") + "  labels: {gpu: yes}":                                              "metadata.labels[gpu]: got a boolean, expected a string; put it in quotes",
		newNodeYAML("a") + "spec: {taints: [{key: k, effect: noschedule}]}":                    "spec.taints[0].effect: Unsupported value",
		nodeAYAML + "---\n" + newNodeYAML("a"):                                                 `in:12: Node "a": differs from the object of the same name at in:1`,
		slicePrefix + "attributes: {driver: {version: 1.10}}":                                  `ResourceSlice "x": spec.devices[1].attributes[driver].version: got a number, expected a string`,
		slicePrefix + "attributes: {model: {string: }}":                                        "spec.devices[1].attributes[model]: Required value: exactly one of",
		slicePrefix + "taints: [{key: k}]":                                                     "spec.devices[1].taints[0].effect: Required value",
		resourceV1Header + "kind: ResourceSlice\nspec: {driver: d, pool: {name: p}}":           "spec.pool.resourceSliceCount: Required value",
		newExactRequestClaim(`count: "2"`):                                                     `requests[0].exactly.count: got a string, expected an integer without quotes, not "2"`,
		newExactRequestClaim("count: 99999999999999999999"):                                    "expected an integer of at most 64 bits, not 99999999999999999999",
		newExactRequestClaim("count: true"):                                                    "count: got a boolean, expected an integer",
		newExactRequestClaim("count: 1.5"):                                                     "count: got a number, expected an integer without a decimal point or an exponent, not 1.5",
		newExactRequestClaim("count: -1"):                                                      "count: Invalid value: -1",
		newExactRequestClaim("allocationMode: All, count: 2"):                                  "must be unset",
		newExactRequestClaim("allocationMode: all"):                                            `allocationMode: Unsupported value: "all"`,
		newExactRequestClaim("selectors: [{cel: }]"):                                           "selectors[0].cel.expression: Required value",
		newExactRequestClaim("selectors: [{cel: , expression: 'true'}]"):                       `unknown field "spec.devices.requests[0].exactly.selectors[0].expression"`,
		newExactRequestClaim("tolerations: [{operator: exists}]"):                              "tolerations[0].operator: Unsupported value",
		newExactRequestClaim("") + "\n    constraints: [{requests: [q], matchAttribute: a/b}]": `constraints[0].requests[0]: Invalid value: "q"`,
		newExactRequestClaim("") + "\n    constraints: [{requests: [r]}]":                      "constraints[0]: Required value",
		claimPrefix + "requests: [{name: r, deviceClassName: c}]":                              `unknown field "spec.devices.requests[0].deviceClassName"`,
		claimPrefix + "requests: [{name: r}]":                                                  `exactly one of "exactly" and "firstAvailable"`,
		claimPrefix + "requests: [{name: r, firstAvailable: [{name: a}]}]":                     "firstAvailable[0].deviceClassName: Required value",
		claimPrefix + "requests: [&r {name: r, exactly: {deviceClassName: c}}, *r]":            `requests[1].name: Duplicate value`,
		strings.Replace(claimPrefix, "/v1", "/v1beta1", 1) + "requests: [{name: r, count: 2}]": "after conversion to v1: spec.devices.requests[0].exactly.deviceClassName",
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, expected := range getExpectedErrorsByInput() {
		objects, err := manifest.Decode("in", strings.NewReader(text))
		assert.ErrorContains(t, err, expected, text)
		assert.Nil(t, objects)
	}
}

// newExponentialAliasYAML returns YAML in which each of 30 anchors uses the one before twice.
func newExponentialAliasYAML(firstAnchorValue, anchorValueFormat string) string {
	text := "a0: &a0 " + firstAnchorValue + "\n"
	for i := range 30 {
		text += fmt.Sprintf("a%d: &a%[1]d "+anchorValueFormat+"\n", i+1, i)
	}
	return text
}

// newPodJSON returns a pod whose containers are count copies of container.
func newPodJSON(container string, count int) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [` +
		strings.Repeat(container+",", count-1) + container + "]}}"
}

func TestInputSizeLimits(t *testing.T) {
	formatNestedList := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	stringOfMaxObjectSize := strings.Repeat("x", document.MaxObjectBytes)
	const skippedKindPrefix = `{"apiVersion": "a/v1", "kind": "A", "spec": `
	for name, test := range map[string]struct{ text, expected string }{
		"JSON nesting":      {skippedKindPrefix + formatNestedList(document.MaxDepth) + "}", "nesting"},
		"YAML nesting":      {"--- " + skippedKindPrefix + formatNestedList(document.MaxDepth) + "}", "nesting"},
		"deep YAML nesting": {formatNestedList(1 << 20), "nesting"},
		"alias cycle":       {"a: &a [*a]", "nesting"},
		"merge cycle":       {"a: &a {<<: *a}", "nesting"},
		"many aliases":      {newExponentialAliasYAML("x", "[*a%[2]d, *a%[2]d]"), "aliases"},
		"many merges":       {newExponentialAliasYAML("{}", "{<<: [*a%[2]d, *a%[2]d]}"), "aliases"},
		"long aliases":      {"a: &a " + stringOfMaxObjectSize[:1<<20] + "\nb: [" + strings.Repeat("*a,", 40) + "]", "aliases"},
		"YAML object":       {newNodeYAML(stringOfMaxObjectSize), "for an object"},
		"JSON object":       {strings.Replace(nodeBJSON, "é", stringOfMaxObjectSize, 1), "for an object"},
		"decoded object":    {newPodJSON("{}", 200_000), "]: the decoded size is past the limit of 64 MiB for an object"},
		"decoded nulls":     {newPodJSON("null", 200_000), "64 MiB for an object"},
		"decoded YAML":      {"--- " + newPodJSON("{}", 200_000), "64 MiB for an object"},
		"decoded total":     {strings.Repeat(newPodJSON("0", 100_000), 45), "1536 MiB for all objects"},
		"unknown field paths": {`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "spec": {"devices": [{"attributes": {"` +
			stringOfMaxObjectSize[:1<<20] + `": {` + strings.Repeat(`"a": 0, `, 100) + `"b": 0}}}]}}`, "64 MiB for an object"},
		"documents":      {strings.Repeat("---\n", document.MaxObjectCount+1), "number of objects"},
		"YAML items":     {"items:\n" + strings.Repeat("-\n", document.MaxObjectCount+5), "number of objects"},
		"JSON items":     {`{"apiVersion": "v1", "kind": "List", "items": [` + strings.Repeat("1,", document.MaxObjectCount) + "1]}", "number of objects"},
		"small exponent": {nodeAYAML + `    memory: "1e-999999999"`, "status.capacity[memory]: the quantity"},
		"large exponent": {strings.Replace(nodeAJSON, "1.5", "1E+999999999", 1), "status.capacity[cpu]: the quantity"},
		"digits":         {nodeAYAML + "    memory: " + strings.Repeat("7", 1<<20) + "Ki", "the quantity"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := manifest.Decode("in", strings.NewReader(test.text))
			require.ErrorIs(t, err, manifest.ErrLimit)
			require.ErrorContains(t, err, test.expected)
		})
	}
	t.Run("just within", func(t *testing.T) {
		decodeText(t, skippedKindPrefix+formatNestedList(document.MaxDepth-1)+"}")
		decodeText(t, "--- "+skippedKindPrefix+formatNestedList(document.MaxDepth-1)+"}")
		halfMaxSizeNodeYAML := nodeBYAML + "  annotations: {a: " + stringOfMaxObjectSize[:len(stringOfMaxObjectSize)/2] + "}"
		require.Len(t, decodeText(t, "apiVersion: v1\nkind: List\nitems:\n"+formatListItem("", halfMaxSizeNodeYAML)+formatListItem("", halfMaxSizeNodeYAML)), 1)
	})
	t.Run("file size", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "sparse.yaml")
		require.NoError(t, os.WriteFile(path, nil, 0o600))
		require.NoError(t, os.Truncate(path, document.MaxFileBytes+1))
		_, err := manifest.Load(path)
		require.ErrorIs(t, err, manifest.ErrLimit)
	})
}
