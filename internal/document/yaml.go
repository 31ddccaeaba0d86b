package document

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kallot/kallot/internal/parallel"
)

// A parsed YAML tree takes about thirty times the memory of its text. This file
// splits a stream into documents, and a List into items, before parsing, so that
// only a few small trees exist at a time and they can be built in parallel.

// A textChunk is a range of complete lines of a file.
type textChunk struct {
	text      []byte
	firstLine int
}

func (r *Reader) readYAMLDocuments(text []byte) ([]jsonDocument, error) {
	chunks, err := splitYAMLDocuments(text)
	if err != nil {
		return nil, Position{fileName: r.fileName, line: 1}.wrapError(err)
	}
	return parallel.FlatMap(chunks, func(c textChunk) ([]jsonDocument, error) {
		list, err := r.convertYAMLListByItem(c)
		if list != nil || errors.Is(err, ErrLimit) || err != nil && len(c.text) > MaxObjectBytes {
			return list, err
		}
		// Not a List, or its items cannot be parsed separately, as with shared anchors.
		return r.convertYAMLChunkToJSON(c, false)
	})
}

// splitYAMLDocuments splits text at each "---", which YAML forbids inside a value.
func splitYAMLDocuments(text []byte) ([]textChunk, error) {
	var chunks []textChunk
	start := 0
	startLine := 1
	offset := 0
	lineNumber := 0
	for line := range bytes.Lines(text) {
		lineNumber++
		isDirective := startsWithToken(line, "%YAML")
		if isDirective || startsWithToken(line, "---") {
			chunks = append(chunks, textChunk{text[start:offset], startLine})
			if len(chunks) > MaxObjectCount {
				return nil, errObjectCount
			}
			start, startLine = offset, lineNumber
			if isDirective || len(skipSpace(line[len("---"):])) == 0 {
				start, startLine = offset+len(line), lineNumber+1
			}
		}
		offset += len(line)
	}
	return append(chunks, textChunk{text[start:], startLine}), nil
}

// startsWithToken reports whether line starts with token and then white space.
func startsWithToken(line []byte, token string) bool {
	rest, ok := bytes.CutPrefix(line, []byte(token))
	return ok && (len(rest) == 0 || rest[0] <= ' ')
}

// convertYAMLListByItem converts a List in block style item by item. It returns nil
// if c is not one.
func (r *Reader) convertYAMLListByItem(c textChunk) ([]jsonDocument, error) {
	textBeforeItems, items, textAfterItems := splitYAMLListItems(c)
	if len(items) == 0 {
		return nil, nil
	}
	if len(items) > MaxObjectCount {
		return nil, Position{fileName: r.fileName, line: c.firstLine}.wrapError(errObjectCount)
	}
	// A split inside quotes or brackets leaves a part that does not parse.
	if docs, err := r.convertYAMLChunkToJSON(textChunk{textBeforeItems, c.firstLine}, false); err != nil || len(docs) != 1 {
		return nil, err
	}
	list, err := r.convertYAMLChunkToJSON(textChunk{slices.Concat(textBeforeItems, textAfterItems), c.firstLine}, false)
	if err != nil || len(list) != 1 {
		return nil, err
	}
	if h, err := readHeader(list[0], r.DefaultTypeMeta); err != nil || !h.isList() || string(h.itemsJSON) != "null" {
		if err != nil {
			err = list[0].position.wrapError(err)
		}
		return nil, err
	}
	list[0].detachedListItems, err = parallel.FlatMap(items, func(item textChunk) ([]jsonDocument, error) { return r.convertYAMLChunkToJSON(item, true) })
	if err != nil {
		return nil, err
	}
	return list, nil
}

