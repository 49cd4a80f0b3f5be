package httplink

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"syscall"
	"time"
)

// MaxBody bounds a request or a reply that has to be read whole.
const MaxBody = 64 << 20

// ErrTooLarge is returned for a body above MaxBody.
var ErrTooLarge = fmt.Errorf("holdover: the body is larger than %d MiB", MaxBody>>20)

// hopHeaders concern one connection. Accept-Encoding is among them because a
// reply has to be readable to be judged: Go asks for gzip itself, and undoes it.
var hopHeaders = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Accept-Encoding"}

// Request is a whole request, which can be sent more than once.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte

	Blocks bool // the upstream may hold it
	Aside  bool // it is our own, and gets one of a few short-lived connections
	Once   bool // it may have an effect, so Go must not send it again by itself
	last   bool // its connection is closed after it
}

// Reply is a whole reply.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// Read reads a request to a relay, and addresses it to the upstream.
func (l *Link) Read(r *http.Request) (Request, error) {
	body, err := readBody(r.Body, r.ContentLength)
	return Request{Method: r.Method, URL: l.URL(r.URL), Header: withoutHopHeaders(r.Header), Body: body}, err
}

// Request returns a request of our own.
func (l *Link) Request(method, path, query string) Request {
	return Request{Method: method, URL: l.URL(&url.URL{Path: path, RawQuery: query}), Header: http.Header{}}
}

func (r Request) send(ctx context.Context, via http.RoundTripper) (*Reply, error) {
	out := &http.Request{Method: r.Method, URL: r.URL, Header: r.Header, ContentLength: int64(len(r.Body)), Close: r.last}
	// Go repeats a GET whose connection breaks, unless it has a body that cannot be rewound.
	if len(r.Body) > 0 || r.Once {
		out.Body = io.NopCloser(bytes.NewReader(r.Body))
	}
	if user := r.URL.User; user != nil && r.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		out.Header = r.Header.Clone()
		out.SetBasicAuth(user.Username(), password)
	}
	response, err := via.RoundTrip(out.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if r.Method == http.MethodHead {
		response.ContentLength = 0
	}
	body, err := readBody(response.Body, response.ContentLength)
	if err != nil {
		return nil, err
	}
	return &Reply{response.StatusCode, withoutHopHeaders(response.Header), body}, nil
}

// Write sends the reply to the relay's caller.
func (r *Reply) Write(w http.ResponseWriter) {
	header := w.Header()
	for name, values := range r.Header {
		header[name] = values
	}
	header.Set("Content-Length", strconv.Itoa(len(r.Body)))
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body)
}

// RetryAfter is how long the upstream asks to be left alone, or zero.
func (r *Reply) RetryAfter() time.Duration {
	text := r.Header.Get("Retry-After")
	if at, err := http.ParseTime(text); err == nil {
		return max(time.Until(at), 0)
	}
	seconds, _ := strconv.ParseUint(text, 10, 31)
	return time.Duration(seconds) * time.Second
}

// Busy reports whether the status says to try again later, and nothing of the
// request itself.
func (r *Reply) Busy() bool {
	return r.Status >= http.StatusInternalServerError || r.Status == http.StatusTooManyRequests || r.Status == http.StatusRequestTimeout
}

// Cause says in a few words why a request failed. It repeats no text from
// elsewhere, which could hold a secret.
func Cause(reply *Reply, err error) string {
	switch {
	case err == nil:
		return fmt.Sprintf("HTTP %d", reply.Status)
	case errors.Is(err, context.DeadlineExceeded):
		return "no answer in time"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "connection refused"
	}
	return "connection lost"
}

func readBody(body io.Reader, length int64) ([]byte, error) {
	switch {
	case length > MaxBody:
		return nil, ErrTooLarge
	case length >= 0 && length <= 1<<20:
		data := make([]byte, length)
		_, err := io.ReadFull(body, data)
		return data, err
	}
	data, err := io.ReadAll(io.LimitReader(body, MaxBody+1))
	if len(data) > MaxBody {
		return nil, ErrTooLarge
	}
	return data, err
}

func withoutHopHeaders(header http.Header) http.Header {
	for _, name := range hopHeaders {
		delete(header, name)
	}
	return header
}
