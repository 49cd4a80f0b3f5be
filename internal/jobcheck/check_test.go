package jobcheck

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

var byDefault = Assumptions{Outage: DefaultOutage}

// fixture is a job with no findings, for a test to spoil.
type fixture struct {
	job        *api.Job
	group      *api.TaskGroup
	task       *api.Task
	registered bool
}

func (f *fixture) template(text string) {
	f.task.Templates = append(f.task.Templates, &api.Template{EmbeddedTmpl: &text, DestPath: new("local/out")})
}

func (f *fixture) vault(text string) {
	f.task.Vault = &api.Vault{ChangeMode: new("noop")}
	f.template(text)
}

func (f *fixture) docker(image string) {
	f.task.Driver, f.task.Config = "docker", map[string]any{"image": image}
}

func check(t *testing.T, edit func(*fixture)) *Report {
	t.Helper()
	f := &fixture{task: &api.Task{Name: "app"}}
	f.group = &api.TaskGroup{
		Name:          new("group"),
		Tasks:         []*api.Task{f.task},
		Disconnect:    &api.DisconnectStrategy{LostAfter: new(DefaultOutage), Replace: new(false)},
		RestartPolicy: &api.RestartPolicy{Mode: new("delay")},
	}
	f.job = &api.Job{ID: new("web"), TaskGroups: []*api.TaskGroup{f.group}}
	edit(f)
	job, err := newJob(f.job, f.registered)
	must.NoError(t, err)
	return Check(job, byDefault)
}

func summary(report *Report) string {
	var parts []string
	for _, finding := range report.Findings {
		parts = append(parts, string(finding.Severity)+" "+string(finding.Code))
	}
	return strings.Join(parts, ", ")
}

