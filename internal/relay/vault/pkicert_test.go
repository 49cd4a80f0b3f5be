package vault

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/shoenig/test/must"
)

const pkiCertCall = `{{ pkiCert "pki/issue/app" "common_name=file.test" }}`

// render has the task's file hold a certificate that the cache lacks, as if it had run before us.
func (r *rig) render(token string, withKey bool) credential {
	issued := r.get(token, "pki/issue/app", `{"common_name": "file.test", "alt_names": "alt.test", "ttl": "1h"}`)
	r.purge()
	text, dir := issued.Data.Certificate+"\n", filepath.Join(r.Node.AllocDir, "alloc", "app", "secrets")
	if withKey {
		text += issued.Data.Key
	}
	must.NoError(r.t, os.MkdirAll(dir, 0o700))
	must.NoError(r.t, os.WriteFile(filepath.Join(dir, "cert.pem"), []byte(text), 0o600))
	return issued
}

func TestACertificateFromATasksFileAnswersOnlyTheRequestThatItFits(t *testing.T) {
	t.Parallel()
	r, _, token := realRig(t, pkiCertCall)
	issued := r.render(token, true)
	r.Node.Tasks.SetReplaying(true) // any change has the files looked at
	r.await("its adoption", func() bool { return len(r.cachedCertificates(theTask)) == 1 })

	r.cut()
	for _, other := range [][2]string{
		{"pki/issue/app", `{"common_name": "other.test"}`},
		{"pki/issue/app", `{"common_name": "file.test", "alt_names": "alt.test, more.test"}`},
		{"pki/issue/other", `{"common_name": "file.test"}`},
	} {
		must.Eq(t, answer{}, r.ask(token, http.MethodPut, other[0], other[1]), must.Sprint(other))
	}
	args := map[string]any{"common_name": "file.test", "alt_names": "alt.test"}
	got := r.runner(token).fetch(dependency.NewVaultPKIQuery("pki/issue/app", filepath.Join(t.TempDir(), "lost"), args)).(dependency.PemEncoded)
	must.Eq(t, issued.Data.Certificate+"\n"+issued.Data.Key+"\n", got.Cert+got.Key)

	// It is claimed once, and not adopted a second time.
	must.Eq(t, answer{}, r.ask(token, http.MethodPut, "pki/issue/app", `{"common_name": "file.test"}`))
	must.True(t, r.adoptFiles(theTask))
	must.SliceLen(t, 1, r.cachedCertificates(theTask))
}

func TestACertificateWithoutItsKeyIsNotAdopted(t *testing.T) {
	t.Parallel()
	r, _, token := realRig(t, pkiCertCall)
	must.False(t, r.adoptFiles(theTask), must.Sprint("a file that is yet to come is looked for again"))
	r.render(token, false)
	must.True(t, r.adoptFiles(theTask))
	must.SliceEmpty(t, r.cachedCertificates(theTask))
}

func TestPKICertAndSecretWithTheSameArgumentsHaveAnEntryEach(t *testing.T) {
	t.Parallel()
	r, _, token := realRig(t, pkiCertCall, `{{ secret "pki/issue/app" "common_name=file.test" }}`)
	run, args := r.runner(token), map[string]any{"common_name": "file.test"}
	both := func() [2]any {
		return [2]any{
			run.fetch(dependency.NewVaultPKIQuery("pki/issue/app", filepath.Join(t.TempDir(), "none"), args)).(dependency.PemEncoded).Cert,
			run.fetch(dependency.NewVaultWriteQuery("pki/issue/app", args)).(*dependency.Secret).Data["certificate"].(string) + "\n",
		}
	}
	live := both()
	must.NotEq(t, live[0], live[1])
	r.cut()
	must.Eq(t, live, both())
}
