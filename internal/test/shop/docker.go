package shop

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// These are the usual places, in a /run that is the shop's own.
const (
	dockerSocket     = "/run/docker.sock"
	containerdSocket = "/run/containerd/containerd.sock"
)

// idle is the image's command, which makes it serve as Nomad's infra_image too.
const idle = `CMD ["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"]`

// Docker is the node's dockerd and containerd.
type Docker struct {
	dockerd, containerd cluster.Daemon
	api                 http.Client
}

func newDocker(node *cluster.Client) (d *Docker, err error) {
	d = &Docker{api: http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", dockerSocket)
		},
	}}}
	if d.containerd, err = node.NewDaemon("containerd"); err != nil {
		return nil, err
	}
	if d.dockerd, err = node.NewDaemon("dockerd"); err != nil {
		return nil, err
	}
	// Left to themselves, the two read and write in /etc, /opt and /var/lib.
	containerd := fmt.Appendf(nil, `version = 2
root = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
`, d.containerd.DataDir())
	dockerd, err := json.Marshal(map[string]any{
		"data-root":           d.dockerd.DataDir(),
		"deprecated-key-path": filepath.Join(d.dockerd.Dir, "key.json"),
		"containerd":          containerdSocket,
		"cgroup-parent":       "/" + os.Getenv(cgroupVariable),
		"exec-opts":           []string{"native.cgroupdriver=cgroupfs"},
	})
	return d, errors.Join(err, os.WriteFile(configOf(d.containerd), containerd, 0o600), os.WriteFile(configOf(d.dockerd), dockerd, 0o600))
}

func configOf(d cluster.Daemon) string { return filepath.Join(d.Dir, "config") }

// Start starts both daemons, and waits until Docker answers.
func (d *Docker) Start(ctx context.Context) error {
	listens := func(context.Context) error {
		_, err := os.Stat(containerdSocket)
		return err
	}
	if err := d.containerd.Start(ctx, listens, "containerd", "--config", configOf(d.containerd)); err != nil {
		return err
	}
	answers := func(ctx context.Context) error {
		_, err := d.call(ctx, http.MethodGet, "/_ping", nil)
		return err
	}
	return d.dockerd.Start(ctx, answers, "dockerd", "--config-file", configOf(d.dockerd))
}

// Stop stops both daemons, and with them the containers.
func (d *Docker) Stop(ctx context.Context) error {
	return errors.Join(d.dockerd.Stop(ctx, syscall.SIGTERM), d.containerd.Stop(ctx, syscall.SIGTERM))
}

func (d *Docker) awaitExit(ctx context.Context) error {
	_, dockerd := d.dockerd.Wait(ctx)
	_, containerd := d.containerd.Wait(ctx)
	return errors.Join(dockerd, containerd)
}

// importImages makes shop/base:1 of root, and names it shop/pause:1 too.
func (d *Docker) importImages(ctx context.Context, root string) error {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	if err := errors.Join(files.AddFS(os.DirFS(root)), files.Close()); err != nil {
		return err
	}
	query := url.Values{"fromSrc": {"-"}, "repo": {"shop/base:1"}, "changes": {idle, "ENV " + d.dockerd.OwnerEnv()}}
	progress, err := d.call(ctx, http.MethodPost, "/images/create?"+query.Encode(), &archive)
	if err != nil {
		return err
	}
	// A failed import says 200 too. It must show here, or Nomad would try a pull.
	if _, err := d.call(ctx, http.MethodPost, "/images/shop/base:1/tag?repo=shop/pause&tag=1", nil); err != nil {
		return fmt.Errorf("%w, after %s", err, progress)
	}
	return nil
}

type container struct {
	ID    string
	Names []string
}

func (d *Docker) running(ctx context.Context) (containers []container, err error) {
	list, err := d.call(ctx, http.MethodGet, "/containers/json", nil)
	if err != nil {
		return nil, err
	}
	return containers, json.Unmarshal(list, &containers)
}

func (d *Docker) call(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	return call(ctx, &d.api, method, "http://docker"+path, body)
}
