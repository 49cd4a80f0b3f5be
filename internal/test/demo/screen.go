package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	margin     = "  "
	proseWidth = 78
	// Commands' tables are wider than prose. Beyond this their last column wraps.
	mostWidth = 100

	jobWidth, sideWidth = 10, 33 // of a table's columns
)

// A style is an ANSI code.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

type cell struct {
	style style
	text  string
}

// screen prints the demo. Off a terminal it writes plain text, and never
// rewrites a line.
type screen struct {
	out             io.Writer
	terminal, color bool
	width           int
	spaced          bool // the last line was blank
}

func newScreen(file *os.File) *screen {
	s := &screen{out: file, width: mostWidth}
	if size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ); err == nil && os.Getenv("TERM") != "dumb" {
		s.terminal, s.color = true, os.Getenv("NO_COLOR") == ""
		s.width = min(max(int(size.Col), proseWidth+len(margin)), mostWidth)
	}
	return s
}

func (s *screen) paint(with style, text string) string {
	if !s.color || with == "" {
		return text
	}
	return "\x1b[" + string(with) + "m" + text + "\x1b[0m"
}

func (s *screen) line(text string) {
	text = strings.TrimRight(text, " ")
	fmt.Fprintln(s.out, text)
	s.spaced = text == ""
}

func (s *screen) blank() {
	if !s.spaced {
		s.line("")
	}
}

func (s *screen) title(text string) {
	s.blank()
	s.line(s.paint(bold, text))
	s.line(s.paint(dim, strings.Repeat("-", proseWidth)))
}

func (s *screen) say(paragraph string) {
	for _, line := range wrap(margin+paragraph, proseWidth, len(margin)) {
		s.line(line)
	}
	s.blank()
}

func (s *screen) table(rows [][3]cell) {
	s.blank()
	for _, row := range rows {
		line := margin + margin
		for i, width := range []int{jobWidth, sideWidth, 0} {
			line += s.paint(row[i].style, fmt.Sprintf("%-*s", width, row[i].text))
		}
		s.line(line)
	}
	s.blank()
}

// command shows a command with its output.
func (s *screen) command(typed, output string) {
	s.line(margin + s.paint(bold, "$ "+typed))
	for line := range strings.SplitSeq(strings.TrimSpace(output), "\n") {
		line = strings.TrimRight(margin+line, " ")
		lastColumn := strings.LastIndex(line, "  ") + 2
		for _, part := range wrap(line, s.width, min(lastColumn, s.width-20)) {
			s.line(part)
		}
	}
	s.blank()
}

// during says what is going on while work runs, and then how long it took.
func (s *screen) during(what string, work func() error) error {
	start := time.Now()
	label := margin + what + " " + strings.Repeat(".", max(3, 64-len(what))) + " "
	elapsed := func() string { return fmt.Sprintf("%.0f s", time.Since(start).Seconds()) }
	fmt.Fprint(s.out, s.paint(dim, label))

	done := make(chan error)
	go func() { done <- work() }()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			if s.terminal {
				fmt.Fprint(s.out, "\r"+s.paint(dim, label+elapsed()))
			}
		case err := <-done:
			if s.terminal {
				fmt.Fprint(s.out, "\r\x1b[K"+s.paint(dim, label))
			}
			if err != nil {
				s.line(s.paint(red, "stopped"))
			} else {
				s.line(s.paint(dim, elapsed()))
			}
			return err
		}
	}
}

// wrap breaks a line at spaces, and indents what follows the first break. A
// word that cannot fit is left whole.
func wrap(line string, width, indent int) (lines []string) {
	for len(line) > width {
		at := strings.LastIndexByte(line[:width+1], ' ')
		if at <= indent {
			break
		}
		lines = append(lines, line[:at])
		line = strings.Repeat(" ", indent) + line[at+1:]
	}
	return append(lines, line)
}
