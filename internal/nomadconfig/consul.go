package nomadconfig

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	sockaddr "github.com/hashicorp/go-sockaddr/template"
)

type consulBlock struct {
	name                      string
	address, grpcAddress      text
	token, auth, namespace    text
	serverService             text
	caFile, certFile, keyFile text
	ssl, verifySSL, autoJoin  *bool
}

func defaultConsul(env environment) consulBlock {
	return consulBlock{
		name:          defaultCluster,
		address:       env.text("CONSUL_HTTP_ADDR").or(text{value: "127.0.0.1:8500"}),
		token:         env.text("CONSUL_HTTP_TOKEN"),
		namespace:     env.text("CONSUL_NAMESPACE"),
		serverService: text{value: "nomad"},
		caFile:        env.text("CONSUL_CACERT"),
		ssl:           new(env.isTrue("CONSUL_HTTP_SSL")),
		verifySSL:     new(consulEnvVerifies(env)),
		autoJoin:      new(true),
	}
}

func consulEnvVerifies(env environment) bool {
	return env.get("CONSUL_HTTP_SSL_VERIFY") == "" || env.isTrue("CONSUL_HTTP_SSL_VERIFY")
}

// clusterTokenVariable gives its value to the cluster in every file that has a
// block for it with no token.
func clusterTokenVariable(cluster string) string {
	return "CONSUL_HTTP_TOKEN_" + cluster
}

func decodeConsul(d *decoder, b block) consulBlock {
	c := consulBlock{name: d.clusterName(b)}
	d.text(b, "address", &c.address)
	d.text(b, "grpc_address", &c.grpcAddress)
	d.text(b, "token", &c.token)
	d.text(b, "auth", &c.auth)
	d.text(b, "namespace", &c.namespace)
	d.text(b, "server_service_name", &c.serverService)
	d.text(b, "ca_file", &c.caFile)
	d.text(b, "cert_file", &c.certFile)
	d.text(b, "key_file", &c.keyFile)
	d.weakBoolean(b, "ssl", &c.ssl)
	d.weakBoolean(b, "verify_ssl", &c.verifySSL)
	d.weakBoolean(b, "client_auto_join", &c.autoJoin)
	return c
}

func (b consulBlock) clusterName() string { return b.name }

func (b consulBlock) over(earlier consulBlock) consulBlock {
	return consulBlock{
		name:          b.name,
		address:       b.address.or(earlier.address),
		grpcAddress:   b.grpcAddress.or(earlier.grpcAddress),
		token:         b.token.or(earlier.token),
		auth:          b.auth.or(earlier.auth),
		namespace:     b.namespace.or(earlier.namespace),
		serverService: b.serverService.or(earlier.serverService),
		caFile:        b.caFile.or(earlier.caFile),
		certFile:      b.certFile.or(earlier.certFile),
		keyFile:       b.keyFile.or(earlier.keyFile),
		ssl:           cmp.Or(b.ssl, earlier.ssl),
		verifySSL:     cmp.Or(b.verifySSL, earlier.verifySSL),
		autoJoin:      cmp.Or(b.autoJoin, earlier.autoJoin),
	}
}

func (c *Config) resolveConsuls() error {
	for _, b := range c.merged.consuls {
		consul := Consul{
			Name:              b.name,
			Auth:              cmp.Or(b.auth.value, c.env.get("CONSUL_HTTP_AUTH")),
			Namespace:         b.namespace.value,
			AutoJoin:          *b.autoJoin,
			ServerServiceName: b.serverService.value,
			written:           b,
		}
		var err error
		if consul.Token, err = b.resolveToken(c.env); err != nil {
			return err
		}
		if err := consul.parseAddress(b.address.value); err != nil {
			return fmt.Errorf("%s: the Consul address %w", b.address.at, err)
		}
		// Nothing in a file undoes CONSUL_HTTP_SSL, not even an http:// address.
		if *b.ssl || consul.prefix == "https://" || c.env.isTrue("CONSUL_HTTP_SSL") {
			consul.URL.Scheme = "https"
			consul.TLS = c.consulTLS(b)
		}
		if c.Settings.StaleConsul && consul.TLS != nil && consul.NeedsGRPCAddress() {
			c.warn("Consul cluster %q has no grpc_address, so service mesh traffic goes to %s if Consul has named no port by the agent's start; set it to be sure", b.name, consul.grpcAddress(0))
		}
		c.Consuls = append(c.Consuls, consul)
	}
	return nil
}

