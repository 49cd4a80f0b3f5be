package nomadconfig

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	jsonscanner "github.com/hashicorp/hcl/json/scanner"
	jsontoken "github.com/hashicorp/hcl/json/token"
)

// root returns the top-level items of a file that has been parsed before.
func (f *file) root() (*decoder, block) {
	list, _ := parse(f.path, f.src)
	d := &decoder{path: f.path}
	return d, d.items(list)
}

// without returns the file less its top-level blocks of these names, and
// whether anything but comments is left. The rest keeps its layout.
func (f *file) without(names ...string) (out []byte, left bool, err error) {
	unwanted := func(key string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, key) })
	}
	_, all := f.root()
	kept := slices.DeleteFunc(slices.Clone(all), func(it item) bool { return unwanted(it.keys[0]) })
	switch {
	case len(kept) == len(all):
		return f.src, len(kept) > 0, nil
	case isJSON(f.src):
		out = cutJSON(f.src, unwanted)
	default:
		out = f.cutHCL(all, unwanted)
	}

	// A wrong cut could still be a valid configuration.
	list, err := parse(f.path, out)
	if err != nil || !slices.EqualFunc(kept, new(decoder).items(list), func(a, b item) bool { return slices.Equal(a.keys, b.keys) }) {
		return nil, false, fmt.Errorf("%s: cannot take the %s block out of this file; move it to a file of its own", place(f.path, 1), names[0])
	}
	return out, len(kept) > 0, nil
}

// afterBlock is the rest of a block's last line, and the empty lines below it.
var afterBlock = regexp.MustCompile(`^[ \t]*,?[ \t]*((#|//).*)?(\s*\n)?`)

func (f *file) cutHCL(all block, unwanted func(string) bool) []byte {
	list, _ := parse(f.path, f.src)
	out := bytes.Clone(f.src)
	for i, raw := range slices.Backward(list.Items) {
		if !unwanted(all[i].keys[0]) {
			continue
		}
		start, last := raw.Pos().Offset, 0
		if raw.LeadComment != nil {
			start = raw.LeadComment.Pos().Offset
		}
		switch value := raw.Val.(type) {
		case *ast.ObjectType:
			last = value.Rbrace.Offset
		case *ast.ListType:
			last = value.Rbrack.Offset
		default:
			continue // no block, which the caller's check reports
		}
		end := withCarriageReturns(f.src, last) + 1
		out = slices.Delete(out, withCarriageReturns(f.src, start), end+len(afterBlock.Find(out[end:])))
	}
	return out
}

// cutJSON scans, because the JSON parser records neither keys' positions nor braces'.
func cutJSON(src []byte, unwanted func(string) bool) []byte {
	scanner := jsonscanner.New(src)
	scanner.Error = func(jsontoken.Pos, string) {} // the default prints
	var members []string
	var key jsontoken.Token
	depth, inValue := 0, false
	for tok := scanner.Scan(); tok.Type != jsontoken.EOF; tok = scanner.Scan() {
		switch tok.Type {
		case jsontoken.LBRACE, jsontoken.LBRACK:
			depth++
		case jsontoken.RBRACE, jsontoken.RBRACK:
			depth--
		}
		switch {
		case depth != 1:
		case tok.Type == jsontoken.COLON:
			inValue = true
		case !inValue:
			key = tok
		default:
			if inValue = false; !unwanted(new(decoder).unquote(item{}, key.HCLToken())) {
				members = append(members, "\n  "+string(src[key.Pos.Offset:tok.Pos.Offset+len(tok.Text)]))
			}
		}
	}
	return []byte("{" + strings.Join(members, ",") + "\n}\n")
}
