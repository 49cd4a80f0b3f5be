package command

import (
	"cmp"
	"fmt"
	"strings"
)

// agentFlags is the agent's command line, split between Holdover and Nomad.
type agentFlags struct {
	nomadBin       string
	metricsAddress string
	nomadArgs      []string
}

// splitAgentFlags takes out our two flags and leaves all else in order. The
// flag package cannot: it refuses flags that it does not know, and Nomad's
// change with its version.
func splitAgentFlags(args []string) (agentFlags, error) {
	var split agentFlags
	ours := map[string]*string{"nomad-bin": &split.nomadBin, "metrics-address": &split.metricsAddress}
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			split.nomadArgs = append(split.nomadArgs, args[i:]...)
			break
		}
		word, isFlag := strings.CutPrefix(args[i], "-")
		name, value, hasValue := strings.Cut(strings.TrimPrefix(word, "-"), "=")
		if !isFlag || ours[name] == nil {
			split.nomadArgs = append(split.nomadArgs, args[i])
			continue
		}
		if !hasValue {
			if i++; i == len(args) || strings.HasPrefix(args[i], "-") {
				return split, fmt.Errorf("-%s has no value; write -%[1]s=<value>", name)
			}
			value = args[i]
		}
		*ours[name] = value
	}
	split.nomadBin = cmp.Or(split.nomadBin, defaultNomadBin) // an unset variable in a unit file leaves it empty
	return split, nil
}
