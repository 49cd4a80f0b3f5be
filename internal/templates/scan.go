package templates

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// functions are consul-template's functions that query an upstream.
var functions = map[string]structs.Kind{
	"nomadService":     structs.KindNomad,
	"nomadServices":    structs.KindNomad,
	"nomadVar":         structs.KindNomad,
	"nomadVarExists":   structs.KindNomad,
	"nomadVarList":     structs.KindNomad,
	"nomadVarListSafe": structs.KindNomad,

	"caLeaf":           structs.KindConsul,
	"caRoots":          structs.KindConsul,
	"connect":          structs.KindConsul,
	"datacenters":      structs.KindConsul,
	"exportedServices": structs.KindConsul,
	"importedServices": structs.KindConsul,
	"key":              structs.KindConsul,
	"keyExists":        structs.KindConsul,
	"keyOrDefault":     structs.KindConsul,
	"ls":               structs.KindConsul,
	"node":             structs.KindConsul,
	"nodes":            structs.KindConsul,
	"partitions":       structs.KindConsul,
	"peerings":         structs.KindConsul,
	"safeLs":           structs.KindConsul,
	"safeTree":         structs.KindConsul,
	"service":          structs.KindConsul,
	"services":         structs.KindConsul,
	"tree":             structs.KindConsul,

	"pkiCert": structs.KindVault,
	"secret":  structs.KindVault,
	"secrets": structs.KindVault,
}

// takesValues reports whether a function's arguments after the first are data
// (the body of a write, or a default), which can be secret.
func takesValues(function string) bool {
	return function == "secret" || function == "pkiCert" || function == "keyOrDefault"
}

// Found is one use of a function that queries an upstream.
type Found struct {
	Kind structs.Kind
	Func string
	// Args are the leading arguments that are literal strings, a piped one
	// included. They can hold what a template writes to Vault, so show a call
	// only through String.
	Args []string
	// Computed is set when some argument is not a literal.
	Computed bool

	written     []string // every argument, in template syntax
	conditional bool
}

// String returns the call as the template wrote it, such as nomadVar "app".
// A piped argument comes last. The data of a Vault write and the default of
// keyOrDefault are replaced by "...".
func (c Found) String() string {
	args := c.written
	if args == nil {
		for _, arg := range c.Args {
			args = append(args, strconv.Quote(arg))
		}
	}
	if takesValues(c.Func) && len(args) > 1 {
		args = []string{args[0], elided}
	}
	return strings.Join(append([]string{c.Func}, args...), " ")
}

// Write reports whether the call sends data to Vault instead of reading.
func (c Found) Write() bool {
	return c.Func == "pkiCert" || c.Func == "secret" && max(len(c.Args), len(c.written)) > 1
}

// Sends reports whether a Vault write has a literal key=value argument, in any
// position, and returns the value. Like Args, that can be secret.
func (c Found) Sends(key string) (value string, ok bool) {
	for _, arg := range slices.Backward(c.written) { // the last one wins
		text, _ := strconv.Unquote(arg)
		if name, value, found := strings.Cut(text, "="); found && strings.TrimSpace(name) == key {
			return strings.TrimSpace(value), true
		}
	}
	return "", false
}

// Scan returns every query in a template, in all branches and defined
// templates, in the order written and without duplicates. Empty delimiters
// mean the usual ones. The error is a syntax error; unknown functions are not
// one, since Nomad's version of consul-template may have more than ours.
func Scan(text, leftDelim, rightDelim string) ([]Found, error) {
	tree := parse.New("")
	tree.Mode = parse.SkipFuncCheck
	trees := map[string]*parse.Tree{}
	if _, err := tree.Parse(text, leftDelim, rightDelim, trees); err != nil {
		return nil, err
	}

	var sites []site
	for name, tree := range trees {
		found := find(tree.Root)
		if name != "" {
			found = conditional(found)
		}
		sites = append(sites, found...)
	}
	slices.SortFunc(sites, func(a, b site) int { return cmp.Compare(a.name.Pos, b.name.Pos) })

	var calls []Found
	seen := map[string]bool{}
	for _, s := range sites {
		call := s.call()
		key := call.Func + " " + strings.Join(call.written, " ")
		if !seen[key] {
			seen[key] = true
			calls = append(calls, call)
		}
	}
	return calls, nil
}
