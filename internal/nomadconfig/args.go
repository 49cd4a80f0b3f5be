package nomadconfig

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// booleanFlags are the flags of `nomad agent` that take no separate value.
var booleanFlags = []string{
	"dev", "dev-connect", "dev-consul", "dev-vault", "server", "client", "rejoin",
	"log-json", "log-include-location", "eventlog", "acl-enabled",
	"consul-auto-advertise", "consul-checks-use-advertise", "consul-client-auto-join",
	"consul-server-auto-join", "consul-ssl", "consul-verify-ssl", "consul-allow-unauthenticated",
	"vault-enabled", "vault-tls-skip-verify", "vault-allow-unauthenticated",
}

// arguments is Nomad's command line. The flag package cannot read it: flags
// that we do not know, perhaps from a newer Nomad, must pass through.
type arguments struct {
	all     []string
	flags   []flagUse
	ignored []string // from the first word that is not a flag, where Nomad stops reading
}

type flagUse struct {
	name, value string
	words       []string // as typed
}

// ConfigFlags returns the arguments that make an agent read these files and directories.
func ConfigFlags(paths []string) (args []string) {
	for _, path := range paths {
		args = append(args, "-config="+path)
	}
	return args
}

func parseArgs(args []string) (arguments, error) {
	a := arguments{all: slices.Clone(args)}
	rest := a.all
	for len(rest) > 0 && len(rest[0]) > 1 && rest[0][0] == '-' && rest[0] != "--" {
		name, value, hasValue := strings.Cut(strings.TrimPrefix(rest[0][1:], "-"), "=")
		words := 1
		switch {
		case slices.Contains(booleanFlags, name):
			if !hasValue {
				value = "true"
			}
			if _, err := strconv.ParseBool(value); err != nil {
				return a, fmt.Errorf("-%s must be true or false", name)
			}
		case hasValue:
		case len(rest) > 1 && !strings.HasPrefix(rest[1], "-"):
			value, words = rest[1], 2
		case name == "config":
			return a, fmt.Errorf("-config has no value; write -config=<file or directory>")
		}
		a.flags = append(a.flags, flagUse{name, value, rest[:words]})
		rest = rest[words:]
	}
	a.ignored = rest
	return a, nil
}

func (a arguments) values(name string) []string {
	var values []string
	for _, f := range a.flags {
		if f.name == name {
			values = append(values, f.value)
		}
	}
	return values
}

// text returns the last value of a flag.
func (a arguments) text(name string) text {
	values := a.values(name)
	if len(values) == 0 {
		return text{}
	}
	return text{values[len(values)-1], "-" + name}
}

func (a arguments) boolean(name string) *bool {
	v, err := strconv.ParseBool(a.text(name).value)
	if err != nil {
		return nil
	}
	return &v
}

// devFlag returns the flag that asks for a development agent, if one does.
func (a arguments) devFlag() string {
	for _, name := range []string{"dev", "dev-connect", "dev-consul", "dev-vault"} {
		if valueOr(a.boolean(name), false) {
			return "-" + name
		}
	}
	return ""
}

// without returns the command line less the named flags.
func (a arguments) without(names []string) []string {
	var words []string
	for _, f := range a.flags {
		if !slices.Contains(names, f.name) {
			words = append(words, f.words...)
		}
	}
	return append(words, a.ignored...)
}

// layer is the flags as a last file.
func (a arguments) layer() layer {
	l := layer{
		dataDir:  a.text("data-dir"),
		allocDir: a.text("alloc-dir"),
		stateDir: a.text("state-dir"),
		region:   a.text("region"),
		logLevel: a.text("log-level"),
		logJSON:  a.boolean("log-json"),
		client:   a.boolean("client"),
		consuls: []consulBlock{{
			name:          defaultCluster,
			address:       a.text("consul-address"),
			token:         a.text("consul-token"),
			auth:          a.text("consul-auth"),
			serverService: a.text("consul-server-service-name"),
			caFile:        a.text("consul-ca-file"),
			certFile:      a.text("consul-cert-file"),
			keyFile:       a.text("consul-key-file"),
			ssl:           a.boolean("consul-ssl"),
			verifySSL:     a.boolean("consul-verify-ssl"),
			autoJoin:      a.boolean("consul-client-auto-join"),
		}},
		vaults: []vaultBlock{{
			name:       defaultCluster,
			enabled:    a.boolean("vault-enabled"),
			address:    a.text("vault-address"),
			caFile:     a.text("vault-ca-file"),
			caPath:     a.text("vault-ca-path"),
			certFile:   a.text("vault-cert-file"),
			keyFile:    a.text("vault-key-file"),
			serverName: a.text("vault-tls-server-name"),
			skipVerify: a.boolean("vault-tls-skip-verify"),
		}},
	}
	if valueOr(a.boolean("server"), false) {
		l.serverAt = "-server"
	}
	if servers := a.text("servers").value; servers != "" {
		l.servers = strings.Split(servers, ",")
	}
	return l
}

// An environment is a list of NAME=value.
type environment []string

// get returns the last value of a variable, which is the one os/exec passes on.
func (e environment) get(name string) string {
	for _, entry := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func (e environment) text(name string) text {
	return text{e.get(name), name}
}

// isTrue takes whatever is not a boolean as false, as Consul's client does.
func (e environment) isTrue(name string) bool {
	v, err := strconv.ParseBool(e.get(name))
	return err == nil && v
}

// without returns a copy less the named variables. It is never nil, which to
// os/exec would mean our own environment.
func (e environment) without(names ...string) []string {
	return slices.DeleteFunc(append([]string{}, e...), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}
