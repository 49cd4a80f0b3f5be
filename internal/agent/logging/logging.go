// Package logging sends Holdover's lines where Nomad's go, in the same form:
// to standard output, to log_file and to syslog.
package logging

import (
	"cmp"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// New returns the agent's logger. A file or a syslog that cannot be written is
// reported on stdout, and tried again with each line.
func New(config *nomadconfig.Config, stdout io.Writer) hclog.Logger {
	var outputs []output
	if config.LogFile != "" {
		outputs = append(outputs, logFile(config.LogFile))
	}
	if config.SyslogFacility != "" {
		outputs = append(outputs, &syslog{facility: config.SyslogFacility, json: config.LogJSON})
	}
	return newLogger(config, stdout, outputs...)
}

// Level returns the configured level.
func Level(config *nomadconfig.Config) hclog.Level {
	return cmp.Or(hclog.LevelFromString(config.LogLevel), hclog.Info)
}

func newLogger(config *nomadconfig.Config, stdout io.Writer, outputs ...output) hclog.Logger {
	const name = "holdover"
	all := &fanOut{
		stdout: stdout, outputs: outputs, failing: map[output]bool{},
		complaints: hclog.New(&hclog.LoggerOptions{Name: name, Output: stdout, JSONFormat: config.LogJSON}),
	}
	// The logger only keeps names and the level. Its sink writes the lines, since
	// hclog has no other place where values can be changed.
	log := hclog.NewInterceptLogger(&hclog.LoggerOptions{
		Name: name, Level: Level(config), Output: io.Discard,
		Exclude: func(hclog.Level, string, ...any) bool { return true },
	})
	log.RegisterSink(sink{log, hclog.NewSinkAdapter(&hclog.LoggerOptions{Level: hclog.Trace, Output: all, JSONFormat: config.LogJSON})})
	return log
}

// sink writes durations as text. In JSON they would be counts of nanoseconds.
type sink struct {
	log  hclog.Logger
	next hclog.SinkAdapter
}

func (s sink) Accept(name string, level hclog.Level, message string, args ...any) {
	if level < s.log.GetLevel() {
		return
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if d, ok := arg.(time.Duration); ok {
			args[i] = plaintext.Duration(d)
		}
	}
	s.next.Accept(name, level, message, args...)
}

// An output takes whole lines.
type output interface {
	write(level hclog.Level, line []byte) error
	setting() string // Nomad's, which asks for this output
}

// fanOut copies each line to stdout and to every output. hclog calls it under a lock.
type fanOut struct {
	stdout     io.Writer
	outputs    []output
	failing    map[output]bool
	complaints hclog.Logger
}

func (f *fanOut) Write(line []byte) (int, error) { return f.LevelWrite(hclog.Info, line) }

func (f *fanOut) LevelWrite(level hclog.Level, line []byte) (int, error) {
	n, stdoutErr := f.stdout.Write(line)
	for _, out := range f.outputs {
		err := out.write(level, line)
		if err != nil && !f.failing[out] {
			f.complaints.Warn("some of Holdover's lines are only on standard output", "setting", out.setting(), "error", err)
		}
		f.failing[out] = err != nil
	}
	return n, stdoutErr
}
