package vault

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// secret is the envelope of Vault's replies.
type secret struct {
	LeaseID       string          `json:"lease_id"`
	LeaseDuration int64           `json:"lease_duration"`
	Renewable     bool            `json:"renewable"`
	MountType     string          `json:"mount_type,omitempty"`
	Data          json.RawMessage `json:"data,omitempty"`
	Auth          *auth           `json:"auth,omitempty"`
	WrapInfo      *struct{}       `json:"wrap_info,omitempty"`
	Errors        []string        `json:"errors,omitempty"`
}

type auth struct {
	ClientToken   string `json:"client_token"`
	LeaseDuration int64  `json:"lease_duration"`
	Renewable     bool   `json:"renewable"`
}

// parse reports whether a reply is from Vault, and not from something before it.
func parse(reply *httplink.Reply) (s secret, ok bool) {
	if reply.Status == http.StatusNoContent {
		return s, true
	}
	err := json.Unmarshal(reply.Body, &s)
	return s, err == nil && (s.Data != nil || s.Errors != nil || s.Auth != nil || s.WrapInfo != nil || s.LeaseID != "")
}

func (s secret) lease() time.Duration { return time.Duration(s.LeaseDuration) * time.Second }

func (s secret) says(phrases ...string) bool {
	text := strings.ToLower(strings.Join(s.Errors, " "))
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// perishable reports whether a template times its next read by more than lease_duration,
// or the reply holds something that ends.
func (s secret) perishable() bool {
	rotates, _ := s.rotation()
	return s.LeaseID != "" || s.Renewable || s.Auth != nil || rotates || s.issued() != nil || bytes.Contains(s.Data, []byte(`"secret_id_ttl"`))
}

// deletion returns when a version in KV 2 is deleted, if that is set.
func (s secret) deletion() (at time.Time, scheduled bool) {
	var data struct {
		Metadata struct {
			At string `json:"deletion_time"`
		}
	}
	if !bytes.Contains(s.Data, []byte(`"deletion_time"`)) || json.Unmarshal(s.Data, &data) != nil {
		return at, false
	}
	at, err := time.Parse(time.RFC3339, data.Metadata.At)
	return at, err == nil
}

// rotatesIn is the time to a static role's next rotation, or zero.
func (s secret) rotatesIn() time.Duration {
	var data struct{ TTL int64 }
	if rotates, _ := s.rotation(); rotates {
		_ = json.Unmarshal(s.Data, &data) // rotation has read it
	}
	return time.Duration(data.TTL) * time.Second
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }

// issued returns the certificate of a reply from which a template takes the
// time of its next request, or nil.
func (s secret) issued() *x509.Certificate {
	var data struct {
		Certificate string
		Expiration  *int64
	}
	if !bytes.Contains(s.Data, []byte(`"certificate"`)) || json.Unmarshal(s.Data, &data) != nil || data.Expiration == nil {
		return nil
	}
	return cmp.Or(firstCertificate(data.Certificate), &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: time.Unix(*data.Expiration, 0)})
}

// firstCertificate passes over the private key, which comes first in a bundle. It may return nil.
func firstCertificate(text string) *x509.Certificate {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert
		}
	}
	return nil
}

// rotation reports whether the reply is a static role's, and if so whether its
// rotation is due, which a template takes for an error.
func (s secret) rotation() (rotates, due bool) {
	var data struct {
		Period *json.RawMessage `json:"rotation_period"`
		TTL    *int64           `json:"ttl"`
	}
	if !bytes.Contains(s.Data, []byte(`"rotation_period"`)) || json.Unmarshal(s.Data, &data) != nil {
		return false, false
	}
	rotates = data.Period != nil && data.TTL != nil
	return rotates, rotates && *data.TTL == 0
}

// used is the part of a certificate's life that has passed.
func used(cert *x509.Certificate) float64 {
	return float64(time.Since(cert.NotBefore)) / float64(cert.NotAfter.Sub(cert.NotBefore))
}
