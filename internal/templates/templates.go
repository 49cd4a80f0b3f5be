// Package templates matches the queries seen on the wire to the calls in a
// task's templates: to show a query as it was written, and to tell which tasks
// could be behind a Consul query that carries no token of its own.
package templates

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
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

	// OpaqueOnce is set when such a template is rendered only as its task starts.
	// Restarts is set when a change restarts the task, and Reacts when it has any effect.
	OpaqueOnce, Restarts, Reacts bool `codec:"-"`
}

// Template is one template block.
type Template struct {
	Text, LeftDelim, RightDelim string // Text is empty if it comes from a file
	ChangeMode                  string
	Once                        bool
}

// Call is one call of a template function.
type Call struct {
	Kind     structs.Kind
	Func     string // the first of the functions that send the same request
	Arg      string // as a Label has it; empty if there is none, or it is computed
	Computed bool
	Text     string

	// Always is set if every render makes the call. Write stands for the
	// arguments of one that sends data to Vault, and is zero for any other.
	Always bool                `codec:"-"`
	Once   bool                `codec:"-"` // its template is rendered only as the task starts
	Write  servicecache.Digest `codec:"-"`
}

// IsPKICert tells pkiCert from secret, whose requests are alike.
func (c Call) IsPKICert() bool { return strings.HasPrefix(c.Text, "pkiCert") }

var sameRequest = map[string]string{
	"keyExists": "key", "keyOrDefault": "key",
	"safeLs": "ls", "tree": "ls", "safeTree": "ls",
	"nomadVarExists": "nomadVar", "nomadVarListSafe": "nomadVarList",
	"pkiCert": "secret",
}

// Add takes in a template with that text. It is empty for one that comes from a file.
func (u *Use) Add(text, leftDelim, rightDelim string) {
	u.AddTemplate(Template{Text: text, LeftDelim: leftDelim, RightDelim: rightDelim})
}

// ShowsLease reports whether a template's text may print a lease's duration.
func ShowsLease(text string) bool { return strings.Contains(text, ".LeaseDuration") }

// AddTemplate takes in one template.
func (u *Use) AddTemplate(t Template) {
	calls, err := Scan(t.Text, t.LeftDelim, t.RightDelim)
	opaque := t.Text == "" || err != nil
	u.Opaque, u.OpaqueOnce = u.Opaque || opaque, u.OpaqueOnce || opaque && t.Once
	u.ShowsLease = u.ShowsLease || ShowsLease(t.Text)
	u.Restarts = u.Restarts || !t.Once && t.ChangeMode == "restart"
	u.Reacts = u.Reacts || !t.Once && t.ChangeMode != "noop" && t.ChangeMode != ""
	for _, c := range calls {
		call := Call{Kind: c.Kind, Func: cmp.Or(sameRequest[c.Func], c.Func), Text: c.String(), Computed: c.Computed, Always: !c.conditional, Once: t.Once}
		if c.Write() {
			call.Write = servicecache.Sum(slices.Sorted(slices.Values(c.written))...)
		}
		if len(c.Args) > 0 {
			call.Arg, call.Computed = onTheWire(call.Func, c.Args[0]), false
		}
		u.Calls = append(u.Calls, call)
	}
}

// any copies no Call, since it is run for every query of every task.
func (u Use) any(is func(*Call) bool) bool {
	for i := range u.Calls {
		if is(&u.Calls[i]) {
			return true
		}
	}
	return false
}

// Asks reports whether a template is known to query that kind of upstream.
func (u Use) Asks(kind structs.Kind) bool {
	return u.any(func(c *Call) bool { return c.Kind == kind })
}

// MayAsk reports whether a query could come from these templates. In doubt it says yes.
func (u Use) MayAsk(label servicecache.Label) bool {
	return u.Opaque || u.any(func(c *Call) bool { return c.maySend(label) })
}

func (c *Call) maySend(label servicecache.Label) bool {
	return c.Func == label.Func && (c.Arg == "" || label.Arg == "" || c.Arg == label.Arg) || c.sends(label)
}

