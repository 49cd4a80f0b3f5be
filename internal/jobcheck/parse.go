package jobcheck

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

func (l Loader) parse(ctx context.Context, input Input, text []byte) (*Job, error) {
	name := input.Name
	spec, err := l.decode(ctx, input, plaintext.Decode(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if value(spec.Namespace) == "" {
		spec.Namespace = nil
		if namespace := l.API.Namespace; namespace != "" && namespace != api.AllNamespacesNamespace {
			spec.Namespace = &namespace
		}
	}
	job, err := newJob(spec, false)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	job.input, job.text = input, text
	return job, nil
}

func isJSON(name string, text []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) || strings.EqualFold(filepath.Ext(name), ".json")
}

func (l Loader) decode(ctx context.Context, input Input, text []byte) (*api.Job, error) {
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return nil, errors.New("the job file is empty")
	case !isJSON(input.Name, text):
		return l.parseHCL(ctx, input, text)
	case len(l.Vars)+len(l.VarFiles) > 0 && !l.Several:
		return nil, errors.New("-var and -var-file apply to HCL, and this is JSON")
	}
	return parseJSON(text)
}

// parseJSON reads the API's form of a job, with or without {"Job": …} around it.
func parseJSON(text []byte) (*api.Job, error) {
	var file struct {
		Wrapped *api.Job `json:"Job"`
		api.Job
	}
	err := json.Unmarshal(text, &file)
	line := func(offset int64) int { return 1 + bytes.Count(text[:min(int(offset), len(text))], []byte("\n")) }

	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: not valid JSON: %w", line(syntax.Offset-1), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		switch {
		case wrong.Field == "":
			return nil, fmt.Errorf("expected one job, as a JSON object, but found a JSON %s", wrong.Value)
		case wrong.Type == reflect.TypeFor[time.Duration]():
			return nil, fmt.Errorf("line %d: %s must be a whole number of nanoseconds", line(wrong.Offset), wrong.Field)
		}
		return nil, fmt.Errorf("line %d: %s cannot be a JSON %s; it must be of type %s", line(wrong.Offset), wrong.Field, wrong.Value, wrong.Type)
	}
	if err != nil {
		return nil, err
	}
	if file.Wrapped != nil {
		return file.Wrapped, nil
	}
	return &file.Job, nil
}
