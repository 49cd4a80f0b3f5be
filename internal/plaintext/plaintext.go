// Package plaintext reads text that others wrote, and makes it safe and short
// to show on a terminal.
package plaintext

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Clean returns s as one line in which every character can be seen. Control,
// escape and bidirectional characters, and bytes that are not UTF-8, are
// spelled as in Go. Backslashes stay, so cleaning twice changes nothing.
func Clean(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if hidden(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// CleanJSON escapes what encoding/json leaves raw (DEL, C1 controls,
// bidirectional marks). The result decodes to the same value.
func CleanJSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r < ' ' || !hidden(r) { // below the space there is only indentation
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

// Decode returns a file's text as UTF-8, going by its byte order mark, which it
// drops. Text with no mark stays as it is. Windows PowerShell's ">" writes UTF-16.
func Decode(text []byte) []byte {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), text) // bad input becomes U+FFFD
	return decoded
}

// EncodeLike undoes Decode: it gives text the byte order mark of original, and
// the encoding which that stands for.
func EncodeLike(original, text []byte) []byte {
	for mark, as := range map[string]encoding.Encoding{
		"\xef\xbb\xbf": unicode.UTF8BOM,
		"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
		"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		if bytes.HasPrefix(original, []byte(mark)) {
			text, _ = as.NewEncoder().Bytes(text) // these can encode any text
		}
	}
	return text
}

func hidden(r rune) bool {
	return !strconv.IsPrint(r)
}
