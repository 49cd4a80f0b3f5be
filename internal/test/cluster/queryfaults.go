package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// This file has the ways in which a healthy upstream fails one query.

const kv1Quota = "sys/quotas/rate-limit/kv1"

// ThrottleKV1 uses up a rate limit on kv1/ for the next hour, PutKV1 included.
func (v *Vault) ThrottleKV1(ctx context.Context) error {
	if err := v.Write(ctx, kv1Quota, `{"path": "kv1/", "rate": 1, "interval": "1h"}`); err != nil {
		return err
	}
	// The limit is for each address, and we have the clients'.
	for range 3 {
		err := v.Call(ctx, http.MethodGet, "/v1/kv1/?list=true", nil, nil)
		if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.Code == http.StatusTooManyRequests {
			return nil
		}
	}
	return errors.New("the rate limit does not bite")
}

// UnthrottleKV1 undoes ThrottleKV1.
func (v *Vault) UnthrottleKV1(ctx context.Context) error { return v.Delete(ctx, kv1Quota) }

// A KeyFault is a proxy in front of Consul that can fail one key, watches that
// are waiting included. It has no TLS.
type KeyFault struct {
	Link *Link // to the proxy

	path   string
	server *httptest.Server
	consul *httputil.ReverseProxy

	// Failed counts the requests that were given the status.
	Failed atomic.Int64

	mu         sync.Mutex
	status     int
	retryAfter time.Duration
	working    context.Context // ends when the fault begins
	fail       context.CancelFunc
}

// NewKeyFault starts a proxy that works until Fail, and ends with the cluster.
func (k *Consul) NewKeyFault(key string) (*KeyFault, error) {
	target, err := url.Parse(k.URL)
	if err != nil {
		return nil, err
	}
	port, err := k.cluster.ReservePort()
	if err != nil {
		return nil, err
	}
	f := &KeyFault{path: "/v1/kv/" + key, consul: httputil.NewSingleHostReverseProxy(target), status: http.StatusBadGateway}
	f.Mend()
	f.consul.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.Failed.Add(1); f.retryAfter > 0 {
			w.Header().Set("Retry-After", fmt.Sprint(f.retryAfter.Seconds()))
		}
		http.Error(w, http.StatusText(f.status), f.status)
	}
	f.server = httptest.NewServer(f)
	if f.Link, err = NewLink(address(agentHost, port), f.server.Listener.Addr().String()); err != nil {
		f.server.Close()
		return nil, err
	}
	k.cluster.onClose(f)
	return f, nil
}

// ClientHCL points a client at the proxy.
func (f *KeyFault) ClientHCL() string {
	return fmt.Sprintf("consul {\n  address = %q\n}\n", f.Link.Addr())
}

// Fail answers the key with this status.
func (f *KeyFault) Fail(status int) { f.FailFor(status, 0) }

// FailFor is Fail, with a Retry-After unless that is zero.
func (f *KeyFault) FailFor(status int, retryAfter time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status, f.retryAfter = status, retryAfter
	f.fail()
}

// Mend undoes Fail.
func (f *KeyFault) Mend() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.working, f.fail = context.WithCancel(context.Background())
}

func (f *KeyFault) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	if r.URL.Path == f.path {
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

// Close ends the proxy.
func (f *KeyFault) Close() error {
	defer f.server.Close()
	return f.Link.Close()
}
