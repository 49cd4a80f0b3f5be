package nomadconfig

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/agext/levenshtein"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

const (
	defaultStaleLimit    = 72 * time.Hour
	defaultProbeInterval = 30 * time.Second
	minProbeInterval     = 100 * time.Millisecond
)

var settingNames = []string{
	"stale_ok", "stale_limit", "exit_on_retry_failure",
	"stale_consul", "stale_vault", "stale_reboot", "stale_reschedule", "stale_key_file", "stale_probe_interval",
	"stale_site", "stale_site_key_file", "stale_site_join", "stale_site_address", "stale_site_silence",
}

// settingsBlock is Holdover's keys in client.template. The last file to set one wins.
type settingsBlock struct {
	ok, exit, consul, vault, reboot, reschedule *bool
	limit, probeInterval                        *time.Duration
	keyFile                                     text
	site                                        siteBlock
}

func (s *settingsBlock) decode(d *decoder, template block) {
	for _, it := range template {
		// Nomad ignores unknown keys here, so a typo would silently leave a node unprotected.
		key := strings.ToLower(it.keys[0])
		nearest := nearestSetting(key)
		if key != nearest && (strings.HasPrefix(key, "stale") || levenshtein.Distance(key, nearest, nil) <= 2 || key == "holdover_"+nearest) {
			d.fail(it, "unknown setting %q in client.template; did you mean %q?", it.keys[0], nearest)
		}
	}
	d.boolean(template, "stale_ok", &s.ok)
	d.boolean(template, "exit_on_retry_failure", &s.exit)
	d.boolean(template, "stale_consul", &s.consul)
	d.boolean(template, "stale_vault", &s.vault)
	d.boolean(template, "stale_reboot", &s.reboot)
	d.boolean(template, "stale_reschedule", &s.reschedule)
	s.site.decode(d, template)
	d.text(template, "stale_key_file", &s.keyFile)
	d.durationFrom(template, "stale_limit", 0, `a duration in d, h, m or s, such as "72h" or "14d", or "0" for no limit`, &s.limit)
	d.durationFrom(template, "stale_probe_interval", minProbeInterval,
		`a duration of at least `+minProbeInterval.String()+`, such as "30s" or "5m"`, &s.probeInterval)
}

// durationFrom reads a duration that is no shorter than least. Unlike Nomad's
// own, it may have days, and may not be empty.
func (d *decoder) durationFrom(b block, name string, least time.Duration, what string, into **time.Duration) {
	for _, it := range b.named(name) {
		v, err := plaintext.ParseDuration(d.scalar(it, what))
		if err != nil || v < least {
			d.mustBe(it, what)
		}
		*into = &v
	}
}

// refuseSettings reports one of our keys outside client.template.
func (d *decoder) refuseSettings(b block) {
	for _, name := range settingNames {
		for _, it := range b.named(name) {
			d.fail(it, "%s is in the wrong block; move it into client { template { ... } }", name)
		}
	}
}

func (s settingsBlock) over(earlier settingsBlock) settingsBlock {
	return settingsBlock{
		ok:            cmp.Or(s.ok, earlier.ok),
		exit:          cmp.Or(s.exit, earlier.exit),
		consul:        cmp.Or(s.consul, earlier.consul),
		vault:         cmp.Or(s.vault, earlier.vault),
		reboot:        cmp.Or(s.reboot, earlier.reboot),
		reschedule:    cmp.Or(s.reschedule, earlier.reschedule),
		limit:         cmp.Or(s.limit, earlier.limit),
		probeInterval: cmp.Or(s.probeInterval, earlier.probeInterval),
		keyFile:       s.keyFile.or(earlier.keyFile),
		site:          s.site.over(earlier.site),
	}
}

func (s settingsBlock) resolve() Settings {
	return Settings{
		StaleOK:            s.ok,
		StaleLimit:         valueOr(s.limit, defaultStaleLimit),
		ExitOnRetryFailure: valueOr(s.exit, false),
		StaleConsul:        valueOr(s.consul, true),
		StaleVault:         valueOr(s.vault, true),
		StaleReboot:        valueOr(s.reboot, false),
		StaleReschedule:    valueOr(s.reschedule, false),
		StaleKeyFile:       s.keyFile.value,
		StaleProbeInterval: valueOr(s.probeInterval, defaultProbeInterval),
	}
}

func nearestSetting(key string) string {
	key = strings.TrimPrefix(key, "holdover_") // the spelling for a job's meta
	return slices.MinFunc(settingNames, func(a, b string) int {
		return cmp.Compare(levenshtein.Distance(key, a, nil), levenshtein.Distance(key, b, nil))
	})
}
