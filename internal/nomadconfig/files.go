package nomadconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// A source is the files behind one -config argument, in Nomad's order.
type source []*file

// A file is one of the operator's files.
type file struct {
	path  string
	src   []byte
	layer layer
	joins block // the lists that would lead Nomad past the relay
}

// Files returns the paths of the operator's files, in Nomad's order.
func (c *Config) Files() (paths []string) {
	for _, f := range slices.Concat(c.sources...) {
		paths = append(paths, f.path)
	}
	return paths
}

// copyName is a name under which Nomad reads a copy of the file in a directory.
func (f *file) copyName() string {
	if name := filepath.Base(f.path); isConfigName(name) {
		return name
	}
	return "config.hcl" // named on the command line, so it is alone
}

// isConfigName reports whether Nomad reads a file of this name in a directory.
func isConfigName(name string) bool {
	return (strings.HasSuffix(name, ".hcl") || strings.HasSuffix(name, ".json")) && !strings.HasPrefix(name, ".#")
}

func listFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, readError(path, err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, readError(path, err)
	}
	var paths []string
	for _, entry := range entries {
		if !entry.IsDir() && isConfigName(entry.Name()) {
			paths = append(paths, filepath.Join(path, entry.Name()))
		}
	}
	return paths, nil
}

func readError(path string, err error) error {
	return fmt.Errorf("%s: cannot read the configuration: %w; check the path, and that this user may read it", plaintext.Clean(path), withoutPath(err))
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func readSource(path string) (source, error) {
	paths, err := listFiles(path)
	if err != nil {
		return nil, err
	}
	var files source
	for _, path := range paths {
		src, err := os.ReadFile(path)
		if err != nil {
			return nil, readError(path, err)
		}
		f, err := decodeFile(path, src)
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// DataDirOf returns the data_dir that a configuration file or directory sets.
// It passes over files that it cannot read or parse, unless no other sets one.
func DataDirOf(path string) (string, error) {
	paths, err := listFiles(path)
	if err != nil {
		return "", err
	}
	var dataDir text
	var skipped error
	for _, path := range paths {
		found, err := dataDirIn(path)
		dataDir, skipped = found.or(dataDir), cmp.Or(skipped, err)
	}
	if dataDir.value == "" {
		return "", cmp.Or(skipped, fmt.Errorf("%s: no data_dir is set", plaintext.Clean(path)))
	}
	return dataDir.value, nil
}

func dataDirIn(path string) (dataDir text, err error) {
	src, err := os.ReadFile(path)
	if err != nil {
		return text{}, readError(path, err)
	}
	list, err := parse(path, src)
	if err != nil {
		return text{}, err
	}
	d := &decoder{path: path}
	d.text(d.items(list), "data_dir", &dataDir)
	return dataDir, d.err
}
