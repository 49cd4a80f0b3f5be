package nodetls

import (
	"bytes"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

func TestAuthorityIsReplacedOnlyWhenItMustBe(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "new")
	path := filepath.Join(dir, authorityFile)
	open := func(names ...string) *Authority {
		a, err := OpenAuthority(dir, names)
		must.NoError(t, err)
		return a
	}

	first := open("localhost", "127.0.0.1")
	must.NoError(t, first.Warning())
	must.FileMode(t, path, 0o600)
	must.Eq(t, first.CAPEM(), open("127.0.0.1").CAPEM())

	renamed := open(relayNames...)
	must.NotEq(t, first.CAPEM(), renamed.CAPEM())
	must.ErrorContains(t, renamed.Warning(), "server.global.nomad")

	data, err := os.ReadFile(path)
	must.NoError(t, err)
	must.Eq(t, 1, bytes.Count(data, []byte("BEGIN PRIVATE KEY"))) // the leaf's

	for _, damaged := range [][]byte{data[:len(data)/2], bytes.Replace(data, renamed.CAPEM(), first.CAPEM(), 1)} {
		must.NoError(t, os.WriteFile(path, damaged, 0o600))
		repaired := open(relayNames...)
		must.ErrorContains(t, repaired.Warning(), "unusable")
		must.FileContains(t, path+".damaged", string(damaged))
		must.Eq(t, repaired.CAPEM(), open(relayNames...).CAPEM())
	}
}

func TestAuthorityWorksWithoutADisk(t *testing.T) {
	t.Parallel()
	a, err := OpenAuthority(filepath.Join(tempFile(t, nil), "under-a-file"), relayNames)
	must.NoError(t, err)
	must.ErrorContains(t, a.Warning(), "in memory only")
	must.NoError(t, connect(t, newClient(t, newIdentity(t, a)).Config(), a.ServerConfig(nil)))
}

func TestLeafServesInAnyYearAndIsNoClient(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	roots := x509.NewCertPool()
	must.True(t, roots.AppendCertsFromPEM(a.CAPEM()))
	for _, now := range []time.Time{time.Unix(0, 0), time.Now().AddDate(200, 0, 0)} {
		_, err := a.cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
		must.NoError(t, err)
	}
	_, err := a.cert.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	must.Error(t, err)
}

func TestRelayDemandsTheNodesCertificate(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	first, second, third := newIdentity(t, a), newIdentity(t, a), newIdentity(t, a)
	anonymous := nomadconfig.TLS{CAFile: first.CAFile}
	node := newClient(t, anonymous)
	server := a.ServerConfig(node)
	call := func(as nomadconfig.TLS) error { return connect(t, newClient(t, as).Config(), server) }
	rotate := func(to nomadconfig.TLS) {
		_, err := node.Reload(to)
		must.NoError(t, err)
	}

	must.NoError(t, call(anonymous))

	rotate(first)
	must.NoError(t, call(first))
	mustFailTLS(t, call(anonymous))
	mustFailTLS(t, call(second))

	original := node.loaded.Load().cert.Leaf

	rotate(second)
	must.NoError(t, call(first))
	must.NoError(t, call(second))

	// Nomad's own Consul client still has the first.
	rotate(third)
	must.NoError(t, call(first))
	must.NoError(t, call(second))

	// An expired certificate must not borrow its successor.
	must.Error(t, node.admit([]*x509.Certificate{original}, original.NotAfter.Add(time.Second)))

	// Files that were replaced with no reload count, and still do once replaced again.
	replace := func(with nomadconfig.TLS) {
		for from, to := range map[string]string{with.CertFile: third.CertFile, with.KeyFile: third.KeyFile} {
			data, err := os.ReadFile(from)
			must.NoError(t, err)
			must.NoError(t, os.WriteFile(to, data, 0o600))
		}
	}
	fourth := newIdentity(t, a)
	mustFailTLS(t, call(fourth))
	replace(fourth)
	must.NoError(t, call(fourth))
	replace(newIdentity(t, a))
	must.NoError(t, call(fourth))
}
