// Package split turns the configuration of an agent that is both a server and a
// client into a folder with one for each, systemd drop-ins, and the steps to
// take. It only reads the originals, and starts no agent.
package split

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream/discovery"
)

// Request says what to split, and where to.
type Request struct {
	Paths      []string // the agent's -config, in order
	Out        string   // a folder that is empty or does not exist
	ClientPort int      // zero to have one chosen
	Environ    []string

	NomadBin, HoldoverBin string // absolute
}

// Write fills r.Out and returns the steps to take. If it fails, it leaves nothing behind.
func Write(ctx context.Context, r Request) (steps string, err error) {
	combined, err := nomadconfig.LoadCombined(r.Paths, r.Environ)
	if err != nil {
		return "", err
	}
	// First the originals, so that complaints name the files that can be corrected.
	if err := combined.Validate(ctx, r.NomadBin); err != nil {
		return "", err
	}
	if r.ClientPort, err = clientPort(combined, r.ClientPort); err != nil {
		return "", err
	}
	halves, err := combined.Split(r.ClientPort)
	if err != nil {
		return "", err
	}
	files, err := folder{r, combined, halves}.files()
	if err != nil {
		return "", err
	}

	undo, err := claim(r.Out)
	if err != nil {
		return "", err
	}
	if err = writeAll(r.Out, files); err == nil {
		err = r.validate(ctx, halves)
	}
	if err != nil {
		return "", errors.Join(err, undo())
	}
	return string(files[stepsFile]), nil
}

// claim makes sure of an empty folder, and returns how to take back what is then written.
func claim(dir string) (undo func() error, err error) {
	if err = os.Mkdir(dir, 0o700); err == nil {
		return func() error { return os.RemoveAll(dir) }, nil
	}
	if !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%w; name another folder with -out", err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		return nil, fmt.Errorf("%s exists and is not an empty folder; remove it, or name a new one with -out", dir)
	}
	return func() (err error) {
		for _, name := range []string{serverDir, clientDir, systemdDir, stepsFile} {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
		return err
	}, nil
}

// writeAll keeps the files private, since they hold the originals' tokens.
func writeAll(dir string, files map[string][]byte) error {
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(path, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (r Request) validate(ctx context.Context, halves nomadconfig.Halves) error {
	server := configFlags(filepath.Join(r.Out, serverDir), halves.Server)
	if err := nomadconfig.ValidateServer(ctx, r.NomadBin, server, r.Environ); err != nil {
		return fmt.Errorf("the server would not start, so nothing is written: %w", err)
	}
	client, err := nomadconfig.Load(configFlags(filepath.Join(r.Out, clientDir), halves.Client), r.Environ)
	if err == nil {
		finder := discovery.Finder{Join: client.Join}
		err = errors.Join(client.Validate(ctx, r.NomadBin), finder.Check())
	}
	if err != nil {
		return fmt.Errorf("the client would not start, so nothing is written: %w", err)
	}
	return nil
}

func configFlags(dir string, half nomadconfig.Half) []string {
	var paths []string
	for _, config := range half.Configs {
		paths = append(paths, filepath.Join(dir, config))
	}
	return nomadconfig.ConfigFlags(paths)
}
