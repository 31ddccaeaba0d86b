package document

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kallot/kallot/internal/parallel"
)

// This file splits JSON into values without decoding or copying them, so that
// the items of a large List are decoded once each, and in parallel.

var newline = []byte("\n")

func looksLikeJSON(text []byte) bool {
	rest, ok := bytes.CutPrefix(skipSpace(text), []byte("{"))
	return ok && bytes.HasPrefix(skipSpace(rest), []byte(`"`))
}

// readJSONDocuments splits a stream of JSON values, and validates their syntax.
func (r *Reader) readJSONDocuments(text []byte) ([]jsonDocument, error) {
	var documents []jsonDocument
	cursor := jsonCursor{text: text}
	position := Position{fileName: r.fileName, line: 1}
	for previousStart := 0; len(skipSpace(text[cursor.offset:])) > 0; {
		cursor.skipSpaceAndPeekByte()
		start := cursor.offset
		position.line += bytes.Count(text[previousStart:start], newline)
		previousStart = start
		document := jsonDocument{position: position}
		var isValid bool
		if listWithoutItems, items, ok := splitJSONList(&cursor); ok && isValidListHeader(listWithoutItems, r.DefaultTypeMeta) {
			document.json = listWithoutItems
			document.detachedListItems = items
			setItemPositions(items, position)
			isValid = areAllValidJSON(items)
		} else {
			cursor.offset = start
			document.json = cursor.readValue()
			isValid = isValidJSON(document.json)
		}
		// The cursor measures the depth of an item's members, which are nested in three more levels.
		if !isValid || cursor.seenDepthUpperBound+3 > MaxDepth {
			if err := findSyntaxOrDepthError(text[start:], position); err != nil {
				return nil, err
			}
			cursor.seenDepthUpperBound = 0
		}
		if !isValid {
			return nil, newJSONSyntaxError(text[start:], position) // a valid prefix, as in 1x
		}
		if err := r.usage.addObjects(1 + len(document.detachedListItems)); err != nil {
			return nil, position.wrapError(err)
		}
		documents = append(documents, document)
	}
	return documents, nil
}

// splitJSONList reads the next value up to its end, if it is an object with a non-empty
// array of fewer than MaxObjectCount "items". It returns the object with null in place of the
// array, and the array's elements. It validates only the commas between those.
func splitJSONList(cursor *jsonCursor) (listWithoutItems []byte, items []jsonDocument, ok bool) {
	start := cursor.offset
	var itemsStart, itemsEnd int
	for hasMember := cursor.consumeByte('{'); hasMember; hasMember = cursor.consumeByte(',') {
		key := cursor.readValue()
		cursor.consumeByte(':')
		if items != nil || string(key) != `"items"` || cursor.skipSpaceAndPeekByte() != '[' {
			cursor.readValue()
			continue
		}
		itemsStart = cursor.offset
		for hasItem := cursor.advanceToNextElement(); hasItem && len(items) < MaxObjectCount; hasItem = cursor.consumeByte(',') {
			cursor.skipSpaceAndPeekByte()
			itemStart := cursor.offset
			members := readHeaderMembers(cursor)
			items = append(items, jsonDocument{json: cursor.text[itemStart:cursor.offset], cachedHeaderMembers: members})
		}
		if items == nil || len(items) == MaxObjectCount || !cursor.consumeByte(']') {
			return nil, nil, false
		}
		itemsEnd = cursor.offset
	}
	if items == nil || !cursor.consumeByte('}') {
		return nil, nil, false
	}
	return slices.Concat(cursor.text[start:itemsStart], []byte(" null "), cursor.text[itemsEnd:cursor.offset]), items, true
}

func isValidListHeader(listWithoutItems []byte, defaultTypeMeta metav1.TypeMeta) bool {
	if !isValidJSON(listWithoutItems) {
		return false
	}
	header, err := readHeader(jsonDocument{json: listWithoutItems}, defaultTypeMeta)
	return err == nil && header.isList()
}

// lenientJSONOptions leaves duplicate keys to DecodeInspected, which reports their path.
var lenientJSONOptions = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func isValidJSON(value []byte) bool { return jsontext.Value(value).IsValid(lenientJSONOptions) }

func areAllValidJSON(documents []jsonDocument) bool {
	var hasInvalid atomic.Bool
	parallel.ForEach(documents, func(document jsonDocument) {
		if !isValidJSON(document.json) {
			hasInvalid.Store(true)
		}
	})
	return !hasInvalid.Load()
}

// findSyntaxOrDepthError returns the first error in the value at the start of text, or nil.
func findSyntaxOrDepthError(text []byte, position Position) error {
	for decoder := jsontext.NewDecoder(bytes.NewBuffer(text), lenientJSONOptions); ; {
		switch _, err := decoder.ReadToken(); {
		case err != nil:
			return newJSONSyntaxError(text, position)
		case decoder.StackDepth() > MaxDepth:
			return position.wrapError(errDepth)
		case decoder.StackDepth() == 0:
			return nil
		}
	}
}

// newJSONSyntaxError returns the syntax error of the value at the start of text.
func newJSONSyntaxError(text []byte, position Position) error {
	err := json.Unmarshal(text, &struct{}{})
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		position.line += bytes.Count(text[:max(syntax.Offset-1, 0)], newline)
	}
	return position.wrapError(fmt.Errorf("invalid JSON: %w", err))
}

func skipSpace(text []byte) []byte {
	return bytes.TrimLeft(text, " \t\r\n")
}

// describeJSONType returns the type of a valid JSON value in YAML terms.
func describeJSONType(value []byte) string {
	switch value[0] {
	case '{':
		return "a mapping"
	case '[':
		return "a list"
	case '"':
		return "a string"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	}
	return "a number"
}
