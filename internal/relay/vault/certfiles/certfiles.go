// Package certfiles reads a certificate back from the files that a task's
// template has written, in the form in which Vault issued it.
//
// The task can write to its directory, so nothing leads out of it, and what is
// read is bounded.
package certfiles

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

const (
	maxFileBytes = 256 << 10
	maxFiles     = 500
	maxChain     = 8
)

// Task is a task's files.
type Task struct{ Dir string }

// Issued is the data of Vault's reply.
type Issued struct {
	Certificate string   `json:"certificate"`
	PrivateKey  string   `json:"private_key,omitempty"`
	IssuingCA   string   `json:"issuing_ca,omitempty"`
	CAChain     []string `json:"ca_chain,omitempty"`
	Serial      string   `json:"serial_number"`
	Expiration  int64    `json:"expiration"`
}

// Leaf returns the certificate in a template's destination that is no CA, or nil.
func (t Task) Leaf(destination string) *x509.Certificate {
	certs := certificates(t.blocks(t.relative(destination)))
	if i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return !c.IsCA }); i >= 0 {
		return certs[i]
	}
	return nil
}

// Complete finds a leaf's key and issuers. A template often puts those in files
// of their own, so all of secrets/ and local/ is searched.
func (t Task) Complete(destination string, leaf *x509.Certificate) Issued {
	blocks := t.blocks(append([]string{t.relative(destination)}, t.files("secrets", "local")...)...)
	issued := Issued{
		Certificate: encode(leaf), Expiration: leaf.NotAfter.Unix(),
		Serial: strings.ReplaceAll(fmt.Sprintf("% x", leaf.SerialNumber.Bytes()), " ", ":"),
	}
	for _, block := range blocks {
		if key := pem.EncodeToMemory(block); strings.HasSuffix(block.Type, "PRIVATE KEY") {
			if _, err := tls.X509KeyPair([]byte(issued.Certificate), key); err == nil {
				issued.PrivateKey = string(bytes.TrimSpace(key))
			}
		}
	}
	certs := certificates(blocks)
	for child := leaf; len(issued.CAChain) < maxChain; {
		i := slices.IndexFunc(certs, func(c *x509.Certificate) bool { return !c.Equal(child) && child.CheckSignatureFrom(c) == nil })
		if i < 0 {
			break
		}
		child = certs[i]
		issued.CAChain = append(issued.CAChain, encode(child))
		issued.IssuingCA = issued.CAChain[0]
	}
	return issued
}

// relative returns a destination's path from the allocation's directory.
func (t Task) relative(destination string) string {
	destination = strings.NewReplacer("${NOMAD_SECRETS_DIR}", "secrets", "${NOMAD_TASK_DIR}", "local", "${NOMAD_ALLOC_DIR}", "../alloc").Replace(destination)
	return path.Join(path.Base(t.Dir), destination)
}

func (t Task) files(dirs ...string) (names []string) {
	root, err := os.OpenRoot(path.Dir(t.Dir))
	if err != nil {
		return nil
	}
	defer root.Close()
	for _, dir := range dirs {
		_ = fs.WalkDir(root.FS(), t.relative(dir), func(name string, entry fs.DirEntry, err error) error {
			if len(names) >= maxFiles {
				return fs.SkipAll
			}
			if err == nil && entry.Type().IsRegular() {
				names = append(names, name)
			}
			return nil // what cannot be read is not found
		})
	}
	return names
}

// Text returns the start of a file that a template names, or nothing if it cannot be read.
func (t Task) Text(name string) string { return string(t.read(t.relative(name))) }

func (t Task) read(name string) (text []byte) {
	root, err := os.OpenRoot(path.Dir(t.Dir))
	if err != nil {
		return nil
	}
	defer root.Close()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		text, _ = io.ReadAll(io.LimitReader(file, maxFileBytes))
	}
	return text
}

// blocks returns the PEM blocks of files, which may have other text around them.
func (t Task) blocks(names ...string) (blocks []*pem.Block) {
	for _, name := range names {
		// Decode wants each marker on a line of its own.
		text := bytes.ReplaceAll(t.read(name), []byte("-----BEGIN"), []byte("\n-----BEGIN"))
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

func certificates(blocks []*pem.Block) (certs []*x509.Certificate) {
	for _, block := range blocks {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs
}

func encode(cert *x509.Certificate) string {
	return string(bytes.TrimSpace(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw})))
}
