package logging

import (
	"bytes"
	"errors"
	"os"

	"github.com/hashicorp/go-hclog"
	gsyslog "github.com/hashicorp/go-syslog"
)

// logFile is the path of Nomad's log. Nomad alone rotates and prunes it, by
// renaming, so it is opened anew for each line. Both processes append, which
// keeps their lines whole.
type logFile string

func (logFile) setting() string { return "log_file" }

func (path logFile) write(_ hclog.Level, line []byte) error {
	const nomadsMode = 0o640
	f, err := os.OpenFile(string(path), os.O_WRONLY|os.O_APPEND|os.O_CREATE, nomadsMode)
	if err != nil {
		return err
	}
	_, err = f.Write(line)
	return errors.Join(err, f.Close())
}

// syslogTag is Nomad's, so that the rules which route its lines take ours too.
const syslogTag = "nomad"

// priorities are those that Nomad gives its own lines.
var priorities = map[hclog.Level]gsyslog.Priority{
	hclog.Trace: gsyslog.LOG_DEBUG,
	hclog.Debug: gsyslog.LOG_INFO,
	hclog.Info:  gsyslog.LOG_NOTICE,
	hclog.Warn:  gsyslog.LOG_WARNING,
	hclog.Error: gsyslog.LOG_ERR,
}

// syslog uses go-syslog for its deadlines. With log/syslog, a stuck daemon
// would stop the relays.
type syslog struct {
	network, address string // empty for the machine's own daemon
	facility         string
	json             bool
	daemon           gsyslog.Syslogger // nil until it has been reached
}

func (*syslog) setting() string { return "enable_syslog" }

func (s *syslog) write(level hclog.Level, line []byte) (err error) {
	if s.daemon == nil {
		if s.daemon, err = gsyslog.DialLogger(s.network, s.address, gsyslog.LOG_NOTICE, s.facility, syslogTag); err != nil {
			return err
		}
	}
	if !s.json { // syslog has its own time and level
		_, line, _ = bytes.Cut(line, []byte("] "))
	}
	return s.daemon.WriteLevel(priorities[level], bytes.TrimLeft(line, " "))
}
