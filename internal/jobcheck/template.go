package jobcheck

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/templates"
)

// checkTemplate returns a template's calls in every branch, and the same as
// queries, followed by what the computed ones resolve to.
func (s scope) checkTemplate(template *api.Template) ([]templates.Found, []Query) {
	dest, text := *template.DestPath, *template.EmbeddedTmpl
	if text == "" {
		s.add(TemplateSource, Note,
			fmt.Sprintf("Template %q comes from the file %q on the node, so its queries were not checked.", dest, *template.SourcePath),
			`To have them checked, put the text in the job with data = file("...").`)
		return nil, nil
	}
	invalid := func(err error) {
		s.add(TemplateInvalid, Risk,
			fmt.Sprintf("Template %q cannot be rendered: %s.", dest, explain(err)),
			"Correct the template; Nomad fails the task when it meets this error.")
	}

	calls, err := templates.Scan(text, *template.LeftDelim, *template.RightDelim)
	if err != nil {
		invalid(err)
		return nil, nil
	}

	pass := firstPass{namespace: *s.job.spec.Namespace, env: s.env()}
	var queries []Query
	literal, failed := map[string]bool{}, false
	for _, call := range calls {
		queries = append(queries, Query{Kind: call.Kind, Query: call.String(), Template: dest, Computed: call.Computed})
		if call.Computed {
			continue
		}
		// Alone, a call is validated even if the first pass would not reach it.
		asked, err := pass.run(action(call), "", "")
		if err != nil {
			failed = true
			invalid(fmt.Errorf("%s: %s", call, cause(err)))
		}
		for _, query := range asked {
			literal[query.Query] = true
		}
	}

	asked, err := pass.run(text, *template.LeftDelim, *template.RightDelim)
	if err != nil && !failed {
		invalid(err)
	}
	for _, query := range asked {
		if !literal[query.Query] {
			query.Template, query.Resolved = dest, true
			queries = append(queries, query)
		}
	}
	return calls, queries
}

// action is a template that makes one literal call.
func action(call templates.Found) string {
	text := call.String()
	if strings.HasSuffix(text, " ...") {
		text = call.Func
		for _, arg := range call.Args {
			text += " " + strconv.Quote(arg)
		}
	}
	return "{{ " + text + " }}"
}

// env returns the task's variables that are known before it is placed.
func (s scope) env() map[string]string {
	job := s.job.spec
	env := map[string]string{
		"NOMAD_NAMESPACE":  *job.Namespace,
		"NOMAD_GROUP_NAME": *s.group.Name,
		"NOMAD_TASK_NAME":  s.task.Name,
	}
	// Each run of these is a job of its own, with another name and perhaps other meta.
	if !job.IsPeriodic() && !job.IsParameterized() {
		env["NOMAD_JOB_ID"], env["NOMAD_JOB_NAME"] = *job.ID, *job.Name
		for key, text := range s.meta() {
			env["NOMAD_META_"+key], env["NOMAD_META_"+strings.ToUpper(key)] = text, text
		}
	}
	for key, text := range s.task.Env {
		env[key] = text
	}
	return env
}

var (
	errorLine = regexp.MustCompile(`template: :(\d+)(?::\d+)?: `)
	// Go's errors repeat the failed call with its arguments, and so do some of
	// consul-template's. Those can be secret.
	errorCall   = regexp.MustCompile(`(?s)executing "[^"]*" at <.*>: `)
	errorValues = regexp.MustCompile(`(?s)not k=v pair ".*"`)
)

// explain words a template's error as "line 3: cause".
func explain(err error) string {
	if line := errorLine.FindStringSubmatch(err.Error()); line != nil {
		return "line " + line[1] + ": " + cause(err)
	}
	return cause(err)
}

func cause(err error) string {
	text := err.Error()
	if at := errorLine.FindStringIndex(text); at != nil {
		text = text[at[1]:]
	}
	text = errorValues.ReplaceAllString(text, "an argument is not key=value")
	return errorCall.ReplaceAllString(text, "")
}