func TestFindings(t *testing.T) {
	t.Parallel()
	const key = `{{ key "a" }}{{ key "b" }}`
	native := []*api.Service{{Name: "api", Connect: &api.ConsulConnect{Native: true}}}
	for name, tc := range map[string]struct {
		edit func(*fixture)
		want string
	}{
		"sound":         {func(f *fixture) { f.template(`{{ nomadVar "a" }}`) }, ""},
		"no disconnect": {func(f *fixture) { f.group.Disconnect = nil }, "risk no-lost-after"},
		"old disconnect": {func(f *fixture) {
			f.group.Disconnect, f.group.MaxClientDisconnect = nil, new(time.Hour) //nolint:staticcheck // the point
		}, "risk no-lost-after"},
		"stop after": {func(f *fixture) {
			f.group.Disconnect = &api.DisconnectStrategy{StopOnClientAfter: new(time.Minute)}
		}, "risk stop-on-client-after"},
		"replace by default":  {func(f *fixture) { f.group.Disconnect.Replace = nil }, "note replaced"},
		"system not replaced": {func(f *fixture) { f.group.Disconnect.Replace, f.job.Type = nil, new("system") }, ""},

		"default restart":      {func(f *fixture) { f.group.RestartPolicy = nil }, "risk restart-runs-out"},
		"task overrides group": {func(f *fixture) { f.task.RestartPolicy = &api.RestartPolicy{Mode: new("fail")} }, "risk restart-runs-out"},
		"task inherits mode":   {func(f *fixture) { f.task.RestartPolicy = &api.RestartPolicy{Attempts: new(1)} }, ""},
		"delay, no attempts":   {func(f *fixture) { f.group.RestartPolicy.Attempts = new(0) }, "risk restart-runs-out"},
		"batch":                {func(f *fixture) { f.group.RestartPolicy, f.job.Type = nil, new("batch") }, "note restart-runs-out"},

		"consul, no identity": {func(f *fixture) { f.template(key) }, "risk consul-no-identity"},
		"consul in a branch":  {func(f *fixture) { f.template(`{{ if false }}` + key + `{{ end }}`) }, "risk consul-no-identity"},
		"implied by group":    {func(f *fixture) { f.template(key); f.group.Consul = &api.Consul{} }, ""},
		"implied by task":     {func(f *fixture) { f.template(key); f.task.Consul = &api.Consul{} }, ""},
		"implied, not given":  {func(f *fixture) { f.template(key); f.task.Consul, f.registered = &api.Consul{}, true }, "risk consul-no-identity"},
		"named identity": {func(f *fixture) {
			f.template(key)
			f.task.Identities, f.registered = []*api.WorkloadIdentity{nil, {Name: "consul_default"}}, true
		}, ""},

		"native on host": {func(f *fixture) { f.group.Services = native }, "risk connect-native-host"},
		"native in bridge": {func(f *fixture) {
			f.group.Networks = []*api.NetworkResource{{Mode: "bridge"}}
			f.group.Services = []*api.Service{{Connect: &api.ConsulConnect{Native: true}}}
		}, ""},
		"native with own address": {func(f *fixture) {
			f.task.Env = map[string]string{"CONSUL_HTTP_ADDR": "consul"}
			f.group.Services = []*api.Service{{Connect: &api.ConsulConnect{Native: true}}}
		}, ""},

		"pkiCert":        {func(f *fixture) { f.vault(`{{ pkiCert "pki/issue/a" "common_name=a" }}`) }, "risk pki-cert"},
		"issue":          {func(f *fixture) { f.vault(`{{ secret "ca/issue/a" "common_name=a" }}`) }, ""},
		"sign a CSR":     {func(f *fixture) { f.vault(`{{ secret "ca/sign/a" "csr=a" }}`) }, ""},
		"transit":        {func(f *fixture) { f.vault(`{{ secret "transit/sign/a" "input=a" }}`) }, "risk vault-write"},
		"no vault block": {func(f *fixture) { f.template(`{{ secret "a" }}`) }, "risk vault-no-block"},
		"default vault":  {func(f *fixture) { f.task.Vault = &api.Vault{} }, "note vault-token-restart"},
		"expiring token": {func(f *fixture) { f.task.Vault = &api.Vault{AllowTokenExpiration: new(true)} }, "note allow-token-expiration"},
		"expiring token, to fail": {func(f *fixture) {
			f.task.Vault, f.task.Meta = &api.Vault{AllowTokenExpiration: new(true)}, map[string]string{"holdover_exit_on_retry_failure": "true"}
		}, "risk allow-token-expiration, note exit-on-retry-failure"},
		"secret block": {func(f *fixture) { f.task.Secrets = []*api.Secret{{Name: "a", Provider: "aws"}} }, "risk secret-block"},

		"one request, two certificates": {func(f *fixture) {
			f.vault(`{{ pkiCert "pki/issue/a" "common_name=a" "ttl=1h" }}`)
			f.vault(`{{ secret "pki/issue/a" "ttl=1h" "common_name=a" }}`)
		}, "risk pki-cert, risk leased-secret"},
		"two requests, two certificates": {func(f *fixture) {
			f.vault(`{{ pkiCert "pki/issue/a" "common_name=a" "format=pem" }}{{ secret "pki/issue/a" "common_name=a" }}`)
		}, "risk pki-cert"},

		"identity restarts": {func(f *fixture) {
			f.task.Identities = []*api.WorkloadIdentity{{Name: "a", ChangeMode: "restart", TTL: time.Hour}}
		}, "risk identity-restart"},
		"identity never renewed": {func(f *fixture) { f.task.Identity = &api.WorkloadIdentity{ChangeMode: "restart"} }, ""},

		"bad meta": {func(f *fixture) {
			f.job.Meta = map[string]string{"holdover_stale_ok": "maybe", "owner": "x"}
			f.group.Meta = map[string]string{"holdover_stale_limit": "3w"}
			f.task.Meta = map[string]string{"holdover_stale": "true", "holdover_stale_limit": "0"}
		}, "risk bad-meta, risk bad-meta, risk bad-meta"},
		"opted out": {func(f *fixture) {
			f.template(`{{ nomadVar "a" }}`)
			f.job.Meta = map[string]string{"holdover_stale_ok": "false"}
		}, "risk opted-out"},
		"opted out of nothing": {func(f *fixture) { f.job.Meta = map[string]string{"holdover_stale_ok": "false"} }, ""},
		"opted back in, to fail": {func(f *fixture) {
			f.template(`{{ nomadVar "a" }}`)
			f.job.Meta = map[string]string{"holdover_stale_ok": "false", "holdover_exit_on_retry_failure": "true"}
			f.task.Meta = map[string]string{"holdover_stale_ok": "true"}
		}, "note exit-on-retry-failure"},

		"short lost_after": {func(f *fixture) { f.group.Disconnect.LostAfter = new(71 * time.Hour) }, "risk short-lost-after"},
		"short limit": {func(f *fixture) {
			f.template(`{{ nomadVar "a" }}`)
			f.task.Meta = map[string]string{"holdover_stale_limit": "1h"}
		}, "note short-stale-limit"},
		"short limit, to fail": {func(f *fixture) {
			f.template(`{{ nomadVar "a" }}`)
			f.task.Meta = map[string]string{"holdover_stale_limit": "1h", "holdover_exit_on_retry_failure": "true"}
		}, "risk short-stale-limit, note exit-on-retry-failure"},

		"long interval": {func(f *fixture) { f.group.RestartPolicy.Interval = new(24 * time.Hour) }, "risk restart-slow"},
		"long interval, filled with attempts": {func(f *fixture) {
			f.group.RestartPolicy.Interval, f.group.RestartPolicy.Attempts = new(2*time.Hour), new(480)
		}, ""},
		"check_restart of a service": {func(f *fixture) {
			f.group.Services = []*api.Service{{Name: "a", CheckRestart: &api.CheckRestart{Limit: 3}, Checks: []api.ServiceCheck{{}, {}}}}
		}, "risk check-restart"},
		"check_restart off": {func(f *fixture) {
			f.task.Services = []*api.Service{{Name: "a", Checks: []api.ServiceCheck{{CheckRestart: &api.CheckRestart{}}}}}
		}, ""},

		"untagged":          {func(f *fixture) { f.docker("redis") }, "risk image-pulled"},
		"port, no tag":      {func(f *fixture) { f.docker("example.com:5000/redis") }, "risk image-pulled"},
		"port and tag":      {func(f *fixture) { f.docker("example.com:5000/redis:7") }, ""},
		"latest by digest":  {func(f *fixture) { f.docker("redis:latest@sha256:" + strings.Repeat("a", 64)) }, ""},
		"forced":            {func(f *fixture) { f.docker("redis:7"); f.task.Config["force_pull"] = "true" }, "risk image-pulled"},
		"not forced":        {func(f *fixture) { f.docker("redis:7"); f.task.Config["force_pull"] = false }, ""},
		"loaded":            {func(f *fixture) { f.docker("redis"); f.task.Config["load"] = "redis.tar" }, ""},
		"another driver":    {func(f *fixture) { f.docker("redis"); f.task.Driver = "qemu" }, ""},
		"image of the node": {func(f *fixture) { f.docker("${meta.image}") }, ""},
		"latest from meta": {func(f *fixture) {
			f.docker("redis:${NOMAD_META_version}")
			f.job.Meta = map[string]string{"version": "latest"}
		}, "risk image-pulled"},
		"sidecar": {func(f *fixture) {
			f.group.Services = []*api.Service{{Connect: &api.ConsulConnect{SidecarTask: &api.SidecarTask{Config: map[string]any{"image": "envoy"}}}}}
		}, "risk image-pulled"},
		"host volume":   {func(f *fixture) { f.group.Volumes = map[string]*api.VolumeRequest{"a": {Type: "host"}, "b": nil} }, ""},
		"periodic, off": {func(f *fixture) { f.job.Periodic = &api.PeriodicConfig{Enabled: new(false)} }, ""},

		"lease":          {func(f *fixture) { f.vault(`{{ secret "database/creds/a" }}`) }, "risk leased-secret"},
		"computed lease": {func(f *fixture) { f.vault(`{{ env "NOMAD_TASK_NAME" | printf "aws/sts/%s" | secret }}`) }, "risk leased-secret"},
		"node's lease":   {func(f *fixture) { f.vault(`{{ secret (print "database/creds/" (env "NOMAD_DC")) }}`) }, "risk leased-secret"},
		"lease in a block": {func(f *fixture) {
			f.task.Secrets = []*api.Secret{{Name: "a", Provider: "vault", Path: "database/creds/a"}}
		}, "risk leased-secret"},
		"no leases": {func(f *fixture) {
			f.vault(`{{ secret "kv/creds/a" }}{{ secret "apps/data/creds/a" }}{{ secret "database/static-creds/a" }}{{ secrets "a/creds/" }}`)
		}, ""},
		"long certificates": {func(f *fixture) {
			f.vault(`{{ pkiCert "pki/issue/a" "ttl=87600h" }}{{ pkiCert "pki/issue/b" (env "NOMAD_DC" | printf "common_name=%s") "ttl=30d" }}` +
				`{{ secret "pki/issue/c" "ttl=2592000" }}`)
		}, ""},
		"nearly long enough": {func(f *fixture) { f.vault(`{{ pkiCert "pki/issue/a" "ttl=719h" }}`) }, "risk pki-cert"},

		"source file, risks first": {func(f *fixture) {
			f.task.Templates = []*api.Template{{SourcePath: new("local/in")}}
			f.group.RestartPolicy = nil
		}, "risk restart-runs-out, note template-source"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := check(t, tc.edit)
			must.Eq(t, tc.want, summary(report))
			for _, finding := range report.Findings {
				must.SliceContains(t, Codes(), finding.Code)
			}
		})
	}
}

