// Package nomadconfig reads the operator's Nomad agent configuration the way
// Nomad does, and derives from it one that points Nomad at the relays.
//
// [Load] reads only the keys that Holdover needs. Every other key reaches
// Nomad in a byte-for-byte copy of the operator's file, and [Config.Validate]
// asks Nomad itself to judge it. [Config.Derive] writes those copies, with
// their server lists emptied, and an overlay that Nomad reads last.
//
// No error, warning or description holds a token or a password.
package nomadconfig

import (
	"net/url"
	"time"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Config is what Holdover needs from Nomad's files, flags and environment,
// after Nomad's defaults and merge order.
type Config struct {
	DataDir  string
	AllocDir string // defaulted to <DataDir>/alloc
	StateDir string // defaulted to <DataDir>/client
	Region   string
	LogLevel string
	LogJSON  bool
	LogFile  string // with the file's name; empty if Nomad writes none
	// SyslogFacility is empty unless enable_syslog is on.
	SyslogFacility string

	Settings Settings
	Site     Site
	Join     Join
	RPC      RPC
	RPCTLS   *TLS     // nil unless tls.rpc is on
	Consuls  []Consul // the default cluster first; it always exists
	Vaults   []Vault  // enabled clusters only
	Docker   Docker

	// VaultRetryWindow is how long client.template.vault_retry lets a template
	// fail before Nomad gives up. Zero means for ever.
	VaultRetryWindow time.Duration
	Retries          map[structs.Kind]policy.Retry
	// VaultDefaultLease is how often a template reads a secret that has no lease.
	VaultDefaultLease time.Duration

	// VaultClientTimeout is the limit that stock Nomad puts on one Vault call.
	// Derive lifts it so that calls can be held; the relay applies it to the rest.
	VaultClientTimeout time.Duration

	// Warnings are worth logging at start-up, but do not stop it.
	Warnings []string

	args    arguments
	env     environment
	sources []source // one for each -config
	merged  layer

	keyInCredentials bool
}

// Settings are Holdover's own keys in client.template, with their defaults.
type Settings struct {
	StaleOK            *bool // nil: off, but jobs may opt in
	StaleLimit         time.Duration
	ExitOnRetryFailure bool
	StaleConsul        bool
	StaleVault         bool
	StaleReboot        bool
	StaleReschedule    bool
	StaleKeyFile       string
	StaleProbeInterval time.Duration // how long an upstream may be silent before we ask
}

// Join says how the client was told to find its servers.
type Join struct {
	Servers       []string // client.servers and -servers, as written
	RetryJoin     []string // addresses, "exec=…" and "provider=…", as written
	RetryInterval time.Duration
	RetryMax      int // zero: for ever
}

// TLS names the files and checks for one upstream.
type TLS struct {
	CAFile       string
	CAPEM        string // the certificates themselves; ranks below CAFile and above CAPath
	CAPath       string
	CertFile     string
	KeyFile      string
	ServerName   string
	SkipVerify   bool // accept any certificate
	SkipHostname bool // check the chain only (RPC without verify_server_hostname)
	MinVersion   uint16
	CipherSuites []uint16
}

// Endpoint is where an HTTP upstream really is.
type Endpoint struct {
	URL    *url.URL // http or https, host, and any path prefix
	Socket string   // set when the upstream is a Unix socket; URL.Host is then "localhost"
	TLS    *TLS     // set when URL.Scheme is https
}

// Consul is one Consul cluster.
type Consul struct {
	Name string
	Endpoint
	Token             string // the agent's own token, for finding servers
	Auth              string // "user:password"
	Namespace         string
	AutoJoin          bool
	ServerServiceName string

	written consulBlock // after merging
	prefix  string      // "http://" and the like, if the address had one
}

// Vault is one enabled Vault cluster.
type Vault struct {
	// Role, LoginMount and Namespace are what Nomad logs in with, unless a job says otherwise.
	Role, LoginMount, Namespace string

	Name string
	Endpoint
	Proxy *url.URL // VAULT_PROXY_ADDR, which replaces HTTPS_PROXY and the like; usually nil
}

// Relays says where the relays listen. A cluster with no entry is left alone.
type Relays struct {
	RPC     string            // loopback host:port
	Consul  map[string]string // by cluster name: loopback host:port, or an absolute socket path when the upstream is a socket
	Vault   map[string]string // by cluster name: absolute socket path
	LocalCA []byte            // PEM of the CA behind the RPC and Consul relays' certificates

	GRPCPorts map[string]int // by Consul cluster, where it has named one
	// Mark, if set, is a key of node meta by which Nomad keeps proof that it ran behind the relays.
	Mark string
}

// Derived is how to run Nomad behind the relays.
type Derived struct {
	Args []string // what follows "nomad agent"
	Env  []string
	// Reads are the files that Nomad reads first at its start and at each reload, in
	// that order. They are in one directory, which is not that of the secrets.
	Reads []string
}
