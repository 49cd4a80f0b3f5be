package jobcheck

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/template/parse"
)

// The functions that take the place of a command that failed.
const (
	funcGuess   = "holdoverGuess"   // gives unknown
	funcNothing = "holdoverNothing" // gives an empty list, which range accepts
)

var errorPlace = regexp.MustCompile(`template: :(\d+):(\d+): executing `)

// rewrite returns a template with the usual delimiters. Given the error of
// running it, it also replaces the command at fault. It reports false if there
// is nothing left to replace.
func rewrite(text, leftDelim, rightDelim string, failure error) (string, bool) {
	root, trees := parse.New(""), map[string]*parse.Tree{}
	root.Mode = parse.SkipFuncCheck
	if _, err := root.Parse(text, leftDelim, rightDelim, trees); err != nil {
		return "", false
	}
	// executeTemplate reports its own place first, and then the one within.
	replaced := failure == nil
	if failure != nil {
		for _, place := range slices.Backward(errorPlace.FindAllStringSubmatch(failure.Error(), -1)) {
			replaced = replaced || replace(commandsAt(trees, offset(text, place[1], place[2])))
		}
	}

	var out strings.Builder
	for name, tree := range trees {
		walk(tree.Root, nil, func(node parse.Node, _ []*parse.CommandNode) {
			// Plain text may have the usual delimiters in it.
			if plain, ok := node.(*parse.TextNode); ok {
				plain.Text = fmt.Appendf(nil, "{{%q}}", plain.Text)
			}
		})
		if name == "" {
			out.WriteString(tree.Root.String())
		} else {
			fmt.Fprintf(&out, "{{define %q}}%s{{end}}", name, tree.Root)
		}
	}
	return out.String(), replaced
}

// offset takes a line, from 1, and a byte in it, from 0.
func offset(text, line, column string) parse.Pos {
	lines := strings.SplitAfter(text, "\n")
	n, _ := strconv.Atoi(line)
	at, _ := strconv.Atoi(column)
	for _, before := range lines[:min(max(n-1, 0), len(lines))] {
		at += len(before)
	}
	return parse.Pos(at)
}

// commandsAt returns the commands around a place, outermost first.
func commandsAt(trees map[string]*parse.Tree, at parse.Pos) (found []*parse.CommandNode) {
	for _, tree := range trees {
		walk(tree.Root, nil, func(node parse.Node, around []*parse.CommandNode) {
			if node.Position() == at && len(around) > len(found) {
				found = slices.Clone(around)
			}
		})
	}
	return found
}

// replace takes the innermost command that is still as it was written. If a guess
// fails too, then it is of the wrong type for the command around it, or for range.
func replace(commands []*parse.CommandNode) bool {
	for _, command := range slices.Backward(commands) {
		if name := command.Args[0].String(); name == funcGuess || name == funcNothing {
			continue
		}
		// What is in parentheses may be a query.
		args := []parse.Node{parse.NewIdentifier(funcGuess)}
		for _, arg := range command.Args {
			if chain, ok := arg.(*parse.ChainNode); ok {
				arg = chain.Node
			}
			if _, ok := arg.(*parse.PipeNode); ok {
				args = append(args, arg)
			}
		}
		command.Args = args
		return true
	}
	if len(commands) == 0 || commands[0].Args[0].String() == funcNothing {
		return false
	}
	commands[0].Args[0] = parse.NewIdentifier(funcNothing)
	return true
}

// walk visits node and all below it, each with the commands that it is part of.
func walk(node parse.Node, around []*parse.CommandNode, visit func(parse.Node, []*parse.CommandNode)) {
	var children []parse.Node
	branch := func(b parse.BranchNode) {
		if children = []parse.Node{b.Pipe, b.List}; b.ElseList != nil {
			children = append(children, b.ElseList)
		}
	}
	switch n := node.(type) {
	case *parse.ListNode:
		children = n.Nodes
	case *parse.ActionNode:
		children = []parse.Node{n.Pipe}
	case *parse.TemplateNode:
		if n.Pipe != nil {
			children = []parse.Node{n.Pipe}
		}
	case *parse.IfNode:
		branch(n.BranchNode)
	case *parse.RangeNode:
		branch(n.BranchNode)
	case *parse.WithNode:
		branch(n.BranchNode)
	case *parse.PipeNode:
		for _, command := range n.Cmds {
			children = append(children, command)
		}
	case *parse.CommandNode:
		children, around = n.Args, append(around, n)
	case *parse.ChainNode:
		children = []parse.Node{n.Node}
	}
	visit(node, around)
	for _, child := range children {
		walk(child, around, visit)
	}
}
