package templates

import (
	"slices"
	"strconv"
	"text/template/parse"
)

const elided = "..."

// site is a place in the syntax tree where a query function is called.
type site struct {
	name        *parse.IdentifierNode
	args        []parse.Node
	conditional bool // a render may not come by
}

// find returns the sites at and below node.
func find(node parse.Node) []site {
	switch n := node.(type) {
	case *parse.ListNode:
		if n != nil {
			return findAll(n.Nodes...)
		}
	case *parse.PipeNode:
		if n != nil {
			return findInPipeline(n.Cmds)
		}
	case *parse.ActionNode:
		return find(n.Pipe)
	case *parse.TemplateNode:
		return find(n.Pipe)
	case *parse.IfNode:
		return findInBranch(n.BranchNode)
	case *parse.RangeNode:
		return findInBranch(n.BranchNode)
	case *parse.WithNode:
		return findInBranch(n.BranchNode)
	case *parse.ChainNode:
		return find(n.Node)
	case *parse.IdentifierNode:
		// A bare name as an argument is a call too, as in "len nodes".
		if isQuery(n) {
			return []site{{name: n}}
		}
	}
	return nil
}

func findInBranch(branch parse.BranchNode) []site {
	return append(find(branch.Pipe), conditional(findAll(branch.List, branch.ElseList))...)
}

func conditional(sites []site) []site {
	for i := range sites {
		sites[i].conditional = true
	}
	return sites
}

func findAll(nodes ...parse.Node) []site {
	var sites []site
	for _, node := range nodes {
		sites = append(sites, find(node)...)
	}
	return sites
}

func findInPipeline(cmds []*parse.CommandNode) []site {
	var sites []site
	for i, cmd := range cmds {
		operands := cmd.Args
		if name, ok := operands[0].(*parse.IdentifierNode); ok && isQuery(name) {
			operands = operands[1:]
			args := slices.Clone(operands)
			if i > 0 {
				args = append(args, &parse.PipeNode{NodeType: parse.NodePipe, Cmds: cmds[:i]})
			}
			sites = append(sites, site{name: name, args: args})
		}
		nested := findAll(operands...)
		if first := cmd.Args[0].String(); first == "and" || first == "or" {
			nested = conditional(nested)
		}
		sites = append(sites, nested...)
	}
	return sites
}

func isQuery(name *parse.IdentifierNode) bool {
	_, ok := functions[name.Ident]
	return ok
}

func (s site) call() Found {
	call := Found{Kind: functions[s.name.Ident], Func: s.name.Ident, conditional: s.conditional}
	for i, arg := range s.args {
		switch n := unwrap(arg).(type) {
		case *parse.StringNode:
			if len(call.Args) == i {
				call.Args = append(call.Args, n.Text)
			}
			// Quoting again puts a raw string on one line, and escapes control characters.
			call.written = append(call.written, strconv.Quote(n.Text))
		case *parse.NumberNode, *parse.BoolNode:
			call.written = append(call.written, n.String())
		default:
			call.Computed = true
			call.written = append(call.written, expression(n))
		}
	}
	return call
}

// unwrap removes parentheses around a single operand.
func unwrap(node parse.Node) parse.Node {
	for {
		pipe, ok := node.(*parse.PipeNode)
		if !ok || len(pipe.Cmds) != 1 || len(pipe.Cmds[0].Args) != 1 {
			return node
		}
		node = pipe.Cmds[0].Args[0]
	}
}

// expression writes a computed argument, unless that would reveal the values
// of a call nested in it.
func expression(node parse.Node) string {
	for _, nested := range find(node) {
		if takesValues(nested.name.Ident) && len(nested.args) > 1 {
			return "(" + elided + ")"
		}
	}
	if _, ok := node.(*parse.PipeNode); ok {
		return "(" + node.String() + ")"
	}
	return node.String()
}
