package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-sockaddr/template"
)

const (
	defaultPort   = "4647"
	lookupTimeout = 15 * time.Second
)

var hostName = regexp.MustCompile(`^[\w.-]+$`)

// parseEntry returns the host:port addresses that an entry names. A go-sockaddr
// template may name several.
func parseEntry(entry string) ([]string, error) {
	entry = strings.TrimSpace(entry)
	if strings.Contains(entry, "=") && !strings.HasPrefix(entry, "{{") {
		// Not quoted: this is probably a misspelt provider, credentials and all.
		return nil, errors.New(`a server address contains "="; only retry_join takes such entries, ` +
			`and they must begin with "provider=" or "exec="`)
	}
	text := entry
	if strings.Contains(entry, "{{") {
		var err error
		if text, err = template.Parse(entry); err != nil {
			return nil, fmt.Errorf("server address template: %w", err)
		}
	}
	addresses, ok := parseAddresses(text)
	if !ok || len(addresses) == 0 {
		return addresses, fmt.Errorf("server address %q is not valid; write host, host:port or [IPv6]:port", entry)
	}
	return addresses, nil
}

// parseAddresses returns the good addresses in a list separated by white space,
// and whether all were good.
func parseAddresses(text string) (addresses []string, ok bool) {
	ok = true
	for word := range strings.FieldsSeq(text) {
		if address, valid := withPort(strings.Trim(word, `"`)); valid {
			addresses = append(addresses, address)
		} else {
			ok = false
		}
	}
	return addresses, ok
}

func withPort(address string) (string, bool) {
	if isIP(address) {
		return net.JoinHostPort(address, defaultPort), true
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		if host, port, err = net.SplitHostPort(address + ":"); err != nil {
			return "", false
		}
	}
	// Nomad dials this machine for ":4647".
	host, port = cmp.Or(host, "127.0.0.1"), cmp.Or(port, defaultPort)
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", false
	}
	return net.JoinHostPort(host, port), isIP(host) || hostName.MatchString(host)
}

func isIP(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil
}

// hasName reports whether a host:port address needs a look-up.
func hasName(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return !isIP(host)
}
