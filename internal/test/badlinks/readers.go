package badlinks

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A source is somewhere that a template can read a value from.
type source struct {
	kind     structs.Kind
	template string // with a verb for the path
	put      func(ctx context.Context, c *cluster.Cluster, path, value string) error
}

var (
	variable = source{structs.KindNomad, `{{ with nomadVar %q }}{{ .value }}{{ end }}`,
		func(ctx context.Context, c *cluster.Cluster, path, value string) error {
			return c.PutVariable(ctx, path, map[string]string{"value": value})
		}}
	key = source{structs.KindConsul, `{{ key %q }}`,
		func(ctx context.Context, c *cluster.Cluster, path, value string) error {
			return c.Consul.Put(ctx, path, value)
		}}
	// polledSecret is read every 10 s, so that its changes can be followed.
	polledSecret = source{structs.KindVault, `{{ with secret "kv1/%s" }}{{ .Data.value }}{{ end }}`,
		func(ctx context.Context, c *cluster.Cluster, path, value string) error {
			return c.Vault.PutKV1(ctx, path, map[string]string{"value": value, "ttl": "10s"})
		}}
	// quietSecret is read every 5 minutes, so that it hides no waste in a count of bytes.
	quietSecret = source{structs.KindVault, `{{ with secret "kv2/%s" }}{{ .Data.data.value }}{{ end }}`,
		func(ctx context.Context, c *cluster.Cluster, path, value string) error {
			return c.Vault.PutKV2(ctx, path, map[string]string{"value": value})
		}}

	// everywhere is the variable, the key and the quiet secret in one template.
	everywhere = source{structs.KindVault, `{{ with nomadVar %[1]q }}{{ .value }}{{ end }} {{ key %[1]q }} {{ with secret "kv2/%[1]s" }}{{ .Data.data.value }}{{ end }}`,
		func(ctx context.Context, c *cluster.Cluster, path, value string) error {
			return errors.Join(variable.put(ctx, c, path, value), key.put(ctx, c, path, value), quietSecret.put(ctx, c, path, value))
		}}

	kinds = []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault}
)

const firstValue = "first"

// job renders the path. A change only signals it, so any restart is a fault.
// With "noop", Nomad would not kill it when its retries run out.
func (from source) job(name, path string) cluster.Job {
	return cluster.Job{
		Name: name, Vault: from.kind == structs.KindVault,
		Templates: []cluster.Template{{Text: fmt.Sprintf(from.template, path), ChangeMode: "signal"}},
	}
}

// pathOf returns the path that withReaders gives the reader with this index.
func (from source) pathOf(index int) string { return fmt.Sprintf("%s-%d", from.kind, index) }

// A reader is a task that renders one value.
type reader struct {
	*cluster.Task
	source
	path string
}

func (r reader) shows(value string) func() bool {
	return func() bool { return r.Rendered(0) == value }
}

// withReaders returns a preparation: the client, and a task for each source,
// with a path of its own.
func withReaders(sources ...source) func(context.Context, *side) error {
	return func(ctx context.Context, s *side) error {
		if err := s.startClient(ctx); err != nil {
			return err
		}
		for i, from := range sources {
			name := from.pathOf(i)
			if err := s.addReader(ctx, from, name, from.job(name, name)); err != nil {
				return err
			}
		}
		return s.waitStarted(ctx)
	}
}

// withCopies is withReaders for that many tasks, which all read the same path.
func withCopies(tasks int, from source) func(context.Context, *side) error {
	return func(ctx context.Context, s *side) error {
		job := from.job("many", "shared")
		job.Edit = func(job *api.Job) { job.TaskGroups[0].Count = new(tasks) }
		if err := s.startClient(ctx); err != nil {
			return err
		}
		if err := s.addReader(ctx, from, "shared", job); err != nil {
			return err
		}
		placed, err := s.client.Tasks(ctx, job.Name)
		s.readers = nil
		for _, task := range placed {
			s.readers = append(s.readers, reader{task, from, "shared"})
		}
		return errors.Join(err, unless(len(placed) == tasks, "%d tasks were placed", len(placed)), s.waitStarted(ctx))
	}
}

func (s *side) addReader(ctx context.Context, from source, path string, job cluster.Job) error {
	if err := from.put(ctx, s.Cluster, path, firstValue); err != nil {
		return err
	}
	task, err := s.client.Submit(ctx, job)
	s.readers = append(s.readers, reader{task, from, path})
	return err
}

func (s *side) waitStarted(ctx context.Context) error {
	for _, r := range s.readers {
		if err := r.WaitStarted(ctx); err != nil {
			return err
		}
	}
	return nil
}

// change gives every reader's path the value.
func (s *side) change(ctx context.Context, value string) error {
	changed := map[string]bool{}
	for _, r := range s.readers {
		if !changed[r.path] {
			if err := r.put(ctx, s.Cluster, r.path, value); err != nil {
				return err
			}
		}
		changed[r.path] = true
	}
	return nil
}

func (s *side) allShow(value string) func() bool {
	return func() bool {
		for _, r := range s.readers {
			if r.Rendered(0) != value {
				return false
			}
		}
		return true
	}
}

// disturbed counts the readers that no longer have their first process.
func (s *side) disturbed() (count int) {
	for _, r := range s.readers {
		if len(r.Starts()) != 1 || !r.Alive() {
			count++
		}
	}
	return count
}

// A tally is a number for each kind of upstream.
type tally map[structs.Kind]int

// addArrivals counts each reader that shows the value.
func (t tally) addArrivals(s *side, value string) {
	for _, r := range s.readers {
		if r.Rendered(0) == value {
			t[r.kind]++
		}
	}
}

func (t tally) total() (sum int) {
	for _, n := range t {
		sum += n
	}
	return sum
}

func (t tally) String() string {
	var parts []string
	for _, kind := range kinds {
		parts = append(parts, fmt.Sprintf("%s%s %d", strings.ToUpper(string(kind[:1])), kind[1:], t[kind]))
	}
	return strings.Join(parts, ", ")
}
