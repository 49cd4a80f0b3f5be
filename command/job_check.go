package command

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/posener/complete"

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
	return `Usage: holdover job check [options] <file, folder or job ID>...

  Lists what each task asks of Nomad, Consul and Vault, and says what an outage
  would cost the job and how to prevent it. The job is an HCL or JSON file ("-"
  for standard input), or else the ID or ID prefix of a registered job. A folder
  stands for the job files in it and below it. For a folder or several jobs,
  -json prints a list.

  Exits 0 when nothing is at risk, 2 when something is, and 1 if any job could
  not be checked.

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

  -stale-reschedule
    Assume that the job's nodes have stale_reschedule = true.

  -fix
    Write the missing disconnect block into each group of an HCL file, with
    lost_after set to -outage. Comments and layout stay as they are.

  -ignore=<code,...>
    Leave out findings that you accept. May be repeated.
` + outputOptions
}

type jobCheckOptions struct {
	loader  jobcheck.Loader
	ignore  []string
	assumed jobcheck.Assumptions
	fix     bool
}

func (c *jobCheckCommand) flags() (*flag.FlagSet, *jobCheckOptions) {
	config := api.DefaultConfig()
	o := &jobCheckOptions{loader: jobcheck.Loader{API: config, Stdin: c.stdin}}
	flags := c.flagSet("job check")
	flags.StringVar(&config.Address, "address", config.Address, "")
	flags.StringVar(&config.Namespace, "namespace", config.Namespace, "")
	flags.StringVar(&config.Region, "region", config.Region, "")
	flags.StringVar(&o.loader.NomadBin, "nomad-bin", "", "")
	durationVar(flags, &o.assumed.Outage, "outage", jobcheck.DefaultOutage)
	flags.BoolVar(&o.assumed.Reschedule, "stale-reschedule", false, "")
	flags.BoolVar(&o.fix, "fix", false, "")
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
	if len(args) == 0 {
		return c.fail(usageError(flags, "give a job file, a folder or a job ID"))
	}
	if outage := options.assumed.Outage; outage < time.Second || outage > longestOutage {
		return c.fail(usageError(flags, "-outage: give a length from 1s to %s", plaintext.Duration(longestOutage)))
	}
	var ignored []jobcheck.Code
	for name := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(options.ignore, " "), ",", " ")) {
		if !slices.Contains(jobCheckCodes(), name) {
			return c.fail(fmt.Errorf("-ignore: %q is not one of %s", name, strings.Join(jobCheckCodes(), ", ")))
		}
		ignored = append(ignored, jobcheck.Code(name))
	}

	inputs, err := jobcheck.Find(args)
	if err != nil {
		return c.fail(err)
	}
	// The arguments decide the shape of the JSON, not how many jobs a folder has today.
	several := len(args) > 1 || inputs[0].InFolder
	if options.loader.Several = several; several {
		if err := options.loader.CheckVars(inputs); err != nil {
			return c.fail(err)
		}
	}

	var reports []*jobcheck.Report
	var failed []string
	for _, input := range inputs {
		if report, err := c.check(input, options, ignored); err != nil {
			c.printError(err)
			failed = append(failed, input.Name)
		} else {
			reports = append(reports, report)
		}
	}
	code := exitOK
	if len(failed) > 0 {
		code = exitError
	} else if slices.ContainsFunc(reports, func(r *jobcheck.Report) bool { return r.Count(jobcheck.Risk) > 0 }) {
		code = exitAttention
	}
	switch {
	case several:
		return c.show(reports, code, func() { c.printSeveral(reports, failed) })
	case code == exitError:
		return code
	}
	return c.show(reports[0], code, func() { c.print(reports[0]) })
}

// check reports on one job, as it is after any fix.
func (c *jobCheckCommand) check(input jobcheck.Input, options *jobCheckOptions, ignored []jobcheck.Code) (*jobcheck.Report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), jobCheckTimeout)
	defer cancel()
	job, err := options.loader.Load(ctx, input)
	if err != nil {
		return nil, err
	}
	fixed := jobcheck.Fixed{Job: job}
	if options.fix && !slices.Contains(ignored, jobcheck.NoLostAfter) {
		if fixed, err = options.loader.Fix(ctx, job, options.assumed.Outage); err != nil {
			return nil, err
		}
	}
	for _, why := range fixed.Left {
		c.errorStream().line(styled{yellow, fmt.Sprintf("WARNING: %s: %v", input.Name, why)})
	}
	report := jobcheck.Check(fixed.Job, options.assumed)
	report.Fixed = fixed.Groups
	report.Ignore(ignored...)
	return report, nil
}
