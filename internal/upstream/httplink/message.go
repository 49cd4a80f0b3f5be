package httplink

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

// MaxBody bounds a request or a reply that has to be read whole.
const MaxBody = 64 << 20

// ErrTooLarge is returned for a body above MaxBody.
var ErrTooLarge = fmt.Errorf("holdover: the body is larger than %d MiB", MaxBody>>20)

// hopHeaders concern one connection. Accept-Encoding is among them because a
// reply has to be readable to be judged.
var hopHeaders = []string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Accept-Encoding"}

// Request is a whole request, which can be sent more than once.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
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
	return Request{r.Method, l.URL(r.URL), withoutHopHeaders(r.Header), body}, err
}

// Request returns a request of our own.
func (l *Link) Request(method, path, query string) Request {
	return Request{Method: method, URL: l.URL(&url.URL{Path: path, RawQuery: query}), Header: http.Header{}}
}

// Send sends the request. It follows no redirect. Its errors name no path.
func (r Request) Send(ctx context.Context, via http.RoundTripper) (*Reply, error) {
	out := &http.Request{Method: r.Method, URL: r.URL, Header: r.Header, ContentLength: int64(len(r.Body))}
	if len(r.Body) > 0 {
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
