package jobcheck

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// Input is one job to load.
type Input struct {
	Name     string // a file, "-", or the ID of a registered job
	InFolder bool
}

// Find returns each job that the arguments name, once. A folder stands for the
// job files in it and below it.
func Find(args []string) (inputs []Input, _ error) {
	seen := map[string]bool{}
	for _, arg := range args {
		found := []Input{{Name: arg}}
		if info, err := os.Stat(arg); err == nil && info.IsDir() && arg != stdinName {
			if found, err = findInFolder(arg); err != nil {
				return nil, err
			}
		}
		for _, input := range found {
			if name := filepath.Clean(input.Name); !seen[name] {
				inputs, seen[name] = append(inputs, input), true
			}
		}
	}
	return inputs, nil
}

func findInFolder(folder string) (inputs []Input, _ error) {
	// With a slash at its end, a link to a folder is followed.
	root := folder + "/"
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch hidden := path != root && strings.HasPrefix(filepath.Base(path), "."); {
		case err != nil:
			return err
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && holdsJob(path):
			inputs = append(inputs, Input{Name: path, InFolder: true})
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("looking for job files: %w", err)
	case len(inputs) == 0:
		return nil, fmt.Errorf("the folder %q has no job in a .nomad, .hcl or .json file; "+
			"to check a registered job of that name, run this in another folder", folder)
	}
	return inputs, nil
}

// jobSigns tell a job from the variables, policies and volumes that lie beside it.
var jobSigns = map[string]*regexp.Regexp{
	".nomad": regexp.MustCompile(``),
	".hcl":   regexp.MustCompile(`(?m)^\s*job(\s*"|\s+[\w-]+\s*\{)`),
	".json":  regexp.MustCompile(`(?i)"TaskGroups"\s*:`),
}

// holdsJob counts a file that cannot be read as a job, so that loading it gives the error.
func holdsJob(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	sign := jobSigns[filepath.Ext(name)]
	if info, err := os.Stat(path); sign == nil || err == nil && !info.Mode().IsRegular() {
		return false
	}
	text, err := os.ReadFile(path)
	return err != nil || strings.HasSuffix(name, ".nomad.hcl") || strings.HasSuffix(name, ".nomad.json") || sign.Match(plaintext.Decode(text))
}

// CheckVars refuses a -var that none of several jobs declares. Each job takes
// only its own, so a typo would otherwise pass.
func (l Loader) CheckVars(inputs []Input) error {
	unused := l.Vars
	for _, input := range inputs {
		text, err := os.ReadFile(input.Name)
		if err != nil {
			return nil // it may declare any of them
		}
		unused = slices.DeleteFunc(slices.Clone(unused), func(pair string) bool { return declares(plaintext.Decode(text), pair) })
	}
	if len(unused) > 0 {
		name, _, _ := strings.Cut(unused[0], "=")
		return fmt.Errorf("-var: none of these jobs has a variable %q", name)
	}
	return nil
}

// declares reports whether a job has the variable that name=value sets.
func declares(job []byte, pair string) bool {
	name, _, _ := strings.Cut(pair, "=")
	return slices.ContainsFunc(declared.FindAllSubmatch(job, -1), func(match [][]byte) bool { return string(match[1]) == name })
}
