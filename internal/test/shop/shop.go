// Package shop is a node as a shop would run it: Docker and exec tasks, on host
// and bridge networks, with a real PostgreSQL beside it. The jobs are in jobs/.
//
//	Task      Driver  Network  Needs
//	haproxy   docker  host     nomadService, for the next three groups
//	migrate   docker  bridge   (prestart of orders)
//	prices    docker  bridge   nomadVar (sidecar of orders)
//	orders    docker  bridge   a database login from Vault
//	till      exec    bridge   pkiCert
//	labels    exec    host     a pki/issue certificate
//	monitor   exec    host     a Vault secret (a system job)
//
// It needs root, and the Debian packages that .ci/run installs. Its image is
// made from their files, so no registry is asked. A test calls [Isolate] first.
package shop

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// nodeHCL is the configuration that website/docker.md shows.
//
//go:embed node.hcl
var nodeHCL string

// rigHCL undoes the cluster's choice of driver and interface.
const rigHCL = `
client {
  network_interface = %q
  cni_path          = %q

  options {
    "driver.allowlist" = "docker,exec"
  }

  chroot_env {
    %q = "/"
  }
}
`

// A Shop is one node, and its database.
type Shop struct {
	Node   *cluster.Client // stock at first
	Docker *Docker

	cluster *cluster.Cluster
}

// Open starts the database and the node in a cluster that has Vault, and
// submits the jobs. It does not wait for their tasks.
func Open(ctx context.Context, c *cluster.Cluster) (s *Shop, err error) {
	if !isolated() {
		return nil, errors.New("a shop changes the firewall and /run, so it needs Isolate")
	}
	cni, err := programs.CNIPath(ctx)
	if err != nil {
		return nil, err
	}
	root := filepath.Join(c.Dir, "root")
	// The database does not run as root.
	if err := errors.Join(os.Chmod(c.Dir, 0o711), makeRoot(ctx, root)); err != nil {
		return nil, err
	}
	if err := startDatabase(ctx, c); err != nil {
		return nil, err
	}

	s = &Shop{cluster: c}
	s.Node, err = c.NewClient(cluster.ClientOptions{
		HCL:      nodeHCL + fmt.Sprintf(rigHCL, lan, cni, root),
		Retries:  cluster.DefaultRetries,
		NewBoots: true,
	})
	if err != nil {
		return nil, err
	}
	if s.Docker, err = newDocker(s.Node); err != nil {
		return nil, err
	}
	if err := s.Docker.Start(ctx); err != nil {
		return nil, err
	}
	if err := s.Docker.importImages(ctx, root); err != nil {
		return nil, err
	}
	if err := s.Node.Start(ctx); err != nil {
		return nil, err
	}
	return s, s.submitJobs(ctx)
}

// PowerOff is a power cut of the node. Node.Launch and Docker.Start end it.
func (s *Shop) PowerOff(ctx context.Context) error {
	if err := s.Node.PowerOff(ctx); err != nil {
		return err
	}
	return errors.Join(s.Docker.awaitExit(ctx), resetMachine(ctx))
}
