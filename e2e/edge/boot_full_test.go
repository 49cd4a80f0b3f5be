//go:build full

package edge

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestFullPowerCutStartsANewBoot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn, NewBoots: true})
	task := scenario.RunJob(t, client, scenario.VariableReader("app", "app"))
	machine, _ := bootOf(t, os.Getpid())
	seen := []string{machine}

	scenario.CutAndNotice(t, c, client)
	for boots := 1; boots <= 2; boots++ {
		cut := time.Now()
		must.NoError(t, client.Reboot(ctx))
		id, uptime := bootOf(t, client.PID())
		must.SliceNotContains(t, seen, id)
		must.LessEq(t, time.Since(cut), uptime)
		seen = append(seen, id)
		scenario.Eventually(t, scenario.Patience, scenario.Running(boots+1, task))

		must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
		sameID, later := bootOf(t, client.PID())
		must.Eq(t, id, sameID)
		must.Greater(t, uptime, later)

		// Holdover cannot know how long it ran after its last checkpoint.
		status, err := scenario.ReadStatus(t, client)
		must.NoError(t, err)
		must.GreaterEq(t, time.Duration(boots)*clock.CheckpointEvery, time.Duration(status.Tasks[0].AgeSeconds)*time.Second)
	}
	still, _ := bootOf(t, os.Getpid())
	must.Eq(t, machine, still)
}

// bootOf returns the boot ID and the uptime that the kernel gives a process.
func bootOf(t *testing.T, pid int) (id string, uptime time.Duration) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "nsenter", "--target", strconv.Itoa(pid), "--mount", "--time",
		"cat", "/proc/sys/kernel/random/boot_id", "/proc/uptime").CombinedOutput()
	must.NoError(t, err, must.Sprintf("this test must run as root: %s", out))
	fields := strings.Fields(string(out))
	uptime, err = time.ParseDuration(fmt.Sprint(fields[1], "s"))
	must.NoError(t, err)
	return fields[0], uptime
}
