package consul

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// functions names the template function behind each path under /v1/. A path
// that ends in a slash is followed by the function's argument.
var functions = map[string]string{
	"kv/":                    "key",
	"health/service/":        "service",
	"health/connect/":        "connect",
	"catalog/services":       "services",
	"catalog/nodes":          "nodes",
	"catalog/node/":          "node",
	"agent/self":             "node", // to learn the local node's name
	"catalog/datacenters":    "datacenters",
	"agent/connect/ca/roots": "caRoots",
	"agent/connect/ca/leaf/": "caLeaf",
	"peerings":               "peerings",
	"partitions":             "partitions",
	"exported-services":      "exportedServices",
	"imported-services":      "importedServices",
}

// Paths returns what a function's requests begin with.
func Paths(function string) (paths []string) {
	for path, name := range functions {
		if name == function {
			paths = append(paths, "/v1/"+path)
		}
	}
	return paths
}

// foreign are parameters that no template sends. A lock or a leader watch must
// never be answered from a cache.
var foreign = []string{"consistent", "cached", "raw", "keys", "token"}

// recognise reports whether a request is a template's, and whose.
func (r *Relay) recognise(in *http.Request) (label servicecache.Label, owner servicecache.Owner, ok bool) {
	path, ok := strings.CutPrefix(in.URL.Path, "/v1/")
	if !ok || in.Method != http.MethodGet {
		return label, owner, false
	}
	for prefix, function := range functions {
		if arg, ok := strings.CutPrefix(path, prefix); ok && (arg == "" || strings.HasSuffix(prefix, "/")) {
			label = templates.Label(function, arg)
		}
	}
	query := in.URL.Query()
	checks := r.checksDatacenter(label, query)
	if checks {
		label = templates.Label("datacenters", query.Get("dc"))
		query.Del("consistent")
	}
	if label.Func == "" || slices.ContainsFunc(foreign, query.Has) {
		return label, owner, false
	}
	switch tag := query.Get("tag"); {
	case label.Func == "key" && query.Has("recurse"):
		label.Func = "ls"
	case tag != "" && label.Arg != "":
		label.Arg = tag + "." + label.Arg
	}

	// Templates allow stale reads, and applications seldom do. Two requests have
	// no parameters at all, and count only if a template here could send them.
	if !query.Has("stale") && !checks && (path != "agent/self" && path != "catalog/datacenters" || !r.anyTemplateMayAsk(label)) {
		return label, owner, false
	}
	if token(in) != NoToken {
		r.Adopter.ConsulToken(in.Context(), r.Link.Name, token(in))
	}
	owner, service, _ := r.Tasks.Holder(structs.KindConsul, token(in))
	// What no protected task's template could ask is an application's, and must get its errors.
	mayAsk := owner == shared || r.Tasks.TemplatesOf(owner).MayAsk(label)
	return label, owner, !service && mayAsk && r.Tasks.Standing(owner, label).Protected()
}

func (r *Relay) anyTemplateMayAsk(label servicecache.Label) bool {
	return slices.ContainsFunc(r.Tasks.Allocs(), func(a *allocrunner.Alloc) bool {
		return slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool { return t.Templates.MayAsk(label) })
	})
}

func token(in *http.Request) string {
	bearer, _ := strings.CutPrefix(in.Header.Get("Authorization"), "Bearer ")
	return cmp.Or(in.Header.Get("X-Consul-Token"), bearer)
}
