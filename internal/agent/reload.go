package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/nomad-holdover/holdover/internal/agent/logging"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// tlsSettings returns how each upstream is secured. It is nil for one that is not.
func tlsSettings(config *nomadconfig.Config) map[upstream.ID]*nomadconfig.TLS {
	settings := map[upstream.ID]*nomadconfig.TLS{upstream.Servers: config.RPCTLS}
	for _, c := range config.Consuls {
		settings[upstream.ID{Kind: structs.KindConsul, Name: c.Name}] = c.TLS
	}
	for _, v := range config.Vaults {
		settings[upstream.ID{Kind: structs.KindVault, Name: v.Name}] = v.TLS
	}
	return settings
}

func nodeTLS(id upstream.ID, settings *nomadconfig.TLS) (*nodetls.Client, error) {
	if settings == nil {
		return nil, nil
	}
	client, err := nodetls.NewClient(*settings)
	if err != nil {
		return nil, fmt.Errorf("TLS for %s: %w", id.Title(), err)
	}
	return client, nil
}

// openAuthority makes the local CA, if a relay has to speak TLS.
func (n *node) openAuthority() (err error) {
	names, needed := []string{"server." + n.config.Region + ".nomad", "localhost", "127.0.0.1"}, false
	for id, settings := range tlsSettings(n.config) {
		if settings != nil && id.Kind != structs.KindVault {
			if needed = true; settings.ServerName != "" {
				names = append(names, settings.ServerName)
			}
		}
	}
	if !needed {
		return nil
	}
	if n.authority, err = nodetls.OpenAuthority(n.disk.runDir, names); err != nil {
		return err
	}
	if warning := n.authority.Warning(); warning != nil {
		n.log.Warn("local CA", "warning", warning)
	}
	n.addresses.LocalCA = n.authority.CAPEM()
	return nil
}

func (n *node) derive(config *nomadconfig.Config) (*nomadconfig.Derived, error) {
	relays := n.addresses
	relays.Mark = n.mark
	if n.disk.secretDir == n.disk.spare.Dir {
		if err := n.disk.spare.Take(); err != nil {
			return nil, err
		}
	}
	return config.Derive(n.disk.runDir, n.disk.secretDir, relays)
}

// reload is SIGHUP. It checks everything before it changes anything.
func (n *node) reload(args []string, nomad string) error {
	config, err := nomadconfig.Load(args, os.Environ())
	if err != nil {
		return err
	}
	if turnedOff(config) {
		return errors.New("stale_ok = false takes a restart of the agent")
	}
	if err := config.Validate(context.Background(), nomad); err != nil {
		return err
	}
	settings := tlsSettings(config)
	for _, u := range n.upstreams {
		if (settings[u.ID] == nil) != (u.tls == nil) {
			return fmt.Errorf("turning TLS on or off for %s takes a restart of the agent", u.Title())
		}
		if _, err := nodeTLS(u.ID, settings[u.ID]); err != nil {
			return err
		}
	}

	if _, err := n.derive(config); err != nil {
		return err
	}
	for _, u := range n.upstreams {
		if u.tls == nil {
			continue
		}
		if changed, err := u.tls.Reload(*settings[u.ID]); err != nil {
			return err
		} else if changed {
			n.log.Info("certificates reloaded", "upstream", u.String())
			u.reconnect()
		}
	}
	if consul := config.Consuls[0].TLS; n.finderTLS != nil && consul != nil {
		if _, err := n.finderTLS.Reload(*consul); err != nil {
			n.log.Warn("Consul auto-join keeps its old certificates", "error", err)
		}
	}
	n.log.SetLevel(logging.Level(config))
	was, now := n.config.Site, config.Site
	if now.Name != "" && now.Name == was.Name {
		n.site.SetSecrets(now.Secrets)
		was.KeyFile, was.Secrets = now.KeyFile, now.Secrets
	}
	if !reflect.DeepEqual(config.Settings, n.config.Settings) || !reflect.DeepEqual(was, now) {
		n.log.Warn("the changed settings in client.template take effect at the agent's next start")
	}
	return nil
}
