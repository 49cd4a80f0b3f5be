package nomadconfig

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// An item is `key = value` or `key { ... }`. It has several keys when a block
// has labels, and when the JSON parser folds nested objects into one item.
type item struct {
	keys   []string
	value  ast.Node
	at     string // file:line
	assign int    // offset of the = or :
}

// A block is the items between two braces.
type block []item

// named returns the items whose first key is name, which Nomad matches in any case.
func (b block) named(name string) block {
	var found block
	for _, it := range b {
		if strings.EqualFold(it.keys[0], name) {
			found = append(found, it)
		}
	}
	return found
}

// A text is a string with the place that set it, for error messages.
type text struct {
	value string
	at    string
}

// or is Nomad's merge rule for strings: an empty one overrides nothing.
func (t text) or(earlier text) text {
	if t.value == "" {
		return earlier
	}
	return t
}

// A decoder reads values from one file and keeps the first error. It walks the
// syntax tree itself, because hcl.Decode loses positions and refuses forms that
// Nomad accepts, such as quoted booleans.
type decoder struct {
	path string
	err  error
}

func (d *decoder) fail(it item, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%s: %s", it.at, fmt.Sprintf(format, args...))
	}
}

func (d *decoder) mustBe(it item, what string) {
	d.fail(it, "%s must be %s", plaintext.Clean(it.keys[0]), what)
}

func (d *decoder) items(list *ast.ObjectList) block {
	var b block
	for _, raw := range list.Items {
		// JSON keys have no position, and HCL blocks have no =.
		line := max(raw.Keys[0].Pos().Line, raw.Assign.Line)
		it := item{value: raw.Val, at: place(d.path, line), assign: raw.Assign.Offset}
		for _, key := range raw.Keys {
			it.keys = append(it.keys, d.unquote(it, key.Token))
		}
		b = append(b, it)
	}
	return b
}

func (d *decoder) unquote(it item, tok token.Token) (s string) {
	if tok.Type != token.STRING && tok.Type != token.HEREDOC {
		return tok.Text
	}
	defer func() {
		if recover() != nil {
			d.fail(it, `syntax error: a string has an escape that Nomad cannot read; write the character itself, and a backslash as \\`)
		}
	}()
	return tok.Value().(string)
}

// body returns what is between an item's braces.
func (d *decoder) body(it item) block {
	object, ok := it.value.(*ast.ObjectType)
	if !ok {
		d.mustBe(it, "a block: write its keys between { and }")
		return nil
	}
	return d.items(object.List)
}

// blocks returns every block called name, in the order Nomad applies them:
// first the folded ones, as in `client "template" { ... }`, then the plain ones.
func (d *decoder) blocks(parent block, name string) []block {
	var folded block
	var plain []block
	for _, it := range parent.named(name) {
		if len(it.keys) > 1 {
			it.keys = it.keys[1:]
			folded = append(folded, it)
		} else {
			plain = append(plain, d.body(it))
		}
	}
	return append([]block{folded}, plain...)
}

func (d *decoder) scalar(it item, what string) string {
	literal, ok := it.value.(*ast.LiteralType)
	if !ok || len(it.keys) > 1 {
		d.mustBe(it, what)
		return ""
	}
	return d.unquote(it, literal.Token)
}

func (d *decoder) text(b block, name string, into *text) {
	for _, it := range b.named(name) {
		*into = text{d.scalar(it, "a string in double quotes"), it.at}
	}
}

func (d *decoder) boolean(b block, name string, into **bool) {
	const what = "true or false"
	for _, it := range b.named(name) {
		v, err := strconv.ParseBool(strings.ToLower(d.scalar(it, what)))
		if err != nil {
			d.mustBe(it, what)
		}
		*into = &v
	}
}

// weakBoolean reads a boolean of a consul or vault block, where Nomad also
// takes any number, and an empty string or null as false.
func (d *decoder) weakBoolean(b block, name string, into **bool) {
	for _, it := range b.named(name) {
		s := d.scalar(it, "true or false")
		if n, err := strconv.ParseFloat(s, 64); err == nil || s == "" {
			*into = new(n != 0)
		} else {
			d.boolean(block{it}, name, into)
		}
	}
}

func (d *decoder) integer(b block, name string, into **int) {
	const what = "a whole number"
	for _, it := range b.named(name) {
		v, err := strconv.ParseInt(d.scalar(it, what), 0, 0)
		if err != nil {
			d.mustBe(it, what)
		}
		*into = new(int(v))
	}
}

func (d *decoder) duration(b block, name string, into **time.Duration) {
	const what = `a duration with a unit, such as "30s" or "5m"`
	for _, it := range b.named(name) {
		s := d.scalar(it, what)
		if s == "" {
			*into = nil
			continue
		}
		v, err := time.ParseDuration(s)
		if err != nil {
			d.mustBe(it, what)
		}
		*into = &v
	}
}

// list appends to into, as a list that repeats within one file does in Nomad.
// It returns the items that added something.
func (d *decoder) list(b block, name string, into *[]string) block {
	const what = `a list of strings, such as ["10.0.0.1:4647"]`
	var filled block
	for _, it := range b.named(name) {
		if object, ok := it.value.(*ast.ObjectType); ok && len(it.keys) == 1 && len(object.List.Items) == 0 {
			continue // Nomad takes {} as an empty list
		}
		list, ok := it.value.(*ast.ListType)
		if !ok {
			d.mustBe(it, what)
			continue
		}
		for _, element := range list.List {
			*into = append(*into, d.scalar(item{keys: it.keys, value: element, at: it.at}, what))
		}
		if len(list.List) > 0 {
			filled = append(filled, it)
		}
	}
	return filled
}
