package jobcheck

import (
	"context"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/consul-template/config"
	"github.com/hashicorp/consul-template/dependency"
	"github.com/hashicorp/consul-template/template"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// unknown stands in for a value that only the node has. It is one plain word,
// so that it is valid inside any query.
const unknown = "holdoverunknown"

// passLimit ends the wait for a template that loops for very long.
const passLimit = 5 * time.Second

var kinds = map[dependency.Type]structs.Kind{
	dependency.TypeNomad:  structs.KindNomad,
	dependency.TypeConsul: structs.KindConsul,
	dependency.TypeVault:  structs.KindVault,
}

// nameDetail is what follows the path in the name of a Vault write: a digest of
// its data, or a file.
var nameDetail = regexp.MustCompile(`^(vault\.(?:write|pki)\(.*?) ?->.*\)$`)

// firstPass runs templates as Nomad first does, with no answers yet.
type firstPass struct {
	namespace string
	env       map[string]string
}

// run returns what the template asks for, even if parts of it fail. An error is
// one that Nomad would meet too; when that is uncertain, there is none.
func (p firstPass) run(text, leftDelim, rightDelim string) ([]Query, error) {
	type result struct {
		queries []Query
		err     error
	}
	ctx, cancel := context.WithTimeout(context.Background(), passLimit)
	defer cancel()
	done := make(chan result, 1)
	// A running template cannot be interrupted, only abandoned.
	go func() {
		queries, err := p.persevere(ctx, text, leftDelim, rightDelim)
		done <- result{queries, err}
	}()
	select {
	case r := <-done:
		return r.queries, r.err
	case <-ctx.Done():
		return nil, nil
	}
}

// persevere runs the template again without each command that fails, since a
// run that fails says nothing of what it asked for.
func (p firstPass) persevere(ctx context.Context, text, leftDelim, rightDelim string) (_ []Query, certain error) {
	node := &standIn{env: p.env}
	queries, err := p.execute(node, text, leftDelim, rightDelim)
	if err == nil {
		return queries, nil
	}
	if !node.guessed { // otherwise our stand-in may be the cause
		certain = err
	}
	for text, ok := rewrite(text, leftDelim, rightDelim, nil); ok && ctx.Err() == nil; text, ok = rewrite(text, "", "", err) {
		if queries, err = p.execute(node, text, "", ""); err == nil {
			break
		}
	}
	return queries, certain
}

func (p firstPass) execute(node *standIn, text, leftDelim, rightDelim string) ([]Query, error) {
	parsed, err := template.NewTemplate(&template.NewTemplateInput{
		Contents: text, LeftDelim: leftDelim, RightDelim: rightDelim, ExtFuncMap: node.functions(),
	})
	if err != nil {
		return nil, err
	}
	result, err := parsed.Execute(&template.ExecuteInput{
		Brain:  template.NewBrain(),
		Config: &config.Config{Nomad: &config.NomadConfig{Namespace: &p.namespace}},
	})
	if err != nil {
		return nil, err
	}

	var queries []Query
	for _, used := range result.Used.List() {
		name := nameDetail.ReplaceAllString(used.String(), "$1)")
		if kind, ok := kinds[used.Type()]; ok && !strings.Contains(strings.ToLower(name), unknown) {
			queries = append(queries, Query{Kind: kind, Query: name})
		}
	}
	return queries, nil
}

// standIn plays the node for the template functions that would otherwise read,
// write, print or run something on this machine.
type standIn struct {
	env     map[string]string
	guessed bool // the template was given a value that the node would not give
}

func (n *standIn) functions() map[string]any {
	guess := func(...any) string {
		n.guessed = true
		return unknown
	}
	silent := func(...any) string { return "" }
	lookup := func(name string) string {
		if text, ok := n.env[name]; ok && !strings.Contains(text, "${") {
			return text
		}
		return guess()
	}
	return map[string]any{
		"env":          lookup,
		"mustEnv":      lookup,
		"envOrDefault": func(name, _ string) string { return lookup(name) },
		"file":         guess,
		"plugin":       guess,
		"sockaddr":     guess,
		"writeToFile":  silent,
		"spew_dump":    silent,
		"spew_printf":  silent,
		funcGuess:      guess,
		funcNothing:    func(...any) []string { return nil },
	}
}
