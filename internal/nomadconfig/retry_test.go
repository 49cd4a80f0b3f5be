package nomadconfig

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestEachUpstreamHasItsOwnRetriesAndALaterFileChangesOnlyWhatItNames(t *testing.T) {
	c := files(`client { template {
		consul_retry {
			attempts = 0
			backoff  = "1s"
		}
		nomad_retry { attempts = 3 }
	} }`, `client { template { consul_retry { max_backoff = "8s" } } }`).load(t)
	must.Eq(t, map[structs.Kind]policy.Retry{
		structs.KindConsul: {Backoff: time.Second, MaxBackoff: 8 * time.Second},
		structs.KindNomad:  {Attempts: 3, Backoff: 250 * time.Millisecond, MaxBackoff: time.Minute},
		structs.KindVault:  policy.DefaultRetry,
	}, c.Retries)
}

func TestASecretWithNoLeaseIsReadAsOftenAsNomadIsTold(t *testing.T) {
	must.Eq(t, 5*time.Minute, files().load(t).VaultDefaultLease)
	for setting, want := range map[string]time.Duration{"20s": 20 * time.Second, "0s": 5 * time.Minute} {
		must.Eq(t, want, files(`client { template { vault_default_lease_duration = "`+setting+`" } }`).load(t).VaultDefaultLease)
	}
}
