package nomadconfig

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// systemRootFiles are where Linux distributions keep their CA certificates.
// crypto/x509 finds them too, but cannot hand them back as PEM.
var systemRootFiles = []string{
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
}

// bundle returns what Nomad trusted before, and then the local CA. That comes
// last because Nomad reports the expiry of the first certificate.
func bundle(trust *TLS, localCA []byte, env environment) ([]byte, error) {
	if len(localCA) == 0 {
		return nil, errors.New("deriving Nomad's configuration: an upstream uses TLS, but the relays have no CA")
	}
	path := trust.CAFile
	if path == "" {
		path = trust.CAPath
	}
	if path == "" {
		return append(systemRoots(env), localCA...), nil
	}
	theirs, err := certificatesAt(path)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot read the CA: %w; check the path, and that this user may read it", plaintext.Clean(path), withoutPath(err))
	}
	if len(theirs) == 0 {
		return nil, fmt.Errorf("%s: no certificate found; the CA must be in PEM form", plaintext.Clean(path))
	}
	return append(theirs, localCA...), nil
}

// systemRoots may find none, and then Nomad had none to trust either.
func systemRoots(env environment) []byte {
	files := systemRootFiles
	if path := env.get("SSL_CERT_FILE"); path != "" {
		files = []string{path}
	}
	var roots []byte
	for _, path := range files {
		if roots, _ = certificatesAt(path); len(roots) > 0 {
			break
		}
	}
	for _, dir := range filepath.SplitList(env.get("SSL_CERT_DIR")) {
		more, _ := certificatesAt(dir)
		roots = append(roots, more...)
	}
	return roots
}

// certificatesAt reads a file, or every file under a directory. It keeps only
// certificates: Nomad copies a bundle into tasks, and a key may lie beside a CA.
func certificatesAt(path string) ([]byte, error) {
	root, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	var out []byte
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		rest, err := os.ReadFile(path)
		for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" {
				out = append(out, pem.EncodeToMemory(block)...)
			}
		}
		return err
	})
	return out, err
}
