package child

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

const patience = 30 * time.Second

// Signals are process-wide, so the test binary also plays Holdover and Nomad.
// Both report on standard output, one line for each thing that happens.
func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case "as-holdover":
		os.Exit(playHoldover())
	case "as-nomad":
		os.Exit(playNomad())
	case "as-exec":
		IgnoreEarlyReload()
		fmt.Println(Exec(os.Args[0], []string{"as-nomad"}, nil))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func playHoldover() int {
	IgnoreEarlyReload()
	if os.Getenv("EARLY_HUP") != "" {
		_ = syscall.Kill(os.Getpid(), syscall.SIGHUP)
		earlyReload <- <-earlyReload // wait until it has been delivered
	}
	var kill chan struct{}
	if os.Getenv("KILL_AT_RELOAD") != "" {
		kill = make(chan struct{})
	}
	code, err := Process{
		Kill:       kill,
		Path:       os.Args[0],
		Args:       []string{"as-nomad"},
		RuntimeDir: os.Getenv("RUNTIME_DIR"),
		Log:        hclog.New(&hclog.LoggerOptions{Output: os.Stdout, DisableTime: true}),
		Stopping:   func() { fmt.Println("holdover stopping") },
		Reload: func() error {
			fmt.Println("holdover reload")
			if kill != nil {
				close(kill)
				return errors.New("no reload")
			}
			if os.Getenv("BAD_RELOAD") != "" {
				return errors.New("bad file")
			}
			return nil
		},
	}.Run()
	if err != nil {
		fmt.Println(err)
	}
	return code
}

// playNomad obeys standard input. Like Nomad, it has no handlers until ready.
func playNomad() int {
	fmt.Println("nomad started", os.Getpid(), os.Getenv(notifySocketEnv),
		signal.Ignored(syscall.SIGHUP) || signal.Ignored(syscall.SIGPIPE))
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		switch verb, arg, _ := strings.Cut(in.Text(), " "); verb {
		case "ready":
			signals := make(chan os.Signal, 8)
			signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP,
				syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGCONT)
			signal.Ignore(syscall.SIGPIPE)
			go func() {
				for sig := range signals {
					fmt.Println("nomad got", sig)
				}
			}()
			_, _ = daemon.SdNotify(false, "READY=1")
		case "notify":
			_, _ = daemon.SdNotify(false, arg)
		case "exit":
			code, _ := strconv.Atoi(arg)
			return code
		}
	}
	return 0
}

// node is a running pair of the two, under a stand-in for systemd.
type node struct {
	t       *testing.T
	cmd     *exec.Cmd
	stdin   io.Writer
	stdout  *os.File
	lines   *bufio.Reader
	systemd net.PacketConn

	nomadPID       int
	notifyAddress  string
	ignoresSignals bool
}

func startNode(t *testing.T, role string, env ...string) *node {
	t.Helper()
	dir := t.TempDir()
	systemd, err := net.ListenPacket("unixgram", filepath.Join(dir, "s"))
	must.NoError(t, err)
	inR, inW, err := os.Pipe()
	must.NoError(t, err)
	outR, outW, err := os.Pipe()
	must.NoError(t, err)

	cmd := exec.Command(os.Args[0], role)
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0", "RUNTIME_DIR="+dir,
		notifySocketEnv+"="+systemd.LocalAddr().String())
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must.NoError(t, cmd.Start())
	must.NoError(t, errors.Join(inR.Close(), outW.Close()))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		_ = errors.Join(inW.Close(), outR.Close(), systemd.Close())
	})

	deadline := time.Now().Add(patience)
	must.NoError(t, errors.Join(outR.SetReadDeadline(deadline), systemd.SetReadDeadline(deadline)))
	n := &node{t: t, cmd: cmd, stdin: inW, stdout: outR, lines: bufio.NewReader(outR), systemd: systemd}
	_, err = fmt.Sscanf(n.line(), "nomad started %d %s %t", &n.nomadPID, &n.notifyAddress, &n.ignoresSignals)
	must.NoError(t, err)
	return n
}

func startReadyNode(t *testing.T, env ...string) *node {
	t.Helper()
	n := startNode(t, "as-holdover", env...)
	n.tell("ready")
	must.Eq(t, "READY=1", n.notification())
	return n
}

func (n *node) tell(command string) {
	n.t.Helper()
	_, err := fmt.Fprintln(n.stdin, command)
	must.NoError(n.t, err)
}

// signal goes to the whole process group, as a terminal's does.
func (n *node) signal(sig syscall.Signal) {
	n.t.Helper()
	must.NoError(n.t, syscall.Kill(-n.cmd.Process.Pid, sig))
}

func (n *node) line() string {
	n.t.Helper()
	line, err := n.lines.ReadString('\n')
	must.NoError(n.t, err)
	return strings.TrimSpace(line)
}

func (n *node) notification() string {
	n.t.Helper()
	buf := make([]byte, maxNotifyBytes)
	size, _, err := n.systemd.ReadFrom(buf)
	must.NoError(n.t, err)
	return string(buf[:size])
}

// rest returns the remaining output, which ends when both processes have.
func (n *node) rest() string {
	n.t.Helper()
	rest, err := io.ReadAll(n.lines)
	must.NoError(n.t, err)
	return string(rest)
}

func (n *node) exitCode() int {
	_ = n.cmd.Wait()
	return n.cmd.ProcessState.ExitCode()
}
