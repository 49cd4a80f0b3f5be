package httplink

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream"
)

// byPath does what a request's path says.
func byPath(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/error":
		w.WriteHeader(http.StatusInternalServerError)
	case "/moved":
		http.Redirect(w, r, "/error", http.StatusTemporaryRedirect)
	case "/lost":
		panic(http.ErrAbortHandler)
	case "/huge":
		w.Header().Set("Content-Length", strconv.Itoa(MaxBody+1))
	case "/slow":
		select {
		case <-time.After(20 * time.Second):
		case <-r.Context().Done():
		}
	case "/encoding":
		_, _ = io.WriteString(w, r.Header.Get("Accept-Encoding"))
	}
}

func TestOnlyASignOfAnOutagePromptsAProbe(t *testing.T) {
	for path, want := range map[string]bool{"/": false, "/moved": false, "/huge": false, "/error": true, "/lost": true, "/slow": true} {
		simulated(t, byPath, func(t *testing.T, r *rig) {
			_, err := r.get(path)
			must.Eq(t, path == "/lost" || path == "/huge", err != nil, must.Sprint(path, err))
			must.Eq(t, want, r.probed(), must.Sprint(path))
		})
	}
	simulated(t, byPath, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		_, err := r.Send(ctx, r.Request(http.MethodGet, "/slow", ""))
		must.ErrorIs(t, err, context.Canceled)
		must.False(t, r.probed(), must.Sprint("its asker left"))
	})
}

func TestTheWaitOfABlockingQueryIsNoRoundTripAndNoSilence(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		_, err := r.get("/slow", blocks)
		must.NoError(t, err)
		must.False(t, r.probed())
		must.Eq(t, 0, r.View().RoundTrip)
		_, err = r.get("/slow")
		must.NoError(t, err)
		must.Eq(t, 20*time.Second, r.View().RoundTrip)
	})
}

func TestOnlyAReplyThatVouchesCountsAsHealth(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		before := r.View().Healthy
		r.Vouches = func(request Request, _ *Reply) bool { return request.URL.Path == "/data" }
		for _, path := range []string{"/", "/data"} {
			must.Eq(t, before, r.View().Healthy)
			_, err := r.get(path)
			must.NoError(t, err)
		}
		must.Greater(t, before, r.View().Healthy)
	})
}

func TestADrillCutsCallsUnderWayAndLetsNoneOut(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		time.AfterFunc(time.Second, func() { r.Drill(time.Hour) })
		_, err := r.get("/slow", blocks)
		must.Error(t, err)
		_, err = r.get("/")
		must.ErrorIs(t, err, upstream.ErrDrill)
		_, err = r.stream(t.Context(), "/", "")
		must.ErrorIs(t, err, upstream.ErrDrill)
		must.Eq(t, 1, r.dials.Load())
	})
}

func (r *rig) stream(ctx context.Context, path, encoding string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	must.NoError(r.t, err)
	request.Header.Set("Accept-Encoding", encoding)
	response, err := r.RoundTrip(request)
	must.Eq(r.t, encoding, request.Header.Get("Accept-Encoding"))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestAStreamIsCompressedOnlyIfItsCallerAsks(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		for asked, want := range map[string]string{"": "identity", "gzip": "gzip"} {
			got, err := r.stream(t.Context(), "/encoding", asked)
			must.NoError(t, err)
			must.Eq(t, want, got)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := r.stream(ctx, "/slow", "")
		must.Error(t, err)
		must.False(t, r.probed())

		_, err = r.stream(t.Context(), "/lost", "")
		must.Error(t, err)
		must.True(t, r.probed())
	})
}

func TestWhatMayHaveAnEffectIsNotSentAgainWhenItsConnectionBreaks(t *testing.T) {
	for once, want := range map[bool]int64{false: 2, true: 1} {
		var lost atomic.Int64
		simulated(t, func(w http.ResponseWriter, in *http.Request) {
			if in.URL.Path == "/lost" {
				lost.Add(1)
			}
			byPath(w, in)
		}, func(t *testing.T, r *rig) {
			_, err := r.get("/")
			must.NoError(t, err)
			synctest.Wait()
			_, err = r.get("/lost", func(request *Request) { request.Once = once })
			must.Error(t, err)
			must.Eq(t, want, lost.Load())
		})
	}
}

func TestOurOwnRequestsShareAFewShortLivedConnections(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		burst := func(aside bool) (dialled int64) {
			var calls sync.WaitGroup
			for range 3 * asideConns {
				calls.Go(func() {
					_, err := r.get("/slow", func(request *Request) { request.Aside = aside })
					must.NoError(t, err)
				})
			}
			calls.Wait()
			synctest.Wait()
			return r.dials.Swap(0)
		}
		must.Eq(t, asideConns, burst(true))
		time.Sleep(2 * time.Second)
		must.Eq(t, asideConns, burst(true))
		r.Reconnect()
		must.Eq(t, asideConns, burst(true))

		must.Eq(t, 3*asideConns, burst(false))
		must.Eq(t, 0, burst(false))
		r.Reconnect()
		must.Eq(t, 3*asideConns, burst(false))
	})
}

func TestARequestGoesBelowTheAddressWithItsCredentialsAndNoHopHeaders(t *testing.T) {
	simulated(t, func(w http.ResponseWriter, in *http.Request) {
		body, _ := io.ReadAll(in.Body)
		w.Header().Set("Keep-Alive", "timeout=5")
		w.Header().Set("X-Saw", strings.Join([]string{in.Method, in.RequestURI, in.Header.Get("Authorization"), in.Header.Get("Upgrade")}, "|"))
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	}, func(t *testing.T, r *rig) {
		r.endpoint = endpoint(t, "http://user:word@localhost/pre%2Ffix/")
		must.Eq(t, "http://localhost/pre%2Ffix/", r.Address())
		for own, want := range map[string]string{"": "Basic dXNlcjp3b3Jk", "Bearer own": "Bearer own"} {
			in := httptest.NewRequestWithContext(t.Context(), http.MethodPut, "/v1/a%2Fb?q=%20", strings.NewReader("body"))
			in.Header = http.Header{"Authorization": {own}, "Upgrade": {"h2c"}}
			request, err := r.Read(in)
			must.NoError(t, err)
			reply, err := r.Send(t.Context(), request)
			must.NoError(t, err)
			must.Eq(t, own, request.Header.Get("Authorization"))

			out := httptest.NewRecorder()
			reply.Write(out)
			must.Eq(t, http.StatusCreated, out.Code)
			must.Eq(t, "body", out.Body.String())
			must.Eq(t, "PUT|/pre%2Ffix/v1/a%2Fb?q=%20|"+want+"|", out.Header().Get("X-Saw"))
			must.MapNotContainsKey(t, out.Header(), "Keep-Alive")
		}
	})
}
