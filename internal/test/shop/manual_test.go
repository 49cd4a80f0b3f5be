package shop

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestTheManualShowsTheConfigurationThatRuns(t *testing.T) {
	t.Parallel()
	must.FileContains(t, "../../../website/docker.md", "```hcl\n"+nodeHCL+"```\n")
}
