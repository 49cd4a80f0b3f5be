package command

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/nomad-holdover/holdover/internal/jobcheck"
	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// printSeveral ends with a line for each job, since the first reports scroll away.
func (c *jobCheckCommand) printSeveral(reports []*jobcheck.Report, failed []string) {
	rows := []row{{"File", "Job", "Result"}}
	for i, report := range reports {
		if i > 0 {
			c.out().line()
		}
		c.print(report, row{"File", cmp.Or(report.File, notApplicable)})
		result := verdictOf(report)
		if len(report.Fixed) > 0 {
			result.text += ", after -fix changed " + countOf(len(report.Fixed), "group")
		}
		rows = append(rows, row{cmp.Or(report.File, notApplicable), report.JobID, result})
	}
	for _, name := range failed {
		rows = append(rows, row{name, notApplicable, styled{red, "error"}})
	}
	c.out().heading("Summary")
	c.out().table(rows)
}

func verdictOf(report *jobcheck.Report) styled {
	if risks := report.Count(jobcheck.Risk); risks > 0 {
		return styled{red, countOf(risks, "risk")}
	}
	return styled{green, "nothing at risk"}
}

// printError keeps the lines of Nomad's parser, which reports one problem on each.
func (c *jobCheckCommand) printError(err error) {
	lines := strings.Split(err.Error(), "\n")
	c.errorStream().line(styled{red, "Error: " + lines[0]})
	for _, line := range lines[1:] {
		c.errorStream().line("  ", strings.TrimSpace(line))
	}
}

func (c *jobCheckCommand) print(report *jobcheck.Report, about ...row) {
	out := c.out()
	outage := plaintext.Duration(time.Duration(report.OutageSeconds) * time.Second)
	about = append(about, row{"Job", report.JobID}, row{"Namespace", report.Namespace}, row{"Outage", outage})
	for _, group := range report.Fixed {
		about = append(about, row{"Fixed", fmt.Sprintf("added disconnect.lost_after to group %q", group)})
	}
	out.pairs(append(about, row{"Result", verdictOf(report)}))

	out.heading("Queries")
	rows := []row{{"Group", "Task", "Template", "Upstream", "Query"}}
	for _, task := range report.Tasks {
		if len(task.Queries) == 0 {
			rows = append(rows, row{task.Group, task.Task, "", "", ""})
		}
		for _, query := range task.Queries {
			text := query.Query
			if query.Resolved {
				text = "resolved: " + text
			}
			rows = append(rows, row{task.Group, task.Task, query.Template, query.Kind, text})
		}
	}
	out.table(rows)

	for _, finding := range report.Findings {
		label := styled{yellow, "Note"}
		if finding.Severity == jobcheck.Risk {
			label = styled{red, "Risk"}
		}
		where := "the job"
		if finding.Task != "" {
			where = fmt.Sprintf("task %q of group %q", finding.Task, finding.Group)
		} else if finding.Group != "" {
			where = fmt.Sprintf("group %q", finding.Group)
		}
		out.line()
		out.line(label, " ", styled{bold, string(finding.Code)}, " in ", where)
		printFindingText(out, finding.Message)
		printFindingText(out, "Fix: "+finding.Fix)
	}
}

// printFindingText indents a paragraph and wraps it for 80 columns.
func printFindingText(out printer, text string) {
	const width = 80
	line := ""
	for word := range strings.FieldsSeq(plaintext.Clean(text)) {
		if line != "" && uniseg.StringWidth(line+" "+word) > width {
			out.line(line)
			line = ""
		}
		line = cmp.Or(line, " ") + " " + word
	}
	out.line(line)
}
