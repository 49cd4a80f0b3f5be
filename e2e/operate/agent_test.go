package operate

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAgentRefusesBeforeNomadStarts(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	client := unstartedHoldover(t, c, cluster.ClientOptions{})
	stock, err := programs.Find(t.Context(), programs.Nomad)
	must.NoError(t, err)
	// It validates as Nomad does, but only records an attempt to run an agent.
	started := filepath.Join(client.Dir, "started")
	nomad := scenario.WriteShellProgram(t, client.Dir, "nomad", fmt.Sprintf(`[ "$1" = agent ] && exec touch %s; exec %s "$@"`, started, stock))

	extra := filepath.Join(client.Dir, "extra.hcl")
	run := func(hcl string, args ...string) cluster.Output {
		must.NoError(t, os.WriteFile(extra, []byte(hcl), 0o600))
		return scenario.Holdover(t, client, append([]string{"agent", "-config", client.ConfigDir(), "-config", extra, "-nomad-bin=" + nomad}, args...)...)
	}
	refuses := func(out cluster.Output, texts ...string) {
		t.Helper()
		must.Eq(t, 1, out.ExitCode, must.Sprint(out))
		must.Eq(t, "", out.Stdout)
		must.Eq(t, 1, strings.Count(out.Stderr, "\n"), must.Sprint(out))
		for _, text := range texts {
			must.StrContains(t, out.Stderr, text)
		}
		must.FileNotExists(t, started)
	}

	refuses(run("client {\n  template {\n    stale_limt = \"1h\"\n  }\n}\n"), extra+":3", `did you mean "stale_limit"?`)
	refuses(run("client {\n  template {\n    stale_limit = \"3w\"\n  }\n}\n"), extra+":3", `such as "72h"`)
	refuses(run("\nregion = \"eu\n"), extra+":2")
	refuses(run("\nlog_colour = \"INFO\"\n"), extra+":2", "log_colour")
	refuses(run("server {\n  enabled = true\n}\n"), extra+":2", "separate agents")
	refuses(run("", "-dev"), "-dev", "separate agents")
	refuses(run("", "-nomad-bin="+nomad+"-missing"), "does not exist", "-nomad-bin")
	refuses(run("tls {\n  rpc = true\n  ca_file = \"/no/ca.pem\"\n}\n"), "/no/ca.pem", "ca_file")

	startUntilReady(t, client)
	refuses(run(""), "another Holdover is already running", client.DataDir())
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad))

	must.NoError(t, client.Stop(t.Context(), syscall.SIGTERM))
	must.Eq(t, 0, run("").ExitCode)
	must.FileExists(t, started)
}

// systemdStandIn receives notifications as systemd does for Type=notify.
type systemdStandIn struct{ *net.UnixConn }

func listenAsSystemd(t *testing.T, path string) systemdStandIn {
	t.Helper()
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	must.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	raw, err := conn.SyscallConn()
	must.NoError(t, err)
	must.NoError(t, raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1) }))
	must.NoError(t, err)
	return systemdStandIn{conn}
}

// expect reads the next messages, which count only from the unit's main process.
func (s systemdStandIn) expect(t *testing.T, mainPID int, messages ...string) {
	t.Helper()
	for _, want := range messages {
		must.NoError(t, s.SetReadDeadline(time.Now().Add(scenario.Patience)))
		text, control := make([]byte, 4096), make([]byte, syscall.CmsgSpace(syscall.SizeofUcred))
		n, _, _, _, err := s.ReadMsgUnix(text, control)
		must.NoError(t, err, must.Sprint("waiting for ", want))
		must.StrHasPrefix(t, want, string(text[:n]))
		parsed, err := syscall.ParseSocketControlMessage(control)
		must.NoError(t, err)
		sender, err := syscall.ParseUnixCredentials(&parsed[0])
		must.NoError(t, err)
		must.Eq(t, mainPID, int(sender.Pid))
	}
}

func TestAgentAsANotifyUnit(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	client := unstartedHoldover(t, c, cluster.ClientOptions{HCL: `
leave_on_interrupt = true
client {
  drain_on_shutdown { deadline = "90s" }
}`})
	socket, credentials := filepath.Join(client.Dir, "systemd.sock"), t.TempDir()
	must.NoError(t, os.WriteFile(filepath.Join(credentials, "holdover-key"), []byte(strings.Repeat("k", 32)), 0o400))
	client.Options.Env = []string{"NOTIFY_SOCKET=" + socket, "CREDENTIALS_DIRECTORY=" + credentials}
	systemd := listenAsSystemd(t, socket)

	// Readiness waits for no upstream.
	c.Links().Stall()
	must.NoError(t, client.Launch())
	systemd.expect(t, client.PID(), "READY=1")
	c.Links().Flow()
	must.NoError(t, client.WaitReady(ctx))
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	must.Eq(t, "systemd", status.Cache.KeySource)
	must.FileNotExists(t, client.HostKey())

	task := scenario.RunJob(t, client, cluster.Job{Name: "web", Services: []string{"web"}, Edit: func(job *api.Job) {
		// The servers drain only what has been healthy for this long.
		job.TaskGroups[0].Migrate = &api.MigrateStrategy{HealthCheck: new("task_states"), MinHealthyTime: new(time.Millisecond)}
	}})
	must.MapNotContainsKeys(t, task.Starts()[0].Env, []string{"NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY"})

	for _, setting := range []string{`stale_limit = "soon"`, ""} {
		client.Options.Template = setting
		must.NoError(t, client.Reload())
		systemd.expect(t, client.PID(), "RELOADING=1\nMONOTONIC_USEC=", "READY=1")
	}
	must.NoError(t, loggedTimes(client, 1, "Reloading configuration")())

	must.SliceLen(t, 1, nomadAgentsOn(client))
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, func() error {
		if left := nomadAgentsOn(client); len(left) > 0 {
			return fmt.Errorf("these Nomad agents are left: %v", left)
		}
		return nil
	})

	// Stock Nomad exits 1 on a signal that it is not told to leave on.
	stop := func(signal syscall.Signal, wantCode int, messages ...string) {
		t.Helper()
		must.NoError(t, client.Start(ctx))
		pid := client.PID()
		systemd.expect(t, pid, "READY=1")
		must.NoError(t, scenario.Running(1, task)())
		must.NoError(t, client.Stop(ctx, signal))
		code, err := client.Wait(ctx)
		must.NoError(t, err)
		must.Eq(t, wantCode, code)
		must.SliceEmpty(t, nomadAgentsOn(client))
		systemd.expect(t, pid, messages...)
	}
	stop(syscall.SIGTERM, 1)
	// A drain that cannot reach the servers fails, and is not held.
	c.Links().Refuse()
	stop(syscall.SIGINT, 0, "STOPPING=1")
	c.Links().Flow()
	stop(syscall.SIGINT, 0, "STOPPING=1")

	// The drain went through the relay, and so did the end of the task's service.
	must.NoError(t, scenario.Dead(task)())
	node, err := client.Node(ctx)
	must.NoError(t, err)
	must.NotNil(t, node.LastDrain)
	services, _, err := c.API().Services().Get("web", nil)
	must.NoError(t, err)
	must.SliceEmpty(t, services)
}
