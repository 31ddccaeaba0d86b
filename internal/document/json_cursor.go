package document

import (
	"bytes"
	"encoding/json"
	"iter"
)

// A jsonCursor finds the boundaries of JSON values. It does not validate them, which
// makes it faster than a jsontext.Decoder on text that has been validated
// once. On invalid text it returns arbitrary subslices, and always advances.
type jsonCursor struct {
	text   []byte
	offset int
	// seenDepthUpperBound is at least the nesting depth of any value that readValue has returned.
	seenDepthUpperBound int
}

// skipSpaceAndPeekByte skips white space and returns the next byte, or 0 at the end of the text.
func (c *jsonCursor) skipSpaceAndPeekByte() byte {
	for ; c.offset < len(c.text); c.offset++ {
		if next := c.text[c.offset]; next > ' ' || next != ' ' && next != '\n' && next != '\r' && next != '\t' {
			return next
		}
	}
	return 0
}

// consumeByte skips expected and returns true if it is the next byte.
func (c *jsonCursor) consumeByte(expected byte) bool {
	if c.skipSpaceAndPeekByte() != expected {
		return false
	}
	c.offset++
	return true
}

// advanceToNextElement skips the opening bracket or the comma before the next element or
// member of a valid container. At the end of the container it skips the closing
// bracket and returns false.
func (c *jsonCursor) advanceToNextElement() bool {
	delimiter := c.skipSpaceAndPeekByte()
	c.offset++
	if delimiter == '{' || delimiter == '[' {
		return !c.consumeByte(delimiter + 2) // in ASCII, each closing bracket is 2 after its opening one
	}
	return delimiter == ','
}

// readValue returns the next value, or the next key with its quotes.
func (c *jsonCursor) readValue() []byte {
	firstByte := c.skipSpaceAndPeekByte()
	start := min(c.offset, len(c.text))
	switch firstByte {
	case '"':
		c.offset = findStringEnd(c.text, start)
	case '{', '[':
		c.skipContainer()
	default:
		c.offset = start + 1
		for c.offset < len(c.text) && !endsLiteral[c.text[c.offset]] {
			c.offset++
		}
	}
	c.offset = min(c.offset, len(c.text))
	return c.text[start:c.offset]
}

var endsLiteral = [256]bool{' ': true, '\n': true, '\r': true, '\t': true, ',': true, '"': true, '[': true, ']': true, '{': true, '}': true}

// skipContainer moves to the end of the object or array at the current offset.
func (c *jsonCursor) skipContainer() {
	text, offset := c.text, c.offset+1
	var inStringMask byteMask // all bytes while offset is in a string, and otherwise none
	for depth := 1; depth > 0 && offset < len(text); {
		word := loadWord(text, offset)
		// Up to the first backslash, a byte is in a string if the quote count before it is odd.
		backslashes := word.getMatchMask('\\')
		stringBytes := word.getMatchMask('"').computePrefixParity() ^ inStringMask
		syntaxBytes := ^stringBytes & backslashes.getMaskBeforeFirstMatch()
		// In ASCII, square and curly brackets differ only in the bit 0x20.
		bracketsAsBraces := word | 0x20*lowBitOfEachByte
		openingBracketMask, closingBracketMask := bracketsAsBraces.getMatchMask('{')&syntaxBytes, bracketsAsBraces.getMatchMask('}')&syntaxBytes
		c.seenDepthUpperBound = max(c.seenDepthUpperBound, depth+openingBracketMask.countMatches())
		if closingBracketMask.countMatches() >= depth {
			// The container may end in this word, so stop after the first closing bracket.
			depth += (openingBracketMask & closingBracketMask.getMaskBeforeFirstMatch()).countMatches() - 1
			offset += closingBracketMask.getFirstMatchIndex() + 1
			inStringMask = 0
			continue
		}
		depth += openingBracketMask.countMatches() - closingBracketMask.countMatches()
		if backslashes == 0 {
			offset += wordBytes
			inStringMask = stringBytes.broadcastLastByte()
		} else {
			offset += backslashes.getFirstMatchIndex() + len(`\"`)
			inStringMask = highBitOfEachByte // Valid JSON has a backslash only in a string.
		}
	}
	c.offset = offset
}

// findStringEnd returns the offset after the string that starts at text[start].
func findStringEnd(text []byte, start int) int {
	for offset := start + 1; offset < len(text); {
		word := loadWord(text, offset)
		matches := word.getMatchMask('"') | word.getMatchMask('\\')
		if matches == 0 {
			offset += wordBytes
			continue
		}
		offset += matches.getFirstMatchIndex()
		if text[offset] == '"' {
			return offset + 1
		}
		offset += len(`\"`)
	}
	return len(text)
}

// iterateElements yields the values of a valid JSON array, as subslices of it.
func iterateElements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for cursor := (jsonCursor{text: array}); cursor.advanceToNextElement(); {
			if !yield(cursor.readValue()) {
				return
			}
		}
	}
}

// iterateMembers yields the keys and values in a valid JSON object.
func iterateMembers(object []byte) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for cursor := (jsonCursor{text: object}); cursor.advanceToNextElement(); {
			key := cursor.readValue()
			cursor.consumeByte(':')
			if !yield(unquoteString(key), cursor.readValue()) {
				return
			}
		}
	}
}

// unquoteString returns the text of a valid JSON string, and "" for other values.
func unquoteString(value []byte) string {
	if len(value) < len(`""`) || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	var text string
	_ = json.Unmarshal(value, &text) // It fails only for invalid JSON.
	return text
}
