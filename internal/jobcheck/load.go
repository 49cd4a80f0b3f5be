package jobcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// Job is a job with Nomad's defaults applied.
type Job struct {
	spec       *api.Job
	registered bool // it came from the servers, so implied identities are explicit

	input Input
	file  string // empty unless it came from a regular file
	text  []byte // as it was read
}

// Loader reads jobs.
type Loader struct {
	// API reaches Nomad, for a registered job, or for HCL when there is no nomad
	// program. Its namespace is also that of a file that names none.
	API *api.Config
	// NomadBin is the program that parses HCL. Empty means nomad, if on PATH.
	NomadBin string
	Vars     []string // name=value
	VarFiles []string
	Stdin    io.Reader
	// Several has each job take only those of the variables that it declares.
	Several bool
}

const stdinName = "-"

// Load reads a job file, or standard input for "-". If there is no such file,
// the name is the ID of a registered job, or the start of one.
func (l Loader) Load(ctx context.Context, input Input) (*Job, error) {
	switch input.Name {
	case "":
		return nil, errors.New("the job's name is empty: give a job file or a job ID")
	case stdinName:
		text, err := io.ReadAll(l.Stdin)
		if err != nil {
			return nil, fmt.Errorf("reading standard input: %w", err)
		}
		return l.parse(ctx, Input{Name: "stdin"}, text)
	}

	text, err := os.ReadFile(input.Name)
	if errors.Is(err, fs.ErrNotExist) && !looksLikePath(input.Name) {
		return l.fetch(ctx, input.Name)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the job file: %w", err)
	}
	job, err := l.parse(ctx, input, text)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(input.Name); err == nil && info.Mode().IsRegular() { // not a pipe
		job.file = input.Name
	}
	return job, nil
}

// looksLikePath cannot go by a slash alone, which dispatched jobs' IDs have.
func looksLikePath(arg string) bool {
	return filepath.IsAbs(arg) || strings.HasPrefix(arg, ".") || strings.HasSuffix(arg, "/") ||
		slices.Contains([]string{".nomad", ".hcl", ".json"}, strings.ToLower(filepath.Ext(arg)))
}

func (l Loader) fetch(ctx context.Context, id string) (*Job, error) {
	if len(l.Vars)+len(l.VarFiles) > 0 {
		return nil, fmt.Errorf("there is no file %q, and -var and -var-file do not apply to a registered job", id)
	}
	client, err := l.client()
	if err != nil {
		return nil, err
	}
	info := func(namespace, id string) (*Job, error) {
		spec, _, err := client.Jobs().Info(id, (&api.QueryOptions{Namespace: namespace}).WithContext(ctx))
		if err != nil {
			return nil, l.apiError(fmt.Sprintf("reading job %q", id), "read-job", err)
		}
		return newJob(spec, true)
	}

	// The exact ID comes first, since a token may read jobs but not list them.
	namespace := cmp.Or(l.API.Namespace, api.DefaultNamespace)
	if namespace != api.AllNamespacesNamespace {
		if job, err := info(namespace, id); statusCode(err) != http.StatusNotFound {
			return job, err
		}
	}

	matches, _, err := client.Jobs().List((&api.QueryOptions{Namespace: namespace, Prefix: id}).WithContext(ctx))
	if err != nil && statusCode(err) != http.StatusForbidden {
		return nil, l.apiError("listing jobs", "list-jobs", err)
	}
	if slices.ContainsFunc(matches, func(m *api.JobListStub) bool { return m.ID == id }) {
		matches = slices.DeleteFunc(matches, func(m *api.JobListStub) bool { return m.ID != id })
	}
	switch len(matches) {
	case 0:
		return nil, fmt.Errorf("%q is neither a file nor a job that you can read in namespace %q: check the name and -namespace", id, namespace)
	case 1:
		return info(matches[0].Namespace, matches[0].ID)
	}
	var names []string
	for _, match := range matches {
		names = append(names, fmt.Sprintf("%s (namespace %s)", match.ID, match.Namespace))
	}
	return nil, fmt.Errorf("%q matches several jobs; give the full ID and -namespace of one:\n  %s", id, strings.Join(names, "\n  "))
}

func (l Loader) client() (*api.Client, error) {
	client, err := api.NewClient(l.API)
	if err != nil {
		return nil, fmt.Errorf("setting up the Nomad client (check -address and the NOMAD_* variables): %w", err)
	}
	return client, nil
}

func (l Loader) apiError(doing, capability string, err error) error {
	switch statusCode(err) {
	case 0:
		return fmt.Errorf("%s: %w\nSet -address or NOMAD_ADDR to a Nomad agent that can be reached", doing, err)
	case http.StatusForbidden:
		return fmt.Errorf("%s: %w\nSet NOMAD_TOKEN to a token with the %s capability", doing, err, capability)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

// statusCode is zero unless Nomad answered with an error.
func statusCode(err error) int {
	response, _ := errors.AsType[api.UnexpectedResponseError](err)
	return response.StatusCode()
}

// newJob refuses an empty job, which would otherwise pass with no findings.
func newJob(spec *api.Job, registered bool) (job *Job, err error) {
	// Canonicalize follows every pointer in every list without looking.
	defer func() {
		if recover() != nil {
			job, err = nil, errors.New("one of the job's lists has a null entry: remove it")
		}
	}()
	if value(spec.ID) == "" {
		spec.ID = spec.Name
	}
	spec.Canonicalize()
	if *spec.ID == "" || len(spec.TaskGroups) == 0 {
		return nil, errors.New("this is not a job with an ID and a group; for JSON, use the output of `nomad job run -output` or `nomad job inspect`")
	}
	for _, group := range spec.TaskGroups {
		if len(group.Tasks) == 0 {
			return nil, fmt.Errorf("group %q has no tasks", *group.Name)
		}
	}
	return &Job{spec: spec, registered: registered}, nil
}
