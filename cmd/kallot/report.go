package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
)

// A commandReport is a command's result in both output formats.
type commandReport struct {
	// jsonDocument is what -o json prints.
	jsonDocument any
	// header and rows are the table. An empty cell prints as "-".
	header []string
	rows   [][]string
	// footerLines are lines to print under the table.
	footerLines []string
	// isSuccess selects the exit code.
	isSuccess bool
	// isResultUnknown is true if isSuccess is false only because of search limits.
	isResultUnknown bool
	// inputErr is invalid input that did not stop the command. It overrides isSuccess.
	inputErr error
}

// getExitError returns the error that selects the exit code for valid input.
func (r commandReport) getExitError() error {
	switch {
	case r.isSuccess:
		return nil
	case r.isResultUnknown:
		return errResultUnknown
	}
	return errNoFit
}

func (r commandReport) writeTable(out io.Writer) error {
	// Both writers keep their first error for Flush.
	buffer := bufio.NewWriter(out)
	table := tabwriter.NewWriter(buffer, 0, 0, 3, ' ', 0)
	for _, row := range append([][]string{r.header}, r.rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escapeNonGraphicRunes(cell, escapeGoRune)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, line := range r.footerLines {
		fmt.Fprintln(buffer, escapeNonGraphicRunes(line, escapeGoRune))
	}
	return buffer.Flush()
}

func (r commandReport) writeJSON(out io.Writer) error {
	buffer := bufio.NewWriterSize(out, 64<<10)
	// Unlike a json.Encoder, MarshalWrite does not buffer the whole document. HTML is not
	// escaped, because selectors are full of && and <.
	err := jsonv2.MarshalWrite(controlCharEscapingWriter{buffer}, r.jsonDocument, json.DefaultOptionsV1(), jsontext.EscapeForHTML(false), jsontext.WithIndent("  "))
	fmt.Fprintln(buffer)
	return cmp.Or(err, buffer.Flush())
}

// A controlCharEscapingWriter receives whole JSON tokens, and escapes the non-ASCII control
// characters that the encoder leaves and terminals interpret.
type controlCharEscapingWriter struct{ *bufio.Writer }

func (w controlCharEscapingWriter) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		if slices.Max(line) > '~' {
			line = []byte(escapeNonGraphicRunes(string(line), escapeJSONRune))
		}
		_, _ = w.Writer.Write(line) // Flush reports the first error
	}
	return len(text), nil
}

// printErrorOrWarning writes an error or warning. Lines after the first are indented, so that
// text from a file cannot imitate a separate message.
func printErrorOrWarning(out io.Writer, message string) {
	lines := strings.Split(strings.TrimRight(message, "\n"), "\n")
	for i, line := range lines {
		lines[i] = escapeNonGraphicRunes(line, escapeGoRune)
	}
	fmt.Fprintln(out, "kallot:", strings.Join(lines, "\n  "))
}

// escapeNonGraphicRunes replaces each non-graphic character of text with the result of escapeRune.
func escapeNonGraphicRunes(text string, escapeRune func(rune) string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(escapeRune(r))
		}
	}
	return out.String()
}

func escapeGoRune(r rune) string {
	return strings.Trim(strconv.QuoteRuneToASCII(r), "'")
}

func escapeJSONRune(r rune) (escaped string) {
	if r == '\n' {
		return "\n" // indentation: the encoder has escaped those in strings
	}
	for _, unit := range utf16.AppendRune(nil, r) {
		escaped += fmt.Sprintf(`\u%04x`, unit)
	}
	return escaped
}
