// Package templates matches the queries seen on the wire to the calls in a
// task's templates: to show a query as it was written, and to tell which tasks
// could be behind a Consul query that carries no token of its own.
package templates

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/tmplscan"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Use is what a task's templates ask for.
type Use struct {
	Calls []Call
	// Opaque is set when a template comes from a file, or does not parse. It
	// could then ask for anything.
	Opaque bool
	// ShowsLease is set when a template may print a lease's duration, so that
	// changing it in a reply would change the rendered file.
	ShowsLease bool
}

// Call is one call of a template function.
type Call struct {
	Kind     structs.Kind
	Func     string // the first of the functions that send the same request
	Arg      string
	Computed bool // Arg is not known
	Text     string
}

var sameRequest = map[string]string{
	"keyExists": "key", "keyOrDefault": "key",
	"safeLs": "ls", "tree": "ls", "safeTree": "ls",
	"nomadVarExists": "nomadVar", "nomadVarListSafe": "nomadVarList",
	"pkiCert": "secret",
}

// Add takes in one template. Its text is empty if it comes from a file.
func (u *Use) Add(text, leftDelim, rightDelim string) {
	calls, err := tmplscan.Scan(text, leftDelim, rightDelim)
	u.Opaque = u.Opaque || text == "" || err != nil
	u.ShowsLease = u.ShowsLease || strings.Contains(text, ".LeaseDuration")
	for _, c := range calls {
		call := Call{Kind: c.Kind, Func: cmp.Or(sameRequest[c.Func], c.Func), Text: c.String(), Computed: c.Computed}
		if len(c.Args) > 0 {
			call.Arg, call.Computed = c.Args[0], false
		}
		u.Calls = append(u.Calls, call)
	}
}

// Asks reports whether a template is known to query that kind of upstream.
func (u Use) Asks(kind structs.Kind) bool {
	return slices.ContainsFunc(u.Calls, func(c Call) bool { return c.Kind == kind })
}

// MayAsk reports whether the query could come from these templates. In doubt
// it says yes.
func (u Use) MayAsk(label servicecache.Label) bool {
	return u.Opaque || slices.ContainsFunc(u.Calls, func(c Call) bool {
		return c.Func == label.Func && (c.Computed || c.Arg == "" || label.Arg == "" || c.names(label.Arg))
	})
}

// Describe returns the query as a template wrote it, or as one would.
func (u Use) Describe(label servicecache.Label) string {
	for _, c := range u.Calls {
		if c.Func == label.Func && !c.Computed && c.names(label.Arg) {
			return c.Text
		}
	}
	if label.Arg == "" {
		return label.Func
	}
	return label.Func + " " + strconv.Quote(label.Arg)
}

// names reports whether the call's argument leads to arg on the wire.
func (c Call) names(arg string) bool {
	written, arg := strings.TrimLeft(strings.TrimSpace(c.Arg), "/"), strings.Trim(arg, "/")
	forms := []string{arg}
	switch c.Func {
	case "secret": // KV version 2 gets a path element put in
		forms = append(forms, strings.Replace(arg, "/data/", "/", 1))
	case "secrets":
		forms = append(forms, strings.TrimSuffix(strings.Replace(arg+"/", "/metadata/", "/", 1), "/"))
	case "nomadService": // the tag is not sent
		written = written[strings.LastIndex(written, ".")+1:]
	}
	return slices.ContainsFunc(forms, func(form string) bool {
		rest, ok := strings.CutPrefix(written, form)
		rest = strings.TrimLeft(rest, "/")
		// What follows the name selects a datacenter, namespace, sort order or filter.
		return ok && (rest == "" || strings.ContainsAny(rest[:1], "@?~|"))
	})
}
