package nomadconfig

import (
	"bytes"
	"fmt"

	"github.com/hashicorp/hcl/hcl/ast"
	jsonscanner "github.com/hashicorp/hcl/json/scanner"
	jsontoken "github.com/hashicorp/hcl/json/token"
)

// withoutJoins returns the file with its lists of servers emptied, since no
// overlay can take an entry out of them. Every other byte keeps its place.
//
// The keys and brackets stay. A JSON object left with nothing but objects in it
// is parsed differently, and Nomad then refuses keys that it accepted before.
func (f *file) withoutJoins() ([]byte, error) {
	if len(f.joins) == 0 {
		return f.src, nil
	}
	out := bytes.Clone(f.src)
	for _, it := range f.joins {
		start, end := f.listContents(it)
		for i := start; i < end; i++ {
			if out[i] != '\n' && out[i] != '\r' {
				out[i] = ' '
			}
		}
	}
	// A server left behind would let the client escape the relay unnoticed.
	if again, err := decodeFile(f.path, out); err != nil || len(again.joins) > 0 {
		return nil, fmt.Errorf("%s: cannot take this list of servers out of the file; move it to a file of its own", f.joins[0].at)
	}
	return out, nil
}

// listContents returns the span between the brackets of an item's list.
func (f *file) listContents(it item) (start, end int) {
	if !isJSON(f.src) {
		list := it.value.(*ast.ListType)
		return withCarriageReturns(f.src, list.Lbrack.Offset) + 1, withCarriageReturns(f.src, list.Rbrack.Offset)
	}

	// The JSON parser records only where the colon is.
	start = it.assign + bytes.IndexByte(f.src[it.assign:], '[') + 1
	scanner := jsonscanner.New(f.src[start:])
	scanner.Error = func(jsontoken.Pos, string) {} // the default prints
	for {
		switch tok := scanner.Scan(); tok.Type {
		case jsontoken.RBRACK:
			return start, start + tok.Pos.Offset
		case jsontoken.EOF:
			return start, start
		}
	}
}

// withCarriageReturns corrects an offset from the HCL parser, which counts CRLF as one byte.
func withCarriageReturns(src []byte, offset int) int {
	for i := 0; i < offset && i < len(src); i++ {
		if bytes.HasPrefix(src[i:], []byte("\r\n")) {
			offset++
		}
	}
	return min(offset, len(src))
}
