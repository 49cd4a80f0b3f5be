package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// peer is a process that Holdover is compared with.
type peer struct {
	address string
	cmd     *exec.Cmd
}

func (p *peer) stop() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func (b *bench) startPeer(ctx context.Context, command func(address string) (*exec.Cmd, error)) (*peer, error) {
	port, err := b.cluster.ReservePort()
	if err != nil {
		return nil, err
	}
	p := &peer{address: fmt.Sprintf("127.0.0.1:%d", port)}
	if p.cmd, err = command(p.address); err != nil {
		return nil, err
	}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	err = await(ctx, 100*time.Millisecond, func() error {
		conn, err := net.Dial("tcp", p.address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		p.stop()
	}
	return p, err
}

func (b *bench) startVaultProxy(ctx context.Context) (*peer, error) {
	return b.startPeer(ctx, func(address string) (*exec.Cmd, error) {
		vault, err := programs.Find(ctx, programs.Vault)
		config := filepath.Join(b.cluster.Dir, "proxy.hcl")
		text := fmt.Sprintf("vault { address = %q }\ncache {}\nlistener \"tcp\" {\n address = %q\n tls_disable = true\n}\n", b.cluster.Vault.LinkURL(), address)
		// At its default level it logs every request, which Holdover does not.
		return exec.Command(vault, "proxy", "-log-level=warn", "-config="+config), errors.Join(err, os.WriteFile(config, []byte(text), 0o600))
	})
}

// startForwarder runs this program again, so that the forwarder pays for a
// process of its own, as Holdover does.
func (b *bench) startForwarder(ctx context.Context, target string) (*peer, error) {
	return b.startPeer(ctx, func(address string) (*exec.Cmd, error) {
		self, err := os.Executable()
		return exec.Command(self, "-forward="+address+","+target), err
	})
}

// forwardTCP copies bytes until the process is ended.
func forwardTCP(ctx context.Context, listen, target string) error {
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		in, err := listener.Accept()
		if err != nil {
			return err
		}
		out, err := net.Dial("tcp", target)
		if err != nil {
			return err
		}
		for _, pair := range [][2]net.Conn{{in, out}, {out, in}} {
			go func() {
				_, _ = io.Copy(pair[0], pair[1])
				_ = pair[0].Close()
			}()
		}
	}
}

// await polls until check passes, for ten minutes at most.
func await(ctx context.Context, every time.Duration, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	for {
		err := check()
		if err == nil {
			return nil
		}
		if pause(ctx, every) != nil {
			return errors.Join(err, ctx.Err())
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
