package badlinks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// A fault makes an upstream fail the first reader's query while it stays healthy.
type fault interface {
	begin(context.Context) error
	mend(context.Context) error
}

// auditDevice is Vault's only one: a socket whose other end can go away. Vault
// answers 500 to whatever it cannot audit.
type auditDevice struct {
	link     *cluster.Link
	sink     net.Listener
	draining sync.WaitGroup
}

func newAuditDevice(ctx context.Context, s *side) (_ fault, err error) {
	port, err := s.ReservePort()
	if err != nil {
		return nil, err
	}
	a := &auditDevice{}
	if a.sink, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	if a.link, err = cluster.NewLink(fmt.Sprint("127.0.0.1:", port), a.sink.Addr().String()); err != nil {
		return nil, errors.Join(err, a.sink.Close())
	}
	a.draining.Go(a.drain)
	s.closers = append(s.closers, a)
	return a, s.Vault.Write(ctx, "sys/audit/socket", fmt.Sprintf(`{"type": "socket", "options": {"address": %q}}`, a.link.Addr()))
}

func (a *auditDevice) drain() {
	for {
		conn, err := a.sink.Accept()
		if err != nil {
			return
		}
		a.draining.Go(func() {
			defer conn.Close()
			_, _ = io.Copy(io.Discard, conn)
		})
	}
}

func (a *auditDevice) begin(context.Context) error { a.link.Refuse(); return nil }
func (a *auditDevice) mend(context.Context) error  { a.link.Flow(); return nil }

func (a *auditDevice) Close() error {
	defer a.draining.Wait()
	return errors.Join(a.link.Close(), a.sink.Close())
}

// quota is Vault's rate limit on one mount.
type quota struct{ vault *cluster.Vault }

func newQuota(_ context.Context, s *side) (fault, error) { return quota{s.Vault}, nil }

func (q quota) begin(ctx context.Context) error { return q.vault.ThrottleKV1(ctx) }
func (q quota) mend(ctx context.Context) error  { return q.vault.UnthrottleKV1(ctx) }

// failingPath fails the first reader's key in Consul.
type failingPath struct {
	*cluster.KeyFault
	status int
}

func newFailingPath(s *side, status int) (fault, error) {
	proxy, err := s.Consul.NewKeyFault(key.pathOf(0))
	if err == nil {
		s.options.HCL = proxy.ClientHCL()
	}
	return failingPath{proxy, status}, err
}

func (f failingPath) begin(context.Context) error { f.Fail(f.status); return nil }
func (f failingPath) mend(context.Context) error  { f.Mend(); return nil }
