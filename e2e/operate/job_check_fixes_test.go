package operate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/jobcheck"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// fixCase is a job with a finding, and an operator who follows its advice.
//
// In the job, «old|new» marks what the operator changes. In new, SETTINGS is
// every `key = value` of the advice, and $1 what the pattern captures from it.
type fixCase struct {
	code   jobcheck.Code
	advice string // a pattern that the fix must match

	// Parts of the job. Those that are empty are sound.
	id, job, disconnect, group, config, task string
}

func renders(text string) string {
	return "template {\n destination = \"local/out\"\n data = <<EOT\n" + text + "\nEOT\n}\n"
}

const (
	quietVault   = "vault { change_mode = \"noop\" }\n"
	inDisconnect = `set .* in the group's disconnect block`
	inRestart    = `^Set .* in the task's restart block\.$`
	inMeta       = ` from the meta of the task, its group and the job\.$`
	taskRestart  = "«|restart {\nSETTINGS\n}»"
	longerTTL    = `^Give the call ("ttl=\w+"), in place of any ttl or not_after`
	httpCheck    = "type = \"http\"\n path = \"/\"\n interval = \"5s\"\n timeout = \"1s\"\n"
	httpPort     = "network {\n port \"http\" {}\n}\n"
)

var (
	readsVariable = renders(`{{ nomadVar "a" }}`)

	fixCases = []fixCase{
		{code: jobcheck.NoLostAfter, advice: inDisconnect + `\.$`, disconnect: "«|disconnect {\nSETTINGS\n}»"},
		{code: jobcheck.NoLostAfter, advice: inDisconnect + `\.$`, job: `type = "system"`, disconnect: "«|disconnect {\nSETTINGS\n}»"},
		{code: jobcheck.NoLostAfter, advice: inDisconnect + `, and remove max_client_disconnect, and remove prevent_reschedule_on_lost\.$`,
			disconnect: "reschedule {\nattempts = 0\nunlimited = false\n}\n" +
				"«max_client_disconnect = \"1h\"\nprevent_reschedule_on_lost = true|disconnect {\nSETTINGS\n}»"},
		{code: jobcheck.NoLostAfter, advice: inDisconnect + `, and remove stop_after_client_disconnect\.$`,
			disconnect: "«stop_after_client_disconnect = \"1h\"|disconnect {\nSETTINGS\n}»"},
		{code: jobcheck.NoLostAfter, advice: inDisconnect + `, and remove stop_on_client_after\.$`,
			disconnect: "disconnect {\n«stop_on_client_after = \"0s\"|SETTINGS»\n}"},
		{code: jobcheck.StopOnClientAfter, advice: inDisconnect + `, and remove stop_on_client_after\.$`,
			disconnect: "disconnect {\n«stop_on_client_after = \"1m\"|SETTINGS»\n}"},
		{code: jobcheck.ShortLostAfter, advice: inDisconnect + `\.$`, disconnect: "disconnect {\n«lost_after = \"72h\"|SETTINGS»\n}"},
		{code: jobcheck.Replaced, advice: inDisconnect + `\.$`, disconnect: "disconnect {\nlost_after = \"999h\"\n«|SETTINGS»\n}"},

		{code: jobcheck.RestartRunsOut, advice: inRestart, group: `restart { delay = "30s" }`, task: taskRestart},
		// Nomad validates only the group's block, so the advice is tried there too.
		{code: jobcheck.RestartRunsOut, advice: inRestart, group: "restart {\n«delay = \"30s\"|SETTINGS»\n}"},
		{code: jobcheck.RestartRunsOut, advice: inRestart, group: "restart {\n«delay = \"10m\"|SETTINGS»\n}"},
		{code: jobcheck.RestartRunsOut, advice: inRestart, job: `type = "batch"`, group: "restart {\n«attempts = 0|SETTINGS»\n}"},
		{code: jobcheck.RestartSlow, advice: inRestart, group: "restart {\nmode = \"delay\"\ninterval = \"24h\"\n}", task: taskRestart},
		{code: jobcheck.RestartSlow, advice: inRestart, group: "restart {\n«delay = \"2h\"\ninterval = \"4h\"|SETTINGS»\n}"},
		{code: jobcheck.CheckRestart, advice: `^Remove check_restart from the service and its checks\.`,
			group: httpPort + "service {\nname = \"a\"\nprovider = \"nomad\"\nport = \"http\"\n«check_restart { limit = 3 }|»\n" +
				"check {\n" + httpCheck + "«check_restart { limit = 2 }|»\n}\n}"},

		{code: jobcheck.ImagePulled, advice: `give the image a digest, or a tag other than latest\.$`, config: `image = "web«|:1.4»"`},
		{code: jobcheck.ImagePulled, advice: `give the image a digest, .*, and remove force_pull\.$`,
			config: `image = "web:latest«|@sha256:` + strings.Repeat("0", 64) + "»\"\n«force_pull = true|»"},
		{code: jobcheck.ImagePulled, advice: `^In the task's config, remove force_pull\.$`, config: "image = \"web:1\"\n«force_pull = true|»"},
		{code: jobcheck.ImagePulled, advice: `^In the sidecar_task of service "a", give the image a digest,`,
			group: "network { mode = \"bridge\" }\nservice {\nname = \"a\"\nport = \"80\"\nconnect {\nsidecar_service {}\n" +
				"sidecar_task {\nconfig { image = \"envoy«|:1.30»\" }\n}\n}\n}"},
		{code: jobcheck.Artifact, advice: `remove the artifact block\.$`, task: `«artifact { source = "http://127.0.0.1/a" }|»`},
		{code: jobcheck.CSIVolume, advice: `in the volume block, and remove access_mode, attachment_mode and mount_options\.$`,
			group: "volume \"a\" {\nsource = \"a\"\n«type = \"csi\"\naccess_mode = \"multi-node-multi-writer\"\n" +
				"attachment_mode = \"file-system\"\nmount_options { fs_type = \"ext4\" }|SETTINGS»\n}"},
		{code: jobcheck.FixedAddress, advice: `in the service, and remove address_mode\.$`,
			group: httpPort + "service {\nname = \"a\"\nprovider = \"nomad\"\nport = \"http\"\n«address_mode = \"host\"|SETTINGS»\n}"},
		{code: jobcheck.Periodic, advice: `^Remove the periodic block, .* Give the job a new ID`, id: "«|-new»",
			job: "type = \"batch\"\n«periodic { crons = [\"@yearly\"] }|»"},

		{code: jobcheck.ConsulNoIdentity, advice: `^Add (consul \{\}) to the task,`, task: renders(`{{ key "a" }}`) + "«|$1»"},
		{code: jobcheck.ConnectNativeHost, advice: `^Set (\w+) in the task's env`,
			group: httpPort + "service {\nname = \"a\"\nport = \"http\"\nconnect { native = true }\n}", task: `«|env { $1 = "127.0.0.1:8500" }»`},
		{code: jobcheck.IdentityRestart, advice: `^Set .* in that identity block,`,
			task: "identity {\nname = \"a\"\naud = [\"a\"]\nfile = true\nttl = \"1h\"\n«change_mode = \"restart\"|SETTINGS»\n}"},

		{code: jobcheck.PKICert, advice: longerTTL, task: quietVault + renders(`{{ pkiCert "pki/issue/a" "common_name=a" «|$1» }}`)},
		{code: jobcheck.PKICert, advice: longerTTL, task: quietVault + renders(`{{ pkiCert "pki/issue/a" (env "CN") «"ttl=720h"|$1» }}`)},
		{code: jobcheck.LeasedSecret, advice: longerTTL, task: quietVault + renders(`{{ secret "pki/issue/a" «"ttl=1h"|$1» }}`)},
		{code: jobcheck.LeasedSecret, advice: `^Read a stored secret instead\.`, task: quietVault + renders(`{{ secret "«database/creds/a|kv/a»" }}`)},
		{code: jobcheck.VaultWrite, advice: `^Read a stored secret instead,`, task: quietVault + renders(`{{ secret «"transit/sign/a" "input=a"|"kv/a"» }}`)},
		{code: jobcheck.VaultNoBlock, advice: `^Add (vault \{\}) to the task\.$`, task: renders(`{{ secret "kv/a" }}`) + "«|$1»"},
		{code: jobcheck.VaultTokenRestart, advice: `set .* in the vault block\.$`, task: "vault {\n«|SETTINGS»\n}"},
		{code: jobcheck.AllowTokenExpiration, advice: `^Remove allow_token_expiration from the vault block\.$`,
			task: "vault {\n«allow_token_expiration = true|»\n}"},
		{code: jobcheck.SecretBlock, advice: `^Use the nomad or vault provider, or a template with env = true\.$`,
			task: "«secret \"a\" {\nprovider = \"aws\"\npath = \"a\"\n}|" + strings.Replace(readsVariable, "\n", "\nSETTINGS\n", 1) + "»"},

		{code: jobcheck.BadMeta, advice: `^Correct the value, or remove the key\.$`, job: `meta { holdover_stale_ok = "«maybe|true»" }`},
		{code: jobcheck.BadMeta, advice: `^Use one of (\w+),`, job: `meta { «holdover_stale|$1» = "true" }`},
		{code: jobcheck.OptedOut, advice: `remove holdover_stale_ok` + inMeta,
			job: `«meta { holdover_stale_ok = "false" }|»`, task: readsVariable + `«meta { holdover_stale_ok = "false" }|»`},
		{code: jobcheck.ExitOnRetryFailure, advice: `remove holdover_exit_on_retry_failure` + inMeta,
			task: readsVariable + `«meta { holdover_exit_on_retry_failure = "true" }|»`},
		{code: jobcheck.ShortStaleLimit, advice: `remove holdover_stale_limit` + inMeta,
			task: readsVariable + `«meta { holdover_stale_limit = "1h" }|»`},
		{code: jobcheck.TemplateInvalid, advice: `^Correct the template;`, task: renders(`{{ «nomadVars|nomadVar» "a" }}`)},
		{code: jobcheck.TemplateSource, advice: `with (data = file)\(`,
			task: "template {\ndestination = \"local/out\"\n«source = \"local/in\"|$1(\"FILE\")»\n}"},
	}

	changeMark  = regexp.MustCompile(`«([^|]*)\|([^»]*)»`)
	settingText = regexp.MustCompile(`\w+ = ("[^"]*"|\w+)`)
)

