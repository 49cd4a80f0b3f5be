package discovery

import (
	"context"
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

const secret = "hunter2"

// newFinder never asks real DNS.
func newFinder(retryJoin ...string) *Finder {
	return &Finder{
		Join: nomadconfig.Join{RetryJoin: retryJoin},
		lookupHost: func(_ context.Context, host string) ([]string, error) {
			if host == "nomad.test" {
				return []string{"127.0.0.2", "::1"}, nil
			}
			return nil, fmt.Errorf("lookup %s: no such host", host)
		},
	}
}

func TestStatic(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string][]string{
		"127.0.0.1":               {"127.0.0.1:4647"},
		"127.0.0.1:":              {"127.0.0.1:4647"},
		":5000":                   {"127.0.0.1:5000"},
		"nomad.test":              {"nomad.test:4647"},
		"nomad.test:5000":         {"nomad.test:5000"},
		"::1":                     {"[::1]:4647"},
		"[::1]":                   {"[::1]:4647"},
		"[::1]:5000":              {"[::1]:5000"},
		"fe80::1%lo":              {"[fe80::1%lo]:4647"},
		`{{ "127.0.0.1 ::1" }}`:   {"127.0.0.1:4647", "[::1]:4647"},
		"":                        nil,
		"nomad.test:99999":        nil,
		"http://nomad.test:4647":  nil,
		"{{ Nonsense }}":          nil,
		"exec=/bin/true":          nil,
		"provider=aws tag_key=it": nil,

		`{{ GetAllInterfaces | include "address" "^127.0.0.1$" | attr "address" }}:5000`: {"127.0.0.1:5000"},
	} {
		must.Eq(t, want, newFinder(entry).Static(), must.Sprint(entry))
	}
}

func TestFindKeepsOrderAndPartialResults(t *testing.T) {
	t.Parallel()
	f := newFinder("gone.test", "nomad.test:5000", "127.0.0.9:4647", "bad:port")
	f.Join.Servers = []string{"127.0.0.9"}
	servers, err := f.Find(t.Context())
	must.Eq(t, []string{"127.0.0.9:4647", "127.0.0.2:5000", "[::1]:5000"}, servers)
	must.ErrorContains(t, err, "gone.test")
	must.ErrorContains(t, err, `"bad:port" is not valid`)
}

func TestFindWithNoSource(t *testing.T) {
	t.Parallel()
	_, err := newFinder().Find(t.Context())
	must.ErrorContains(t, err, "client.servers")
}

func TestMisplacedProviderIsNotQuoted(t *testing.T) {
	t.Parallel()
	f := newFinder("secret_access_key=" + secret + " provider=aws")
	f.Join.Servers = []string{"provider=aws secret_access_key=" + secret}
	servers, err := f.Find(t.Context())
	must.SliceEmpty(t, servers)
	must.ErrorContains(t, err, "must begin with")
	must.StrNotContains(t, err.Error(), secret)
}