// resolveToken ranks the token file below the configuration and above CONSUL_HTTP_TOKEN.
func (b consulBlock) resolveToken(env environment) (string, error) {
	path := env.get("CONSUL_HTTP_TOKEN_FILE")
	if path == "" || b.token.value != env.get("CONSUL_HTTP_TOKEN") {
		return b.token.value, nil
	}
	token, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("CONSUL_HTTP_TOKEN_FILE: cannot read the file: %w; correct the variable, or unset it", withoutPath(err))
	}
	return cmp.Or(strings.TrimSpace(string(token)), b.token.value), nil
}

func (c *Config) consulTLS(b consulBlock) *TLS {
	if *b.ssl {
		return &TLS{CAFile: b.caFile.value, CertFile: b.certFile.value, KeyFile: b.keyFile.value, SkipVerify: !*b.verifySSL}
	}
	// With ssl off, Nomad passes none of the block's TLS keys to Consul's
	// client, which then looks in the environment.
	if b.certFile.value != "" || b.caFile.value != c.env.get("CONSUL_CACERT") {
		c.warn("Consul cluster %q uses https, but Nomad ignores its ca_file and cert_file without ssl = true", b.name)
	}
	return &TLS{
		CAFile:     c.env.get("CONSUL_CACERT"),
		CAPath:     c.env.get("CONSUL_CAPATH"),
		CertFile:   c.env.get("CONSUL_CLIENT_CERT"),
		KeyFile:    c.env.get("CONSUL_CLIENT_KEY"),
		ServerName: c.env.get("CONSUL_TLS_SERVER_NAME"),
		SkipVerify: !consulEnvVerifies(c.env),
	}
}

// parseAddress never quotes the address in an error: it may hold a password.
func (c *Consul) parseAddress(address string) error {
	if strings.Contains(address, "{{") {
		expanded, err := sockaddr.Parse(address)
		if err != nil || expanded == "" || strings.Contains(expanded, " ") {
			return errors.New("is a template that does not give exactly one address on this host; try it with `sockaddr eval`")
		}
		address = expanded
	}
	if scheme, rest, ok := strings.Cut(address, "://"); ok {
		c.prefix, address = scheme+"://", rest
	}
	switch c.prefix {
	case "unix://":
		if address != "" {
			c.Endpoint = socketEndpoint(address)
			return nil
		}
	case "", "http://", "https://":
		if u, err := url.Parse("http://" + address); err == nil && u.Host != "" {
			c.URL = baseURL(u)
			return nil
		}
	}
	return errors.New("is not valid; write host:port, an http:// or https:// URL, or unix:///path")
}

// NeedsGRPCAddress reports whether Nomad must be told where to send Envoy's
// traffic, once it can no longer take the host from consul.address. On the
// relay's own host it does as well alone.
func (c Consul) NeedsGRPCAddress() bool {
	host := c.URL.Hostname()
	return c.written.grpcAddress.value == "" && host != "" && host != "127.0.0.1" && host != "localhost"
}

// fallbackGRPCPort is Nomad's own, for when Consul has named none.
const fallbackGRPCPort = 8502

func (c Consul) grpcAddress(port int) string {
	if !c.NeedsGRPCAddress() {
		return ""
	}
	return net.JoinHostPort(c.URL.Hostname(), strconv.Itoa(cmp.Or(port, fallbackGRPCPort)))
}

func socketEndpoint(path string) Endpoint {
	return Endpoint{URL: &url.URL{Scheme: "http", Host: "localhost"}, Socket: path}
}

// baseURL keeps the parts of an address that clients build requests on.
func baseURL(u *url.URL) *url.URL {
	return &url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host, Path: strings.TrimRight(u.Path, "/")}
}
