package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hc-install/product"
	"github.com/hashicorp/hc-install/releases"
	"golang.org/x/sys/unix"
)

// install makes link lead to a working copy of p. The link appears last, so
// an interrupted installation is never mistaken for a whole one.
func (p program) install(ctx context.Context, tools, link string) error {
	if err := os.MkdirAll(tools, 0o755); err != nil {
		return err
	}
	held, err := lock(ctx, filepath.Join(tools, "programs.lock"))
	if err != nil {
		return err
	}
	defer held.Close()
	if exists(link) {
		return nil
	}

	fmt.Fprintf(os.Stderr, "Installing %s %s into %s\n", p.binary, p.version, tools)
	dir := filepath.Dir(link)
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	fetch := p.fromRelease
	if _, err := exec.LookPath("micromamba"); err == nil {
		fetch = p.fromCondaForge
	}
	if err := fetch(ctx, dir); err != nil {
		return err
	}
	binary := filepath.Join("bin", p.binary)
	if err := p.check(ctx, filepath.Join(dir, binary)); err != nil {
		return err
	}
	return os.Symlink(binary, link)
}

func (p program) fromCondaForge(ctx context.Context, dir string) error {
	out, err := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", dir,
		"--override-channels", "-c", "conda-forge", p.binary+"="+p.version).CombinedOutput()
	if err != nil {
		return fmt.Errorf("micromamba create: %w\n%s", err, out)
	}
	return nil
}

// fromRelease downloads HashiCorp's build, whose signature hc-install checks.
func (p program) fromRelease(ctx context.Context, dir string) error {
	bin := filepath.Join(dir, "bin")
	if err := os.MkdirAll(bin, 0o755); err != nil {
		return err
	}
	release := releases.ExactVersion{
		Product:    map[string]product.Product{"nomad": product.Nomad, "vault": product.Vault, "consul": product.Consul}[p.binary],
		Version:    version.Must(version.NewVersion(p.version)),
		InstallDir: bin,
		Timeout:    10 * time.Minute,
	}
	if _, err := release.Install(ctx); err != nil {
		return fmt.Errorf("downloading the release: %w", err)
	}
	return nil
}

// lock takes an exclusive lock on path, which lasts until the file is closed.
// It polls, because a blocking flock cannot be cancelled.
func lock(ctx context.Context, path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return nil, err
	}
	for {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if errors.Is(err, unix.EWOULDBLOCK) {
			select {
			case <-time.After(100 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), f.Close())
	}
}
