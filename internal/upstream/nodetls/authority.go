package nodetls

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// authorityFile holds the leaf, the CA and the leaf's key. One file is replaced
// in one step, so the three always match.
const authorityFile = "relay-tls.pem"

// Authority is a node-local CA and the one certificate it ever signed. It is
// kept across restarts: when the CA changes Nomad drops its connections, and
// tasks that copied the old one lose Consul.
type Authority struct {
	cert    tls.Certificate
	ca      *x509.Certificate
	warning error
}

// OpenAuthority loads the authority in dir, or makes one if it is missing,
// damaged or not valid for all of names (DNS names and IP addresses). Trouble
// with the disk is no error: the Authority works, and its Warning says more.
func OpenAuthority(dir string, names []string) (*Authority, error) {
	path := filepath.Join(dir, authorityFile)
	stored, warning := readAuthority(path, names)
	if stored != nil {
		return stored, nil
	}

	data, err := generate(names)
	if err != nil {
		return nil, fmt.Errorf("making the relays' certificate: %w", err)
	}
	a, err := parseAuthority(data)
	if err != nil {
		return nil, fmt.Errorf("making the relays' certificate: %w", err)
	}
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = rundir.WriteFile(path, data)
	}
	if err != nil {
		warning = errors.Join(warning, fmt.Errorf(
			"the relays' CA is in memory only and will change at the next start; make %s writable: %w", dir, err))
	}
	a.warning = warning
	return a, nil
}

// Warning is nil unless the CA was replaced or could not be stored.
func (a *Authority) Warning() error { return a.warning }

// CAPEM returns the certificate that Nomad must trust.
func (a *Authority) CAPEM() []byte { return encodeCertificate(a.ca.Raw) }

// ServerConfig returns the configuration for a relay's listener, and follows
// node's reloads. A relay lends node's certificate to whoever connects, so if
// there is one, callers must prove that they hold one of the node's already.
// Connect-native tasks may hold copies, and pass. node may be nil.
func (a *Authority) ServerConfig(node *Client) *tls.Config {
	config := &tls.Config{Certificates: []tls.Certificate{a.cert}, MinVersion: tls.VersionTLS12}
	if node != nil {
		config.ClientAuth = tls.RequestClientCert
		// Unlike VerifyPeerCertificate, this runs for resumed sessions too.
		config.VerifyConnection = func(state tls.ConnectionState) error {
			return node.admit(state.PeerCertificates, time.Now())
		}
	}
	return config
}

// readAuthority returns the stored authority if it will do. If not, the warning
// says why, unless there simply is none yet.
func readAuthority(path string, names []string) (a *Authority, warning error) {
	const effect = "a new CA replaces it, so restart any Connect-native tasks"

	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		a, err = parseAuthority(data)
	}
	if err != nil {
		_ = os.Rename(path, path+".damaged") // if this fails so will the write, which reports it
		return nil, fmt.Errorf("%s is unusable (%w); %s", path, err, effect)
	}
	if i := slices.IndexFunc(names, func(n string) bool { return a.cert.Leaf.VerifyHostname(n) != nil }); i >= 0 {
		return nil, fmt.Errorf("%s does not cover %q; %s", path, names[i], effect)
	}
	return a, nil
}

func parseAuthority(data []byte) (*Authority, error) {
	cert, err := tls.X509KeyPair(data, data)
	if err != nil {
		return nil, err
	}
	chain, err := x509.ParseCertificates(slices.Concat(cert.Certificate...))
	if err != nil {
		return nil, err
	}
	if len(chain) != 2 {
		return nil, fmt.Errorf("found %d certificates, not 2", len(chain))
	}
	leaf, ca := chain[0], chain[1]
	if err := errors.Join(leaf.CheckSignatureFrom(ca), ca.CheckSignatureFrom(ca)); err != nil {
		return nil, err
	}
	cert.Leaf, cert.Certificate = leaf, cert.Certificate[:1]
	return &Authority{cert: cert, ca: ca}, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
