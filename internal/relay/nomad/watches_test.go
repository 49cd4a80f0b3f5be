package nomad

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// reader is a template that watches one variable for as long as the test runs.
type reader struct {
	token string
	mu    sync.Mutex
	has   uint64
}

func (r *reader) index() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.has
}

// readers starts that many, and has the servers refuse the tokens in denied.
func (s *shop) readers(n int, denied *sync.Map) (readers []*reader) {
	s.Handle("Variables.Read", func(request rpcwire.Value) (rpcwire.Value, error) {
		if _, refused := denied.Load(request.Get("AuthToken").Text()); refused {
			return nil, servers.ErrDenied
		}
		index, _ := s.block(request)
		return rpcwire.Map{"Index": rpcwire.Uint(index), "Data": rpcwire.Map{"ModifyIndex": rpcwire.Uint(index)}.Value()}.Value(), nil
	})
	for range n {
		request := s.task(nil).with("Path", "app").request
		r := &reader{token: request.Get("AuthToken").Text()}
		readers = append(readers, r)
		s.Go(func(ctx context.Context) {
			for wait.For(ctx, 100*time.Millisecond) {
				if reply, err := s.relay.waitingFor("Variables.Read")(ctx, request.With("MinQueryIndex", rpcwire.Uint(r.index()))); err == nil {
					r.mu.Lock()
					r.has = reply.Get("Index").Uint()
					r.mu.Unlock()
				}
			}
		})
		servers.Pass(time.Second)
	}
	return readers
}

func mustHave(t *testing.T, index uint64, readers ...*reader) {
	t.Helper()
	for _, r := range readers {
		must.Eq(t, index, r.index())
	}
}

func TestIdenticalWatchesShareOneRequestAndAChangeReachesAll(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		readers := s.readers(5, &sync.Map{})
		servers.Pass(2*maxWait + time.Minute)
		watches := 0
		for _, call := range s.Calls("Variables.Read") {
			if nomadlink.Blocks(call) {
				watches++
			}
		}
		must.Eq(t, 3, watches)

		s.serversHave(11)
		servers.Pass(time.Millisecond)
		mustHave(t, 11, readers...)
	})
}

func TestASharedWatchGivesNoTaskWhatItMayNotRead(t *testing.T) {
	for name, refused := range map[string]int{"the first": 0, "another": 1} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				var denied sync.Map
				readers := s.readers(2, &denied)
				denied.Store(readers[refused].token, true)
				servers.Pass(maxWait + time.Minute)
				s.serversHave(11)
				servers.Pass(time.Second)
				mustHave(t, 10, readers[refused])
				mustHave(t, 11, readers[1-refused])
			})
		})
	}
}

func TestALostPermissionShowsWithinTheHourThoughNothingChanges(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		var denied sync.Map
		readers := s.readers(20, &denied)
		for _, r := range readers[1:] {
			denied.Store(r.token, true)
		}
		servers.Pass(time.Hour)
		must.Eq(t, 19, s.relay.Gate.Held())
	})
}

func TestASharedWatchOutlastsAnOutage(t *testing.T) {
	for name, mode := range map[string]servers.Mode{"refused": servers.Dead, "silent": servers.Stalled} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				readers := s.readers(3, &sync.Map{})
				s.Set(mode)
				servers.Pass(3 * time.Minute)
				s.serversHave(11)
				s.Set(servers.Healthy)
				servers.Pass(15 * time.Second)
				mustHave(t, 11, readers...)
				s.serversHave(12)
				servers.Pass(time.Second)
				mustHave(t, 12, readers...)
			})
		})
	}
}
