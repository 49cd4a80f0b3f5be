package nodetls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

var relayNames = []string{"server.global.nomad", "localhost", "127.0.0.1"}

func newAuthority(t *testing.T) *Authority {
	t.Helper()
	a, err := OpenAuthority(t.TempDir(), relayNames)
	must.NoError(t, err)
	must.NoError(t, a.Warning())
	return a
}

func newClient(t *testing.T, settings nomadconfig.TLS) *Client {
	t.Helper()
	c, err := NewClient(settings)
	must.NoError(t, err)
	return c
}

func tempFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	must.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// newIdentity returns settings with a new client certificate, trusting server.
func newIdentity(t *testing.T, server *Authority) nomadconfig.TLS {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.NoError(t, err)
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: "client.global.nomad"},
		NotAfter: time.Now().Add(time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must.NoError(t, err)
	return nomadconfig.TLS{
		CAFile:     tempFile(t, server.CAPEM()),
		CertFile:   tempFile(t, encodeCertificate(der)),
		KeyFile:    tempFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		ServerName: "localhost",
	}
}

// connect returns what the client sees of a handshake and one byte, on loopback.
func connect(t *testing.T, client, server *tls.Config) error {
	t.Helper()
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	must.NoError(t, err)
	served := make(chan struct{})
	defer func() { _ = listener.Close(); <-served }()
	go func() {
		defer close(served)
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write([]byte{1})
			_ = conn.Close()
		}
	}()

	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: 30 * time.Second}, "tcp", listener.Addr().String(), client)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err
}

func mustFailTLS(t *testing.T, err error) {
	t.Helper()
	must.True(t, IsFailure(err), must.Sprintf("not a TLS failure: %v", err))
}