func (c fixCase) text() string {
	if !strings.Contains(c.group, "restart {\n") && !strings.HasPrefix(c.group, "restart") {
		c.group += "\nrestart {\nmode = \"delay\"\ninterval = \"1m\"\n}"
	}
	return fmt.Sprintf("job \"JOB%s\" {\n%s\ngroup \"group\" {\n%s\n%s\ntask \"app\" {\ndriver = \"docker\"\nconfig {\n%s\n}\n%s\n}\n}\n}\n",
		c.id, c.job, cmp.Or(c.disconnect, "disconnect {\nlost_after = \"999h\"\nreplace = false\n}"), c.group, cmp.Or(c.config, `image = "web:1"`), c.task)
}

func (c fixCase) following(t *testing.T, fix string) string {
	t.Helper()
	pattern := regexp.MustCompile(c.advice)
	must.RegexMatch(t, pattern, fix)
	text := changeMark.ReplaceAllString(c.text(), "$2")
	if captured := pattern.FindStringSubmatch(fix); len(captured) > 1 {
		text = strings.ReplaceAll(text, "$1", captured[1])
	}
	settings := settingText.FindAllString(fix, -1)
	text = strings.ReplaceAll(text, "SETTINGS", strings.Join(settings, "\n"))
	for _, setting := range settings {
		must.StrContains(t, text, setting, must.Sprint("the case leaves out a setting that is advised"))
	}
	return text
}

