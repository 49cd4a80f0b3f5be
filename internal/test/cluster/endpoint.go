package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
)

// An Endpoint is an agent's own HTTP API, reached around any link and with
// every permission.
type Endpoint struct {
	URL   string // scheme://host:port
	Token string // empty if the agent has no ACLs

	tokenHeader string
	client      *http.Client
}

// A StatusError is an answer to [Endpoint.Call] that is not 2xx.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("%d %s", e.Code, e.Body) }

// Call sends a request to a path such as "/v1/sys/health". A string is sent as
// it is and any other body as JSON; the answer is decoded into out. Both may
// be nil.
func (e *Endpoint) Call(ctx context.Context, method, path string, body, out any) error {
	if err := e.call(ctx, method, path, body, out); err != nil {
		return fmt.Errorf("%s %s%s: %w", method, e.URL, path, err)
	}
	return nil
}

func (e *Endpoint) call(ctx context.Context, method, path string, body, out any) (err error) {
	var payload []byte
	switch body := body.(type) {
	case nil:
	case string:
		payload = []byte(body)
	default:
		if payload, err = json.Marshal(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	if e.Token != "" {
		request.Header.Set(e.tokenHeader, e.Token)
	}
	response, err := e.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode/100 != 2:
		return &StatusError{Code: response.StatusCode, Body: string(bytes.TrimSpace(answer))}
	case out == nil || len(answer) == 0:
		return nil
	}
	return json.Unmarshal(answer, out)
}

func (c *Cluster) newEndpoint(port int, tokenHeader, token string) *Endpoint {
	return &Endpoint{URL: c.url(address(agentHost, port)), Token: token, tokenHeader: tokenHeader, client: c.http}
}

func (c *Cluster) url(addr string) string {
	if c.options.TLS {
		return "https://" + addr
	}
	return "http://" + addr
}
