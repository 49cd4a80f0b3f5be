package shop

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// PostgreSQL refuses to run as root.
const nobody = 65534

var asNobody = []string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups"}

// postgresProgram finds a program where Debian keeps it, off the PATH.
func postgresProgram(name string) (string, error) {
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // fails only on a bad pattern
	if len(servers) == 0 {
		return "", errors.New("PostgreSQL is not installed (see .ci/run for the packages)")
	}
	return filepath.Join(filepath.Dir(servers[len(servers)-1]), name), nil
}

// startDatabase starts a PostgreSQL that takes passwords only, and has Vault
// make its logins at database/creds/orders. No cut or power cut reaches it.
func startDatabase(ctx context.Context, c *cluster.Cluster) error {
	bin, err := postgresProgram("")
	if err != nil {
		return err
	}
	db, err := c.NewDaemon("postgres")
	if err != nil {
		return err
	}
	password, passwordFile := rand.Text(), filepath.Join(db.Dir, "password")
	if err := errors.Join(os.Chown(db.Dir, nobody, nobody), os.WriteFile(passwordFile, []byte(password), 0o644)); err != nil {
		return err
	}
	if err := run(ctx, slices.Concat(asNobody, []string{filepath.Join(bin, "initdb"), "--pgdata", db.DataDir(),
		"--username=vault", "--pwfile", passwordFile, "--locale=C", "--no-sync"})...); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(db.DataDir(), "pg_hba.conf"), []byte("host all all all scram-sha-256\n"), 0o600); err != nil {
		return err
	}
	ready := func(ctx context.Context) error { return run(ctx, filepath.Join(bin, "pg_isready"), "--host", address) }
	// It ends by SIGKILL, so its shared memory must be of kinds that go with it.
	if err := db.Start(ctx, ready, slices.Concat([]string{"unshare", "--ipc"}, asNobody, []string{filepath.Join(bin, "postgres"), "-D", db.DataDir(),
		"-h", address, "-k", "", "-c", "fsync=off", "-c", "dynamic_shared_memory_type=mmap"})...); err != nil {
		return err
	}

	return errors.Join(
		c.Vault.Write(ctx, "sys/mounts/database", `{"type": "database"}`),
		c.Vault.Write(ctx, "database/config/shop", map[string]string{
			"plugin_name":    "postgresql-database-plugin",
			"connection_url": "postgresql://{{username}}:{{password}}@" + address + "/postgres?sslmode=disable",
			"username":       "vault",
			"password":       password,
			"allowed_roles":  "orders",
		}),
		c.Vault.Write(ctx, "database/roles/orders", map[string]string{
			"db_name":             "shop",
			"creation_statements": `CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}'`,
			"default_ttl":         "1h",
		}),
		c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "database/creds/orders" { capabilities = ["read"] }`),
	)
}