func TestStaleRescheduleSavesATaskThatRunsOutOfRestarts(t *testing.T) {
	t.Parallel()
	for want, tc := range map[string]struct {
		edit     func(*fixture)
		severity Severity
	}{
		"again after 30s, or later": {func(*fixture) {}, Note},
		"waits up to 1h":            {func(f *fixture) { f.job.Type = new("system") }, Note},
		"stale_reschedule off":      {func(f *fixture) { f.task.Meta = map[string]string{"holdover_stale_reschedule": "false"} }, Risk},
		"attempts to 2 within 1h": {func(f *fixture) {
			f.group.ReschedulePolicy = &api.ReschedulePolicy{Unlimited: new(false), Attempts: new(2), Interval: new(time.Hour)}
		}, Risk},
		"attempts to 1 within 24h": {func(f *fixture) { f.job.Type = new("sysbatch") }, Note},
		"allows no attempt":        {func(f *fixture) { f.group.ReschedulePolicy = &api.ReschedulePolicy{Unlimited: new(false)} }, Risk},
		"has a CSI volume":         {func(f *fixture) { f.group.Volumes = map[string]*api.VolumeRequest{"a": {Type: "csi"}} }, Risk},
		"has stop_on_client_after": {func(f *fixture) {
			f.group.Disconnect = &api.DisconnectStrategy{StopOnClientAfter: new(time.Hour)}
		}, Risk},
		`task "other" of its group`: {func(f *fixture) {
			f.group.Tasks = append(f.group.Tasks, &api.Task{Name: "other", Meta: map[string]string{"holdover_stale_ok": "false"}})
		}, Risk},
	} {
		report := check(t, func(f *fixture) {
			f.group.RestartPolicy, f.job.Meta = nil, map[string]string{"holdover_stale_reschedule": "true"}
			tc.edit(f)
		})
		finding := report.Findings[slices.IndexFunc(report.Findings, func(f Finding) bool { return f.Code == RestartRunsOut })]
		must.StrContains(t, finding.Message, want)
		must.Eq(t, tc.severity, finding.Severity, must.Sprint(want))
	}
}
