package migrate

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/relay/consul"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The first release kept two kinds of Consul answer for the node, under the token that
// asked: those of a task whose login it had not seen, and those that Nomad 2.0.4 asks for
// with a placeholder. Only a hash names such a request, so it is found by trying those
// that the task's templates can make.

// consulTokens returns each token that an answer may be under, and whose it is today.
func (s Store) consulTokens() map[string]servicecache.Owner {
	owners := map[string]servicecache.Owner{consul.NoToken: {}}
	for _, a := range s.Tasks.Allocs() {
		for _, t := range a.Tasks {
			owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
			// A task can write that file, so it counts only where a login is missing.
			if token := adopt.ConsulTokenFile(s.Config.AllocDir, owner); token != "" && token != consul.NoToken && len(a.ConsulLogins) > 0 && t.Shares() {
				owners[token] = owner
			}
		}
	}
	return owners
}

func (s Store) consulAnswer(e servicecache.Entry, tokens map[string]servicecache.Owner, selected map[string]bool) {
	for _, request := range requestsFor(e.Label, selected) {
		for token, owner := range tokens {
			if consul.Digest(token+"\n", request.Path, request.Query(), http.Header{}) != e.Key.Query {
				continue
			}
			s.Cache.Evict(e.Key)
			credential := ""
			if owner == (servicecache.Owner{}) {
				credential = "\n"
			}
			e.Key.Owner, e.Key.Query = owner, consul.Digest(credential, request.Path, request.Query(), http.Header{})
			if _, newer := s.Cache.Get(e.Key); !newer {
				s.Cache.Put(e)
				s.Cache.MarkStale(e.Key, e.StaleSince)
			}
			return
		}
	}
}

// selectors are the parts of a call that become parameters: ?ns=…, @dc and ~near.
var selectors = regexp.MustCompile(`^\w+ "[^"?@~|]*(?:\?([^"@~|]*))?(?:@([^"~|]*))?(?:~([^"|]*))?`)

// consulSelectors returns the parameters that any task's calls add to a request.
func (s Store) consulSelectors() map[string]bool {
	selected := map[string]bool{"": true}
	for _, a := range s.Tasks.Allocs() {
		for _, t := range a.Tasks {
			for _, c := range t.Templates.Calls {
				if c.Kind == structs.KindConsul {
					selected[selectorOf(c)] = true
				}
			}
		}
	}
	return selected
}

func selectorOf(c templates.Call) string {
	m := selectors.FindStringSubmatch(c.Text)
	if m == nil {
		return ""
	}
	params, _ := url.ParseQuery(m[1]) // what does not parse matches nothing
	for name, value := range map[string]string{"dc": m[2], "near": m[3]} {
		if value != "" {
			params.Set(name, value)
		}
	}
	return params.Encode()
}

// requestsFor returns the requests that may have been made for a query.
func requestsFor(label servicecache.Label, selected map[string]bool) (requests []*url.URL) {
	function, variants := label.Func, []string{""}
	args := []string{label.Arg}
	switch function {
	case "ls":
		function, variants, args = "key", []string{"recurse="}, append(args, label.Arg+"/")
	case "service", "connect":
		variants = append(variants, "passing=1")
		if i := strings.LastIndex(label.Arg, "."); i >= 0 {
			tag := "tag=" + url.QueryEscape(label.Arg[:i])
			variants, args = []string{tag, tag + "&passing=1"}, []string{label.Arg[i+1:]}
		}
	}
	for _, path := range consul.Paths(function) {
		for _, arg := range args {
			for _, variant := range variants {
				for selector := range selected {
					requests = append(requests, &url.URL{Path: path + arg, RawQuery: variant + "&" + selector})
				}
			}
		}
	}
	return requests
}