// splitYAMLListItems finds the entries of the block sequence under the key "items".
func splitYAMLListItems(c textChunk) (textBeforeItems []byte, items []textChunk, textAfterItems []byte) {
	offset := 0
	lineNumber := c.firstLine - 1
	itemStart := 0
	itemIndent := -1
	for line := range bytes.Lines(c.text) {
		lineNumber++
		content := bytes.TrimLeft(line, " ")
		indent := len(line) - len(content)
		switch {
		case textBeforeItems == nil:
			if startsWithToken(line, "items:") && len(skipSpace(line[len("items:"):])) == 0 {
				textBeforeItems = c.text[:offset+len(line)]
			}
		case items != nil && indent > itemIndent, len(skipSpace(content)) == 0, content[0] == '#':
			// The line belongs to the item above it.
		case startsWithToken(content, "-") && (items == nil || indent == itemIndent) && len(items) <= MaxObjectCount:
			items = append(items, textChunk{firstLine: lineNumber})
			itemStart = offset
			itemIndent = indent
		case indent == 0 || len(items) > MaxObjectCount:
			return textBeforeItems, items, c.text[offset:]
		default:
			return nil, nil, nil
		}
		offset += len(line)
		if items != nil {
			items[len(items)-1].text = c.text[itemStart:offset]
		}
	}
	return textBeforeItems, items, nil
}

// convertYAMLChunkToJSON parses c and returns its documents that are not empty, or, if c is
// part of a sequence, its entries.
func (r *Reader) convertYAMLChunkToJSON(c textChunk, isPartOfSequence bool) ([]jsonDocument, error) {
	position := Position{fileName: r.fileName, line: c.firstLine}
	if len(c.text) > MaxObjectBytes {
		return nil, position.wrapError(errObjectSize)
	}
	if converted, leadingLineCount, ok := convertBlockMapping(c.text, isPartOfSequence); ok {
		position.line += leadingLineCount
		if err := r.usage.addObjects(1); err != nil {
			return nil, position.wrapError(err)
		}
		return []jsonDocument{{json: converted, position: position}}, nil
	}
	return r.convertChunkWithYAMLParser(c, isPartOfSequence)
}

// convertChunkWithYAMLParser is convertYAMLChunkToJSON for any YAML syntax.
func (r *Reader) convertChunkWithYAMLParser(c textChunk, isPartOfSequence bool) ([]jsonDocument, error) {
	position := Position{fileName: r.fileName, line: c.firstLine}
	var documents []jsonDocument
	for parser := yaml.NewDecoder(bytes.NewReader(c.text)); ; {
		var root yaml.Node
		if err := parser.Decode(&root); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, newYAMLParseError(err, c, position)
		}
		nodes := root.Content
		if isPartOfSequence {
			if nodes[0].Kind != yaml.SequenceNode {
				return nil, position.wrapError(errors.New("invalid YAML: the file mixes line endings"))
			}
			nodes = nodes[0].Content
		}
		for _, node := range nodes {
			if node.Tag == "!!null" && !isPartOfSequence {
				continue
			}
			position.line = c.firstLine + node.Line - 1
			w := jsonWriter{usage: &r.usage, linesBeforeChunk: c.firstLine - 1}
			if documents == nil {
				w.out = make([]byte, 0, len(c.text))
			}
			if err := errors.Join(r.usage.addObjects(1), w.writeValue(node, 0, false)); err != nil {
				return nil, position.wrapError(err)
			}
			documents = append(documents, jsonDocument{json: w.out, position: position})
		}
	}
}

// parseErrorHints maps patterns in the input to advice that the parser's error lacks.
var parseErrorHints = []struct{ inputSubstring, advice string }{
	{"\x00", "save the file as UTF-8"},
	{"```", "remove the ``` lines of Markdown"},
	{"\u00a0", "the text has no-break spaces; replace them with spaces"},
	{"\n\t", "YAML is indented with spaces, not tabs"},
	{"// ", "a comment starts with #, not //"},
}

var parseErrorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// newYAMLParseError restates an error of the parser with the line in the whole file.
func newYAMLParseError(err error, c textChunk, position Position) error {
	message := err.Error()
	if match := parseErrorPrefix.FindStringSubmatch(message); match != nil {
		message = message[len(match[0]):]
		if line, err := strconv.Atoi(match[1]); err == nil {
			position.line = c.firstLine + line - 1
		}
	}
	if strings.Contains(message, "exceeded max depth") {
		return position.wrapError(errDepth)
	}
	for _, hint := range parseErrorHints {
		if bytes.Contains(c.text, []byte(hint.inputSubstring)) {
			message += " (" + hint.advice + ")"
			break
		}
	}
	return position.wrapError(errors.New("invalid YAML: " + message))
}
