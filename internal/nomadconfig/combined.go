package nomadconfig

import (
	"cmp"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	sockaddr "github.com/hashicorp/go-sockaddr/template"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// Combined is the configuration of an agent that is both a server and a client.
type Combined struct {
	*Config

	HTTPPort int
	Leaves   bool // a signal makes it leave the cluster, and perhaps drain
	Audits   bool

	rpcPort, serfPort             int
	bind, rpcBind, advertisedHTTP text
	advertisedRPC, advertisedSerf text
	logFile                       text
}

// LoadCombined is Load for the files and directories of an agent that is to be split.
func LoadCombined(paths, environ []string) (*Combined, error) {
	config, err := load(ConfigFlags(paths), environ, (*Config).checkCombined)
	if err == nil && config.isOff() {
		err = config.checkCombined()
	}
	if err != nil {
		return nil, err
	}
	c := &Combined{Config: config, HTTPPort: 4646, rpcPort: 4647, serfPort: 4648}
	for _, f := range slices.Concat(c.sources...) {
		if err := c.decode(f); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Config) checkCombined() error {
	const flags = "if a flag of the agent does that, move its flags into a file first"
	switch {
	case c.merged.serverAt == "":
		return cmp.Or(c.blameBareCR("server"), fmt.Errorf("%s: nothing to split, since no file enables the server; %s", c.where(), flags))
	case !valueOr(c.merged.client, false):
		return cmp.Or(c.blameBareCR("client"), fmt.Errorf("%s: nothing to split, since no file enables the client; %s", c.where(), flags))
	case c.DataDir == "":
		return fmt.Errorf("%s: no file sets data_dir, where the node's ID and tasks are; %s", c.where(), flags)
	}
	return nil
}

// decode lays a file over the earlier ones. An empty or zero value overrides nothing.
func (c *Combined) decode(f *file) error {
	d, root := f.root()
	read := func(b block, name string, into *text) {
		var found text
		d.text(b, name, &found)
		*into = found.or(*into)
	}
	read(root, "bind_addr", &c.bind)
	read(root, "log_file", &c.logFile)
	for _, addresses := range d.blocks(root, "addresses") {
		read(addresses, "rpc", &c.rpcBind)
	}
	for _, advertise := range d.blocks(root, "advertise") {
		read(advertise, "http", &c.advertisedHTTP)
		read(advertise, "rpc", &c.advertisedRPC)
		read(advertise, "serf", &c.advertisedSerf)
	}
	for _, ports := range d.blocks(root, "ports") {
		for name, into := range map[string]*int{"http": &c.HTTPPort, "rpc": &c.rpcPort, "serf": &c.serfPort} {
			var port *int
			d.integer(ports, name, &port)
			*into = *nonZero(port, into)
		}
	}
	for _, name := range []string{"leave_on_interrupt", "leave_on_terminate"} {
		var leaves *bool
		d.boolean(root, name, &leaves)
		c.Leaves = c.Leaves || valueOr(leaves, false)
	}
	c.Audits = c.Audits || len(root.named("audit")) > 0
	return d.err
}

// Ports returns those that the server keeps, bound or advertised.
func (c *Combined) Ports() []int {
	ports := []int{c.HTTPPort, c.rpcPort, c.serfPort}
	for _, address := range []text{c.advertisedHTTP, c.advertisedRPC, c.advertisedSerf} {
		if _, port := cutPort(address.value); port != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

var endsInPort = regexp.MustCompile(`^(.*):(\d+)$`)

// cutPort takes a go-sockaddr template for a host too, which net.SplitHostPort
// may not. The port is zero if there is none.
func cutPort(address string) (host string, port int) {
	parts := endsInPort.FindStringSubmatch(address)
	if parts == nil || net.ParseIP(address) != nil {
		return address, 0
	}
	port, _ = strconv.Atoi(parts[2]) // Nomad refuses one that overflows
	return parts[1], port
}

// serverAddress is where a client on the same host reaches the server.
func (c *Combined) serverAddress() (address string, fromTemplate bool, err error) {
	bind := c.rpcBind.or(c.bind)
	host := cmp.Or(bind.value, "0.0.0.0")
	// Nomad expands no template in client.servers.
	if fromTemplate = strings.Contains(host, "{{"); fromTemplate {
		if host, err = sockaddr.Parse(host); err != nil || host == "" || strings.Contains(host, " ") {
			return "", false, fmt.Errorf("%s: the template %s does not give exactly one address on this host; run the command on the node itself",
				bind.at, plaintext.Clean(bind.value))
		}
	}
	if host = strings.Trim(host, "[]"); net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, strconv.Itoa(c.rpcPort)), fromTemplate, nil
}
