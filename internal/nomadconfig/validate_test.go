package nomadconfig

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// stockValidate is Nomad's verdict, with none of our code in between.
func stockValidate(t *testing.T, paths ...string) (accepted bool, output string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), programs.Path(t, "nomad"), append([]string{"config", "validate"}, paths...)...).CombinedOutput()
	return err == nil, string(out)
}

func loadAndValidate(t *testing.T, args ...string) (*Config, error) {
	t.Helper()
	c, err := Load(args, nil)
	if err != nil {
		return nil, err
	}
	return c, c.Validate(t.Context(), programs.Path(t, "nomad"))
}

func TestWhatNomadAcceptsWeAccept(t *testing.T) {
	t.Parallel()
	paths := corpus(t, "accepted")
	for _, name := range []string{"loose.hcl", "list.json"} {
		crlf := strings.ReplaceAll(readFile(t, "testdata/accepted/"+name), "\n", "\r\n")
		paths = append(paths, writeFile(t, filepath.Join(t.TempDir(), "crlf-"+name), crlf))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			accepted, out := stockValidate(t, path)
			must.True(t, accepted, must.Sprint(out))
			c, err := loadAndValidate(t, "-config", path)
			must.NoError(t, err)
			must.StrNotContains(t, describe(c), secret)

			derived := child(t, c, relaysFor(c))
			must.Eq(t, []string{"127.0.0.1:1"}, derived.Join.Servers)
			must.SliceEmpty(t, derived.Join.RetryJoin)
			accepted, out = stockValidate(t, derived.args.values("config")...)
			must.True(t, accepted, must.Sprint(out))
		})
	}
}

func TestWhatNomadRefusesWeRefuse(t *testing.T) {
	t.Parallel()
	for _, path := range corpus(t, "refused") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			accepted, _ := stockValidate(t, path)
			must.False(t, accepted)
			_, err := loadAndValidate(t, "-config", path)
			must.Error(t, err)
			for _, unwanted := range []string{secret, "\n", "WARNING", "running "} {
				must.StrNotContains(t, err.Error(), unwanted)
			}
		})
	}
}

func TestRefusalNamesTheOperatorsFileOnce(t *testing.T) {
	t.Parallel()
	_, err := loadAndValidate(t, "-config=testdata/refused/unknown-key.hcl")
	must.EqError(t, err, "nomad refuses the configuration: testdata/refused/unknown-key.hcl:4: client unexpected keys colour; check the spelling, and the block that it is in")
}

func TestValidateCountsFlags(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "a.hcl"), `plugin_dir = "relative"`)
	_, err := loadAndValidate(t, "-config", path, "-client", "-data-dir", `/a"${b`, "-plugin-dir=/plugins")
	must.NoError(t, err)
	_, err = loadAndValidate(t, "-client", "-data-dir=/data", "-node-pool=all")
	must.ErrorContains(t, err, "node pool")
}

func TestValidateWithoutNomad(t *testing.T) {
	t.Parallel()
	err := input{}.load(t).Validate(t.Context(), filepath.Join(t.TempDir(), "nomad"))
	must.ErrorContains(t, err, "config validate")
}

func TestValidateKillsANomadThatHangs(t *testing.T) {
	t.Parallel()
	// The shell stands for a wrapper, and sleep for the Nomad behind it. Both
	// hold the pipe open for as long as they live.
	pipe := filepath.Join(t.TempDir(), "alive")
	must.NoError(t, syscall.Mkfifo(pipe, 0o600))
	alive, err := os.OpenFile(pipe, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	must.NoError(t, err)
	defer alive.Close()
	c := input{env: []string{"PATH=" + os.Getenv("PATH"), "ALIVE=" + pipe}}.load(t)

	err = c.validateWithin(t.Context(), "testdata/hanging-nomad", time.Second)
	must.ErrorContains(t, err, "config validate: it gave no verdict in 1s and was killed")

	must.NoError(t, alive.SetReadDeadline(time.Now().Add(10*time.Second)))
	said, err := io.ReadAll(alive)
	must.NoError(t, err, must.Sprint("a process outlived the limit"))
	must.Eq(t, "started\n", string(said))
}

// Each agent example in the manual is laid over a minimal client.
func TestManualExamples(t *testing.T) {
	t.Parallel()
	manual := readFile(t, "../../website/configuration.md")
	for _, name := range settingNames {
		must.StrContains(t, manual, "| `"+name+"` |")
	}
	examples := regexp.MustCompile("(?s)```(?:hcl|json)\n(.*?)```").FindAllStringSubmatch(manual, -1)
	must.SliceNotEmpty(t, examples)
	for _, example := range examples {
		path := writeFile(t, filepath.Join(t.TempDir(), "example.hcl"), example[1])
		if strings.HasPrefix(example[1], "job ") {
			// -output parses the job and contacts no server.
			out, err := exec.CommandContext(t.Context(), programs.Path(t, "nomad"), "job", "run", "-output", path).CombinedOutput()
			must.NoError(t, err, must.Sprint(string(out)))
			continue
		}
		c, err := loadAndValidate(t, "-client", "-data-dir=/data", "-config", path)
		must.NoError(t, err, must.Sprint(example[1]))
		must.SliceEmpty(t, c.Warnings)
	}
}
