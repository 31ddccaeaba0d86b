package document

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// jsonWriter writes a YAML tree as JSON, and interprets scalars as kubectl does.
//
// The converter in sigs.k8s.io/yaml is not used because it does not limit alias
// expansion, rounds long numbers, and in strict mode rejects a key that overrides
// a merged one. Duplicate keys are written twice here, so that the strict JSON
// decoder reports them with their path.
type jsonWriter struct {
	out              []byte
	usage            *limitUsage
	linesBeforeChunk int
}

// checkDepthAndCountAliasBytes checks MaxDepth and MaxAliasBytes for n. Each aliased node counts 8
// extra bytes, which bounds the work on nodes that have no text.
func (w *jsonWriter) checkDepthAndCountAliasBytes(n *yaml.Node, depth int, isInsideAlias bool) error {
	if depth >= MaxDepth && n.Kind != yaml.ScalarNode {
		return errDepth
	}
	if isInsideAlias {
		return w.usage.addAliasBytes(len(n.Value) + 8)
	}
	return nil
}

func (w *jsonWriter) writeValue(n *yaml.Node, depth int, isInsideAlias bool) error {
	if err := w.checkDepthAndCountAliasBytes(n, depth, isInsideAlias); err != nil {
		return err
	}
	switch n.Kind {
	case yaml.AliasNode:
		return w.writeValue(n.Alias, depth, true)
	case yaml.MappingNode:
		w.out = append(w.out, '{')
		err := w.writeMembers(n, depth, isInsideAlias, nil)
		w.closeContainer('}')
		return err
	case yaml.SequenceNode:
		w.out = append(w.out, '[')
		for _, element := range n.Content {
			if err := w.writeValue(element, depth+1, isInsideAlias); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
		w.closeContainer(']')
		return nil
	default:
		return w.writeScalar(n)
	}
}

// closeContainer appends bracket, and removes the comma after the last element.
func (w *jsonWriter) closeContainer(bracket byte) {
	if last := len(w.out) - 1; w.out[last] == ',' {
		w.out = w.out[:last]
	}
	w.out = append(w.out, bracket)
}

// writeMembers writes the entries of mapping n whose keys are not in writtenKeys, and
// then the entries that it merges with "<<". writtenKeys is nil unless n is being merged.
func (w *jsonWriter) writeMembers(n *yaml.Node, depth int, isInsideAlias bool, writtenKeys map[string]bool) error {
	var mergeKeySources []*yaml.Node
	for i := 0; i < len(n.Content); i += 2 {
		key, value := resolveAlias(n.Content[i]), n.Content[i+1]
		if err := w.checkDepthAndCountAliasBytes(key, depth, isInsideAlias || key != n.Content[i]); err != nil {
			return err
		}
		switch {
		case key.Kind != yaml.ScalarNode:
			return fmt.Errorf("the key on line %d is not a string: is this a template with {{ }} left in it?", w.linesBeforeChunk+n.Content[i].Line)
		case key.Tag == "!!merge":
			mergeKeySources = append(mergeKeySources, value)
		case !writtenKeys[key.Value]:
			w.writeString(key.Value)
			w.out = append(w.out, ':')
			if err := w.writeValue(value, depth+1, isInsideAlias); err != nil {
				return err
			}
			w.out = append(w.out, ',')
		}
	}
	if writtenKeys == nil {
		if mergeKeySources == nil {
			return nil
		}
		writtenKeys = map[string]bool{}
	}
	for i := 0; i < len(n.Content); i += 2 {
		writtenKeys[resolveAlias(n.Content[i]).Value] = true
	}
	return w.writeMergeKeySources(mergeKeySources, depth+1, isInsideAlias, writtenKeys)
}

// writeMergeKeySources writes the entries of sources. The first source with a key takes precedence.
func (w *jsonWriter) writeMergeKeySources(sources []*yaml.Node, depth int, isInsideAlias bool, writtenKeys map[string]bool) error {
	for _, source := range sources {
		n := resolveAlias(source)
		isInsideAlias := isInsideAlias || n != source
		err := w.checkDepthAndCountAliasBytes(n, depth, isInsideAlias)
		switch {
		case err != nil:
		case n.Kind == yaml.MappingNode:
			err = w.writeMembers(n, depth, isInsideAlias, writtenKeys)
		case n.Kind == yaml.SequenceNode:
			err = w.writeMergeKeySources(n.Content, depth+1, isInsideAlias, writtenKeys)
		default:
			err = fmt.Errorf(`"<<" merges only mappings, but the value on line %d is %.40q`, w.linesBeforeChunk+source.Line, n.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resolveAlias returns the anchor of n if n is an alias, and otherwise n.
func resolveAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (w *jsonWriter) writeScalar(n *yaml.Node) error {
	if n.Style == 0 { // neither quoted nor tagged
		// Kubernetes reads YAML 1.1, which has several spellings of each boolean.
		switch n.Value {
		case "true", "True", "TRUE", "y", "Y", "yes", "Yes", "YES", "on", "On", "ON":
			w.out = append(w.out, "true"...)
			return nil
		case "false", "False", "FALSE", "n", "N", "no", "No", "NO", "off", "Off", "OFF":
			w.out = append(w.out, "false"...)
			return nil
		}
	}
	switch {
	case n.Tag == "!!str", n.Tag == "!!timestamp":
		w.writeString(n.Value)
		return nil
	case n.Style == 0 && (n.Tag == "!!int" || n.Tag == "!!float" && len(n.Value) > float64ExactDigitCount) && json.Valid([]byte(n.Value)):
		w.out = append(w.out, n.Value...)
		return nil
	}
	return w.writeScalarWithYAMLDecoder(n)
}

// float64ExactDigitCount is the number of decimal digits that a float64 always preserves.
const float64ExactDigitCount = 15

// writeScalarWithYAMLDecoder uses the YAML library to decode a value such as 0x1f, 2.0, ~ or !!binary.
func (w *jsonWriter) writeScalarWithYAMLDecoder(n *yaml.Node) error {
	var value any
	if err := n.Decode(&value); err != nil {
		return err
	}
	if f, ok := value.(float64); ok && (math.IsInf(f, 0) || math.IsNaN(f)) {
		value = n.Value // JSON has no such number
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("value %s: %w", strconv.Quote(n.Value), err)
	}
	w.out = append(w.out, encoded...)
	return nil
}

func (w *jsonWriter) writeString(s string) {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' {
			encoded, _ := json.Marshal(s) // a string always encodes
			w.out = append(w.out, encoded...)
			return
		}
	}
	w.out = append(append(append(w.out, '"'), s...), '"')
}
