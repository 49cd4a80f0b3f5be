package nomadconfig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/hcl/ast"
	hclparser "github.com/hashicorp/hcl/hcl/parser"
	jsonparser "github.com/hashicorp/hcl/json/parser"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// isJSON goes by content, as Nomad does: a file's extension means nothing.
func isJSON(src []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeftFunc(src, unicode.IsSpace), []byte("{"))
}

// parse returns the top-level items of a file.
func parse(path string, src []byte) (list *ast.ObjectList, err error) {
	if !bytes.Equal(src, plaintext.Decode(src)) {
		return nil, fmt.Errorf("%s: the file starts with a byte order mark, which Nomad cannot read; save it as UTF-8 without one", place(path, 1))
	}
	defer func() {
		// The parsers panic on some malformed input.
		if recover() != nil {
			list, err = nil, syntaxError(path, src, errors.New("panic"))
		}
	}()

	// Nomad's edition of the parser lets a key repeat.
	parser := hclparser.ParseDontErrorOnDuplicateKeys
	if isJSON(src) {
		parser = jsonparser.Parse
	}
	file, err := parser(src)
	if err != nil {
		return nil, syntaxError(path, src, err)
	}
	return file.Node.(*ast.ObjectList), nil
}

// syntaxCauses puts the parsers' messages in our words. Theirs quote the
// offending text, which may be a token that lacks its quotes.
var syntaxCauses = []struct{ match, cause string }{
	{"literal not terminated", "a string is not closed; add the missing double quote"},
	{"comment not terminated", "a comment is not closed; add the missing */"},
	{"heredoc", "a heredoc is malformed or not closed; end it with its marker on a line of its own"},
	{"illegal char escape", `a string has an unknown escape; write a backslash as \\`},
	{"illegal UTF-8", "the text is not UTF-8; save the file as UTF-8"},
	{"null character", "the text has a NUL byte; save the file as UTF-8"},
	{"illegal char", "unexpected character; put text in straight double quotes, and look for invisible characters"},
	{"expected closing RBRACE", "a block is not closed; add the missing }"},
	{"expected comma or list end", "a list lacks a comma or its closing ]"},
	{"parsing list", "a list is malformed; put text in double quotes, with commas between, and end with ]"},
	{"expected start of object", "a key has no value; write key = value, or key { ... }"},
	{"nested object expected", "several words come before =; write one key = value on each line"},
	{"nknown token", "a value is missing or not quoted; put text in double quotes"},
	{"expected: ", "a key is expected here; look for a stray bracket, a stray comma or missing quotes"},
}

var leadingLine = regexp.MustCompile(`^(?:At )?(\d+):\d+: `)

func syntaxError(path string, src []byte, err error) error {
	line := 1
	var strict *json.SyntaxError
	if m := leadingLine.FindStringSubmatch(err.Error()); m != nil {
		line, _ = strconv.Atoi(m[1])
	} else if isJSON(src) && errors.As(json.Unmarshal(src, new(json.RawMessage)), &strict) {
		// Most of the JSON parser's errors have no position.
		line += bytes.Count(src[:max(strict.Offset-1, 0)], []byte("\n"))
	}

	cause := "check the quotes, commas and brackets"
	for _, known := range syntaxCauses {
		if strings.Contains(err.Error(), known.match) {
			cause = known.cause
			break
		}
	}
	if isJSON(src) && strings.HasPrefix(cause, "unexpected character") {
		cause = "unexpected character; JSON has no comments, and needs straight double quotes around keys and text"
	} else if !isJSON(src) && strings.HasSuffix(path, ".json") {
		cause = "Nomad reads a file as JSON only if it starts with {; remove what comes before that, comments too"
	}
	return fmt.Errorf("%s: syntax error: %s", place(path, line), cause)
}

func place(path string, line int) string {
	return fmt.Sprintf("%s:%d", plaintext.Clean(path), line)
}
