package scenario

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

const VaultValue = `{{ with secret "kv1/app" }}{{ .Data.value }}{{ end }}`

// PutEverywhere stores a value under one name in Nomad, Consul and Vault.
func PutEverywhere(t *testing.T, c *cluster.Cluster, name, value string) {
	t.Helper()
	must.NoError(t, c.PutVariable(t.Context(), name, map[string]string{"value": value}))
	must.NoError(t, c.Consul.Put(t.Context(), name, value))
	must.NoError(t, c.Vault.PutKV1(t.Context(), name, map[string]string{"value": value}))
}

func PutVariable(t *testing.T, c *cluster.Cluster, path, value string) {
	t.Helper()
	must.NoError(t, c.PutVariable(t.Context(), path, map[string]string{"value": value}))
}

func PutVaultValue(t *testing.T, c *cluster.Cluster, value string) {
	t.Helper()
	must.NoError(t, c.Vault.PutKV1(t.Context(), "app", map[string]string{"value": value}))
}
