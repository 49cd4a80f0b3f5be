package nodetls

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// heldCertificates are those that the node has had since we started, besides
// the loaded one. Nomad's Consul clients keep the one that they began with
// through every reload, and tasks keep their copies.
type heldCertificates struct {
	mu    sync.Mutex
	certs []*x509.Certificate
}

func (h *heldCertificates) add(cert *x509.Certificate) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.certs = slices.DeleteFunc(h.certs, func(old *x509.Certificate) bool { return time.Now().After(old.NotAfter) })
	if cert != nil && !slices.ContainsFunc(h.certs, cert.Equal) {
		h.certs = append(h.certs, cert)
	}
}

// has leaves out an expired certificate, which must not borrow its successor.
func (h *heldCertificates) has(cert *x509.Certificate, now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !now.After(cert.NotAfter) && slices.ContainsFunc(h.certs, cert.Equal)
}

// admit decides whether a relay's caller already has the node's identity.
func (c *Client) admit(chain []*x509.Certificate, now time.Time) error {
	m := c.loaded.Load()
	switch {
	case m.cert.Leaf == nil:
		return nil
	case len(chain) == 0:
		return errors.New("tls: the caller sent no certificate, and this relay demands the node's own")
	case chain[0].Equal(m.cert.Leaf):
		return nil // the upstream will judge its dates
	case c.held.has(chain[0], now):
		return nil
	}
	// Each task's templates read the files as they start, with no reload.
	if pair, err := tls.LoadX509KeyPair(m.settings.CertFile, m.settings.KeyFile); err == nil && slices.Equal(pair.Certificate[0], chain[0].Raw) {
		if c.held.add(chain[0]); c.held.has(chain[0], now) {
			return nil
		}
	}
	return fmt.Errorf("tls: the caller's certificate (%s) is not the node's", chain[0].Subject)
}
