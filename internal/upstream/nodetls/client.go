// Package nodetls holds the TLS on both sides of a relay: the node's identity
// towards an upstream (Client), and a node-local CA that lets the relay speak
// TLS to Nomad with no cluster server certificate on the node (Authority).
package nodetls

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

// Client is the node's TLS towards one upstream. It is safe for concurrent use.
type Client struct {
	reloading sync.Mutex
	loaded    atomic.Pointer[material]
	held      heldCertificates
}

// material is one reading of the files. It does not change once published.
type material struct {
	settings nomadconfig.TLS
	roots    *x509.CertPool  // nil: the system's
	cert     tls.Certificate // empty: the node has none
}

// NewClient reads the files that settings names.
func NewClient(settings nomadconfig.TLS) (*Client, error) {
	m, err := load(settings)
	if err != nil {
		return nil, err
	}
	c := new(Client)
	c.loaded.Store(m)
	return c, nil
}

// Reload reads the files again, and reports whether anything differs. On error
// the Client stays as it was. Open connections are the caller's to replace.
func (c *Client) Reload(settings nomadconfig.TLS) (changed bool, err error) {
	c.reloading.Lock()
	defer c.reloading.Unlock()

	next, err := load(settings)
	if err != nil {
		return false, err
	}
	old := c.loaded.Load()
	c.held.add(old.cert.Leaf)
	c.loaded.Store(next)

	same := reflect.DeepEqual(old.settings, next.settings) && old.roots.Equal(next.roots) &&
		slices.EqualFunc(old.cert.Certificate, next.cert.Certificate, bytes.Equal)
	return !same, nil
}

// Config returns a new configuration with what is loaded now, so call it for
// each dial. If its ServerName is empty, the caller sets it to the host.
func (c *Client) Config() *tls.Config {
	m := c.loaded.Load()
	config := &tls.Config{
		RootCAs:            m.roots,
		ServerName:         m.settings.ServerName,
		MinVersion:         m.settings.MinVersion,
		CipherSuites:       m.settings.CipherSuites,
		InsecureSkipVerify: m.settings.SkipVerify || m.settings.SkipHostname,

		// Given Certificates instead, Go withholds one whose issuer the server
		// did not list, and the error then blames a missing certificate.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &c.loaded.Load().cert, nil
		},
	}
	if m.settings.SkipHostname {
		config.VerifyConnection = func(state tls.ConnectionState) error { return m.verify(state, "") }
	}
	return config
}

// ConfigFor is for a holder that cannot ask again, such as an http.Transport:
// its certificate and roots follow reloads. It needs the host (with no port)
// because Go does not tell a verifier which IP address was dialled.
func (c *Client) ConfigFor(host string) *tls.Config {
	config := c.Config()
	if config.ServerName == "" {
		config.ServerName = host
	}
	name := config.ServerName
	config.InsecureSkipVerify = true // replaced by the check below
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return c.loaded.Load().verify(state, name)
	}
	return config
}

func (m *material) verify(state tls.ConnectionState, name string) error {
	switch {
	case m.settings.SkipVerify:
		return nil
	case m.settings.SkipHostname:
		name = ""
	case name == "":
		return errors.New("tls: no server name to verify")
	}
	chain := state.PeerCertificates // never empty on a client
	options := x509.VerifyOptions{Roots: m.roots, DNSName: name, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}

func load(settings nomadconfig.TLS) (*material, error) {
	m := &material{settings: settings}
	var err error
	switch {
	case settings.CAFile != "": // only one counts, as in Vault's and Consul's clients
		m.roots, err = loadRoots(settings.CAFile)
	case settings.CAPEM != "":
		if m.roots = x509.NewCertPool(); !m.roots.AppendCertsFromPEM([]byte(settings.CAPEM)) {
			err = errors.New("no PEM certificate in the inline CA; check VAULT_CACERT_BYTES")
		}
	case settings.CAPath != "":
		m.roots, err = loadRoots(settings.CAPath)
	}
	if err != nil {
		return nil, err
	}

	if settings.CertFile == "" && settings.KeyFile == "" {
		return m, nil
	}
	if settings.CertFile == "" || settings.KeyFile == "" {
		return nil, fmt.Errorf("%s is half of a key pair; set both cert_file and key_file, or neither",
			settings.CertFile+settings.KeyFile)
	}
	if m.cert, err = tls.LoadX509KeyPair(settings.CertFile, settings.KeyFile); err == nil {
		// GODEBUG can leave Leaf unset, and the relays' check depends on it.
		m.cert.Leaf, err = x509.ParseCertificate(m.cert.Certificate[0])
	}
	if err != nil {
		return nil, fmt.Errorf("loading cert_file %s with key_file %s: %w", settings.CertFile, settings.KeyFile, err)
	}
	return m, nil
}

// loadRoots reads a PEM file, or every file under a directory.
func loadRoots(root string) (*x509.CertPool, error) {
	pool, found := x509.NewCertPool(), false
	start := root
	if isDir(root) {
		start += "/" // makes the walk enter a symbolic link
	}
	err := filepath.WalkDir(start, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || isDir(path) {
			return err
		}
		data, err := os.ReadFile(path)
		found = pool.AppendCertsFromPEM(data) || found
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading CA certificates: %w; check ca_file or ca_path", err)
	}
	if !found {
		return nil, fmt.Errorf("no PEM certificate in %s; check ca_file or ca_path", root)
	}
	return pool, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
