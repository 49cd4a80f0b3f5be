package command

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/rivo/uniseg"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// A style is the parameter of a terminal's SGR sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	red    style = "1;31"
	green  style = "32"
	yellow style = "33"
)

// styled is text with a style. The style is applied after the text is
// cleaned, so ours are the only escape sequences that reach the terminal.
type styled struct {
	style style
	text  string
}

// A row's cells are styled, or anything that fmt can print.
type row []any

// A printer writes text for people to one stream.
type printer struct {
	w     io.Writer
	color bool
}

func (m *meta) out() printer         { return m.printerOn(m.stdout) }
func (m *meta) errorStream() printer { return m.printerOn(m.stderr) }

func (m *meta) printerOn(w io.Writer) printer {
	f, isFile := w.(*os.File)
	return printer{w, !m.noColor && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && isFile && isatty.IsTerminal(f.Fd())}
}

// line prints its parts with nothing between them.
func (p printer) line(parts ...any) {
	var line strings.Builder
	for _, part := range parts {
		line.WriteString(p.paint(cleaned(part)))
	}
	p.write(line.String())
}

func (p printer) linef(format string, args ...any) {
	p.line(fmt.Sprintf(format, args...))
}

// heading starts a section, after an empty line.
func (p printer) heading(title string) {
	p.line()
	p.line(styled{bold, title})
}

// table prints aligned columns. The first row is the header.
func (p printer) table(rows []row) { p.columns("  ", rows) }

// pairs prints rows of two cells as Key = Value.
func (p printer) pairs(rows []row) { p.columns(" = ", rows) }

func (p printer) columns(gap string, rows []row) {
	cells := make([][]styled, len(rows))
	widths := map[int]int{}
	for i, r := range rows {
		for column, value := range r {
			cell := cleaned(value)
			cell.text = cmp.Or(cell.text, "<none>")
			cells[i] = append(cells[i], cell)
			widths[column] = max(widths[column], uniseg.StringWidth(cell.text))
		}
	}
	for _, r := range cells {
		var line strings.Builder
		for column, cell := range r {
			line.WriteString(p.paint(cell))
			if column < len(r)-1 {
				line.WriteString(strings.Repeat(" ", widths[column]-uniseg.StringWidth(cell.text)) + gap)
			}
		}
		p.write(line.String())
	}
}

func cleaned(value any) styled {
	s, ok := value.(styled)
	if !ok {
		s.text = fmt.Sprint(value)
	}
	s.text = plaintext.Clean(s.text)
	return s
}

func (p printer) paint(s styled) string {
	if !p.color || s.style == plain {
		return s.text
	}
	return "\x1b[" + string(s.style) + "m" + s.text + "\x1b[0m"
}

func (p printer) write(line string) {
	_, _ = fmt.Fprintln(p.w, line) // a closed output has nobody to tell
}
