// Package manual holds the manual to the product. The lists come from the
// product's source, so something new fails here until it is written down.
// Metrics, alerts and flags have such tests in their own packages.
package manual

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
)

var root = os.DirFS("../../..")

func TestTheRunbookListsExactlyTheWarnings(t *testing.T) {
	var codes []string
	inspect(t, "internal/status", func(node ast.Node) {
		if literal, ok := node.(*ast.CompositeLit); ok && named(literal.Type, "Warning") && len(literal.Elts) > 0 {
			codes = append(codes, stringsIn(literal.Elts[0])...)
		}
	})
	must.SliceContains(t, codes, "not-adopted")
	must.Eq(t, distinct(codes), rowsOf(t, "website/runbook.md", "Warnings"))
}

func TestTheManualListsExactlyTheSettings(t *testing.T) {
	var settings []string
	inspect(t, "internal/nomadconfig", func(node ast.Node) {
		if spec, ok := node.(*ast.ValueSpec); ok && named(spec.Names[0], "settingNames") {
			settings = stringsIn(spec)
		}
	})
	must.SliceContains(t, settings, "stale_ok")
	must.Eq(t, distinct(settings), rowsOf(t, "website/configuration.md", "Settings"))
	must.Eq(t, distinct(policy.MetaKeys), rowsOf(t, "website/configuration.md", "Overrides in a job"))
}

func TestTheManualNamesEveryFieldOfTheAPI(t *testing.T) {
	manual, types := read(t, root, "website/api.md"), 0
	inspect(t, "nomad/structs", func(node ast.Node) {
		spec, ok := node.(*ast.TypeSpec)
		if !ok {
			return
		}
		if fields, ok := spec.Type.(*ast.StructType); ok {
			types++
			_, row, _ := strings.Cut(manual, "\n| "+spec.Name.Name+" |")
			row, _, _ = strings.Cut(row, "\n")
			for _, field := range fields.Fields.List {
				for _, name := range field.Names {
					if !strings.Contains(row, "`"+name.Name+"`") {
						t.Errorf("website/api.md lacks %s.%s", spec.Name, name)
					}
				}
			}
		}
	})
	must.Positive(t, types)
}

func TestLinksResolve(t *testing.T) {
	for _, link := range brokenLinks(t, root) {
		t.Error(link)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	must.Eq(t, []string{
		"README.md: no file for gone.md",
		"README.md: no heading for website/a.md#comment",
		"website/a.md: no heading for #gone",
	}, brokenLinks(t, fstest.MapFS{
		"README.md":    {Data: []byte("[a](website/a.md#tasks-stale_ok) [b](gone.md) [c](website/a.md#comment) [d](https://example.com/x)")},
		"website/a.md": {Data: []byte("## Tasks' `stale_ok`\n```sh\n# comment [e](code.md)\n```\n[f](../README.md) [g](#gone)")},
	}))
}

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
	firstCell   = regexp.MustCompile("(?m)^\\| `([^`]+)` \\|")
)

func brokenLinks(t *testing.T, files fs.FS) (broken []string) {
	t.Helper()
	pages, _ := fs.Glob(files, "*.md") // the patterns are valid
	manual, _ := fs.Glob(files, "website/*.md")
	must.SliceNotEmpty(t, manual)
	for _, page := range append(pages, manual...) {
		for _, to := range captures(link, prose(t, files, page)) {
			if strings.Contains(to, ":") {
				continue
			}
			target, anchor, _ := strings.Cut(to, "#")
			if target == "" {
				target = path.Base(page)
			}
			target = path.Join(path.Dir(page), target)
			if _, err := fs.Stat(files, target); err != nil {
				broken = append(broken, page+": no file for "+to)
			} else if anchor != "" && !slices.Contains(anchors(prose(t, files, target)), anchor) {
				broken = append(broken, page+": no heading for "+to)
			}
		}
	}
	return broken
}

// anchors are made from headings as GitHub makes them.
func anchors(page string) (all []string) {
	for _, title := range captures(heading, page) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title), ""), " ", "-"))
	}
	return all
}

// rowsOf returns the names that begin the rows of a section's table.
func rowsOf(t *testing.T, page, title string) []string {
	t.Helper()
	_, section, _ := strings.Cut(read(t, root, page), "\n## "+title+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	return distinct(captures(firstCell, section))
}

func prose(t *testing.T, files fs.FS, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, files, page), "")
}

func read(t *testing.T, files fs.FS, name string) string {
	t.Helper()
	text, err := fs.ReadFile(files, name)
	must.NoError(t, err)
	return string(text)
}

func captures(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// inspect visits the syntax of a package, without its tests.
func inspect(t *testing.T, dir string, visit func(ast.Node)) {
	t.Helper()
	names, err := fs.Glob(root, dir+"/*.go")
	must.NoError(t, err)
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, read(t, root, name), 0)
		must.NoError(t, err)
		for node := range ast.Preorder(file) {
			visit(node)
		}
	}
}

func named(expr ast.Expr, name string) bool {
	ident, ok := expr.(*ast.Ident)
	return ok && ident.Name == name
}

func stringsIn(tree ast.Node) (all []string) {
	for node := range ast.Preorder(tree) {
		if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			text, _ := strconv.Unquote(literal.Value) // it has been parsed
			all = append(all, text)
		}
	}
	return all
}
