package api

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// MaxValueBytes bounds an override's values together, and the answer that they make.
const MaxValueBytes = servicecache.MaxEntryBytes

// Controls is the agent's emergency controls. Allocations go by their full IDs, and
// by is the local user. An error is a refusal that has changed nothing, and holds no value.
type Controls interface {
	SetOverride(request OverrideRequest, by string) (ControlResult, error)
	ClearOverride(target OverrideTarget, by string) (ControlResult, error)
	Freeze(d time.Duration, by string) (ControlResult, error)
	Thaw(by string) (ControlResult, error)
	Stop(ctx context.Context, allocID, by string) (ControlResult, error)
	InForce() []structs.Control
	// Changes returns the journal of controls, oldest first.
	Changes() []structs.ControlChange
}

// OverrideTarget names one query of one task.
type OverrideTarget struct {
	AllocID string // or a unique prefix
	Task    string
	Query   string // as in structs.Query
}

// OverrideRequest has either a Value or Items.
type OverrideRequest struct {
	OverrideTarget
	Shared bool              `json:",omitempty"`
	Value  *string           `json:",omitempty"`
	Items  map[string]string `json:",omitempty"`
}

// ControlResult is a control that has been set or ended.
type ControlResult struct {
	Control structs.Control
	Notes   []string // what else the operator should know
	Durable bool     // false: an agent restart may undo it
}

const (
	codeControlRefused = "control_refused"
	// maxOverrideBytes allows for a value of which JSON escapes every byte.
	maxOverrideBytes = 6*MaxValueBytes + maxRequestBytes
	// LongestFreeze holds where there is no stale limit.
	LongestFreeze = 365 * 24 * time.Hour
)

// HandlerWithControls is Handler, with the routes of the emergency controls.
func HandlerWithControls(node Node, controls Controls) http.Handler {
	s := controlServer{server{node}, controls}
	mux := http.NewServeMux()
	mux.Handle("GET /v1/controls", route(s.inForce))
	mux.Handle("GET /v1/history/controls", route(s.changes))
	mux.Handle("PUT /v1/override", route(s.setOverride))
	mux.Handle("DELETE /v1/override", route(s.clearOverride))
	mux.Handle("PUT /v1/freeze", route(s.freeze))
	mux.Handle("DELETE /v1/freeze", route(s.thaw))
	mux.Handle("POST /v1/allocation/{prefix}/stop", route(s.stop))
	mux.Handle("/", Handler(node))
	return http.MaxBytesHandler(mux, maxOverrideBytes)
}

type controlServer struct {
	server
	controls Controls
}

func outcome(result ControlResult, err error) (ControlResult, *Error) {
	if err != nil {
		return ControlResult{}, refuse(codeControlRefused, "%v", err)
	}
	result.Notes = list(result.Notes)
	return result, nil
}

func (s controlServer) inForce(*http.Request) ([]structs.Control, *Error) {
	return list(s.controls.InForce()), nil
}

func (s controlServer) changes(*http.Request) ([]structs.ControlChange, *Error) {
	return list(s.controls.Changes()), nil
}

// resolve gives a target the full ID of its allocation.
func (s controlServer) resolve(target *OverrideTarget) *Error {
	if target.AllocID == "" || target.Task == "" || target.Query == "" {
		return refuse(codeBadRequest, `give "AllocID", "Task" and "Query"`)
	}
	alloc, refusal := s.only(target.AllocID)
	target.AllocID = alloc.ID
	return refusal
}

func (s controlServer) setOverride(r *http.Request) (ControlResult, *Error) {
	var request OverrideRequest
	// The decoder's own error could quote a value.
	if decode(r, &request) != nil || (request.Value != nil) == (len(request.Items) > 0) {
		return ControlResult{}, refuse(codeBadRequest, `the body must be a JSON object with a target and either "Value" or "Items", which are text of up to 4 MiB`)
	}
	if refusal := s.resolve(&request.OverrideTarget); refusal != nil {
		return ControlResult{}, refusal
	}
	return outcome(s.controls.SetOverride(request, caller(r)))
}

func (s controlServer) clearOverride(r *http.Request) (ControlResult, *Error) {
	var target OverrideTarget
	if refusal := decode(r, &target); refusal != nil {
		return ControlResult{}, refusal
	}
	if refusal := s.resolve(&target); refusal != nil {
		return ControlResult{}, refusal
	}
	return outcome(s.controls.ClearOverride(target, caller(r)))
}

func (s controlServer) freeze(r *http.Request) (ControlResult, *Error) {
	d, refusal := decodeLength(r, time.Second, LongestFreeze)
	if refusal != nil {
		return ControlResult{}, refusal
	}
	return outcome(s.controls.Freeze(d, caller(r)))
}

func (s controlServer) thaw(r *http.Request) (ControlResult, *Error) {
	return outcome(s.controls.Thaw(caller(r)))
}

func (s controlServer) stop(r *http.Request) (ControlResult, *Error) {
	alloc, refusal := s.allocation(r)
	if refusal != nil {
		return ControlResult{}, refusal
	}
	return outcome(s.controls.Stop(r.Context(), alloc.ID, caller(r)))
}

// Controls is [Controls.InForce].
func (c *Client) Controls(ctx context.Context) ([]structs.Control, error) {
	return call[[]structs.Control](ctx, c, callTimeout, http.MethodGet, "/v1/controls", nil)
}

// ControlChanges is [Controls.Changes]. An agent that is older than its command has none.
func (c *Client) ControlChanges(ctx context.Context) ([]structs.ControlChange, error) {
	changes, err := call[[]structs.ControlChange](ctx, c, callTimeout, http.MethodGet, "/v1/history/controls", nil)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Code == codeUnknownRoute {
		return nil, nil
	}
	return changes, err
}

// SetOverride is [Controls.SetOverride].
func (c *Client) SetOverride(ctx context.Context, request OverrideRequest) (ControlResult, error) {
	return call[ControlResult](ctx, c, writeTimeout, http.MethodPut, "/v1/override", request)
}

// ClearOverride is [Controls.ClearOverride].
func (c *Client) ClearOverride(ctx context.Context, target OverrideTarget) (ControlResult, error) {
	return call[ControlResult](ctx, c, writeTimeout, http.MethodDelete, "/v1/override", target)
}

// Freeze is [Controls.Freeze].
func (c *Client) Freeze(ctx context.Context, d time.Duration) (ControlResult, error) {
	return call[ControlResult](ctx, c, writeTimeout, http.MethodPut, "/v1/freeze", lengthRequest{d.Seconds()})
}

// Thaw is [Controls.Thaw].
func (c *Client) Thaw(ctx context.Context) (ControlResult, error) {
	return call[ControlResult](ctx, c, writeTimeout, http.MethodDelete, "/v1/freeze", nil)
}

// Stop is [Controls.Stop], by a prefix. It returns before the tasks have ended.
func (c *Client) Stop(ctx context.Context, prefix string) (ControlResult, error) {
	return call[ControlResult](ctx, c, writeTimeout, http.MethodPost, "/v1/allocation/"+url.PathEscape(prefix)+"/stop", nil)
}
