package httplink

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

func TestABodyIsReadWholeOrNotAtAll(t *testing.T) {
	for _, length := range []int64{-1, 4} {
		body, err := readBody(strings.NewReader("body"), length)
		must.NoError(t, err)
		must.Eq(t, "body", string(body))
	}
	_, err := readBody(strings.NewReader("body"), 5)
	must.ErrorIs(t, err, io.ErrUnexpectedEOF)
	_, err = readBody(strings.NewReader(""), MaxBody+1)
	must.ErrorIs(t, err, ErrTooLarge)
	_, err = readBody(bytes.NewReader(make([]byte, MaxBody+1)), -1)
	must.ErrorIs(t, err, ErrTooLarge)
}

func TestAHeadHasNoBodyWhateverItsLength(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		reply, err := r.get("/huge", func(request *Request) { request.Method = http.MethodHead })
		must.NoError(t, err)
		must.SliceEmpty(t, reply.Body)
	})
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := func(d time.Duration) string { return time.Now().Add(d).UTC().Format(http.TimeFormat) }
		for text, want := range map[string]time.Duration{"": 0, "soon": 0, "-5": 0, "90": 90 * time.Second, in(time.Hour): time.Hour, in(-time.Hour): 0} {
			must.Eq(t, want, (&Reply{Header: http.Header{"Retry-After": {text}}}).RetryAfter(), must.Sprint(text))
		}
		must.Greater(t, time.Hour, (&Reply{Header: http.Header{"Retry-After": {"99999999999999999999"}}}).RetryAfter())
	})
}

func TestBusyIsAStatusThatSaysNothingOfTheRequest(t *testing.T) {
	for status, want := range map[int]bool{200: false, 400: false, 403: false, 404: false, 408: true, 429: true, 500: true, 503: true} {
		must.Eq(t, want, (&Reply{Status: status}).Busy(), must.Sprint(status))
	}
}

func TestAFailureHasAShortCauseAndNamesNoPath(t *testing.T) {
	simulated(t, byPath, func(t *testing.T, r *rig) {
		must.Eq(t, "HTTP 500", Cause(r.get("/error")))
		must.Eq(t, "connection lost", Cause(r.get("/lost")))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		must.Eq(t, "no answer in time", Cause(r.Send(ctx, r.Request(http.MethodGet, "/slow", ""))))

		r.refuse.Store(true)
		reply, err := r.get("/secret")
		must.Eq(t, "connection refused", Cause(reply, err))
		must.StrNotContains(t, err.Error(), "secret")
	})
}
