package nomadconfig

import (
	"cmp"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

const redacted = "<redacted>"

// Describe shows the settings, the upstreams and what Derive would change.
// It leaves out Warnings, which belong on another stream.
func (c *Config) Describe(w io.Writer) {
	r := report{tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)}
	defer func() { _ = r.out.Flush() }() // a closed output has nobody to tell

	c.describeSettings(r)
	if c.isOff() {
		r.line("")
		r.line("stale_ok is false: Nomad runs on its own, and nothing is derived.")
		return
	}
	c.describeUpstreams(r)
	c.describeChanges(r)
}

// A report escapes everything that it prints.
type report struct{ out *tabwriter.Writer }

func (r report) line(s string) {
	_, _ = fmt.Fprintln(r.out, plaintext.Clean(s))
}

func (r report) pair(key string, value any) {
	_, _ = fmt.Fprintf(r.out, "%s\t= %s\n", plaintext.Clean(key), plaintext.Clean(cmp.Or(fmt.Sprint(value), "<none>")))
}

func (r report) heading(title string) {
	r.line("")
	r.line(title)
}

func (c *Config) describeSettings(r report) {
	var paths []string
	for _, f := range slices.Concat(c.sources...) {
		paths = append(paths, f.path)
	}
	r.pair("Files", joinList(paths))
	r.pair("Data Dir", c.DataDir)
	r.pair("Region", c.Region)

	s := c.Settings
	r.heading("Settings")
	if s.StaleOK == nil {
		r.pair("stale_ok", "<unset> (off, jobs may opt in)")
	} else {
		r.pair("stale_ok", *s.StaleOK)
	}
	if s.StaleLimit == 0 {
		r.pair("stale_limit", "0 (no limit)")
	} else {
		r.pair("stale_limit", plaintext.Duration(s.StaleLimit))
	}
	r.pair("exit_on_retry_failure", s.ExitOnRetryFailure)
	r.pair("stale_consul", s.StaleConsul)
	r.pair("stale_vault", s.StaleVault)
	r.pair("stale_reboot", s.StaleReboot)
	r.pair("stale_reschedule", s.StaleReschedule)
	r.pair("stale_key_file", s.StaleKeyFile)
	r.pair("stale_probe_interval", plaintext.Duration(s.StaleProbeInterval))
	c.describeSite(r)
}

func (c *Config) describeUpstreams(r report) {
	r.heading("Upstreams")
	r.pair("Nomad Servers", joinList(c.Join.Servers))
	var joins []string
	for _, entry := range c.Join.RetryJoin {
		joins = append(joins, describeJoin(entry))
	}
	r.pair("Retry Join", joinList(joins))
	r.pair("Consul Auto Join", c.Consuls[0].AutoJoin)
	r.pair("RPC TLS", describeTLS(c.RPCTLS))
	for _, consul := range c.Consuls {
		r.pair("Consul "+consul.Name, describeEndpoint(consul.Endpoint, c.Settings.StaleConsul))
	}
	for _, vault := range c.Vaults {
		r.pair("Vault "+vault.Name, describeEndpoint(vault.Endpoint, c.Settings.StaleVault))
	}
}

// describeJoin keeps only the provider or the program: their arguments hold cloud credentials.
func describeJoin(entry string) string {
	words := strings.Fields(entry)
	if !strings.Contains(entry, "=") {
		return entry
	}
	for _, word := range words {
		if (strings.HasPrefix(word, "provider=") || strings.HasPrefix(word, "exec=")) && strings.Count(word, "=") == 1 {
			if len(words) > 1 {
				word += " ..."
			}
			return word
		}
	}
	return redacted
}

func describeEndpoint(e Endpoint, relayed bool) string {
	s := (&url.URL{Scheme: e.URL.Scheme, Host: e.URL.Host, Path: e.URL.Path}).String()
	if e.Socket != "" {
		s = "unix://" + e.Socket
	}
	if e.TLS != nil {
		s += " (" + describeTLS(e.TLS) + ")"
	}
	if !relayed {
		s += ", not relayed"
	}
	return s
}

func describeTLS(t *TLS) string {
	if t == nil {
		return "off"
	}
	var parts []string
	switch {
	case t.SkipVerify:
		parts = append(parts, "not verified")
	case t.CAFile == "" && t.CAPEM != "":
		parts = append(parts, "CA from the environment")
	default:
		parts = append(parts, "CA "+cmp.Or(t.CAFile, t.CAPath, "of the system"))
	}
	if t.CertFile != "" {
		parts = append(parts, "certificate "+t.CertFile)
	}
	if t.ServerName != "" && !t.SkipHostname {
		parts = append(parts, "server name "+t.ServerName)
	}
	return joinList(parts)
}

func (c *Config) describeChanges(r report) {
	p := c.plan("<derived>", c.placeholderRelays(), func(string) string { return redacted })

	r.heading("Overlay")
	for line := range strings.Lines(p.overlay.String()) {
		r.line(strings.TrimSuffix(line, "\n"))
	}

	r.heading("Other Changes")
	var lists, flags, unset []string
	for _, f := range slices.Concat(c.sources...) {
		for _, it := range f.joins {
			lists = append(lists, fmt.Sprintf("%s (%s)", it.keys[0], it.at))
		}
	}
	for _, name := range p.dropped {
		if len(c.args.values(name)) > 0 {
			flags = append(flags, "-"+name)
		}
	}
	for _, name := range p.unsetEnv {
		if c.env.get(name) != "" {
			unset = append(unset, name)
		}
	}
	r.pair("Lists Emptied", joinList(lists))
	r.pair("Flags Removed", joinList(flags))
	r.pair("Variables Removed", joinList(unset))
	r.pair("Variables Set", joinList(p.setEnv))
	r.pair("Hidden From Tasks", joinList(p.hidden))
}

func (c *Config) placeholderRelays() Relays {
	r := Relays{RPC: "127.0.0.1:<nomad relay>", Consul: map[string]string{}, Vault: map[string]string{}}
	for _, consul := range c.Consuls {
		switch {
		case !c.Settings.StaleConsul:
		case consul.Socket != "":
			r.Consul[consul.Name] = "/<consul relay>"
		default:
			r.Consul[consul.Name] = "127.0.0.1:<consul relay>"
		}
	}
	for _, vault := range c.Vaults {
		if c.Settings.StaleVault {
			r.Vault[vault.Name] = "/<vault relay>"
		}
	}
	return r
}

func joinList(items []string) string {
	return strings.Join(items, ", ")
}
