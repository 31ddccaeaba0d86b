package document

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// A blockYAMLConverter writes block YAML as JSON without building a tree, in a tenth of the
// parser's time. It reads what kubectl writes: mappings with plain keys, sequences, and
// scalars on one line. Any other value goes to the parser, with only the lines of its
// entry. Each write method with a bool result returns false if the whole text must go to the
// parser, which includes all invalid input.
type blockYAMLConverter struct {
	writer jsonWriter
	text   []byte
	// The unread part of the current line is text[unreadStart:lineEnd], and starts at unreadColumn.
	// After the last line unreadColumn is -1.
	unreadStart, lineEnd, unreadColumn int
	nextLineStart                      int
}

// maxYAMLKeyBytes is below the length at which the parser rejects a key.
const maxYAMLKeyBytes = 1000

// convertBlockMapping returns the JSON of text, which must be one block mapping, or if
// isSequenceEntry is true one entry that contains it. leadingLineCount is the number of lines
// before the mapping.
func convertBlockMapping(text []byte, isSequenceEntry bool) (convertedJSON []byte, leadingLineCount int, ok bool) {
	c := blockYAMLConverter{text: text}
	c.advanceToNextContentLine()
	if isSequenceEntry != c.isAtDash() {
		return nil, 0, false
	}
	if isSequenceEntry {
		c.skipBytesAndSpaces(1)
	}
	if c.findPlainKeyLength() == 0 || !hasOnlyPrintableASCIIAndLineEndings(text) {
		return nil, 0, false
	}
	leadingLineCount = bytes.Count(text[:c.unreadStart], newline)
	c.writer.out = make([]byte, 0, len(text))
	ok = c.writeMapping(0) && c.unreadColumn < 0
	return c.writer.out, leadingLineCount, ok
}

// hasOnlyPrintableASCIIAndLineEndings accepts LF and CRLF as line endings, but not a lone CR.
func hasOnlyPrintableASCIIAndLineEndings(text []byte) bool {
	for i, b := range text {
		if b-' ' > '~'-' ' && b != '\n' && !bytes.HasPrefix(text[i:], []byte("\r\n")) {
			return false
		}
	}
	return true
}

// advanceToNextContentLine moves to the next line that is neither blank nor a comment.
func (c *blockYAMLConverter) advanceToNextContentLine() {
	for c.nextLineStart < len(c.text) {
		c.unreadColumn = countLeadingSpaces(c.text[c.nextLineStart:])
		c.unreadStart = c.nextLineStart + c.unreadColumn
		c.lineEnd = len(c.text)
		if length := bytes.IndexByte(c.text[c.unreadStart:], '\n'); length >= 0 {
			c.lineEnd = c.unreadStart + length
		}
		c.nextLineStart = c.lineEnd + 1
		for c.lineEnd > c.unreadStart && c.text[c.lineEnd-1] <= ' ' {
			c.lineEnd--
		}
		if c.unreadStart < c.lineEnd && c.text[c.unreadStart] != '#' {
			return
		}
	}
	c.unreadStart, c.lineEnd = len(c.text), len(c.text)
	c.unreadColumn = -1
}

// skipBytesAndSpaces skips byteCount bytes of the current line, and the spaces after them.
func (c *blockYAMLConverter) skipBytesAndSpaces(byteCount int) {
	byteCount += countLeadingSpaces(c.text[c.unreadStart+byteCount : c.lineEnd])
	c.unreadStart += byteCount
	c.unreadColumn += byteCount
}

func (c *blockYAMLConverter) isAtDash() bool {
	return startsWithToken(c.text[c.unreadStart:c.lineEnd], "-")
}

// findPlainKeyLength returns the length of the plain key at the current position, or 0.
func (c *blockYAMLConverter) findPlainKeyLength() int {
	line := c.text[c.unreadStart:c.lineEnd]
	length := findPlainScalarLength(line)
	if length == 0 || length == len(line) || length > maxYAMLKeyBytes || line[length] != ':' || line[length-1] == ' ' {
		return 0
	}
	return length
}

// findPlainScalarLength returns the length of the plain scalar at the start of line, up to a
// ": " or a byte that needs the parser. It is 0 unless that starts with a letter, a
// digit or a slash.
func findPlainScalarLength(line []byte) int {
	if len(line) == 0 || line[0]|0x20-'a' > 'z'-'a' && line[0]-'/' > '9'-'/' {
		return 0
	}
	for i, b := range line {
		if mayEndPlainScalar[b] && (b != ':' || i+1 == len(line) || line[i+1] == ' ') {
			return i
		}
	}
	return len(line)
}

var mayEndPlainScalar = [256]bool{':': true, '#': true, '"': true, '\\': true}

func (c *blockYAMLConverter) writeMapping(depth int) bool {
	c.writer.out = append(c.writer.out, '{')
	for entryColumn := c.unreadColumn; c.unreadColumn == entryColumn; {
		entryStart, keyLength := c.unreadStart, c.findPlainKeyLength()
		if keyLength == 0 {
			return false
		}
		c.writeStringWithoutEscaping(c.text[c.unreadStart : c.unreadStart+keyLength])
		c.writer.out = append(c.writer.out, ':')
		c.skipBytesAndSpaces(keyLength + 1)
		if !c.writeMappingValue(entryStart, entryColumn, depth+1) || c.unreadColumn > entryColumn {
			return false
		}
		c.writer.out = append(c.writer.out, ',')
	}
	c.writer.closeContainer('}')
	return true
}

