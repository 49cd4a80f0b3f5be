package badlinks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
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

// quota is Vault's rate limit on one mount, used up for the next hour.
type quota struct{ vault *cluster.Vault }

const quotaPath = "sys/quotas/rate-limit/kv1"

func newQuota(_ context.Context, s *side) (fault, error) { return quota{s.Vault}, nil }

func (q quota) begin(ctx context.Context) error {
	if err := q.vault.Write(ctx, quotaPath, `{"path": "kv1/", "rate": 1, "interval": "1h"}`); err != nil {
		return err
	}
	// The limit is for each address, and we have the node's.
	for range 3 {
		err := q.vault.Call(ctx, http.MethodGet, "/v1/kv1/?list=true", nil, nil)
		if refusal, ok := errors.AsType[*cluster.StatusError](err); ok && refusal.Code == http.StatusTooManyRequests {
			return nil
		}
	}
	return errors.New("the rate limit does not bite")
}

func (q quota) mend(ctx context.Context) error { return q.vault.Delete(ctx, quotaPath) }

// failingPath is a proxy in front of Consul that can fail the first reader's
// key, watches that are waiting included.
type failingPath struct {
	server *httptest.Server
	consul *httputil.ReverseProxy

	mu      sync.Mutex
	working context.Context // ends when the fault begins
	fail    context.CancelFunc
}

func newFailingPath(s *side, status int) (fault, error) {
	target, err := url.Parse(s.Consul.URL)
	if err != nil {
		return nil, err
	}
	f := &failingPath{consul: httputil.NewSingleHostReverseProxy(target)}
	f.working, f.fail = context.WithCancel(context.Background())
	f.consul.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		http.Error(w, http.StatusText(status), status)
	}
	f.server = httptest.NewServer(f)
	s.closers = append(s.closers, f)
	s.options.HCL = fmt.Sprintf("consul {\n  address = %q\n}", f.server.Listener.Addr())
	return f, nil
}

func (f *failingPath) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.URL.Path == "/v1/kv/"+key.pathOf(0) {
		f.mu.Lock()
		working := f.working
		f.mu.Unlock()
		if working.Err() != nil {
			cancel()
		}
		defer context.AfterFunc(working, cancel)()
	}
	f.consul.ServeHTTP(w, r.WithContext(ctx))
}

func (f *failingPath) begin(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fail()
	return nil
}

func (f *failingPath) mend(context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.working, f.fail = context.WithCancel(context.Background())
	return nil
}

func (f *failingPath) Close() error {
	f.server.Close()
	return nil
}
