package vault

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	vaultLease = `{{ with secret "dynamic/creds/app" }}{{ .Data.username }} {{ .LeaseID }}{{ end }}`
)

// vaultCertificates are the two ways to ask for a certificate. Their requests are
// the same to the byte, and each must still keep its own.
func vaultCertificates(ttl time.Duration) (bySecret, byPKICert string) {
	args := fmt.Sprintf(`"pki/issue/app" "common_name=app.test" "ttl=%s"`, ttl)
	return `{{ with secret ` + args + ` }}{{ .Data.certificate }}{{ end }}`, `{{ with pkiCert ` + args + ` }}{{ .Cert }}{{ .Key }}{{ end }}`
}

// A vaultCut is one way to lose Vault. It returns the way back.
type vaultCut func(t *testing.T, v *cluster.Vault) (mend func())

func vaultSealed(t *testing.T, v *cluster.Vault) func() {
	must.NoError(t, v.Seal(t.Context()))
	return func() { must.NoError(t, v.Unseal(t.Context())) }
}

func vaultRefused(_ *testing.T, v *cluster.Vault) func() {
	v.Link.Refuse()
	return v.Link.Flow
}

func vaultStalled(_ *testing.T, v *cluster.Vault) func() {
	v.Link.Stall()
	return v.Link.FlowNewOnly
}

// vaultTokensWork holds if Vault accepts the VAULT_TOKEN of each task's process.
func vaultTokensWork(t *testing.T, c *cluster.Cluster, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		return c.Vault.CheckToken(t.Context(), task.Env("VAULT_TOKEN"))
	})
}

// vaultTokenFilesWork is the same for the token in each task's secrets/.
func vaultTokenFilesWork(t *testing.T, c *cluster.Cluster, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		return c.Vault.CheckToken(t.Context(), scenario.TokenFile(task))
	})
}

// vaultExpiry asks Vault when a token or a lease ends.
func vaultExpiry(t *testing.T, c *cluster.Cluster, lookup, field, id string) time.Time {
	t.Helper()
	var reply struct {
		Data struct {
			Ends time.Time `json:"expire_time"`
		}
	}
	must.NoError(t, c.Vault.Call(t.Context(), http.MethodPut, "/v1/"+lookup, map[string]string{field: id}, &reply))
	return reply.Data.Ends
}

func vaultTokenExpiry(t *testing.T, c *cluster.Cluster, task *cluster.Task) time.Time {
	t.Helper()
	return vaultExpiry(t, c, "auth/token/lookup", "token", task.Env("VAULT_TOKEN"))
}

// vaultLeaseExpiry is for a task that renders vaultLease.
func vaultLeaseExpiry(t *testing.T, c *cluster.Cluster, task *cluster.Task) time.Time {
	t.Helper()
	_, lease, _ := strings.Cut(task.Rendered(0), " ")
	return vaultExpiry(t, c, "sys/leases/lookup", "lease_id", lease)
}

// vaultAccountsWork holds if the account that each task rendered still exists.
func vaultAccountsWork(c *cluster.Cluster, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		if user, _, _ := strings.Cut(task.Rendered(0), " "); !c.Vault.AccountExists(user) {
			return fmt.Errorf("has the revoked account %q", user)
		}
		return nil
	})
}

func renderedCertificate(task *cluster.Task) (*x509.Certificate, error) {
	block, _ := pem.Decode([]byte(task.Rendered(0)))
	if block == nil {
		return nil, errors.New("has no certificate")
	}
	return x509.ParseCertificate(block.Bytes)
}

func renderedCertificatesAreValid(tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		cert, err := renderedCertificate(task)
		if err == nil && time.Now().After(cert.NotAfter) {
			return fmt.Errorf("has a certificate that expired at %s", cert.NotAfter)
		}
		return err
	})
}

// firstFilesStay holds while each task's first template has its present content.
func firstFilesStay(tasks ...*cluster.Task) scenario.Condition {
	files := map[string]string{}
	for _, task := range tasks {
		files[task.RenderedPath(0)] = task.Rendered(0)
	}
	return scenario.FilesAre(files)
}

func signalledTimes(times int, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		if got := task.Signals(); len(got) != times {
			return fmt.Errorf("has had the signals %v, want %d", got, times)
		}
		return nil
	})
}

// shownCredential is what `holdover alloc status` says of the task's query that
// begins with prefix.
func shownCredential(t *testing.T, client *cluster.Client, task *cluster.Task, prefix string) structs.Query {
	t.Helper()
	out := scenario.Holdover(t, client, "alloc", "status", "-json", task.AllocID)
	var alloc structs.Allocation
	must.NoError(t, json.Unmarshal([]byte(out.Stdout), &alloc), must.Sprint(out))
	queries := alloc.Tasks[0].Queries
	i := slices.IndexFunc(queries, func(q structs.Query) bool { return strings.HasPrefix(q.Query, prefix) })
	must.NonNegative(t, i, must.Sprintf("no %s among %v", prefix, queries))
	return queries[i]
}

// expiryWarnedOf holds if `holdover status` warns of an expired credential for
// exactly these tasks.
func expiryWarnedOf(t *testing.T, client *cluster.Client, tasks ...*cluster.Task) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		var got, want []string
		for _, warning := range status.Warnings {
			if warning.Code == "credential-expired" {
				got = append(got, warning.AllocID)
			}
		}
		for _, task := range tasks {
			want = append(want, task.AllocID)
		}
		slices.Sort(got)
		slices.Sort(want)
		if err == nil && !slices.Equal(slices.Compact(got), want) {
			return fmt.Errorf("want expiry warnings for %v, got %v", want, status.Warnings)
		}
		return err
	}
}

func vaultAnswersFromCache(t *testing.T, client *cluster.Client) uint64 {
	t.Helper()
	status, err := scenario.ReadStatus(t, client)
	must.NoError(t, err)
	i := slices.IndexFunc(status.Upstreams, func(u structs.Upstream) bool { return u.Kind == structs.KindVault })
	return status.Upstreams[i].StaleAnswers
}
