package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// The agent answers from memory, except that a purge waits for the disk.
	callTimeout  = 10 * time.Second
	writeTimeout = time.Minute
)

// Client asks the agent of one data directory. It holds no connection between
// calls, so it needs no closing and outlasts a restart of the agent.
type Client struct {
	dataDir string
	http    http.Client
}

// NewClient returns a client for the agent with this absolute data_dir.
func NewClient(dataDir string) *Client {
	return NewClientOver(dataDir, func(ctx context.Context) (net.Conn, error) { return dialAgent(ctx, dataDir) })
}

// NewClientOver is NewClient with another way to connect, such as a pipe:
// simulated time does not pass while a test waits on a real socket.
func NewClientOver(dataDir string, connect func(context.Context) (net.Conn, error)) *Client {
	return &Client{dataDir, http.Client{Transport: &http.Transport{
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return connect(ctx) },
		DisableKeepAlives: true,
	}}}
}

// Status returns the state of the node.
func (c *Client) Status(ctx context.Context) (structs.Status, error) {
	return call[structs.Status](ctx, c, callTimeout, http.MethodGet, "/v1/status", nil)
}

// Allocations returns those whose ID starts with prefix.
func (c *Client) Allocations(ctx context.Context, prefix string) ([]structs.Allocation, error) {
	return call[[]structs.Allocation](ctx, c, callTimeout, http.MethodGet, "/v1/allocations?prefix="+url.QueryEscape(prefix), nil)
}

// Allocation returns the only one whose ID starts with prefix, or an [*Error]
// with the candidates.
func (c *Client) Allocation(ctx context.Context, prefix string) (structs.Allocation, error) {
	return call[structs.Allocation](ctx, c, callTimeout, http.MethodGet, "/v1/allocation/"+url.PathEscape(prefix), nil)
}

// History returns the journal, oldest first.
func (c *Client) History(ctx context.Context) ([]structs.Outage, error) {
	return call[[]structs.Outage](ctx, c, callTimeout, http.MethodGet, "/v1/history", nil)
}

// Purge drops cached answers.
func (c *Client) Purge(ctx context.Context, request PurgeRequest) (PurgeResult, error) {
	return call[PurgeResult](ctx, c, writeTimeout, http.MethodPost, "/v1/cache/purge", request)
}

// Revive is [Node.Revive], by a prefix. It returns the allocation as it was before.
func (c *Client) Revive(ctx context.Context, prefix string) (structs.Allocation, error) {
	return call[structs.Allocation](ctx, c, writeTimeout, http.MethodPost, "/v1/allocation/"+url.PathEscape(prefix)+"/revive", nil)
}

// Token is [Node.Issue].
func (c *Client) Token(ctx context.Context, ttl time.Duration) (Token, error) {
	return call[Token](ctx, c, writeTimeout, http.MethodPost, "/v1/tokens", lengthRequest{ttl.Seconds()})
}

// Tokens is [Node.Tokens].
func (c *Client) Tokens(ctx context.Context) ([]structs.LocalToken, error) {
	return call[[]structs.LocalToken](ctx, c, callTimeout, http.MethodGet, "/v1/tokens", nil)
}

// Drill is [Node.Drill]. It returns the state of the node just afterwards.
func (c *Client) Drill(ctx context.Context, kind structs.Kind, name string, d time.Duration) (structs.Status, error) {
	path := drillPath(kind, name)
	if d == 0 {
		return call[structs.Status](ctx, c, callTimeout, http.MethodDelete, path, nil)
	}
	return call[structs.Status](ctx, c, callTimeout, http.MethodPut, path, lengthRequest{d.Seconds()})
}

func drillPath(kind structs.Kind, name string) string {
	path := "/v1/drill/" + url.PathEscape(cmp.Or(string(kind), allKinds))
	if name != "" {
		path += "/" + url.PathEscape(name)
	}
	return path
}

func call[T any](ctx context.Context, c *Client, timeout time.Duration, method, path string, body any) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var result T
	err := c.exchange(ctx, method, path, body, &result)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("the agent for %s did not answer in time; see its log, and whether its process is suspended", c.dataDir)
	}
	return result, err
}

func (c *Client) exchange(ctx context.Context, method, path string, body, result any) error {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://holdover"+path, &encoded)
	if err != nil {
		return err
	}
	request.Header.Set(claimHeader, url.PathEscape(os.Getenv("SUDO_USER")))
	response, err := c.http.Do(request)
	if unreachable, ok := errors.AsType[unreachableError](err); ok {
		return unreachable // without net/http's wrapping, which names a made-up URL
	}
	if err != nil {
		return fmt.Errorf("the agent broke off: %w; see its log", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()

	decoder := json.NewDecoder(response.Body)
	if response.StatusCode != http.StatusOK {
		var refusal Error
		if decoder.Decode(&refusal) != nil || refusal.Message == "" {
			return fmt.Errorf("the agent answered %s; see its log", response.Status)
		}
		return &refusal
	}
	if err := decoder.Decode(result); err != nil {
		return fmt.Errorf("reading the agent's answer: %w; see its log", err)
	}
	return nil
}

// unreachableError says why there is no connection, and what to do.
type unreachableError struct{ error }

func dialAgent(ctx context.Context, dataDir string) (net.Conn, error) {
	conn, err := dial(ctx, rundir.Home(dataDir))
	if err == nil {
		return conn, nil
	}
	// The spare is in a shared directory, where anyone could pose as the agent.
	if spare := rundir.Spare(dataDir); rundir.Owned(spare) == nil {
		if conn, err := dial(ctx, spare); err == nil {
			return conn, nil
		}
	}
	return nil, unreachableError{explain(dataDir, err)}
}

func explain(dataDir string, err error) error {
	const elsewhere = "name the agent's data_dir with -data-dir or HOLDOVER_DATA_DIR"
	socket := filepath.Join(rundir.Home(dataDir), socketName)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to open %s; run this as the agent's user, for example with sudo", socket)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf(`the agent is not running: nothing listens on %s; start it with "holdover agent", or see its log`, socket)
	case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("connecting to %s: %w; see the agent's log", socket, err)
	}
	if info, err := os.Stat(dataDir); err != nil || !info.IsDir() {
		return fmt.Errorf("there is no data directory %s; %s", dataDir, elsewhere)
	}
	return fmt.Errorf(`the agent is not running: there is no %s; start it with "holdover agent" (stale_ok = false opens no socket), or %s`, socket, elsewhere)
}