func (c *blockYAMLConverter) writeMappingValue(entryStart, entryColumn, depth int) bool {
	if depth+2 >= MaxDepth { // a sequence and its entry add two levels before the next check
		return false
	}
	if c.unreadStart < c.lineEnd {
		return c.writeInlineValue(entryStart, entryColumn, depth)
	}
	c.advanceToNextContentLine()
	switch {
	case c.unreadColumn >= entryColumn && c.isAtDash():
		return c.writeSequence(depth)
	case c.unreadColumn > entryColumn:
		return c.writeMapping(depth)
	}
	c.writer.out = append(c.writer.out, "null"...)
	return true
}

func (c *blockYAMLConverter) writeSequence(depth int) bool {
	c.writer.out = append(c.writer.out, '[')
	for entryColumn := c.unreadColumn; c.unreadColumn == entryColumn && c.isAtDash(); {
		entryStart := c.unreadStart
		c.skipBytesAndSpaces(1)
		var ok bool
		if c.findPlainKeyLength() > 0 {
			ok = c.writeMapping(depth + 1)
		} else {
			ok = c.writeInlineValue(entryStart, entryColumn, depth+1)
		}
		if !ok || c.unreadColumn > entryColumn {
			return false
		}
		c.writer.out = append(c.writer.out, ',')
	}
	c.writer.closeContainer(']')
	return true
}

// writeInlineValue writes the value that starts at the current position, in the entry
// that starts at offset entryStart and at entryColumn.
func (c *blockYAMLConverter) writeInlineValue(entryStart, entryColumn, depth int) bool {
	value := c.text[c.unreadStart:c.lineEnd]
	c.advanceToNextContentLine()
	if c.unreadColumn <= entryColumn && c.tryWriteSimpleValue(value) {
		return true
	}
	for c.unreadColumn > entryColumn {
		c.advanceToNextContentLine()
	}
	entry := c.text[entryStart : c.unreadStart-max(c.unreadColumn, 0)]
	return c.writeValueWithYAMLParser(slices.Concat(bytes.Repeat([]byte(" "), entryColumn), entry), depth)
}

// tryWriteSimpleValue writes value if it is an empty collection, or a plain or
// double-quoted scalar without escapes. Otherwise it writes nothing.
func (c *blockYAMLConverter) tryWriteSimpleValue(value []byte) bool {
	switch {
	case len(value) == 0:
		return false
	case value[0] == '"' && bytes.IndexByte(value[1:], '"') == len(value)-2 && len(value) > 1 && bytes.IndexByte(value, '\\') < 0,
		string(value) == "{}", string(value) == "[]", string(value) == "null",
		string(value) == "true", string(value) == "false", isShortDecimalInteger(value):
		c.writer.out = append(c.writer.out, value...)
	case findPlainScalarLength(value) != len(value):
		return false
	case mayBeNumberOrKeyword(value):
		node := yaml.Node{Kind: yaml.ScalarNode, Value: string(value)}
		node.Tag = node.ShortTag()
		return c.writer.writeScalar(&node) == nil
	default:
		c.writeStringWithoutEscaping(value)
	}
	return true
}

func (c *blockYAMLConverter) writeStringWithoutEscaping(value []byte) {
	c.writer.out = append(append(append(c.writer.out, '"'), value...), '"')
}

// isShortDecimalInteger reports whether value is a number that YAML and JSON read alike.
func isShortDecimalInteger(value []byte) bool {
	return len(value) <= float64ExactDigitCount && (value[0] != '0' || len(value) == 1) &&
		!slices.ContainsFunc(value, func(b byte) bool { return b-'0' > 9 })
}

// mayBeNumberOrKeyword is false only if the plain scalar value is a string or a time.
func mayBeNumberOrKeyword(value []byte) bool {
	if value[0]-'0' <= 9 {
		return len(bytes.TrimLeft(value, "0123456789abcdefABCDEFxXoO_.+-")) == 0 && bytes.Count(value, []byte(".")) <= 1
	}
	return len(value) <= len("false") && slices.ContainsFunc(yamlKeywords, func(keyword []byte) bool { return bytes.EqualFold(value, keyword) })
}

var yamlKeywords = bytes.Fields([]byte("true false null yes no y n on off"))

// writeValueWithYAMLParser writes the value of entry, which is a mapping or sequence with one
// entry. It rejects aliases, so that only the parser of the whole text counts them.
func (c *blockYAMLConverter) writeValueWithYAMLParser(entry []byte, depth int) bool {
	var root, nextDocument yaml.Node
	parser := yaml.NewDecoder(bytes.NewReader(entry))
	if parser.Decode(&root) != nil || !errors.Is(parser.Decode(&nextDocument), io.EOF) {
		return false
	}
	collection := root.Content[0]
	if len(collection.Content) != map[yaml.Kind]int{yaml.MappingNode: 2, yaml.SequenceNode: 1}[collection.Kind] {
		return false
	}
	c.writer.usage = new(limitUsage)
	c.writer.usage.aliasBytes.Store(MaxAliasBytes)
	return c.writer.writeValue(collection.Content[len(collection.Content)-1], depth, false) == nil
}
