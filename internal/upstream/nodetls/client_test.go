package nodetls

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

func TestVerifiesUpstream(t *testing.T) {
	t.Parallel()
	upstream := newAuthority(t)
	server := upstream.ServerConfig(nil)
	server.MaxVersion = tls.VersionTLS12
	ca, otherCA := tempFile(t, upstream.CAPEM()), tempFile(t, newAuthority(t).CAPEM())
	linkedDir := filepath.Join(t.TempDir(), "link")
	must.NoError(t, os.Symlink(filepath.Dir(ca), linkedDir))

	for name, c := range map[string]struct {
		settings nomadconfig.TLS
		ok       bool
	}{
		"file":                   {nomadconfig.TLS{CAFile: ca}, true},
		"path":                   {nomadconfig.TLS{CAPath: linkedDir}, true},
		"file wins over path":    {nomadconfig.TLS{CAFile: otherCA, CAPath: linkedDir}, false},
		"inline":                 {nomadconfig.TLS{CAPEM: string(upstream.CAPEM()), CAPath: filepath.Dir(otherCA)}, true},
		"system roots":           {nomadconfig.TLS{}, false},
		"right name":             {nomadconfig.TLS{CAFile: ca, ServerName: "server.global.nomad"}, true},
		"wrong name":             {nomadconfig.TLS{CAFile: ca, ServerName: "server.eu.nomad"}, false},
		"chain only":             {nomadconfig.TLS{CAFile: ca, ServerName: "server.eu.nomad", SkipHostname: true}, true},
		"chain only, wrong CA":   {nomadconfig.TLS{CAFile: otherCA, SkipHostname: true}, false},
		"no checks":              {nomadconfig.TLS{CAFile: otherCA, SkipVerify: true}, true},
		"server version too old": {nomadconfig.TLS{CAFile: ca, MinVersion: tls.VersionTLS13}, false},
	} {
		t.Run(name, func(t *testing.T) {
			client := newClient(t, c.settings)
			for _, config := range []*tls.Config{client.Config(), client.ConfigFor("127.0.0.1")} {
				if err := connect(t, config, server); c.ok {
					must.NoError(t, err)
				} else {
					mustFailTLS(t, err)
				}
			}
		})
	}

	client := newClient(t, nomadconfig.TLS{CAFile: ca})
	mustFailTLS(t, connect(t, client.ConfigFor("127.0.0.2"), server))
	mustFailTLS(t, connect(t, client.ConfigFor(""), server))
}

func TestReload(t *testing.T) {
	t.Parallel()
	before, after := newAuthority(t), newAuthority(t)
	settings := newIdentity(t, before)
	client := newClient(t, settings)
	held := client.ConfigFor("localhost")

	changed, err := client.Reload(settings)
	must.NoError(t, err)
	must.False(t, changed)

	must.NoError(t, os.WriteFile(settings.CAFile, []byte("half written"), 0o600))
	_, err = client.Reload(settings)
	must.ErrorContains(t, err, settings.CAFile)
	must.NoError(t, connect(t, client.Config(), before.ServerConfig(nil)))

	must.NoError(t, os.WriteFile(settings.CAFile, after.CAPEM(), 0o600))
	changed, err = client.Reload(settings)
	must.NoError(t, err)
	must.True(t, changed)
	mustFailTLS(t, connect(t, held, before.ServerConfig(nil)))

	rotated := newIdentity(t, after)
	must.NoError(t, os.Rename(rotated.CertFile, settings.CertFile))
	must.NoError(t, os.Rename(rotated.KeyFile, settings.KeyFile))
	changed, err = client.Reload(settings)
	must.NoError(t, err)
	must.True(t, changed)
	demandsRotated := after.ServerConfig(newClient(t, settings))
	must.NoError(t, connect(t, held, demandsRotated))
	must.NoError(t, connect(t, client.Config(), demandsRotated))
}

func TestBadFiles(t *testing.T) {
	t.Parallel()
	a := newAuthority(t)
	one, two := newIdentity(t, a), newIdentity(t, a)
	for want, settings := range map[string]nomadconfig.TLS{
		"no such file":       {CAFile: t.TempDir() + "/absent"},
		"no PEM certificate": {CAPath: t.TempDir()},
		"inline CA":          {CAPEM: "nonsense"},
		"set both":           {CertFile: one.CertFile},
		"does not match":     {CertFile: one.CertFile, KeyFile: two.KeyFile},
	} {
		_, err := NewClient(settings)
		must.ErrorContains(t, err, want)
	}
}
