package document

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/bits"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readUTF8WithoutJSONIndentation returns the content of r as UTF-8 with no byte-order mark, and without the
// indentation of JSON. With an error it returns the text up to the error.
func readUTF8WithoutJSONIndentation(r io.Reader) ([]byte, error) {
	decoded := transform.NewReader(bufio.NewReaderSize(r, 64<<10), unicode.BOMOverride(transform.Nop))
	limited := &io.LimitedReader{R: decoded, N: MaxFileBytes + 1}
	text, err := io.ReadAll(&jsonIndentationStripper{source: limited})
	switch {
	case limited.N == 0:
		return text, ErrFileSize
	case err == nil && !utf8.Valid(text):
		_, validByteCount, err := transform.Bytes(encoding.UTF8Validator, text)
		return text[:validByteCount], fmt.Errorf("%w; save the file as UTF-8", err)
	}
	return text, err
}

// A jsonIndentationStripper removes leading spaces from the lines of a stream that starts
// like JSON. They are two thirds of a kubectl dump, and are thus never stored. It stops
// at the first line that starts with "-", since block YAML may follow a "---".
type jsonIndentationStripper struct {
	source            io.Reader
	hasCheckedForJSON bool
	isStripping       bool
	isMidLine         bool
}

// Read implements io.Reader.
func (s *jsonIndentationStripper) Read(buffer []byte) (int, error) {
	byteCount, err := s.source.Read(buffer)
	if !s.hasCheckedForJSON {
		s.hasCheckedForJSON = true
		s.isStripping = looksLikeJSON(buffer[:byteCount])
	}
	if !s.isStripping {
		return byteCount, err
	}
	text, keptByteCount := buffer[:byteCount], 0
	for offset := 0; offset < len(text); {
		if !s.isMidLine {
			s.isStripping = s.isStripping && text[offset] != '-'
			if start := offset + countLeadingSpaces(text[offset:]); s.isStripping && start < len(text) && isJSONLineStartByte[text[start]] {
				offset = start
			}
		}
		lineLength := bytes.IndexByte(text[offset:], '\n') + 1
		s.isMidLine = lineLength == 0
		if s.isMidLine {
			lineLength = len(text) - offset
		}
		keptByteCount += copy(text[keptByteCount:], text[offset:offset+lineLength])
		offset += lineLength
	}
	return keptByteCount, err
}

// isJSONLineStartByte has the bytes whose meaning in flow YAML is independent of the column.
var isJSONLineStartByte = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true}

func countLeadingSpaces(text []byte) int {
	for count := 0; ; count += wordBytes {
		if difference := loadWord(text, count) ^ ' '*lowBitOfEachByte; difference != 0 {
			return count + bits.TrailingZeros64(uint64(difference))>>3
		}
	}
}
