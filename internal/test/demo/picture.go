package main

import (
	"errors"
	"fmt"
	"html"
	"io"
	"regexp"
	"strings"
)

// A scene is one step of a run, with the last table that it printed.
type scene struct {
	title string
	jobs  []string
	sides [2][]string // for each job, on stock Nomad and under Holdover
}

var (
	stepTitle = regexp.MustCompile(`(?m)^\d+/\d+  (.+)$`)
	lastWords = regexp.MustCompile(`Running now: [^.]+\.`)
)

// readScenes reads what a screen wrote off a terminal.
func readScenes(output string) (scenes []scene) {
	titles := stepTitle.FindAllStringSubmatch(output, -1)
	for i, text := range stepTitle.Split(output, -1)[1:] {
		at := strings.LastIndex(text, margin+margin+"Job ")
		if at < 0 {
			continue
		}
		table, _, _ := strings.Cut(text[at:], "\n\n")
		s := scene{title: titles[i][1]}
		for _, row := range strings.Split(table, "\n")[1:] {
			row = fmt.Sprintf("%-*s", jobWidth+sideWidth, strings.TrimSpace(row))
			s.jobs = append(s.jobs, strings.TrimSpace(row[:jobWidth]))
			s.sides[0] = append(s.sides[0], row[jobWidth:jobWidth+sideWidth])
			s.sides[1] = append(s.sides[1], row[jobWidth+sideWidth:])
		}
		scenes = append(scenes, s)
	}
	return scenes
}

// badge returns a short word and a colour for what node.describe said.
func badge(described string) (word, colour string) {
	switch word, _, _ = strings.Cut(described, " "); word {
	case "same":
		return "runs on", "#1a7f37"
	case "new":
		return "started", "#0969da"
	case "dead", "failed":
		return word, "#cf222e"
	}
	return "waits", "#9a6700"
}

// draw turns the output of a whole run into an SVG, with a row for each step.
func draw(to io.Writer, from io.Reader) error {
	output, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	scenes, result := readScenes(string(output)), lastWords.Find(output)
	if len(scenes) == 0 || result == nil {
		return errors.New("standard input is not the output of a whole run; pipe `make demo` into it")
	}

	const pad, top, titleWidth, cellWidth, rowHeight, gap = 16, 66, 350, 62, 28, 20
	jobs := scenes[len(scenes)-1].jobs
	side := len(jobs)*cellWidth + gap
	width, bottom := titleWidth+2*side, top+len(scenes)*rowHeight

	var svg strings.Builder
	text := func(x, y int, attributes, content string) {
		fmt.Fprintf(&svg, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	const bright, faint, centred = `fill="#f0f6fc"`, `fill="#9198a1"`, ` text-anchor="middle"`
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`+"\n", width, bottom+56)
	svg.WriteString(`<rect width="100%" height="100%" rx="8" fill="#0d1117"/>` + "\n")
	text(pad, 30, bright+` font-family="monospace" font-size="14"`, "$ make demo")
	for i, name := range []string{"Stock Nomad", "Holdover"} {
		left := titleWidth + i*side
		text(left+(side-gap)/2, 30, bright+centred+` font-size="14" font-weight="bold"`, name)
		for column, job := range jobs {
			text(left+column*cellWidth+cellWidth/2, top-10, faint+centred, job)
		}
	}
	for row, s := range scenes {
		y := top + row*rowHeight
		text(pad, y+16, bright, s.title)
		for i, tasks := range s.sides {
			for column, described := range tasks {
				x := titleWidth + i*side + column*cellWidth
				word, colour := badge(described)
				fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="%d" rx="4" fill="%s"/>`+"\n", x+2, y, cellWidth-4, rowHeight-4, colour)
				text(x+cellWidth/2, y+16, bright+centred, word)
			}
		}
	}
	text(pad, bottom+20, bright+` font-weight="bold"`, string(result))
	text(pad, bottom+40, faint, "Drawn from a real run. Both clients have shortened template retries, and failed tasks are not rescheduled.")
	_, err = fmt.Fprintln(to, svg.String()+"</svg>")
	return err
}
