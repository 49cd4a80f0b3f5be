package nomadconfig

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
)

// tlsBlock is Nomad's top-level tls block.
type tlsBlock struct {
	rpc, verifyHostname       *bool
	caFile, certFile, keyFile text
	minVersion, cipherSuites  text
}

func (t *tlsBlock) decode(d *decoder, b block) {
	d.boolean(b, "rpc", &t.rpc)
	d.boolean(b, "verify_server_hostname", &t.verifyHostname)
	d.text(b, "ca_file", &t.caFile)
	d.text(b, "cert_file", &t.certFile)
	d.text(b, "key_file", &t.keyFile)
	d.text(b, "tls_min_version", &t.minVersion)
	d.text(b, "tls_cipher_suites", &t.cipherSuites)
}

func (t tlsBlock) over(earlier tlsBlock) tlsBlock {
	return tlsBlock{
		rpc:            nonZero(t.rpc, earlier.rpc),
		verifyHostname: nonZero(t.verifyHostname, earlier.verifyHostname),
		caFile:         t.caFile.or(earlier.caFile),
		certFile:       t.certFile.or(earlier.certFile),
		keyFile:        t.keyFile.or(earlier.keyFile),
		minVersion:     t.minVersion.or(earlier.minVersion),
		cipherSuites:   t.cipherSuites.or(earlier.cipherSuites),
	}
}

var tlsVersions = map[string]uint16{
	"":      tls.VersionTLS12,
	"tls10": tls.VersionTLS10,
	"tls11": tls.VersionTLS11,
	"tls12": tls.VersionTLS12,
	"tls13": tls.VersionTLS13,
}

func (c *Config) resolveRPCTLS() error {
	t := c.merged.tls
	if !valueOr(t.rpc, false) {
		return nil
	}
	if t.caFile.value == "" {
		return fmt.Errorf("%s: tls.rpc is on, but nothing says which servers to trust; set tls.ca_file", c.where())
	}
	version, ok := tlsVersions[t.minVersion.value]
	if !ok {
		return fmt.Errorf("%s: unknown tls_min_version %q; use tls10, tls11, tls12 or tls13", t.minVersion.at, t.minVersion.value)
	}
	suites, err := cipherSuites(t.cipherSuites)
	if err != nil {
		return err
	}
	c.RPCTLS = &TLS{
		CAFile:       t.caFile.value,
		CertFile:     t.certFile.value,
		KeyFile:      t.keyFile.value,
		ServerName:   "server." + c.Region + ".nomad",
		SkipHostname: !valueOr(t.verifyHostname, false),
		MinVersion:   version,
		CipherSuites: suites,
	}
	return nil
}

func cipherSuites(names text) ([]uint16, error) {
	var ids []uint16
	if strings.TrimSpace(names.value) == "" {
		// Nomad's default is the forward-secret AEAD suites.
		for _, suite := range tls.CipherSuites() {
			if strings.HasPrefix(suite.Name, "TLS_ECDHE_") && !strings.Contains(suite.Name, "_CBC_") {
				ids = append(ids, suite.ID)
			}
		}
		return ids, nil
	}
	known := slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
	for name := range strings.SplitSeq(names.value, ",") {
		// Nomad spells the ChaCha20 suites without their hash.
		i := slices.IndexFunc(known, func(s *tls.CipherSuite) bool { return s.Name == name || s.Name == name+"_SHA256" })
		if i < 0 {
			return nil, fmt.Errorf("%s: unknown cipher suite %q; separate the names in tls_cipher_suites with commas and no spaces", names.at, name)
		}
		ids = append(ids, known[i].ID)
	}
	return ids, nil
}
