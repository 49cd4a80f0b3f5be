package command

import (
	"strings"
	"testing"

	"github.com/hashicorp/cli"
	"github.com/shoenig/test/must"
)

func TestOnlyOurFlagsAreTakenFromNomad(t *testing.T) {
	for line, want := range map[string][3]string{
		"-config=a -client":                                {"nomad", "", "-config=a -client"},
		"-config a -nomad-bin=/n -dc b":                    {"/n", "", "-config a -dc b"},
		"--nomad-bin /n -client --metrics-address=:9":      {"/n", ":9", "-client"},
		"-metrics-address :9 -node nomad-bin -nomad-bin=":  {"nomad", ":9", "-node nomad-bin"},
		"-meta=-nomad-bin=x -nomad-binary -- -nomad-bin=y": {"nomad", "", "-meta=-nomad-bin=x -nomad-binary -- -nomad-bin=y"},
	} {
		got, err := splitAgentFlags(strings.Fields(line))
		must.NoError(t, err)
		must.Eq(t, want, [3]string{got.nomadBin, got.metricsAddress, strings.Join(got.nomadArgs, " ")})
	}
	for _, line := range []string{"-nomad-bin", "-metrics-address -config=a"} {
		_, err := splitAgentFlags(strings.Fields(line))
		must.ErrorContains(t, err, "has no value")
	}
}

func TestDispatchSwallowsNoneOfNomadsFlags(t *testing.T) {
	args := []string{"-config", "status", "-v", "-version", "-no-color", "-json", "", "-meta", "a=b c", "--", "-h"}
	agent := new(cli.MockCommand)
	dispatch(meta{}, map[string]cli.Command{"agent": agent, "alloc status": group{}}, append([]string{"agent"}, args...))
	must.Eq(t, args, agent.RunArgs)
}
