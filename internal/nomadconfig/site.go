package nomadconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

const (
	defaultSitePort    = 4649
	defaultSiteSilence = 30 * time.Second
	minSiteSecret      = 32
	makeSiteKey        = "make one with `(umask 077; head -c 32 /dev/urandom | base64 >site.key)`, and copy it to each node of the site"
)

// Site is the stale_site settings. Without a Name the node is in none.
type Site struct {
	Name    string
	KeyFile string
	Secrets [][]byte // one, or two during a rotation
	Join    []string // each with its port
	Host    string   // empty for the node's address
	Port    int
	Silence time.Duration // zero: never hide a peer
}

type siteBlock struct {
	name, keyFile, join, address text
	silence                      *time.Duration
}

func (s *siteBlock) decode(d *decoder, template block) {
	d.text(template, "stale_site", &s.name)
	d.text(template, "stale_site_key_file", &s.keyFile)
	d.text(template, "stale_site_join", &s.join)
	d.text(template, "stale_site_address", &s.address)
	d.durationFrom(template, "stale_site_silence", 0, `a duration such as "30s", or "0" to never hide a peer`, &s.silence)
}

func (s siteBlock) over(earlier siteBlock) siteBlock {
	return siteBlock{
		s.name.or(earlier.name), s.keyFile.or(earlier.keyFile), s.join.or(earlier.join), s.address.or(earlier.address),
		cmp.Or(s.silence, earlier.silence),
	}
}

func (c *Config) resolveSite() (err error) {
	s := c.merged.settings.site
	if s.name.value == "" {
		if other := s.keyFile.or(s.join).or(s.address); other.value != "" {
			c.warn("%s: the stale_site_* settings do nothing without stale_site, the site's name", other.at)
		}
		return nil
	}
	if s.keyFile.value == "" {
		return fmt.Errorf("%s: stale_site needs stale_site_key_file; %s", s.name.at, makeSiteKey)
	}
	c.Site = Site{Name: s.name.value, KeyFile: s.keyFile.value, Silence: valueOr(s.silence, defaultSiteSilence)}
	if c.Site.Secrets, err = readSiteSecrets(s.keyFile.value); err != nil {
		return fmt.Errorf("%s: stale_site_key_file: %w", s.keyFile.at, err)
	}

	var ok bool
	c.Site.Host, c.Site.Port, ok = splitSiteAddress(strings.TrimSpace(s.address.value))
	if ip, err := netip.ParseAddr(c.Site.Host); !ok || c.Site.Host != "" && (err != nil || ip.IsUnspecified()) {
		return fmt.Errorf(`%s: stale_site_address must be an IP address by which peers reach this node, a port, or both, such as "10.0.0.5:4649" or ":4650"`, s.address.at)
	}
	for entry := range strings.SplitSeq(s.join.value, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		host, port, ok := splitSiteAddress(entry)
		if !ok || host == "" {
			return fmt.Errorf(`%s: stale_site_join has %q; give hosts with commas between them, such as "till-1, 10.0.0.6:4650"`, s.join.at, entry)
		}
		c.Site.Join = append(c.Site.Join, net.JoinHostPort(host, strconv.Itoa(port)))
	}
	return nil
}

func splitSiteAddress(address string) (host string, port int, ok bool) {
	if ip, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
		return ip.String(), defaultSitePort, true
	}
	if !strings.Contains(address, ":") {
		address += ":" + strconv.Itoa(defaultSitePort)
	}
	host, text, err := net.SplitHostPort(address)
	number, _ := strconv.ParseUint(text, 10, 32)
	return host, int(number), err == nil && number > 0 && number < 1<<16 && !strings.ContainsAny(host, " \t/")
}

// readSiteSecrets takes each line for a secret, or all of a file that is no text.
func readSiteSecrets(path string) (secrets [][]byte, _ error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, makeSiteKey)
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%q is not a file; %s", path, makeSiteKey)
	}
	if info.Mode().Perm()&0o006 != 0 {
		return nil, fmt.Errorf("any user can read or change %q, and so redirect the site's traffic; run chmod 600 on it", path)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; give it to the agent's user", err)
	}
	secrets = [][]byte{content}
	if text := plaintext.Decode(content); utf8.Valid(text) {
		secrets = nil
		for _, line := range bytes.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
			if line = bytes.TrimSpace(line); len(line) > 0 {
				secrets = append(secrets, line)
			}
		}
	}
	if len(secrets) == 0 || len(secrets) > 2 || min(len(secrets[0]), len(secrets[len(secrets)-1])) < minSiteSecret {
		return nil, fmt.Errorf("%q must have one line of at least %d bytes, or two during a rotation; %s", path, minSiteSecret, makeSiteKey)
	}
	return secrets, nil
}

func (c *Config) describeSite(r report) {
	if c.Site.Name == "" {
		return
	}
	r.pair("stale_site", c.Site.Name)
	r.pair("stale_site_key_file", c.Site.KeyFile)
	r.pair("stale_site_join", joinList(c.Site.Join))
	r.pair("stale_site_address", net.JoinHostPort(cmp.Or(c.Site.Host, "(the node's)"), strconv.Itoa(c.Site.Port)))
	r.pair("stale_site_silence", plaintext.Duration(c.Site.Silence))
}
