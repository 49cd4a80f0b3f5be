package command

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/posener/complete"
	"github.com/rivo/uniseg"

	"github.com/nomad-holdover/holdover/internal/jobcheck"
	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// jobCheckTimeout keeps a silent server from hanging a pipeline.
const jobCheckTimeout = time.Minute

// longestOutage keeps the lengths that are advised, multiples of it, within a Duration.
const longestOutage = 10 * 365 * 24 * time.Hour

type jobCheckCommand struct{ meta }

func (*jobCheckCommand) Synopsis() string { return "Say what a job would lose in an outage" }

func (*jobCheckCommand) Help() string {
	return `Usage: holdover job check [options] <file or job ID>

  Lists what each task asks of Nomad, Consul and Vault, and says what an outage
  would cost the job and how to prevent it. The job is an HCL or JSON file ("-"
  for standard input), or else the ID or ID prefix of a registered job.

  Exits 0 when nothing is at risk, 2 when something is, and 1 on error.

  NOMAD_ADDR, NOMAD_TOKEN, NOMAD_CACERT and the other NOMAD_* variables mean
  what they mean to Nomad.

Options:

  -address=<url>
    The Nomad agent to ask. Overrides NOMAD_ADDR.

  -namespace=<name>
    The job's namespace, or "*" to look in all. Overrides NOMAD_NAMESPACE.

  -region=<name>
    The job's region. Overrides NOMAD_REGION.

  -var=<name=value>, -var-file=<path>
    Set variables of an HCL job. Both may be repeated.

  -nomad-bin=<path>
    The nomad program that parses HCL. By default it is nomad on PATH; if there
    is none, the agent's API parses it.

  -outage=<duration>
    The length of outage to judge by, such as 12h or 14d. The default is 72h.

  -ignore=<code,...>
    Leave out findings that you accept. May be repeated.
` + outputOptions
}

type jobCheckOptions struct {
	loader jobcheck.Loader
	ignore []string
	outage time.Duration
}

func (c *jobCheckCommand) flags() (*flag.FlagSet, *jobCheckOptions) {
	config := api.DefaultConfig()
	o := &jobCheckOptions{loader: jobcheck.Loader{API: config, Stdin: c.stdin}}
	flags := c.flagSet("job check")
	flags.StringVar(&config.Address, "address", config.Address, "")
	flags.StringVar(&config.Namespace, "namespace", config.Namespace, "")
	flags.StringVar(&config.Region, "region", config.Region, "")
	flags.StringVar(&o.loader.NomadBin, "nomad-bin", "", "")
	durationVar(flags, &o.outage, "outage", jobcheck.DefaultOutage)
	for name, list := range map[string]*[]string{"var": &o.loader.Vars, "var-file": &o.loader.VarFiles, "ignore": &o.ignore} {
		flags.Func(name, "", func(value string) error {
			*list = append(*list, value)
			return nil
		})
	}
	return flags, o
}

func (c *jobCheckCommand) AutocompleteFlags() complete.Flags {
	flags, _ := c.flags()
	predictors := completeFlags(flags)
	predictors["-var-file"] = complete.PredictFiles("*")
	predictors["-ignore"] = complete.PredictSet(jobCheckCodes()...)
	return predictors
}

func (*jobCheckCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictOr(complete.PredictFiles("*.nomad"), complete.PredictFiles("*.hcl"), complete.PredictFiles("*.json"))
}

func jobCheckCodes() []string {
	var names []string
	for _, code := range jobcheck.Codes() {
		names = append(names, string(code))
	}
	return names
}

func (c *jobCheckCommand) Run(args []string) int {
	flags, options := c.flags()
	args, err := c.parse(flags, args)
	if err != nil {
		return c.fail(err)
	}
	if len(args) != 1 {
		return c.fail(usageError(flags, "give one job file or job ID"))
	}
	if options.outage < time.Second || options.outage > longestOutage {
		return c.fail(usageError(flags, "-outage: give a length from 1s to %s", plaintext.Duration(longestOutage)))
	}
	var ignored []jobcheck.Code
	for name := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(options.ignore, " "), ",", " ")) {
		if !slices.Contains(jobCheckCodes(), name) {
			return c.fail(fmt.Errorf("-ignore: %q is not one of %s", name, strings.Join(jobCheckCodes(), ", ")))
		}
		ignored = append(ignored, jobcheck.Code(name))
	}

	ctx, cancel := context.WithTimeout(context.Background(), jobCheckTimeout)
	defer cancel()
	job, err := options.loader.Load(ctx, args[0])
	if err != nil {
		// Nomad's parser reports one problem per line.
		lines := strings.Split(err.Error(), "\n")
		c.errorStream().line(styled{red, "Error: " + lines[0]})
		for _, line := range lines[1:] {
			c.errorStream().line("  ", strings.TrimSpace(line))
		}
		return exitError
	}

	report := jobcheck.Check(job, options.outage)
	report.Ignore(ignored...)
	code := exitOK
	if report.Count(jobcheck.Risk) > 0 {
		code = exitAttention
	}
	return c.show(report, code, func() { c.print(report) })
}

func (c *jobCheckCommand) print(report *jobcheck.Report) {
	out := c.out()
	verdict := styled{green, "nothing at risk"}
	if risks := report.Count(jobcheck.Risk); risks > 0 {
		verdict = styled{red, countOf(risks, "risk")}
	}
	outage := plaintext.Duration(time.Duration(report.OutageSeconds) * time.Second)
	out.pairs([]row{{"Job", report.JobID}, {"Namespace", report.Namespace}, {"Outage", outage}, {"Result", verdict}})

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
