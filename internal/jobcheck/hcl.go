package jobcheck

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// parseHCL leaves the work to Nomad, whose parser is not a library that we may
// import. The program comes first: it needs no cluster, and supports file().
func (l Loader) parseHCL(ctx context.Context, input Input, text []byte) (*api.Job, error) {
	if l.Several {
		l.Vars = slices.DeleteFunc(slices.Clone(l.Vars), func(pair string) bool { return !declares(text, pair) })
	}
	program, err := exec.LookPath(cmp.Or(l.NomadBin, "nomad"))
	switch {
	case err == nil:
		return l.parseWithProgram(ctx, program, input.Name, text)
	case l.NomadBin != "":
		return nil, fmt.Errorf("-nomad-bin: %w", err)
	case input.InFolder:
		return nil, errors.New("there is no nomad on PATH to parse it, and a folder's jobs are never sent to the API; give -nomad-bin, or name the file itself")
	}
	return l.parseWithAPI(ctx, text)
}

func (l Loader) parseWithProgram(ctx context.Context, program, name string, text []byte) (*api.Job, error) {
	// With -output, Nomad prints the job and does not submit it.
	args := []string{"job", "run", "-output", "-no-color"}
	if l.Several {
		args = append(args, "-hcl2-strict=false") // a file may set other jobs' variables too
	}
	for _, file := range l.VarFiles {
		args = append(args, "-var-file="+file)
	}
	for _, pair := range l.Vars {
		args = append(args, "-var="+pair)
	}
	// Given a name, Nomad would take it for a URL if it could.
	cmd := exec.CommandContext(ctx, program, append(args, "-")...)
	cmd.Stdin = bytes.NewReader(text)
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		said := strings.TrimPrefix(string(exit.Stderr), "Error getting job struct: Error parsing job file from -:")
		return nil, fmt.Errorf("nomad could not read the job:\n%s", strings.ReplaceAll(strings.TrimSpace(said), "stdin:", name+":"))
	}
	if err != nil {
		return nil, fmt.Errorf("running %s: %w", program, err)
	}
	spec, err := parseJSON(out)
	if err != nil {
		return nil, fmt.Errorf("%s did not print a job (is it Nomad?): %w", program, err)
	}
	return spec, nil
}

func (l Loader) parseWithAPI(ctx context.Context, text []byte) (*api.Job, error) {
	variables, err := l.variables(text)
	if err != nil {
		return nil, err
	}
	client, err := l.client()
	if err != nil {
		return nil, err
	}
	// Jobs().ParseHCLOpts makes this request, but takes no context.
	var spec api.Job
	request := &api.JobsParseRequest{JobHCL: string(text), Variables: variables}
	if _, err := client.Raw().Write("/v1/jobs/parse", request, &spec, new(api.WriteOptions).WithContext(ctx)); err != nil {
		failure := l.apiError("there is no nomad on PATH, and parsing through the API failed", "parse-job", err)
		if statusCode(err) == http.StatusBadRequest {
			return nil, fmt.Errorf("%w\nThe API has no file() and takes each variable once; for those, give -nomad-bin", failure)
		}
		return nil, fmt.Errorf("%w, or give -nomad-bin", failure)
	}
	return &spec, nil
}

var (
	declared = regexp.MustCompile(`(?m)^\s*variable\s+"?([\w-]+)`)
	assigned = regexp.MustCompile(`(?m)^\s*([\w-]+)\s*=`)
)

// variables joins NOMAD_VAR_*, the files and the flags into the one variables
// file that the API takes.
func (l Loader) variables(job []byte) (string, error) {
	values := map[string]string{}
	for _, match := range declared.FindAllSubmatch(job, -1) {
		if text, ok := os.LookupEnv("NOMAD_VAR_" + string(match[1])); ok {
			values[string(match[1])] = text
		}
	}

	var lines []string
	for _, path := range l.VarFiles {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", fmt.Errorf("-var-file: %w", err)
		}
		text = plaintext.Decode(text)
		lines = append(lines, string(text))
		for _, match := range assigned.FindAllSubmatch(text, -1) {
			delete(values, string(match[1]))
		}
	}

	for _, pair := range l.Vars {
		name, text, ok := strings.Cut(pair, "=")
		if !ok {
			return "", errors.New("each -var must be name=value")
		}
		values[name] = text
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, name+" = "+hclValue(values[name]))
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// hclValue quotes text, unless it is a list or map. Nomad converts a string to
// a number or boolean by itself.
func hclValue(text string) string {
	if strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{") {
		return text
	}
	quoted, _ := json.Marshal(text) // never fails for a string
	return strings.NewReplacer("${", "$${", "%{", "%%{").Replace(string(quoted))
}
