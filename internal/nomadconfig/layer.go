package nomadconfig

import (
	"cmp"
	"slices"
	"time"
)

// A layer is what one file, or the flags, say about the keys that matter to
// us. A nil pointer or an empty text means that it says nothing.
type layer struct {
	dataDir, allocDir, stateDir text
	region, logLevel            text
	logJSON, client             *bool
	logFile, syslogFacility     text
	syslog                      *bool
	serverAt                    string // where the server was enabled

	servers, retryJoin, startJoin []string
	retryInterval                 *time.Duration
	retryMax                      *int

	denylist, blacklist                 *string // client.options; unlike other strings, an empty one counts
	maxStale                            *time.Duration
	vaultRetry, consulRetry, nomadRetry retryBlock
	defaultLease                        *time.Duration
	settings                            settingsBlock
	tls                                 tlsBlock
	rpc                                 RPC
	docker                              *dockerBlock
	consuls                             []consulBlock
	vaults                              []vaultBlock
}

func decodeFile(path string, src []byte) (*file, error) {
	list, err := parse(path, src)
	if err != nil {
		return nil, err
	}
	f := &file{path: path, src: src}
	d, l := &decoder{path: path}, &f.layer
	root := d.items(list)

	d.refuseSettings(root)
	d.text(root, "data_dir", &l.dataDir)
	d.text(root, "region", &l.region)
	d.text(root, "log_level", &l.logLevel)
	d.boolean(root, "log_json", &l.logJSON)
	d.text(root, "log_file", &l.logFile)
	d.boolean(root, "enable_syslog", &l.syslog)
	d.text(root, "syslog_facility", &l.syslogFacility)
	for _, server := range d.blocks(root, "server") {
		for _, it := range server.named("enabled") {
			var enabled *bool
			d.boolean(block{it}, "enabled", &enabled)
			l.serverAt = ""
			if *enabled {
				l.serverAt = it.at
			}
		}
	}
	for _, client := range d.blocks(root, "client") {
		f.decodeClient(d, client)
	}
	for _, tls := range d.blocks(root, "tls") {
		l.tls.decode(d, tls)
	}
	for _, rpc := range d.blocks(root, "rpc") {
		l.rpc.decode(d, rpc)
	}
	l.docker = decodeDocker(root)
	for _, it := range root.named("consul") {
		l.consuls = addCluster(l.consuls, decodeConsul(d, d.body(it)), consulBlock{})
	}
	for _, it := range root.named("vault") {
		l.vaults = addCluster(l.vaults, decodeVault(d, d.body(it)), vaultBlock{})
	}
	return f, d.err
}

func (f *file) decodeClient(d *decoder, client block) {
	l := &f.layer
	d.refuseSettings(client)
	d.boolean(client, "enabled", &l.client)
	d.text(client, "alloc_dir", &l.allocDir)
	d.text(client, "state_dir", &l.stateDir)
	f.joins = append(f.joins, d.list(client, "servers", &l.servers)...)
	for _, join := range d.blocks(client, "server_join") {
		f.joins = append(f.joins, d.list(join, "retry_join", &l.retryJoin)...)
		d.list(join, "start_join", &l.startJoin)
		d.duration(join, "retry_interval", &l.retryInterval)
		d.integer(join, "retry_max", &l.retryMax)
	}
	for _, options := range d.blocks(client, "options") {
		for _, it := range options {
			switch it.keys[0] {
			case "env.denylist":
				l.denylist = new(d.scalar(it, "one string of names with commas between"))
			case "env.blacklist":
				l.blacklist = new(d.scalar(it, "one string of names with commas between"))
			}
		}
	}
	for _, template := range d.blocks(client, "template") {
		l.settings.decode(d, template)
		d.duration(template, "max_stale", &l.maxStale)
		d.duration(template, "vault_default_lease_duration", &l.defaultLease)
		l.vaultRetry.decode(d, template, "vault_retry")
		l.consulRetry.decode(d, template, "consul_retry")
		l.nomadRetry.decode(d, template, "nomad_retry")
	}
}

// merge lays b over a by Nomad's rules.
func merge(a, b layer, env environment) layer {
	out := layer{
		dataDir:  b.dataDir.or(a.dataDir),
		allocDir: b.allocDir.or(a.allocDir),
		stateDir: b.stateDir.or(a.stateDir),
		region:   b.region.or(a.region),
		logLevel: b.logLevel.or(a.logLevel),
		logJSON:  nonZero(b.logJSON, a.logJSON),
		client:   nonZero(b.client, a.client),
		serverAt: cmp.Or(b.serverAt, a.serverAt),

		logFile:        b.logFile.or(a.logFile),
		syslog:         nonZero(b.syslog, a.syslog),
		syslogFacility: b.syslogFacility.or(a.syslogFacility),

		servers:       slices.Concat(a.servers, b.servers),
		retryJoin:     nonEmpty(b.retryJoin, a.retryJoin),
		startJoin:     nonEmpty(b.startJoin, a.startJoin),
		retryInterval: nonZero(b.retryInterval, a.retryInterval),
		retryMax:      nonZero(b.retryMax, a.retryMax),

		denylist:     cmp.Or(b.denylist, a.denylist),
		blacklist:    cmp.Or(b.blacklist, a.blacklist),
		maxStale:     cmp.Or(b.maxStale, a.maxStale),
		vaultRetry:   b.vaultRetry.over(a.vaultRetry),
		consulRetry:  b.consulRetry.over(a.consulRetry),
		nomadRetry:   b.nomadRetry.over(a.nomadRetry),
		defaultLease: cmp.Or(b.defaultLease, a.defaultLease),
		settings:     b.settings.over(a.settings),
		tls:          b.tls.over(a.tls),
		rpc:          b.rpc.over(a.rpc),
		docker:       cmp.Or(b.docker, a.docker),
	}

	// Nomad fills in a cluster's defaults when it merges two files of a
	// directory, and those then override what an earlier -config said. For
	// Consul it does so only if both files have a block.
	for _, vault := range slices.Concat(a.vaults, b.vaults) {
		out.vaults = addCluster(out.vaults, vault, defaultVault())
	}
	out.consuls = slices.Concat(a.consuls, b.consuls)
	if len(a.consuls) > 0 && len(b.consuls) > 0 {
		all := out.consuls
		out.consuls = nil
		for _, consul := range all {
			out.consuls = addCluster(out.consuls, consul, defaultConsul(env))
		}
	}
	return out
}

// A cluster is a consul or vault block. Blocks of one name are merged.
type cluster[T any] interface {
	clusterName() string
	over(earlier T) T
}

const defaultCluster = "default"

func (d *decoder) clusterName(b block) string {
	var name text
	d.text(b, "name", &name)
	return cmp.Or(name.value, defaultCluster)
}

func addCluster[T cluster[T]](clusters []T, next, defaults T) []T {
	for i, known := range clusters {
		if known.clusterName() == next.clusterName() {
			clusters[i] = next.over(known)
			return clusters
		}
	}
	return append(clusters, next.over(defaults))
}

// nonZero is the rule for keys where Nomad cannot tell false or 0 from unset.
func nonZero[T comparable](later, earlier *T) *T {
	var zero T
	if valueOr(later, zero) == zero {
		return earlier
	}
	return later
}

func nonEmpty(later, earlier []string) []string {
	if len(later) == 0 {
		return earlier
	}
	return later
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
