package certfiles

import (
	"crypto/ed25519"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

type pair struct {
	*x509.Certificate
	signer    ed25519.PrivateKey
	cert, key string
}

// issue signs with parent, or without one makes a root.
func issue(t *testing.T, name string, parent *pair) *pair {
	public, private, err := ed25519.GenerateKey(nil)
	must.NoError(t, err)
	p := &pair{signer: private, Certificate: &x509.Certificate{
		SerialNumber: big.NewInt(0x0a0b), Subject: pkix.Name{CommonName: name}, NotAfter: time.Unix(2e9, 0),
		IsCA: strings.HasSuffix(name, "CA"), BasicConstraintsValid: true,
	}}
	if parent == nil {
		parent = p
	}
	der, err := x509.CreateCertificate(nil, p.Certificate, parent.Certificate, public, parent.signer)
	must.NoError(t, err)
	p.Certificate, err = x509.ParseCertificate(der)
	must.NoError(t, err)
	der, err = x509.MarshalPKCS8PrivateKey(private)
	must.NoError(t, err)
	p.cert, p.key = encode(p.Certificate), strings.TrimSpace(string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	return p
}

// allocation writes files by their paths from an allocation's directory, and returns its task "app".
func allocation(t *testing.T, files map[string]string) Task {
	dir := t.TempDir()
	for name, text := range files {
		must.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return Task{filepath.Join(dir, "app")}
}

func TestACertificateIsPutTogetherFromSeveralFiles(t *testing.T) {
	root := issue(t, "root CA", nil)
	middle := issue(t, "middle CA", root)
	leaf, other := issue(t, "app", middle), issue(t, "other", issue(t, "other CA", nil))
	task := allocation(t, map[string]string{
		"app/secrets/cert.pem": middle.cert + "\ncert = " + leaf.cert + "\nmore text",
		"app/secrets/tls/key":  leaf.key,
		"app/local/bundle":     other.key + "\n" + other.cert + "\n" + root.cert,
	})
	must.True(t, leaf.Equal(task.Leaf("secrets/cert.pem")))
	must.Eq(t, Issued{
		Certificate: leaf.cert, PrivateKey: leaf.key, IssuingCA: middle.cert, CAChain: []string{middle.cert, root.cert}, Serial: "0a:0b", Expiration: 2e9,
	}, task.Complete("secrets/cert.pem", leaf.Certificate))
}

func TestADestinationIsReadAsTheJobHasIt(t *testing.T) {
	ca := issue(t, "CA", nil)
	leaf := issue(t, "app", ca).cert
	task := allocation(t, map[string]string{
		"app/secrets/a": leaf, "app/local/b": leaf, "alloc/c": leaf, "app/local/ca": ca.cert,
		"app/local/huge": strings.Repeat("\n", maxFileBytes) + leaf,
	})
	must.NoError(t, syscall.Mkfifo(filepath.Join(task.Dir, "local/pipe"), 0o600))
	for destination, found := range map[string]bool{
		"${NOMAD_SECRETS_DIR}/a": true, "${NOMAD_TASK_DIR}/b": true, "${NOMAD_ALLOC_DIR}/c": true, "/secrets/a": true,
		"local/none": false, "local/ca": false, "local/huge": false, "local/pipe": false, "local": false,
	} {
		must.Eq(t, found, task.Leaf(destination) != nil, must.Sprint(destination))
	}
}
