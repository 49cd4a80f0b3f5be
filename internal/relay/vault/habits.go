package vault

import (
	"cmp"
	"os"
	"regexp"

	"github.com/hashicorp/go-version"

	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

var (
	nomadAgent  = regexp.MustCompile(`^Nomad/v?(\d+\.\d+\.\d+)`)
	firstToWait = version.Must(version.NewVersion("1.10.2"))
	firstToKill = version.Must(version.NewVersion("2.0.5"))
)

// pretendVariable lets tests drive the path of a Nomad that cannot be run, on one that can.
const pretendVariable = "HOLDOVER_TEST_NOMAD_VERSION"

// habits goes by the version in Nomad's own requests. It takes every later Nomad for
// one that kills. If one stops, its tasks keep a dead VAULT_TOKEN; the opposite guess
// would cost the task.
func (c call) habits() (_ tokens.Habits, named bool) {
	match := nomadAgent.FindStringSubmatch(c.Header.Get("User-Agent"))
	if match == nil {
		return tokens.Habits{}, false
	}
	v, err := version.NewVersion(cmp.Or(os.Getenv(pretendVariable), match[1]))
	if err != nil {
		return tokens.Habits{}, false
	}
	return tokens.Habits{Kills: v.GreaterThanOrEqual(firstToKill), Touchy: v.Equal(firstToKill), Hasty: v.LessThan(firstToWait)}, true
}
