package nomadconfig

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	overlayName = "overlay.hcl"
	copiesName  = "config"
	// These files have no settings. Nomad is given the first several times in a row
	// and then the second. That tells a reload from a backup, which reads each once.
	reloadName    = "reload.hcl"
	reloadEndName = "reload-end.hcl"
	reloadReads   = 3
)

// Derive writes a configuration that puts Nomad behind the relays. The files that can
// hold tokens go into secretDir, and Nomad reads them only when it starts or reloads.
// The other files go into dir.
//
// The arguments depend on Nomad's own, not on which files there are, so a
// running Nomad can reload after a later Derive into the same directories.
// Nothing is written unless every input could be read.
func (c *Config) Derive(dir, secretDir string, r Relays) (*Derived, error) {
	if r.RPC == "" {
		return nil, errors.New("deriving Nomad's configuration: the RPC relay has no address")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("deriving Nomad's configuration: %w", err)
	}
	p := c.plan(dir, r, func(secret string) string { return secret })

	overlay := filepath.Join(secretDir, overlayName)
	files := map[string][]byte{overlay: []byte("# Written by Holdover at each start and reload. Edits are lost.\n" + p.overlay.String())}
	var args []string
	reads := append(slices.Repeat([]string{filepath.Join(dir, reloadName)}, reloadReads), filepath.Join(dir, reloadEndName))
	for _, path := range reads {
		files[path] = []byte("# Holdover notices that Nomad reloads by its reads of this file.\n")
		args = append(args, "-config="+path)
	}
	for path, trust := range p.bundles {
		if files[path], err = bundle(trust, r.LocalCA, c.env); err != nil {
			return nil, err
		}
	}

	// Each -config gets a directory of its own. Nomad merges within a directory
	// first, so one for them all would give another result.
	var dirs []string
	for i, source := range c.sources {
		sub := filepath.Join(secretDir, copiesName, fmt.Sprint(i+1))
		dirs, args = append(dirs, sub), append(args, "-config="+sub)
		for _, f := range source {
			if files[filepath.Join(sub, f.copyName())], err = f.withoutJoins(); err != nil {
				return nil, err
			}
		}
	}
	if err := install(secretDir, dirs, files); err != nil {
		return nil, fmt.Errorf("writing Nomad's derived configuration: %w", err)
	}

	replaced := p.unsetEnv
	for _, entry := range p.setEnv {
		name, _, _ := strings.Cut(entry, "=")
		replaced = append([]string{name}, replaced...)
	}
	return &Derived{
		Args:  append(append(args, "-config="+overlay), c.args.without(append(p.dropped, "config"))...),
		Env:   append(c.env.without(replaced...), p.setEnv...),
		Reads: reads,
	}, nil
}

// RemoveSecrets deletes what an earlier Derive wrote into a secretDir.
func RemoveSecrets(dir string) (err error) {
	entries, _ := os.ReadDir(dir) // a directory that cannot be read has a warning already
	for _, entry := range entries {
		if name := entry.Name(); name == overlayName || name == copiesName || strings.HasSuffix(name, ".tmp") {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
	}
	return err
}

// install writes files, and removes the copies of files that the operator has
// removed. Old CA bundles stay: Nomad keeps its Consul settings across a reload.
func install(dir string, copies []string, files map[string][]byte) error {
	root := filepath.Join(dir, copiesName)
	wanted := map[string]bool{}
	for _, path := range append([]string{root}, copies...) {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		wanted[path] = true
	}
	for path, content := range files {
		if err := replaceFile(path, content); err != nil {
			return err
		}
		wanted[path] = true
	}
	for _, parent := range append([]string{root}, copies...) {
		entries, err := os.ReadDir(parent)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if path := filepath.Join(parent, entry.Name()); !wanted[path] {
				if err := os.RemoveAll(path); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// replaceFile does not sync: the files are derived again at every start.
func replaceFile(path string, content []byte) error {
	// Leaving an equal file alone spares flash, and works on a full disk.
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	tmp, err := os.CreateTemp(filepath.Dir(path), "*.tmp") // mode 0600, and a name that Nomad skips
	if err != nil {
		return err
	}
	_, err = tmp.Write(content)
	if err = errors.Join(err, tmp.Close()); err == nil {
		err = os.Rename(tmp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(tmp.Name()) // the first error is the one to report
	}
	return err
}
