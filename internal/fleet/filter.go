package fleet

import (
	"fmt"

	"github.com/hashicorp/go-bexpr"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// parseFilter reads an expression in the language of Nomad's own -filter. It is
// evaluated here, since the servers do not know a node's State.
func parseFilter(expression string) (func(structs.Node) (bool, error), error) {
	if expression == "" {
		return func(structs.Node) (bool, error) { return true, nil }, nil
	}
	evaluator, err := bexpr.CreateEvaluator(expression)
	if err != nil {
		return nil, fmt.Errorf(`the filter is not an expression such as 'State != "fresh"': %w`, err)
	}
	matches := func(node structs.Node) (match bool, err error) {
		defer func() {
			// The library panics on an operator that does not suit the field.
			if cause := recover(); cause != nil {
				err = fmt.Errorf("%v", cause)
			}
			if err != nil {
				err = fmt.Errorf("the filter cannot be applied: %w; it can compare the text fields that -json shows", err)
			}
		}()
		return evaluator.Evaluate(node)
	}
	// A misspelt field should show even if there are no nodes.
	_, err = matches(structs.Node{Meta: map[string]string{}})
	return matches, err
}