// AsksOnce reports whether a query may be one that is not asked again while its
// task runs. pkiCert asks nothing while its file is good.
func (u Use) AsksOnce(label servicecache.Label) bool {
	return u.OpaqueOnce || u.any(func(c *Call) bool {
		return (c.Once || c.Kind == structs.KindVault && c.IsPKICert()) && c.maySend(label)
	})
}

// AlwaysAsks reports whether every render makes a query. What is written to Vault may be computed.
func (u Use) AlwaysAsks(label servicecache.Label) bool {
	return u.any(func(c *Call) bool { return c.sends(label) && c.Always && c.Write == servicecache.Digest{} })
}

// Tags returns the tags by which templates are known to filter a Nomad service.
// The request has none, since they filter the answer.
func (u Use) Tags(service string) (tags []string) {
	for _, c := range u.Calls {
		if before, ok := strings.CutSuffix(c.Text, "."+service+`"`); ok && c.Func == "nomadService" {
			tags = append(tags, before[strings.LastIndex(before, `"`)+1:])
		}
	}
	return tags
}

// Describe returns the query as a template wrote it, or as one would.
func (u Use) Describe(label servicecache.Label) string {
	for _, c := range u.Calls {
		if c.sends(label) {
			return c.Text
		}
	}
	if label.Arg == "" {
		return label.Func
	}
	return label.Func + " " + strconv.Quote(label.Arg)
}

// sends reports whether the call is known to be behind a query.
func (c *Call) sends(label servicecache.Label) bool {
	return c.Func == label.Func && !c.Computed && (c.Arg == label.Arg || c.Kind == structs.KindVault && c.Arg == withoutKV2(label))
}

// withoutKV2 takes out the path element that KV version 2 gets put in on the way.
func withoutKV2(label servicecache.Label) string {
	return strings.TrimSuffix(strings.Replace(label.Arg+"/", kv2Element[label.Func], "/", 1), "/")
}

// Lacking returns the calls that every render makes, and that have no answer
// among cached. Each write needs one of its own.
func (u Use) Lacking(cached []servicecache.Label) (calls []Call) {
	var written []Call
	for _, c := range u.Calls {
		if !c.Always || c.Computed || slices.Contains(written, c) || slices.Contains(calls, c) {
			continue
		}
		i := slices.IndexFunc(cached, func(label servicecache.Label) bool {
			return c.sends(label) || c.Func == label.Func && (c.Arg == "" || label.Arg == "")
		})
		if i < 0 {
			calls = append(calls, c)
		} else if c.Write != (servicecache.Digest{}) {
			written, cached = append(written, c), slices.Concat(cached[:i], cached[i+1:])
		}
	}
	return calls
}

// Writes returns the calls that may write to a path in Vault.
func (u Use) Writes(path string) (bySecret, byPKICert []Call) {
	for _, c := range u.Calls {
		switch {
		case c.Write == servicecache.Digest{} || !c.Computed && c.Arg != path:
		case c.IsPKICert():
			byPKICert = append(byPKICert, c)
		default:
			bySecret = append(bySecret, c)
		}
	}
	return bySecret, byPKICert
}

var kv2Element = map[string]string{"secret": "/data/", "secrets": "/metadata/"}

// Label names a query that was seen on the wire.
func Label(function, arg string) servicecache.Label {
	return servicecache.Label{Func: function, Arg: strings.Trim(path.Clean("/"+arg), "/")}
}

// onTheWire strips from an argument what is not sent as part of the name: the
// datacenter, namespace, sort order or filter, and a Nomad service's tag.
func onTheWire(function, arg string) string {
	selectors := "@?~|"
	switch function {
	case "key", "ls":
		selectors = "@?"
	case "secret", "secrets":
		selectors = "?"
	}
	if i := strings.IndexAny(arg, selectors); i >= 0 {
		arg = arg[:i]
	}
	if function == "nomadService" {
		arg = arg[strings.LastIndex(arg, ".")+1:]
	}
	return strings.Trim(path.Clean("/"+strings.TrimSpace(arg)), "/")
}