// testAdvisedFixes has real servers register each job, before and after its fix.
func testAdvisedFixes(t *testing.T, c *cluster.Cluster) {
	const outage = 100 * time.Hour // not the default, which advice could have written into it
	for _, code := range jobcheck.Codes() {
		must.True(t, slices.ContainsFunc(fixCases, func(c fixCase) bool { return c.code == code }), must.Sprintf("no case for %s", code))
	}
	file := filepath.Join(t.TempDir(), "in.tmpl")
	must.NoError(t, os.WriteFile(file, []byte(`{{ nomadVar "a" }}`), 0o600))

	accepted := func(t *testing.T, id, text string) []jobcheck.Finding {
		t.Helper()
		text = strings.NewReplacer("JOB", id, "FILE", file).Replace(text)
		var encoded []byte
		var wrapped struct{ Job *api.Job }
		var err error
		if strings.Contains(text, "file(") { // which the API does not have
			cmd := exec.CommandContext(t.Context(), programs.Path(t, programs.Nomad), "job", "run", "-output", "-")
			cmd.Stdin = strings.NewReader(text)
			encoded, err = cmd.Output()
			must.NoError(t, err, must.Sprint(text))
			must.NoError(t, json.Unmarshal(encoded, &wrapped))
		} else {
			wrapped.Job, err = c.API().Jobs().ParseHCL(text, false)
			must.NoError(t, err, must.Sprint(text))
			encoded, err = json.Marshal(wrapped)
			must.NoError(t, err)
		}
		_, _, err = c.API().Jobs().Register(wrapped.Job, nil)
		must.NoError(t, err, must.Sprint(text))
		job, err := jobcheck.Loader{API: &api.Config{}, Stdin: bytes.NewReader(encoded)}.Load(t.Context(), jobcheck.Input{Name: "-"})
		must.NoError(t, err)
		return jobcheck.Check(job, jobcheck.Assumptions{Outage: outage}).Findings
	}

	for i, tc := range fixCases {
		t.Run(string(tc.code), func(t *testing.T) {
			id := fmt.Sprint("fix-", i)
			before := accepted(t, id, changeMark.ReplaceAllString(tc.text(), "$1"))
			at := slices.IndexFunc(before, func(f jobcheck.Finding) bool { return f.Code == tc.code })
			must.NonNegative(t, at, must.Sprint(before))
			for _, left := range accepted(t, id, tc.following(t, before[at].Fix)) {
				must.NotEq(t, tc.code, left.Code, must.Sprint(left))
				must.Eq(t, jobcheck.Note, left.Severity, must.Sprint(left))
			}
		})
	}
}
