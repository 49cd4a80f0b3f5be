package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Script is a Setup, and what then happens, one command to a line:
//
//	wait 30s
//	start TASK KEY...     a new task, whose template asks for these keys
//	use TASK KEY...       a dynamic template now asks for these instead
//	change KEY            also: touch (a new index alone), delete, delete-soon
//	fail KEY              5xx for this key alone; also: deny, mend
//	link refused          also: silent, slow, lagging (followers fall behind), ok
//	revoke TASK           Vault forgets the task's tokens
//	role lost             or: back
//	servers away          no identity to log in with; or: back
//	heal                  ends every fault
//	restart               the agent; crash also loses what it had left for later
//	reboot 5m             a power cut of that length
//	purge
//	override TASK KEY     also: clear
//	freeze                also: thaw
//	status                adds how each query stands to the story
//
// A command that cannot apply, such as one for a task that is gone, does nothing.
type Script struct {
	Setup
	Lines []string
}

// Setup is what all tasks of a Script have in common.
type Setup struct {
	Seed  uint64 // of the jitter
	Kind  Kind
	Limit time.Duration
	// Options are any of those below.
	Options []Option
}

// Kind is a kind of query. All but Watch go to Vault, with a token and after a preflight.
type Kind string

// The kinds.
const (
	Watch      Kind = "watch"      // a blocking query to Consul or Nomad
	Poll       Kind = "poll"       // a secret that is read again as its lease ends
	Early      Kind = "early"      // a KV secret, whose polls come early and wait in the gate
	Credential Kind = "credential" // each read makes a new one
)

// Option changes a Setup.
type Option string

// The options.
const (
	Dynamic     Option = "dynamic"      // templates can change their keys
	Once        Option = "once"         // templates ask only when they start
	Shared      Option = "shared"       // watches name no task
	Exit        Option = "exit"         // exit_on_retry_failure
	StaleReboot Option = "stale-reboot" // tasks start from the cache after a reboot
	Uncached    Option = "uncached"     // answers stay off the disk, as those too large do
	Perishable  Option = "perishable"   // polled answers end by themselves
	Kills       Option = "kills"        // Nomad fails a task whose renewal is refused
	Batch       Option = "batch"        // tokens cannot be renewed
	MayExpire   Option = "may-expire"   // allow_token_expiration
)

var options = []Option{Dynamic, Once, Shared, Exit, StaleReboot, Uncached, Perishable, Kills, Batch, MayExpire}

func (s *Setup) with(o Option) bool { return slices.Contains(s.Options, o) }

// String returns the script as a test for internal/query/testdata, without its story.
func (s Script) String() string {
	head := fmt.Sprintf("run %s seed=%d", s.Kind, s.Seed)
	if s.Limit != 0 {
		head += " limit=" + s.Limit.String()
	}
	for _, o := range s.Options {
		head += " " + string(o)
	}
	return head + "\n" + strings.Join(s.Lines, "\n") + "\n----\n"
}

// Parse reads the words that follow "run", and the lines below them.
func Parse(words []string, lines string) (s Script, err error) {
	for _, word := range words {
		switch name, value, _ := strings.Cut(word, "="); {
		case name == "seed":
			s.Seed, err = strconv.ParseUint(value, 10, 64)
		case name == "limit":
			s.Limit, err = time.ParseDuration(value)
		case slices.Contains([]Kind{Watch, Poll, Early, Credential}, Kind(word)):
			s.Kind = Kind(word)
		case slices.Contains(options, Option(word)):
			s.Options = append(s.Options, Option(word))
		default:
			err = fmt.Errorf("unknown word %q", word)
		}
		if err != nil {
			return s, err
		}
	}
	if s.Lines = strings.Split(lines, "\n"); s.Kind == "" {
		return s, errors.New("no kind of query")
	}
	return s, nil
}

func (s *sim) play(line string) error {
	words := strings.Fields(line)
	if len(words) == 0 {
		return nil
	}
	command, arg, rest := words[0], "", []string(nil)
	if len(words) > 1 {
		arg, rest = words[1], words[2:]
	}
	if command != "wait" && command != "status" {
		s.tell("> %s", line)
		s.truth.commands++
		s.truth.disturbed = s.now
	}
	switch command {
	case "wait", "reboot":
		d, err := time.ParseDuration(arg)
		if command == "wait" {
			s.wait(d)
		} else {
			s.reboot(d)
		}
		return err
	case "start":
		s.addTask(&s.ours, arg, rest)
		s.addTask(&s.stock, arg, rest)
	case "use":
		if s.with(Dynamic) {
			s.use(s.ours.task(arg), rest)
			s.use(s.stock.task(arg), rest)
		}
	case "change", "touch", "delete", "delete-soon", "fail", "deny", "mend":
		s.alter(command, arg)
	case "link":
		if !slices.Contains(links, link(arg)) {
			return errors.New("unknown link")
		}
		s.setLink(link(arg))
	case "revoke":
		s.revokeTokens(arg)
	case "role":
		s.upstream.roleLost = arg == "lost"
	case "servers":
		s.upstream.serversAway = arg == "away"
	case "heal":
		s.heal()
	case "restart", "crash":
		s.stopAgent(command == "restart")
		s.noteStop(false)
		s.wait(time.Second)
		s.startAgent()
	case "purge":
		s.purge()
	case "override", "clear":
		for _, key := range rest {
			s.setOverride(s.ours.task(arg), key, command == "override")
		}
	case "freeze", "thaw":
		s.setFrozen(command == "freeze")
	case "status":
		s.tellStatus()
	default:
		return errors.New("unknown command")
	}
	return nil
}
