package durable

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

func options(t testing.TB, dir, key string) Options {
	sealer, err := seal.New([]byte(key + "-0123456789abcdef"))
	must.NoError(t, err)
	return Options{Path: filepath.Join(dir, "test.db"), Sealer: sealer, Log: hclog.NewNullLogger()}
}

// store is a Table or a Log, so that one test serves both.
type store struct {
	*File
	add    func(value string)
	values func() int
}

var kinds = map[string]func(Options) store{
	"table": func(opts Options) store {
		t := NewTable[string](Open(opts), "things")
		return store{t.File, func(value string) { t.Set(value, value) }, func() int { return len(t.All()) }}
	},
	"log": func(opts Options) store {
		l := OpenLog[string](opts)
		return store{l.File, func(value string) { l.Append(value) }, func() int { return len(l.Entries()) }}
	},
}

// fill writes enough to take many pages.
func fill(t testing.TB, s store) {
	for i := range 200 {
		s.add(fmt.Sprintf("secret-%d-%s", i, strings.Repeat("x", 500)))
	}
	must.True(t, s.Sync())
	s.Close()
}

// copies lists the files beside a store's own.
func copies(t testing.TB, opts Options) []string {
	paths, err := filepath.Glob(opts.Path + ".*")
	must.NoError(t, err)
	return paths
}
